"""The rarer operations: those of `burngen.xp`, and the shifts `<<` and `>>`.

Formulas of other operations would lose digits or overflow, so each kernel is the backend's own.
An export has only the formulas, and refuses an operation that has no sound one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from burngen.backend import Array, backend_of
from burngen.backend.context import context
from burngen.backend.lengths import is_dynamic
from burngen.backend.recording import refuse
from burngen.errors import DTypeError
from burngen.tensor.checks import check_broadcast
from burngen.tensor.nodes import is_open
from burngen.tensor.operands import Operand, namespace
from burngen.tensor.operation import op
from burngen.tensor.ops.activation import sigmoid
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.ops.shapes import concat
from burngen.tensor.public import Binary, Unary, binary, named, unary
from burngen.tensor.tensor import Tensor

_Slopes = Callable[..., Any] | None
"""Called as `slopes(xp, out, *inputs)`, it gives the derivative for each input."""


def _refusal(name: str) -> str:
    return f"xp.{name} cannot be exported. Compute it outside, or with other operations."


def _of_one(name: str, slope: _Slopes = None, *, core: bool = False) -> Unary:
    """The backend's function `name` of one operand."""

    @unary(core=core, refusal=_refusal(name))
    @named(name, f"`{name}` of each element.")
    def operation(x: Array) -> Array:
        return getattr(backend_of(x).xp, name)(x)

    if slope is not None:
        operation.vjp(lambda grad, out, x: grad * slope(namespace(grad), out, x))
    return operation


def _of_two(name: str, slopes: _Slopes = None, **row: Any) -> Binary:
    """The backend's function `name` of two operands."""

    @binary(core=False, refusal=_refusal(name), **row)
    @named(name, f"`{name}` of each pair of elements.")
    def operation(a: Array, b: Array) -> Array:
        return getattr(backend_of(a).xp, name)(a, b)

    if slopes is not None:

        @operation.vjp
        def rule(grad: Array, out: Array, a: Array, b: Array) -> tuple[Array, ...]:
            return tuple(grad * slope for slope in slopes(namespace(grad), out, a, b))

    return operation


asin = _of_one("asin", lambda xp, out, x: 1 / xp.sqrt((1 - x) * (1 + x)), core=True)
acos = _of_one("acos", lambda xp, out, x: -1 / xp.sqrt((1 - x) * (1 + x)), core=True)
atan = _of_one("atan", lambda xp, out, x: 1 / (1 + x * x), core=True)
asinh = _of_one("asinh", lambda xp, out, x: 1 / xp.hypot(x, 1), core=True)
acosh = _of_one("acosh", lambda xp, out, x: 1 / xp.sqrt(x - 1) / xp.sqrt(x + 1), core=True)

atanh = _of_one("atanh", lambda xp, out, x: 1 / ((1 - x) * (1 + x)))
atanh.composed(lambda x: (x.log1p() - (-x).log1p()) / 2)

tan = _of_one("tan", lambda xp, out, x: 1 + out * out)
tan.composed(lambda x: x.sin() / x.cos())

cosh = _of_one("cosh", lambda xp, out, x: xp.sinh(x))
cosh.composed(lambda x: (x - math.log(2)).exp() + (-x - math.log(2)).exp())

sinh = _of_one("sinh", lambda xp, out, x: xp.cosh(x))
sinh.composed(lambda x: x.tanh() * cosh(x))

log2 = _of_one("log2", lambda xp, out, x: 1 / (x * math.log(2)))
log2.composed(lambda x: x.log() / math.log(2))

log10 = _of_one("log10", lambda xp, out, x: 1 / (x * math.log(10)))
log10.composed(lambda x: x.log() / math.log(10))


def _atan2_slopes(xp: Any, out: Array, y: Array, x: Array) -> tuple[Array, Array]:
    radius = xp.hypot(y, x)
    radius = xp.where(radius == 0, 1, radius)
    return x / radius / radius, -y / radius / radius


atan2 = _of_two("atan2", _atan2_slopes)


