"""Operations along axes: sums, extremes, moments, and the softmax family."""

from __future__ import annotations

import builtins
import functools
import math

import numpy as np

from burngen.backend import NUMPY, Array, backend_of
from burngen.backend.kernels import sums
from burngen.backend.lengths import most
from burngen.backend.protocol import Shape
from burngen.errors import ShapeError
from burngen.tensor.advice import advise_on_arguments
from burngen.tensor.checks import Axes, many_axes, one_axis
from burngen.tensor.dtypes import BOOL, FLOAT32, INT32, accumulator, is_float, is_half, largest
from burngen.tensor.grad_mode import statistic_dtype
from burngen.tensor.nodes import emit, same
from burngen.tensor.operands import namespace
from burngen.tensor.operation import op
from burngen.tensor.ops.arithmetic import gated, where
from burngen.tensor.ops.special import cumprod
from burngen.tensor.public import public
from burngen.tensor.retention import reads
from burngen.tensor.tensor import Tensor


def _kept(reduced: Array, x: Array, axes: Shape) -> Array:
    """`reduced` with the reduced axes back as size 1, so that it broadcasts against `x`."""
    return reduced.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _count(shape: Shape, axes: Shape) -> int:
    return math.prod([shape[axis] for axis in axes])


def _filled_axes(name: str, x: Tensor, axis: Axes) -> Shape:
    axes = many_axes(name, axis, x.shape)
    if _count(x.shape, axes) == 0:
        raise ShapeError(
            f"{name}: expected at least one element along {axes}, got shape {x.shape}."
        )
    return axes


