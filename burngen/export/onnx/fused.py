"""The public operations for which ONNX has one operator. Any other is lowered through its body."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from burngen.backend.sizes import Dim, Size, maximum
from burngen.export.graph import Node, Value, values_in
from burngen.export.onnx.attention import attend_heads
from burngen.export.onnx.builder import INT64, Builder
from burngen.export.onnx.core import per_channel, sides, takes_clip, top
from burngen.export.onnx.operation import Operation
from burngen.export.resizing import shared_method
from burngen.tensor.dtypes import FLOAT32, INT32, is_float

Fusion = Callable[..., "str | list[str] | None"]
"""Gives the names of the results, or None if the operator does not cover these arguments."""

FUSIONS: dict[str, Fusion] = {}


def fuse(builder: Builder, node: Node) -> list[str] | None:
    """The names of the node's results, if one operator computes exactly what its body does."""
    fusion = FUSIONS.get(node.op)
    floats = {x.dtype.name for x in values_in([node.args, node.result]) if is_float(x.dtype)}
    if fusion is None or floats not in ({"float32"}, {"float16"}):
        return None
    if not is_float(next(values_in(node.result)).dtype) or node.has_raw_operand:
        return None
    names = fusion(Operation(builder, node), **node.args)
    return [names] if isinstance(names, str) else names


def _fuses(fusion: Fusion) -> Fusion:
    FUSIONS[fusion.__name__.lstrip("_")] = fusion
    return fusion


FUSIONS |= {
    "attend_heads": attend_heads,
    "leaky_relu": lambda o, x, negative_slope: o("LeakyRelu", x, alpha=float(negative_slope)),
    "elu": lambda o, x, alpha: o("Elu", x, alpha=float(alpha)),
    "softplus": lambda o, x, beta: o("Softplus", x) if beta == 1 else None,
    "safe_sqrt": lambda o, x: o("Sqrt", x),
    "hard_swish": lambda o, x: o("HardSwish", x),
    "hard_sigmoid": lambda o, x, alpha, beta: o(
        "HardSigmoid", x, alpha=float(alpha), beta=float(beta)
    ),
    "tril": lambda o, x, k: o("Trilu", x, o.builder.operand(k, INT64), upper=0),
    "triu": lambda o, x, k: o("Trilu", x, o.builder.operand(k, INT64), upper=1),
}


@_fuses
def _clip(o: Operation, x: Value, min: Any, max: Any) -> str | None:
    bounds = -math.inf if min is None else min, math.inf if max is None else max
    fits = takes_clip(o, x) and not any(isinstance(at, Value) for at in bounds)
    return o("Clip", x, *bounds) if fits else None


@_fuses
def _continued(o: Operation, x: Value, widths: Any, mode: str) -> str:
    return o("Pad", x, o.shape(sides(widths)), mode=mode)


@_fuses
def _prelu(o: Operation, x: Value, alpha: Value) -> str | None:
    return o("PRelu", x, per_channel(o, alpha, x.ndim)) if x.ndim else None


@_fuses
def _topk(o: Operation, x: Value, k: Dim, axis: int) -> list[str]:
    values, indices = top(o, x, k if isinstance(k, Size) else int(k), axis)
    return [values, o.builder.cast(indices, INT64, INT32)]


@_fuses
def _linear(o: Operation, x: Value, weight: Value, bias: Value | None) -> str | None:
    fits = x.ndim == 2 and bias is not None and weight not in o.builder.factors
    return o("Gemm", x, weight, bias) if fits else None


@_fuses
def _interpolate(
    o: Operation, x: Value, size: Any, scale_factor: Any, mode: str, align_corners: bool
) -> str | None:
    method = shared_method(scale_factor, mode)
    if method is None or x.ndim != 4:
        return None
    placing = "align_corners" if align_corners else "half_pixel"
    inputs = o.filled(x), "", "", o.shape(maximum(n, 1) for n in o.result.shape)
    return o.cut(o("Resize", *inputs, mode=method, coordinate_transformation_mode=placing))


def _or_filled(o: Operation, vector: Value | None, fill: float, size: Dim) -> Value | str:
    return vector or o("Expand", fill, o.builder.size(size))


@_fuses
def _layer_norm(o: Operation, x: Value, gamma: Any, beta: Any, epsilon: float) -> str | None:
    if gamma is not None and gamma.ndim > 1:  # Its body merges the axes, and then comes here.
        return None
    affine = _or_filled(o, gamma, 1, x.shape[-1]), _or_filled(o, beta, 0, x.shape[-1])
    return o("LayerNormalization", x, *affine, axis=-1, epsilon=float(epsilon))


@_fuses
def _rms_norm(o: Operation, x: Value, gamma: Any, epsilon: float) -> str | None:
    """Before operator set 23, in the very steps that onnxruntime fuses into one."""
    scale = _or_filled(o, gamma, 1, x.shape[-1])
    if o.builder.opset >= 23:
        return o("RMSNormalization", x, scale, axis=-1, epsilon=float(epsilon))
    if o.dtype != FLOAT32:  # The squares would overflow.
        return None
    mean = o("ReduceMean", o("Pow", x, 2), o.constant([-1]))
    return o("Mul", o("Div", x, o("Sqrt", o("Add", mean, epsilon))), scale)


@_fuses
def _batch_norm(
    o: Operation, x: Value, mean: Value, variance: Value, gamma: Value, beta: Value, epsilon: float
) -> str:
    return o("BatchNormalization", x, gamma, beta, mean, variance, epsilon=float(epsilon))


@_fuses
def _group_norm(
    o: Operation, x: Value, num_groups: int, gamma: Any, beta: Any, epsilon: float
) -> str:
    """Not GroupNormalization: its `mean(x^2) - mean(x)^2` loses a variance beside a large mean."""
    shape = x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups
    grouped = o.builder.reshape(o.operand(x), shape, x.shape)
    plain = (o.constant([fill] * num_groups, o.dtype) for fill in (1, 0))
    unit = o("InstanceNormalization", grouped, *plain, epsilon=float(epsilon))
    out = o.builder.reshape(unit, x.shape, shape)
    for kind, vector in (("Mul", gamma), ("Add", beta)):
        if vector is not None:
            out = o(kind, out, per_channel(o, vector, x.ndim))
    return out
