"""What a capture gives, and all that a target reads: values, operations and module calls.

Each `Value` is made once, by one node or as an input, weight or constant. A node may use any value
that was made before it, at any depth. A target must lower the core operations: those in `CORE`, and
the rows of the table of operations that have a shape rule. Every other node has a `body` that
computes the same, so a target either knows it by name or lowers the body.
"""

from __future__ import annotations

import itertools
import linecache
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np

from burngen.backend.sizes import Dim, Size, evaluate
from burngen.base import Module
from burngen.containers import Entries, entries, leaves
from burngen.errors import ExportError
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DType

INVERSES = ("asin", "acos", "atan", "asinh", "acosh")
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
REDUCTIONS = ("sum", "mean", "prod", "max", "min")

CORE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("identity", "cast"), ("x",)),
    "where": ("condition", "a", "b"),
    "matmul": ("a", "b"),  # Each has two or more axes, and the leading ones broadcast.
    **dict.fromkeys(REDUCTIONS, ("x", "axes", "keepdims")),  # There is at least one axis.
    **dict.fromkeys(("argmax", "argmin"), ("x", "axis", "keepdims")),  # The first, among equals.
    **dict.fromkeys(("cumsum", "softmax", "log_softmax"), ("x", "axis")),
    "argsort": ("x", "axis", "descending"),  # Equal values keep their order.
    "full": ("value",),  # A Python number or a `Size`.
    "arange": ("start", "stop", "step"),  # Integers. The bounds may be `Size`s.
    "broadcast_to": ("x",),
    "flip": ("x", "axes"),
    "concat": ("tensors", "axis"),
    "pad": ("x", "widths", "value"),  # For each axis, (before, after) ints or `Size`s.
    "slice": ("x", "axis", "start", "stop", "step"),  # 0 <= start <= stop <= size, and step > 0.
    "take": ("x", "axis", "indices"),  # As NumPy's. An index may be negative.
    "gather": ("x", "axis", "indices"),  # The other axes of both are equal. So may an index here.
    # Each setting has an entry for each spatial axis. That of `padding` is (before, after).
    "conv": ("x", "weight", "bias", "stride", "padding", "dilation", "groups"),
    "conv_transpose": (
        *("x", "weight", "bias", "stride", "padding", "padding_out", "dilation", "groups"),
    ),
    "max_pool": ("x", "kernel_size", "stride", "padding", "dilation"),
    "avg_pool": ("x", "kernel_size", "stride", "padding", "count_include_pad"),
}
"""The names of each core operation's arguments. A row with a shape rule has its kernel's.

One of `a` and `b` may be a Python number or a `Size`, and in `where` both may. A `reshape` has its
shape as it was written, so one size may be -1.

The operations mean what burngen's do, with NumPy's broadcasting. Axes are never negative.
Promotion is spelled out as `cast`, so operands have one dtype, which a Python number takes too.
What is not an argument, such as the dtype of `cast` or the shape of `full`, is the result's.
"""


NOTES = ("shape", "number", "test", "position")
"""Nodes that compute no tensor, and have an empty body. A target may use them for its wording.

The user's code read the `shape` of `x`, computed a `number`, found by a `test` that `a relation b`
holds, or read the `position` of a `cache`. A test's result tells whether the source asserts it.

A node `"require_range"` has no result either, but binds a target: the export must fail with
`message` unless `low <= x < high`. It may lie in the body of any operation.
"""


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph. Values compare by identity."""

    dtype: DType
    shape: tuple[Dim, ...]
    written: tuple[Dim, ...] = field(default=(), kw_only=True)
    """The shape as its operation computed it, with the formulas of a traced capture."""

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(frozen=True, eq=False)
class Weight(Value):
    """A parameter, running state or bare tensor of the model. A tie has several paths."""

    paths: tuple[str, ...]
    tensor: Tensor


@dataclass(frozen=True, eq=False)
class Constant(Value):
    """Any other tensor that no input went into, such as a global or `Tensor([1, 2])`."""

    data: np.ndarray[Any, Any]
    names: list[str] = field(default_factory=list)
    """In a traced capture, a variable of the user's that held it."""


