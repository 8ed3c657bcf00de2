"""Pooling over the last two axes of `[batch, channels, height, width]`."""

import math

import numpy as np

from burngen.backend import Array
from burngen.backend.kernels import Window, windows
from burngen.errors import ArgumentError
from burngen.tensor import Tensor, primitive, stack
from burngen.tensor.ops import settings
from burngen.tensor.ops.conv import fit_window, images
from burngen.tensor.ops.settings import Padding, Sizes

Pair = tuple[int, int]


def pool_settings(
    place: str, kernel_size: Sizes, stride: Sizes | None, padding: Padding, dilation: Sizes = 1
) -> tuple[Pair, Pair, Padding, Pair]:
    """These four settings, checked and as pairs."""
    size = settings.pair(place, "kernel_size", kernel_size)
    stride = size if stride is None else settings.pair(place, "stride", stride)
    dilation = settings.pair(place, "dilation", dilation)
    padding = settings.padding(place, padding, 2)
    span = Window(size, stride, (), dilation).span
    if padding != "same" and any(2 * pad > n for pad, n in zip(padding, span, strict=True)):
        raise ArgumentError(
            f"{place}: padding must be at most half the window {span}, got {padding}."
        )
    return size, stride, padding, dilation


def max_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
) -> Tensor:
    """The largest element of each window. See `nn.MaxPool2d`."""
    checked = pool_settings("max_pool2d", kernel_size, stride, padding, dilation)
    x = images("max_pool2d", x, 2)
    return _max_pool2d(x, window=fit_window("max_pool2d", x.shape, *checked))


@primitive(promote="float")
def _max_pool2d(x: Array, *, window: Window) -> Array:
    return windows(x).max_pool(x, window)


@_max_pool2d.vjp
def _max_pool2d_vjp(grad: Array, out: Array, x: Array, *, window: Window) -> Array:
    return windows(x).max_pool_grad(grad, out, x, window)


def avg_pool2d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window. See `nn.AvgPool2d`."""
    checked = pool_settings("avg_pool2d", kernel_size, stride, padding)
    x = images("avg_pool2d", x, 2)
    window = fit_window("avg_pool2d", x.shape, *checked)
    if settings.flag("avg_pool2d", "count_include_pad", count_include_pad):
        return _avg_pool2d(x, window=window, count=math.prod(window.size))
    ones = np.ones((1, 1, *x.shape[2:]), np.float32)
    return _avg_pool2d(x, window=window, count=windows(ones).sum_pool(ones, window))


@primitive(promote="float")
def _avg_pool2d(x: Array, *, window: Window, count: Array) -> Array:
    # Sums of 16-bit floats would lose too much.
    total = windows(x).sum_pool(x.astype(np.float32) if x.itemsize == 2 else x, window)
    total /= count
    return total.astype(x.dtype, copy=False)


@_avg_pool2d.vjp
def _avg_pool2d_vjp(grad: Array, out: Array, x: Array, *, window: Window, count: Array) -> Array:
    return windows(x).sum_pool_grad(grad / count, x.shape, window)


def adaptive_avg_pool2d(x: Tensor, output_size: Sizes) -> Tensor:
    """Average an image of any size to `output_size`. See `nn.AdaptiveAvgPool2d`."""
    rows, columns = settings.pair("adaptive_avg_pool2d", "output_size", output_size)
    x = images("adaptive_avg_pool2d", x, 2)
    height, width = x.shape[2:]
    if rows == columns == 1:
        return x.mean((2, 3), keepdims=True)
    if height % rows == width % columns == 0:
        return avg_pool2d(x, (height // rows, width // columns))
    x = stack([x[:, :, part].mean(2) for part in _parts(height, rows)], 2)
    return stack([x[..., part].mean(3) for part in _parts(width, columns)], 3)


def _parts(length: int, count: int) -> list[slice]:
    return [slice(i * length // count, math.ceil((i + 1) * length / count)) for i in range(count)]
