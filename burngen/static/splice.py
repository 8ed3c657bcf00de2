"""The writer for source files: put generated members into the text of their classes.

It only inserts lines, so every line of the author's stays as it is. The one exception is a class
written on a single line, whose body has to move down.
"""

from __future__ import annotations

import re
from collections import defaultdict

import libcst as cst

from burngen.derive.markers import BEGIN, END
from burngen.derive.render import BUILT_IN_NAMES
from burngen.static.additions import MOVED, NOTICE, checksum, line_end, marked_import
from burngen.static.imports import place_import
from burngen.static.reader import Reader
from burngen.static.record_types import record_types
from burngen.static.scopes import Class, Imported
from burngen.static.source import Source

_RUNTIME = Imported("burngen", "runtime")
_COOKIE = re.compile(r"[ \t\f]*#.*?coding[:=]")


def spliced(reader: Reader, source: Source, *, in_place: bool = False) -> str | None:
    """The text of `source` with the members of each class at the end of its body, if it has any.

    A copy gets a notice at its top. In place, each addition is marked so that it can be undone.
    """
    members = {}
    for cls in reader.derived_in(source):
        types = record_types(reader, cls) if reader.is_decorated(cls) else None
        if found := reader.members(cls, types):
            members[cls] = found
    return _splice(source, members, in_place) if members else None


def _splice(source: Source, members: dict[Class, dict[str, str]], in_place: bool) -> str:
    lines = list(source.lines)
    usual_end = line_end(lines[0]) or "\n"
    below: dict[int, list[str]] = defaultdict(list)  # The new lines after each line number.
    if not (in_place or source.is_copy):
        below[_preamble(lines)].append(NOTICE)
    first = next(iter(members))
    if "_bg" not in first.place.scope.file.scope.bindings:
        line, statement = place_import(source, first.place.top)
        below[line] += marked_import(statement) if in_place else statement
    # A class that ends with an inner class ends on the same line, and its members come second.
    for cls in sorted(members, key=lambda cls: cls.end.order):
        _check_name_is_free(cls)
        indent, step = _indentation(source, cls)
        if isinstance(cls.node.body, cst.SimpleStatementSuite):
            line, column = source.start(cls.place.top, cls.node.body)
            head, body = lines[line - 1][:column], lines[line - 1][column:].lstrip(" \t\f")
            if in_place:
                head = f"{lines[line - 1].removesuffix(body)} {MOVED}"
            lines[line - 1] = head + usual_end + indent + body
        end = source.last_line(cls.place.top, cls.node)
        below[end] += _block(cls.name, members[cls], indent, step, in_place)

    text = ""
    for number, line_text in enumerate(["", *lines]):
        if added := below.get(number):
            # New lines end as the line above them does, so that no CR meets another line's LF.
            newline = line_end(line_text) or usual_end
            line_text += newline * bool(number and not line_end(line_text))
            line_text += "".join(new + newline for new in added)
        text += line_text
    return text.rstrip("\r\n") if in_place and not line_end(lines[-1]) else text


def _block(name: str, members: dict[str, str], indent: str, step: str, in_place: bool) -> list[str]:
    # What a user's template renders may be indented in any way, so it is left as it is.
    texts = (
        re.sub(r"(?m)^(?:    )+", lambda run: step * (len(run[0]) // 4), text)
        if member in BUILT_IN_NAMES
        else text
        for member, text in members.items()
    )
    inside = ["# fmt: off", *"\n".join(texts).split("\n")[:-1], "# fmt: on"]
    end = f"{END} {checksum(indent + line for line in inside)}" if in_place else END
    return [line and indent + line for line in ("", BEGIN.format(name=name), *inside, end)]


def _indentation(source: Source, cls: Class) -> tuple[str, str]:
    """The indentation of a class's body, and of one level."""
    step = getattr(cls.node.body, "indent", None) or source.tree.default_indent
    if cls.node is source.tree.body[cls.place.top]:
        return step, step
    header = source.lines[source.start(cls.place.top, cls.node.name)[0] - 1]
    return header[: len(header) - len(header.lstrip())] + step, step


def _preamble(lines: list[str]) -> int:
    """The number of lines that have to stay first: a shebang and a coding cookie."""
    cookies = [number for number, line in enumerate(lines[:2], 1) if _COOKIE.match(line)]
    return max([int(lines[0].startswith("#!")), *cookies])


def _check_name_is_free(cls: Class) -> None:
    for scope in cls.body.outward():
        for binding in scope.bindings.get("_bg", ()):
            if binding.meaning != _RUNTIME or binding.place.order > cls.place.order:
                source = scope.file.source
                uses = (n for n, line in enumerate(source.lines, 1) if re.search(r"\b_bg\b", line))
                message = "the generated code needs the name _bg for itself. Choose another."
                raise source.error(message, next(uses, 1))
