"""Arithmetic on a constructor's parameters, both as Rust and as a function to try on examples."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from burngen.backend.formulas import OPERATORS
from burngen.configs.fields import forms_of, is_config_class
from burngen.export.burn.configs import Configs
from burngen.export.burn.layers import require
from burngen.export.burn.syntax import Expr, atom, call, literal

Keys: TypeAlias = tuple[str | int, ...]
"""The way to a place in a config: the names of fields, and positions in lists."""
Scope: TypeAlias = Mapping[str, Any]
"""The value of each parameter for one module."""
CONFIG = atom("config")
NUMBERS = ("usize", "i64", "f64", "bool")


@dataclass(frozen=True)
class Term:
    expr: Expr
    type: str
    compute: Callable[[Scope], Any] = field(compare=False)

    def gives(self, scopes: Sequence[Scope], values: Sequence[Any]) -> bool:
        """Whether it has each of `values` in the scope at the same position."""
        try:
            return all(map(operator.eq, map(self.compute, scopes), values))
        except (ArithmeticError, LookupError, ValueError):
            return False

    def then(self, expr: Expr, type: str, function: Callable[[Any], Any]) -> Term:
        return Term(expr, type, lambda scope: function(self.compute(scope)))


def type_of(number: Any) -> str:
    """The Rust type of a bool, an int or a float, and else `""`."""
    if type(number) is int:
        return "usize" if number >= 0 else "i64"
    return {bool: "bool", float: "f64"}.get(type(number), "")


def constant(number: Any) -> Term:
    require(type_of(number))
    return Term(literal(number), type_of(number), lambda scope: number)


def parameter(name: str, type: str) -> Term:
    return Term(atom(name), type, lambda scope: scope[name])


def combined(op: str, a: Term, b: Term) -> Term:
    """`a op b`, for one of Python's operators.

    Raises:
        Unfit: Rust's operator would compute something else.
    """
    require("bool" not in (a.type, b.type))
    if a.type == b.type == "usize" and op != "/":
        require(op != "**" or b.expr.text.isdigit())
        expr = a.expr.method("pow", b.expr) if op == "**" else a.expr.op(op[0], b.expr)
        kind = "usize"
    else:
        require(op not in ("//", "%") and (op in ("/", "**") or "f64" in (a.type, b.type)))
        left, right, kind = as_float(a).expr, as_float(b).expr, "f64"
        expr = call("f64::powf", left, right) if op == "**" else left.op(op, right)
    return Term(expr, kind, lambda scope: OPERATORS[op](a.compute(scope), b.compute(scope)))


def as_float(term: Term) -> Term:
    if term.type == "f64":
        return term
    if term.expr.kind == "atom" and term.expr.text.lstrip("-").isdigit():
        return constant(float(term.expr.text))
    return term.then(term.expr.op("as", atom("f64")), "f64", float)


def truncated(term: Term) -> Term:
    return term.then(term.expr.op("as", atom("usize")), "usize", int)


def square_root(term: Term) -> Term:
    return term.then(call("f64::sqrt", as_float(term).expr), "f64", math.sqrt)


def places(configs: Configs, config: Any) -> Iterator[tuple[Keys, Term]]:
    """The config itself, and each field or item below it, outer ones first."""

    def below(keys: Keys, term: Term, value: Any) -> Iterator[tuple[Keys, Term]]:
        yield keys, term
        if value in configs and term.type == configs[value].name:
            for key, kind in configs[value].fields.items():
                inner = term.then(term.expr.dot(key), kind, operator.attrgetter(key))
                yield from below((*keys, key), inner, getattr(value, key))
        elif term.type.startswith(("[", "Vec<")):
            kind = term.type[1:].rpartition(";")[0] if term.type[0] == "[" else term.type[4:-1]
            for at, item in enumerate(value):
                inner = term.then(term.expr.at(at), kind, operator.itemgetter(at))
                yield from below((*keys, at), inner, item)

    return below((), parameter(CONFIG.text, configs[config].name), config)


def replaced(value: Any, changes: Mapping[Keys, Any], build: Callable[[Any, Any], Any]) -> Any:
    """`value` with something else at these places. `build(config, fields)` makes each config."""
    if not changes or () in changes:
        return changes.get((), value)

    def inside(key: str | int, item: Any) -> Any:
        return replaced(item, {keys[1:]: x for keys, x in changes.items() if keys[0] == key}, build)

    if is_config_class(type(value)):
        keys = forms_of(type(value))
        return build(value, {key: inside(key, getattr(value, key)) for key in keys})
    return type(value)(inside(at, item) for at, item in enumerate(value))
