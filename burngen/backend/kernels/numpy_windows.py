"""Convolution and pooling on NumPy.

A convolution copies the windows of one block of the input into a matrix and leaves the arithmetic
to BLAS. Python loops only over blocks and over the taps of the window.

The copy is quick if it runs along a long axis, so a block is arranged in one of two ways. A large
convolution with one group puts the channels last, `[batch, ..., channels]`, and returns them so.
Any other puts the batch last, `[channels, ..., batch]`, which serves even small images.

With a group for each of many channels, BLAS has too little to do to repay the copy. Such a
depthwise convolution puts the channels last, and `einsum` reads the windows where they lie.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from burngen.backend.kernels import sums
from burngen.backend.kernels.layout import channels_first, channels_last, is_channels_last
from burngen.backend.kernels.window import Window
from burngen.backend.protocol import Array, Shape

_SCRATCH = 1 << 19
"""Elements in one block's matrix of windows, and twice as many with the batch last."""
_MANY_POSITIONS, _MANY_CHANNELS = 700, 16
"""The least sizes at which it pays to put the channels last."""
_LARGE_IMAGE = 512
"""An image with this many output positions keeps BLAS busy without the rest of its batch."""
_FEW_SAMPLES = 4
"""Such a batch is too short an axis to copy along, so images of a quarter that size go alone."""
_SHORTEST_LANE, _LANE = 64, 1 << 11
"""Elements in the inner loop of a depthwise convolution, at least and at most."""
_TERMS = 512
"""How many terms `einsum` may add at a time. It adds them one after another, and so drifts."""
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
        target = layout.arranged(out[block.place])
        if layout.is_depthwise:
            block.depthwise(x, filters, target)
        elif layout.channels_last or target.shape[-1] == 1:  # The matrices are a view of `out`.
            np.matmul(filters, block.patches(x), out=block.matrices(target))
        else:
            target[...] = (filters @ block.patches(x)).reshape(target.shape)
    return out


def conv_input_grad(grad: Array, weight: Array, shape: Shape, window: Window, groups: int) -> Array:
    """The transpose of `conv` in its input, which had this shape."""
    layout = _layout(grad, grad.shape[2:], shape[1], window, groups)
    if layout.channels_last and max(window.stride) == 1:
        # It is then a convolution itself, with the kernel turned around.
        axes = zip(window.span, window.padding, strict=True)
        padding = tuple((span - 1 - before, span - 1 - after) for span, (before, after) in axes)
        turned = np.flip(weight, tuple(range(2, weight.ndim)))
        turned = turned if layout.is_depthwise else turned.swapaxes(0, 1)
        return conv(grad, turned, window._replace(padding=padding), groups)
    out, filters = layout.new(np.zeros, shape, grad.dtype), layout.filters(weight)
    taps = [
        (..., *tap, slice(None)) if layout.channels_last else (slice(None), *tap)
        for tap in np.ndindex(window.size)
    ]
    for block in _blocks(shape, grad.shape[2:], window, layout):
        target = layout.arranged(out[block.samples])
        padded = block.zeros(target)
        windows = block.windows(padded)
        if layout.is_depthwise:
            outputs = np.ascontiguousarray(layout.arranged(grad[block.place]))
            for tap in taps:
                windows[tap] += outputs * filters[tap]
        else:
            # One output per group makes an outer product, for which matmul would not use BLAS.
            product = np.multiply if filters.shape[1] == 1 else np.matmul
            patches = np.empty(windows.shape, grad.dtype)
            product(filters.mT, block.outputs(grad), out=block.matrices(patches))
            for tap in taps:
                windows[tap] += patches[tap]
        if block.rows.start:  # A band reads some rows that the band before it read too.
            target[:, *block.kept] += padded[:, *block.inside]
        else:
            target[:, *block.kept] = padded[:, *block.inside]
    return out


