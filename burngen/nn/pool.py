"""Pooling layers, over the last two axes of `[batch, channels, height, width]`."""

from burngen.core import Module, field
from burngen.derive import module
from burngen.nn.blame import names_layer
from burngen.tensor import Tensor
from burngen.tensor.ops import pool, settings
from burngen.tensor.ops.settings import Padding, Sizes


@module
class MaxPool2d(Module):
    """The largest element of each window. `stride` defaults to `kernel_size`.

    The settings and the output's size are as for Conv2d. Padding never wins. Among equal elements
    the first, in row-major order, takes the whole gradient.
    """

    stride: tuple[int, int]
    kernel_size: tuple[int, int]
    padding: Padding = field(constant=True)
    dilation: tuple[int, int]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
    ) -> None:
        self.kernel_size, self.stride, self.padding, self.dilation = pool.pool_settings(
            "MaxPool2d", kernel_size, stride, padding, dilation
        )

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return pool.max_pool2d(x, self.kernel_size, self.stride, self.padding, self.dilation)


@module
class AvgPool2d(Module):
    """The mean of each window. `stride` defaults to `kernel_size`.

    The settings and the output's size are as for Conv2d. Padding counts as zeros, or is left out of
    the mean if `count_include_pad` is false.
    """

    stride: tuple[int, int]
    kernel_size: tuple[int, int]
    padding: Padding = field(constant=True)
    count_include_pad: bool

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        *,
        count_include_pad: bool = True,
    ) -> None:
        self.kernel_size, self.stride, self.padding, _ = pool.pool_settings(
            "AvgPool2d", kernel_size, stride, padding
        )
        self.count_include_pad = settings.flag("AvgPool2d", "count_include_pad", count_include_pad)

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return pool.avg_pool2d(
            x, self.kernel_size, self.stride, self.padding, count_include_pad=self.count_include_pad
        )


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
