"""How quantized values and their scales lie in raw arrays, on either backend."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from burngen.backend import Array
from burngen.backend.protocol import Shape


class Scheme(NamedTuple):
    """What the arrays of a quantized tensor do not say themselves.

    Axes count from the end, so a scheme still holds when JAX stacks or unstacks the arrays.

    Attributes:
        block: The extents of the values that share a scale. The scales have an entry for each
            block along each axis, and the last block may be short. `()` is one scalar for all.
        packed: The axis along which a byte holds two values of 4 bits, the first in its low half.
        odd: Whether the last byte along that axis holds only one.
    """

    block: Shape = ()
    packed: int | None = None
    odd: bool = False

    @property
    def bits(self) -> int:
        return 8 if self.packed is None else 4

    def shape_of(self, values: Array) -> Shape:
        """The shape that `values` stand for."""
        if self.packed is None:
            return tuple(values.shape)
        shape = list(values.shape)
        shape[self.packed] = 2 * shape[self.packed] - self.odd
        return tuple(shape)

    def extents(self, ndim: int) -> Shape:
        """`block`, with an entry for each of `ndim` axes, unless there is one scale."""
        return (1,) * (ndim - len(self.block)) + self.block if self.block else ()

    def permuted(self, order: Shape) -> Scheme:
        """The scheme of the arrays after `transpose(order)`."""
        ndim, extents = len(order), self.extents(len(order))
        packed = None if self.packed is None else order.index(ndim + self.packed) - ndim
        return Scheme(extents and tuple(extents[axis] for axis in order), packed, self.odd)


def block_counts(shape: Shape, block: Shape) -> Shape:
    """The shape of the scales."""
    return block and tuple(-(-size // extent) for size, extent in zip(shape, block, strict=True))


def pack(integers: Array, bits: int, block: Shape) -> tuple[Array, Scheme]:
    """NumPy's int8 `integers` as a tensor holds them. A scalar keeps its whole byte."""
    if bits == 8 or not integers.ndim:
        return integers, Scheme(block)
    # An odd axis wastes half a byte at each end, which would be a third of a 3 x 3 kernel.
    axis = max(range(-integers.ndim, 0), key=lambda at: (-_waste(integers.shape[at]), at))
    odd = bool(integers.shape[axis] % 2)
    packed = np.array(along(integers, axis, slice(0, None, 2)).view(np.uint8), order="C")
    packed &= 15
    along(packed, axis, slice(-1 if odd else None))[...] |= (
        along(integers, axis, slice(1, None, 2)).view(np.uint8) << 4
    )
    return packed, Scheme(block, axis, odd)


def _waste(size: int) -> float:
    return 1 / size if size % 2 else 0


def unpack(values: Array, scheme: Scheme) -> Array:
    """`values` with an int8 for each element."""
    if (axis := scheme.packed) is None:
        return values
    # Widening, then moving each half to the top of its own byte, avoids slow strided writes.
    last = values.swapaxes(axis, -1)
    wide = last.astype("<u2", order="C") if type(last) is np.ndarray else last.astype(np.uint16)
    wide |= wide << 4
    wide <<= 4
    wide &= 0xF0F0
    pairs = wide.view(np.int8)
    pairs >>= 4
    pairs = pairs.swapaxes(axis, -1)
    return along(pairs, axis, slice(-1)) if scheme.odd else pairs


def scaled(floats: Array, scale: Array, block: Shape) -> Array:
    """`floats` times the scale of each one's block. NumPy's `floats` are overwritten."""
    shape = floats.shape
    block = Scheme(block).extents(len(shape))
    if any(size % extent for size, extent in zip(shape, block, strict=False)):
        scale = spread(scale, block, shape)
    elif any(1 < count < size for count, size in zip(scale.shape, shape, strict=False)):
        split = floats.reshape([n for pair in zip(scale.shape, block, strict=True) for n in pair])
        split *= scale.reshape([n for count in scale.shape for n in (count, 1)])
        return split.reshape(shape)
    floats *= scale
    return floats


def spread(scale: Array, block: Shape, shape: Shape) -> Array:
    """The scales, repeated so that they broadcast to `shape`."""
    for axis, extent in enumerate(block, -len(block)):
        if 1 < scale.shape[axis] < shape[axis]:
            scale = along(scale.repeat(extent, axis), axis, slice(shape[axis]))
    return scale


def peaks(floats: Array, block: Shape) -> Array:
    """The largest magnitude in each block of NumPy's `floats`."""
    found = np.abs(floats)
    for axis, extent in enumerate(block):
        if extent > 1:
            parts = np.split(found, [found.shape[axis] // extent * extent], axis)
            counts = (*found.shape[:axis], -1, extent, *found.shape[axis + 1 :])
            whole = [parts[0].reshape(counts).max(axis + 1)] if parts[0].size else []
            short = [parts[1].max(axis, keepdims=True)] if parts[1].size else []
            found = np.concatenate(whole + short, axis)
    return found


def slab(shape: Shape, axis: int, size: int, unit: int) -> int:
    """How far along `axis` about `size` elements reach, as a multiple of `unit`."""
    return unit * max(size * shape[axis] // max(math.prod(shape) * unit, 1), 1)


def along(array: Array, axis: int, part: slice) -> Array:
    """`array`, sliced along one axis."""
    return array[(*[slice(None)] * (axis % array.ndim), part)]
