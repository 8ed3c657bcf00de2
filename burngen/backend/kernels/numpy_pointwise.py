"""Activations and reductions on NumPy that need more than a ufunc to be fast or stable.

All take float32 or float64.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

# Elements in a block: its few temporaries stay in the cache from one pass to the next.
_BLOCK = 1 << 15

# Both forms of Gelu are x * sigmoid(x * p(x^2)); these are the coefficients of p, lowest first.
# The exact form's are a minimax fit, within 3e-8 of the normal distribution function everywhere.
_EXACT = (
    1.595769883,
    7.266616882e-2,
    -6.518949478e-5,
    -1.106126309e-4,
    7.929545756e-6,
    -2.645325088e-7,
    3.512553359e-9,
)
_TANH = (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi))

# In float64 the distribution function is a Taylor series about the nearest point of a grid.
_GRID, _REACH, _TERMS = 128, 9, 7


def relu(x: Array) -> Array:
    """max(x, 0)."""
    out: Array = np.maximum(x, 0)
    return out


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    out: Array = np.negative(x, out=np.empty_like(x))
    with np.errstate(over="ignore"):
        np.exp(out, out=out)
    out += 1
    np.divide(1, out, out=out)
    return out


def gelu(x: Array, approximate: bool) -> Array:
    """x times the normal distribution function of x, or times its tanh approximation."""

    def block(out: Array, x: Array) -> None:
        if approximate or x.dtype == np.float32:
            np.divide(x, _inverse_gate(out, x, _TANH if approximate else _EXACT), out=out)
        else:
            np.multiply(x, _normal_cdf(x), out=out)

    return _blockwise(block, x)


def gelu_grad(grad: Array, x: Array, approximate: bool) -> Array:
    """`grad` times the derivative of `gelu`."""

    def block(out: Array, x: Array, grad: Array) -> None:
        x = np.clip(x, -40, 40)  # Beyond this the slope is 0 or 1, and powers of x may overflow.
        if approximate or x.dtype == np.float32:
            gate = np.divide(1, _inverse_gate(out, x, _TANH if approximate else _EXACT), out=out)
        else:
            gate = _normal_cdf(x)
        slope = x * x
        if approximate:
            slope *= 3 * _TANH[1]
            slope += _TANH[0]
            slope *= gate
            slope *= 1 - gate
        else:
            slope *= -0.5
            np.exp(slope, out=slope)
            slope *= 1 / math.sqrt(2 * math.pi)
        slope *= x
        slope += gate
        np.multiply(grad, slope, out=out)

    return _blockwise(block, x, grad)


def mean(x: Array, axes: tuple[int, ...], times: Array | None = None) -> Array:
    """The mean of `x`, or of `x * times`, over ascending `axes`, which are kept."""
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    first = x.ndim
    while first - 1 in axes:
        first -= 1
    run = math.prod(x.shape[first:])
    if run == 1:
        total = (x if times is None else x * times).sum(axes)
    else:
        # Dot products along the trailing axes are faster than `sum`, and need no temporary.
        shape = (*x.shape[:first], run)
        other = np.ones(run, x.dtype) if times is None else times.reshape(shape)
        total = np.vecdot(x.reshape(shape), other)
        if axes[0] < first:
            total = total.sum(tuple(axis for axis in axes if axis < first))
    result: Array = np.reshape(total / math.prod(x.shape[axis] for axis in axes), kept)
    return result


def _blockwise(block: Callable[..., None], *arrays: Array) -> Array:
    """Fill a new array by calling `block(out, *arrays)` on flat pieces."""
    out = np.empty(arrays[0].shape, arrays[0].dtype)
    flat = [array.reshape(-1) for array in (out, *arrays)]
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, out.size, _BLOCK):
            block(*[array[start : start + _BLOCK] for array in flat])
    return out


def _inverse_gate(out: Array, x: Array, coefficients: tuple[float, ...]) -> Array:
    """Write 1 + exp(-x * p(x^2)) into `out`."""
    square = x * x
    np.multiply(square, -coefficients[-1], out=out)
    for coefficient in coefficients[-2:0:-1]:
        out -= coefficient
        out *= square
    out -= coefficients[0]
    out *= x
    np.exp(out, out=out)
    out += 1
    return out


def _normal_cdf(x: Array) -> Array:
    near = np.fmin(np.fmax(x, -_REACH), _REACH)
    point = np.rint(near * _GRID)
    step = near - point / _GRID
    index = point.astype(np.intp) + _REACH * _GRID
    highest, *rest = _taylor_table()[::-1]
    out: Array = highest.take(index)
    for coefficients in rest:
        out *= step
        out += coefficients.take(index)
    return out


@functools.cache
def _taylor_table() -> Array:
    """[term, grid point]. The density's derivatives follow Hermite's recurrence."""
    grid = np.arange(-_REACH * _GRID, _REACH * _GRID + 1) / _GRID
    rows = [np.array([math.erfc(-point / math.sqrt(2)) / 2 for point in grid])]
    previous, derivative = np.zeros_like(grid), np.exp(-(grid**2) / 2) / math.sqrt(2 * math.pi)
    for n in range(1, _TERMS):
        rows.append(derivative / math.factorial(n))
        previous, derivative = derivative, -grid * derivative - (n - 1) * previous
    table = np.stack(rows)
    table[:, 0] = 0  # Exactly zero at the far left, however large the x that multiplies it.
    return table
