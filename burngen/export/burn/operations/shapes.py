"""Operations that make tensors, rearrange them, or pick from them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from burngen.backend.sizes import Dim, Size, at_least
from burngen.export.burn.body import Body, ranked
from burngen.export.burn.operations.common import (
    INT32,
    OPS,
    as_int,
    as_result,
    filled,
    rule,
    spread,
    squeezed,
    width_pairs,
)
from burngen.export.burn.syntax import Expr, atom, call, items, literal
from burngen.export.graph import Constant, Node, Value


@rule("full")
def _full(body: Body, node: Node, value: Any) -> Expr:
    return filled(body, node.result, value)


@rule("arange")
def _arange(body: Body, node: Node, start: Dim, stop: Dim, step: int) -> Expr:
    # Only integer tensors have `arange`, so Rust infers the type.
    if step == 1:
        body.natural |= {node.result} if isinstance(start, int) and start >= 0 else set()
        bounds = body.number(start, INT32).op("..", body.number(stop, INT32))
        return call("Tensor::arange", bounds, body.device())
    bounds = literal(0).op("..", body.number(node.result.shape[0], INT32))
    numbers = call("Tensor::arange", bounds, body.device()).op("*", step)
    return numbers if start == 0 else numbers.op("+", body.number(start, INT32))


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
    if old == new:
        return tensor
    is_spelled_out = body.operation == "reshape" and body.places
    if not is_spelled_out and (named := _regrouped(tensor, old, new, body.operation)):
        return named
    if -1 in shape and all(isinstance(size, int) for size in shape):
        sizes = [body.size(size) if size != -1 else literal(-1) for size in shape]
        if any(size.kind != "atom" for size in sizes):  # A `usize` cannot stand beside a -1.
            sizes[shape.index(-1)] = body.size(new[shape.index(-1)])
        return tensor.method("reshape", sizes)
    return tensor.method("reshape", body.shape(new))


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
    parts = [body.tensor(one) for one in tensors if one.shape[axis] != 0]
    return call("Tensor::cat", items("vec![", parts), axis)


@rule("stack")
def _stack(body: Body, node: Node, tensors: Any, axis: int) -> Expr | None:
    if not all(isinstance(x, Value) and x.ndim and x.dtype == node.result.dtype for x in tensors):
        return None
    rank = node.result.ndim
    return call(f"Tensor::stack::<{rank}>", items("vec![", map(body.tensor, tensors)), axis % rank)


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
    if not all(type(one) is int for one in shifts + axes):
        return None
    tensor = body.tensor(x)
    for along, count in zip(axes, itertools.cycle(shifts)):
        tensor = tensor.method("roll_dim", count, along % x.ndim)
    return tensor


@rule("slice")
def _slice(body: Body, node: Node, x: Value, axis: int, start: Dim, stop: Dim, step: int) -> Expr:
    body.natural |= {node.result} if x in body.natural else set()
    first = body.size(start) if start != 0 else atom("")
    span = first.op("..", body.size(stop) if stop != x.shape[axis] else atom(""))
    if step != 1:
        bounds = (body.size(bound) for bound in (start, stop))
        first, last = (one if one.kind == "atom" else one.op("as", atom("isize")) for one in bounds)
        span = call("burn::tensor::Slice::new", first, call("Some", last), step)
    return body.tensor(x).method("slice_dim", axis, span)


@rule("getitem")
def _getitem(body: Body, node: Node, x: Value, key: Any) -> Expr | None:
    """`x[i]`, `x[:, -1]` and the like, which keep a negative index as it was written."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if not all(type(one) in (int, Size, slice, type(Ellipsis)) for one in entries):
        return None
    if entries[:1] == [Ellipsis] and Ellipsis not in entries[1:]:
        entries[:1] = [slice(None)] * (x.ndim - len(entries) + 1)
    *before, index = entries or [None]
    is_index = type(index) is int or (type(index) is Size and at_least(index, 0))
    if not is_index or x.ndim < 2 or any(one != slice(None) for one in before):
        return None
    at = literal(index).typed("usize") if type(index) is int else body.size(index)
    return ranked(body.tensor(x), "select_dim", x.ndim - 1, len(before), at).typed("", "row")


def _indices(body: Body, indices: Value, size: Dim) -> Expr:
    """Burn takes no negative index."""
    if indices in body.natural or (isinstance(indices, Constant) and indices.data.min() >= 0):
        return body.tensor(indices)
    return call("from_start", body.tensor(indices), body.size(size))


@rule("take")
def _take(body: Body, node: Node, x: Value, axis: int, indices: Value) -> Expr:
    tensor, picked = body.tensor(x), _indices(body, indices, x.shape[axis])
    if indices.ndim > 1:
        return tensor.method(f"take::<{indices.ndim}, {node.result.ndim}>", axis, picked)
    tensor = tensor.method("select", axis, picked)
    return tensor if indices.ndim else squeezed(tensor, [axis], node.result.ndim)


@rule("gather")
def _gather(body: Body, node: Node, x: Value, axis: int, indices: Value) -> Expr:
    return body.tensor(x).method("gather", axis, _indices(body, indices, x.shape[axis]))
