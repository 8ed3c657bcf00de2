"""The standard's sorting, searching and sets. Positions are int32."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from burngen.errors import ArgumentError, ShapeError
from burngen.tensor.checks import fixed
from burngen.tensor.dtypes import INT32
from burngen.tensor.operands import Operand, promoted
from burngen.tensor.ops import reductions
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.ops.special import values_of
from burngen.tensor.tensor import Tensor
from burngen.xp._arguments import converting


@converting
def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that sort an axis. It is always stable."""
    return x.argsort(axis, descending=descending)


@converting
def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The values in order along an axis. It is always stable."""
    return x.sort(axis, descending=descending)


def searchsorted(
    x1: Operand,
    x2: Operand,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each of `x2` would go in the ascending vector `x1`. Nan is the largest."""
    if side not in ("left", "right"):
        raise ArgumentError(f"searchsorted: side must be 'left' or 'right', got {side!r}.")
    x1, x2 = (x.detach() for x in promoted(x1, x2))
    if x1.ndim != 1:
        raise ShapeError(f"searchsorted: expected a vector to search in, got shape {x1.shape}.")
    fixed("searchsorted", "the length of x1", "it decides the number of steps", x1.shape[0])
    x1, size = x1 if sorter is None else x1[sorter], int(x1.shape[0])
    found = Tensor.zeros(x2.shape, INT32, x1.device)
    # A binary search of all values at once, which settles one bit of the answers in each pass.
    for bit in reversed(range(size.bit_length())):
        further = (found + (1 << bit)).minimum(size)
        last = x1[further - 1]
        if side == "left":
            passed = (last < x2) | (x2.isnan() & ~last.isnan())
        else:
            passed = (last <= x2) | x2.isnan()
        found = where(passed, further, found)
    return found


@converting
def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the non-zero elements. It reads the values."""
    if not x.ndim:
        raise ShapeError("nonzero: expected at least one axis, got shape ().")
    return tuple(Tensor(each, INT32, x.device) for each in values_of("nonzero", x).nonzero())


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@converting
def unique_all(x: Tensor, /) -> UniqueAll:
    """The distinct values in order, and where and how often they occur. It reads the values.

    Each nan is distinct. A value's first occurrence gets its gradient.
    """
    found: Any = np.unique(values_of("unique_*", x).ravel(), True, True, True, equal_nan=False)
    first, inverse, counts = (Tensor(each, INT32, x.device) for each in found[1:])
    return UniqueAll(x.flatten()[first], first, inverse.reshape(x.shape), counts)


@converting
def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct values, and how often each occurs."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


@converting
def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct values, and each element's position among them."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


@converting
def unique_values(x: Tensor, /) -> Tensor:
    """The distinct values, in order."""
    return unique_all(x).values


argmax = converting(reductions.argmax)
argmin = converting(reductions.argmin)
