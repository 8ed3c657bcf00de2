"""Finds the user's source for an instruction, and tells whether a comparison there is a check."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
from types import CodeType

from burngen.backend.formulas import OPPOSITES
from burngen.export.graph import CodePlace

_RELATIONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


@functools.lru_cache(maxsize=16)
def _index(text: str) -> dict[tuple[int | None, ...], list[ast.AST]]:
    """By span, each expression or statement of a file followed by those around it."""
    found: dict[tuple[int | None, ...], list[ast.AST]] = {}
    try:
        pending: list[list[ast.AST]] = [[ast.parse(text)]]
    except (SyntaxError, ValueError):
        return found
    while pending:
        node, *_ = lineage = pending.pop()
        if isinstance(node, ast.expr | ast.stmt):
            found[node.lineno, node.end_lineno, node.col_offset, node.end_col_offset] = lineage
            if isinstance(node, ast.Call) and isinstance(method := node.func, ast.Attribute):
                # Python places a method call at the name, if that is on a later line.
                start = (method.end_col_offset or 0) - len(method.attr)
                found.setdefault(
                    (method.end_lineno, node.end_lineno, start, node.end_col_offset), lineage
                )
        pending += [[child, *lineage] for child in ast.iter_child_nodes(node)]
    return found


def index_of(code: CodeType) -> dict[tuple[int | None, ...], list[ast.AST]]:
    return _index("".join(linecache.getlines(code.co_filename)))


def lineage_of(place: CodePlace) -> list[ast.AST]:
    """The expression at `place`, followed by all that is around it. Empty without a source."""
    return index_of(place.code).get(place.span, [])


def asserts(place: CodePlace, relation: str) -> bool:
    """Whether the statement at `place` raises at once unless its comparison finds `relation`."""
    lineage = lineage_of(place)
    if not lineage or not isinstance(comparison := lineage[0], ast.Compare):
        return False
    needed = _needed(lineage)
    if needed is None or (len(comparison.ops) > 1 and not needed):
        return False
    written = [_RELATIONS[type(op)] for op in comparison.ops if type(op) in _RELATIONS]
    demanded = written if needed else [OPPOSITES[one] for one in written]
    # For `3 < n`, Python asks `n > 3`.
    return relation in demanded or relation.translate(str.maketrans("<>", "><")) in demanded


def _needed(lineage: list[ast.AST]) -> bool | None:
    """The value that `lineage[0]` must have for its statement not to raise, if there is one."""
    for inner, outer in itertools.pairwise(lineage):
        match outer:
            case ast.Assert(test=test) if test is inner:
                return True
            case ast.If(test=test, body=[ast.Raise(), *_]) if test is inner:
                return False
            case ast.UnaryOp(op=ast.Not()):
                return None if (needed := _needed(lineage[1:])) is None else not needed
            case ast.BoolOp(op=op):
                needed = _needed(lineage[1:])
                return needed if needed == isinstance(op, ast.And) else None
        break
    return None


def is_tried(place: CodePlace) -> bool:
    """Whether an `except` around `place` may catch what is raised there."""
    return any(
        isinstance(outer, ast.Try) and outer.handlers and inner in outer.body
        for inner, outer in itertools.pairwise(lineage_of(place))
    )


def complaint(place: CodePlace) -> str:
    """The words with which the check at `place` raises, if they are the same for every input."""
    match next((one for one in lineage_of(place) if isinstance(one, ast.stmt)), None):
        case ast.Assert(msg=ast.Constant(value=str(words))):
            return words
        case ast.If(body=[ast.Raise(exc=ast.Call(args=[ast.Constant(value=str(words))])), *_]):
            return words
        case ast.Assert(test=test):
            return f"assert {ast.unparse(test)}"
        case ast.If(test=test):
            return f"rejected, since {ast.unparse(test)}"
    return ""
