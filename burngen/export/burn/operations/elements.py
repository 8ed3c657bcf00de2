"""Operations that work element by element."""

from __future__ import annotations

from typing import Any

from burngen.export.burn import source
from burngen.export.burn.body import Body
from burngen.export.burn.operations.common import (
    ACTIVATION,
    as_int,
    converted,
    operands,
    plain,
    plain_floats,
    rule,
    spread,
)
from burngen.export.burn.parts import is_default
from burngen.export.burn.scope import type_of
from burngen.export.burn.syntax import Expr, call, prefix
from burngen.export.graph import COMPARISONS, INVERSES, Node, Value
from burngen.tensor.dtypes import is_float

_NEUTRAL = {"add": ("0", "0.0"), "multiply": ("1", "1.0")}
_MIRRORED = {"less": "greater", "less_equal": "greater_equal"}
_MIRRORED |= {after: before for before, after in _MIRRORED.items()}


@rule("abs", "sign", "exp", "log", "log1p", "sqrt", "sin", "cos", "tanh", "erf", *INVERSES)
def _method(body: Body, node: Node, x: Value) -> Expr:
    return body.tensor(x) if x.dtype.kind == "b" else body.tensor(x).method(node.op)


@rule("floor", "ceil", "round", "detach")
def _float_method(body: Body, node: Node, x: Value) -> Expr:
    return body.tensor(x).method(node.op) if is_float(x.dtype) else body.tensor(x)


@rule("identity")
def _identity(body: Body, node: Node, x: Value) -> Expr:
    return body.tensor(x)


@rule("negative")
def _negative(body: Body, node: Node, x: Value) -> Expr:
    return prefix("-", body.tensor(x))


@rule("invert")
def _invert(body: Body, node: Node, x: Value) -> Expr:
    return body.tensor(x).method("bool_not" if x.dtype.kind == "b" else "bitwise_not")


@rule("expm1")
def _expm1(body: Body, node: Node, x: Value) -> Expr:
    # exp(x) - 1 would lose the digits of a small x.
    kept = body.kept(body.tensor(x), type_of(x), "x")
    return kept.op("/", 2.0).method("tanh").op("*", kept.method("exp").op("+", 1.0))


@rule("safe_sqrt")
def _safe_sqrt(body: Body, node: Node, x: Value) -> Expr:
    return call("safe_sqrt", body.tensor(x))


@rule("relu", "sigmoid")
def _activation(body: Body, node: Node, x: Value) -> Expr:
    if not is_float(x.dtype):
        return body.tensor(x) if x.dtype.kind == "b" else body.tensor(x).method("clamp_min", 0)
    return call(f"{ACTIVATION}::{node.op}", body.tensor(x))


@rule("gelu")
def _gelu(body: Body, node: Node, x: Value, approximate: bool) -> Expr:
    return call(f"{ACTIVATION}::gelu" + "_approximate" * bool(approximate), body.tensor(x))


@rule("silu", "hard_swish", "log_sigmoid", "leaky_relu", "elu", "softplus", "hard_sigmoid")
@rule("selu", "mish", "relu6", "hardtanh")
def _named_activation(body: Body, node: Node, x: Any, **settings: Any) -> Expr | None:
    if not plain_floats(node):
        return None
    numbers = (body.number(value, x.dtype) for value in settings.values())
    return call(f"{ACTIVATION}::{node.op}", body.tensor(x), *numbers)


@rule("dropout")
def _dropout(body: Body, node: Node, x: Any, p: float, training: bool) -> Expr | None:
    """Burn's layer drops only while the model trains, as `training=self.training` does."""
    keeps_mode = node.places and source.keeps_mode(node.places[-1])
    if not (keeps_mode and 0 < p < 1 and plain_floats(node)):
        return None
    layer = call("burn::nn::DropoutConfig::new", body.number(p, x.dtype)).method("init")
    return layer.method("forward", body.tensor(x))


@rule("cast")
def _cast(body: Body, node: Node, x: Value) -> Expr:
    return converted(body.tensor(x), x.dtype, node.result.dtype)


def _commuted(a: Any, b: Any) -> tuple[Any, Any]:
    return (a, b) if isinstance(plain(a), Value) else (b, a)


