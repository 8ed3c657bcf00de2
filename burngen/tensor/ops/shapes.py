"""Operations that rearrange, stretch, join or cut tensors, and compute nothing."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from burngen.backend import Array, backend_of
from burngen.backend.context import context
from burngen.backend.graph_backend import Scalar
from burngen.backend.lengths import agreed, at_least, equal, is_dynamic, least, most, replaced
from burngen.backend.protocol import Shape
from burngen.backend.recording import refuse
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor.advice import advise_on_arguments
from burngen.tensor.checks import (
    Axes,
    ShapeLike,
    broadcasts_to,
    fixed,
    integer,
    integers,
    many_axes,
    new_shape,
    one_axis,
)
from burngen.tensor.convert import host_copy
from burngen.tensor.nodes import emit, same, taken
from burngen.tensor.operands import Operand, held, namespace
from burngen.tensor.operation import op
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.ops.creation import full
from burngen.tensor.public import public
from burngen.tensor.retention import reads
from burngen.tensor.tensor import Tensor

_Widths = tuple[Shape, ...]


def reshape(x: Tensor, *shape: ShapeLike) -> Tensor:
    """The same elements in `shape`, given as one tuple or as several sizes. One may be -1."""
    sizes = integers("reshape", shape[0] if len(shape) == 1 else shape)
    if context.recording is not None and is_dynamic(*x.shape, *sizes):
        return _reshape(x, shape=_dynamic_shape(x.shape, sizes))
    count, known = math.prod(x.shape), math.prod(sizes)
    if negative := [size for size in sizes if size < 0]:
        fits = negative == [-1] and known != 0 and count % -known == 0
    else:
        fits = count == known
    if not fits:
        raise _unarranged(x.shape, sizes)
    return _reshape(x, shape=sizes)


def _unarranged(shape: Shape, sizes: Shape) -> ShapeError:
    count = math.prod(shape)
    return ShapeError(f"reshape: cannot arrange the {count} elements of {shape} as {sizes}.")


def _dynamic_shape(shape: Shape, sizes: Shape) -> Shape:
    """`sizes` after the same checks, which here ask nothing that is sure to hold."""
    count, given = math.prod(shape), [size for size in sizes if not equal(size, -1)]
    # For a short input, `length - 2` is -1, which Python takes for an empty rest.
    merged = [math.prod(shape[a:b]) for a, b in itertools.combinations(range(len(shape) + 1), 2)]
    doubts = [n for n in given if not (at_least(n, 0) or any(equal(n, each) for each in merged))]
    settled = tuple(most(n, 0) if any(n is each for each in doubts) else n for n in sizes)
    known = math.prod(settled)
    if len(given) < len(sizes):
        fits = all(size >= 1 for size in given) and count % -known == 0
    else:
        others = (math.prod(each for each in given if each is not n) for n in doubts)
        fits = all(n + least(rest, 1) >= 0 for n, rest in zip(doubts, others, strict=True))
        fits = fits and ((at_least(count, known) and at_least(known, count)) or count == known)
    if not fits:
        raise _unarranged(shape, sizes)
    return settled


def _reshaped(x: Tensor, *, shape: Shape) -> Shape:
    known = math.prod(size for size in shape if not equal(size, -1))
    return tuple(math.prod(x.shape) // known if equal(size, -1) else size for size in shape)


@op(shape=_reshaped)
def _reshape(x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


@_reshape.vjp
@reads()
def _reshape_vjp(grad: Array, out: Array, x: Array, *, shape: Shape) -> Array:
    return grad.reshape(x.shape)


@public
def flatten(x: Tensor, start_axis: int = 0, end_axis: int = -1) -> Tensor:
    """Merge the axes from `start_axis` to `end_axis`, both included: all of them by default."""
    shape = x.shape or (1,)
    first, last = one_axis("flatten", start_axis, shape), one_axis("flatten", end_axis, shape)
    if first > last:
        raise ArgumentError(f"flatten: start_axis {start_axis} comes after end_axis {end_axis}.")
    merged = math.prod(shape[first : last + 1])
    return _reshape(x, shape=(*shape[:first], merged, *shape[last + 1 :]))


@public
def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """Drop the given axes, which have size 1, or all such axes."""
    shape = x.shape
    axes = many_axes("squeeze", axis, shape)
    if axis is None and is_dynamic(*shape):
        refuse(
            f"squeeze() of shape {shape} would drop a dynamic axis whenever its size is 1. "
            "Name the axes, as in squeeze(-1)."
        )
    if axis is not None and any(shape[each] != 1 for each in axes):
        raise ShapeError(f"squeeze: expected size 1 along axis {axis}, got shape {shape}.")
    kept = (size for each, size in enumerate(shape) if each not in axes or size != 1)
    return _reshape(x, shape=tuple(kept))


@public
def unsqueeze(x: Tensor, axis: int | Sequence[int] = 0) -> Tensor:
    """Add axes of size 1, at these positions of the result."""
    new = integers("unsqueeze", axis)
    shape = list(x.shape)
    for position in sorted(many_axes("unsqueeze", new, x.shape, extra=len(new))):
        shape.insert(position, 1)
    return _reshape(x, shape=tuple(shape))


def transpose(x: Tensor, *axes: int | Sequence[int]) -> Tensor:
    """Put the axes in this order, as NumPy does, or reverse them. `swapaxes` exchanges two."""
    shape = x.shape
    if not axes:
        return _permuted(x, tuple(reversed(range(len(shape)))))
    given = integers("transpose", axes[0] if len(axes) == 1 else axes)
    if len(given) != len(shape):
        raise ShapeError(
            f"transpose: expected an order for all {len(shape)} axes of {shape}, got {given}. "
            "To exchange two axes, use swapaxes()."
        )
    return _permuted(x, many_axes("transpose", given, shape))


@public
def swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes."""
    shape = x.shape
    first, second = one_axis("swapaxes", axis1, shape), one_axis("swapaxes", axis2, shape)
    order = list(range(len(shape)))
    order[first], order[second] = second, first
    return _permuted(x, tuple(order))


