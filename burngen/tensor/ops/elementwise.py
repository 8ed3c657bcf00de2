"""Functions of one tensor, element by element."""

from __future__ import annotations

import functools
import math

from burngen.backend import Array, backend_of
from burngen.backend.kernels import pointwise
from burngen.errors import DTypeError
from burngen.tensor.dtypes import BOOL, is_float
from burngen.tensor.nodes import emit_elementwise, same
from burngen.tensor.operands import namespace
from burngen.tensor.public import public, unary
from burngen.tensor.retention import reads
from burngen.tensor.tensor import Tensor


def _explain_negative(name: str, x: Array) -> None:
    if x.dtype == BOOL:
        raise DTypeError(f"{name}: expected numbers, got bool. Use ~, or astype() first.")


@unary(promote=None, explain=_explain_negative)
def negative(x: Array) -> Array:
    """`-x`."""
    return -x


@negative.vjp
@reads()
def _negative_vjp(grad: Array, out: Array, x: Array) -> Array:
    return -grad


@unary(autocast="float32")
def exp(x: Array) -> Array:
    """e to the power of each element."""
    return backend_of(x).xp.exp(x)


@exp.vjp
@reads("out")
def _exp_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * out


@unary(autocast="float32")
def expm1(x: Array) -> Array:
    """`exp(x) - 1`, accurate near 0."""
    return backend_of(x).xp.expm1(x)


@expm1.vjp
def _expm1_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * (out + 1)


@unary(autocast="float32")
def log(x: Array) -> Array:
    """The natural logarithm."""
    return backend_of(x).xp.log(x)


@log.vjp
@reads("x")
def _log_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad / x


@unary(autocast="float32")
def log1p(x: Array) -> Array:
    """`log(1 + x)`, accurate near 0."""
    return backend_of(x).xp.log1p(x)


@log1p.vjp
def _log1p_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad / (1 + x)


@unary()
def sqrt(x: Array) -> Array:
    """The square root. Its gradient at 0 is infinite."""
    return backend_of(x).xp.sqrt(x)


@sqrt.vjp
@reads("out")
def _sqrt_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad / (2 * out)


@public
def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


@unary(promote="wide")
def erf(x: Array) -> Array:
    """The error function."""
    return pointwise(x).erf(x)


@erf.vjp
def _erf_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * namespace(x).exp(-x * x) * (2 / math.sqrt(math.pi))


@unary()
def sin(x: Array) -> Array:
    """The sine, of radians."""
    return backend_of(x).xp.sin(x)


@sin.vjp
def _sin_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * namespace(x).cos(x)


@unary()
def cos(x: Array) -> Array:
    """The cosine, of radians."""
    return backend_of(x).xp.cos(x)


@cos.vjp
def _cos_vjp(grad: Array, out: Array, x: Array) -> Array:
    return -grad * namespace(x).sin(x)


@unary()
def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return backend_of(x).xp.tanh(x)


@tanh.vjp
@reads("out")
def _tanh_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * (1 - out * out)


@unary(promote="common")
def abs(x: Array) -> Array:
    """The absolute value. Its gradient at 0 is 0."""
    return backend_of(x).xp.abs(x)


@abs.vjp
@reads("x")
def _abs_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * namespace(x).sign(x)


@abs.node
def _abs_node(x: Tensor) -> Tensor:
    return same(x) if x.dtype.kind in "bu" else emit_elementwise("abs", x=x)


@unary(promote="number")
def sign(x: Array) -> Array:
    """-1, 0 or 1. Its gradient is 0."""
    return backend_of(x).xp.sign(x)


@unary(promote="common")
def floor(x: Array) -> Array:
    """Round down. Its gradient is 0."""
    return backend_of(x).xp.floor(x) if is_float(x.dtype) else x


@unary(promote="common")
def ceil(x: Array) -> Array:
    """Round up. Its gradient is 0."""
    return backend_of(x).xp.ceil(x) if is_float(x.dtype) else x


@unary(promote="common")
def round(x: Array) -> Array:
    """Round to the nearest whole number, halves to even. Its gradient is 0."""
    return backend_of(x).xp.rint(x) if is_float(x.dtype) else x


@sign.vjp
@floor.vjp
@ceil.vjp
@round.vjp
def _staircase_vjp(grad: Array, out: Array, x: Array) -> Array:
    return namespace(x).zeros_like(x)


def _rounding_node(name: str, x: Tensor) -> Tensor:
    return emit_elementwise(name, x=x) if is_float(x.dtype) else same(x)


floor.node(functools.partial(_rounding_node, "floor"))
ceil.node(functools.partial(_rounding_node, "ceil"))
round.node(functools.partial(_rounding_node, "round"))


@public
def isnan(x: Tensor) -> Tensor:
    """Whether each element is nan."""
    return x != x


@unary(promote=None, core=False)
def isfinite(x: Array) -> Array:
    """Whether each element is neither nan nor infinite."""
    return backend_of(x).xp.isfinite(x)


@isfinite.composed
def _isfinite_composed(x: Tensor) -> Tensor:
    return abs(x) < math.inf if is_float(x.dtype) else Tensor.ones(x.shape, BOOL, x.device)
