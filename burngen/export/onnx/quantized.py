"""Quantized weights, which the file holds as integers of 8 or 4 bits and their scales.

A product reads one through DequantizeLinear, which a runtime fuses with the MatMul, and a lookup
converts only its rows. Any other use reads floats that the runtime makes once, when it loads the
file: onnxruntime would run a DequantizeLinear that it cannot fuse again in every call.
"""

from __future__ import annotations

import math
from collections import Counter

import numpy as np
from onnx import TensorProto

from burngen.export.graph import Graph, Value, Weight, values_in
from burngen.export.onnx.builder import INT64, Builder, Stored
from burngen.tensor import schemes
from burngen.tensor.dtypes import FLOAT32
from burngen.tensor.quantized import QuantizedTensor

# onnxruntime fuses the blocks whose size is a power of two in this range.
_SMALLEST_BLOCK, _LARGEST_BLOCK = 16, 256


def weights_in(graph: Graph) -> dict[Weight, QuantizedTensor]:
    """The quantized weights that the graph reads."""
    read = values_in([node.args for node in graph.nodes()])
    packed = {x: x.tensor._quantized for x in read if isinstance(x, Weight)}
    return {x: one for x, one in packed.items() if one is not None and one.shape == x.shape}


def in_blocks(packed: QuantizedTensor) -> bool:
    """Whether it has 4 bits, or scales that are neither one for all nor one for each channel."""
    extents = zip(_extents(packed), packed.shape, strict=True)
    split = [extent for extent, size in extents if extent < size]
    return packed.scheme.bits == 4 or split not in ([], [1])


def add_weights(builder: Builder, graph: Graph) -> None:
    """Give the builder each form of each quantized weight. The model drops those it never reads."""
    tables = {x: Table(builder, x, packed) for x, packed in weights_in(graph).items()}
    views: dict[Value, tuple[Table, bool]] = {x: (table, False) for x, table in tables.items()}
    products = []
    for node in graph.core():
        flips = node.op == "transpose" and node.args["axes"] == (1, 0)
        if (flips or node.op == "identity") and node.args["x"] in views:
            table, flipped = views[node.args["x"]]
            views[node.result] = table, flipped != flips
        elif node.op == "matmul" and node.args["b"] in views:
            products.append(node.args["b"])
    # onnxruntime fuses no weight that several products read in the same layout.
    readers = Counter(views[x] for x in products)
    for x in products:
        table, flipped = views[x]
        if readers[table, flipped] == 1 and (name := table.for_product(flipped)):
            builder.factors[x] = name
    for x, table in tables.items():
        builder.names[x] = table.floats()
    builder.lookups |= {x: table.rows for x, (table, flipped) in views.items() if not flipped}


class Table:
    """One quantized weight in the file."""

    def __init__(self, builder: Builder, weight: Weight, packed: QuantizedTensor) -> None:
        self.builder, self.path, self.dtype = builder, weight.paths[0], weight.dtype
        self.shape, self.extents, self.bits = packed.shape, _extents(packed), packed.scheme.bits
        self.values = builder.store(self.path, _stored(packed))
        counts = schemes.block_counts(self.shape, self.extents) if packed.size else ()
        self.scale = builder.store(f"{self.path}.scale", Stored.of(packed.scale.reshape(counts)))

    def floats(self) -> str:
        with self.builder.at(self.path):
            return self._scaled(self.values, self.scale, range(len(self.shape)))

    def rows(self, indices: str) -> str:
        """The floats at int64 `indices` along the first axis."""
        op = self.builder.op
        # Gather takes no 4 bits, so the runtime widens such a table to 8 when it loads the file.
        values = op("Cast", self.values, to=TensorProto.INT8) if self.bits == 4 else self.values
        scale = op("Gather", self._spread(self.scale, 0, every=1), indices)
        return self._scaled(op("Gather", values, indices), scale, range(1, len(self.shape)))

    def for_product(self, flipped: bool) -> str | None:
        """The matrix or its transpose from a DequantizeLinear, if a runtime can fuse that."""
        if len(self.shape) != 2 or self.dtype != FLOAT32 or 0 in self.shape:
            return None
        op, (inputs, outputs) = self.builder.op, (1, 0) if flipped else (0, 1)
        by_channel = self.extents[inputs] >= self.shape[inputs]
        block = math.gcd(self.extents[inputs], _LARGEST_BLOCK)
        if not by_channel and (block < _SMALLEST_BLOCK or self.builder.opset < 21):
            return None
        with self.builder.at(self.path):
            values, scale = self.values, self._spread(self.scale, outputs, every=1)
            values = op("Transpose", values, perm=(1, 0)) if flipped else values
            if by_channel:
                scale = op("Reshape", scale, self.builder.constant([-1]))
                return op("DequantizeLinear", values, scale, axis=1)
            scale = self._spread(scale, inputs, every=block)
            scale = op("Transpose", scale, perm=(1, 0)) if flipped else scale
            return op("DequantizeLinear", values, scale, axis=0, block_size=block)

    def _scaled(self, values: str, scale: str, axes: range) -> str:
        """`values` times the scales, which are still one for each block along `axes`."""
        for axis in axes:
            if self.extents[axis] < self.shape[axis]:
                scale = self._spread(scale, axis, every=1)
        floats = self.builder.op("Cast", values, to=TensorProto.FLOAT)
        return self.builder.cast(self.builder.op("Mul", floats, scale), FLOAT32, self.dtype)

    def _spread(self, scale: str, axis: int, every: int) -> str:
        """The scales, repeated so that there is one for `every` values along the weight's axis."""
        if self.extents[axis] == every:
            return scale
        builder, bounds = self.builder, (0, self.shape[axis], every)
        starts = builder.op("Range", *(builder.constant(each, INT64) for each in bounds))
        blocks = builder.op("Div", starts, builder.constant(self.extents[axis]))
        return builder.op("Gather", scale, blocks, axis=axis - len(self.shape))


def _extents(packed: QuantizedTensor) -> tuple[int, ...]:
    return packed.scheme.extents(packed.ndim) or packed.shape


def _stored(packed: QuantizedTensor) -> Stored:
    if packed.scheme.bits == 8:
        return Stored.of(packed.values)
    # ONNX pairs the values across the ends of rows too.
    pairs, _ = schemes.pack(np.ravel(packed.integers), 4, ())
    return Stored(TensorProto.INT4, packed.shape, pairs)