@dataclass(frozen=True)
class CodePlace:
    """An instruction of Python that was running."""

    code: CodeType
    offset: int
    """The frame's `f_lasti`."""
    run: int
    """A number for each run of a function, which tells two calls of one helper apart."""

    @property
    def span(self) -> tuple[int | None, int | None, int | None, int | None]:
        """The first line, last line, first column and end column, as `ast` counts them."""
        return next(itertools.islice(self.code.co_positions(), self.offset // 2, None))


@dataclass(eq=False)
class Node:
    """An operation: a core one, or a `public` one under its name.

    The latter has the arguments of its Python function, defaults included, and a `body`.
    """

    op: str
    args: dict[str, Any]
    """`Value`s, `Size`s and Python's own values, alone or in tuples, lists, dicts and `Struct`s."""
    result: Any = None
    """A `Value`, or several, held as in `args`."""
    places: tuple[CodePlace, ...] = ()
    """The user's frames, from the enclosing call's method down to the one that ran this node.

    There are several under a helper function, and none in the body of burngen's own code.
    """
    body: list[Node] | None = None
    pauses: int = 0
    """How many blocks of `no_grad` it ran in."""

    @property
    def has_raw_operand(self) -> bool:
        """Whether a public operation got an array or a list for a tensor. Its body converts it."""
        settings = ("axis", "size", "output_size", "scale_factor", "widths")
        operands = (each for name, each in self.args.items() if name not in settings)
        return any(isinstance(each, np.ndarray | list | tuple) for each in operands)


@dataclass(eq=False, kw_only=True)
class Call(Node):
    """A call of a module, whose `op` is `"call"`. Each value in `result` is made in its body."""

    body: list[Node] = field(default_factory=list)
    module: Module
    method: str
    path: str
    """The module's first path, which is `""` for the root."""
    received: dict[str, Any] = field(default_factory=dict)
    """`args` as the method got them. In a traced capture, each number has a formula of its own."""


@dataclass(frozen=True)
class Cache:
    """An `AttentionCache` among the arguments. Only the nodes `"cache_..."` reach into it."""

    name: str
    dtype: DType
    position: Dim = field(compare=False)
    """How many slots it has filled at this point."""


@dataclass(frozen=True)
class Check:
    """Sizes for which Python raises, so that the export must fail too."""

    forbidden: tuple[tuple[str, Size, bool], ...]
    """It fails if all these hold: that a size is `"=="` or `">="` zero has the given answer."""
    message: str
    is_asserted: bool = False
    """Whether a `"test"` node states it too, at its place in the user's code."""

    def rejects(self, sizes: Mapping[str, int]) -> bool:
        return all(
            (evaluate(size, sizes) == 0 if relation == "==" else evaluate(size, sizes) >= 0)
            is answer
            for relation, size, answer in self.forbidden
        )


@dataclass(frozen=True)
class Struct:
    """A module, dataclass or named tuple that carries values, such as `nn.LstmState`."""

    kind: type
    fields: dict[str, Any]


@dataclass(frozen=True)
class Sample:
    """What plain Python computed, by the names of `Graph.inputs` and `Graph.outputs`."""

    inputs: dict[str, np.ndarray[Any, Any]]
    outputs: dict[str, np.ndarray[Any, Any]]


@dataclass(frozen=True, eq=False)
class Graph:
    """One method of a model in inference mode, for every size of its dynamic axes."""

    root: Call
    inputs: dict[str, Value]
    """By parameter name. An axis is an `int`, a label, or a sum of labels of other axes."""
    outputs: dict[str, Value]
    """The values of `root.result`, in order, and then the keys and values of each cache."""
    checks: tuple[Check, ...] = ()
    samples: tuple[Sample, ...] = ()
    """The user's example first, and then other sizes if any axis is dynamic."""
    empties: tuple[Sample, ...] = ()
    """A sample for each further label that may be 0, with that label at 0."""
    given: tuple[str, ...] = ()
    """The parameters that the example has a value for."""
    is_traced: bool = False
    """Whether its numbers have formulas."""

    def sizes_in(self, sample: Sample) -> dict[str, int]:
        """The size of each dynamic axis in `sample`, by its label."""
        return {
            str(size): number
            for name, value in self.inputs.items()
            for size, number in zip(value.shape, sample.inputs[name].shape, strict=True)
            if is_label(size)
        }

    def nodes(self) -> Iterator[Node]:
        return walk([self.root])

    def core(self) -> Iterator[Node]:
        """The core operations, which are the nodes without a body."""
        return (node for node in self.nodes() if node.body is None)

    @property
    def tolerance(self) -> float:
        """The share of an output's largest magnitude by which rounding may move it."""
        shares = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 1e-3}
        made = (x for node in self.nodes() for x in values_in(node.result))
        return max(shares.get(x.dtype.name, 1e-6) for x in made)


def is_label(size: Dim) -> bool:
    return str(size).isidentifier()


def parts_of(tree: Any) -> Entries | None:
    """Opens the containers in a node's `args` or `result`."""
    return entries(tree.fields if isinstance(tree, Struct) else tree)


def values_in(tree: Any) -> Iterator[Value]:
    """The values in a node's `args` or `result`, in order."""
    return (leaf for leaf in leaves(tree, parts_of) if isinstance(leaf, Value))


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Every node at every depth, each before its body."""
    for node in nodes:
        yield node
        yield from walk(node.body or ())


def refusal(message: str, places: Iterable[CodePlace]) -> ExportError:
    """An error that starts with the last of `places`: pass those of the enclosing nodes first."""
    for place in list(places)[-1:]:
        file, line = place.code.co_filename, place.span[0] or place.code.co_firstlineno
        text = linecache.getline(file, line).strip()
        message = f"{file}:{line}: {message}" + (f"\n    {text}" if text else "")
    return ExportError(message)
