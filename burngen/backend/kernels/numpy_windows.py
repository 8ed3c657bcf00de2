"""Convolution and pooling on NumPy.

A convolution copies the windows of one block of the input into a matrix and leaves the arithmetic
to BLAS. Within a block the batch axis goes last, so that small images are still copied in long
runs. Python loops only over blocks and over the taps of the window. Convolutions with many
positions and one group go to `numpy_channels_last`.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from burngen.backend.kernels import numpy_channels_last as large
from burngen.backend.kernels import sums
from burngen.backend.kernels.layout import channels_first, channels_last, is_channels_last
from burngen.backend.kernels.window import Window

Array = np.ndarray[Any, Any]

# Elements in one block's matrix of windows: this bounds the scratch memory.
_SCRATCH = 1 << 20
# An image with this many output positions keeps BLAS busy without the rest of its batch.
_LARGE_IMAGE = 512
# Past this many large images, a weight's gradient is summed in float64.
_MANY_SAMPLES = 256
# Elements in one pass of max pooling's gradient, so that they stay in the cache.
_CACHED = 1 << 17


def conv(x: Array, weight: Array, window: Window, groups: int) -> Array:
    """Correlate `x` [batch, in, ...] with `weight` [out, in / groups, ...]."""
    positions = window.positions(x.shape[2:])
    if groups == 1 and large.suits(x, math.prod(positions), len(weight), window):
        return large.conv(x, weight, window)
    out = np.empty((len(x), len(weight), *positions), x.dtype)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    for samples, bands in _blocks(x.shape, window):
        windows = _windows(_padded(_batch_last(x[samples]), window), window, positions)
        for rows in bands:
            target = _batch_last(out[samples, :, rows])
            patches = _patches(windows, rows, groups)
            if target.shape[-1] == 1:
                np.matmul(filters, patches, out=target.reshape(*filters.shape[:2], -1))
            else:
                target[...] = (filters @ patches).reshape(target.shape)
    return out


def conv_input_grad(
    grad: Array, weight: Array, shape: tuple[int, ...], window: Window, groups: int
) -> Array:
    """The transpose of `conv` in its input, which had this shape."""
    positions = grad.shape[2:]
    if groups == 1 and large.suits(grad, math.prod(positions), shape[1], window):
        return large.conv_input_grad(grad, weight, shape, window)
    out = np.zeros(shape, grad.dtype)
    filters = weight.reshape(groups, len(weight) // groups, -1).swapaxes(1, 2)
    # One output per group makes an outer product, for which matmul would not use BLAS.
    product = np.multiply if filters.shape[2] == 1 else np.matmul
    inside, kept = window.overlap(shape[2:])
    for samples, bands in _blocks(shape, window):
        target = _batch_last(out[samples])
        padded = np.zeros((shape[1], *window.padded(shape[2:]), target.shape[-1]), grad.dtype)
        windows = _windows(padded, window, positions)
        for rows in bands:
            band = _band(windows, rows)
            patches = product(filters, _grouped(grad[samples, :, rows], groups))
            patches = patches.reshape(band.shape)
            for tap in np.ndindex(window.size):
                band[:, *tap] += patches[:, *tap]
        target[:, *kept] = padded[:, *inside]
    return out


def conv_weight_grad(grad: Array, x: Array, window: Window, groups: int) -> Array:
    """The transpose of `conv` in its weight."""
    if groups == 1 and large.suits(x, math.prod(grad.shape[2:]), grad.shape[1], window):
        return large.conv_weight_grad(grad, x, window)
    depth = x.shape[1] // groups
    out = np.zeros((groups, grad.shape[1] // groups, depth * math.prod(window.size)), x.dtype)
    if len(x) > _MANY_SAMPLES and math.prod(grad.shape[2:]) >= _LARGE_IMAGE:
        out = out.astype(np.float64)  # Each sample adds a term, and float32 would drift.
    for samples, bands in _blocks(x.shape, window):
        windows = _windows(_padded(_batch_last(x[samples]), window), window, grad.shape[2:])
        for rows in bands:
            patches = _patches(windows, rows, groups)
            out += sums.product(_grouped(grad[samples, :, rows], groups), patches.swapaxes(1, 2))
    return out.astype(x.dtype, copy=False).reshape(grad.shape[1], depth, *window.size)


def max_pool(x: Array, window: Window) -> Array:
    """The largest element of each window. Padding never wins."""
    return _pool(np.maximum, x, window)


def max_pool_grad(grad: Array, out: Array, x: Array, window: Window) -> Array:
    """Give each window's gradient to the first of its largest elements. A nan is the largest."""
    # Each pass runs along the axis that is last in memory, so that must be the channels or the
    # batch. With the channels last, a few samples at a time stay in the cache.
    if not is_channels_last(x):
        x, out, grad = (np.ascontiguousarray(_batch_last(a)) for a in (x, out, grad))
        result = np.zeros_like(x)
        _share_among_winners(result, grad, out, x, window)
        return np.ascontiguousarray(np.moveaxis(result, -1, 0))
    x, out, grad = map(channels_last, (x, out, grad))
    result, step = np.zeros(x.shape, x.dtype), max(1, _CACHED // math.prod(x.shape[1:]))
    for start in range(0, len(x), step):
        part = slice(start, start + step)
        grads, largest, inputs = (np.ascontiguousarray(a[part]) for a in (grad, out, x))
        _share_among_winners(result[part], grads, largest, inputs, window)
    return channels_first(result)


def _share_among_winners(result: Array, grad: Array, out: Array, x: Array, window: Window) -> None:
    """`max_pool_grad` for arrays whose spatial axes lie between the first and the last."""
    unclaimed = np.ones(out.shape, bool)
    has_nan, is_finite = np.isnan(out).any(), np.isfinite(grad).all()
    overlaps = any(span > stride for span, stride in zip(window.span, window.stride, strict=True))
    for source, target in _taps(x.shape[1:-1], window):
        wins = x[:, *source] == out[:, *target]
        if has_nan:
            wins |= np.isnan(x[:, *source])
        wins &= unclaimed[:, *target]
        unclaimed[:, *target] ^= wins
        share = grad[:, *target]
        share = wins.astype(share.dtype) * share if is_finite else np.where(wins, share, 0)
        if overlaps:
            result[:, *source] += share
        else:
            result[:, *source] = share


def sum_pool(x: Array, window: Window) -> Array:
    """The sum of each window."""
    return _pool(np.add, x, window)


def sum_pool_grad(grad: Array, shape: tuple[int, ...], window: Window) -> Array:
    """The transpose of `sum_pool`, whose input had this shape."""
    result = np.zeros_like(grad, shape=shape, order="K" if is_channels_last(grad) else "C")
    for source, target in _taps(shape[2:], window):
        result[:, :, *source] += grad[:, :, *target]
    return result


def _pool(combine: np.ufunc, x: Array, window: Window) -> Array:
    """Reduce one axis at a time, which takes h + w passes for an h by w window."""
    for axis, count in enumerate(window.positions(x.shape[2:])):
        lead = (slice(None),) * (axis + 2)
        taps = _axis_taps(x.shape[axis + 2], count, window, axis)
        whole = [x[*lead, source] for source, target in taps if target == slice(0, count)]
        partial = [tap for tap in taps if tap[1] != slice(0, count)]
        if len(whole) > 1:
            out = combine(whole[0], whole[1])
        elif whole:
            out = whole[0].copy("K")
        else:
            shape = (*x.shape[: axis + 2], count, *x.shape[axis + 3 :])
            out = np.full_like(x, 0 if combine is np.add else -np.inf, shape=shape)
        for part in whole[2:]:
            combine(out, part, out=out)
        for source, target in partial:
            combine(out[*lead, target], x[*lead, source], out=out[*lead, target])
        x = out
    return x


def _axis_taps(length: int, count: int, window: Window, axis: int) -> list[tuple[slice, slice]]:
    """For each tap along one axis: the inputs that it reads, and the outputs that they feed."""
    stride, taps = window.stride[axis], []
    for tap in range(window.size[axis]):
        offset = tap * window.dilation[axis] - window.padding[axis][0]
        first, last = max(0, -(offset // stride)), min(count - 1, (length - 1 - offset) // stride)
        if first <= last:
            source = slice(first * stride + offset, last * stride + offset + 1, stride)
            taps.append((source, slice(first, last + 1)))
    return taps


def _taps(spatial: tuple[int, ...], window: Window) -> Iterator[tuple[tuple[slice, ...], ...]]:
    """`_axis_taps` for all axes at once, in row-major order."""
    sizes = enumerate(zip(spatial, window.positions(spatial), strict=True))
    axes = [_axis_taps(length, count, window, axis) for axis, (length, count) in sizes]
    return (tuple(zip(*tap, strict=True)) for tap in itertools.product(*axes))


def _blocks(shape: tuple[int, ...], window: Window) -> Iterator[tuple[slice, list[slice]]]:
    """Cut the work into runs of samples, and each run into bands of output rows."""
    height, *rest = window.positions(shape[2:])
    row = shape[1] * math.prod(window.size) * math.prod(rest)
    large = height * math.prod(rest) >= _LARGE_IMAGE
    samples = 1 if large else max(1, _SCRATCH // (row * height))
    rows = math.ceil(height / math.ceil(row * height / _SCRATCH))
    bands = [slice(start, start + rows) for start in range(0, height, rows)]
    return ((slice(start, start + samples), bands) for start in range(0, shape[0], samples))


def _batch_last(x: Array) -> Array:
    return x.transpose(*range(1, x.ndim), 0)


def _grouped(x: Array, groups: int) -> Array:
    """[batch, channels, ...] as one matrix per group, a row for each channel."""
    return np.ascontiguousarray(_batch_last(x)).reshape(groups, x.shape[1] // groups, -1)


def _padded(x: Array, window: Window) -> Array:
    """[channels, ..., batch], contiguous and with its zeros around it."""
    if not any(before or after for before, after in window.padding):
        return np.ascontiguousarray(x)
    inside, kept = window.overlap(x.shape[1:-1])
    padded = np.zeros((len(x), *window.padded(x.shape[1:-1]), x.shape[-1]), x.dtype)
    padded[:, *inside] = x[:, *kept]
    return padded


def _windows(padded: Array, window: Window, positions: tuple[int, ...]) -> Array:
    """A view of [channels, ..., batch] as [channels, *taps, *positions, batch]."""
    channel, *steps, sample = padded.strides
    taps = (step * dilation for step, dilation in zip(steps, window.dilation, strict=True))
    moves = (step * stride for step, stride in zip(steps, window.stride, strict=True))
    shape = (len(padded), *window.size, *positions, padded.shape[-1])
    return as_strided(padded, shape, (channel, *taps, *moves, sample))


def _band(windows: Array, rows: slice) -> Array:
    """The windows of some output rows."""
    return windows[(slice(None),) * (windows.ndim // 2) + (rows,)]


def _patches(windows: Array, rows: slice, groups: int) -> Array:
    """The windows of some output rows as one matrix per group, a column for each window."""
    band = np.ascontiguousarray(_band(windows, rows))
    return band.reshape(groups, -1, math.prod(band.shape[band.ndim // 2 :]))
