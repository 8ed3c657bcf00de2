"""Indexing in an export's core operations: slices, and integers along one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from burngen.backend import Array
from burngen.backend.lengths import (
    at_least,
    broadcast,
    equal,
    from_front,
    is_dynamic,
    least,
    most,
    replaced,
)
from burngen.backend.protocol import Shape
from burngen.backend.recording import refuse
from burngen.tensor.dtypes import INT32
from burngen.tensor.nodes import emit, is_open, same, taken
from burngen.tensor.operation import convert_dtype
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.ops.shapes import concat, stretched
from burngen.tensor.tensor import Tensor, wrap


def _slice(x: Tensor, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
    if is_dynamic(step):  # The targets take a step as a setting, which is fixed.
        return taken(x, axis, Tensor.arange(start, stop, step))
    if equal(start, 0) and equal(stop, x.shape[axis]) and step == 1:
        return x
    shape = replaced(x.shape, axis, (stop - start + step - 1) // step)
    return emit("slice", x.dtype, shape, x=x, axis=axis, start=start, stop=stop, step=step)


def as_int32(index: Tensor) -> Tensor:
    """An index that has been checked, and therefore fits int32."""
    return index if index.dtype == INT32 else convert_dtype(index, dtype=INT32)


def _sliced(x: Tensor, axis: int, entry: slice) -> Tensor:
    """`_slice` for a slice as Python means it, which may run backwards or beyond the ends."""
    size, step = x.shape[axis], 1 if entry.step is None else entry.step
    ends = [entry.start, entry.stop]
    if not (at_least(step, 0) or at_least(0, step)):
        refuse(f"A slice's step `{step}` may have either sign. Write one that cannot.")
    if not at_least(step, 0):
        x, step, ends = x.flip(axis), -step, [None if at is None else -1 - at for at in ends]
    return _slice(x, axis, *bounds(ends, size), step)


def bounds(ends: Sequence[int | None], size: int) -> tuple[int, int]:
    """A forward slice's start and stop, counted from the front and kept within `size`."""
    start, stop = (
        end if at is None else least(most(from_front(at, size), 0), size)
        for at, end in zip(ends, (0, size), strict=True)
    )
    return start, most(start, stop)


def indexed(x: Tensor, *, key: tuple[Any, ...]) -> Tensor:
    """`x[key]`, for a checked key."""
    used = sum(entry is not None and entry is not Ellipsis for entry in key)
    gap = next((at + 1 for at, entry in enumerate(key) if entry is Ellipsis), len(key))
    out, axis = x, 0
    shape: list[int] = []
    indices: dict[int, Tensor] = {}
    spots = []
    for spot, entry in enumerate([*key[:gap], *[slice(None)] * (x.ndim - used), *key[gap:]]):
        if entry is None:
            shape.append(1)
        elif type(entry) is slice:
            out = _sliced(out, axis, entry)
            shape.append(out.shape[axis])
        elif isinstance(entry, int):
            start = from_front(entry, x.shape[axis])
            out = _slice(out, axis, start, start + 1)
            spots.append(spot)
        elif entry is not Ellipsis:
            indices[len(shape)] = wrap(entry) if is_open(entry) else Tensor(entry)
            shape.append(out.shape[axis])
            spots.append(spot)
        axis += entry is not None and entry is not Ellipsis
    out = out if equal(out.shape, shape) else out.reshape(shape)
    if not indices:
        return same(x) if out is x else out
    # As in NumPy, the picked axes go first unless the indices, ints included, stand side by side.
    return _picked(out, indices, min(indices) if spots[-1] - spots[0] < len(spots) else 0)


def _picked(x: Tensor, indices: dict[int, Tensor], place: int) -> Tensor:
    """Index several axes at once, and put the result's axes at `place`."""
    others = [axis for axis in range(x.ndim) if axis not in indices]
    order, sizes = [*others[:place], *indices, *others[place:]], [x.shape[at] for at in indices]
    x = x if order == sorted(order) else x.transpose(order)
    if len(indices) == 1:
        return taken(x, place, *indices.values())
    flat = sum(
        as_int32(index) % most(size, 1) * math.prod(sizes[at + 1 :])
        for at, (index, size) in enumerate(zip(indices.values(), sizes, strict=True))
    )
    return taken(x.flatten(place, place + len(indices) - 1), place, Tensor(flat))


def gathered(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """`x.gather(axis, indices)`. The targets want the other axes of both to be equal."""
    others = broadcast(replaced(x.shape, axis, 1), replaced(indices.shape, axis, 1))
    x, indices = (stretched(y, replaced(others, axis, y.shape[axis])) for y in (x, indices))
    return emit("gather", x.dtype, indices.shape, x=x, axis=axis, indices=indices)


def narrowed(x: Tensor, *, starts: Sequence[Array], shape: Shape) -> Tensor:
    """The block of `shape` at `starts`, which are integers or 0-d arrays."""
    out = x
    for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
        if isinstance(start, int):
            out = _slice(out, axis, start, start + size)
        else:
            out = taken(out, axis, Tensor.arange(size) + as_int32(wrap(start)))
    return same(x) if out is x else out


def assigned(x: Tensor, block: Tensor, *, starts: Sequence[Array], axis: int = 0) -> Tensor:
    """`x` with `block` at `starts`, where the two already agree in the axes before `axis`."""
    if axis == x.ndim:
        return same(block)
    start, count, size = starts[axis], block.shape[axis], x.shape[axis]
    rows = narrowed(x, starts=[0] * axis + [start], shape=(*x.shape[:axis], count))
    rows = assigned(rows, block, starts=starts, axis=axis + 1)
    if not isinstance(start, int):
        places, first = Tensor.arange(size), as_int32(wrap(start))
        inside = (places >= first) & (places < first + count)
        return taken(concat([x, rows], axis), axis, where(inside, places - first + size, places))
    before = [] if at_least(0, start) else [_slice(x, axis, 0, start)]
    after = [] if at_least(start + count, size) else [_slice(x, axis, start + count, size)]
    return concat([*before, rows, *after], axis) if before or after else rows
