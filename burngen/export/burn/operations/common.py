"""The table of rules, and what several rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from burngen.backend.formulas import is_traced
from burngen.backend.sizes import Dim
from burngen.export.burn.body import Body
from burngen.export.burn.parts import dtype_name, is_default
from burngen.export.burn.scope import ranked
from burngen.export.burn.syntax import Expr, atom, items, literal, prefix
from burngen.export.graph import Constant, Node, Value, values_in
from burngen.tensor.dtypes import DType, is_float

Rule: TypeAlias = Callable[..., Expr | None]
"""Takes the body, the node, and the node's arguments by name."""

RULES: dict[str, Rule] = {}
ACTIVATION, MODULE, OPS = (f"burn::tensor::{name}" for name in ("activation", "module", "ops"))


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def borrowed(values: Sequence[Any]) -> Expr:
    return prefix("&", literal(list(values)))


def plain_floats(node: Node, mask: Value | None = None) -> bool:
    """Whether a public operation converts nothing, so that Burn's function of its name fits."""
    dtypes = {x.dtype.name for x in values_in([node.args, node.result]) if x is not mask}
    has_tensors = isinstance(next(iter(node.args.values())), Value) and not node.has_raw_operand
    return has_tensors and dtypes in ({"float32"}, {"float64"})


def as_int(expr: Expr, dtype: DType) -> Expr:
    """Burn has few operations on bools."""
    return expr.method("int") if dtype.kind == "b" else expr


def as_result(expr: Expr, dtype: DType) -> Expr:
    """Undoes `as_int`."""
    return expr.method("bool") if dtype.kind == "b" else expr


def plain(operand: Any) -> Any:
    """A constant with no axes is as good as its number."""
    is_number = isinstance(operand, Constant) and not operand.shape
    return operand.data.item() if is_number else operand


def spread(body: Body, operand: Any, like: Value) -> Expr:
    """A tensor or a number, as a tensor of the shape of `like`."""
    if not isinstance(operand, Value):
        return filled(body, like, operand)
    if (operand.shape or (1,)) == (like.shape or (1,)):
        return body.tensor(operand)
    return body.tensor(operand).method("expand", body.shape(like.written or like.shape))


def filled(body: Body, like: Value, number: Any) -> Expr:
    shape = body.shape(like.written or like.shape)
    if number in (0, 1) and not is_traced(number):
        return body.create(like, "ones" if number else "zeros", shape)
    return body.create(like, "full", shape, body.number(number, like.dtype))


def converted(expr: Expr, old: DType, new: DType) -> Expr:
    if old == new:
        return expr
    if new.kind == "b":
        return expr.method("not_equal_scalar", 0)
    if is_default(new) and (old.kind == "b" or is_float(old) != is_float(new)):
        return expr.method("float" if is_float(new) else "int")
    kind = "FloatDType" if is_float(new) else "IntDType"
    return expr.method("cast", atom(f"burn::tensor::{kind}::{dtype_name(new)}"))


def operands(body: Body, node: Node, a: Any, b: Any) -> tuple[Expr, Expr, DType, bool]:
    """A tensor, a tensor or a number, their dtype, and whether the second is a number."""
    dtype = next(one.dtype for one in (a, b, node.result) if isinstance(one, Value))
    a, b, rank = plain(a), plain(b), node.result.ndim
    if isinstance(a, Value):
        left = body.aligned(a, rank, leads=True)
    else:
        left = filled(body, Value(dtype, (1,) * rank), a)
    if isinstance(b, Value):
        return left, body.aligned(b, rank, leads=dtype.kind == "b"), dtype, False
    if dtype.kind == "b":
        return left, filled(body, Value(dtype, (1,) * rank), b), dtype, False
    return left, body.number(b, dtype), dtype, True


def squeezed(expr: Expr, axes: Sequence[int], rank: int) -> Expr:
    """`expr` without `axes`, which leaves `rank`."""
    if rank == 0:
        return expr if len(axes) == 1 else expr.method("reshape", [1])
    if len(axes) == 1:
        return ranked(expr, "squeeze_dim", rank, *axes)
    return ranked(expr, "squeeze_dims", rank, borrowed(axes))


def width_pairs(body: Body, widths: Sequence[Sequence[Dim]]) -> Expr:
    return literal([items("(", map(body.size, pair)) for pair in widths])
