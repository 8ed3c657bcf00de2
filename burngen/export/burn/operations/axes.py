"""Products, reductions and other operations along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from burngen.export.burn.body import Body
from burngen.export.burn.operations.common import (
    ACTIVATION,
    as_int,
    as_result,
    borrowed,
    converted,
    operands,
    plain_floats,
    rule,
    squeezed,
)
from burngen.export.burn.parts import dtype_name
from burngen.export.burn.syntax import Expr, atom, call
from burngen.export.graph import REDUCTIONS, Node, Value
from burngen.tensor.dtypes import INT32, is_float


@rule("matmul")
def _matmul(body: Body, node: Node, a: Value, b: Value) -> Expr:
    left, right, dtype, _ = operands(body, node, a, b)
    return as_result(as_int(left, dtype).method("matmul", as_int(right, dtype)), dtype)


@rule(*REDUCTIONS)
def _reduce(body: Body, node: Node, x: Value, axes: Sequence[int], keepdims: bool) -> Expr:
    tensor = as_int(body.tensor(x), x.dtype)
    if node.result.ndim == 0:
        return as_result(tensor.method(node.op), x.dtype)
    if len(axes) == 1:
        tensor = tensor.method(f"{node.op}_dim", *axes)
    else:
        tensor = tensor.method(f"{node.op}_dims", borrowed(axes))
    return as_result(tensor if keepdims else squeezed(tensor, axes, node.result.ndim), x.dtype)


@rule("var")
def _variance(body: Body, node: Node, x: Any, axis: Any, ddof: int, keepdims: bool) -> Expr | None:
    axis = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis
    if not (plain_floats(node) and isinstance(axis, int) and ddof == 0):
        return None
    found = body.tensor(x).method("var_bias", axis % x.ndim)
    return found if keepdims else squeezed(found, [axis % x.ndim], node.result.ndim)


def _positions(found: Expr, x: Value, result: Value) -> Expr:
    """Burn gives positions among floats as i32, and among integers as i64."""
    if is_float(x.dtype):
        return converted(found, INT32, result.dtype)
    return found.method("cast", atom(f"burn::tensor::IntDType::{dtype_name(result.dtype)}"))


@rule("argmax", "argmin")
def _extreme(body: Body, node: Node, x: Value, axis: int, keepdims: bool) -> Expr:
    body.natural.add(node.result)
    found = as_int(body.tensor(x), x.dtype).method(node.op, axis)
    found = found if keepdims else squeezed(found, [axis], node.result.ndim)
    return _positions(found, x, node.result)


@rule("argsort")
def _argsort(body: Body, node: Node, x: Value, axis: int, descending: bool) -> Expr:
    body.natural.add(node.result)
    order = call("stable_argsort", as_int(body.tensor(x), x.dtype), axis, bool(descending))
    return _positions(order, x, node.result)


@rule("cumsum")
def _cumsum(body: Body, node: Node, x: Value, axis: int) -> Expr:
    return body.tensor(x).method("cumsum", axis)


@rule("softmax", "log_softmax")
def _softmax(body: Body, node: Node, x: Value, axis: int) -> Expr:
    name = f"masked_{node.op}" if x in body.unbounded else f"{ACTIVATION}::{node.op}"
    weights = call(name, body.tensor(x), axis)
    dropout = body.attention_dropout()
    return weights if dropout is None else body.part(dropout).method("forward", weights)
