"""Operations on two or three tensors that broadcast: arithmetic, comparison, logic and choice."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from burngen.backend import Array, backend_of, spans
from burngen.backend.context import context
from burngen.backend.graph_backend import Scalar
from burngen.backend.kernels import numpy_choices, pointwise
from burngen.backend.tracing import require
from burngen.errors import ArgumentError, DTypeError, ShapeError
from burngen.tensor.advice import mask_advice
from burngen.tensor.checks import broadcasts_to, check_broadcast, check_present
from burngen.tensor.dtypes import BOOL, FLOAT32, INT32, is_float, is_half, largest
from burngen.tensor.guards import require_all
from burngen.tensor.nodes import broadcast_shape, emit, emit_elementwise, is_open, plain
from burngen.tensor.operands import FLOAT32_MAX, NUMBERS, Operand, as_tensor, namespace
from burngen.tensor.operation import op
from burngen.tensor.public import Binary, binary, named, public, unary
from burngen.tensor.retention import reads
from burngen.tensor.tensor import Tensor, wrap

Pair = tuple[Array, Array]


@binary(promote="common")
def add(a: Array, b: Array) -> Array:
    """`a + b`."""
    return a + b


@add.vjp
@reads()
def _add_vjp(grad: Array, out: Array, a: Array, b: Array) -> Pair:
    return grad, grad


def _explain_subtract(name: str, a: Array, b: Array) -> None:
    check_broadcast(name, a, b)
    if a.dtype == BOOL:
        raise DTypeError(f"{name}: expected numbers, got bool. Use ^, or astype() first.")


@binary(promote="common", explain=_explain_subtract)
def subtract(a: Array, b: Array) -> Array:
    """`a - b`."""
    return a - b


@subtract.vjp
@reads()
def _subtract_vjp(grad: Array, out: Array, a: Array, b: Array, *, needs: list[bool]) -> Pair:
    return grad, -grad if needs[1] else None


@binary(promote="common")
def multiply(a: Array, b: Array) -> Array:
    """`a * b`."""
    return a * b


@multiply.vjp
@reads(a="b", b="a")
def _multiply_vjp(grad: Array, out: Array, a: Array, b: Array, *, needs: list[bool]) -> Pair:
    return grad * b if needs[0] else None, grad * a if needs[1] else None


@op(promote="float")
def gated(gate: Array, x: Array) -> Array:
    """`gate * x`, where a gate of 0 wins over inf and nan: what is not counted adds nothing."""
    return pointwise(x).gated(gate, x)


@gated.vjp
def _gated_vjp(grad: Array, out: Array, gate: Array, x: Array, *, needs: list[bool]) -> Pair:
    return gated.of(grad, x) if needs[0] else None, gated.of(grad, gate)


@gated.composed
def _gated_composed(gate: Tensor, x: Tensor) -> Tensor:
    return where(gate == 0, 0, gate * x)


@binary()
def divide(a: Array, b: Array) -> Array:
    """`a / b`, as floats."""
    return a / b


@divide.vjp
@reads("b", out="b")
def _divide_vjp(grad: Array, out: Array, a: Array, b: Array, *, needs: list[bool]) -> Pair:
    scaled = grad / b
    return scaled, -scaled * out if needs[1] else None


def _check_divisor(name: str, b: Array) -> None:
    # Integers have no infinity, and the backends would each make up a different result.
    if not is_float(b.dtype):
        require(b != 0, f"{name}: integer division by zero.", error=ArgumentError)


def _division_node(name: str, a: Tensor, b: Tensor) -> Tensor:
    if not is_float(b.dtype):
        error = ArgumentError(f"{name}: integer division by zero.")
        if (number := plain(b)) is not b:
            if number == 0:
                raise error
        elif is_open(b) and not spans.span_of(b._array).inside(1, None):
            require_all(b != 0, error)
    return emit_elementwise(name, a=a, b=b)


@binary(promote="number")
def floor_divide(a: Array, b: Array) -> Array:
    """`a // b`."""
    _check_divisor("floor_divide", b)
    if is_float(b.dtype):  # Left alone, JAX gives nan where NumPy gives an infinity.
        return backend_of(a).xp.where(b == 0, a / b, a // b)
    return a // b


@floor_divide.vjp
def _floor_divide_vjp(grad: Array, out: Array, a: Array, b: Array) -> Pair:
    zeros = namespace(grad).zeros_like
    return zeros(a), zeros(b)


@binary(promote="number")
def remainder(a: Array, b: Array) -> Array:
    """`a % b`, which has the sign of `b`."""
    _check_divisor("remainder", b)
    return a % b


@remainder.vjp
def _remainder_vjp(grad: Array, out: Array, a: Array, b: Array, *, needs: list[bool]) -> Pair:
    return grad, -grad * (a // b) if needs[1] else None


floor_divide.node(functools.partial(_division_node, "floor_divide"))
remainder.node(functools.partial(_division_node, "remainder"))


def power(a: Operand, b: Operand) -> Tensor:
    """`a ** b`. Where `a` is 0, the gradient for `b` is 0."""
    if type(b) is int and 1 <= b <= 4:
        return _small_power(a, exponent=b)
    return _power(a, b)


@op(promote="number", name="power", autocast="float32")
def _small_power(x: Array, *, exponent: int) -> Array:
    """Products are many times faster than `pow`."""
    out = x
    for _ in range(exponent - 1):
        out = out * x
    return out


@_small_power.vjp
@reads("x")
def _small_power_vjp(grad: Array, out: Array, x: Array, *, exponent: int) -> Array:
    grad = grad * exponent
    for _ in range(exponent - 1):
        grad = grad * x
    return grad


@_small_power.node
def _small_power_node(x: Tensor, *, exponent: int) -> Tensor:
    return emit_elementwise("power", a=x, b=wrap(Scalar(exponent, x.dtype)))


@op(promote="number", explain=check_broadcast, autocast="float32", shape=broadcast_shape)
def _power(a: Array, b: Array) -> Array:
    if not is_float(b.dtype):
        message = "power: an integer has no negative powers. Make the base or exponent a float."
        require(b >= 0, message, error=ArgumentError)
        return pointwise(a).integer_power(a, b)
    return a**b


@_power.node
def _power_node(a: Tensor, b: Tensor) -> Tensor:
    if b.dtype.kind == "i":
        spans.require(b._array, 0, None, ArgumentError("power: an integer has no negative powers."))
    return emit_elementwise("power", a=a, b=b)


@_power.vjp
def _power_vjp(grad: Array, out: Array, a: Array, b: Array, *, needs: list[bool]) -> Pair:
    xp = namespace(grad)
    flat = b == 0
    if all(needs):  # The slope for `a` is 0 there, but its derivative for `b` is `1 / a`.
        flat = flat & xp.isinf(1 / a)
    return (
        grad * b * a ** xp.where(flat, 1, b - 1) if needs[0] else None,
        grad * xp.where(a == 0, 0, out * xp.log(xp.where(a == 0, 1, a))) if needs[1] else None,
    )


@binary(promote="exact")
def maximum(a: Array, b: Array) -> Array:
    """The larger of each pair. Equal values share the gradient evenly."""
    return backend_of(a).xp.maximum(a, b)


@binary(promote="exact")
def minimum(a: Array, b: Array) -> Array:
    """The smaller of each pair. Equal values share the gradient evenly."""
    return backend_of(a).xp.minimum(a, b)


@maximum.vjp
@minimum.vjp
def _extreme_vjp(grad: Array, out: Array, a: Array, b: Array, *, needs: list[bool]) -> Pair:
    share = chosen(a == b, grad * 0.5, grad)
    return (
        chosen(a == out, share, 0) if needs[0] else None,
        chosen(b == out, share, 0) if needs[1] else None,
    )


def _logical_node(name: str, on_bools: str, a: Tensor, b: Tensor) -> Tensor:
    """The targets have no arithmetic on bools, where it means "or" and "and"."""
    return emit_elementwise(on_bools if a.dtype == BOOL else name, a=a, b=b)


add.node(functools.partial(_logical_node, "add", "bitwise_or"))
maximum.node(functools.partial(_logical_node, "maximum", "bitwise_or"))
multiply.node(functools.partial(_logical_node, "multiply", "bitwise_and"))
minimum.node(functools.partial(_logical_node, "minimum", "bitwise_and"))


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """`a` where the boolean `condition` is true, else `b`."""
    return _where(condition, _as_fill(a, b), _as_fill(b, a))


def _as_fill(value: Operand, other: Operand) -> Operand:
    """A mask's -1e9 only means "very large", so half precision takes the largest that it has."""
    if type(value) not in NUMBERS or not isinstance(other, Tensor) or not is_half(other.dtype):
        return value
    number = cast(float, value)
    if max(1e9, limit := largest(other.dtype)) <= abs(number) <= FLOAT32_MAX:
        return math.copysign(limit, number)
    return value


