"""Convolutions. As everywhere in deep learning, the kernel is not flipped."""

from typing import Any

from burngen.backend import Array
from burngen.backend.kernels import Window, sums, windows
from burngen.backend.kernels.layout import per_channel
from burngen.backend.lengths import most
from burngen.backend.protocol import Shape
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor import Tensor
from burngen.tensor.checks import fixed
from burngen.tensor.nodes import emit, is_open
from burngen.tensor.operation import op
from burngen.tensor.ops import inputs, settings
from burngen.tensor.ops.index_nodes import narrowed
from burngen.tensor.ops.settings import Padding, Sizes
from burngen.tensor.public import public
from burngen.tensor.retention import reads

_SPATIAL = {1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}


@public
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve `[batch, in, length]` with `weight` `[out, in / groups, k]`. See `nn.Conv1d`."""
    return _checked_conv(1, x, weight, bias, stride, padding, dilation, groups)


@public
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve `[batch, in, h, w]` with `weight` `[out, in / groups, kh, kw]`. See `nn.Conv2d`."""
    return _checked_conv(2, x, weight, bias, stride, padding, dilation, groups)


@public
def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve `[batch, in, d, h, w]` with `weight` `[out, in / groups, ...]`. See `nn.Conv3d`."""
    return _checked_conv(3, x, weight, bias, stride, padding, dilation, groups)


def _checked_conv(
    axes: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    place = f"conv{axes}d"
    groups = _check_weight(place, axes, weight, groups)
    x = images(place, x, axes, weight.shape[1] * groups, like=weight)
    inputs.vectors(place, weight.shape[0], bias=bias)
    strides = settings.counts(place, "stride", stride, axes)
    dilations = settings.counts(place, "dilation", dilation, axes)
    window = fit_window(place, x.shape, weight.shape[2:], strides, padding, dilations)
    return _conv(x, weight, bias, window=window, groups=groups)


@op(promote="float", autocast="half")
def _conv(x: Array, weight: Array, bias: Array, *, window: Window, groups: int) -> Array:
    return _biased(windows(x).conv(x, weight, window, groups), bias)


@_conv.vjp
@reads(x="weight", weight="x")
def _conv_vjp(
    grad: Array,
    out: Array,
    x: Array,
    weight: Array,
    bias: Array,
    *,
    window: Window,
    groups: int,
    needs: list[bool],
) -> tuple[Array, Array, Array]:
    options = {"window": window, "groups": groups}
    return (
        _conv_transpose.of(grad, weight, None, shape=x.shape, **options) if needs[0] else None,
        _weight_gradient.of(grad, x, **options) if needs[1] else None,
        _bias_gradient(grad) if needs[2] else None,
    )


@_conv.node
def _conv_node(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, window: Window, groups: int
) -> Tensor:
    _expect_fixed("conv", window, groups)
    args = {"weight": weight, "bias": bias, "dilation": window.dilation, "groups": groups}
    return emit_sliding("conv", x, weight.shape[0], window, 0, **args)


def _expect_fixed(place: str, window: Window, groups: int) -> None:
    given = {"stride": window.stride, "dilation": window.dilation, "groups": [groups]}
    for name, numbers in given.items():
        fixed(place, name, "ONNX and Burn fix it for the operator", *numbers)


def emit_sliding(
    name: str, x: Tensor, channels: int, window: Window, fill: float, **args: Any
) -> Tensor:
    """`emit` for an operation whose window slides over `x`, padded with `fill`."""
    if is_open(window.padding):  # The targets take padding as a setting, which is fixed.
        x = x.pad([(0, 0), (0, 0), *window.padding], fill)
        window = window._replace(padding=((0, 0),) * len(window.size))
    shape = (x.shape[0], channels, *window.positions(x.shape[2:]))
    return emit(name, x.dtype, shape, x=x, stride=window.stride, padding=window.padding, **args)


@public
def conv_transpose1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    padding_out: Sizes = 0,
    *,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv1d`, with `weight` `[in, out / groups, k]`.

    See `nn.ConvTranspose1d`.
    """
    return _checked_transpose(1, x, weight, bias, stride, padding, padding_out, dilation, groups)


