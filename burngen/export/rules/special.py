"""Rules for the rarer operations: a formula where the targets allow a sound one."""

from __future__ import annotations

import functools
import math

from burngen.export.graph import INVERSES
from burngen.export.recording import emit, refuse
from burngen.export.registry import lowers
from burngen.tensor import Tensor, concat, where
from burngen.tensor.ops import special


def _refused(name: str, *operands: Tensor) -> Tensor:
    refuse(f"xp.{name} cannot be exported. Compute it outside, or with other operations.")


def _unary(op: str, x: Tensor) -> Tensor:
    return emit(op, x.dtype, x.shape, x=x)


for _name in ("copysign", "signbit", "nextafter", "bitwise_left_shift", "bitwise_right_shift"):
    lowers(getattr(special, _name))(functools.partial(_refused, _name))
for _name in INVERSES:
    lowers(getattr(special, _name))(functools.partial(_unary, _name))


@lowers(special.values_of)
def _values_of(name: str, x: Tensor) -> Tensor:
    refuse(f"xp.{name} cannot be exported: values decide its shape. Keep a mask, and use bg.where.")


@lowers(special.atan2)
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    def is_negative(z: Tensor) -> Tensor:
        return (z < 0) | (1 / z < 0)  # The second finds -0.0.

    slope = where(abs(y) == abs(x), abs(y).sign(), abs(y / x))  # Two zeros, or two infinities.
    angle = special.atan(slope)
    angle = where(is_negative(x), math.pi - angle, angle)
    return angle * where(is_negative(y), -1, 1)


@lowers(special.cumprod)
def _cumprod(x: Tensor, *, axis: int) -> Tensor:
    if type(size := x.shape[axis]) is not int:
        refuse("xp.cumulative_prod cannot be exported along a dynamic axis. Give it a fixed size.")
    x = x.swapaxes(0, axis)
    for reach in (1 << n for n in range(max(size - 1, 0).bit_length())):
        x = concat([x[:reach], x[reach:] * x[:-reach]])  # Twice as many factors in each element.
    return x.swapaxes(0, axis)


@lowers(special.tan)
def _tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


@lowers(special.cosh)
def _cosh(x: Tensor) -> Tensor:
    return (x - math.log(2)).exp() + (-x - math.log(2)).exp()


@lowers(special.sinh)
def _sinh(x: Tensor) -> Tensor:
    return x.tanh() * _cosh(x)


@lowers(special.atanh)
def _atanh(x: Tensor) -> Tensor:
    return (x.log1p() - (-x).log1p()) / 2


@lowers(special.log2)
def _log2(x: Tensor) -> Tensor:
    return x.log() / math.log(2)


@lowers(special.log10)
def _log10(x: Tensor) -> Tensor:
    return x.log() / math.log(10)


@lowers(special.hypot)
def _hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = abs(a).maximum(abs(b)), abs(a).minimum(abs(b))
    return large * (1 + where(small == large, 1, small / large) ** 2).sqrt()


@lowers(special.logaddexp)
def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return a.maximum(b) + where(a == b, 0, -abs(a - b)).exp().log1p()
