"""Exact lowerings of the integer operations that onnxruntime's own operators get wrong.

Its sums, products and powers pass through float64, which rounds above 2**53 and does not wrap.
Version 1.23 also misorders int64s whose high halves are equal, in all but its comparisons.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from burngen.export.graph import Value
from burngen.export.onnx.builder import INT64
from burngen.export.onnx.operation import Lowering, Operation
from burngen.tensor.dtypes import DType


def lowering(op: str, dtype: DType) -> Lowering | None:
    """The exact form of `op` in `dtype`, if the usual one is not."""
    if dtype == INT64 and op in _ORDERINGS:
        return _ORDERINGS[op]
    return _ARITHMETIC.get(op) if dtype.kind == "i" else None


def _by_axis(along: Lowering) -> Lowering:
    """A reduction, from one that leaves a single axis at size 1."""

    def reduction(o: Operation, x: Value, axes: Sequence[int], keepdims: bool) -> str:
        out, shape = o.operand(x), list(x.shape)
        for axis in axes:
            shape[axis] = 1
            out = along(o, out, axis, shape)
        return out if keepdims else o("Squeeze", out, o.constant(axes))

    return reduction


def _sum(o: Operation, x: str, axis: int, shape: Any) -> str:
    padded = o("Concat", o("Expand", 0, o.shape(shape)), x, axis=axis)  # x may be empty.
    return o("Gather", o("CumSum", padded, o.constant(axis)), o.constant([-1]), axis=axis)


def _prod(o: Operation, x: str, axis: int, shape: Any) -> str:
    ones, first = o("Expand", 1, o.shape(shape)), o("Expand", 0, o("Shape", x))
    return o("ScatterElements", ones, first, x, axis=axis, reduction="mul")


def _extreme(kind: str, o: Operation, x: str, axis: int, shape: Any) -> str:
    return o("GatherElements", x, o(kind, x, axis=axis), axis=axis)


def _power(o: Operation, a: Any, b: Any) -> str:
    """The product of a's repeated squares, one for each bit that is set in b."""
    fixed, square, factors = isinstance(b, int), o.operand(a), []
    for bit in range(b.bit_length() if fixed else np.iinfo(o.dtype).bits - 1):
        if not fixed:
            factors.append(o("Where", o("Equal", o("BitwiseAnd", b, 1 << bit), 0), 1, square))
        elif b >> bit & 1:
            factors.append(square)
        square = o("Mul", square, square)
    if not factors:
        return o("Expand", 1, o.shape(o.result.shape))
    return o.builder.fold("Mul", factors)


def _maximum(o: Operation, a: Any, b: Any) -> str:
    return o("Where", o("Greater", a, b), a, b)


def _minimum(o: Operation, a: Any, b: Any) -> str:
    return o("Where", o("Less", a, b), a, b)


_ARITHMETIC: dict[str, Lowering] = {"sum": _by_axis(_sum), "prod": _by_axis(_prod), "power": _power}
_ORDERINGS: dict[str, Lowering] = {
    "max": _by_axis(functools.partial(_extreme, "ArgMax")),
    "min": _by_axis(functools.partial(_extreme, "ArgMin")),
    "maximum": _maximum,
    "minimum": _minimum,
    "relu": lambda o, x: _maximum(o, x, 0),
    "sign": lambda o, x: _minimum(o, _maximum(o, x, -1), 1),
}
