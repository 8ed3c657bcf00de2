"""What a lowering works with: one node, and the dtype that onnxruntime computes it in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from burngen.backend.sizes import Dim, at_least, maximum
from burngen.export.graph import COMPARISONS, Node, Value, values_in
from burngen.export.onnx.builder import INT64, Builder
from burngen.tensor.dtypes import FLOAT32, INT32

Lowering = Callable[..., str]
"""Called with an `Operation`, and then the node's arguments by name."""

RANKINGS = ("argmax", "argmin", "argsort")
# These only move elements, so they work in every dtype.
MOVES = {"identity", "cast", "reshape", "transpose", "flip", "concat", "slice", "take", "gather"}
# onnxruntime has few kernels for the other dtypes. These hold all their values.
_WIDER = {"bfloat16": FLOAT32, "uint32": INT64}
_WIDER |= dict.fromkeys(("int8", "int16", "uint8", "uint16"), INT32)


class Operation:
    """One node on its way to ONNX. `dtype` is the one that it computes in."""

    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder, self.constant, self.shape = builder, builder.constant, builder.shape
        self.result: Value = next(values_in(node.result))
        given = next(values_in(node.args), self.result).dtype
        self.dtype = given if node.op in (*COMPARISONS, *RANKINGS) else self.result.dtype
        if node.op not in MOVES:
            self.dtype = _WIDER.get(self.dtype.name, self.dtype)

    def __call__(self, kind: str, /, *operands: Any, **attributes: Any) -> str:
        """A node whose operands are names, or values and numbers to bring to `dtype`."""
        return self.builder.op(kind, *map(self.operand, operands), **attributes)

    def operand(self, x: Any) -> str:
        return x if isinstance(x, str) else self.builder.operand(x, self.dtype)

    def named(self, name: str, like: Value) -> Value:
        """The result of the node `name`, as a value with the dtype and shape of `like`."""
        value = Value(like.dtype, like.shape)
        self.builder.names[value] = name
        return value

    def filled(self, x: Any, shape: Sequence[Dim] = ()) -> str:
        """A value, or a name with its `shape`, with one zero along each axis that is empty.

        Given an empty tensor, some of onnxruntime's operators fail, or end the process.
        """
        name, shape = self.operand(x), shape or x.shape
        if all(at_least(size, 1) for size in shape):
            return name
        return self("Pad", name, self.shape([0] * len(shape) + [maximum(n, 1) - n for n in shape]))

    def cut(self, name: str, shape: Sequence[Dim] = ()) -> str:
        """What was computed from filled tensors, at its true `shape`: by default the result's."""
        stops = {at: n for at, n in enumerate(shape or self.result.shape) if not at_least(n, 1)}
        if not stops:
            return name
        return self("Slice", name, *map(self.shape, ([0] * len(stops), stops.values(), stops)))
