"""Collecting ONNX nodes and tensors under readable names, with sizes computed from the inputs."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from burngen.backend.sizes import Dim, Factor, Size, at_least
from burngen.containers import join
from burngen.export.graph import Constant, Graph, Node, Value, Weight
from burngen.tensor.dtypes import FLOAT32, DType

Array = np.ndarray[Any, Any]
INT64: DType = np.dtype(np.int64)


class Builder:
    """Each method adds what it needs, once however often it is asked, and gives a value's name."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[NodeProto] = []
        self.tensors: dict[str, Array] = {}
        self.names: dict[Value, str] = {value: name for name, value in graph.inputs.items()}
        self.makers: dict[Value, Node] = {}
        """The public operation that gave each value, if one did."""
        self._sources: dict[str, tuple[str, tuple[str, ...], dict[str, Any]]] = {}
        self.path = ""
        """The path of the module that is being lowered."""
        self._taken = dict.fromkeys([*graph.inputs, *graph.outputs], 0)
        self._known: dict[Any, str] = {}
        self._axes = {
            str(size): (name, axis)
            for name, value in reversed(graph.inputs.items())
            for axis, size in enumerate(value.shape)
        }

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._taken[wanted] += 1
            name = f"{wanted}_{self._taken[wanted]}"
        self._taken[name] = 0
        return name

    def op(self, kind: str, /, *inputs: str, **attributes: Any) -> str:
        key = kind, inputs, repr(attributes)
        if key not in self._known:
            self._known[key] = self.several(kind, 1, *inputs, **attributes)[0]
        return self._known[key]

    def several(self, kind: str, count: int, /, *inputs: str, **attributes: Any) -> list[str]:
        name = self.fresh(join(self.path, kind))
        outputs = [name, *(self.fresh(name) for _ in range(count - 1))]
        self.nodes.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        self._sources[name] = kind, inputs, attributes
        return outputs

    def input_of(self, name: str, kind: str, /, **attributes: Any) -> str | None:
        """The first input of the node that gave `name`, if that node is as described."""
        found, inputs, given = self._sources.get(name, ("", (), {}))
        return inputs[0] if (found, given) == (kind, attributes) else None

    def cast(self, name: str, source: DType, target: DType) -> str:
        if source == target:
            return name
        return self.op("Cast", name, to=helper.np_dtype_to_tensor_dtype(target))

    def constant(self, data: Any, dtype: DType = INT64) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(data, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._known:
            self._known[key] = self._stored(join(self.path, "constant"), array)
        return self._known[key]

    def operand(self, x: Value | Size | float | None, dtype: DType) -> str:
        """A value, a size or a number as a tensor of `dtype`. None is an absent input."""
        if x is None:
            return ""
        if isinstance(x, Value):
            return self.cast(self.value(x), x.dtype, dtype)
        if isinstance(x, Size):
            return self.cast(self.op("Squeeze", self.size(x)), INT64, dtype)
        return self.constant(x, dtype)

    def value(self, x: Value) -> str:
        if x not in self.names and isinstance(x, Constant):
            self.names[x] = self.constant(x.data, x.dtype)
        elif x not in self.names and isinstance(x, Weight):
            self.names[x] = self._weight(x)
        return self.names[x]

    def _weight(self, x: Weight) -> str:
        path, packed = x.paths[0], x.tensor._quantized
        if packed is None or packed.shape != x.shape:
            return self._stored(path, np.asarray(x.tensor))
        # Not DequantizeLinear, which lets a runtime round the other operand to int8 as well.
        integers = packed.integers
        values = self.cast(self._stored(path, integers), integers.dtype, FLOAT32)
        scale = self._stored(f"{path}.scale", packed.scale)
        for axis, extent in enumerate(packed.scheme.extents(packed.ndim)):
            if 1 < extent < (size := packed.shape[axis]):
                scale = self.op(
                    "Gather", scale, self.constant(np.arange(size) // extent), axis=axis
                )
        return self.cast(self.op("Mul", values, scale), FLOAT32, x.dtype)

    def _stored(self, name: str, array: Array) -> str:
        self.tensors[name := self.fresh(name)] = array
        return name

    def shape(self, sizes: Iterable[Dim]) -> str:
        """The sizes as a vector."""
        sizes = list(sizes)
        if not any(isinstance(size, Size) for size in sizes):
            return self.constant(sizes)
        parts = list(map(self.size, sizes))
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def size(self, size: Dim) -> str:
        """The size as a vector of one element."""
        if isinstance(size, int):
            return self.constant([size])
        terms = []
        for count, factors in size.terms:
            parts = [self._factor(factor) for factor in factors]
            if count != 1 or not factors:
                parts.append(self.size(count))
            terms.append(self._fold("Mul", parts))
        return self._fold("Add", terms)

    def _fold(self, kind: str, names: list[str]) -> str:
        return functools.reduce(functools.partial(self.op, kind), names)

    def _factor(self, factor: Factor) -> str:
        if isinstance(factor, str):
            name, axis = self._axes[factor]
            return self.op("Shape", name, start=axis, end=axis + 1)
        a, b = self.size(factor.a), self.size(factor.b)
        if factor.function != "//":
            return self.op(factor.function.title(), a, b)
        # onnxruntime rewrites Div(1, b) * c as Div(c, b), which is wrong for integers.
        exact = factor.a != 1 and at_least(factor.a, 0) and at_least(factor.b, 0)
        return self.op("Div", a, b) if exact else self.floor_divide(a, b)

    def floor_divide(self, a: str, b: str) -> str:
        """For integers, which Div rounds towards zero."""
        return self.op("Div", self.op("Sub", a, self.op("Mod", a, b)), b)