def conv_weight_grad(grad: Array, x: Array, window: Window, groups: int) -> Array:
    """The transpose of `conv` in its weight."""
    layout = _layout(x, grad.shape[2:], grad.shape[1], window, groups)
    out = layout.new(np.zeros, (grad.shape[1], x.shape[1] // groups, *window.size), x.dtype)
    for count, block in enumerate(_blocks(x.shape, grad.shape[2:], window, layout)):
        if count == _MANY_BLOCKS:
            out = out.astype(np.float64)  # From here on, float32 would drift.
        if layout.is_depthwise:
            out[:, 0] += np.moveaxis(block.depthwise_weight_grad(grad, x), -1, 0)
        else:
            total = layout.filters(out)
            total += sums.product(block.outputs(grad), block.patches(x).mT)
    return np.ascontiguousarray(out, x.dtype)


class _Layout(NamedTuple):
    """Whether a convolution puts the channels last, or else the batch."""

    channels_last: bool
    groups: int
    is_depthwise: bool
    scratch: int
    """Elements in one block."""

    def arranged(self, x: Array) -> Array:
        """A view of `[batch, channels, ...]` with its axes in this order."""
        return channels_last(x) if self.channels_last else _batch_last(x)

    def new(self, make: Callable[..., Array], shape: Shape, dtype: DTypeLike) -> Array:
        """`make(shape, dtype)`, with the channels where results have them in memory."""
        if self.channels_last:
            return channels_first(make((shape[0], *shape[2:], shape[1]), dtype))
        return make(shape, dtype)

    def filters(self, weight: Array) -> Array:
        """One matrix per group, a row for each output channel. Of what `new` gave, it is a view.

        A depthwise weight becomes `[*taps, channels]` instead.
        """
        if self.is_depthwise:
            return np.ascontiguousarray(channels_last(weight.swapaxes(0, 1))[0])
        ordered = channels_last(weight) if self.channels_last else weight
        return ordered.reshape(self.groups, len(weight) // self.groups, -1)


def _layout(source: Array, positions: Shape, channels: int, window: Window, groups: int) -> _Layout:
    """The quicker way to compute `channels` at each sample's `positions` from `source`."""
    is_depthwise = groups == channels == source.shape[1] and channels >= _MANY_CHANNELS
    if is_depthwise and channels * _joined(positions[-1], channels, window) >= _SHORTEST_LANE:
        return _Layout(channels_last=True, groups=groups, is_depthwise=True, scratch=_SCRATCH)
    is_large = len(source) * math.prod(positions) >= _MANY_POSITIONS and channels >= _MANY_CHANNELS
    # Windows of one element need no copy in either layout, so they keep the one that they find.
    gains = math.prod(window.size) > 1 or is_channels_last(source)
    is_last = groups == 1 and is_large and gains
    return _Layout(is_last, groups, is_depthwise=False, scratch=_SCRATCH * (1 if is_last else 2))


def _joined(width: int, channels: int, window: Window) -> int:
    """How many neighbours in a row of `width` outputs a depthwise convolution takes at once."""
    most = max(_LANE // channels, 1) if window.stride[-1] == 1 else 1
    return next(n for n in range(most, 0, -1) if width % n == 0)


class _Block(NamedTuple):
    """Some output rows of some samples."""

    layout: _Layout
    samples: slice
    rows: slice
    positions: Shape
    """The spatial shape of these rows."""
    window: Window
    spatial: Shape
    """That of what these rows read, with the padding."""
    inside: list[slice]
    """The part of that which is not padding."""
    kept: list[slice]
    """Where that part lies in the input."""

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
        return self.matrices(np.ascontiguousarray(self.windows(self.padded(x))))

    def padded(self, x: Array) -> Array:
        """What this block reads of `x`: arranged, contiguous and with its zeros around it."""
        x = self.layout.arranged(x[self.samples])[:, *self.kept]
        if x.shape[1:-1] == self.spatial:
            return np.ascontiguousarray(x)
        padded = self.zeros(x)
        padded[:, *self.inside] = x
        return padded

    def zeros(self, x: Array) -> Array:
        """Zeros in the shape of what this block reads of the arranged samples `x`."""
        return np.zeros((len(x), *self.spatial, x.shape[-1]), x.dtype)

    def windows(self, padded: Array) -> Array:
        """A view as [batch, *positions, *taps, channels], or with all four the other way round."""
        (first, *steps, last), window = padded.strides, self.window
        taps = window.size, map(operator.mul, steps, window.dilation)
        moves = self.positions, map(operator.mul, steps, window.stride)
        outer, inner = (moves, taps) if self.layout.channels_last else (taps, moves)
        shape = (len(padded), *outer[0], *inner[0], padded.shape[-1])
        return np.ndarray(shape, padded.dtype, padded, 0, (first, *outer[1], *inner[1], last))

    def depthwise(self, x: Array, filters: Array, target: Array) -> None:
        """Write the result into `target`, which is this block of the arranged output."""
        lanes, taps = self._lanes(x)
        filters = np.tile(filters, lanes.shape[-1] // filters.shape[-1])
        target = target.reshape(*lanes.shape[: target.ndim - 1], -1)
        np.einsum(f"...{taps}c,{taps}c->...c", lanes, filters, out=target)

    def depthwise_weight_grad(self, grad: Array, x: Array) -> Array:
        """This block's share, as `[*taps, channels]`."""
        lanes, taps = self._lanes(x)
        grad = np.ascontiguousarray(channels_last(grad[self.place]))
        grad, places = grad.reshape(*lanes.shape[: x.ndim - 1], -1), "bpqr"[: x.ndim - 1]
        axis = np.argmax(grad.shape[:-1])
        shares = np.zeros(lanes.shape[x.ndim - 1 :], np.float64)
        for part in _even_parts(grad.shape[axis], _TERMS * grad.shape[axis] // grad[..., 0].size):
            at = (slice(None),) * axis + (part,)
            shares += np.einsum(f"{places}{taps}c,{places}c->{taps}c", lanes[at], grad[at])
        return shares.reshape(*self.window.size, -1, x.shape[1]).sum(-2)

    def _lanes(self, x: Array) -> tuple[Array, str]:
        """The windows, with neighbouring positions joined into a longer last axis for `einsum`.

        It comes with a letter for each axis of taps.
        """
        padded, axis = self.padded(x), len(self.positions)
        joined = _joined(self.positions[-1], x.shape[1], self.window)
        firsts = self.windows(padded)[(slice(None),) * axis + (slice(None, None, joined),)]
        shape = (*firsts.shape[:-1], joined * x.shape[1])
        return np.ndarray(shape, padded.dtype, padded, 0, firsts.strides), "ijk"[:axis]


@functools.lru_cache(256)
def _blocks(shape: Shape, positions: Shape, window: Window, layout: _Layout) -> list[_Block]:
    """Cut the output for an input of `shape` into runs of samples, or a large one into bands."""
    batch, (height, *rest), places = shape[0], positions, math.prod(positions)
    size = places * shape[1] * (1 if layout.is_depthwise else math.prod(window.size))
    is_large = places * (4 if batch <= _FEW_SAMPLES else 1) >= _LARGE_IMAGE
    runs = _even_parts(
        batch, 1 if is_large and not layout.channels_last else layout.scratch // size
    )
    (before, _), stride = window.padding[0], window.stride[0]
    blocks = []
    for rows in _even_parts(height, layout.scratch * height // size):
        band = window
        if (count := rows.stop - rows.start) < height:  # Its padding crops the input to these rows.
            end = (rows.stop - 1) * stride + window.span[0] - before
            sides = (before - rows.start * stride, end - shape[2])
            band = window._replace(padding=(sides, *window.padding[1:]))
        reach = band.padded(shape[2:]), *_overlap(band, shape[2:])
        blocks += [_Block(layout, run, rows, (count, *rest), window, *reach) for run in runs]
    return blocks


def _overlap(window: Window, spatial: Shape) -> tuple[list[slice], list[slice]]:
    """Where the padded and the unpadded array hold the same elements, as an index of each."""
    inside, kept = [], []
    for n, (before, after) in zip(spatial, window.padding, strict=True):
        count = max(n + min(before, 0) + min(after, 0), 0)
        inside.append(slice(max(before, 0), max(before, 0) + count))
        kept.append(slice(max(-before, 0), max(-before, 0) + count))
    return inside, kept


def _even_parts(length: int, most: int) -> list[slice]:
    """The fewest slices of similar size that cover `length`, each of at most `most`, or of 1."""
    count = math.ceil(length / max(most, 1))
    return [slice(at * length // count, (at + 1) * length // count) for at in range(count)]


def _batch_last(x: Array) -> Array:
    return x.transpose(*range(1, x.ndim), 0)


def max_pool(x: Array, window: Window) -> Array:
    """The largest element of each window. Padding never wins."""
    return _pool(np.maximum, x, window)


def max_pool_grad(grad: Array, out: Array, x: Array, window: Window) -> Array:
    """Give each window's gradient to the first of its largest elements. A nan is the largest."""
    # Each pass runs along the axis that is last in memory, so that must be the channels. A few
    # samples at a time stay in the cache. In the usual layout, any run of planes will do for one.
    result = np.empty_like(x, order="K" if is_channels_last(x) else "C")
    arrays = [result, grad, out, x]
    if not is_channels_last(x):
        planes = math.gcd(len(x) * x.shape[1], 64)
        arrays = [array.reshape(-1, planes, *array.shape[2:]) for array in arrays]
    target, *arrays = map(channels_last, arrays)
    for part in _even_parts(len(target), _CACHED // math.prod(target.shape[1:])):
        grads, largest, inputs = (np.ascontiguousarray(array[part]) for array in arrays)
        target[part] = _shares(grads, largest, inputs, window)
    return result


def _shares(grad: Array, out: Array, x: Array, window: Window) -> Array:
    """`max_pool_grad` for arrays whose channels are the last axis."""
    result, unclaimed = np.zeros_like(x), np.ones(out.shape, bool)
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
    return result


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
