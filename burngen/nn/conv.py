"""Convolution layers. As everywhere in deep learning, the kernel is not flipped."""

import math

from burngen import runtime as _bg  # burngen: added
from burngen.backend import DeviceLike
from burngen.base import Module
from burngen.core import Param, field
from burngen.derive import module
from burngen.errors import ArgumentError
from burngen.nn import init
from burngen.nn.layer_errors import names_layer
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import settings
from burngen.tensor.ops.conv import (
    check_padding_out,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from burngen.tensor.ops.settings import Padding, Sizes


@module
class Conv1d(Module):
    """Convolve `[batch, channels_in, length]` into `[batch, channels_out, length']`.

    The settings and initial values are Conv2d's, for one axis. The weight is
    `[channels_out, channels_in / groups, kernel_size]`. A pair as `padding` is (left, right), so
    `padding=(dilation * (kernel_size - 1), 0)` makes the layer causal.
    """

    weight: Param
    bias: Param | None
    stride: int
    kernel_size: int
    dilation: int
    groups: int
    padding: Padding = field(constant=True)

    _input_axes = (-2, -1)  # Where a Quantizer finds the weights that feed one output.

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
        (self.stride,) = settings.counts("Conv1d", "stride", stride, 1)
        (self.kernel_size,) = settings.counts("Conv1d", "kernel_size", kernel_size, 1)
        (self.dilation,) = settings.counts("Conv1d", "dilation", dilation, 1)
        self.padding = settings.padding("Conv1d", padding, 1)
        self.groups, c_in, c_out = _grouping("Conv1d", groups, channels_in, channels_out)
        shape = (c_out, c_in // self.groups, self.kernel_size)
        param = init.maker("Conv1d", initializer, dtype, device, *_fans(shape, self.groups))
        self.weight = param(shape)
        self.bias = param((c_out,)) if settings.flag("Conv1d", "bias", bias) else None

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return conv1d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )

    # burngen: generated for Conv1d
    # fmt: off
    if _bg.TYPE_CHECKING:
        class Record(_bg.TypedRecord):
            weight: _bg.Child[_bg.ParamRecord]
            bias: _bg.OptionalChild[_bg.ParamRecord]
            stride: _bg.Constant
            kernel_size: _bg.Constant
            dilation: _bg.Constant
            groups: _bg.Constant
            padding: _bg.MutableConstant

        def into_record(self) -> Record: ...
        def load_record(self, record: Record) -> _bg.Self: ...
    # fmt: on
    # burngen: end 638fb953


@module
class Conv2d(Module):
    """Convolve `[batch, channels_in, height, width]` into `[batch, channels_out, height', width']`.

    An axis of size n becomes `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.
    Each setting is one integer or a (height, width) pair. `padding` adds zeros, and may also be
    "valid" (none) or "same": just enough for a size of `ceil(n / stride)`, any odd one at the end.
    Where the sides differ, it is `((top, bottom), (left, right))`.

    The weight is `[channels_out, channels_in / groups, *kernel_size]`, as in PyTorch. It and the
    bias start uniform within ±1 / sqrt(fan_in), where fan_in is the size of one filter.
    """

    weight: Param
    bias: Param | None
    stride: tuple[int, int]
    kernel_size: tuple[int, int]
    dilation: tuple[int, int]
    groups: int
    padding: Padding = field(constant=True)

    _input_axes = (-3, -2, -1)  # Where a Quantizer finds the weights that feed one output.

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
        self.stride = settings.pair("Conv2d", "stride", stride)
        self.kernel_size = settings.pair("Conv2d", "kernel_size", kernel_size)
        self.dilation = settings.pair("Conv2d", "dilation", dilation)
        self.padding = settings.padding("Conv2d", padding, 2)
        self.groups, c_in, c_out = _grouping("Conv2d", groups, channels_in, channels_out)
        shape = (c_out, c_in // self.groups, *self.kernel_size)
        param = init.maker("Conv2d", initializer, dtype, device, *_fans(shape, self.groups))
        self.weight = param(shape)
        self.bias = param((c_out,)) if settings.flag("Conv2d", "bias", bias) else None

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )

    # burngen: generated for Conv2d
    # fmt: off
    if _bg.TYPE_CHECKING:
        class Record(_bg.TypedRecord):
            weight: _bg.Child[_bg.ParamRecord]
            bias: _bg.OptionalChild[_bg.ParamRecord]
            stride: _bg.Constant
            kernel_size: _bg.Constant
            dilation: _bg.Constant
            groups: _bg.Constant
            padding: _bg.MutableConstant

        def into_record(self) -> Record: ...
        def load_record(self, record: Record) -> _bg.Self: ...
    # fmt: on
    # burngen: end 638fb953


@module
class Conv3d(Module):
    """Convolve `[batch, channels_in, depth, height, width]`.

    The settings and initial values are Conv2d's, for three axes. The weight is
    `[channels_out, channels_in / groups, *kernel_size]`.
    """

    weight: Param
    bias: Param | None
    stride: tuple[int, int, int]
    kernel_size: tuple[int, int, int]
    dilation: tuple[int, int, int]
    groups: int
    padding: Padding = field(constant=True)

    _input_axes = (-4, -3, -2, -1)  # Where a Quantizer finds the weights that feed one output.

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
        self.stride = settings.triple("Conv3d", "stride", stride)
        self.kernel_size = settings.triple("Conv3d", "kernel_size", kernel_size)
        self.dilation = settings.triple("Conv3d", "dilation", dilation)
        self.padding = settings.padding("Conv3d", padding, 3)
        self.groups, c_in, c_out = _grouping("Conv3d", groups, channels_in, channels_out)
        shape = (c_out, c_in // self.groups, *self.kernel_size)
        param = init.maker("Conv3d", initializer, dtype, device, *_fans(shape, self.groups))
        self.weight = param(shape)
        self.bias = param((c_out,)) if settings.flag("Conv3d", "bias", bias) else None

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return conv3d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )

    # burngen: generated for Conv3d
    # fmt: off
    if _bg.TYPE_CHECKING:
        class Record(_bg.TypedRecord):
            weight: _bg.Child[_bg.ParamRecord]
            bias: _bg.OptionalChild[_bg.ParamRecord]
            stride: _bg.Constant
            kernel_size: _bg.Constant
            dilation: _bg.Constant
            groups: _bg.Constant
            padding: _bg.MutableConstant

        def into_record(self) -> Record: ...
        def load_record(self, record: Record) -> _bg.Self: ...
    # fmt: on
    # burngen: end 638fb953


@module
class ConvTranspose1d(Module):
    """The transpose of Conv1d, which enlarges `[batch, channels_in, length]`.

    The settings, the weight's layout and the initial values are ConvTranspose2d's, for one axis.
    """

    weight: Param
    bias: Param | None
    stride: int
    kernel_size: int
    dilation: int
    groups: int
    padding: int
    padding_out: int
    channels: tuple[int, int]

    _input_axes = (-3, -1)  # For a Quantizer: the weight's second axis is the output.
    _input_groups = "groups"  # The field that counts the groups along the first of those axes.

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
        place = "ConvTranspose1d"
        (self.stride,) = settings.counts(place, "stride", stride, 1)
        (self.kernel_size,) = settings.counts(place, "kernel_size", kernel_size, 1)
        (self.dilation,) = settings.counts(place, "dilation", dilation, 1)
        (self.padding,) = settings.counts(place, "padding", padding, 1, least=0)
        (self.padding_out,) = settings.counts(place, "padding_out", padding_out, 1, least=0)
        check_padding_out(place, (self.padding_out,), (self.stride,), (self.dilation,))
        self.groups, c_in, c_out = _grouping(place, groups, channels_in, channels_out)
        self.channels = (c_in, c_out)
        shape = (c_in, c_out // self.groups, self.kernel_size)
        param = init.maker(place, initializer, dtype, device, *_fans(shape, self.groups))
        self.weight = param(shape)
        self.bias = param((c_out,)) if settings.flag(place, "bias", bias) else None

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return conv_transpose1d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.padding_out,
            dilation=self.dilation,
            groups=self.groups,
        )

    # burngen: generated for ConvTranspose1d
    # fmt: off
    if _bg.TYPE_CHECKING:
        class Record(_bg.TypedRecord):
            weight: _bg.Child[_bg.ParamRecord]
            bias: _bg.OptionalChild[_bg.ParamRecord]
            stride: _bg.Constant
            kernel_size: _bg.Constant
            dilation: _bg.Constant
            groups: _bg.Constant
            padding: _bg.Constant
            padding_out: _bg.Constant
            channels: _bg.Constant

        def into_record(self) -> Record: ...
        def load_record(self, record: Record) -> _bg.Self: ...
    # fmt: on
    # burngen: end f700e4d9


@module
class ConvTranspose2d(Module):
    """The transpose of Conv2d, which enlarges `[batch, channels_in, height, width]`.

    An axis of size n becomes
    `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + padding_out + 1`.

    The weight is `[channels_in, channels_out / groups, *kernel_size]`, as in PyTorch, which calls
    `padding_out` `output_padding`. It and the bias start uniform within ±1 / sqrt(fan_in), where
    fan_in is the size of `weight[0]`.
    """

    weight: Param
    bias: Param | None
    stride: tuple[int, int]
    kernel_size: tuple[int, int]
    dilation: tuple[int, int]
    groups: int
    padding: tuple[int, int]
    padding_out: tuple[int, int]
    channels: tuple[int, int]

    _input_axes = (-4, -2, -1)  # For a Quantizer: the weight's second axis is the output.
    _input_groups = "groups"  # The field that counts the groups along the first of those axes.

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
        place = "ConvTranspose2d"
        self.stride = settings.pair(place, "stride", stride)
        self.kernel_size = settings.pair(place, "kernel_size", kernel_size)
        self.dilation = settings.pair(place, "dilation", dilation)
        self.padding = settings.pair(place, "padding", padding, least=0)
        self.padding_out = settings.pair(place, "padding_out", padding_out, least=0)
        check_padding_out(place, self.padding_out, self.stride, self.dilation)
        self.groups, c_in, c_out = _grouping(place, groups, channels_in, channels_out)
        self.channels = (c_in, c_out)
        shape = (c_in, c_out // self.groups, *self.kernel_size)
        param = init.maker(place, initializer, dtype, device, *_fans(shape, self.groups))
        self.weight = param(shape)
        self.bias = param((c_out,)) if settings.flag(place, "bias", bias) else None

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return conv_transpose2d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.padding_out,
            dilation=self.dilation,
            groups=self.groups,
        )

    # burngen: generated for ConvTranspose2d
    # fmt: off
    if _bg.TYPE_CHECKING:
        class Record(_bg.TypedRecord):
            weight: _bg.Child[_bg.ParamRecord]
            bias: _bg.OptionalChild[_bg.ParamRecord]
            stride: _bg.Constant
            kernel_size: _bg.Constant
            dilation: _bg.Constant
            groups: _bg.Constant
            padding: _bg.Constant
            padding_out: _bg.Constant
            channels: _bg.Constant

        def into_record(self) -> Record: ...
        def load_record(self, record: Record) -> _bg.Self: ...
    # fmt: on
    # burngen: end f700e4d9


@module
class ConvTranspose3d(Module):
    """The transpose of Conv3d, which enlarges `[batch, channels_in, depth, height, width]`.

    The settings, the weight's layout and the initial values are ConvTranspose2d's, for three axes.
    """

    weight: Param
    bias: Param | None
    stride: tuple[int, int, int]
    kernel_size: tuple[int, int, int]
    dilation: tuple[int, int, int]
    groups: int
    padding: tuple[int, int, int]
    padding_out: tuple[int, int, int]
    channels: tuple[int, int]

    _input_axes = (-5, -3, -2, -1)  # For a Quantizer: the weight's second axis is the output.
    _input_groups = "groups"  # The field that counts the groups along the first of those axes.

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
        place = "ConvTranspose3d"
        self.stride = settings.triple(place, "stride", stride)
        self.kernel_size = settings.triple(place, "kernel_size", kernel_size)
        self.dilation = settings.triple(place, "dilation", dilation)
        self.padding = settings.triple(place, "padding", padding, least=0)
        self.padding_out = settings.triple(place, "padding_out", padding_out, least=0)
        check_padding_out(place, self.padding_out, self.stride, self.dilation)
        self.groups, c_in, c_out = _grouping(place, groups, channels_in, channels_out)
        self.channels = (c_in, c_out)
        shape = (c_in, c_out // self.groups, *self.kernel_size)
        param = init.maker(place, initializer, dtype, device, *_fans(shape, self.groups))
        self.weight = param(shape)
        self.bias = param((c_out,)) if settings.flag(place, "bias", bias) else None

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return conv_transpose3d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.padding_out,
            dilation=self.dilation,
            groups=self.groups,
        )

    # burngen: generated for ConvTranspose3d
    # fmt: off
    if _bg.TYPE_CHECKING:
        class Record(_bg.TypedRecord):
            weight: _bg.Child[_bg.ParamRecord]
            bias: _bg.OptionalChild[_bg.ParamRecord]
            stride: _bg.Constant
            kernel_size: _bg.Constant
            dilation: _bg.Constant
            groups: _bg.Constant
            padding: _bg.Constant
            padding_out: _bg.Constant
            channels: _bg.Constant

        def into_record(self) -> Record: ...
        def load_record(self, record: Record) -> _bg.Self: ...
    # fmt: on
    # burngen: end f700e4d9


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