@op(promote="exact", keep=[0], explain=check_broadcast)
def _where(condition: Array, a: Array, b: Array) -> Array:
    check_present("where", condition, a, b)
    if condition.dtype != BOOL:
        raise DTypeError(
            f"where: expected a bool condition, got {condition.dtype}. Compare it, as in `x != 0`."
        )
    return chosen(condition, a, b)


def chosen(condition: Array, a: Array, b: Array) -> Array:
    """`where` for kernels and rules, on raw arrays or tensors. One choice may be an integer."""
    like = b if type(a) is int else a
    is_long = type(condition) is np.ndarray and condition.size > numpy_choices.MANY
    if is_long and like.dtype == FLOAT32:
        return numpy_choices.where(condition, a, b)
    return namespace(like).where(condition, a, b)


@_where.vjp
@reads("condition")
def _where_vjp(
    grad: Array, out: Array, condition: Array, a: Array, b: Array, *, needs: list[bool]
) -> tuple[Array, ...]:
    return (
        None,
        chosen(condition, grad, 0) if needs[1] else None,
        chosen(condition, 0, grad) if needs[2] else None,
    )


@_where.node
def _where_node(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    shape = broadcast_shape(condition, a, b)
    return emit("where", a.dtype, shape, condition=condition, a=plain(a), b=plain(b))


@public
def mask_fill(x: Tensor, mask: Operand, value: Operand) -> Tensor:
    """This tensor with `value` where the boolean `mask`, broadcast to its shape, is true."""
    mask = as_tensor(mask, like=x)
    if mask.dtype != BOOL:
        raise DTypeError(
            f"mask_fill: expected a bool mask, true where to fill, got {mask.dtype}. "
            + mask_advice(mask.dtype)
        )
    if not broadcasts_to(mask.shape, x.shape):
        raise ShapeError(
            f"mask_fill: expected a mask that broadcasts to {x.shape}, got {mask.shape}."
        )
    return _where(mask, _as_fill(value, x), x)


@public
def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit the values to `[min, max]`. A value on a bound keeps its whole gradient."""
    if min is None and max is None:
        raise ArgumentError("clip: expected min, max or both.")
    is_whole = all(isinstance(at, int | None) for at in (min, max)) if context.recording else False
    if is_whole and is_open(x) and x.dtype.kind == "i":  # Spans pass through these, for indices.
        x = x if min is None else maximum(x, min)
        return x if max is None else minimum(x, max)
    if min is not None:
        x = _where(less(x, min), min, x)
    return x if max is None else _where(greater(x, max), max, x)


def _comparison(name: str, compare: Callable[[Any, Any], Any]) -> Binary:
    @binary(promote="common")
    @named(name, f"`{name}` of each pair of elements, as bools.")
    def comparison(a: Array, b: Array) -> Array:
        return compare(a, b)

    @comparison.node
    def node(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype == BOOL and name not in ("equal", "not_equal"):  # Bools have no order there.
            a, b = a.astype(INT32), b.astype(INT32)
        return emit_elementwise(name, BOOL, a=a, b=b)

    return comparison


equal = _comparison("equal", operator.eq)
not_equal = _comparison("not_equal", operator.ne)
less = _comparison("less", operator.lt)
less_equal = _comparison("less_equal", operator.le)
greater = _comparison("greater", operator.gt)
greater_equal = _comparison("greater_equal", operator.ge)


def _explain_bitwise(name: str, *arrays: Array) -> None:
    check_broadcast(name, *arrays)
    if is_float(arrays[0].dtype):
        raise DTypeError(
            f"{name}: expected bools or integers, got floats. "
            "Put comparisons in parentheses, as in `(a > 0) & (b > 0)`."
        )


def _bitwise(name: str, combine: Callable[[Any, Any], Any]) -> Binary:
    @binary(promote="common", explain=_explain_bitwise)
    @named(name, f"`{name}` of each pair of bools or integers.")
    def bitwise(a: Array, b: Array) -> Array:
        return combine(a, b)

    return bitwise


bitwise_and = _bitwise("bitwise_and", operator.and_)
bitwise_or = _bitwise("bitwise_or", operator.or_)
bitwise_xor = _bitwise("bitwise_xor", operator.xor)


@unary(promote="common", explain=_explain_bitwise)
def invert(x: Array) -> Array:
    """`~x`, of bools or integers."""
    return ~x