def _permuted(x: Tensor, order: Shape) -> Tensor:
    if (quantized := x._quantized) is not None:
        return quantized.permuted(order)
    return _transpose(x, axes=order)


@op(shape=lambda x, *, axes: tuple(x.shape[at] for at in axes))
def _transpose(x: Array, *, axes: Shape) -> Array:
    return x.transpose(axes)


@_transpose.vjp
@reads()
def _transpose_vjp(grad: Array, out: Array, x: Array, *, axes: Shape) -> Array:
    return grad.transpose([axes.index(axis) for axis in range(len(axes))])


def broadcast_to(x: Tensor, shape: ShapeLike) -> Tensor:
    """Stretch to `shape` by NumPy's rule, without a copy."""
    target = new_shape("broadcast_to", shape)
    if not broadcasts_to(x.shape, target):
        raise ShapeError(f"broadcast_to: cannot stretch shape {x.shape} to {target}.")
    return _broadcast_to(x, shape=target)


@public
def expand(x: Tensor, *sizes: ShapeLike) -> Tensor:
    """`broadcast_to` as in Burn and PyTorch: one tuple or several sizes, where -1 keeps an axis."""
    given = integers("expand", sizes[0] if len(sizes) == 1 else sizes)
    own = (-1,) * (len(given) - x.ndim) + x.shape
    target = tuple(old if equal(new, -1) else new for old, new in zip(own, given, strict=False))
    if any(size < 0 for size in target) or not broadcasts_to(x.shape, target):
        raise ShapeError(f"expand: cannot stretch shape {x.shape} to {given}.")
    return _broadcast_to(x, shape=target)


@op()
def _broadcast_to(x: Array, *, shape: Shape) -> Array:
    return backend_of(x).xp.broadcast_to(x, shape)


