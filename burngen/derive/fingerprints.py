"""Telling an edit of a written file from what git, a formatter or a linter does to it.

Files keep these digests, so each must stay the same on every Python and in every release.
"""

from __future__ import annotations

import ast
import hashlib
import io
import itertools
import re
import tokenize
import warnings
from typing import Any

from burngen.derive.markers import END

# What directs a tool, and the checksum that closes a block.
_NOT_PROSE = re.compile(rf"#\s*(?:noqa\b|fmt:)[^#]*|(?<={END}).*")
_WORD = re.compile(r'"(?:[^"\\\n]|\\.)*"|\w+|\S')


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def checkouts(data: bytes) -> set[str]:
    """The hashes of a file as it is and, if it is text, with either kind of line end."""
    if b"\0" in data:
        return {sha256(data)}
    unix = data.replace(b"\r\n", b"\n")
    return set(map(sha256, (data, unix, unix.replace(b"\n", b"\r\n"))))


def of_words(text: str) -> str:
    """A digest of Rust, TOML or Markdown that passes over white space and trailing commas."""
    pairs = itertools.pairwise([*_WORD.findall(text), ""])
    return sha256(" ".join(a for a, b in pairs if not (a == "," and b in ")]}>")).encode())


def of_python(text: str, *, sort_imports: bool = True) -> str | None:
    """A digest of the syntax tree and the comments, or None if Python cannot parse `text`.

    It passes over layout, the quotes around annotations, and statements that do nothing.
    """
    text = re.sub(r"\r\n?", "\n", text)
    code: list[str] = []
    try:
        with warnings.catch_warnings(action="ignore"):
            _spell(ast.parse(text), code, sort_imports)
            tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    except (SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError):
        return None
    comments = (_NOT_PROSE.sub("", one.string) for one in tokens if one.type == tokenize.COMMENT)
    words = sorted(filter(None, ("".join(comment.split()) for comment in comments)))
    return sha256(ascii([code, words]).encode())


def same_python(first: str, second: str) -> bool:
    """Whether two texts are one program. The order of imports counts, since it can matter."""
    digest = of_python(first, sort_imports=False)
    return digest is not None and digest == of_python(second, sort_imports=False)


def _spell(node: Any, code: list[str], sort_imports: bool, is_type: bool = False) -> None:
    """Add a tree to `code`, in words. `ast.dump` differs from one Python to the next."""
    match node:
        case ast.Constant(str(text)) if is_type and (inner := _expression(text)):
            _spell(inner, code, sort_imports, is_type)
        case ast.Expr(ast.Constant(str(docstring))):
            code.append(" ".join(docstring.split()))
        case ast.Constant(value):
            code.append("=" + (hex(value) if type(value) is int else ascii(value)))
        case ast.AST():
            is_type = is_type and not _holds_values(node)
            code.append(f"{type(node).__name__}(")
            for name in sorted(node._fields):
                # A field that a later Python adds is empty, until code uses the new syntax.
                if (part := getattr(node, name, None)) not in (None, []):
                    if isinstance(part, list) and isinstance(part[0], ast.stmt):
                        part = _statements(node, part, sort_imports)
                    code.append(f"{name}=")
                    _spell(part, code, sort_imports, is_type or name in ("annotation", "returns"))
            code.append(")")
        case list():
            for item in node:
                _spell(item, code, sort_imports, is_type)
        case _:
            code.append(ascii(node))


def _holds_values(node: ast.AST) -> bool:
    """Whether the strings in a part of an annotation may be values, and not types in quotes."""
    if isinstance(node, ast.Subscript):
        return ast.unparse(node.value).endswith("Literal")
    return isinstance(node, ast.Call)


def _expression(text: str) -> ast.expr | None:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None


def _statements(owner: ast.AST, body: list[ast.stmt], sort_imports: bool) -> list[object]:
    """The statements of a body that do something, with one for each name that is imported."""
    match owner, body[-1]:
        case ast.FunctionDef(), ast.Return(None | ast.Constant(None)):
            body = body[:-1]
    found: list[object] = []
    for is_import, run in itertools.groupby(filter(_does_something, body), _is_import):
        if not is_import:
            found += run
            continue
        names = [name for statement in run for name in _imported(statement)]
        # An import sorter may put the import that `gen` adds elsewhere than `gen` does.
        found += sorted(names, key=None if sort_imports else lambda one: one.endswith(" _bg"))
    return found


def _does_something(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant(value)):
            return value is not ...
    return not isinstance(statement, ast.Pass)


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _imported(statement: Any) -> list[str]:
    source = "." * getattr(statement, "level", 0) + (getattr(statement, "module", None) or "")
    lazy = "lazy " * bool(getattr(statement, "is_lazy", False))
    return [f"{lazy}{source} import {one.name} as {one.asname}" for one in statement.names]
