"""Keeping empty tensors from the operators at which onnxruntime fails, or ends the process.

An axis that may be empty is padded to one element, and the result is cut back. Where no axis may
be empty, both steps add nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

from burngen.backend.sizes import Dim, at_least, maximum
from burngen.export.onnx.builder import Builder


def filled_shape(shape: Sequence[Dim]) -> list[Dim]:
    return [maximum(size, 1) for size in shape]


def filled(builder: Builder, x: str, shape: Sequence[Dim]) -> str:
    """`x`, which has `shape`, with zeros in place of each empty axis."""
    if all(at_least(size, 1) for size in shape):
        return x
    added = [new - old for new, old in zip(filled_shape(shape), shape, strict=True)]
    return builder.op("Pad", x, builder.shape([0] * len(shape) + added))


def cut(builder: Builder, x: str, shape: Sequence[Dim]) -> str:
    """What was computed from filled tensors, at its true `shape`."""
    axes = [axis for axis, size in enumerate(shape) if not at_least(size, 1)]
    if not axes:
        return x
    starts, stops = builder.shape([0] * len(axes)), builder.shape(shape[axis] for axis in axes)
    return builder.op("Slice", x, starts, stops, builder.shape(axes))
