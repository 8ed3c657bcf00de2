"""Removes what the translation has left without a use, such as `device = x.device`."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import Any

_WITH_EFFECTS = ("next", "pop", "popleft", "setdefault")
_ENDS = (ast.Return, ast.Raise, ast.Break, ast.Continue)
_ACTING = (ast.Call, ast.Yield, ast.YieldFrom)


class Left(ast.stmt):
    """A statement that is left to the user. It becomes a `raise` below their own lines.

    Attributes:
        is_needed: Whether it ran in inference.
        reads, writes: The names that the finished statement will read and assign.
        is_idle: Whether it does nothing but assign them.
    """

    place: str
    reason: str
    text: list[str]
    is_needed: bool = False
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    is_idle: bool = False

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}."


def names(nodes: Iterable[ast.AST], *, stored: bool = False) -> set[str]:
    """Those that are read, or else assigned."""
    found = set()
    for node in (one for root in nodes for one in ast.walk(root)):
        if isinstance(node, ast.Name):
            found |= {node.id} if isinstance(vars(node).get("ctx"), ast.Store) == stored else set()
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
        elif isinstance(node, Left):
            found |= node.writes if stored else node.reads
    return found


def effects(node: ast.AST) -> int:
    """The number of its calls that must run exactly once, and in their order."""
    return sum(getattr(x, "attr", getattr(x, "id", "")) in _WITH_EFFECTS for x in ast.walk(node))


def ends(block: Sequence[ast.stmt]) -> bool:
    """Whether nothing after it runs."""
    last = block[-1] if block else None
    if isinstance(last, Left):
        return not last.is_needed and not last.is_idle
    if isinstance(last, ast.If):
        return ends(last.body) and ends(last.orelse)
    return ends(last.body) if isinstance(last, ast.With) else isinstance(last, _ENDS)


def tidied(body: list[ast.stmt]) -> tuple[list[ast.stmt], set[str]]:
    """The body without dead statements, and the names that it reads before it assigns them."""
    scopes = (ast.Lambda, ast.FunctionDef, ast.GeneratorExp)
    always = names(one for root in body for one in ast.walk(root) if isinstance(one, scopes))
    return _block(_block(body, set(), always)[0], set(), always)


def _block(
    body: list[ast.stmt], live: set[str], always: set[str]
) -> tuple[list[ast.stmt], set[str]]:
    kept: list[ast.stmt] = []
    for node in reversed(body):
        new, live = _statement(node, live | always, always)
        if isinstance(new, Left) and not new.is_needed:
            # The rest cannot run, and may read what this line would have assigned.
            new.text += [line for later in kept for line in vars(later).get("text", ())]
            kept, live = [], set(always)
        if new is not None:
            kept.insert(0, new)
        elif kept and "" in vars(node).get("above", ()):
            vars(kept[0])["above"] = ["", *vars(kept[0]).get("above", ())]
    return kept, live


def _statement(node: Any, live: set[str], always: set[str]) -> tuple[ast.stmt | None, set[str]]:
    """What remains of it, and the names that are live before it."""
    match node:
        case Left() if node.is_idle and not node.writes & live:
            return None, live
        case ast.Assign([target], value) if ast.unparse(target) == ast.unparse(value):
            return None, live
        case ast.Expr(value) if not any(isinstance(one, _ACTING) for one in ast.walk(value)):
            return None, live
        case ast.Assign([ast.Name(name)], value) if name not in live:
            if not effects(value):
                return None, live
            return ast.Expr(value), live | names([value])
        case ast.Assign([ast.Tuple([a, b])], ast.Tuple([x, y])):
            for unread, target, value in ((a, b, y), (b, a, x)):
                if isinstance(unread, ast.Name) and unread.id not in live:
                    node.targets, node.value = [target], value
                    return _statement(node, live, always)
        case ast.FunctionDef(name) if name not in live:
            return None, live
        case ast.If(test):
            node.body, first = _block(node.body, live, always)
            node.orelse, second = _block(node.orelse, live, always)
            if not node.body and not node.orelse:
                return None, live
            if not node.body:
                node.test, node.body, node.orelse = negated(test), node.orelse, []
            return node, first | second | names([test])
        case ast.For(
            ast.Tuple([ast.Name(count), item]), ast.Call(ast.Name("enumerate"), [source], [])
        ) if count not in live | names(node.body):
            node.target, node.iter = item, source
            return _statement(node, live, always)
        case ast.For() | ast.While():
            around = live | names([node])
            jumps = any(isinstance(one, ast.Break | ast.Continue) for one in ast.walk(node))
            node.body, inside = _block(node.body, around, always | around if jumps else always)
            if isinstance(node, ast.For):
                _mark_unread(node.target, live | names(node.body))
            header = node.iter if isinstance(node, ast.For) else node.test
            return node if node.body else None, live | inside | names([header, *node.orelse])
        case ast.With(items):
            node.body, live = _block(node.body, live, always)
            return node if node.body else None, live | names(items)
        case ast.Return() | ast.Raise():
            return node, names([node])
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple):
        _mark_unread(node.targets[0], live)
    is_sure = isinstance(node, ast.Assign | Left)
    assigned = names(getattr(node, "targets", [node]), stored=True) if is_sure else set()
    return node, (live - assigned) | names([node])


def _mark_unread(target: ast.AST, live: set[str]) -> None:
    """Linters want an underscore on what is unpacked and never read."""
    for node in ast.walk(target):
        is_stored = isinstance(vars(node).get("ctx"), ast.Store)
        if isinstance(node, ast.Name) and is_stored and node.id not in live:
            node.id = f"_{node.id}" if "_" in live else "_"


def negated(test: ast.expr) -> ast.expr:
    match test:
        case ast.UnaryOp(ast.Not(), inner):
            return inner
        case ast.Compare(left, [ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq() as kind], right):
            pairs = {ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq}
            return ast.Compare(left, [pairs[type(kind)]()], right)
    return ast.UnaryOp(ast.Not(), test)
