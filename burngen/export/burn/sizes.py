"""Writes a dynamic size that has no formula, from the axes that hold its labels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from burngen.backend.sizes import Apply, Dim, Size, at_least
from burngen.export.burn.syntax import Expr, atom, call, joined, literal, prefix


@dataclass(frozen=True)
class Expansion:
    held: Callable[[Size], Expr | None]
    """A variable for a size. There is one for every label."""
    refuse: Callable[[str], NoReturn]

    def size(self, size: Dim, *, signed: bool) -> Expr:
        """A `usize`, or an `i64` if `signed`."""
        if isinstance(size, int):
            return literal(size)
        if held := self.held(size):
            return held.op("as", atom("i64")) if signed else held
        if not signed and not is_natural(size):
            return self.size(size, signed=True).op("as", atom("usize"))
        total: Expr | None = None
        terms = [(n * (-1) ** sum(map(_rounded_up, some)), some) for n, some in size.terms]
        for count, factors in sorted(terms, key=lambda term: term[0] < 0):
            parts = [self._factor(factor, signed) for factor in factors]
            parts += [literal(abs(count))] * (abs(count) != 1 or not factors)
            term = joined("*", parts)
            if total is None:
                total = term if count > 0 else prefix("-", term)
            else:
                total = total.op("+" if count > 0 else "-", term)
        assert total is not None
        return total

    def _factor(self, factor: str | Apply, signed: bool) -> Expr:
        """`factor`, or minus that if it is `_rounded_up`."""
        if isinstance(factor, str):
            return self.size(Size.of(factor), signed=signed)
        if _rounded_up(factor):
            up = divided_up(*(self.size(side, signed=False) for side in (-factor.a, factor.b)))
            return up.op("as", atom("i64")) if signed else up
        if factor.function == "//" and at_least(-1, factor.b):
            factor = Apply("//", -factor.a, -factor.b)
        a, b = (self.size(side, signed=signed) for side in (factor.a, factor.b))
        if factor.function != "//":
            return extreme(factor.function, a, b)
        if not at_least(factor.b, 0):
            self.refuse(f"The divisor of `{factor}` may be negative. Divide by a positive size.")
        return call("i64::div_euclid", a, b) if signed else a.op("/", b)


def divided_up(a: Expr, b: Expr) -> Expr:
    return call("usize::div_ceil", a, b) if a.kind == "atom" else a.method("div_ceil", b)


def extreme(name: str, a: Expr, b: Expr) -> Expr:
    """`min` or `max`, as Clippy wants them."""
    a, b = (b, a) if a.kind == "atom" else (a, b)
    if (a.text, name) == ("max", "min") and a.parts[1].text == "0" and b.text.isdigit():
        return a.parts[0].method("clamp", 0, b)
    return a.method(name, b)


def _rounded_up(factor: str | Apply) -> bool:
    """Whether `factor` is `-a // b`, which is minus `a.div_ceil(b)`, as padding often needs."""
    return (
        isinstance(factor, Apply)
        and factor.function == "//"
        and not at_least(factor.a, 0)
        and is_natural(-factor.a)
        and is_natural(factor.b)
    )


def is_natural(size: Dim) -> bool:
    """Whether no step of computing `size` can go below zero, which a `usize` cannot."""
    factors = [] if isinstance(size, int) else [f for _, some in size.terms for f in some]
    applied = (f for f in factors if isinstance(f, Apply) and not _rounded_up(f))
    inner = [side for f in applied for side in (f.a, f.b)]
    return at_least(size, 0) and all(map(is_natural, inner))
