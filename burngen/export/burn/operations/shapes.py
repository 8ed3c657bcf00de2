"""Operations that make tensors, rearrange them, or pick from them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from burngen.backend.formulas import bare, is_plain
from burngen.backend.sizes import Dim, Size, at_least
from burngen.export.burn import passing
from burngen.export.burn.arithmetic import cast
from burngen.export.burn.body import Body
from burngen.export.burn.numbers import axes as axes_of
from burngen.export.burn.operations.common import (
    OPS,
    as_int,
    as_result,
    filled,
    rule,
    spread,
    squeezed,
    width_pairs,
)
from burngen.export.burn.scope import ranked
from burngen.export.burn.syntax import Expr, atom, call, items, joined, literal
from burngen.export.graph import Constant, Node, Value
from burngen.tensor.dtypes import INT32


@rule("full")
def _full(body: Body, node: Node, value: Any) -> Expr:
    return filled(body, node.result, value)


@rule("arange")
def _arange(body: Body, node: Node, start: Dim, stop: Dim, step: int) -> Expr:
    # Only integer tensors have `arange`, so Rust infers the type.
    if step == 1:
        body.natural |= {node.result} if at_least(bare(start), 0) else set()
        bounds = body.number(start, INT32).op("..", body.number(stop, INT32))
        return call("Tensor::arange", bounds, body.device())
    bounds = literal(0).op("..", body.number(node.result.written[0], INT32))
    numbers = call("Tensor::arange", bounds, body.device()).op("*", step)
    return numbers if is_plain(start, 0) else numbers.op("+", body.number(start, INT32))


def _regrouped(x: Expr, old: tuple[Dim, ...], new: tuple[Dim, ...], operation: str) -> Expr | None:
    """A reshape by a method that needs no sizes, if one does it."""
    rank = len(new)
    if new == (1,) * (rank - len(old)) + old:
        return ranked(x, "unsqueeze", rank)
    for axis in range(rank):
        if new == (*old[:axis], 1, *old[axis:]):
            return ranked(x, "unsqueeze_dim", rank, axis)
        joined = old[axis : axis + len(old) - rank + 1] if len(old) > rank else ()
        is_flat = new == (*old[:axis], math.prod(joined), *old[axis + len(joined) :])
        if is_flat and (1 not in joined or operation == "flatten"):
            return ranked(x, "flatten", rank, axis, axis + len(joined) - 1)
    for axis in range(len(old)):
        if old == (*new[:axis], 1, *new[axis:]):
            return ranked(x, "squeeze_dim", rank, axis)
    return None


@rule("reshape")
def _reshape(body: Body, node: Node, x: Value, shape: Sequence[Dim]) -> Expr:
    old, new, tensor = x.shape or (1,), node.result.shape or (1,), body.tensor(x)
    is_spelled_out = body.operation == "reshape" and body.places and node.result.ndim
    if old == new and not is_spelled_out:
        return tensor
    if not is_spelled_out and (named := _regrouped(tensor, old, new, body.operation)):
        return named
    if is_spelled_out:
        body.numbers.spelled |= {(node.result, at) for at, size in enumerate(shape) if size != -1}
    sizes = [literal(-1) if size == -1 else body.size(size) for size in shape or [1]]
    if literal(-1) in sizes and any(size.kind != "atom" for size in sizes):
        # A `usize` cannot stand beside a -1.
        if rest := _rest(body, x, sizes):
            sizes[sizes.index(literal(-1))] = rest
        else:
            sizes = [size if size.kind == "atom" else cast(size, "i64") for size in sizes]
    return tensor.method("reshape", sizes)


def _rest(body: Body, x: Value, sizes: Sequence[Expr]) -> Expr | None:
    """What the -1 among `sizes` stands for, if most of the others cancel against those of `x`."""
    above = list(filter(None, map(body.numbers.at_hand, axes_of(x))))
    if len(above) < x.ndim:
        return None
    below = []
    for size in sizes:
        if size in above:
            above.remove(size)
        elif size.text not in ("-1", "1"):
            below.append(size)
    if not above or len(above) + len(below) > 2:
        return None
    return joined("/", [joined("*", above), *below])


@rule("broadcast_to")
def _broadcast(body: Body, node: Node, x: Value) -> Expr:
    return spread(body, x, node.result)


@rule("transpose")
def _transpose(body: Body, node: Node, x: Value, axes: Sequence[int]) -> Expr:
    moved = [at for at, axis in enumerate(axes) if at != axis]
    if moved == [x.ndim - 2, x.ndim - 1]:
        return body.tensor(x).method("transpose")
    if len(moved) == 2:
        return body.tensor(x).method("swap_dims", *moved)
    return body.tensor(x).method("permute", list(axes)) if moved else body.tensor(x)


@rule("flip")
def _flip(body: Body, node: Node, x: Value, axes: Sequence[int]) -> Expr:
    return body.tensor(x).method("flip", list(axes)) if axes else body.tensor(x)


@rule("concat")
def _concat(body: Body, node: Node, tensors: Sequence[Value], axis: int) -> Expr:
    parts = [one for one in tensors if one.shape[axis] != 0]
    return call("Tensor::cat", passing.owned(body, parts), axis)


@rule("split")
def _split(body: Body, node: Node, x: Any, sections: Any, axis: int) -> Expr | None:
    if not (isinstance(x, Value) and isinstance(sections, int) and sections > 1):
        return None
    if not at_least(x.shape[axis], 1):  # Burn would give no parts at all.
        return None
    parts = body.tensor(x).method("chunk", int(sections), axis % x.ndim)
    return call(f"<[_; {sections}]>::try_from", parts).method("unwrap").typed("array")


@rule("stack")
def _stack(body: Body, node: Node, tensors: Any, axis: int) -> Expr | None:
    if not all(isinstance(x, Value) and x.ndim and x.dtype == node.result.dtype for x in tensors):
        return None
    rank = node.result.ndim
    return call(f"Tensor::stack::<{rank}>", passing.owned(body, list(tensors)), axis % rank)


@rule("pad")
def _pad(body: Body, node: Node, x: Value, widths: Sequence[Sequence[Dim]], value: Any) -> Expr:
    first = next((at for at, pair in enumerate(widths) if tuple(pair) != (0, 0)), None)
    if first is None:
        return body.tensor(x)
    pairs = width_pairs(body, widths[first:])
    if value == value and float(np.float32(value)) != value and x.dtype != np.float32:
        # Burn's padding is an f32, so another value is filled in afterwards.
        inside = body.create(Value(INT32, x.shape), "zeros", body.shape(x.shape))
        border = inside.method("pad", pairs, 1).method("bool")
        return body.tensor(x).method("pad", pairs, 0).method("mask_fill", border, value)
    number = body.number(value, INT32 if x.dtype.kind == "b" else x.dtype)
    return as_result(as_int(body.tensor(x), x.dtype).method("pad", pairs, number), x.dtype)


@rule("continued")
def _continued(body: Body, node: Node, x: Value, widths: Any, mode: str) -> Expr | None:
    padded = list(itertools.dropwhile(lambda pair: tuple(pair) == (0, 0), widths))
    if not padded or x.dtype.kind == "b":
        return None
    variant = atom(f"{OPS}::PadMode::{mode.title()}")
    return body.tensor(x).method("pad", width_pairs(body, padded), variant)


@rule("roll")
def _roll(body: Body, node: Node, x: Value, shift: Any, axis: Any) -> Expr | None:
    shifts, axes = ([*one] if isinstance(one, list | tuple) else [one] for one in (shift, axis))
    if not all(isinstance(one, int | Size) for one in shifts + axes):
        return None
    tensor = body.tensor(x)
    for along, count in zip(axes, itertools.cycle(shifts)):
        tensor = tensor.method("roll_dim", body.numbers.index(count), along % x.ndim)
    return tensor


@rule("slice")
def _slice(body: Body, node: Node, x: Value, axis: int, start: Dim, stop: Dim, step: int) -> Expr:
    body.natural |= {node.result} if x in body.natural else set()
    first = atom("") if is_plain(start, 0) else body.size(start)
    span = first.op("..", body.size(stop) if stop != x.shape[axis] else atom(""))
    span = span if step == 1 else _macro([_stepped(body, span, step)])
    return body.tensor(x).method("slice_dim", axis, span)


@rule("narrow")
def _narrow(body: Body, node: Node, x: Any, axis: int, start: Any, length: Any) -> Expr | None:
    """Unlike a slice, Burn's panics where Python raises. It also panics for a length of 0."""
    if not (isinstance(x, Value) and isinstance(start, int | Size) and at_least(bare(start), 0)):
        return None
    if not at_least(bare(length), 1):
        return None
    body.natural |= {node.result} if x in body.natural else set()
    return body.tensor(x).method("narrow", axis % x.ndim, body.size(start), body.size(length))