@public
def conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    padding_out: Sizes = 0,
    *,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv2d`, with `weight` `[in, out / groups, kh, kw]`.

    See `nn.ConvTranspose2d`.
    """
    return _checked_transpose(2, x, weight, bias, stride, padding, padding_out, dilation, groups)


@public
def conv_transpose3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    padding_out: Sizes = 0,
    *,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv3d`, with `weight` `[in, out / groups, kd, kh, kw]`.

    See `nn.ConvTranspose3d`.
    """
    return _checked_transpose(3, x, weight, bias, stride, padding, padding_out, dilation, groups)


def _checked_transpose(
    axes: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    padding_out: Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    place = f"conv_transpose{axes}d"
    groups = _check_weight(place, axes, weight, groups)
    x = images(place, x, axes, weight.shape[0], like=weight)
    inputs.vectors(place, weight.shape[1] * groups, bias=bias)
    stride = settings.counts(place, "stride", stride, axes)
    dilation = settings.counts(place, "dilation", dilation, axes)
    padding = settings.counts(place, "padding", padding, axes, least=0)
    padding_out = settings.counts(place, "padding_out", padding_out, axes, least=0)
    check_padding_out(place, padding_out, stride, dilation)

    # This is the window of the convolution that would take the output back to the input.
    sides = tuple((pad, pad - extra) for pad, extra in zip(padding, padding_out, strict=True))
    window = Window(weight.shape[2:], stride, sides, dilation)
    sizes = zip(x.shape[2:], stride, window.span, sides, strict=True)
    spatial = tuple((n - 1) * step + span - sum(pad) for n, step, span, pad in sizes)
    if any(size < 1 for size in spatial):
        raise ShapeError(
            f"{place}: a padding of {padding} leaves nothing of an input of shape {x.shape}."
        )
    shape = (x.shape[0], weight.shape[1] * groups, *spatial)
    return _conv_transpose(x, weight, bias, shape=shape, window=window, groups=groups)


@op(promote="float", autocast="half")
def _conv_transpose(
    x: Array, weight: Array, bias: Array, *, shape: Shape, window: Window, groups: int
) -> Array:
    return _biased(windows(x).conv_input_grad(x, weight, shape, window, groups), bias)


@_conv_transpose.vjp
@reads(x="weight", weight="x")
def _conv_transpose_vjp(
    grad: Array,
    out: Array,
    x: Array,
    weight: Array,
    bias: Array,
    *,
    shape: Shape,
    window: Window,
    groups: int,
    needs: list[bool],
) -> tuple[Array, Array, Array]:
    return (
        _conv.of(grad, weight, None, window=window, groups=groups) if needs[0] else None,
        _weight_gradient.of(x, grad, window=window, groups=groups) if needs[1] else None,
        _bias_gradient(grad) if needs[2] else None,
    )


@_conv_transpose.node
def _conv_transpose_node(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, shape: Shape, window: Window, groups: int
) -> Tensor:
    _expect_fixed("conv_transpose", window, groups)
    if is_open(window.padding):  # The targets fix that too, so the whole result is cut to size.
        spans = zip(shape[2:], window.padding, strict=True)
        whole = (*shape[:2], *(size + before + after for size, (before, after) in spans))
        bare = window._replace(padding=((0, 0),) * len(window.size))
        out = _conv_transpose_node(x, weight, None, shape=whole, window=bare, groups=groups)
        out = out.pad([(0, 0), (0, 0), *((0, most(-after, 0)) for _, after in window.padding)])
        out = narrowed(out, starts=[0, 0, *(before for before, _ in window.padding)], shape=shape)
        return out if bias is None else out + per_channel(bias, out)
    return emit(
        "conv_transpose",
        x.dtype,
        shape,
        x=x,
        weight=weight,
        bias=bias,
        stride=window.stride,
        padding=tuple((before, before) for before, _ in window.padding),
        padding_out=tuple(before - after for before, after in window.padding),
        dilation=window.dilation,
        groups=groups,
    )


@op(promote="float", name="conv")
def _weight_gradient(y: Array, x: Array, *, window: Window, groups: int) -> Array:
    """The gradient of the weight that convolves `x`, if the result has the gradient `y`."""
    return windows(x).conv_weight_grad(y, x, window, groups)


@_weight_gradient.vjp
@reads(x="y", y="x")
def _weight_gradient_vjp(
    grad: Array, out: Array, y: Array, x: Array, *, needs: list[bool], **options: Any
) -> tuple[Array, Array]:
    return (
        _conv.of(x, grad, None, **options) if needs[0] else None,
        _conv_transpose.of(y, grad, None, shape=x.shape, **options) if needs[1] else None,
    )


def check_padding_out(place: str, padding_out: Shape, stride: Shape, dilation: Shape) -> None:
    """`padding_out` only chooses among the sizes that a strided convolution makes equal."""
    axes = zip(padding_out, stride, dilation, strict=True)
    if any(extra >= step and extra >= gap for extra, step, gap in axes):
        raise ArgumentError(
            f"{place}: padding_out must be smaller than the stride or the dilation, "
            f"got {padding_out} with stride {stride} and dilation {dilation}."
        )


def images(
    place: str, x: Tensor, axes: int, channels: int | None = None, like: Tensor | None = None
) -> Tensor:
    """`x`, which must be floats `[batch, channels, *spatial]`. Only the batch may be empty."""
    x = inputs.floats(place, x, like)
    shape = x.shape
    if len(shape) != axes + 2 or channels not in (None, shape[1]) or 0 in shape[1:]:
        expected = ["batch", channels or "channels", *_SPATIAL[axes]]
        raise inputs.misshapen(place, "an input", expected, x)
    return x


def fit_window(
    place: str, shape: Shape, size: Shape, stride: Shape, padding: Padding, dilation: Shape
) -> Window:
    """The window with these settings, which must fit at least once into an input of `shape`."""
    window, spatial = Window(size, stride, (), dilation), shape[2:]
    amounts = settings.padding(place, padding, len(size))
    if amounts == "same":
        axes = zip(spatial, stride, window.span, strict=True)
        totals = [most((n - 1) // step * step + span - n, 0) for n, step, span in axes]
        return window._replace(padding=tuple((total // 2, total - total // 2) for total in totals))
    window = window._replace(padding=settings.sides(amounts))
    if any(count < 1 for count in window.positions(spatial)):
        raise ShapeError(
            f"{place}: expected an input at least as large as the window {window.span}, "
            f"got shape {shape}, which is {window.padded(spatial)} with its padding."
        )
    return window


def _check_weight(place: str, axes: int, weight: Tensor, groups: int) -> int:
    groups = settings.count(place, "groups", groups)
    shape = weight.shape
    if len(shape) != axes + 2 or 0 in shape or shape[0] % groups:
        raise ShapeError(
            f"{place}: expected a weight with {axes + 2} axes, the first a multiple of "
            f"groups={groups}, got shape {shape}."
        )
    return groups


def _biased(out: Array, bias: Array) -> Array:
    if bias is not None:
        out += per_channel(bias, out)
    return out


def _bias_gradient(grad: Array) -> Array:
    return sums.total(grad, (0, *range(2, grad.ndim)))
