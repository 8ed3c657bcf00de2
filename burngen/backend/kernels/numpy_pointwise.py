"""Activations and reductions on NumPy that need more than a ufunc to be fast or stable.

Floats are float32 or float64. Operations and their rules run with NumPy's warnings off.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from burngen.backend.kernels import sums
from burngen.backend.kernels.layout import channels_first, channels_last, is_channels_last

Array = np.ndarray[Any, Any]

# Elements in a block: its few temporaries stay in the cache from one pass to the next.
_BLOCK = 1 << 15
# Past this many elements, `relu` is quicker with `clip`.
_LONG = 1 << 13
# The series of erf(x) / x in x^2, highest power first, without its factor 2 / sqrt(pi).
_ERF_SERIES = [(-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(6, -1, -1)]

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
    # On long arrays `clip` takes half the time, but it is slower to start.
    is_long = x.size > _LONG and x.dtype.kind == "f"
    out: Array = x.clip(0, math.inf) if is_long else np.maximum(x, 0)
    return out


def sigmoid(x: Array, out: Array | None = None) -> Array:
    """1 / (1 + exp(-x))."""
    if out is None:
        out = np.empty_like(x)
    np.exp(np.negative(x, out=out), out=out)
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


def row_means(x: Array, times: Array | None = None) -> Array:
    """The mean of `x`, or of `x * times`, over the last axis, which is kept."""
    ones, count = _ones(x.shape[-1], x.dtype)
    means: Array = sums.dot(x, ones if times is None else times)[..., None] / count
    return means


def channel_totals(x: Array, times: Array | None, by_sample: bool) -> Array:
    """Each channel's sum of `x`, or of `x * times`: one row, or `by_sample` a row for each."""
    (batch, channels), run = x.shape[:2], math.prod(x.shape[2:])
    if is_channels_last(x):
        count, run = (batch, run) if by_sample else (1, batch * run)
        terms = channels_last(x)
        if times is not None:
            # Adding long rows to one another is fast, and leaves a small array for the product.
            rows = math.gcd(run, 32)
            factors = (channels_last(array).reshape(count, rows, -1) for array in (x, times))
            terms = np.einsum("bij,bij->bj", *factors)
        totals: Array = sums.total(terms.reshape(count, -1, channels), (1,))
        return totals
    if run == 1:
        totals = (x if times is None else x * times).reshape(batch, channels)
    else:  # Dot products are faster than `sum`, and need no temporary.
        other = _ones(run, x.dtype)[0] if times is None else times.reshape(batch, channels, run)
        totals = sums.dot(x.reshape(batch, channels, run), other)
    if not by_sample:
        totals = sums.total(totals, (0,), True)
    return totals


@functools.lru_cache(8)
def _ones(size: int, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """Ones, and their number as an array, by which NumPy divides sooner than by an int."""
    return np.ones(size, dtype), np.array(size, dtype)


def gated(gate: Array, x: Array) -> Array:
    """`gate * x`, but 0 where `gate` is 0, even if `x` is infinite or nan there."""
    out: Array = gate * x
    # `where` is slow, and needed only if a nan came of it. The maximum finds one in a quick pass.
    return np.where(gate == 0, 0, out) if math.isnan(out.max(initial=0)) else out


def erf(x: Array) -> Array:
    """The error function, which NumPy lacks."""

    def block(out: Array, x: Array) -> None:
        if x.dtype == np.float32:  # 2 * sigmoid(y) - 1 is tanh(y / 2), which keeps small values.
            np.tanh(_exponent(out, x * math.sqrt(2), _EXACT) / -2, out=out)
            return
        # Near 0 the subtraction would lose digits, so the series takes over.
        series = np.polyval(_ERF_SERIES, x * x) * x * (2 / math.sqrt(math.pi))
        far = np.copysign(1 - 2 * _normal_cdf(-math.sqrt(2) * abs(x)), x)
        out[...] = np.where(abs(x) > 0.125, far, series)

    return _blockwise(block, x)


def integer_power(a: Array, b: Array) -> Array:
    """`a ** b` for integers, wrapping around."""
    out: Array = a**b
    return out


def _blockwise(block: Callable[..., None], *arrays: Array) -> Array:
    """Fill a new array by calling `block(out, *arrays)` on flat pieces."""
    if is_channels_last(arrays[0]) and channels_last(arrays[0]).flags.c_contiguous:
        moved: Array = channels_first(_blockwise(block, *map(channels_last, arrays)))
        return moved
    out = np.empty(arrays[0].shape, arrays[0].dtype)
    flat = [array.reshape(-1) for array in (out, *arrays)]
    for start in range(0, out.size, _BLOCK):
        block(*[array[start : start + _BLOCK] for array in flat])
    return out


def _inverse_gate(out: Array, x: Array, coefficients: tuple[float, ...]) -> Array:
    """Write 1 + exp(-x * p(x^2)) into `out`."""
    np.exp(_exponent(out, x, coefficients), out=out)
    out += 1
    return out


def _exponent(out: Array, x: Array, coefficients: tuple[float, ...]) -> Array:
    """Write -x * p(x^2) into `out`."""
    square = x * x
    np.multiply(square, -coefficients[-1], out=out)
    for coefficient in coefficients[-2:0:-1]:
        out -= coefficient
        out *= square
    out -= coefficients[0]
    out *= x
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
