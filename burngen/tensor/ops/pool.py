"""Pooling over the trailing axes of `[batch, channels, *spatial]`."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from burngen.backend import Array
from burngen.backend.kernels import Window, windows
from burngen.backend.lengths import equal, is_dynamic, least
from burngen.backend.protocol import Shape
from burngen.backend.registry import backend_of, is_symbolic
from burngen.errors import ArgumentError
from burngen.tensor import Tensor, stack, where
from burngen.tensor.checks import is_known
from burngen.tensor.dtypes import FLOAT32, is_half
from burngen.tensor.nodes import is_open
from burngen.tensor.operands import Operand
from burngen.tensor.operation import op
from burngen.tensor.ops import settings, sliding
from burngen.tensor.ops.conv import emit_sliding, fit_window, images
from burngen.tensor.ops.settings import Padding, Sizes
from burngen.tensor.public import public
from burngen.tensor.retention import reads

Sides = tuple[tuple[int, int], ...]


def pool_settings(
    place: str,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Padding,
    dilation: Sizes = 1,
    axes: int = 2,
) -> tuple[Any, Any, Padding, Any]:
    """These four settings, checked and with an entry for each axis."""
    size = settings.counts(place, "kernel_size", kernel_size, axes)
    stride = size if stride is None else settings.counts(place, "stride", stride, axes)
    dilation = settings.counts(place, "dilation", dilation, axes)
    amounts = settings.padding(place, padding, axes)
    span = Window(size, stride, (), dilation).span
    if amounts != "same" and any(
        2 * before > n or 2 * after > n
        for (before, after), n in zip(settings.sides(amounts), span, strict=True)
    ):
        raise ArgumentError(
            f"{place}: padding must be at most half the window {span}, got {amounts}."
        )
    return size, stride, amounts, dilation


def _fit(
    place: str, x: Tensor, checked: tuple[Any, Any, Any, Any], ceil_mode: bool
) -> tuple[Window, Sides]:
    """The window, and the part of its padding that `ceil_mode` did not add."""
    size, stride, padding, dilation = checked
    if not settings.flag(place, "ceil_mode", ceil_mode) or padding == "same":
        window = fit_window(place, x.shape, *checked)
        return window, window.padding
    # With stride - 1 more at the end, rounding down gives what rounding up would have. With less
    # than the span there, no window starts beyond the input.
    given = settings.sides(padding)
    axes = zip(given, stride, Window(size, stride, (), dilation).span, strict=True)
    longer = [(before, least(after + step, span) - 1) for (before, after), step, span in axes]
    return fit_window(place, x.shape, size, stride, longer, dilation), given


@public
def max_pool1d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    *,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window. See `nn.MaxPool1d`."""
    checked = pool_settings("max_pool1d", kernel_size, stride, padding, dilation, axes=1)
    x = images("max_pool1d", x, 1)
    return _max_pool(x, window=_fit("max_pool1d", x, checked, ceil_mode)[0])


