"""The built-in derives: their templates in `templates/`, and what those see of a class."""

from __future__ import annotations

import functools
import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from burngen.core.schema import Field, Kind, UnionOf
from burngen.derive.markers import OVERRIDES
from burngen.derive.recipe import Derive, Recipe
from burngen.derive.resources import template_environment

MEMBERS = {
    "Record": "record",
    "visit": "visit",
    "map": "map",
    "collect_devices": "collect_devices",
    "into_record": "into_record",
    "load_record": "load_record",
}
"""Each member of a module, in the order of the output, with the stem of its template."""
CONFIG_MEMBERS = {"__keys__": "keys", "to_dict": "to_dict", "from_dict": "from_dict"}
_STAMP_MEMBERS = {"__templates__": "stamp", "__derived__": "derived"}
BUILT_IN_NAMES = frozenset([*MEMBERS, *CONFIG_MEMBERS, *_STAMP_MEMBERS])

# Formatters allow 88 columns by default, and a class body takes four.
_WIDTH = 84
_environment = functools.cache(template_environment)
_WHOLE_WORDS: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}


@dataclass(frozen=True)
class _BuiltIn:
    """A template in `templates/`, which gives one member."""

    member: str
    stem: str

    def render(
        self, context: Mapping[str, object], kept: frozenset[str], taken: Mapping[str, str]
    ) -> dict[str, str]:
        if self.member in kept:
            return {}
        template = _environment().get_template(f"{self.stem}.py.jinja")
        return {self.member: _tidy(template.render(context))}


def _templates(members: Mapping[str, str]) -> tuple[_BuiltIn, ...]:
    return tuple(_BuiltIn(member, stem) for member, stem in members.items())


@dataclass(frozen=True)
class _View:
    """A field as the templates see it, with every decision already made."""

    name: str
    literal: str
    item: str
    record_type: str
    child: bool
    either: bool
    """Whether a child has several possible types, so that checkers cannot match its record."""
    optional: bool
    list: bool
    constant: bool
    mutable: bool


def _view(field: Field, only_list: bool, argument: str | None) -> _View:
    record_type = field.kind.value
    if argument is not None:
        fits = len(f"        {field.name}: _bg.{record_type}[{argument}]") <= _WIDTH
        record_type += f"[{argument}]" if fits else f"[\n        {argument}\n    ]"
    return _View(
        name=field.name,
        literal=f'"{field.name}"',
        # A type checker gives a loop variable one type, so each list needs its own.
        item="item" if only_list else f"{field.name}_item",
        record_type=record_type,
        child=field.kind is Kind.CHILD,
        either=field.kind is Kind.CHILD and isinstance(field.annotation, UnionOf),
        optional=field.kind is Kind.OPTIONAL,
        list=field.kind is Kind.LIST,
        constant=field.kind is Kind.CONSTANT,
        mutable=field.kind is Kind.MUTABLE,
    )


def _module_view(recipe: Recipe, earlier: Mapping[str, str]) -> dict[str, object]:
    schema, types = recipe.schema, recipe.record_types
    lists = sum(field.kind is Kind.LIST for field in schema.fields)
    views = [(one.kind, _view(one, lists == 1, types.get(one.name))) for one in schema.fields]
    holders = [(kind, view) for kind, view in views if not kind.is_constant]
    # What a hand-written member gives may be any record, so its counterparts take any.
    returned = "_bg.Record" if "Record" in schema.custom else "Record"
    return {
        "returned": returned,
        "taken": "_bg.Record" if "into_record" in schema.custom else returned,
        "overrides": OVERRIDES if recipe.narrows_base else "",
        "fields": [view for _, view in views],
        "visited": [view for kind, view in holders if kind is not Kind.TENSOR],
        "holders": [view for _, view in holders],
    }


def _config_view(recipe: Recipe, earlier: Mapping[str, str]) -> dict[str, object]:
    return {"fields": list(recipe.schema.by_name)}


MODULE = Derive(_templates(MEMBERS), _module_view)
CONFIG = Derive(_templates(CONFIG_MEMBERS), _config_view)


def stamping(stamps: Sequence[str]) -> Derive:
    """The derive that follows users' templates, and notes what they were and what they gave."""

    def view(recipe: Recipe, earlier: Mapping[str, str]) -> dict[str, object]:
        return {
            "stamps": [json.dumps(stamp, ensure_ascii=False) for stamp in stamps],
            "derived": [member for member in earlier if member not in MEMBERS],
        }

    return Derive(_templates(_STAMP_MEMBERS), view)


def _tidy(source: str) -> str:
    """Lay the text out as a formatter would: short brackets on one line, long values on several."""
    source = re.sub(r"^(.*[({])\n((?:.*,\n)*?) *(\)|\}\)?)$", _joined, source, flags=re.MULTILINE)
    source = "".join(map(_wrapped, source.splitlines(keepends=True)))
    return "".join(map(_opened, source.splitlines(keepends=True)))


def _joined(match: re.Match[str]) -> str:
    items = [line.strip() for line in match[2].splitlines()]
    line = match[1] + " ".join(items).removesuffix(",") + match[3]
    return line if len(line) <= _WIDTH and len(items) < 3 else match[0]


def _wrapped(line: str) -> str:
    found = re.fullmatch(r'( +)(\w+=|"\w+": )(.*),\n', line)
    if found is None or len(line) <= _WIDTH + 1:
        return line
    indent, keyword, value = found.groups()
    brackets = "[]" if value.startswith("[") else "()"
    pieces = re.split(r" (?=(?:if|else|for) )", value[1:-1] if brackets == "[]" else value)
    body = "".join(f"{indent}    {piece}\n" for piece in pieces)
    return f"{indent}{keyword}{brackets[0]}\n{body}{indent}{brackets[1]},\n"


def _opened(line: str) -> str:
    """Break a line that long field names have left too wide, at its call or its loop."""
    found = re.fullmatch(r"( +)(.*\()([^()]+)(\))\n", line)
    found = found or re.fullmatch(r"( +)(for \w+ in )(.+)(:)\n", line)
    if found is None or len(line) <= _WIDTH + 1:
        return line
    indent, head, inside, tail = found.groups()
    if tail == ":":
        head, tail = f"{head}(", "):"
    fits = len(f"{indent}    {inside}") <= _WIDTH
    pieces = [inside] if fits else textwrap.wrap(inside, _WIDTH - len(indent) - 4, **_WHOLE_WORDS)
    body = "".join(f"{indent}    {piece}\n" for piece in pieces)
    return f"{indent}{head}\n{body}{indent}{tail}\n"