def _stepped(body: Body, span: Expr, step: Dim) -> Expr:
    written = body.size(step)
    return span.op(";", written if written.kind == "atom" else cast(written, "isize"))


def _macro(spans: Sequence[Expr]) -> Expr:
    return items("s![", spans)


@rule("getitem")
def _getitem(body: Body, node: Node, x: Value, key: Any) -> Expr | None:
    """Integers and slices as they were written, since Burn counts and clamps as Python does."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if not isinstance(x, Value) or not node.result.ndim or not all(map(_is_basic, entries)):
        return None
    if Ellipsis in entries:
        at = entries.index(Ellipsis)
        entries[at : at + 1] = [slice(None)] * (x.ndim - len(entries) + 1)
    spans = {at: one for at, one in enumerate(entries) if type(one) is slice and one != slice(None)}
    tensor, rank = body.tensor(x), x.ndim
    if len(spans) > 1:
        every = (spans.get(at, slice(None)) for at in range(max(spans) + 1))
        tensor = tensor.method("slice", _macro([_span(body, one) for one in every]))
    elif spans:
        ((axis, one),) = spans.items()
        span = _span(body, one)
        # Outside the macro, Clippy takes `1..-1` for a mistake.
        is_odd = span.text == ";" or (span.parts[0].text and span.parts[1].text.startswith("-"))
        tensor = tensor.method("slice_dim", axis, _macro([span]) if is_odd else span)
    body.natural |= {node.result} if x in body.natural else set()
    for axis, index in reversed(list(enumerate(entries))):
        if type(index) is not slice:
            row = body.numbers.index(index).typed("usize")
            tensor = ranked(tensor, "select_dim", rank := rank - 1, axis, row).typed("", "row")
    return tensor


def _is_basic(entry: Any) -> bool:
    if type(entry) is not slice:
        return entry is Ellipsis or (isinstance(entry, int | Size) and type(entry) is not bool)
    bounds = [one for one in (entry.start, entry.stop) if one is not None]
    is_forward = entry.step is None or (isinstance(entry.step, int) and entry.step > 0)
    return is_forward and all(isinstance(one, int | Size) for one in bounds)


def _span(body: Body, entry: slice) -> Expr:
    bounds = [None if is_plain(entry.start, 0) else entry.start, entry.stop]
    kinds = {body.numbers.type_of(one) for one in bounds if one is not None}
    kind = "usize" if kinds <= {"usize"} else "i64"
    start, stop = (atom("") if one is None else body.numbers.typed(one, kind) for one in bounds)
    span = start.op("..", stop)
    is_every = entry.step is None or is_plain(entry.step, 1)
    return span if is_every else _stepped(body, span, entry.step)


def _indices(body: Body, indices: Value, size: Dim) -> Expr:
    """Burn takes no negative index."""
    if indices in body.natural or (isinstance(indices, Constant) and indices.data.min() >= 0):
        return body.tensor(indices)
    return call("from_start", body.tensor(indices), body.size(size))


@rule("take")
def _take(body: Body, node: Node, x: Value, axis: int, indices: Value) -> Expr:
    tensor, picked = body.tensor(x), _indices(body, indices, axes_of(x)[axis])
    if indices.ndim > 1:
        return tensor.method(f"take::<{indices.ndim}, {node.result.ndim}>", axis, picked)
    tensor = tensor.method("select", axis, picked)
    return tensor if indices.ndim else squeezed(tensor, [axis], node.result.ndim)


@rule("gather")
def _gather(body: Body, node: Node, x: Value, axis: int, indices: Value) -> Expr:
    return body.tensor(x).method("gather", axis, _indices(body, indices, axes_of(x)[axis]))
