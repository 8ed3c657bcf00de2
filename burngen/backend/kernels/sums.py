"""Long sums of floats that are as accurate on NumPy as on JAX.

JAX adds in a tree. NumPy does so only along the axis that is last in memory. Elsewhere it adds one
term after another, and a float32 total drifts, then stops growing at 2^24 times the terms' size.
So these functions sum long axes in blocks on NumPy, and leave the rest to the backend.
"""

import math
from collections.abc import Callable

import numpy as np

from burngen.backend.protocol import Array, Shape

_SHORT = 256
"""This many terms can be added one after another: the error stays within about 2e-6."""
_FOLD = 32
"""How many terms of a longer sum are added at each level of the tree."""
_PAIRWISE = 8192 * _SHORT
"""Older NumPy adds the totals of its 8192-element buffers one after another."""
_BLAS_LONG, _BLAS_BLOCK = 8192, 512
"""A product with a longer inner axis than the first is taken in blocks of the second."""

_reduce: Callable[..., Array] = np.add.reduce


def total(x: Array, axes: Shape, keepdims: bool = False) -> Array:
    """The sum of the floats `x` over `axes`, which are counted from the front."""
    if type(x) is not np.ndarray:
        return x.sum(axes, keepdims=keepdims)
    if x.size > _SHORT:
        shape, terms, run = x.shape, 1, 1
        for axis in axes:
            terms *= shape[axis]
        if terms > _SHORT:
            first = x.ndim
            while first - 1 in axes and x.flags.c_contiguous:
                first -= 1
                run *= shape[first]
            if terms > _SHORT * run or run > _PAIRWISE:
                if _FOLD <= run <= _PAIRWISE:
                    x = _reduce(x, tuple(range(first, x.ndim)), keepdims=True)
                for axis in sorted(axes, key=x.shape.__getitem__, reverse=True):
                    x = _in_a_tree(x, axis)
    return _reduce(x, axes, None, None, keepdims)


def _in_a_tree(x: Array, axis: int) -> Array:
    """The sum along one axis, which is kept."""
    lead = (slice(None),) * axis
    while (size := x.shape[axis]) > 2 * _FOLD:
        # Adding whole blocks to one another also gives NumPy long inner loops, which are fast.
        whole = size - size % _FOLD
        blocks = x[*lead, :whole].reshape(*x.shape[:axis], _FOLD, -1, *x.shape[axis + 1 :])
        folded = _reduce(blocks, axis)
        if whole < size:
            folded[*lead, :1] += _reduce(x[*lead, whole:], axis, keepdims=True)
        x = folded
    return x if size == 1 else _reduce(x, axis, keepdims=True)


def running_total(x: Array, axis: int) -> Array:
    """The cumulative sums of the floats `x` along `axis`."""
    if type(x) is not np.ndarray or (size := x.shape[axis]) <= _SHORT:
        return x.cumsum(axis)
    # Sum within blocks, then add to each block the total of those before it, taken in float64.
    out: Array = np.empty(x.shape, x.dtype)
    lead, count = (slice(None),) * axis, size // _SHORT
    whole, split = count * _SHORT, (*x.shape[:axis], count, _SHORT, *x.shape[axis + 1 :])
    blocks = out[*lead, :whole].reshape(split)
    x[*lead, :whole].reshape(split).cumsum(axis + 1, out=blocks)
    totals: Array = blocks[*lead, :, -1:].cumsum(axis, np.float64).astype(x.dtype)
    blocks[*lead, 1:] += totals[*lead, :-1]
    out[*lead, whole:] = x[*lead, whole:].cumsum(axis) + totals[*lead, -1]
    return out


def dot(a: Array, b: Array) -> Array:
    """`np.vecdot` of two NumPy arrays: the sum of `a * b` along the last axis."""
    if a.shape[-1] <= _BLAS_LONG:
        return np.vecdot(a, b)
    (a, rest_a), (b, rest_b) = _blocks(a), _blocks(b)
    parts = np.vecdot(a, b)
    return total(parts, (parts.ndim - 1,)) + np.vecdot(rest_a, rest_b)


def product(a: Array, b: Array) -> Array:
    """`a @ b`."""
    if type(a) is not np.ndarray or a.size <= _BLAS_LONG or not _is_long_and_thin(a, b):
        return a @ b
    if b.ndim == 1:
        return product(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return product(a[None], b)[..., 0, :]
    (a, rest_a), (b, rest_b) = _blocks(a), _blocks(b.mT)
    parts = a.swapaxes(-3, -2) @ b.swapaxes(-3, -2).mT
    return total(parts, (parts.ndim - 3,)) + rest_a @ rest_b.mT


def product_into(out: Array, a: Array, b: Array) -> None:
    """Write `a @ b` into a NumPy array."""
    if _is_long_and_thin(a, b):
        out[...] = product(a, b)
    else:
        np.matmul(a, b, out=out)


def _is_long_and_thin(a: Array, b: Array) -> bool:
    """BLAS takes large products in blocks itself, but not those with few rows or columns."""
    if a.shape[-1] <= _BLAS_LONG or a.dtype.kind != "f" or b.size < a.shape[-1]:
        return False
    inner, columns = (b.size, 1) if b.ndim == 1 else b.shape[-2:]
    return bool(inner == a.shape[-1] and min(math.prod(a.shape[-2:-1]), columns) <= 16)


def _blocks(x: Array) -> tuple[Array, Array]:
    """Views of the last axis as `[blocks, _BLAS_BLOCK]`, and of what is left over."""
    count = x.shape[-1] // _BLAS_BLOCK
    whole = count * _BLAS_BLOCK
    return x[..., :whole].reshape(*x.shape[:-1], count, _BLAS_BLOCK), x[..., whole:]
