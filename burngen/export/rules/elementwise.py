"""Rules for the operations that work on each element alone."""

from __future__ import annotations

import functools
import math
from typing import Any

from burngen.export.graph import BINARY, COMPARISONS
from burngen.export.recording import Number, emit, same
from burngen.export.registry import lowers
from burngen.export.rules.extents import broadcast
from burngen.tensor import Tensor, autodiff, where
from burngen.tensor.dtypes import BOOL, INT32, DType, DTypeLike, as_dtype, is_float
from burngen.tensor.ops import activation, arithmetic, elementwise, loss
from burngen.tensor.primitive import convert_dtype

_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum"), "bitwise_or"),
    **dict.fromkeys(("multiply", "minimum"), "bitwise_and"),
}


def _primitive(module: Any, name: str) -> Any:
    return getattr(module, f"_{name}", None) or getattr(module, name)


def _plain(x: Tensor) -> Any:
    return x.number if type(x) is Number else x


def _unary(op: str, x: Tensor, **options: Any) -> Tensor:
    return emit(op, x.dtype, x.shape, x=x, **options)


def _binary(op: str, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == BOOL and op.startswith(("less", "greater")):
        a, b = a.astype(INT32), b.astype(INT32)
    op = _ON_BOOLS.get(op, op) if a.dtype == BOOL else op
    dtype, shape = BOOL if op in COMPARISONS else a.dtype, broadcast(a.shape, b.shape)
    return emit(op, dtype, shape, a=a if type(b) is Number else _plain(a), b=_plain(b))


for _module, _names in (
    (elementwise, "negative exp expm1 log log1p sqrt sin cos tanh erf sign"),
    (activation, "relu sigmoid gelu"),
    (arithmetic, "invert"),
):
    for _name in _names.split():
        lowers(_primitive(_module, _name))(functools.partial(_unary, _name))
for _name in BINARY:
    lowers(_primitive(arithmetic, _name))(functools.partial(_binary, _name))


@lowers(arithmetic._where)
def _where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    shape = broadcast(condition.shape, a.shape, b.shape)
    return emit("where", a.dtype, shape, condition=condition, a=_plain(a), b=_plain(b))


@lowers(convert_dtype)
def _cast(x: Tensor, *, dtype: DType) -> Tensor:
    return emit("cast", dtype, x.shape, x=x)


@lowers(autodiff.astype)
def _astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    return +x if as_dtype(dtype) == x.dtype else _cast(x, dtype=as_dtype(dtype))


@lowers(autodiff.to_device)
def _to_device(x: Tensor, device: object) -> Tensor:
    return +x


@lowers(arithmetic._small_power)
def _small_power(x: Tensor, *, exponent: int) -> Tensor:
    return _binary("power", x, Number(exponent, x.dtype))


@lowers(elementwise._abs)
def _abs(x: Tensor) -> Tensor:
    return same(x) if x.dtype.kind in "bu" else _unary("abs", x)


@lowers(elementwise._to_whole)
def _to_whole(x: Tensor, *, how: str) -> Tensor:
    return _unary(how.replace("rint", "round"), x) if is_float(x.dtype) else same(x)


@lowers(elementwise._isfinite)
def _isfinite(x: Tensor) -> Tensor:
    return abs(x) < math.inf if is_float(x.dtype) else Tensor.ones(x.shape, BOOL)


@lowers(activation._leaky_relu)
def _leaky_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, x * slope)


@lowers(activation._elu)
def _elu(x: Tensor, *, alpha: float) -> Tensor:
    return where(x > 0, x, x.minimum(0).expm1() * alpha)


@lowers(activation._silu)
def _silu(x: Tensor) -> Tensor:
    return x * activation.sigmoid(x)


@lowers(activation._softplus)
def _softplus(x: Tensor, *, beta: float) -> Tensor:
    scaled = x if beta == 1 else x * beta
    out = scaled.maximum(0) + (-abs(scaled)).exp().log1p()
    return out if beta == 1 else out / beta


@lowers(activation._hard_sigmoid)
def _hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (x * alpha + beta).clip(0, 1)


@lowers(activation._hardtanh)
def _hardtanh(x: Tensor, *, low: float, high: float) -> Tensor:
    return x.clip(low, high)


@lowers(loss._absolute)
def _absolute(error: Tensor) -> Tensor:
    return abs(error)


@lowers(loss._huber)
def _huber(error: Tensor, *, delta: float) -> Tensor:
    clipped = error.clip(-delta, delta)
    return clipped * (error - clipped / 2)


@lowers(loss._binary_cross_entropy)
def _binary_cross_entropy(p: Tensor, targets: Tensor) -> Tensor:
    return -targets * p.log().maximum(-100) - (1 - targets) * (-p).log1p().maximum(-100)


@lowers(loss._squared)
def _squared(error: Tensor) -> Tensor:
    return error * error


@lowers(loss._weighted)
def _weighted(weight: Tensor, losses: Tensor) -> Tensor:
    return where(weight == 0, 0, weight * losses)


@lowers(loss._logistic_loss)
def _logistic_loss(x: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    if_yes, if_no = activation.softplus(-x), activation.softplus(x)
    return _weighted(positive, if_yes) + _weighted(negative, if_no)