@_broadcast_to.vjp
@reads()
def _broadcast_to_vjp(grad: Array, out: Array, x: Array, *, shape: Shape) -> Array:
    return grad


@_broadcast_to.node
def _broadcast_to_node(x: Tensor, *, shape: Shape) -> Tensor:
    return emit("broadcast_to", x.dtype, shape, x=x)


def stretched(x: Tensor, shape: Shape) -> Tensor:
    """In an export, `x` with a shape that it is known to broadcast to."""
    return x if equal(x.shape, shape) else _broadcast_to_node(x, shape=shape)


@public
def repeat(x: Tensor, repeats: int, axis: int | None = None) -> Tensor:
    """Repeat each element along `axis`, as NumPy does: `[a, b]` becomes `[a, a, b, b]`."""
    if (repeats := integer("repeat", "repeats", repeats)) < 0:
        raise ArgumentError(f"repeat: repeats cannot be negative, got {repeats}.")
    if axis is None:
        x, axis = flatten(x), 0
    axis = one_axis("repeat", axis, x.shape)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = _broadcast_to(unsqueeze(x, axis + 1), shape=(*before, size, repeats, *after))
    return _reshape(copies, shape=(*before, size * repeats, *after))


@advise_on_arguments
def flip(x: Tensor, axis: Axes = None) -> Tensor:
    """Reverse the order along the given axes, or along all."""
    return _flip(x, axes=many_axes("flip", axis, x.shape))


@op()
def _flip(x: Array, *, axes: Shape) -> Array:
    return backend_of(x).xp.flip(x, axes)


@_flip.vjp
@reads()
def _flip_vjp(grad: Array, out: Array, x: Array, *, axes: Shape) -> Array:
    return namespace(x).flip(grad, axes)


@_flip.node
def _flip_node(x: Tensor, *, axes: Shape) -> Tensor:
    return emit("flip", x.dtype, x.shape, x=x, axes=axes) if axes else same(x)


@public
def tril(x: Tensor, k: int = 0) -> Tensor:
    """Zero what lies above diagonal `k` of the last two axes."""
    return _triangle(x, which="tril", k=integer("tril", "k", k))


@public
def triu(x: Tensor, k: int = 0) -> Tensor:
    """Zero what lies below diagonal `k` of the last two axes."""
    return _triangle(x, which="triu", k=integer("triu", "k", k))


@op()
def _triangle(x: Array, *, which: str, k: int) -> Array:
    if x.ndim < 2:
        raise ShapeError(f"{which}: expected at least 2 axes, got shape {x.shape}.")
    return getattr(backend_of(x).xp, which)(x, k)


@_triangle.vjp
@reads()
def _triangle_vjp(grad: Array, out: Array, x: Array, *, which: str, k: int) -> Array:
    return getattr(namespace(x), which)(grad, k)


@_triangle.composed
def _triangle_composed(x: Tensor, *, which: str, k: int) -> Tensor:
    columns, rows = (Tensor.arange(x.shape[at], device=x.device) for at in (-1, -2))
    diagonals = columns - rows.unsqueeze(1)
    return where(diagonals <= k if which == "tril" else diagonals >= k, x, False)


def pad(
    x: Tensor,
    widths: int | Sequence[int] | Sequence[Sequence[int]],
    value: float | Tensor = 0,
    *,
    mode: Literal["constant", "reflect", "edge"] = "constant",
) -> Tensor:
    """Surround with `value`. As in NumPy, `widths` is a `(before, after)` pair for each axis,
    one pair for all axes, or one number.

    The mode `"reflect"` mirrors the tensor about its border instead, and `"edge"` repeats that.
    """
    pairs = _pairs(widths, x.shape)
    if mode not in ("constant", "reflect", "edge"):
        raise ArgumentError(f"pad: mode must be 'constant', 'reflect' or 'edge', got {mode!r}.")
    if mode != "constant":
        if isinstance(value, Tensor) or value != 0:
            raise ArgumentError(f"pad: the mode {mode!r} takes no value.")
        return continued(x, pairs, mode)
    if not isinstance(value, Tensor) and not is_dynamic(value):
        checked = host_copy(value, x.dtype)  # An export keeps the number as it was written.
        return _pad(x, widths=pairs, value=checked if context.recording is None else value)
    if isinstance(value, Tensor) and value.shape:
        raise ShapeError(f"pad: expected one value, got shape {value.shape}.")
    border = pad(full(x.shape, 0.0, device=x.device), pairs, 1) > 0
    fill = held(value, x.dtype) if isinstance(value, Tensor) else full((), value, x.dtype)
    return where(border, fill, pad(x, pairs))


