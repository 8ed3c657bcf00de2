"""The rarer operations: those of `burngen.xp`, and the shifts `<<` and `>>`.

Formulas of other operations would lose digits or overflow, so each is the backend's own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from burngen.backend import Array, backend_of
from burngen.errors import DTypeError
from burngen.tensor.checks import check_broadcast
from burngen.tensor.dtypes import Promotion
from burngen.tensor.operands import Operand
from burngen.tensor.primitive import Primitive, primitive


def _native(
    name: str, slopes: Callable[..., Any] | None = None, promote: Promotion | None = "float"
) -> Primitive:
    """The backend's function `name`. `slopes(xp, out, *inputs)` gives its derivatives."""

    @primitive(promote=promote, name=name, explain=_explain)
    def operation(*arrays: Array) -> Array:
        return getattr(backend_of(arrays[0]).xp, name)(*arrays)

    if slopes is None:
        return operation

    @operation.vjp
    def rule(grad: Array, out: Array, *arrays: Array) -> tuple[Array, ...]:
        found = slopes(backend_of(grad).xp, out, *arrays)
        return tuple(grad * slope for slope in (found if len(arrays) > 1 else [found]))

    return operation


def _explain(name: str, *arrays: Array) -> None:
    check_broadcast(name, *arrays)
    if name.endswith("shift") and arrays[0].dtype.kind not in "iu":
        raise DTypeError(f"{name}: expected integers, got {arrays[0].dtype}.")


def _atan2_slopes(xp: Any, out: Array, y: Array, x: Array) -> tuple[Array, Array]:
    radius = xp.hypot(y, x)
    radius = xp.where(radius == 0, 1, radius)
    return x / radius / radius, -y / radius / radius


def _hypot_slopes(xp: Any, out: Array, a: Array, b: Array) -> tuple[Array, Array]:
    radius = xp.where(out == 0, 1, out)
    return a / radius, b / radius


def _logaddexp_slopes(xp: Any, out: Array, a: Array, b: Array) -> tuple[Array, Array]:
    gap = xp.where(a == b, 0, a - b)  # Equal infinities share the gradient too.
    return 1 / (1 + xp.exp(-gap)), 1 / (1 + xp.exp(gap))


tan = _native("tan", lambda xp, out, x: 1 + out * out)
sinh = _native("sinh", lambda xp, out, x: xp.cosh(x))
cosh = _native("cosh", lambda xp, out, x: xp.sinh(x))
asin = _native("asin", lambda xp, out, x: 1 / xp.sqrt((1 - x) * (1 + x)))
acos = _native("acos", lambda xp, out, x: -1 / xp.sqrt((1 - x) * (1 + x)))
atan = _native("atan", lambda xp, out, x: 1 / (1 + x * x))
asinh = _native("asinh", lambda xp, out, x: 1 / xp.hypot(x, 1))
acosh = _native("acosh", lambda xp, out, x: 1 / xp.sqrt(x - 1) / xp.sqrt(x + 1))
atanh = _native("atanh", lambda xp, out, x: 1 / ((1 - x) * (1 + x)))
log2 = _native("log2", lambda xp, out, x: 1 / (x * math.log(2)))
log10 = _native("log10", lambda xp, out, x: 1 / (x * math.log(10)))
atan2 = _native("atan2", _atan2_slopes)
hypot = _native("hypot", _hypot_slopes)
logaddexp = _native("logaddexp", _logaddexp_slopes)
copysign = _native("copysign", lambda xp, out, a, b: (xp.sign(a) * xp.sign(out), 0))
signbit = _native("signbit")
bitwise_left_shift = _native("bitwise_left_shift", promote="number")
bitwise_right_shift = _native("bitwise_right_shift", promote="number")
# Promotion would compute 16-bit floats in float32, whose next value rounds back.
nextafter = _native("nextafter", lambda xp, out, a, b: (1, 0), promote=None)


@primitive(promote="number", name="cumulative_prod")
def cumprod(x: Array, *, axis: int) -> Array:
    return x.cumprod(axis, dtype=x.dtype)


@cumprod.vjp
def _cumprod_vjp(grad: Array, out: Array, x: Array, *, axis: int) -> Array:
    # An element's gradient is the product before it, times `total[i] = grad[i] + x[i + 1] *
    # total[i + 1]`. Each pass doubles how far that sum reaches, and nothing is divided by zero.
    xp = backend_of(x).xp
    total, out, x = (xp.moveaxis(each, axis, 0) for each in (grad, out, x))
    factors, reach = x[1:], 1
    while reach < len(x):
        total = xp.concatenate([total[:-reach] + factors * total[reach:], total[-reach:]])
        factors, reach = factors[:-reach] * factors[reach:], 2 * reach
    return xp.moveaxis(total * xp.concatenate([xp.ones_like(x[:1]), out[:-1]]), 0, axis)


def values_of(name: str, x: Operand) -> np.ndarray[Any, Any]:
    """The values that decide the shape of a result. An export refuses this by `name`."""
    return np.asarray(x)
