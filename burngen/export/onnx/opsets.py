"""Which version of ONNX's operator set a file asks for."""

from __future__ import annotations

import operator
from typing import Any

import onnx

from burngen.errors import ArgumentError
from burngen.export.graph import Graph
from burngen.export.onnx import quantized

OLDEST, BLOCKS = 18, 21


def checked(opset: Any) -> int | None:
    """The user's `opset`, if a file can have it."""
    known = range(OLDEST, onnx.defs.onnx_opset_version() + 1)
    if opset is None:
        return None
    if not hasattr(opset, "__index__") or opset not in known:
        raise ArgumentError(
            f"opset must be an integer from {known[0]} to {known[-1]}, the newest that onnx "
            f"{onnx.__version__} knows, got {opset!r}. Leave it out for the lowest that holds the "
            "model."
        )
    return operator.index(opset)


def chosen(graph: Graph, wanted: int | None) -> int:
    """`wanted`, or else the lowest that holds the graph, which the most runtimes take."""
    weights = quantized.weights_in(graph)
    blocked = [x.paths[0] for x, packed in weights.items() if quantized.in_blocks(packed)]
    if wanted is None:
        return BLOCKS if blocked else OLDEST
    if blocked and wanted < BLOCKS:
        raise ArgumentError(
            f"opset={wanted} cannot hold {blocked[0]}: weights in blocks or in 4 bits need "
            f"{BLOCKS}. Leave opset out, or quantize with bg.Quantizer(block='channel')."
        )
    return wanted
