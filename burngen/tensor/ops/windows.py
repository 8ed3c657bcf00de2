"""Reading and replacing blocks of fixed size. One block's start may be a traced tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from burngen.backend import Array, backend_of, is_tracer
from burngen.backend.context import context
from burngen.backend.lengths import equal, from_front, is_dynamic, most, replaced
from burngen.backend.protocol import Shape
from burngen.backend.registry import is_jax_array, is_symbolic
from burngen.backend.tracing import require_range
from burngen.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from burngen.tensor.accumulation import Part
from burngen.tensor.checks import broadcasts_to, fixed, integer, integers, one_axis
from burngen.tensor.convert import host_copy, read_host
from burngen.tensor.dtypes import BOOL, is_float
from burngen.tensor.nodes import as_size, is_open
from burngen.tensor.operands import Operand, as_tensor, held, namespace
from burngen.tensor.operation import op
from burngen.tensor.ops import index_nodes
from burngen.tensor.ops.indexing import index_array
from burngen.tensor.ops.shapes import stretched
from burngen.tensor.public import public
from burngen.tensor.retention import reads
from burngen.tensor.tensor import Tensor, holds_tensors, wrap


def _is_array(position: object) -> bool:
    return isinstance(position, Tensor) or is_jax_array(position)


def _checked_start(name: str, x: Tensor, axis: int, start: Any, length: int) -> Array:
    """`start` as an int or a 0-d array, from which `length` elements lie inside the axis."""
    size = x.shape[axis]
    message = f"{name}: {length} elements from position {{}} do not fit axis {axis} of {x.shape}."
    if not (is_array := _is_array(start)) or as_size(start) is not start:
        start = integer(name, "a start", start)
        position = start if is_array else from_front(start, size)  # No tensor counts from the end.
        if not 0 <= position <= size - length:
            raise IndexingError(message.format(start))
        return position
    array = index_array(name, start, x._array)
    if array.shape not in ((), (1,)) or array.dtype == BOOL:
        raise IndexingError(
            f"{name}: a start must be one integer, got {array.dtype} of shape {array.shape}."
        )
    if length > size:
        raise IndexingError(message.format("0 or later"))
    require_range(array, 0, size - length + 1, message, what="the start")
    return wrap(array).reshape(())._array if array.ndim else array


@public
def narrow(x: Tensor, axis: int, start: int | Tensor, length: int) -> Tensor:
    """`length` elements of `axis` from `start`, which may be a tensor, also under `bg.jit`."""
    axis = one_axis("narrow", axis, x.shape)
    if (length := integer("narrow", "length", length)) < 0:
        raise ShapeError(f"narrow: length cannot be negative, got {length}.")
    starts, shape = [0] * x.ndim, list(x.shape)
    starts[axis], shape[axis] = _checked_start("narrow", x, axis, start, length), length
    return _narrow(x, starts=starts, shape=tuple(shape))


@op()
def _narrow(x: Array, *, starts: list[Array], shape: Shape) -> Array:
    return backend_of(x).read_slice(x, starts, shape)


@_narrow.vjp
@reads()
def _narrow_vjp(grad: Array, out: Array, x: Array, *, starts: list[Array], shape: Shape) -> Array:
    if not any(is_tracer(at) or is_symbolic(at) for at in starts):
        spans = zip(map(int, starts), shape, x.shape, strict=True)
        key = (slice(None) if size == full else slice(at, at + size) for at, size, full in spans)
        return Part(tuple(key), grad)
    return _slice_assign.of(namespace(x).zeros_like(x), grad, starts=starts)


_narrow.node(index_nodes.narrowed)


@public
def split_sizes(x: Tensor, sizes: int | Sequence[int], axis: int = 0) -> tuple[Tensor, ...]:
    """Cut along `axis`, as `torch.split` does: into pieces of these sizes, or all of one size.

    With one size, the last piece may be shorter.
    """
    axis = one_axis("split_sizes", axis, x.shape)
    total, lengths = x.shape[axis], integers("split_sizes", sizes)
    if not np.iterable(sizes):
        if (size := lengths[0]) < 1:
            raise ShapeError(
                f"split_sizes: cannot cut axis {axis} of {x.shape} into sizes of {size}."
            )
        count = total // size if equal(total % size, 0) else -(-total // size)
        fixed("split_sizes", "the number of pieces", "the number of results would vary", count)
        lengths = _even(total, size, max(count, 1))
    if any(size < 0 for size in lengths) or sum(lengths) != total:
        raise ShapeError(f"split_sizes: cannot cut axis {axis} of {x.shape} into sizes of {sizes}.")
    return _pieces(x, axis, lengths)


@public
def chunk(x: Tensor, chunks: int, axis: int = 0) -> tuple[Tensor, ...]:
    """Cut along `axis`, as Burn and PyTorch do: into pieces of `ceil(size / chunks)` elements.

    The last may be shorter, and there may be fewer than `chunks`. Along a dynamic axis of an
    export, a size that gives fewer is an error.
    """
    axis = one_axis("chunk", axis, x.shape)
    fixed("chunk", "chunks", "the number of results would vary", chunks)
    if (chunks := integer("chunk", "chunks", chunks)) < 1:
        raise ArgumentError(f"chunk: chunks must be at least 1, got {chunks}.")
    total = x.shape[axis]
    size = -(-total // chunks)
    if (chunks - 1) * size >= most(total, 1):
        if is_dynamic(total):
            raise ShapeError(f"chunk: axis {axis} of {x.shape} gives fewer than {chunks} chunks.")
        chunks = -(-total // size)
    return _pieces(x, axis, _even(total, size, chunks))


def _even(total: int, size: int, count: int) -> Shape:
    return (*[size] * (count - 1), total - size * (count - 1))


def _pieces(x: Tensor, axis: int, lengths: Shape) -> tuple[Tensor, ...]:
    return tuple(
        _narrow(x, starts=[*replaced([0] * x.ndim, axis, at)], shape=replaced(x.shape, axis, size))
        for at, size in zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)
    )


@public
def slice_assign(x: Tensor, ranges: Any, value: Operand) -> Tensor:
    """A copy with one block replaced by `value`, which is cast to this tensor's dtype.

    `ranges` has an entry for each leading axis, and may hold one `...`. An entry is a `slice`, a
    `range` or a `(start, stop)` pair, to which `value` is broadcast, or only a start, and then
    `value` gives the length. If `value` has fewer axes than the tensor, a bare start is one
    position, as in NumPy. A start may be a tensor, also under `bg.jit`, as a cache needs:

        keys = keys.slice_assign((slice(None), position), new_keys)
    """
    entries = _entries(ranges, x.shape)
    block = _block_for(x, value)
    given = block.shape
    if block.ndim < x.ndim:
        bare = [axis for axis, entry in enumerate(entries) if not isinstance(entry, slice)]
        missing = x.ndim - len(bare) - block.ndim
        if missing < 0:
            raise _misfit(f"{x.ndim - len(bare)} or {x.ndim} axes", given)
        block = block.reshape((1,) * missing + given).unsqueeze(bare)
    elif block.ndim > x.ndim:
        raise _misfit(f"at most {x.ndim} axes", given)

    spans = [_span(x, axis, entry, block.shape[axis]) for axis, entry in enumerate(entries)]
    shape = tuple(length for _, length in spans)
    if not broadcasts_to(block.shape, shape):
        raise _misfit(f"shape {shape}", given)
    if context.recording is not None and is_open([x, block, shape]):
        block = stretched(block, shape)
    elif block.shape != shape:
        block = block.broadcast_to(shape)
    return _slice_assign(x, block, starts=[start for start, _ in spans])


def _misfit(expected: str, got: Shape) -> ShapeError:
    return ShapeError(f"slice_assign: expected a value with {expected}, got shape {got}.")


def _entries(ranges: Any, shape: Shape) -> list[Any]:
    """A slice or a bare start for every axis."""
    entries = list(ranges) if isinstance(ranges, tuple | list) else [ranges]
    gap = next((at for at, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    del entries[gap : gap + 1]
    if len(entries) > len(shape):
        raise IndexingError(
            f"slice_assign: got {len(entries)} ranges for the {len(shape)} axes of {shape}."
        )
    entries[gap:gap] = [slice(None)] * (len(shape) - len(entries))
    for axis, entry in enumerate(entries):
        if isinstance(entry, range):
            entries[axis] = slice(entry.start, entry.stop, entry.step)
        elif isinstance(entry, tuple) and len(entry) == 2:
            entries[axis] = slice(*entry)
    return entries


def _block_for(x: Tensor, value: Operand) -> Tensor:
    on_host = not (_is_array(value) or holds_tensors(value))
    source = read_host(value) if on_host else as_tensor(value)
    if is_float(source.dtype) and not is_float(x.dtype):
        raise DTypeError(f"slice_assign: cannot put floats in a tensor of {x.dtype}. Use astype().")
    if isinstance(source, Tensor):
        return held(source, x.dtype)
    return wrap(backend_of(x._array).xp.asarray(host_copy(source, x.dtype)))


def _span(x: Tensor, axis: int, entry: Any, given: int) -> tuple[Array, int]:
    """The start and length along `axis`, where the value has `given` elements."""
    name, size = "slice_assign", x.shape[axis]
    if not isinstance(entry, slice):
        return _checked_start(name, x, axis, entry, given), given
    if entry.step not in (None, 1):
        raise IndexingError(f"{name}: expected a step of 1, got {entry.step}.")
    start = 0 if entry.start is None else entry.start
    if _is_array(start) or _is_array(entry.stop):
        if entry.stop is not None:
            message = f"{name}: the value has {given} elements along axis {axis}, the range {{}}."
            length = as_tensor(entry.stop - start)._array
            require_range(length, given, given + 1, message, error=ShapeError, what="the stop")
        return _checked_start(name, x, axis, start, given), given
    stop = size if entry.stop is None else integer(name, "a stop", entry.stop)
    start = _checked_start(name, x, axis, start, 0)
    length = from_front(stop, size) - start
    if length < 0:
        raise IndexingError(f"{name}: the range {start}:{stop} of axis {axis} runs backwards.")
    return _checked_start(name, x, axis, start, length), length


@op()
def _slice_assign(x: Array, block: Array, *, starts: list[Array]) -> Array:
    return backend_of(x).write_slice(x, starts, block)


@_slice_assign.vjp
@reads()
def _slice_assign_vjp(
    grad: Array, out: Array, x: Array, block: Array, *, starts: list[Array], needs: list[bool]
) -> tuple[Array, Array]:
    zeros_like = namespace(x).zeros_like
    return (
        _slice_assign.of(grad, zeros_like(block), starts=starts) if needs[0] else None,
        _narrow.of(grad, starts=starts, shape=block.shape) if needs[1] else None,
    )


_slice_assign.node(index_nodes.assigned)
