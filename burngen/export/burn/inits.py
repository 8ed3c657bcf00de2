"""What the source of `__init__` suggests for the parameters of `new`.

These are only suggestions: a constructor uses one where it gives the right number for every module.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from burngen import nn
from burngen.core.schema import is_module
from burngen.export.burn import terms
from burngen.export.burn.layers import LAYERS, Setting, Unfit
from burngen.export.burn.parts import is_builtin
from burngen.export.burn.terms import Term

_OPERATORS = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}


@dataclass(frozen=True)
class _Init:
    """The `__init__` of a class. Of one that the user did not write, only its parameters."""

    parameters: dict[str, str]
    """Those after `self`, with the text of their annotations."""
    source: ast.AST
    assigned: dict[str, ast.expr]
    """The last value of each variable and attribute, by its text, such as `self.width`."""


def _init(cls: Any) -> _Init:
    return _read((cls or object).__init__, is_users=cls is not None and not is_builtin(cls))


@functools.lru_cache(maxsize=256)
def _read(function: Any, *, is_users: bool) -> _Init:
    source: ast.AST = ast.Pass()
    with contextlib.suppress(OSError, SyntaxError, TypeError):
        source = ast.parse(textwrap.dedent(inspect.getsource(function))) if is_users else source
    _, *given = inspect.signature(function).parameters.values()
    named = (one for one in given if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD))
    parameters = {one.name: inspect.formatannotation(one.annotation) for one in named}
    return _Init(parameters, source, dict(_assignments(source)))


def config_annotation(cls: type | None) -> str | None:
    """If `__init__` seems to take a config, the annotation of that parameter."""
    for name, annotation in ({} if is_builtin(cls) else _init(cls).parameters).items():
        if re.search(r"(?i)config|cfg|^args\b", f"{name} {annotation}"):
            return annotation
    return None


def arguments(module: Any) -> dict[str, Any]:
    """The numbers that `module` seems to have been built with, by the names of the parameters."""
    found: dict[str, Any] = {}
    if type(module) in LAYERS:
        with contextlib.suppress(Unfit):
            config = LAYERS[type(module)].config
            found = dict(_settings(config(module) if config else {}))
    init = _init(type(module))
    for target, node in init.assigned.items():
        if target.startswith("self."):
            found = dict(_matched(node, getattr(module, target[5:], None))) | found
    return {
        name: value
        for name in init.parameters
        if terms.type_of(value := found.get(name, getattr(module, name, None)))
    }


def formulas(cls: type | None, known: Mapping[str, Term]) -> Iterator[Term]:
    """The arithmetic that `__init__` does on the parameters in `known`."""
    init = _init(cls)
    for node in ast.walk(init.source):
        if isinstance(node, ast.BinOp):
            with contextlib.suppress(Unfit):
                yield _term(node, known, init.assigned)


def _term(node: ast.expr, known: Mapping[str, Term], assigned: Mapping[str, ast.expr]) -> Term:
    match node:
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            sides = (_term(side, known, assigned) for side in (left, right))
            return terms.combined(_OPERATORS[type(op)], *sides)
        case ast.Name(name) if name in known:
            return known[name]
        case ast.Name() | ast.Attribute() if (target := ast.unparse(node)) in assigned:
            others = {key: value for key, value in assigned.items() if key != target}
            return _term(assigned[target], known, others)
        case ast.Constant(value):
            return terms.constant(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return terms.constant(-number)
    raise Unfit


def _assignments(source: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """The text of each target, with its value."""
    pending = [
        (target, node.value)
        for node in ast.walk(source)
        if isinstance(node, ast.Assign)
        for target in node.targets
    ]
    for pair in pending:  # The list grows with the tuples that are taken apart.
        match pair:
            case ast.Tuple(targets), ast.Tuple(values):
                pending += zip(targets, values, strict=False)
            case target, value:
                yield ast.unparse(target), value


def _matched(node: ast.expr, value: Any) -> Iterator[tuple[str, Any]]:
    """What the variables in `node` were, if it gave `value`."""
    inner: list[tuple[ast.expr, Any]] = []
    match node:
        case ast.Name(name):
            yield name, value
        case ast.IfExp(_, yes, no):
            inner = [(yes, value), (no, value)]
        case ast.List(members) | ast.Tuple(members) if isinstance(value, list | tuple):
            inner = list(zip(members, value, strict=False))
        case ast.ListComp(member, [ast.comprehension(iter=counter)]) if isinstance(value, list):
            inner = [(member, first) for first in value[:1]]
            if isinstance(counter, ast.Call) and ast.unparse(counter.func) == "range":
                inner += [(counter.args[0], len(value))] * (len(counter.args) == 1)
        case ast.Call(_, members) if type(value) is nn.Sequential:
            inner = list(zip(members, value.layers, strict=False))
        case ast.Call(function, given, keywords) if is_module(value):
            if ast.unparse(function).rpartition(".")[2] == type(value).__name__:
                nodes = dict(zip(_init(type(value)).parameters, given, strict=False))
                nodes |= {one.arg or "": one.value for one in keywords}
                inner = [(nodes[name], x) for name, x in arguments(value).items() if name in nodes]
    for pair in inner:
        yield from _matched(*pair)


def _settings(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A layer's settings as one would pass them: one number stands for every axis."""
    for name, setting in settings.items():
        value = setting.value if isinstance(setting, Setting) else setting
        if isinstance(value, dict):
            yield from value.items()
        else:
            yield name, value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value
