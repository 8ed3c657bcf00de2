"""The standard's statistics, running totals and products of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from burngen.errors import ArgumentError, ShapeError
from burngen.tensor.checks import Axes, fixed, many_axes, one_axis
from burngen.tensor.dtypes import BOOL, DTypeLike, accumulator
from burngen.tensor.operands import Operand, promoted, widened
from burngen.tensor.operation import convert_dtype
from burngen.tensor.ops import linalg, reductions, settings, special
from burngen.tensor.ops.shapes import concat
from burngen.tensor.tensor import Tensor
from burngen.xp._arguments import converting
from burngen.xp._shapes import along, moveaxis


def _typed(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    return x.astype(accumulator(x.dtype) if dtype is None else dtype)


@converting
def sum(
    x: Tensor, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The sum. Small integers widen to 32 bits, unless `dtype` is given."""
    x = _typed(x, dtype)
    total = x.sum(axis, keepdims=keepdims)
    return total if dtype is None else _wrapped(total, x)


@converting
def prod(
    x: Tensor, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product. Small integers widen to 32 bits, unless `dtype` is given."""
    x = _typed(x, dtype)
    total = x.prod(axis, keepdims=keepdims)
    return total if dtype is None else _wrapped(total, x)


@converting
def var(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The variance, with the divisor `n - correction`."""
    return x.var(axis, ddof=_ddof(correction), keepdims=keepdims)


@converting
def std(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The standard deviation, with the divisor `n - correction`."""
    return x.std(axis, ddof=_ddof(correction), keepdims=keepdims)


def _ddof(correction: float) -> Any:
    return int(correction) if isinstance(correction, float) and correction % 1 == 0 else correction


def _wrapped(total: Tensor, like: Tensor) -> Tensor:
    """`total` in the dtype of `like`. Integers wrap around, as if they had been summed in it."""
    return total if total.dtype == like.dtype else convert_dtype(total, dtype=like.dtype)


@converting
def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return x.astype(BOOL).sum(axis, keepdims=keepdims)


def _running_axis(name: str, x: Tensor, axis: int | None) -> int:
    if axis is None and x.ndim != 1:
        raise ArgumentError(f"{name}: shape {x.shape} needs axis=. Only a vector does not.")
    return one_axis(name, 0 if axis is None else axis, x.shape)


def _after(initial: int, x: Tensor, axis: int) -> Tensor:
    return x.pad([(int(at == axis), 0) for at in range(x.ndim)], initial)


@converting
def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Running sums, which with `include_initial` start at 0."""
    axis = _running_axis("cumulative_sum", x, axis)
    out = _typed(x, dtype).cumsum(axis)
    return _after(0, out, axis) if include_initial else out


@converting
def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Running products, which with `include_initial` start at 1. The gradient is exact at zeros."""
    axis, x = _running_axis("cumulative_prod", x, axis), _typed(x, dtype)
    out = special.cumprod(widened(x), axis=axis).astype(x.dtype)
    return _after(1, out, axis) if include_initial else out


@converting
def diff(
    x: Tensor,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Tensor:
    """The differences of neighbours along an axis, taken `n` times."""
    axis = one_axis("diff", axis, x.shape)
    x = concat([part for part in (prepend, x, append) if part is not None], axis)
    fixed("diff", "n", "each difference is a step of its own", n)
    for _ in range(settings.count("diff", "n", n, least=0)):
        x = along(x, axis, slice(1, None)) - along(x, axis, slice(-1))
    return x


def tensordot(
    x1: Operand, x2: Operand, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Tensor:
    """Sum products over the last `axes` of `x1` and the first of `x2`, or two lists of axes."""
    x1, x2 = promoted(x1, x2)
    if not isinstance(axes, tuple | list):
        fixed("tensordot", "axes", "an export has one choice of axes", axes)
        count = settings.count("tensordot", "axes", axes, least=0)
        axes = range(-count, 0), range(count)
    first = many_axes("tensordot", axes[0], x1.shape)
    second = many_axes("tensordot", axes[1], x2.shape)
    sizes = [x1.shape[at] for at in first]
    if sizes != [x2.shape[at] for at in second]:
        raise ShapeError(
            f"tensordot: axes {first} of {x1.shape} differ from {second} of {x2.shape}."
        )
    count = len(sizes)
    left, right = moveaxis(x1, first, range(-count, 0)), moveaxis(x2, second, range(count))
    rows, inner, columns = left.shape[: left.ndim - count], math.prod(sizes), right.shape[count:]
    product = left.reshape(math.prod(rows), inner) @ right.reshape(inner, math.prod(columns))
    return product.reshape(rows + columns)


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along an axis. The other axes broadcast."""
    x1, x2 = promoted(x1, x2)
    left, right = (moveaxis(x, one_axis("vecdot", axis, x.shape), -1) for x in (x1, x2))
    if left.shape[-1] != right.shape[-1]:
        raise ShapeError(f"vecdot: shapes {x1.shape} and {x2.shape} differ along axis {axis}.")
    return (left.unsqueeze(-2) @ right.unsqueeze(-1)).squeeze((-2, -1))


all = converting(reductions.all)
any = converting(reductions.any)
max = converting(reductions.max)
mean = converting(reductions.mean)
min = converting(reductions.min)
matmul = linalg.matmul