@rule("add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")
def _commutative(body: Body, node: Node, a: Any, b: Any) -> Expr:
    left, right, dtype, is_number = operands(body, node, *_commuted(a, b))
    if dtype.kind == "b":
        is_or = node.op in ("add", "maximum", "bitwise_or")
        name = "xor" if node.op == "bitwise_xor" else "or" if is_or else "and"
        return left.method(f"bool_{name}", right)
    match node.op:
        case "multiply" if a is b and not is_number:
            return left.method("square")
        case "add" | "multiply" if right.kind == "atom" and right.text in _NEUTRAL[node.op]:
            return left
        case "multiply" if right.text == "0":  # Clippy takes `* 0` for a mistake.
            return left.method("mul_scalar", right)
        case "add" | "multiply":
            return left.op("+" if node.op == "add" else "*", right)
        case "maximum":
            return left.method("clamp_min" if is_number else "max_pair", right)
        case "minimum":
            return left.method("clamp_max" if is_number else "min_pair", right)
    return left.method(node.op + "_scalar" * is_number, right)


@rule("subtract", "divide")
def _inverse(body: Body, node: Node, a: Any, b: Any) -> Expr:
    if isinstance(plain(a), Value) or not isinstance(plain(b), Value):
        left, right, *_ = operands(body, node, a, b)
        return left.op("-" if node.op == "subtract" else "/", right)
    tensor, number, *_ = operands(body, node, b, a)
    if node.op == "subtract":
        return prefix("-", tensor).op("+", number)
    inverse = tensor.method("recip")
    return inverse if number.text == "1.0" else inverse.op("*", number)


@rule("remainder")
def _remainder(body: Body, node: Node, a: Any, b: Any) -> Expr:
    left, right, *_ = operands(body, node, a, b)
    return left.op("%", right)


@rule("floor_divide")
def _floor_divide(body: Body, node: Node, a: Any, b: Any) -> Expr:
    # Burn's integer division rounds towards zero, but its remainder has the divisor's sign.
    left, right, dtype, is_number = operands(body, node, a, b)
    left = body.kept(left, type_of(node.result), "dividend")
    if not is_number:
        tensor = body.aligned(b, node.result.ndim, leads=True)
        right = body.kept(tensor, type_of(node.result), "divisor")
    quotient = left.op("-", left.op("%", right)).op("/", right)
    return quotient.method("round") if is_float(dtype) else quotient


@rule("power")
def _power(body: Body, node: Node, a: Any, b: Any) -> Expr:
    left, right, dtype, is_number = operands(body, node, a, b)
    if is_number and plain(b) == 2 and right.kind == "atom":
        return left.method("square")
    return left.method(("powf" if is_float(dtype) else "powi") + "_scalar" * is_number, right)


@rule(*COMPARISONS)
def _compare(body: Body, node: Node, a: Any, b: Any) -> Expr:
    name = node.op if isinstance(plain(a), Value) else _MIRRORED.get(node.op, node.op)
    left, right, dtype, is_number = operands(body, node, *_commuted(a, b))
    name = name.replace("less", "lower") + "_scalar" * is_number
    return as_int(left, dtype).method(name, as_int(right, dtype))


@rule("where")
def _where(body: Body, node: Node, condition: Value, a: Any, b: Any) -> Expr:
    result, a, b = node.result, plain(a), plain(b)
    flips = isinstance(a, Value) and not isinstance(b, Value)
    mask = body.aligned(condition, result.ndim, leads=flips)
    if flips:
        mask, a, b = mask.method("bool_not"), b, a
    if isinstance(a, Value):
        return spread(body, b, result).method("mask_where", mask, body.aligned(a, result.ndim))
    return spread(body, b, result).method("mask_fill", mask, body.number(a, result.dtype))


@rule("clip")
def _clip(body: Body, node: Node, **args: Any) -> Expr | None:
    x, low, high = args.values()
    bounds = {name: n for name, n in (("_min", low), ("_max", high)) if n is not None}
    numbers = (int, float) if is_float(node.result.dtype) else int
    if not (isinstance(x, Value) and x.dtype == node.result.dtype and is_default(x.dtype)):
        return None
    is_numbers = bounds and all(isinstance(n, numbers) for n in bounds.values())
    if x.dtype.kind == "b" or not is_numbers:
        return None
    if len(bounds) == 2 and not low <= high:  # Burn would panic.
        return None
    name = "clamp" if len(bounds) == 2 else "clamp" + "".join(bounds)
    return body.tensor(x).method(name, *(body.number(n, x.dtype) for n in bounds.values()))