def _reduced(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    """The shape rule of a reduction."""
    return tuple(1 if at in axes else n for at, n in enumerate(shape) if keepdims or at not in axes)


def countable(x: Tensor) -> Tensor:
    """An export's targets compute nothing on bools, so those become integers."""
    return x.astype(INT32) if x.dtype == BOOL else x


def _reduction_node(name: str, x: Tensor, *, axes: Shape, keepdims: bool) -> Tensor:
    if name in ("sum", "prod"):
        x = x.astype(accumulator(x.dtype))
    if not axes:
        return same(x)
    wide, shape = countable(x), _reduced(x.shape, axes, keepdims)
    return emit(name, wide.dtype, shape, x=wide, axes=axes, keepdims=keepdims).astype(x.dtype)


@advise_on_arguments
def sum(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The sum. Bools and small integers are summed in 32 bits."""
    return _sum(x, axes=many_axes("sum", axis, x.shape), keepdims=keepdims)


@op(promote="common", autocast="float32")
def _sum(x: Array, *, axes: Shape, keepdims: bool) -> Array:
    if is_float(x.dtype):
        return sums.total(x, axes, keepdims)
    return x.sum(axes, dtype=accumulator(x.dtype), keepdims=keepdims)


@_sum.vjp
@reads()
def _sum_vjp(grad: Array, out: Array, x: Array, *, axes: Shape, keepdims: bool) -> Array:
    return namespace(x).broadcast_to(_kept(grad, x, axes), x.shape)


_sum.node(functools.partial(_reduction_node, "sum"))


@advise_on_arguments
def mean(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The mean, as a float. That of no elements is nan."""
    return _mean(x, axes=many_axes("mean", axis, x.shape), keepdims=keepdims)


@op(promote="wide", autocast="float32")
def _mean(x: Array, *, axes: Shape, keepdims: bool) -> Array:
    if backend_of(x) is NUMPY:  # Faster than NumPy's `mean`, which also warns on no elements.
        return sums.total(x, axes, keepdims) / _count(x.shape, axes)
    return x.mean(axes, keepdims=keepdims)


@_mean.vjp
@reads()
def _mean_vjp(grad: Array, out: Array, x: Array, *, axes: Shape, keepdims: bool) -> Array:
    share = 1 / builtins.max(_count(x.shape, axes), 1)
    return namespace(x).broadcast_to(_kept(grad * share, x, axes), x.shape)


_mean.node(functools.partial(_reduction_node, "mean"))


@public
def var(x: Tensor, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The variance: squared deviations over `n - ddof`. Burn's and PyTorch's is `ddof=1`."""
    axes = many_axes("var", axis, x.shape)
    if is_half(x.dtype):
        wide = var(x.astype(FLOAT32), axes, ddof=ddof, keepdims=keepdims)
        return wide.astype(statistic_dtype(x.dtype))
    squares = (x - mean(x, axes, keepdims=True)) ** 2
    return sum(squares, axes, keepdims=keepdims) / most(_count(x.shape, axes) - ddof, 0)


@public
def std(x: Tensor, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """The standard deviation: the square root of `var`. Where it is 0, so is its gradient."""
    axes = many_axes("std", axis, x.shape)
    if is_half(x.dtype):  # The variance may be out of range where its root is not.
        wide = std(x.astype(FLOAT32), axes, ddof=ddof, keepdims=keepdims)
        return wide.astype(statistic_dtype(x.dtype))
    return safe_sqrt(var(x, axes, ddof=ddof, keepdims=keepdims))


@public
def safe_sqrt(x: Tensor) -> Tensor:
    """The root, with a gradient of 0 at 0. An infinite one would make every weight nan."""
    zero = x == 0
    return where(zero, 0, where(zero, 1, x).sqrt())


@advise_on_arguments
def prod(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The product. Its gradient is exact at zeros too."""
    axes = many_axes("prod", axis, x.shape)
    if is_half(x.dtype):
        wide = _prod(x.astype(FLOAT32), axes=axes, keepdims=keepdims)
        return wide.astype(statistic_dtype(x.dtype))
    return _prod(x, axes=axes, keepdims=keepdims)


@op(promote="common")
def _prod(x: Array, *, axes: Shape, keepdims: bool) -> Array:
    return x.prod(axes, dtype=accumulator(x.dtype), keepdims=keepdims)


@_prod.vjp
def _prod_vjp(grad: Array, out: Array, x: Array, *, axes: Shape, keepdims: bool) -> Array:
    # The product of all before an element times that of all after it: no division by zero.
    xp = namespace(x)
    front = tuple(range(len(axes)))
    moved = xp.moveaxis(x, axes, front)
    rows = moved.reshape(_count(x.shape, axes), *moved.shape[len(axes) :])
    one = xp.ones_like(rows[:1])
    before = cumprod.of(xp.concat([one, rows[:-1]]), axis=0)
    after = cumprod.of(xp.concat([one, rows[:0:-1]]), axis=0)[::-1]
    return _kept(grad, x, axes) * xp.moveaxis((before * after).reshape(moved.shape), front, axes)


_prod.node(functools.partial(_reduction_node, "prod"))


@advise_on_arguments
def cumsum(x: Tensor, axis: int | None = None) -> Tensor:
    """Running sums along `axis`, or of all elements in order. Only bools are widened."""
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = one_axis("cumsum", axis, x.shape)
    if is_half(x.dtype):
        wide = _cumsum(x.astype(FLOAT32), axis=axis)
        return wide.astype(statistic_dtype(x.dtype))
    return _cumsum(x, axis=axis)


@op(promote="common")
def _cumsum(x: Array, *, axis: int) -> Array:
    if is_float(x.dtype):
        return sums.running_total(x, axis)
    return x.cumsum(axis, dtype=INT32 if x.dtype == BOOL else x.dtype)


@_cumsum.vjp
@reads()
def _cumsum_vjp(grad: Array, out: Array, x: Array, *, axis: int) -> Array:
    flip = namespace(x).flip
    return flip(sums.running_total(flip(grad, axis), axis), axis)


@_cumsum.node
def _cumsum_node(x: Tensor, *, axis: int) -> Tensor:
    x = countable(x)
    return emit("cumsum", x.dtype, x.shape, x=x, axis=axis)


@advise_on_arguments
def max(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The largest value, or a nan if there is one. Ties share the gradient evenly."""
    return _max(x, axes=_filled_axes("max", x, axis), keepdims=keepdims)


@advise_on_arguments
def min(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The smallest value, or a nan if there is one. Ties share the gradient evenly."""
    return _min(x, axes=_filled_axes("min", x, axis), keepdims=keepdims)


@op(promote="common")
def _max(x: Array, *, axes: Shape, keepdims: bool) -> Array:
    return x.max(axes, keepdims=keepdims)


@op(promote="common")
def _min(x: Array, *, axes: Shape, keepdims: bool) -> Array:
    return x.min(axes, keepdims=keepdims)


@_max.vjp
@_min.vjp
def _extreme_vjp(grad: Array, out: Array, x: Array, *, axes: Shape, keepdims: bool) -> Array:
    winners = x == _kept(out, x, axes)
    if type(x) is not np.ndarray or math.isnan(out.max(initial=0)):
        winners |= x != x  # Where there is a nan, it is the result.
    winners = winners.astype(FLOAT32 if x.dtype.itemsize < 4 else x.dtype)  # Ties may be many.
    share = _kept(grad, x, axes).astype(winners.dtype) / sums.total(winners, axes, True)
    return gated.of(winners, share)


_max.node(functools.partial(_reduction_node, "max"))
_min.node(functools.partial(_reduction_node, "min"))


@advise_on_arguments
def argmax(x: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest value, as int32."""
    return _position("argmax", x, axis, keepdims)


@advise_on_arguments
def argmin(x: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest value, as int32."""
    return _position("argmin", x, axis, keepdims)


def _position(name: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    axis = None if axis is None else one_axis(name, axis, x.shape)
    _filled_axes(name, x, axis)
    return _arg_extreme(x, which=name, axis=axis, keepdims=keepdims)


@op(promote="common")
def _arg_extreme(x: Array, *, which: str, axis: int | None, keepdims: bool) -> Array:
    return getattr(x, which)(axis, keepdims=keepdims).astype(INT32)


@_arg_extreme.node
def _arg_extreme_node(x: Tensor, *, which: str, axis: int | None, keepdims: bool) -> Tensor:
    if axis is None:
        found = _arg_extreme(x.flatten(), which=which, axis=0, keepdims=False)
        return found.reshape((1,) * x.ndim) if keepdims else found
    shape = _reduced(x.shape, (axis,), keepdims)
    return emit(which, INT32, shape, x=countable(x), axis=axis, keepdims=keepdims)


@public
def any(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether any element is non-zero."""
    return _any(x, axes=many_axes("any", axis, x.shape), keepdims=keepdims)


@public
def all(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    return _all(x, axes=many_axes("all", axis, x.shape), keepdims=keepdims)


@op()
def _any(x: Array, *, axes: Shape, keepdims: bool) -> Array:
    return x.astype(BOOL).any(axes, keepdims=keepdims)


@_any.composed
def _any_composed(x: Tensor, *, axes: Shape, keepdims: bool) -> Tensor:
    return x.astype(BOOL).sum(axes, keepdims=keepdims) > 0


@op()
def _all(x: Array, *, axes: Shape, keepdims: bool) -> Array:
    return x.astype(BOOL).all(axes, keepdims=keepdims)


@_all.composed
def _all_composed(x: Tensor, *, axes: Shape, keepdims: bool) -> Tensor:
    return (~x.astype(BOOL)).sum(axes, keepdims=keepdims) == 0


def _peak(x: Array, axes: Shape) -> Array:
    """What to subtract so that `exp` cannot overflow. It cancels, so it takes no gradient."""
    backend, limit = backend_of(x), largest(x.dtype)
    peak = backend.stop_gradient(x).max(axes, keepdims=True, initial=-limit)
    return backend.xp.minimum(peak, limit)  # An infinite one would make nan of the whole row.


def _total(exps: Array, axes: Shape) -> Array:
    """The sum, but 1 for a row of -inf, so that neither it nor its gradient is nan."""
    total = sums.total(exps, axes, True)
    # Any other row holds exp(0). Under `jax.grad`, `maximum` would halve the gradient at 1.
    return np.maximum(total, 1.0) if type(total) is np.ndarray else total + (total == 0)


@advise_on_arguments
def softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    """`exp(x) / sum(exp(x))`, without overflow. A row that is all -inf gives zeros."""
    return _softmax(x, axes=many_axes("softmax", axis, x.shape))


@op(promote="wide", autocast="float32")
def _softmax(x: Array, *, axes: Shape) -> Array:
    exps = backend_of(x).xp.exp(x - _peak(x, axes))
    exps /= _total(exps, axes)
    return exps


@_softmax.vjp
@reads("out")
def _softmax_vjp(grad: Array, out: Array, x: Array, *, axes: Shape) -> Array:
    weighted = grad * out
    weighted -= out * sums.total(weighted, axes, True)
    return weighted


@advise_on_arguments
def log_softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    """The logarithm of `softmax`, without overflow. A row that is all -inf stays so."""
    return _log_softmax(x, axes=many_axes("log_softmax", axis, x.shape))


@op(promote="wide", autocast="float32")
def _log_softmax(x: Array, *, axes: Shape) -> Array:
    xp = backend_of(x).xp
    shifted = x - _peak(x, axes)
    shifted -= xp.log(_total(xp.exp(shifted), axes))
    return shifted


@_log_softmax.vjp
@reads("out")
def _log_softmax_vjp(grad: Array, out: Array, x: Array, *, axes: Shape) -> Array:
    return grad - namespace(x).exp(out) * sums.total(grad, axes, True)


def _softmax_node(name: str, x: Tensor, *, axes: Shape) -> Tensor:
    if len(axes) == 1:
        return emit(name, x.dtype, x.shape, x=x, axis=axes[0])
    total = x.logsumexp(axes, keepdims=True)
    logs = x - where(total == -math.inf, 0, total)
    return logs.exp() if name == "softmax" else logs


_softmax.node(functools.partial(_softmax_node, "softmax"))
_log_softmax.node(functools.partial(_softmax_node, "log_softmax"))


@public
def logsumexp(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow. A row that is all -inf gives -inf and no gradient."""
    return _logsumexp(x, axes=many_axes("logsumexp", axis, x.shape), keepdims=keepdims)


@op(promote="wide", autocast="float32")
def _logsumexp(x: Array, *, axes: Shape, keepdims: bool) -> Array:
    xp, peak = backend_of(x).xp, _peak(x, axes)
    total = sums.total(xp.exp(x - peak), axes, True)
    out = xp.where(total == 0, -math.inf, xp.log(total + (total == 0)) + peak)
    return out if keepdims else out.squeeze(axes)


@_logsumexp.vjp
def _logsumexp_vjp(grad: Array, out: Array, x: Array, *, axes: Shape, keepdims: bool) -> Array:
    return _kept(grad, x, axes) * _softmax.of(x, axes=axes)


@_logsumexp.composed
def _logsumexp_composed(x: Tensor, *, axes: Shape, keepdims: bool) -> Tensor:
    peak = _max(x, axes=axes, keepdims=True)
    peak = where(peak.isfinite(), peak, 0)
    out = (x - peak).exp().sum(axes, keepdims=True).log() + peak
    return out if keepdims else out.squeeze(axes)
