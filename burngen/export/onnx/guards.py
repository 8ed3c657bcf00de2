"""Making a runtime fail on the inputs that Python rejects.

ONNX has no assertion. A guard reshapes one element to `1 + faults` elements, which no runtime can
do unless there are no faults, and the node's name is the message. What it checked passes through it
afterwards, so that it fails first. So does the first output, so that no tool prunes it.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from burngen.backend.sizes import Dim, Size
from burngen.export.graph import Check, Constant, Graph, Value, Weight, is_label
from burngen.export.onnx.builder import INT64, Builder
from burngen.tensor.dtypes import BOOL, FLOAT32, DType, is_float

_FLOAT64: DType = np.dtype(np.float64)
_AXES_NAMED = 4


class Guards:
    """The guards of one model."""

    def __init__(self, builder: Builder) -> None:
        self.builder, self.op = builder, builder.op
        self._passed: dict[str, str] = {}
        """By the name of a count of faults, that of the `[1]` which its guard lets through."""

    def check_sizes(self, graph: Graph) -> None:
        self._check_labels(graph)
        for check in graph.checks:
            self._check(check)
        if self._passed:
            for x in graph.inputs.values():
                if any(isinstance(size, Size) for size in x.shape):
                    self._hold_back(x, self._all_passed())

    def require_range(self, x: Value, low: Dim, high: Dim, message: str) -> None:
        dtype = _FLOAT64 if is_float(x.dtype) or x.dtype == np.uint64 else INT64
        values = self.builder.operand(x, dtype)
        # The last value inside fits in an int64, where the first one beyond may not.
        top, below = (high, "Less") if dtype == _FLOAT64 else (high - 1, "LessOrEqual")
        least, most = (self.builder.operand(_fitted(end, dtype), dtype) for end in (low, top))
        inside = self.op("And", self.op("LessOrEqual", least, values), self.op(below, values, most))
        passed = self._guard(self.op("Not", inside), message)
        if not isinstance(x, Constant | Weight):
            self._hold_back(x, passed)

    def released(self, x: Value) -> str:
        """`x`, once every guard has passed."""
        for size, name in self.builder.divisors.items():
            self._guard(self.op("Equal", name, self.builder.size(0)), f"`{size}` must not be 0")
        return self._after(x, self._all_passed()) if self._passed else self.builder.value(x)

    def _check_labels(self, graph: Graph) -> None:
        """A runtime checks the fixed axes of an input, but does not compare the labelled ones."""
        axes = [
            (size, f"axis {axis} of {name}")
            for name, x in graph.inputs.items()
            for axis, size in enumerate(x.shape)
        ]
        labelled = defaultdict(list)
        for at, (size, _) in enumerate(axes):
            if isinstance(size, Size):
                labelled[size].append(at)
        for size, places in labelled.items():
            if len(places) > 1 or not is_label(size):
                shapes = self.op("Concat", *(self.op("Shape", x) for x in graph.inputs), axis=0)
                found = self.op("Gather", shapes, self.builder.constant(places))
                names = ", ".join(axes[at][1] for at in places[:_AXES_NAMED])
                names += " and the other axes with that label" * (len(places) > _AXES_NAMED)
                differ = self.op("Not", self.op("Equal", found, self.builder.size(size)))
                self._guard(differ, f"`{size}` must be the size of {names}")

    def _check(self, check: Check) -> None:
        builder, holds = self.builder, []
        for relation, size, answer in check.forbidden:
            kind = "Equal" if relation == "==" else "GreaterOrEqual"
            found = self.op(kind, builder.size(size), builder.size(0))
            holds.append(found if answer else self.op("Not", found))
        passed = self._guard(builder.fold("And", holds), check.message)
        # Later arithmetic on these labels waits for the guard, so that its message comes first.
        for label in sorted({label for _, size, _ in check.forbidden for label in size.labels}):
            builder.labels[label] = self.op("Mul", builder.labels[label], passed)

    def _guard(self, is_fault: str, message: str) -> str:
        builder = self.builder
        faults = self.op("ReduceSum", builder.cast(is_fault, BOOL, INT64), keepdims=0)
        if faults not in self._passed:
            one = builder.constant([1])
            (same,) = builder.several("Reshape", 1, one, self.op("Add", faults, one))
            place = f" in {builder.path}" if builder.path else ""
            builder.nodes[-1].name = builder.fresh(f"Bad input{place}: {message}")
            # Shape inference needs a constant shape. ReduceMin keeps the two Reshapes from merging.
            self._passed[faults] = self.op("Reshape", self.op("ReduceMin", same), one)
        return self._passed[faults]

    def _all_passed(self) -> str:
        return self.builder.fold("Mul", list(self._passed.values()))

    def _hold_back(self, x: Value, passed: str) -> None:
        """Let later nodes read `x` through a Reshape that keeps each size, and copies nothing."""
        if x.ndim:
            zeros = self.op("Mul", self.builder.constant([0] * x.ndim), passed)
            self.builder.names[x] = self.op("Reshape", self.builder.value(x), zeros)
        else:
            self.builder.names[x] = self._after(x, passed)

    def _after(self, x: Value, passed: str) -> str:
        """A copy of `x` that needs `passed`. An optimizer could merge a Reshape away."""
        dtype = FLOAT32 if x.dtype.name == "bfloat16" else x.dtype  # Expand does not take it.
        copy = self.op("Expand", self.builder.operand(x, dtype), passed)
        return self.builder.cast(copy if x.ndim else self.op("Squeeze", copy), dtype, x.dtype)


def _fitted(bound: Dim, dtype: DType) -> Dim:
    if isinstance(bound, Size) or dtype != INT64:
        return bound
    return max(-(2**63), min(bound, 2**63 - 1))
