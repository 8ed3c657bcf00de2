"""Pooling layers, over the trailing axes of `[batch, channels, *spatial]`."""

from burngen.base import Module
from burngen.core import field
from burngen.derive import module
from burngen.nn.ranks import PerAxis, Ranked, as_field
from burngen.tensor import Tensor
from burngen.tensor.ops import pool, settings
from burngen.tensor.ops.settings import Padding, Sizes

_MAX = {1: pool.max_pool1d, 2: pool.max_pool2d}
_AVERAGE = {1: pool.avg_pool1d, 2: pool.avg_pool2d}


@module
class _MaxPool(Ranked):
    stride: PerAxis
    kernel_size: PerAxis
    padding: Padding = field(constant=True)
    dilation: PerAxis
    ceil_mode: bool

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        place = type(self).__name__
        size, step, self.padding, spread = pool.pool_settings(
            place, kernel_size, stride, padding, dilation, self._spatial_axes
        )
        self.kernel_size, self.stride, self.dilation = map(as_field, (size, step, spread))
        self.ceil_mode = settings.flag(place, "ceil_mode", ceil_mode)

    def forward(self, x: Tensor) -> Tensor:
        return _MAX[self._spatial_axes](
            x, self.kernel_size, self.stride, self.padding, self.dilation, ceil_mode=self.ceil_mode
        )


@module(init=False)
class MaxPool1d(_MaxPool):
    """MaxPool2d for the one axis of `[batch, channels, length]`."""

    stride: int
    kernel_size: int
    dilation: int

    _spatial_axes = 1


@module(init=False)
class MaxPool2d(_MaxPool):
    """The largest element of each window. `stride` defaults to `kernel_size`.

    The settings and the output's size are as for Conv2d. Padding never wins. Among equal elements
    the first, in row-major order, takes the whole gradient.

    `ceil_mode` rounds the output's size up, which keeps a last window that the input only partly
    fills. No window starts beyond the input.
    """

    stride: tuple[int, int]
    kernel_size: tuple[int, int]
    dilation: tuple[int, int]
    ceil_mode: bool = field(default=False, kw_only=True)

    _spatial_axes = 2


@module
class _AvgPool(Ranked):
    stride: PerAxis
    kernel_size: PerAxis
    padding: Padding = field(constant=True)
    count_include_pad: bool
    ceil_mode: bool

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        *,
        count_include_pad: bool = True,
        ceil_mode: bool = False,
    ) -> None:
        place = type(self).__name__
        size, step, self.padding, _ = pool.pool_settings(
            place, kernel_size, stride, padding, axes=self._spatial_axes
        )
        self.kernel_size, self.stride = as_field(size), as_field(step)
        self.count_include_pad = settings.flag(place, "count_include_pad", count_include_pad)
        self.ceil_mode = settings.flag(place, "ceil_mode", ceil_mode)

    def forward(self, x: Tensor) -> Tensor:
        return _AVERAGE[self._spatial_axes](
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            count_include_pad=self.count_include_pad,
            ceil_mode=self.ceil_mode,
        )


@module(init=False)
class AvgPool1d(_AvgPool):
    """AvgPool2d for the one axis of `[batch, channels, length]`."""

    stride: int
    kernel_size: int

    _spatial_axes = 1


@module(init=False)
class AvgPool2d(_AvgPool):
    """The mean of each window. `stride` defaults to `kernel_size`.

    The settings and the output's size are as for Conv2d. Padding counts as zeros, or is left out of
    the mean if `count_include_pad` is false. `ceil_mode` is as for MaxPool2d, and what a window
    then overhangs never counts.
    """

    stride: tuple[int, int]
    kernel_size: tuple[int, int]
    ceil_mode: bool = field(default=False, kw_only=True)

    _spatial_axes = 2


@module
class AdaptiveAvgPool1d(Module):
    """AdaptiveAvgPool2d for the one axis of `[batch, channels, length]`."""

    output_size: int

    def __init__(self, output_size: Sizes) -> None:
        (self.output_size,) = settings.counts("AdaptiveAvgPool1d", "output_size", output_size, 1)

    def forward(self, x: Tensor) -> Tensor:
        return pool.adaptive_avg_pool1d(x, self.output_size)


@module
class AdaptiveAvgPool2d(Module):
    """Average an image of any size down to `output_size`.

    Along an axis of size n, output i of m is the mean from `floor(i * n / m)` up to
    `ceil((i + 1) * n / m)`, as in Burn and PyTorch.
    """

    output_size: tuple[int, int]

    def __init__(self, output_size: Sizes) -> None:
        self.output_size = settings.pair("AdaptiveAvgPool2d", "output_size", output_size)

    def forward(self, x: Tensor) -> Tensor:
        return pool.adaptive_avg_pool2d(x, self.output_size)
