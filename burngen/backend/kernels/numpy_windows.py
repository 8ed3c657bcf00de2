"""Convolution and pooling on NumPy.

A convolution copies the windows of one block of the input into a matrix and leaves the arithmetic
to BLAS. Python loops only over blocks and over the taps of the window.

The copy is quick if it runs along a long axis, so a block is arranged in one of two ways. A large
convolution with one group puts the channels last, `[batch, ..., channels]`, and returns them so.
Any other puts the batch last, `[channels, ..., batch]`, which serves even small images.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from burngen.backend.kernels import sums
from burngen.backend.kernels.layout import channels_first, channels_last, is_channels_last
from burngen.backend.kernels.window import Window
from burngen.backend.protocol import Shape

Array = np.ndarray[Any, Any]

_SCRATCH = 1 << 19
"""Elements in one block's matrix of windows, and twice as many with the batch last."""
_MANY_POSITIONS, _MANY_CHANNELS = 700, 16
"""The least sizes at which it pays to put the channels last."""
_LARGE_IMAGE = 512
"""An image with this many output positions keeps BLAS busy without the rest of its batch."""
_MANY_BLOCKS = 256
"""How many blocks of a weight's gradient are added up before the total moves to float64."""
_CACHED = 1 << 17
"""Elements in one pass of max pooling's gradient, so that they stay in the cache."""


def conv(x: Array, weight: Array, window: Window, groups: int) -> Array:
    """Correlate `x` [batch, in, ...] with `weight` [out, in / groups, ...]."""
    positions = window.positions(x.shape[2:])
    layout = _layout(x, positions, len(weight), window, groups)
    out = layout.new(np.empty, (len(x), len(weight), *positions), x.dtype)
    filters = layout.filters(weight)
    for block in _blocks(x.shape, positions, window, layout):
        target, patches = layout.arranged(out[block.place]), block.patches(x)
        if layout.channels_last or target.shape[-1] == 1:  # Then the matrices are a view of `out`.
            np.matmul(filters, patches, out=block.matrices(target))
        else:
            target[...] = (filters @ patches).reshape(target.shape)
    return out


def conv_input_grad(grad: Array, weight: Array, shape: Shape, window: Window, groups: int) -> Array:
    """The transpose of `conv` in its input, which had this shape."""
    layout = _layout(grad, grad.shape[2:], shape[1], window, groups)
    if layout.channels_last and max(window.stride) == 1:
        # It is then a convolution itself, with the kernel turned around.
        axes = zip(window.span, window.padding, strict=True)
        padding = tuple((span - 1 - before, span - 1 - after) for span, (before, after) in axes)
        turned = np.flip(weight, tuple(range(2, weight.ndim))).swapaxes(0, 1)
        return conv(grad, turned, window._replace(padding=padding), 1)
    out, filters = layout.new(np.zeros, shape, grad.dtype), layout.filters(weight).mT
    # One output per group makes an outer product, for which matmul would not use BLAS.
    product = np.multiply if filters.shape[2] == 1 else np.matmul
    taps = [
        (..., *tap, slice(None)) if layout.channels_last else (slice(None), *tap)
        for tap in np.ndindex(window.size)
    ]
    for block in _blocks(shape, grad.shape[2:], window, layout):
        target = layout.arranged(out[block.samples])
        padded = _padded_zeros(target, block.window)
        windows = block.windows(padded)
        patches = np.empty(windows.shape, grad.dtype)
        product(filters, block.outputs(grad), out=block.matrices(patches))
        for tap in taps:
            windows[tap] += patches[tap]
        inside, kept = block.window.overlap(shape[2:])
        if block.rows.start:  # A band reads some rows that the band before it read too.
            target[:, *kept] += padded[:, *inside]
        else:
            target[:, *kept] = padded[:, *inside]
    return out


