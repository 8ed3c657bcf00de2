"""Collecting ONNX nodes and tensors under readable names, with sizes computed from the inputs."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, helper

from burngen.backend.sizes import Dim, Factor, Size, at_least
from burngen.containers import join
from burngen.export.graph import Constant, Graph, Node, Value, Weight, is_label
from burngen.export.leaks import exposed
from burngen.tensor.dtypes import DType

Array = np.ndarray[Any, Any]
INT64: DType = np.dtype(np.int64)


class Stored(NamedTuple):
    """A tensor in the file. `data` has its bytes, in which values of 4 bits come in pairs."""

    data_type: int
    dims: tuple[int, ...]
    data: Array

    @staticmethod
    def of(array: Array) -> Stored:
        return Stored(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array)


class Builder:
    """Each method adds what it needs, once however often it is asked, and gives a value's name."""

    def __init__(self, graph: Graph, opset: int) -> None:
        self.opset = opset
        self.exposed = exposed(graph)
        self.nodes: list[NodeProto] = []
        self.tensors: dict[str, Stored] = {}
        self.names: dict[Value, str] = {value: name for name, value in graph.inputs.items()}
        self.makers: dict[Value, Node] = {}
        """The public operation that gave each value, if one did."""
        self.factors: dict[Value, str] = {}
        """The form of a quantized matrix that a product reads."""
        self.lookups: dict[Value, Callable[[str], str]] = {}
        """For a quantized table, the function from int64 indices to its rows."""
        self._sources: dict[str, tuple[str, tuple[str, ...], dict[str, Any]]] = {}
        self.path = ""
        """The path of the module that is being lowered."""
        self._taken = dict.fromkeys([*graph.inputs, *graph.outputs], 0)
        self._known: dict[Any, str] = {}
        self.divisors: dict[Size, str] = {}
        """The sizes that something is divided by, and that may be 0."""
        self.labels: dict[str, str] = {}
        """The size of each label, from the first axis that has it."""
        for name, value in graph.inputs.items():
            for axis, size in enumerate(value.shape):
                if is_label(size) and str(size) not in self.labels:
                    self.labels[str(size)] = self.op("Shape", name, start=axis, end=axis + 1)

    @contextlib.contextmanager
    def at(self, path: str) -> Iterator[None]:
        """Name what is added inside after `path`."""
        outer, self.path = self.path, path
        yield
        self.path = outer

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
            self._known[key] = self.store(join(self.path, "constant"), Stored.of(array))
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
            self.names[x] = self.store(x.paths[0], Stored.of(np.asarray(x.tensor)))
        return self.names[x]

    def store(self, name: str, tensor: Stored) -> str:
        self.tensors[name := self.fresh(name)] = tensor
        return name

    def reshape(self, name: str, sizes: Sequence[Dim], old: Sequence[Dim] = ()) -> str:
        """With a constant shape if one serves: 0 keeps an `old` size, and -1 takes the rest."""
        kept = [isinstance(n, Size) and n in old[at : at + 1] for at, n in enumerate(sizes)]
        spelled = [
            0 if same else n if isinstance(n, int) else -1
            for n, same in zip(sizes, kept, strict=True)
        ]
        others = [n for n, given in zip(sizes, spelled, strict=True) if given != -1]
        unknown = len(sizes) - len(others)
        if 0 in sizes or unknown > 1 or (unknown and not all(at_least(n, 1) for n in others)):
            return self.op("Reshape", name, self.shape(sizes), allowzero=1)
        return self.op("Reshape", name, self.constant(spelled))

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
            terms.append(self.fold("Mul", parts))
        return self.fold("Add", terms)

    def fold(self, kind: str, names: list[str]) -> str:
        return functools.reduce(functools.partial(self.op, kind), names)

    def _factor(self, factor: Factor) -> str:
        if isinstance(factor, str):
            return self.labels[factor]
        a, b = self.size(factor.a), self.size(factor.b)
        if factor.function != "//":
            return self.op(factor.function.title(), a, b)
        if not (isinstance(factor.b, int) or at_least(factor.b, 1)):
            self.divisors[factor.b] = b
            b = self.divisor(b, INT64)
        # onnxruntime rewrites Div(1, b) * c as Div(c, b), which is wrong for integers.
        exact = factor.a != 1 and at_least(factor.a, 0) and at_least(factor.b, 0)
        return self.op("Div", a, b) if exact else self.floor_divide(a, b)

    def divisor(self, b: str, dtype: DType) -> str:
        """`b` with 1 for 0. A guard reports a 0, but a division could end the process first."""
        is_zero = self.op("Equal", b, self.constant(0, dtype))
        return self.op("Where", is_zero, self.constant(1, dtype), b)

    def floor_divide(self, a: str, b: str) -> str:
        """For integers, which Div rounds towards zero."""
        return self.op("Div", self.op("Sub", a, self.op("Mod", a, b)), b)
