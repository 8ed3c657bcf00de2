"""Large convolutions on NumPy, computed and returned with the channels last in memory.

A window is then a few long runs of memory, which are quick to copy. The weight is rearranged on
every call, which is cheap beside many positions, so nothing is cached. The public functions take
and give `[batch, channels, ...]`, and the private ones `[batch, ..., channels]`.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from burngen.backend.kernels import sums
from burngen.backend.kernels.layout import channels_first, channels_last, is_channels_last
from burngen.backend.kernels.window import Window

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
Place = tuple[slice, slice]

_SCRATCH = 1 << 19
"""Elements in one block's matrix of windows."""
_MANY_POSITIONS, _MANY_CHANNELS = 700, 16
"""The least sizes at which this layout pays."""
_MANY_BLOCKS = 256
"""How many blocks are added up before the total moves to float64."""


def suits(source: Array, positions: int, channels: int, window: Window) -> bool:
    """Whether to compute this many `channels` at each sample's `positions` from `source` here."""
    if len(source) * positions < _MANY_POSITIONS or channels < _MANY_CHANNELS:
        return False
    # Windows of one element need no copy in either layout, so they keep the one that they find.
    return math.prod(window.size) > 1 or is_channels_last(source)


def conv(x: Array, weight: Array, window: Window) -> Array:
    """Correlate `x` [batch, in, ...] with `weight` [out, in, ...]."""
    x = channels_last(x)
    out = np.empty((len(x), *window.positions(x.shape[1:-1]), len(weight)), x.dtype)
    filters = _filters(weight).T
    for place, padded in _blocks(x, window):
        np.matmul(_patches(padded, window), filters, out=out[place].reshape(-1, len(weight)))
    return channels_first(out)


def conv_input_grad(grad: Array, weight: Array, shape: Shape, window: Window) -> Array:
    """The transpose of `conv` in its input, which had this shape."""
    if max(window.stride) == 1:  # It is then a convolution itself, with the kernel turned around.
        axes = zip(window.span, window.padding, strict=True)
        padding = tuple((span - 1 - before, span - 1 - after) for span, (before, after) in axes)
        turned = np.flip(weight, tuple(range(2, weight.ndim))).swapaxes(0, 1)
        return conv(grad, turned, window._replace(padding=padding))
    grad, filters = channels_last(grad), _filters(weight)
    out = np.zeros((shape[0], *shape[2:], shape[1]), grad.dtype)
    for place, band in _bands(out.shape, window):
        target = out[place[0]]
        padded = np.zeros((len(target), *band.padded(shape[2:]), shape[1]), grad.dtype)
        windows = _windows(padded, window)
        patches = (grad[place].reshape(-1, len(weight)) @ filters).reshape(windows.shape)
        for tap in np.ndindex(window.size):
            windows[..., *tap, :] += patches[..., *tap, :]
        inside, kept = band.overlap(shape[2:])
        target[:, *kept] += padded[:, *inside]
    return channels_first(out)


def conv_weight_grad(grad: Array, x: Array, window: Window) -> Array:
    """The transpose of `conv` in its weight."""
    grad, x = channels_last(grad), channels_last(x)
    total = _total(
        sums.product(grad[place].reshape(-1, grad.shape[-1]).T, _patches(padded, window))
        for place, padded in _blocks(x, window)
    )
    return np.ascontiguousarray(
        channels_first(total.reshape(len(total), *window.size, -1)), x.dtype
    )


def _total(terms: Iterator[Array]) -> Array:
    total = next(terms)
    for count, term in enumerate(terms):
        if count == _MANY_BLOCKS:
            total = total.astype(np.float64)  # From here on, float32 would drift.
        total += term
    return total


def _bands(shape: Shape, window: Window) -> Iterator[tuple[Place, Window]]:
    """Cut the output into runs of samples, or one large sample into bands of rows.

    Each comes with a window whose padding crops the input to what that band reads.
    """
    height, *rest = window.positions(shape[1:-1])
    size = height * math.prod(rest) * math.prod(window.size) * shape[-1]
    samples = math.ceil(shape[0] / math.ceil(shape[0] / max(1, _SCRATCH // size)))
    rows = math.ceil(height / math.ceil(size / _SCRATCH))
    (before, _), stride = window.padding[0], window.stride[0]
    for top in range(0, height, rows):
        end = min(top + rows, height)
        sides = (before - top * stride, (end - 1) * stride + window.span[0] - before - shape[1])
        band = window._replace(padding=(sides, *window.padding[1:]))
        for start in range(0, shape[0], samples):
            yield (slice(start, start + samples), slice(top, end)), band


def _blocks(x: Array, window: Window) -> Iterator[tuple[Place, Array]]:
    """Each block's place in the output, and the padded input that it reads."""
    return ((place, _padded(x[place[0]], band)) for place, band in _bands(x.shape, window))


def _padded(x: Array, window: Window) -> Array:
    """`x`, contiguous and with its zeros around it."""
    inside, kept = window.overlap(x.shape[1:-1])
    shape, part = (len(x), *window.padded(x.shape[1:-1]), x.shape[-1]), x[:, *kept]
    if part.shape == shape:
        return np.ascontiguousarray(part)
    padded = np.zeros(shape, x.dtype)
    padded[:, *inside] = part
    return padded


def _windows(padded: Array, window: Window) -> Array:
    """A view of a padded input as [batch, *positions, *taps, channels]."""
    sample, *steps, channel = padded.strides
    moves = (step * stride for step, stride in zip(steps, window.stride, strict=True))
    taps = (step * dilation for step, dilation in zip(steps, window.dilation, strict=True))
    positions = window._replace(padding=((0, 0),) * len(steps)).positions(padded.shape[1:-1])
    shape = (len(padded), *positions, *window.size, padded.shape[-1])
    return as_strided(padded, shape, (sample, *moves, *taps, channel))


def _patches(padded: Array, window: Window) -> Array:
    """The windows as a matrix, a row for each."""
    windows = np.ascontiguousarray(_windows(padded, window))
    return windows.reshape(-1, math.prod(window.size) * padded.shape[-1])


def _filters(weight: Array) -> Array:
    """The weight as a matrix, a row for each output channel, in the order of `_patches`."""
    return channels_last(weight).reshape(len(weight), -1)
