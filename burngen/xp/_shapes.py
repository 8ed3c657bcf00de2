"""The standard's functions that rearrange, join and pick."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from burngen.backend.lengths import broadcast, is_dynamic, most
from burngen.errors import ArgumentError, IndexingError, ShapeError
from burngen.tensor.checks import Axes, ShapeLike, fixed, integers, many_axes, new_shape, one_axis
from burngen.tensor.nodes import taken
from burngen.tensor.operands import Operand, as_tensor, promoted
from burngen.tensor.ops import arithmetic, indexing, shapes, special
from burngen.tensor.public import public
from burngen.tensor.tensor import Tensor
from burngen.xp._arguments import converting


def along(x: Tensor, axis: int, key: object) -> Tensor:
    return x[(*[slice(None)] * axis, key)]


def broadcast_arrays(*arrays: Operand) -> list[Tensor]:
    """The tensors, stretched to one shape."""
    like = next((x for x in arrays if isinstance(x, Tensor)), None)
    tensors = [as_tensor(x, like) for x in arrays]
    sizes: list[int] = []
    for column in itertools.zip_longest(*(x.shape[::-1] for x in tensors), fillvalue=1):
        if is_dynamic(*column):  # Any of them may turn out to be 1.
            sizes += broadcast(*((n,) for n in column))
        else:
            sizes.append(next((n for n in column if n != 1), 1))
    return [x.broadcast_to(sizes[::-1]) for x in tensors]


def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Tensor:
    """Join along an axis, or with None, join all the elements."""
    if axis is None:
        return shapes.concat([x.flatten() for x in promoted(*arrays)])
    return shapes.concat(arrays, axis)


@converting
def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis."""
    axis = one_axis("unstack", axis, x.shape)
    fixed("unstack", "the axis's size", "the number of results would vary", x.shape[axis])
    return tuple(along(x, axis, at) for at in range(x.shape[axis]))


class _AxisError(ShapeError, IndexError):
    """The standard asks for an IndexError here."""


@converting
def expand_dims(x: Tensor, /, axis: int | Sequence[int] = 0) -> Tensor:
    """Add axes of size 1."""
    try:
        return x.unsqueeze(axis)
    except ShapeError as error:
        raise _AxisError(str(error).replace("unsqueeze", "expand_dims")) from None


@converting
def squeeze(x: Tensor, /, axis: int | Sequence[int]) -> Tensor:
    """Drop axes of size 1."""
    return x.squeeze(axis)


@converting
def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Put the axes in this order."""
    return x.transpose(axes)


@converting
def matrix_transpose(x: Tensor, /) -> Tensor:
    """Exchange the last two axes."""
    return x.mT


@converting
def moveaxis(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """Move axes to new positions. The others keep their order."""
    old, new = (many_axes("moveaxis", axes, x.shape) for axes in (source, destination))
    if len(old) != len(new):
        raise ArgumentError(f"moveaxis: got {len(old)} axes for {len(new)} destinations.")
    order = [axis for axis in range(x.ndim) if axis not in old]
    for position, axis in sorted(zip(new, old, strict=True)):
        order.insert(position, axis)
    return x.transpose(order)


@converting
def reshape(x: Tensor, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in `shape`. Tensors are immutable, so `copy` changes nothing."""
    return x.reshape(shape)


@converting
def repeat(x: Tensor, repeats: int | Operand, /, *, axis: int | None = None) -> Tensor:
    """Repeat each element. A tensor of counts is read, since it decides the shape."""
    if isinstance(repeats, int):
        return x.repeat(repeats, axis)
    x, axis = (x.flatten(), 0) if axis is None else (x, one_axis("repeat", axis, x.shape))
    counts, size = special.values_of("repeat with a tensor of counts", repeats), x.shape[axis]
    fits = counts.dtype.kind in "iu" and counts.shape in ((), (1,), (size,))
    if not fits or (counts < 0).any():
        raise ArgumentError(f"repeat: expected 1 or {size} counts of at least 0, got {counts}.")
    return along(x, axis, np.arange(size).repeat(counts.astype(np.intp)))


@converting
def tile(x: Tensor, repetitions: ShapeLike, /) -> Tensor:
    """Copies of the whole of `x`, so many along each axis."""
    counts = new_shape("tile", repetitions)
    counts, sizes = (1,) * (x.ndim - len(counts)) + counts, (1,) * (len(counts) - x.ndim) + x.shape
    pairs = list(zip(counts, sizes, strict=True))
    spaced = x.reshape([n for size in sizes for n in (1, size)])
    copies = spaced.broadcast_to([n for pair in pairs for n in pair])
    return copies.reshape([count * size for count, size in pairs])


@converting
@public
def roll(x: Tensor, /, shift: int | Sequence[int], *, axis: Axes = None) -> Tensor:
    """Shift along axes, or through all elements. What leaves at the end enters at the start."""
    shifts = integers("roll", shift)
    if axis is None:
        return roll(x.flatten(), sum(shifts), axis=0).reshape(x.shape)
    axes = [one_axis("roll", each, x.shape) for each in integers("roll", axis)]
    if len(shifts) not in (1, len(axes)):
        raise ArgumentError(f"roll: got {len(shifts)} shifts for {len(axes)} axes.")
    for each, count in zip(axes, itertools.cycle(shifts)):
        if is_dynamic(size := x.shape[each], count):  # Slices would blur that the size stays.
            x = taken(x, each, (Tensor.arange(size) - count) % most(size, 1))
        elif size:
            cut = -count % size
            x = shapes.concat([along(x, each, slice(cut, None)), along(x, each, slice(cut))], each)
    return +x


@converting
def take(x: Tensor, indices: Operand, /, *, axis: int | None = None) -> Tensor:
    """The slices at `indices` along an axis, or those elements of all."""
    if (indices := as_tensor(indices, x)).dtype.kind == "b":
        raise IndexingError("take: expected integers, got bool. For a mask, write x[mask].")
    if axis is None:
        return x.flatten()[indices]
    return along(x, one_axis("take", axis, x.shape), indices)


broadcast_to = converting(shapes.broadcast_to)
flip = converting(shapes.flip)
tril = converting(shapes.tril)
triu = converting(shapes.triu)
take_along_axis = converting(indexing.take_along_axis)
stack = shapes.stack
where = arithmetic.where
