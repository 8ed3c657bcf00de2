"""The standard's functions of elements. A Python number may stand for either of two operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from burngen.tensor.dtypes import BOOL, is_float
from burngen.tensor.operands import Operand, as_tensor, held, promoted
from burngen.tensor.ops import arithmetic, elementwise, special
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.tensor import Tensor
from burngen.xp._arguments import converting


class _Unary(Protocol):
    def __call__(self, x: Operand, /) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, x1: Operand, x2: Operand, /) -> Tensor: ...


def _unary(name: str, operation: Callable[[Tensor], Tensor]) -> _Unary:
    def function(x: Operand, /) -> Tensor:
        return operation(as_tensor(x))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each element."
    return function


def _binary(name: str, operation: Callable[[Operand, Operand], Tensor]) -> _Binary:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return operation(x1, x2)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of each pair of elements."
    return function


def _truth(x: Operand) -> Operand:
    return x.astype(BOOL) if isinstance(x, Tensor) else np.asarray(x, BOOL)


def _isinf(x: Tensor) -> Tensor:
    return elementwise.abs(x) == math.inf if is_float(x.dtype) else ~x.isfinite()


def _nextafter(x1: Operand, x2: Operand) -> Tensor:
    return special.nextafter(*promoted(x1, x2, promotion="float"))


@converting
def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit the values to `[min, max]`. A bound that is nan gives nan."""
    if min is None and max is None:
        return +x
    out = x.clip(min, max)
    if not is_float(x.dtype):
        return out if is_float(out.dtype) else out.astype(x.dtype)
    for bound in (min, max):
        if bound is not None and not (isinstance(bound, int | float) and bound == bound):
            out = where(as_tensor(bound, x).isnan(), math.nan, out)
    return held(out, x.dtype)


abs = _unary("abs", elementwise.abs)
ceil = _unary("ceil", elementwise.ceil)
cos = _unary("cos", elementwise.cos)
exp = _unary("exp", elementwise.exp)
expm1 = _unary("expm1", elementwise.expm1)
floor = _unary("floor", elementwise.floor)
isfinite = _unary("isfinite", elementwise.isfinite)
isnan = _unary("isnan", elementwise.isnan)
log = _unary("log", elementwise.log)
log1p = _unary("log1p", elementwise.log1p)
negative = _unary("negative", elementwise.negative)
round = _unary("round", elementwise.round)
sign = _unary("sign", elementwise.sign)
sin = _unary("sin", elementwise.sin)
sqrt = _unary("sqrt", elementwise.sqrt)
tanh = _unary("tanh", elementwise.tanh)
acos = _unary("acos", special.acos)
acosh = _unary("acosh", special.acosh)
asin = _unary("asin", special.asin)
asinh = _unary("asinh", special.asinh)
atan = _unary("atan", special.atan)
atanh = _unary("atanh", special.atanh)
cosh = _unary("cosh", special.cosh)
log2 = _unary("log2", special.log2)
log10 = _unary("log10", special.log10)
signbit = _unary("signbit", special.signbit)
sinh = _unary("sinh", special.sinh)
tan = _unary("tan", special.tan)
bitwise_invert = _unary("bitwise_invert", arithmetic.invert)
conj = _unary("conj", lambda x: +x)
isinf = _unary("isinf", _isinf)
logical_not = _unary("logical_not", lambda x: ~x.astype(BOOL))
positive = _unary("positive", lambda x: +x)
real = _unary("real", lambda x: +x)
reciprocal = _unary("reciprocal", lambda x: 1 / x)
square = _unary("square", lambda x: x**2)
trunc = _unary("trunc", lambda x: where(x < 0, x.ceil(), x.floor()))

add = _binary("add", arithmetic.add)
bitwise_and = _binary("bitwise_and", arithmetic.bitwise_and)
bitwise_or = _binary("bitwise_or", arithmetic.bitwise_or)
bitwise_xor = _binary("bitwise_xor", arithmetic.bitwise_xor)
divide = _binary("divide", arithmetic.divide)
equal = _binary("equal", arithmetic.equal)
floor_divide = _binary("floor_divide", arithmetic.floor_divide)
greater = _binary("greater", arithmetic.greater)
greater_equal = _binary("greater_equal", arithmetic.greater_equal)
less = _binary("less", arithmetic.less)
less_equal = _binary("less_equal", arithmetic.less_equal)
maximum = _binary("maximum", arithmetic.maximum)
minimum = _binary("minimum", arithmetic.minimum)
multiply = _binary("multiply", arithmetic.multiply)
not_equal = _binary("not_equal", arithmetic.not_equal)
pow = _binary("pow", arithmetic.power)
remainder = _binary("remainder", arithmetic.remainder)
subtract = _binary("subtract", arithmetic.subtract)
atan2 = _binary("atan2", special.atan2)
bitwise_left_shift = _binary("bitwise_left_shift", special.bitwise_left_shift)
bitwise_right_shift = _binary("bitwise_right_shift", special.bitwise_right_shift)
copysign = _binary("copysign", special.copysign)
hypot = _binary("hypot", special.hypot)
logaddexp = _binary("logaddexp", special.logaddexp)
logical_and = _binary("logical_and", lambda a, b: bitwise_and(_truth(a), _truth(b)))
logical_or = _binary("logical_or", lambda a, b: bitwise_or(_truth(a), _truth(b)))
logical_xor = _binary("logical_xor", lambda a, b: bitwise_xor(_truth(a), _truth(b)))
nextafter = _binary("nextafter", _nextafter)
