"""The writer for source files: put generated members into the text of their classes.

It only inserts lines, so every line of the author's stays as it is. The one exception is a class
written on a single line, whose body has to move down.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

import libcst as cst

from burngen.core.schema import Schema
from burngen.derive.render import BEGIN, END, render
from burngen.derive.static.imports import place_import
from burngen.derive.static.scopes import Class, Imported
from burngen.derive.static.source import NOTICE, Source

_RUNTIME = Imported("burngen", "runtime")
_COOKIE = re.compile(r"[ \t\f]*#.*?coding[:=]")


def splice(source: Source, schemas: Mapping[Class, Schema]) -> str:
    """The text of `source`, with the members of each class at the end of its body."""
    lines = list(source.lines)
    newline = _line_end(lines[0]) or "\n"
    below: dict[int, list[str]] = defaultdict(list)  # The new lines after each line number.
    if not any(line.rstrip() == NOTICE for line in lines[:3]):
        below[_preamble(lines)].append(NOTICE)
    first = next(iter(schemas))
    if "_bg" not in first.place.scope.file.scope.bindings:
        line, statement = place_import(source, first.place.top)
        below[line] += statement
    # A class that ends with an inner class ends on the same line, and its members come second.
    for cls in sorted(schemas, key=lambda cls: cls.end.order):
        _check_name_is_free(cls)
        indent, step = _indentation(source, cls)
        if isinstance(cls.node.body, cst.SimpleStatementSuite):
            line, column = source.start(cls.place.top, cls.node.body)
            head, body = lines[line - 1][:column], lines[line - 1][column:].lstrip(" \t")
            lines[line - 1] = head + newline + indent + body
        end = source.last_line(cls.place.top, cls.node)
        below[end] += _block(schemas[cls], indent, step)
    if below[len(lines)] and not _line_end(lines[-1]):
        lines[-1] += newline
    return "".join(
        line + "".join(new + newline for new in below.get(number, ()))
        for number, line in enumerate(["", *lines])
    )


def _block(schema: Schema, indent: str, step: str) -> list[str]:
    members = re.sub(r"(?m)^(?:    )+", lambda run: step * (len(run[0]) // 4), render(schema))
    lines = ["", BEGIN.format(name=schema.name), "# fmt: off", *members.splitlines()]
    return [line and indent + line for line in (*lines, "# fmt: on", END)]


def _indentation(source: Source, cls: Class) -> tuple[str, str]:
    """The indentation of a class's body, and of one level."""
    step = getattr(cls.node.body, "indent", None) or source.tree.default_indent
    if cls.node is source.tree.body[cls.place.top]:
        return step, step
    header = source.lines[source.start(cls.place.top, cls.node.name)[0] - 1]
    return header[: len(header) - len(header.lstrip())] + step, step


def _line_end(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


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
