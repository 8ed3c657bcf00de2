"""Schema to source: the step that the decorator and the command line share."""

from __future__ import annotations

import functools
import re
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

from burngen.core.schema import Field, Kind, Schema
from burngen.derive.resources import folder

if TYPE_CHECKING:
    import jinja2

MEMBERS = {
    "Record": "record",
    "visit": "visit",
    "map": "map",
    "collect_devices": "collect_devices",
    "into_record": "into_record",
    "load_record": "load_record",
    "__flatten__": "flatten",
}
"""Each generated member, in the order of the output, with the stem of its template."""

# The comments around the generated members in a file that `burngen gen` wrote.
BEGIN, END = "# burngen: generated for {name}", "# burngen: end"
_BLOCK = re.compile(rf"[ \t]*# fmt: off\n(.*?\n)[ \t]*# fmt: on\n[ \t]*{END}$", re.M | re.S)
# Formatters allow 88 columns by default, and a class body takes four.
_WIDTH = 84


@dataclass(frozen=True)
class _View:
    """A field as the templates see it, with every decision already made."""

    name: str
    literal: str
    item: str
    record_type: str
    child: bool
    optional: bool
    list: bool
    constant: bool


def _view(field: Field, only_list: bool) -> _View:
    return _View(
        name=field.name,
        literal=f'"{field.name}"',
        # A type checker gives a loop variable one type, so each list needs its own.
        item="item" if only_list else f"{field.name}_item",
        record_type=field.kind.value,
        child=field.kind is Kind.CHILD,
        optional=field.kind is Kind.OPTIONAL,
        list=field.kind is Kind.LIST,
        constant=field.kind is Kind.CONSTANT,
    )


def render_members(schema: Schema) -> dict[str, str]:
    """The source of each member that is generated for `schema`, unindented."""
    lists = sum(field.kind is Kind.LIST for field in schema.fields)
    views = [(field.kind, _view(field, lists == 1)) for field in schema.fields]
    context = {
        "fields": [view for _, view in views],
        "visited": [view for kind, view in views if kind not in (Kind.CONSTANT, Kind.TENSOR)],
        "holders": [view for kind, view in views if not kind.is_constant],
        "constants": [view for kind, view in views if kind.is_constant],
        "has_list": lists > 0,
    }
    return {
        member: _tidy(_environment().get_template(f"{stem}.py.jinja").render(context))
        for member, stem in MEMBERS.items()
        if member not in schema.custom
    }


def render(schema: Schema) -> str:
    """The text of `bg.source`."""
    return "\n".join(render_members(schema).values())


def between_markers(text: str, name: str) -> str | None:
    """The generated members of the class `name` in a generated file, as `render` gives them."""
    _, _, rest = text.partition(BEGIN.format(name=name) + "\n")
    found = _BLOCK.match(rest)
    return textwrap.dedent(found[1]) if found else None


@functools.cache
def _environment() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["checked"] = _checked
    return environment


def _checked(body: str, has_list: bool) -> str:
    return "    with _bg.checked(self):\n" + textwrap.indent(body, "    ") if has_list else body


def _tidy(source: str) -> str:
    """Lay the text out as a formatter would: short brackets on one line, long values on several."""
    source = re.sub(r"^(.*\()\n((?:.*,\n)*?) *\)$", _joined, source, flags=re.MULTILINE)
    source = "".join(map(_wrapped, source.splitlines(keepends=True)))
    return "".join(map(_opened, source.splitlines(keepends=True)))


def _joined(match: re.Match[str]) -> str:
    items = [line.strip() for line in match[2].splitlines()]
    is_single = len(items) == 1 and match[1].endswith(" (")
    inside = items[0] if is_single else " ".join(items).removesuffix(",")
    line = f"{match[1]}{inside})"
    return line if len(line) <= _WIDTH and (match[1].endswith(" (") or len(items) < 3) else match[0]


def _wrapped(line: str) -> str:
    found = re.fullmatch(r"( +)(\w+=)(.*),\n", line)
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
    pieces = [inside] if fits else re.split(r"(?<=,) ", inside)
    body = "".join(f"{indent}    {piece}\n" for piece in pieces)
    return f"{indent}{head}\n{body}{indent}{tail}\n"
