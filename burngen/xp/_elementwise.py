"""The standard's functions of elements that have no row of their own in the table."""

from __future__ import annotations

import math

import numpy as np

from burngen.backend.lengths import is_dynamic
from burngen.tensor.dtypes import BOOL, is_float
from burngen.tensor.operands import Operand, as_tensor, held, promoted
from burngen.tensor.ops import arithmetic, elementwise, special
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.public import ELEMENTWISE
from burngen.tensor.tensor import Tensor
from burngen.xp._arguments import converting

globals().update(ELEMENTWISE)  # Stored pickles name the rows' functions here.


def _truth(x: Operand) -> Operand:
    return Tensor(x, BOOL) if isinstance(x, Tensor) or is_dynamic(x) else np.asarray(x, BOOL)


@converting
def isinf(x: Tensor, /) -> Tensor:
    """Whether each element is infinite."""
    return abs(x) == math.inf if is_float(x.dtype) else ~x.isfinite()


def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    """The float after each of `x1`, in the direction of `x2`."""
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


@converting
def positive(x: Tensor, /) -> Tensor:
    """The same values, which is also what `real` and `conj` give for real numbers."""
    return +x


@converting
def reciprocal(x: Tensor, /) -> Tensor:
    """`1 / x`."""
    return 1 / x


@converting
def square(x: Tensor, /) -> Tensor:
    """`x * x`."""
    return x**2


@converting
def trunc(x: Tensor, /) -> Tensor:
    """Round towards 0."""
    return where(x < 0, x.ceil(), x.floor())


def logical_not(x: Operand, /) -> Tensor:
    """Whether each element is zero."""
    return ~as_tensor(x).astype(BOOL)


def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether both of each pair are non-zero."""
    return arithmetic.bitwise_and(_truth(x1), _truth(x2))


def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether either of each pair is non-zero."""
    return arithmetic.bitwise_or(_truth(x1), _truth(x2))


def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether just one of each pair is non-zero."""
    return arithmetic.bitwise_xor(_truth(x1), _truth(x2))


bitwise_invert = arithmetic.invert
conj = real = positive
isnan = converting(elementwise.isnan)
pow = arithmetic.power