@public
def max_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    *,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window. See `nn.MaxPool2d`."""
    checked = pool_settings("max_pool2d", kernel_size, stride, padding, dilation)
    x = images("max_pool2d", x, 2)
    return _max_pool(x, window=_fit("max_pool2d", x, checked, ceil_mode)[0])


@op(promote="float", raw_rule=True)
def _max_pool(x: Array, *, window: Window) -> Array:
    return windows(x).max_pool(x, window)


@_max_pool.vjp
def _max_pool_vjp(grad: Array, out: Array, x: Array, *, window: Window) -> Array:
    if is_half(x.dtype) and window.stride != window.span:  # One element may win many windows.
        grad, out, x = (array.astype(FLOAT32) for array in (grad, out, x))
    return windows(x).max_pool_grad(grad, out, x, window)


@_max_pool.composed
def _max_pool_composed(x: Tensor, *, window: Window) -> Tensor:
    taps = _taps(x, window, -math.inf)
    return functools.reduce(lambda best, tap: where(tap > best, tap, best), taps)


def _taps(x: Tensor, window: Window, fill: float) -> Iterator[Tensor]:
    """What each tap of the window reads of the padded input, at every position."""
    counts, padded = window.positions(x.shape[2:]), x.pad([(0, 0), (0, 0), *window.padding], fill)
    for tap in np.ndindex(window.size):
        axes = zip(tap, window.dilation, window.stride, counts, strict=True)
        yield padded[
            ..., *(slice(at * gap, at * gap + n * step, step) for at, gap, step, n in axes)
        ]


def _is_open(window: Window) -> bool:
    """Whether the window's own shape is dynamic, which a target's pooling cannot take."""
    return is_dynamic(*window.size, *window.stride, *window.dilation)


def _by_axes(x: Tensor, window: Window, fill: float, reduce: Callable[..., Tensor]) -> Tensor:
    """Pool one axis after another."""
    if not all(equal(pair, (0, 0)) for pair in window.padding):
        x = x.pad([(0, 0), (0, 0), *window.padding], fill)
    for at in range(len(window.size)):
        x = reduce(sliding.unfolded(x, window, at), at + 2)
    return x


@_max_pool.node
def _max_pool_node(x: Tensor, *, window: Window) -> Tensor:
    if _is_open(window):
        return _by_axes(x, window, -math.inf, Tensor.max)
    args = {"kernel_size": window.size, "dilation": window.dilation}
    return emit_sliding("max_pool", x, x.shape[1], window, -math.inf, **args)


@public
def avg_pool1d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """The mean of each window. See `nn.AvgPool1d`."""
    return _checked_average(1, x, kernel_size, stride, padding, count_include_pad, ceil_mode)


@public
def avg_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    """The mean of each window. See `nn.AvgPool2d`."""
    return _checked_average(2, x, kernel_size, stride, padding, count_include_pad, ceil_mode)


def _checked_average(
    axes: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Padding,
    count_include_pad: bool,
    ceil_mode: bool,
) -> Tensor:
    place = f"avg_pool{axes}d"
    checked = pool_settings(place, kernel_size, stride, padding, axes=axes)
    x = images(place, x, axes)
    window, counted = _fit(place, x, checked, ceil_mode)
    if not settings.flag(place, "count_include_pad", count_include_pad):
        counted = ((0, 0),) * axes
    return _avg_pool(x, window=window, counted=counted)


def _uncounted(window: Window, counted: Sides) -> Window:
    """The same window over an input that already has the padding `counted`."""
    pairs = zip(window.padding, counted, strict=True)
    return window._replace(padding=tuple((a - c, b - d) for (a, b), (c, d) in pairs))


def _counts(x: Array, window: Window, counted: Sides) -> Array:
    """How many elements each window has, with the part `counted` of the padding."""
    if counted == window.padding:
        return math.prod(window.size)
    xp = backend_of(x).xp if any(map(is_symbolic, x.shape[2:])) else np
    ones = xp.ones((1, 1, *window._replace(padding=counted).padded(x.shape[2:])), np.float32)
    return windows(ones).sum_pool(ones, _uncounted(window, counted))


@op(promote="wide", saves=True)
def _avg_pool(x: Array, *, window: Window, counted: Sides) -> tuple[Array, Array]:
    """The mean of each window, in which the part `counted` of the padding counts as zeros."""
    total, counts = windows(x).sum_pool(x, window), _counts(x, window, counted)
    total /= counts
    return total, counts


@_avg_pool.vjp
@reads()
def _avg_pool_vjp(
    grad: Array, out: Array, x: Array, *, window: Window, counted: Sides, saved: Array
) -> Array:
    return windows(x).sum_pool_grad(grad / saved, x.shape, window)


@_avg_pool.composed
def _avg_pool_composed(x: Tensor, *, window: Window, counted: Sides) -> Tensor:
    total: Tensor = functools.reduce(operator.add, _taps(x, window, 0))
    counts: Operand = _counts(x._array, window, counted)
    return total / counts


@_avg_pool.node
def _avg_pool_node(x: Tensor, *, window: Window, counted: Sides) -> Tensor:
    def average(x: Tensor, window: Window, with_padding: bool) -> Tensor:
        if _is_open(window):
            return _by_axes(x, window, 0, Tensor.mean)
        args = {"kernel_size": window.size, "count_include_pad": with_padding}
        return emit_sliding("avg_pool", x, x.shape[1], window, 0, **args)

    rest = _uncounted(window, counted)
    if all(equal(pair, (0, 0)) for pair in rest.padding):
        return average(x, window, True)
    if not is_open(window) and not any(map(any, counted)):
        return average(x, window, False)
    ones = Tensor.ones((1, 1, *window._replace(padding=counted).padded(x.shape[2:])), x.dtype)
    return average(x, window, True) / average(ones, rest, True)


@public
def adaptive_avg_pool1d(x: Tensor, output_size: Sizes) -> Tensor:
    """Average a sequence of any length to `output_size`. See `nn.AdaptiveAvgPool1d`."""
    counts = settings.counts("adaptive_avg_pool1d", "output_size", output_size, 1)
    return _adaptive_average(images("adaptive_avg_pool1d", x, 1), counts)


@public
def adaptive_avg_pool2d(x: Tensor, output_size: Sizes) -> Tensor:
    """Average an image of any size to `output_size`. See `nn.AdaptiveAvgPool2d`."""
    counts = settings.pair("adaptive_avg_pool2d", "output_size", output_size)
    return _adaptive_average(images("adaptive_avg_pool2d", x, 2), counts)


def _adaptive_average(x: Tensor, counts: Shape) -> Tensor:
    if all(is_known(count) and count == 1 for count in counts):
        return x.mean(tuple(range(2, x.ndim)), keepdims=True)
    if (size := _even_parts(x.shape[2:], counts)) is not None:
        return _checked_average(len(size), x, size, None, 0, True, False)
    for axis, count in enumerate(counts, 2):
        if is_dynamic(n := x.shape[axis], count):
            x = sliding.adaptive_means(x, axis, count)
            continue
        edges = [(at * n // count, ((at + 1) * n + count - 1) // count) for at in range(count)]
        x = stack([x.narrow(axis, start, stop - start).mean(axis) for start, stop in edges], axis)
    return x


def _even_parts(spatial: Shape, counts: Shape) -> Shape | None:
    """The size of each part, if the sizes are plain numbers that `counts` divide."""
    axes = list(zip(spatial, counts, strict=True))
    if all(is_known(n) and is_known(count) and n % count == 0 for n, count in axes):
        return tuple(n // count for n, count in axes)
    return None
