"""The source of the built-in members: what the files in `templates/` see of a class."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
import textwrap
from collections.abc import Container, Iterable, Mapping
from typing import Any

from burngen.core.schema import Field, Kind, Schema, UnionOf
from burngen.derive.markers import OVERRIDES
from burngen.derive.resources import template_environment

MEMBERS = ("Record", "visit", "map", "collect_devices", "into_record", "load_record")
"""Each member of a module, in the order of the output."""
CONFIG_MEMBERS = ("__keys__", "to_dict", "from_dict")
STAMP_MEMBERS = ("__templates__", "__derived__")
BUILT_IN_NAMES = frozenset([*MEMBERS, *CONFIG_MEMBERS, *STAMP_MEMBERS])

# Formatters allow 88 columns by default, and a class body takes four.
_WIDTH = 84
_TOO_WIDE = re.compile(rf"^.{{{_WIDTH + 1},}}\n", re.MULTILINE)
_BRACKETS = re.compile(r"^(.*[({])\n((?:.*,\n)*?) *(\)|\}\)?)$", re.MULTILINE)
_environment = functools.cache(template_environment)
_WHOLE_WORDS: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}


@dataclasses.dataclass(frozen=True)
class _View:
    """A field as the templates see it, with every decision already made."""

    name: str
    kind: str
    """The name of its `Kind`, in lower case."""
    either: bool
    """Whether a child has several possible types, so that checkers cannot match its record."""
    item: str
    record_type: str


def module_members(
    schema: Schema, record_types: Mapping[str, str] | None = None, narrows_base: bool = False
) -> dict[str, str]:
    """The source of each member that the user has not written, unindented.

    Args:
        record_types: How a file spells the record of each field, for type checkers.
        narrows_base: Whether to tell them that the record replaces that of a base on purpose.
    """
    types = record_types or {}
    views = [_view(one, len(schema.lists) == 1, types.get(one.name)) for one in schema.fields]
    holders = [view for view in views if view.name in schema.holders]
    # What a hand-written member gives may be any record, so its counterparts take any.
    returned = "_bg.Record" if "Record" in schema.custom else "Record"
    return _render(
        MEMBERS,
        schema.custom,
        returned=returned,
        taken="_bg.Record" if "into_record" in schema.custom else returned,
        overrides=OVERRIDES if narrows_base else "",
        fields=views,
        visited=[view for view in holders if view.kind != "tensor"],
        holders=holders,
    )


def config_members(cls: Any, *, whole: bool = False) -> dict[str, str]:
    """The source of each member of a config that the user has not written, or of every one."""
    written = () if whole else cls.__burngen_written__
    return _render(CONFIG_MEMBERS, written, fields=[one.name for one in dataclasses.fields(cls)])


def stamp_members(stamps: Iterable[str], derived: Iterable[str]) -> dict[str, str]:
    """The members that note what the users' templates were, and what they gave."""
    literals = [json.dumps(stamp, ensure_ascii=False) for stamp in stamps]
    return _render(STAMP_MEMBERS, (), stamps=literals, derived=derived)


def _render(members: Iterable[str], written: Container[str], **context: object) -> dict[str, str]:
    """Each member has a template of its own name."""
    sources = {}
    for name in members:
        if name not in written:
            template = _environment().get_template(f"{name.strip('_').lower()}.py.jinja")
            sources[name] = _tidy(template.render(context))
    return sources


def _view(field: Field, only_list: bool, argument: str | None) -> _View:
    record_type = field.kind.value
    if argument is not None:
        fits = len(f"        {field.name}: _bg.{record_type}[{argument}]") <= _WIDTH
        record_type += f"[{argument}]" if fits else f"[\n        {argument}\n    ]"
    return _View(
        name=field.name,
        kind=field.kind.name.lower(),
        either=field.kind is Kind.CHILD and isinstance(field.annotation, UnionOf),
        # A type checker gives a loop variable one type, so each list needs its own.
        item="item" if only_list else f"{field.name}_item",
        record_type=record_type,
    )


def _tidy(source: str) -> str:
    """Lay the text out as a formatter would: short brackets on one line, long values on several."""
    source = _BRACKETS.sub(_joined, source)
    return _TOO_WIDE.sub(_opened, _TOO_WIDE.sub(_wrapped, source))


def _joined(match: re.Match[str]) -> str:
    items = [line.strip() for line in match[2].splitlines()]
    line = match[1] + " ".join(items).removesuffix(",") + match[3]
    return line if len(line) <= _WIDTH and len(items) < 3 else match[0]


def _wrapped(line: re.Match[str]) -> str:
    """Give the value of a long argument or entry lines of its own."""
    if (found := re.fullmatch(r'( +)(\w+=|"\w+": )(.*),\n', line[0])) is None:
        return line[0]
    indent, keyword, value = found.groups()
    brackets = "[]" if value.startswith("[") else "()"
    pieces = re.split(r" (?=(?:if|else|for) )", value[1:-1] if brackets == "[]" else value)
    body = "".join(f"{indent}    {piece}\n" for piece in pieces)
    return f"{indent}{keyword}{brackets[0]}\n{body}{indent}{brackets[1]},\n"


def _opened(line: re.Match[str]) -> str:
    """Break a line that long field names have left too wide, at its call or its loop."""
    found = re.fullmatch(r"( +)(.*\()([^()]+)(\))\n", line[0])
    found = found or re.fullmatch(r"( +)(for \w+ in )(.+)(:)\n", line[0])
    if found is None:
        return line[0]
    indent, head, inside, tail = found.groups()
    if tail == ":":
        head, tail = f"{head}(", "):"
    fits = len(f"{indent}    {inside}") <= _WIDTH
    pieces = [inside] if fits else textwrap.wrap(inside, _WIDTH - len(indent) - 4, **_WHOLE_WORDS)
    body = "".join(f"{indent}    {piece}\n" for piece in pieces)
    return f"{indent}{head}\n{body}{indent}{tail}\n"