def conv_weight_grad(grad: Array, x: Array, window: Window, groups: int) -> Array:
    """The transpose of `conv` in its weight."""
    layout = _layout(x, grad.shape[2:], grad.shape[1], window, groups)
    out = layout.new(np.zeros, (grad.shape[1], x.shape[1] // groups, *window.size), x.dtype)
    for count, block in enumerate(_blocks(x.shape, grad.shape[2:], window, layout)):
        if count == _MANY_BLOCKS:
            out = out.astype(np.float64)  # From here on, float32 would drift.
        total = layout.filters(out)
        total += sums.product(block.outputs(grad), block.patches(x).mT)
    return np.ascontiguousarray(out, x.dtype)


class _Layout(NamedTuple):
    """Whether a convolution puts the channels last, or else the batch."""

    channels_last: bool
    groups: int

    def arranged(self, x: Array) -> Array:
        """A view of `[batch, channels, ...]` with its axes in this order."""
        return channels_last(x) if self.channels_last else _batch_last(x)

    def new(self, make: Callable[..., Array], shape: Shape, dtype: np.dtype[Any]) -> Array:
        """`make(shape, dtype)`, with the channels where results have them in memory."""
        if self.channels_last:
            return channels_first(make((shape[0], *shape[2:], shape[1]), dtype))
        return make(shape, dtype)

    def filters(self, weight: Array) -> Array:
        """One matrix per group, a row for each output channel. Of what `new` gave, it is a view."""
        ordered = channels_last(weight) if self.channels_last else weight
        return ordered.reshape(self.groups, len(weight) // self.groups, -1)


def _layout(source: Array, positions: Shape, channels: int, window: Window, groups: int) -> _Layout:
    """The quicker way to compute `channels` at each sample's `positions` from `source`."""
    is_large = len(source) * math.prod(positions) >= _MANY_POSITIONS and channels >= _MANY_CHANNELS
    # Windows of one element need no copy in either layout, so they keep the one that they find.
    gains = math.prod(window.size) > 1 or is_channels_last(source)
    return _Layout(groups == 1 and is_large and gains, groups)


class _Block(NamedTuple):
    """Some output rows of some samples."""

    layout: _Layout
    samples: slice
    rows: slice
    positions: Shape
    """The spatial shape of these rows."""
    window: Window
    """Its padding crops the input to what these rows read."""

    @property
    def place(self) -> tuple[slice, ...]:
        return self.samples, slice(None), self.rows

    def matrices(self, arranged: Array) -> Array:
        """Arranged outputs or windows as one matrix per group, a column for each position."""
        count = (self.samples.stop - self.samples.start) * math.prod(self.positions)
        if self.layout.channels_last:
            return arranged.reshape(1, count, -1).mT
        return arranged.reshape(self.layout.groups, -1, count)

    def outputs(self, y: Array) -> Array:
        """This block of `y`, which is shaped as the output, as matrices."""
        part = self.layout.arranged(y[self.place])
        return self.matrices(part if self.layout.channels_last else np.ascontiguousarray(part))

    def patches(self, x: Array) -> Array:
        """The windows that this block reads of `x`, as matrices."""
        padded = _padded(self.layout.arranged(x[self.samples]), self.window)
        return self.matrices(np.ascontiguousarray(self.windows(padded)))

    def windows(self, padded: Array) -> Array:
        """A view as [batch, *positions, *taps, channels], or with all four the other way round."""
        (first, *steps, last), window = padded.strides, self.window
        taps = window.size, map(operator.mul, steps, window.dilation)
        moves = self.positions, map(operator.mul, steps, window.stride)
        outer, inner = (moves, taps) if self.layout.channels_last else (taps, moves)
        shape = (len(padded), *outer[0], *inner[0], padded.shape[-1])
        return as_strided(padded, shape, (first, *outer[1], *inner[1], last))


def _blocks(shape: Shape, positions: Shape, window: Window, layout: _Layout) -> Iterator[_Block]:
    """Cut the output for an input of `shape` into runs of samples, or a large one into bands."""
    batch, (height, *rest) = shape[0], positions
    size = math.prod(positions) * math.prod(window.size) * shape[1]
    scratch = _SCRATCH if layout.channels_last else 2 * _SCRATCH
    is_alone = not layout.channels_last and math.prod(positions) >= _LARGE_IMAGE
    runs = _even_parts(batch, 1 if is_alone else scratch // size)
    (before, _), stride = window.padding[0], window.stride[0]
    for rows in _even_parts(height, scratch * height // size):
        band = window
        if (count := rows.stop - rows.start) < height:
            end = (rows.stop - 1) * stride + window.span[0] - before
            sides = (before - rows.start * stride, end - shape[2])
            band = window._replace(padding=(sides, *window.padding[1:]))
        for samples in runs:
            yield _Block(layout, samples, rows, (count, *rest), band)


def _even_parts(length: int, most: int) -> list[slice]:
    """The fewest slices of similar size that cover `length`, each of at most `most`, or of 1."""
    count = math.ceil(length / max(most, 1))
    return [slice(at * length // count, (at + 1) * length // count) for at in range(count)]


def _batch_last(x: Array) -> Array:
    return x.transpose(*range(1, x.ndim), 0)


def _padded_zeros(x: Array, window: Window) -> Array:
    """Zeros in the shape of an arranged `x` after padding."""
    return np.zeros((len(x), *window.padded(x.shape[1:-1]), x.shape[-1]), x.dtype)


def _padded(x: Array, window: Window) -> Array:
    """An arranged `x`, contiguous and with its zeros around it."""
    if not any(before or after for before, after in window.padding):
        return np.ascontiguousarray(x)
    inside, kept = window.overlap(x.shape[1:-1])
    if max(map(max, window.padding)) <= 0:  # It only crops, as a band's may.
        return np.ascontiguousarray(x[:, *kept])
    padded = _padded_zeros(x, window)
    padded[:, *inside] = x[:, *kept]
    return padded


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


def sum_pool_grad(grad: Array, shape: Shape, window: Window) -> Array:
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


def _taps(spatial: Shape, window: Window) -> Iterator[tuple[tuple[slice, ...], ...]]:
    """`_axis_taps` for all axes at once, in row-major order."""
    sizes = enumerate(zip(spatial, window.positions(spatial), strict=True))
    axes = [_axis_taps(length, count, window, axis) for axis, (length, count) in sizes]
    return (tuple(zip(*tap, strict=True)) for tap in itertools.product(*axes))
