"""Sizes that depend on dynamic axes, as exact expressions of those axes' labels.

A `Size` is a polynomial in a normal form, so sizes that are equal usually compare equal, and what
does not depend on a label is a plain `int`. A label is 1 or more, unless it is `MayBeZero`.
"""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Dim: TypeAlias = "int | Size"
Factor: TypeAlias = "str | Apply"
Term: TypeAlias = "tuple[int, tuple[Factor, ...]]"


class MayBeZero(str):
    """The label of an axis that may be empty."""


@dataclass(frozen=True)
class Apply:
    """A factor that is no polynomial. `//` rounds down, as Python's does."""

    function: Literal["//", "min", "max"]
    a: Dim
    b: Dim

    def __str__(self) -> str:
        if self.function != "//":
            return f"{self.function}({self.a}, {self.b})"
        a, b = (text if text.isalnum() else f"({text})" for text in (str(self.a), str(self.b)))
        return f"({a} // {b})"


@dataclass(frozen=True)
class Size:
    """A sum of terms, each a coefficient times factors. A factor is a label or an `Apply`."""

    terms: tuple[Term, ...]
    formula: Any = field(default=None, compare=False)
    """How the model computed it, if the export follows that."""

    @staticmethod
    def of(factor: Factor) -> Size:
        return Size(((1, (factor,)),))

    @functools.cached_property
    def labels(self) -> frozenset[str]:
        factors = [factor for _, some in self.terms for factor in some]
        sides = (side for one in factors if isinstance(one, Apply) for side in (one.a, one.b))
        own = frozenset(one for one in factors if isinstance(one, str))
        return own.union(*(side.labels for side in sides if isinstance(side, Size)))

    @functools.cached_property
    def complexity(self) -> int:
        """How many times it applies `//`, `min` or `max`."""
        applied = [one for _, some in self.terms for one in some if isinstance(one, Apply)]
        sides = (side for one in applied for side in (one.a, one.b) if isinstance(side, Size))
        return len(applied) + sum(side.complexity for side in sides)

    def __add__(self, other: Dim) -> Dim:
        return _normal(self.terms + _terms(other))

    def __mul__(self, other: Dim) -> Dim:
        return _normal((c * d, f + g) for c, f in self.terms for d, g in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _quotient(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        text = " + ".join(
            " * ".join(map(str, factors if count == 1 and factors else (count, *factors)))
            for count, factors in self.terms
        )
        return text.replace("+ -1 * ", "- ").replace("+ -", "- ")


def evaluate(size: Dim, labels: Mapping[str, int]) -> int:
    """The number that `size` is, given the size of each label."""

    def value(factor: Factor) -> int:
        if isinstance(factor, str):
            return labels[factor]
        return _FUNCTIONS[factor.function](evaluate(factor.a, labels), evaluate(factor.b, labels))

    return sum(count * math.prod(map(value, factors)) for count, factors in _terms(size))


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(b, a):
        return a
    return b if at_least(a, b) else Size.of(Apply("min", *sorted((a, b), key=str)))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return a
    return b if at_least(b, a) else Size.of(Apply("max", *sorted((a, b), key=str)))


def at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` is sure to hold. False means that it may not."""
    return _lowest(a - b) >= 0


_MOST_EXACT = 12  # The search for a bound doubles with each `min` or `max`.
_FUNCTIONS: dict[str, Callable[[int, int], int]] = {"//": int.__floordiv__, "min": min, "max": max}


def _terms(size: Dim) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Size) else ((int(size), ()),)


def _normal(terms: Iterable[Term]) -> Dim:
    counts: defaultdict[tuple[Factor, ...], int] = defaultdict(int)
    for count, factors in terms:
        counts[tuple(sorted(factors, key=str))] += count
    kept = [(count, factors) for factors, count in counts.items() if count]
    if not any(factors for _, factors in kept):
        return counts[()]
    return Size(tuple(sorted(kept, key=lambda term: (-len(term[1]), list(map(str, term[1]))))))


def _quotient(a: Dim, b: Dim) -> Dim:
    """Long division. What it cannot divide stays under a `//`."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    lead, needed = _terms(b)[0]
    for count, factors in _terms(a):
        if count and count % lead == 0 and Counter(needed) <= Counter(factors):
            left = Counter(factors) - Counter(needed)
            part = _normal([(count // lead, tuple(left.elements()))])
            return part + _quotient(a - part * b, b)
    return 0 if a == 0 else Size.of(Apply("//", a, b))


def _lowest(size: Dim) -> float:
    """A number that `size` is never below, which may be minus infinity."""
    if isinstance(size, int):
        return size
    return _lowest_given(size, frozenset(one for one in size.labels if type(one) is MayBeZero))


@functools.lru_cache(maxsize=4096)
def _lowest_given(size: Size, zeros: frozenset[str]) -> float:
    """Labels compare as text, so the key of the cache must say which may be zero."""
    if size.complexity > _MOST_EXACT:
        return _bounds(size)[0]
    applied = [
        (count, factors, at, factor)
        for count, factors in size.terms
        for at, factor in enumerate(factors)
        if isinstance(factor, Apply)
    ]
    if applied:
        # Splitting an added `min` or a subtracted `max` into its cases loses nothing: do it first.
        exact = (one for one in applied if one[3].function == ("min" if one[0] > 0 else "max"))
        count, factors, at, factor = next(exact, applied[0])
        rest, others = size - _normal([(count, factors)]), factors[:at] + factors[at + 1 :]
        return _lowest_around(rest, _normal([(count, others)]), factor)
    # With each label as its least value plus t, a sum with no negative term is least at t = 0.
    shifted: Dim = 0
    for count, factors in size.terms:
        raised = (Size.of(label) + int(label not in zeros) for label in factors)
        shifted = shifted + count * math.prod(raised)
    if any(count < 0 for count, factors in _terms(shifted) if factors):
        return -math.inf
    return sum(count for count, factors in _terms(shifted) if not factors)


def _bounds(size: Dim) -> tuple[float, float]:
    """Loose bounds that are quick to find: those of each term, taken apart from the others."""
    low = high = 0.0
    for count, factors in _terms(size):
        ends = [float(count)]
        for factor in factors:
            products = [a * b if a and b else 0.0 for a in ends for b in _factor_bounds(factor)]
            ends = [min(products), max(products)]
        low, high = low + ends[0], high + ends[-1]
    return low, high


def _factor_bounds(factor: Factor) -> tuple[float, float]:
    if isinstance(factor, str):
        return int(type(factor) is not MayBeZero), math.inf
    (a, b), (c, d) = _bounds(factor.a), _bounds(factor.b)
    if factor.function != "//":
        choose = min if factor.function == "min" else max
        return choose(a, c), choose(b, d)
    return (min(a, 0), max(b, 0)) if c >= 0 else (-math.inf, math.inf)


def _lowest_around(rest: Dim, scale: Dim, factor: Apply) -> float:
    """`_lowest` of `rest + scale * factor`."""
    a, b = factor.a, factor.b
    rises, falls = at_least(scale, 0), at_least(0, scale)
    if factor.function != "//":
        either = _lowest(rest + scale * a), _lowest(rest + scale * b)
        return max(either) if (rises if factor.function == "max" else falls) else min(either)
    if not (rises or falls) or not at_least(b, 1):
        return -math.inf
    if isinstance(b, int):  # b * (a // b) lies from a - b + 1 to a.
        low = _lowest(rest * b + scale * (a - b + 1 if rises else a))
        return math.ceil(low / b) if low > -math.inf else low
    return _lowest(rest if rises else rest + scale * a) if at_least(a, 0) else -math.inf
