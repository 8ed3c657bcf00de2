"""Functions of one tensor, element by element."""

from __future__ import annotations

import math

from burngen.backend import Array, backend_of
from burngen.backend.kernels import pointwise
from burngen.errors import DTypeError
from burngen.tensor.dtypes import BOOL, is_float
from burngen.tensor.primitive import primitive
from burngen.tensor.retention import reads
from burngen.tensor.tensor import Tensor


def _explain_negative(name: str, x: Array) -> None:
    if x.dtype == BOOL:
        raise DTypeError(f"{name}: expected numbers, got bool. Use ~, or astype() first.")


@primitive(explain=_explain_negative)
def negative(x: Array) -> Array:
    return -x


@negative.vjp
@reads()
def _negative_vjp(grad: Array, out: Array, x: Array) -> Array:
    return -grad


def exp(x: Tensor) -> Tensor:
    """e to the power of each element."""
    return _exp(x)


@primitive(promote="float")
def _exp(x: Array) -> Array:
    return backend_of(x).xp.exp(x)


@_exp.vjp
@reads("out")
def _exp_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * out


def expm1(x: Tensor) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return _expm1(x)


@primitive(promote="float")
def _expm1(x: Array) -> Array:
    return backend_of(x).xp.expm1(x)


@_expm1.vjp
def _expm1_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * (out + 1)


def log(x: Tensor) -> Tensor:
    """The natural logarithm."""
    return _log(x)


@primitive(promote="float")
def _log(x: Array) -> Array:
    return backend_of(x).xp.log(x)


@_log.vjp
@reads("x")
def _log_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad / x


def log1p(x: Tensor) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return _log1p(x)


@primitive(promote="float")
def _log1p(x: Array) -> Array:
    return backend_of(x).xp.log1p(x)


@_log1p.vjp
def _log1p_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad / (1 + x)


def sqrt(x: Tensor) -> Tensor:
    """The square root. Its gradient at 0 is infinite."""
    return _sqrt(x)


@primitive(promote="float")
def _sqrt(x: Array) -> Array:
    return backend_of(x).xp.sqrt(x)


@_sqrt.vjp
@reads("out")
def _sqrt_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad / (2 * out)


def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / _sqrt(x)


def erf(x: Tensor) -> Tensor:
    """The error function."""
    return _erf(x)


@primitive(promote="wide")
def _erf(x: Array) -> Array:
    return pointwise(x).erf(x)


@_erf.vjp
def _erf_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * backend_of(x).xp.exp(-x * x) * (2 / math.sqrt(math.pi))


def sin(x: Tensor) -> Tensor:
    """The sine, of radians."""
    return _sin(x)


@primitive(promote="float")
def _sin(x: Array) -> Array:
    return backend_of(x).xp.sin(x)


@_sin.vjp
def _sin_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * backend_of(x).xp.cos(x)


def cos(x: Tensor) -> Tensor:
    """The cosine, of radians."""
    return _cos(x)


@primitive(promote="float")
def _cos(x: Array) -> Array:
    return backend_of(x).xp.cos(x)


@_cos.vjp
def _cos_vjp(grad: Array, out: Array, x: Array) -> Array:
    return -grad * backend_of(x).xp.sin(x)


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _tanh(x)


@primitive(promote="float")
def _tanh(x: Array) -> Array:
    return backend_of(x).xp.tanh(x)


@_tanh.vjp
@reads("out")
def _tanh_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * (1 - out * out)


def abs(x: Tensor) -> Tensor:
    """The absolute value. Its gradient at 0 is 0."""
    return _abs(x)


@primitive(promote="common")
def _abs(x: Array) -> Array:
    return backend_of(x).xp.abs(x)


@_abs.vjp
@reads("x")
def _abs_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * backend_of(x).xp.sign(x)


def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1. Its gradient is 0."""
    return _sign(x)


@primitive(promote="number")
def _sign(x: Array) -> Array:
    return backend_of(x).xp.sign(x)


def floor(x: Tensor) -> Tensor:
    """Round down. Its gradient is 0."""
    return _to_whole(x, how="floor")


def ceil(x: Tensor) -> Tensor:
    """Round up. Its gradient is 0."""
    return _to_whole(x, how="ceil")


def round(x: Tensor) -> Tensor:
    """Round to the nearest whole number, halves to even. Its gradient is 0."""
    return _to_whole(x, how="rint")


@primitive(promote="common", name="round")
def _to_whole(x: Array, *, how: str) -> Array:
    return getattr(backend_of(x).xp, how)(x) if is_float(x.dtype) else x


@_sign.vjp
@_to_whole.vjp
def _staircase_vjp(grad: Array, out: Array, x: Array, **options: str) -> Array:
    return backend_of(x).xp.zeros_like(x)


def isnan(x: Tensor) -> Tensor:
    """Whether each element is nan."""
    return x != x


def isfinite(x: Tensor) -> Tensor:
    """Whether each element is neither nan nor infinite."""
    return _isfinite(x)


@primitive
def _isfinite(x: Array) -> Array:
    return backend_of(x).xp.isfinite(x)
