"""Pooling layers, over the trailing axes of `[batch, channels, *spatial]`."""

from burngen.base import Module
from burngen.core import field
from burngen.derive import module
from burngen.nn.layer_errors import names_layer
from burngen.tensor import Tensor
from burngen.tensor.ops import pool, settings
from burngen.tensor.ops.settings import Padding, Sizes


@module
class MaxPool1d(Module):
    """MaxPool2d for the one axis of `[batch, channels, length]`."""

    stride: int
    kernel_size: int
    padding: Padding = field(constant=True)
    dilation: int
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
        (self.kernel_size,), (self.stride,), self.padding, (self.dilation,) = pool.pool_settings(
            "MaxPool1d", kernel_size, stride, padding, dilation, axes=1
        )
        self.ceil_mode = settings.flag("MaxPool1d", "ceil_mode", ceil_mode)

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return pool.max_pool1d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, ceil_mode=self.ceil_mode
        )


@module
class MaxPool2d(Module):
    """The largest element of each window. `stride` defaults to `kernel_size`.

    The settings and the output's size are as for Conv2d. Padding never wins. Among equal elements
    the first, in row-major order, takes the whole gradient.

    `ceil_mode` rounds the output's size up, which keeps a last window that the input only partly
    fills. No window starts beyond the input.
    """

    stride: tuple[int, int]
    kernel_size: tuple[int, int]
    padding: Padding = field(constant=True)
    dilation: tuple[int, int]
    ceil_mode: bool = field(default=False, kw_only=True)

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride, self.padding, self.dilation = pool.pool_settings(
            "MaxPool2d", kernel_size, stride, padding, dilation
        )
        self.ceil_mode = settings.flag("MaxPool2d", "ceil_mode", ceil_mode)

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return pool.max_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, ceil_mode=self.ceil_mode
        )


@module
class AvgPool1d(Module):
    """AvgPool2d for the one axis of `[batch, channels, length]`."""

    stride: int
    kernel_size: int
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
        (self.kernel_size,), (self.stride,), self.padding, _ = pool.pool_settings(
            "AvgPool1d", kernel_size, stride, padding, axes=1
        )
        self.count_include_pad = settings.flag("AvgPool1d", "count_include_pad", count_include_pad)
        self.ceil_mode = settings.flag("AvgPool1d", "ceil_mode", ceil_mode)

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return pool.avg_pool1d(
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            count_include_pad=self.count_include_pad,
            ceil_mode=self.ceil_mode,
        )


@module
class AvgPool2d(Module):
    """The mean of each window. `stride` defaults to `kernel_size`.

    The settings and the output's size are as for Conv2d. Padding counts as zeros, or is left out of
    the mean if `count_include_pad` is false. `ceil_mode` is as for MaxPool2d, and what a window
    then overhangs never counts.
    """

    stride: tuple[int, int]
    kernel_size: tuple[int, int]
    padding: Padding = field(constant=True)
    count_include_pad: bool
    ceil_mode: bool = field(default=False, kw_only=True)

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        *,
        count_include_pad: bool = True,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride, self.padding, _ = pool.pool_settings(
            "AvgPool2d", kernel_size, stride, padding
        )
        self.count_include_pad = settings.flag("AvgPool2d", "count_include_pad", count_include_pad)
        self.ceil_mode = settings.flag("AvgPool2d", "ceil_mode", ceil_mode)

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return pool.avg_pool2d(
            x,
            self.kernel_size,
            self.stride,
            self.padding,
            count_include_pad=self.count_include_pad,
            ceil_mode=self.ceil_mode,
        )


@module
class AdaptiveAvgPool1d(Module):
    """AdaptiveAvgPool2d for the one axis of `[batch, channels, length]`."""

    output_size: int

    def __init__(self, output_size: Sizes) -> None:
        (self.output_size,) = settings.counts("AdaptiveAvgPool1d", "output_size", output_size, 1)

    @names_layer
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

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return pool.adaptive_avg_pool2d(x, self.output_size)