@atan2.composed
def _atan2_composed(y: Tensor, x: Tensor) -> Tensor:
    def is_negative(z: Tensor) -> Tensor:
        return (z < 0) | (1 / z < 0)  # The second finds -0.0.

    slope = where(abs(y) == abs(x), abs(y).sign(), abs(y / x))  # Two zeros, or two infinities.
    angle = atan(slope)
    angle = where(is_negative(x), math.pi - angle, angle)
    return angle * where(is_negative(y), -1, 1)


def _hypot_slopes(xp: Any, out: Array, a: Array, b: Array) -> tuple[Array, Array]:
    radius = xp.where(out == 0, 1, out)
    return a / radius, b / radius


hypot = _of_two("hypot", _hypot_slopes)


@hypot.composed
def _hypot_composed(a: Tensor, b: Tensor) -> Tensor:
    large, small = abs(a).maximum(abs(b)), abs(a).minimum(abs(b))
    return large * (1 + where(small == large, 1, small / large) ** 2).sqrt()


def _logaddexp_slopes(xp: Any, out: Array, a: Array, b: Array) -> tuple[Array, Array]:
    gap = xp.where((a == b) & xp.isinf(a), 0, a - b)  # Equal infinities share the gradient too.
    return sigmoid.of(gap), sigmoid.of(-gap)


logaddexp = _of_two("logaddexp", _logaddexp_slopes)


@logaddexp.composed
def _logaddexp_composed(a: Tensor, b: Tensor) -> Tensor:
    return a.maximum(b) + where(a == b, 0, -abs(a - b)).exp().log1p()


signbit = _of_one("signbit")
copysign = _of_two("copysign", lambda xp, out, a, b: (xp.sign(a) * xp.sign(out), 0))
# Promotion would compute 16-bit floats in float32, whose next value rounds back.
nextafter = _of_two("nextafter", lambda xp, out, a, b: (1, 0), promote=None)


def _explain_shift(name: str, a: Array, b: Array) -> None:
    check_broadcast(name, a, b)
    if a.dtype.kind not in "iu":
        raise DTypeError(f"{name}: expected integers, got {a.dtype}.")


bitwise_left_shift = _of_two("bitwise_left_shift", promote="number", explain=_explain_shift)
bitwise_right_shift = _of_two("bitwise_right_shift", promote="number", explain=_explain_shift)


@op(promote="number", name="cumulative_prod")
def cumprod(x: Array, *, axis: int) -> Array:
    return x.cumprod(axis, dtype=x.dtype)


@cumprod.vjp
def _cumprod_vjp(grad: Array, out: Array, x: Array, *, axis: int) -> Array:
    # An element's gradient is the product before it, times `total[i] = grad[i] + x[i + 1] *
    # total[i + 1]`. Each pass doubles how far that sum reaches, and nothing is divided by zero.
    xp = namespace(x)
    total, out, x = (xp.moveaxis(each, axis, 0) for each in (grad, out, x))
    factors, reach = x[1:], 1
    while reach < len(x):
        total = xp.concat([total[:-reach] + factors * total[reach:], total[-reach:]])
        factors, reach = factors[:-reach] * factors[reach:], 2 * reach
    return xp.moveaxis(total * xp.concat([xp.ones_like(x[:1]), out[:-1]]), 0, axis)


@cumprod.composed
def _cumprod_composed(x: Tensor, *, axis: int) -> Tensor:
    if is_dynamic(size := x.shape[axis]):
        refuse("xp.cumulative_prod cannot be exported along a dynamic axis. Give it a fixed size.")
    x = x.swapaxes(0, axis)
    for reach in (1 << n for n in range(max(size - 1, 0).bit_length())):
        x = concat([x[:reach], x[reach:] * x[:-reach]])  # Twice as many factors in each element.
    return x.swapaxes(0, axis)


def values_of(name: str, x: Operand) -> np.ndarray[Any, Any]:
    """The values that decide the shape of the result of `xp`'s function `name`."""
    if context.recording is not None and is_open(x):
        refuse(
            f"xp.{name} cannot be exported: values decide its shape. Keep a mask, and use bg.where."
        )
    return np.asarray(x)
