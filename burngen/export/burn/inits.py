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
from typing import Any

from burngen import nn
from burngen.core.schema import is_module
from burngen.export.burn import terms
from burngen.export.burn.layers import LAYERS, Setting, Unfit, require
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


def parameters(cls: type | None) -> dict[str, str]:
    """The parameters of `__init__` after `self`, with the text of their annotations."""
    found = [] if cls is None else list(inspect.signature(cls.__init__).parameters.values())[1:]  # type: ignore[misc]
    return {one.name: inspect.formatannotation(one.annotation) for one in found}


def config_annotation(cls: type | None) -> str | None:
    """If `__init__` seems to take a config, the annotation of that parameter."""
    for name, annotation in ({} if is_builtin(cls) else parameters(cls)).items():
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
    elif (source := _source(type(module))) is not None:
        for name, node in _assignments(source):
            found = dict(_matched(node, getattr(module, name, None))) | found
    return {
        name: value
        for name in parameters(type(module))
        if terms.type_of(value := found.get(name, getattr(module, name, None)))
    }


def formulas(cls: type | None, known: Mapping[str, Term]) -> Iterator[Term]:
    """The arithmetic that `__init__` does on the parameters in `known`."""
    for node in ast.walk(_source(cls) or ast.Pass()):
        if isinstance(node, ast.BinOp):
            with contextlib.suppress(Unfit):
                yield _term(node, known)


def _term(node: ast.expr, known: Mapping[str, Term]) -> Term:
    match node:
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return terms.combined(_OPERATORS[type(op)], _term(left, known), _term(right, known))
        case ast.Name(name):
            require(name in known)
            return known[name]
        case ast.Constant(value):
            return terms.constant(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return terms.constant(-number)
    raise Unfit


def _source(cls: Any) -> ast.AST | None:
    return None if cls is None or is_builtin(cls) else _parsed(cls.__init__)


@functools.lru_cache(maxsize=256)
def _parsed(function: Any) -> ast.AST | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError, TypeError):
        return None


def _assignments(source: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """The name and the value of each `self.name = value`."""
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
            case ast.Attribute(ast.Name("self"), name), value:
                yield name, value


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
                nodes = dict(zip(parameters(type(value)), given, strict=False))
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
