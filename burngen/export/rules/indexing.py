"""Rules for reading and replacing parts of a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from burngen.export.recording import emit, is_symbolic, refuse, same
from burngen.export.registry import lowers
from burngen.export.rules.extents import at_least, broadcast, equal, least, most, replaced, whole
from burngen.tensor import Tensor, concat, where
from burngen.tensor.checks import one_axis
from burngen.tensor.dtypes import BOOL, INT32, DType
from burngen.tensor.ops import indexing, lookup, windows


def _from_front(position: int, size: int) -> int:
    """`position`, plus `size` if it is negative."""
    return position + size * least(1, most(0, -position))


def _slice(x: Tensor, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
    count = (stop - start + step - 1) // step
    if equal(start, 0) and equal(stop, x.shape[axis]) and step == 1:
        return x
    shape = replaced(x.shape, axis, count)
    return emit("slice", x.dtype, shape, x=x, axis=axis, start=start, stop=stop, step=step)


def _take(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    shape = replaced(x.shape, axis, *indices.shape)
    return emit("take", x.dtype, shape, x=x, axis=axis, indices=indices)


def _sliced(x: Tensor, axis: int, entry: slice) -> Tensor:
    size, step = x.shape[axis], 1 if entry.step is None else int(entry.step)
    if isinstance(entry.start, Tensor) or isinstance(entry.stop, Tensor):
        refuse(
            "A slice's bound is a tensor, so the result's shape would depend on its value. "
            "Write x.narrow(axis, start, length), whose start may be a tensor."
        )
    bounds = [None if at is None else whole(at) for at in (entry.start, entry.stop)]
    if step < 0:
        x, step, bounds = x.flip(axis), -step, [None if at is None else -1 - at for at in bounds]
    start, stop = (
        end if at is None else least(most(_from_front(at, size), 0), size)
        for at, end in zip(bounds, (0, size), strict=True)
    )
    return _slice(x, axis, start, most(start, stop), step)


def _entries(key: Any, rank: int) -> list[Any]:
    """`key` as ints, slices, None and integer tensors. A `...` stays, before its slices."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        if isinstance(entry, int | np.integer):
            entries.append(whole(entry))
        elif entry is None or entry is Ellipsis or type(entry) is slice:
            entries.append(entry)
        elif (index := entry if isinstance(entry, Tensor) else Tensor(entry)).dtype != BOOL:
            entries.append(index if index.dtype.kind in "iu" else index.astype(INT32))
        elif is_symbolic(index):
            refuse(
                "Indexing by a mask gives a shape that depends on the mask's values. "
                "Keep the shape, with bg.where(mask, x, 0) or x.mask_fill(mask, value)."
            )
        else:
            entries += map(Tensor, index.numpy().nonzero())
    used = sum(entry is not None and entry is not Ellipsis for entry in entries)
    gap = next((at + 1 for at, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    return entries[:gap] + [slice(None)] * (rank - used) + entries[gap:]


@lowers(indexing.getitem)
def _getitem(x: Tensor, key: Any) -> Tensor:
    entries, out, axis = _entries(key, x.ndim), x, 0
    shape: list[int] = []
    indices: dict[int, Tensor] = {}
    for entry in entries:
        if entry is None:
            shape.append(1)
        elif isinstance(entry, int):
            start = _from_front(entry, x.shape[axis])
            out = _slice(out, axis, start, start + 1)
        elif entry is not Ellipsis:
            if isinstance(entry, Tensor):
                indices[len(shape)] = entry
            else:
                out = _sliced(out, axis, entry)
            shape.append(out.shape[axis])
        axis += entry is not None and entry is not Ellipsis
    out = out if equal(out.shape, shape) else out.reshape(shape)
    if not indices:
        return same(x) if out is x else out
    # As in NumPy, the picked axes go first unless the indices, ints included, stand side by side.
    spots = [at for at, entry in enumerate(entries) if isinstance(entry, int | Tensor)]
    return _picked(out, indices, min(indices) if spots[-1] - spots[0] < len(spots) else 0)


def _picked(x: Tensor, indices: dict[int, Tensor], place: int) -> Tensor:
    """Index several axes at once, and put the result's axes at `place`."""
    others = [axis for axis in range(x.ndim) if axis not in indices]
    order, sizes = [*others[:place], *indices, *others[place:]], [x.shape[at] for at in indices]
    x = x if order == sorted(order) else x.transpose(order)
    if len(indices) == 1:
        return _take(x, place, *indices.values())
    flat = sum(
        index.astype(INT32) % size * math.prod(sizes[at + 1 :])
        for at, (index, size) in enumerate(zip(indices.values(), sizes, strict=True))
    )
    return _take(x.flatten(place, place + len(indices) - 1), place, Tensor(flat))


@lowers(indexing.gather)
def _gather(x: Tensor, axis: int, indices: Any) -> Tensor:
    axis, indices = one_axis("gather", axis, x.shape), Tensor(indices)
    others = broadcast(replaced(x.shape, axis, 1), replaced(indices.shape, axis, 1))
    x, indices = (_stretch(each, replaced(others, axis, each.shape[axis])) for each in (x, indices))
    return emit("gather", x.dtype, indices.shape, x=x, axis=axis, indices=indices)


def _stretch(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if equal(x.shape, shape) else emit("broadcast_to", x.dtype, shape, x=x)


@lowers(lookup._one_hot)
def _one_hot(indices: Tensor, *, num_classes: int, dtype: DType) -> Tensor:
    return (indices.astype(INT32).unsqueeze(-1) == Tensor.arange(num_classes)).astype(dtype)


@lowers(windows._checked_start)
def _checked_start(name: str, x: Tensor, axis: int, start: Any, length: int) -> Any:
    if isinstance(start, Tensor):
        return start.astype(INT32).reshape(())
    return _from_front(whole(start), x.shape[axis])


@lowers(windows._narrow)
def _narrow(x: Tensor, *, starts: list[Any], shape: tuple[int, ...]) -> Tensor:
    out = x
    for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
        if isinstance(start, Tensor):
            out = _take(out, axis, Tensor.arange(size) + start)
        else:
            out = _slice(out, axis, start, start + size)
    return same(x) if out is x else out


@lowers(windows.slice_assign)
def _slice_assign(x: Tensor, ranges: Any, value: Any) -> Tensor:
    entries = windows._entries(ranges, x.shape)
    block = Tensor.full((), value, x.dtype) if isinstance(value, int) else Tensor(value, x.dtype)
    if block.ndim < x.ndim:
        bare = [axis for axis, entry in enumerate(entries) if type(entry) is not slice]
        block = block.unsqueeze(range(x.ndim - len(bare) - block.ndim)).unsqueeze(bare)
    spans = [windows._span(x, at, entry, block.shape[at]) for at, entry in enumerate(entries)]
    starts, shape = zip(*spans, strict=True) if spans else ((), ())
    return _assigned(x, _stretch(block, shape), starts, 0)


def _assigned(x: Tensor, block: Tensor, starts: Sequence[Any], axis: int) -> Tensor:
    """`x` with `block` in it, where the two already agree in the axes before `axis`."""
    if axis == x.ndim:
        return same(block)
    start, count, size = starts[axis], block.shape[axis], x.shape[axis]
    rows = _narrow(x, starts=[0] * axis + [start], shape=(*x.shape[:axis], count))
    rows = _assigned(rows, block, starts, axis + 1)
    if isinstance(start, Tensor):
        places = Tensor.arange(size)
        inside = (places >= start) & (places < start + count)
        return _take(concat([x, rows], axis), axis, where(inside, places - start + size, places))
    before = [] if at_least(0, start) else [_slice(x, axis, 0, start)]
    after = [] if at_least(start + count, size) else [_slice(x, axis, start + count, size)]
    return concat([*before, rows, *after], axis) if before or after else rows
