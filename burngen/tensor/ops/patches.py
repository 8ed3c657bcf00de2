"""Moving the elements of images between the channels and the spatial axes."""

from burngen.backend.kernels import Window
from burngen.backend.lengths import equal, is_dynamic
from burngen.errors import ShapeError
from burngen.tensor import Tensor, stack
from burngen.tensor.checks import fixed, is_known
from burngen.tensor.operands import widened
from burngen.tensor.ops import inputs, settings, sliding
from burngen.tensor.ops.conv import fit_window, images
from burngen.tensor.ops.settings import Sizes
from burngen.tensor.public import public

Pair = tuple[int, int]


@public
def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    """From `[batch, channels * r * r, h, w]` to `[batch, channels, h * r, w * r]`."""
    r = settings.count("pixel_shuffle", "upscale_factor", upscale_factor)
    x = images("pixel_shuffle", x, 2)
    batch, depth, height, width = x.shape
    if depth % (r * r):
        raise ShapeError(
            f"pixel_shuffle: expected channels that are a multiple of {r * r}, the square of "
            f"upscale_factor, got shape {x.shape}."
        )
    channels = depth // (r * r)
    blocks = x.reshape(batch, channels, r, r, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * r, width * r)


@public
def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    """From `[batch, channels, h * r, w * r]` to `[batch, channels * r * r, h, w]`."""
    r = settings.count("pixel_unshuffle", "downscale_factor", downscale_factor)
    x = images("pixel_unshuffle", x, 2)
    batch, channels, height, width = x.shape
    if height % r or width % r:
        raise ShapeError(
            f"pixel_unshuffle: expected a height and width that are multiples of {r}, "
            f"got shape {x.shape}."
        )
    blocks = x.reshape(batch, channels, height // r, r, width // r, r).transpose(0, 1, 3, 5, 2, 4)
    return blocks.reshape(batch, channels * r * r, height // r, width // r)


def patch_settings(
    place: str, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> tuple[Pair, Pair, Pair, Pair]:
    """These four settings, checked and as pairs."""
    return (
        settings.pair(place, "kernel_size", kernel_size),
        settings.pair(place, "stride", stride),
        settings.pair(place, "padding", padding, least=0),
        settings.pair(place, "dilation", dilation),
    )


@public
def unfold4d(
    x: Tensor, kernel_size: Sizes, *, stride: Sizes = 1, padding: Sizes = 0, dilation: Sizes = 1
) -> Tensor:
    """The windows of `[batch, channels, h, w]`, as `[batch, channels * kh * kw, windows]`."""
    checked = patch_settings("unfold4d", kernel_size, stride, padding, dilation)
    x = images("unfold4d", x, 2)
    window = fit_window("unfold4d", x.shape, *checked)
    (batch, channels, *_), (rows, columns) = x.shape, window.positions(x.shape[2:])
    x = x.pad([(0, 0), (0, 0), *window.padding])
    if is_dynamic(*window.span):
        x = sliding.unfolded(sliding.unfolded(x, window, 1), window, 0).swapaxes(3, 4)
    else:
        x = stack([x[..., tap] for tap in _taps(window, 1, columns)], 2)
        x = stack([x[..., tap, :] for tap in _taps(window, 0, rows)], 2)
    return x.reshape(batch, channels * window.size[0] * window.size[1], rows * columns)


def _taps(window: Window, axis: int, count: int) -> list[slice]:
    """What each tap along `axis` reads of the padded input, over `count` positions."""
    step, starts = window.stride[axis], range(0, window.span[axis], window.dilation[axis])
    return [slice(start, start + (count - 1) * step + 1, step) for start in starts]


@public
def fold4d(
    x: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
) -> Tensor:
    """The transpose of `unfold4d`: add each window to its place in an image of `output_size`."""
    checked = patch_settings("fold4d", kernel_size, stride, padding, dilation)
    height, width = settings.pair("fold4d", "output_size", output_size)
    x = inputs.floats("fold4d", x)
    window = fit_window("fold4d", (1, 1, height, width), *checked)
    (rows, columns), taps = window.positions((height, width)), window.size[0] * window.size[1]
    if x.ndim != 3 or x.shape[1] % taps or x.shape[2] != rows * columns:
        raise inputs.misshapen(
            "fold4d", "an input", ["batch", f"channels * {taps}", rows * columns], x
        )
    dtype = x.dtype
    x = widened(x).reshape(x.shape[0], x.shape[1] // taps, *window.size, rows, columns)
    x = _overlaid(x.swapaxes(3, 4), window, 1, width)  # [batch, channels, kh, rows, width]
    x = _overlaid(x.transpose(0, 1, 4, 2, 3), window, 0, height).swapaxes(2, 3)
    return x if x.dtype == dtype else x.astype(dtype)


def _overlaid(x: Tensor, window: Window, axis: int, size: int) -> Tensor:
    """From `[..., taps, positions]` to `[..., size]`: the sum of each tap at its places."""
    step, span = window.stride[axis], window.span[axis]
    fixed("fold4d", "kernel_size", "each tap is a step of its own", window.size[axis])
    lead = [(0, 0)] * (x.ndim - 2)
    taps, gap = window.size[axis], window.dilation[axis]
    if not equal(step, 1):
        if is_known(step) and taps % step == 0 and equal(gap, 1):
            # A run of `step` taps fills the room between two positions, and so acts as one tap.
            taps, gap = taps // step, step
            x = x.reshape(*x.shape[:-2], taps, step, x.shape[-1]).mT.flatten(-2)
        else:
            x = x.unsqueeze(-1).pad([*lead, (0, 0), (0, 0), (0, step - 1)]).flatten(-2)
    starts = ((tap, tap * gap) for tap in range(taps))
    first, *others = (x[..., tap, :].pad([*lead, (at, span - 1 - at)]) for tap, at in starts)
    return sum(others, first).narrow(-1, window.padding[axis][0], size)
