"""What a lowering works with: one node, and the dtype that onnxruntime computes it in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from burngen.export.graph import COMPARISONS, Node, Value, values_in
from burngen.export.onnx import empties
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
        self.builder, self.op, self.constant = builder, builder.op, builder.constant
        self.result: Value = next(values_in(node.result))
        given = next(values_in(node.args), self.result).dtype
        self.dtype = given if node.op in (*COMPARISONS, *RANKINGS) else self.result.dtype
        if node.op not in MOVES:
            self.dtype = _WIDER.get(self.dtype.name, self.dtype)

    def __call__(self, kind: str, /, *operands: Any, **attributes: Any) -> str:
        """A node whose operands are names, or values and numbers to bring to `dtype`."""
        return self.op(kind, *map(self.operand, operands), **attributes)

    def filled(self, x: Value) -> str:
        return empties.filled(self.builder, self.operand(x), x.shape)

    def cut(self, name: str) -> str:
        return empties.cut(self.builder, name, self.result.shape)

    def operand(self, x: Any) -> str:
        return x if isinstance(x, str) else self.builder.operand(x, self.dtype)