def _pairs(widths: Any, shape: Shape) -> _Widths:
    """`widths` as a (before, after) pair for each axis."""
    rows = list(widths) if np.iterable(widths) and all(map(np.iterable, widths)) else [widths]
    counts = [list(row) if np.iterable(row) else [row] for row in rows]
    if len(counts) not in (1, len(shape)) or not all(
        len(row) in (1, 2) and all(map(_is_count, row)) for row in counts
    ):
        raise ArgumentError(
            f"pad: expected a (before, after) pair of counts for each axis of {shape}, "
            f"got {widths!r}."
        )
    pairs = [integers("pad", (row[0], row[-1])) for row in counts]
    return tuple((pairs * len(shape))[: len(shape)])


def _is_count(value: Any) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    is_integer = kind in ("i", "u") or (isinstance(value, int) and type(value) is not bool)
    return is_integer and bool(value >= 0)


@public
def continued(x: Tensor, widths: Sequence[Sequence[int]], mode: str) -> Tensor:
    """`x` padded with its own elements, by the mode "reflect" or "edge"."""
    for axis, (before, after) in enumerate(widths):
        size, whole = x.shape[axis], (slice(None),) * axis
        if context.recording is not None and is_dynamic(size, before, after):
            x = x if equal((before, after), (0, 0)) else _looked_up(x, axis, before, after, mode)
            continue
        if not (before or after):
            continue
        if size <= (max(before, after) if mode == "reflect" else 0):
            raise _too_short(x, axis, before, after, mode)
        if mode == "reflect":
            head = flip(x[(*whole, slice(1, before + 1))], axis)
            tail = flip(x[(*whole, slice(-after - 1, -1))], axis)
        else:
            head = repeat(x[(*whole, slice(1))], before, axis)
            tail = repeat(x[(*whole, slice(-1, None))], after, axis)
        x = concat([head] * bool(before) + [x] + [tail] * bool(after), axis)
    return +x


def _too_short(x: Tensor, axis: int, before: int, after: int, mode: str) -> ShapeError:
    needed = most(before, after) if mode == "reflect" else 0
    return ShapeError(
        f"pad: to {mode} by {(before, after)}, axis {axis} needs more than {needed} "
        f"elements, got shape {x.shape}."
    )


