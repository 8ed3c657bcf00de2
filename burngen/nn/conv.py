"""Convolution layers. As everywhere in deep learning, the kernel is not flipped."""

import math

from burngen.backend import DeviceLike
from burngen.core import Param, field
from burngen.derive import module, typed
from burngen.errors import ArgumentError
from burngen.nn import init
from burngen.nn.ranks import PerAxis, Ranked, as_field
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import conv, settings
from burngen.tensor.ops.settings import Padding, Sizes

_CONVOLVE = {1: conv.conv1d, 2: conv.conv2d, 3: conv.conv3d}
_TRANSPOSED = {1: conv.conv_transpose1d, 2: conv.conv_transpose2d, 3: conv.conv_transpose3d}


@module
class _Conv(Ranked):
    weight: Param
    bias: Param | None
    stride: PerAxis
    kernel_size: PerAxis
    dilation: PerAxis
    groups: int
    padding: Padding = field(constant=True)

    _unstated = ("kernel_size",)  # The weight's shape shows it.

    def __init__(
        self,
        channels_in: int,
        channels_out: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        initializer: init.Initializer = init.DEFAULT,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = type(self).__name__
        size = settings.counts(place, "kernel_size", kernel_size, self._spatial_axes)
        self.stride = as_field(settings.counts(place, "stride", stride, self._spatial_axes))
        self.kernel_size = as_field(size)
        self.dilation = as_field(settings.counts(place, "dilation", dilation, self._spatial_axes))
        self.padding = settings.padding(place, padding, self._spatial_axes)
        self.groups, c_in, c_out = _grouping(place, groups, channels_in, channels_out)
        shape = (c_out, c_in // self.groups, *size)
        param = init.maker(place, initializer, dtype, device, *_fans(shape, self.groups))
        self.weight = param(shape)
        self.bias = param((c_out,)) if settings.flag(place, "bias", bias) else None

    def forward(self, x: Tensor) -> Tensor:
        return self._with_weight(x, self.weight)

    def _with_weight(self, x: Tensor, weight: Tensor) -> Tensor:
        return _CONVOLVE[self._spatial_axes](
            x, weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


@module(init=False)
class Conv1d(_Conv, typed.Conv1d):
    """Convolve `[batch, channels_in, length]` into `[batch, channels_out, length']`.

    The settings and initial values are Conv2d's, for one axis. The weight is
    `[channels_out, channels_in / groups, kernel_size]`. A pair as `padding` is (left, right), so
    `padding=(dilation * (kernel_size - 1), 0)` makes the layer causal.
    """

    stride: int
    kernel_size: int
    dilation: int

    _spatial_axes = 1
    _input_axes = (-2, -1)  # Where a Quantizer finds the weights that feed one output.


@module(init=False)
class Conv2d(_Conv, typed.Conv2d):
    """Convolve `[batch, channels_in, height, width]` into `[batch, channels_out, height', width']`.

    An axis of size n becomes `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.
    Each setting is one integer or a (height, width) pair. `padding` adds zeros, and may also be
    "valid" (none) or "same": just enough for a size of `ceil(n / stride)`, any odd one at the end.
    Where the sides differ, it is `((top, bottom), (left, right))`.

    The weight is `[channels_out, channels_in / groups, *kernel_size]`, as in PyTorch. It and the
    bias start uniform within ±1 / sqrt(fan_in), where fan_in is the size of one filter.
    """

    stride: tuple[int, int]
    kernel_size: tuple[int, int]
    dilation: tuple[int, int]

    _spatial_axes = 2
    _input_axes = (-3, -2, -1)


@module(init=False)
class Conv3d(_Conv, typed.Conv3d):
    """Convolve `[batch, channels_in, depth, height, width]`.

    The settings and initial values are Conv2d's, for three axes. The weight is
    `[channels_out, channels_in / groups, *kernel_size]`.
    """

    stride: tuple[int, int, int]
    kernel_size: tuple[int, int, int]
    dilation: tuple[int, int, int]

    _spatial_axes = 3
    _input_axes = (-4, -3, -2, -1)


@module
class _ConvTranspose(Ranked):
    weight: Param
    bias: Param | None
    stride: PerAxis
    kernel_size: PerAxis
    dilation: PerAxis
    groups: int
    padding: PerAxis
    padding_out: PerAxis
    channels: tuple[int, int]

    _input_groups = "groups"  # The field that counts the groups along the first of `_input_axes`.

    _unstated = ("kernel_size", "channels")  # The weight's shape shows them.

    def __init__(
        self,
        channels_in: int,
        channels_out: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        padding_out: Sizes = 0,
        *,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        initializer: init.Initializer = init.DEFAULT,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place, rank = type(self).__name__, self._spatial_axes
        stride = settings.counts(place, "stride", stride, rank)
        size = settings.counts(place, "kernel_size", kernel_size, rank)
        dilation = settings.counts(place, "dilation", dilation, rank)
        padding = settings.counts(place, "padding", padding, rank, least=0)
        padding_out = settings.counts(place, "padding_out", padding_out, rank, least=0)
        conv.check_padding_out(place, padding_out, stride, dilation)
        self.stride, self.kernel_size, self.dilation = map(as_field, (stride, size, dilation))
        self.padding, self.padding_out = as_field(padding), as_field(padding_out)
        self.groups, c_in, c_out = _grouping(place, groups, channels_in, channels_out)
        self.channels = (c_in, c_out)
        shape = (c_in, c_out // self.groups, *size)
        param = init.maker(place, initializer, dtype, device, *_fans(shape, self.groups))
        self.weight = param(shape)
        self.bias = param((c_out,)) if settings.flag(place, "bias", bias) else None

    def forward(self, x: Tensor) -> Tensor:
        return self._with_weight(x, self.weight)

    def _with_weight(self, x: Tensor, weight: Tensor) -> Tensor:
        return _TRANSPOSED[self._spatial_axes](
            x,
            weight,
            self.bias,
            self.stride,
            self.padding,
            self.padding_out,
            dilation=self.dilation,
            groups=self.groups,
        )


@module(init=False)
class ConvTranspose1d(_ConvTranspose, typed.ConvTranspose1d):
    """The transpose of Conv1d, which enlarges `[batch, channels_in, length]`.

    The settings, the weight's layout and the initial values are ConvTranspose2d's, for one axis.
    """

    stride: int
    kernel_size: int
    dilation: int
    padding: int
    padding_out: int

    _spatial_axes = 1
    _input_axes = (-3, -1)  # For a Quantizer: the weight's second axis is the output.


@module(init=False)
class ConvTranspose2d(_ConvTranspose, typed.ConvTranspose2d):
    """The transpose of Conv2d, which enlarges `[batch, channels_in, height, width]`.

    An axis of size n becomes
    `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + padding_out + 1`.

    The weight is `[channels_in, channels_out / groups, *kernel_size]`, as in PyTorch, which calls
    `padding_out` `output_padding`. It and the bias start uniform within ±1 / sqrt(fan_in), where
    fan_in is the size of `weight[0]`.
    """

    stride: tuple[int, int]
    kernel_size: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int]
    padding_out: tuple[int, int]

    _spatial_axes = 2
    _input_axes = (-4, -2, -1)


@module(init=False)
class ConvTranspose3d(_ConvTranspose, typed.ConvTranspose3d):
    """The transpose of Conv3d, which enlarges `[batch, channels_in, depth, height, width]`.

    The settings, the weight's layout and the initial values are ConvTranspose2d's, for three axes.
    """

    stride: tuple[int, int, int]
    kernel_size: tuple[int, int, int]
    dilation: tuple[int, int, int]
    padding: tuple[int, int, int]
    padding_out: tuple[int, int, int]

    _spatial_axes = 3
    _input_axes = (-5, -3, -2, -1)


def _grouping(place: str, groups: int, channels_in: int, channels_out: int) -> tuple[int, int, int]:
    groups = settings.count(place, "groups", groups)
    channels_in = settings.count(place, "channels_in", channels_in)
    channels_out = settings.count(place, "channels_out", channels_out)
    if channels_in % groups or channels_out % groups:
        raise ArgumentError(
            f"{place}: groups must divide channels_in and channels_out, "
            f"got {groups} groups for {channels_in} and {channels_out}."
        )
    return groups, channels_in, channels_out


def _fans(shape: tuple[int, ...], groups: int) -> tuple[int, int]:
    taps = math.prod(shape[2:])
    return shape[1] * taps, shape[0] // groups * taps
