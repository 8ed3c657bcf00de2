"""Arithmetic on sizes for the rules, which asks no question about a dynamic one."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, cast

from burngen.backend import sizes
from burngen.export.recording import Length, dim, length


def whole(size: Any) -> int:
    """A dynamic size as it is, and any other integer as an int."""
    return cast(int, size) if type(size) is Length else operator.index(size)


def equal(a: Any, b: Any) -> bool:
    """Whether two sizes or shapes are sure to be equal."""
    if isinstance(a, Sequence):
        return list(map(dim, a)) == list(map(dim, b))
    return bool(dim(a) == dim(b))


def at_least(a: int, b: int) -> bool:
    return sizes.at_least(dim(a), dim(b))


def least(a: int, b: int) -> int:
    return cast(int, length(sizes.minimum(dim(a), dim(b))))


def most(a: int, b: int) -> int:
    return cast(int, length(sizes.maximum(dim(a), dim(b))))


def agreed(a: int, b: int) -> int:
    """The simpler of two sizes that an operation needs to be equal."""
    return min(a, b, key=lambda size: (type(size) is not int, len(str(size))))


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(functools.reduce(_stretched, column) for column in columns)[::-1]


def _stretched(a: int, b: int) -> int:
    if equal(a, b) or equal(b, 1):
        return a
    if equal(a, 1):
        return b
    if type(a) is int or type(b) is int:
        return agreed(a, b)
    return most(a, b) * least(1, least(a, b))  # Either may turn out to be 1, and the other 0.


def replaced(shape: Sequence[int], axis: int, *new: int) -> tuple[int, ...]:
    return (*shape[:axis], *new, *shape[axis + 1 :])