def _looked_up(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    """One axis of `continued`, for dynamic sizes. Widths that turn out to be 0 suit any size."""
    size, width = x.shape[axis], most(before, after)
    if width >= most(size, 1) if mode == "reflect" else least(width, 1) > size:
        raise _too_short(x, axis, before, after, mode)
    places, last = Tensor.arange(-before, size + after), size - 1
    inside = last - abs(last - abs(places)) if mode == "reflect" else places.clip(0, last)
    return taken(x, axis, inside)


def _interior(shape: Shape, widths: _Widths) -> tuple[slice, ...]:
    return tuple(slice(at, at + size) for size, (at, _) in zip(shape, widths, strict=True))


@op()
def _pad(x: Array, *, widths: _Widths, value: Array) -> Array:
    return backend_of(x).xp.pad(x, widths, constant_values=value) if widths else x


@_pad.vjp
@reads()
def _pad_vjp(grad: Array, out: Array, x: Array, *, widths: _Widths, value: Array) -> Array:
    return grad[_interior(x.shape, widths)]


@_pad.node
def _pad_node(x: Tensor, *, widths: _Widths, value: Array) -> Tensor:
    if not widths:
        return same(x)
    shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
    return emit("pad", x.dtype, shape, x=x, widths=widths, value=Scalar(value, x.dtype).number)


@public
def split(x: Tensor, sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut along `axis`, as NumPy does: into `sections` equal parts, or at a list of positions."""
    axis = one_axis("split", axis, x.shape)
    size = x.shape[axis]
    fixed("split", "sections", "the number of results would vary", sections)
    if isinstance(sections, Iterable):
        edges = [0, *integers("split", sections), size]
    elif integer("split", "sections", sections) > 0 and size % sections == 0:
        edges = [part * (size // sections) for part in range(sections + 1)]
    else:
        raise ShapeError(f"split: cannot cut axis {axis} of {x.shape} into {sections} equal parts.")
    whole = (slice(None),) * axis
    return [x[(*whole, slice(start, stop))] for start, stop in itertools.pairwise(edges)]


def _several(name: str, tensors: Iterable[Any]) -> list[Any]:
    parts = [] if hasattr(tensors, "shape") or not isinstance(tensors, Iterable) else list(tensors)
    if not parts or any(part is None for part in parts):
        raise ArgumentError(f"{name}: expected a list of one or more tensors.")
    return parts


@advise_on_arguments
def concat(tensors: Iterable[Operand], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    return _concat(*_several("concat", tensors), axis=axis)


def _explain_concat(name: str, *parts: Array, axis: int) -> None:
    first = parts[0].shape
    for position, part in enumerate(parts):
        sizes = enumerate(zip(first, part.shape, strict=False))
        if part.ndim != len(first) or any(
            a != b for at, (a, b) in sizes if at != axis % len(first)
        ):
            raise ShapeError(
                f"{name}: shapes may differ only along axis {axis}, but tensor 0 has {first} "
                f"and tensor {position} has {part.shape}."
            )


@op(promote="exact", explain=_explain_concat)
def _concat(*parts: Array, axis: int) -> Array:
    return backend_of(parts[0]).xp.concatenate(parts, one_axis("concat", axis, parts[0].shape))


@_concat.vjp
@reads()
def _concat_vjp(grad: Array, out: Array, *parts: Array, axis: int) -> tuple[Array, ...]:
    edges = itertools.accumulate(part.shape[axis] for part in parts[:-1])
    cut = split if isinstance(grad, Tensor) else namespace(grad).split
    return tuple(cut(grad, list(edges), axis))


@_concat.node
def _concat_node(*parts: Tensor, axis: int) -> Tensor:
    axis = one_axis("concat", axis, parts[0].shape)
    columns: list[Sequence[int]] = list(zip(*(part.shape for part in parts), strict=True))
    shape = replaced([functools.reduce(agreed, each) for each in columns], axis, sum(columns[axis]))
    return emit("concat", parts[0].dtype, shape, tensors=list(parts), axis=axis)


@public
def stack(tensors: Iterable[Operand], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return _stack(*_several("stack", tensors), axis=axis)


def _explain_stack(name: str, *parts: Array, axis: int) -> None:
    for position, part in enumerate(parts):
        if part.shape != parts[0].shape:
            raise ShapeError(
                f"{name}: shapes must be equal, but tensor 0 has {parts[0].shape} "
                f"and tensor {position} has {part.shape}."
            )


@op(promote="exact", explain=_explain_stack)
def _stack(*parts: Array, axis: int) -> Array:
    return backend_of(parts[0]).xp.stack(parts, one_axis("stack", axis, parts[0].shape, extra=1))


@_stack.vjp
@reads()
def _stack_vjp(grad: Array, out: Array, *parts: Array, axis: int) -> tuple[Array, ...]:
    return tuple(namespace(grad).moveaxis(grad, axis, 0))


@_stack.composed
def _stack_composed(*parts: Tensor, axis: int) -> Tensor:
    return concat([unsqueeze(part, axis) for part in parts], axis)
