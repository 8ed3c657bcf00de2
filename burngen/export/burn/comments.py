"""The comments of the user's source, by the statement or the field that each is about."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import io
import itertools
import linecache
import re
import tokenize
from collections.abc import Iterator, Sequence

from burngen.export.burn import names
from burngen.export.burn.syntax import Note
from burngen.export.graph import CodePlace
from burngen.export.source import lineage_of

_PRAGMA = re.compile(r"#\s*(noqa|type:|pragma|fmt:|pyright:|pylint:|ruff:).*")


@functools.lru_cache(maxsize=16)
def _comments(text: str) -> dict[int, tuple[str, bool]]:
    """By line, each comment and whether it has the line to itself."""
    found = {}
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT:
                words = names.printable(_PRAGMA.sub("", token.string).lstrip("#: "))
                found[token.start[0]] = words, token.line.lstrip().startswith("#")
    return found


def _about(statement: ast.stmt, text: str) -> Iterator[tuple[int, str]]:
    """The comments right above a statement, and on its own lines."""
    found, body = _comments(text), getattr(statement, "body", None)
    above = range(statement.lineno - 1, 0, -1)
    first = min(
        itertools.takewhile(lambda line: found.get(line, ("", False))[1], above),
        default=statement.lineno,
    )
    last = statement.lineno if body else statement.end_lineno or 0
    return ((line, found[line][0]) for line in range(first, last + 1) if found.get(line, [""])[0])


def around(places: Sequence[CodePlace]) -> tuple[Note, ...]:
    """The comments of each statement that is running, from the outside in."""
    notes = []
    for place in places:
        file = place.code.co_filename
        inside = itertools.takewhile(
            lambda node: not isinstance(node, ast.FunctionDef | ast.ClassDef), lineage_of(place)
        )
        for node in reversed([one for one in inside if isinstance(one, ast.stmt)]):
            about = {ast.For: "for", ast.If: "if"}.get(type(node), "statement")
            found = _about(node, "".join(linecache.getlines(file)))
            notes += [Note(file, line, text, about) for line, text in found]  # type: ignore[arg-type]
    return tuple(notes)


@functools.lru_cache(maxsize=64)
def of_fields(cls: type) -> dict[str, list[str]]:
    """The lines that describe each field of a class: its comments, or the string below it."""
    try:
        text = "if True:\n" + "".join(f" {line}" for line in inspect.getsourcelines(cls)[0])
        body = next(one for one in ast.walk(ast.parse(text)) if isinstance(one, ast.ClassDef)).body
    except (OSError, TypeError, SyntaxError, StopIteration):
        return {}
    found = {}
    for node, following in itertools.zip_longest(body, body[1:]):
        match node, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(value=str(doc))):
                found[name] = names.doc_lines(doc)
            case ast.AnnAssign(target=ast.Name(id=name)), _:
                found[name] = names.doc_lines("\n".join(line for _, line in _about(node, text)))
    return found
