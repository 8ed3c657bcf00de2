"""What an operation uses to describe itself to an export: `emit`, and the common shape rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from burngen.backend.graph_backend import Scalar, StandIn
from burngen.backend.lengths import Length, broadcast, dim
from burngen.backend.protocol import Shape
from burngen.backend.recording import current
from burngen.containers import entries, leaves
from burngen.tensor.dtypes import DType
from burngen.tensor.tensor import Tensor, wrap


def emit(op: str, dtype: DType, shape: Sequence[int], /, **args: Any) -> Tensor:
    """Record one of the core operations that `export/graph.py` lists, and give its result."""
    return wrap(StandIn(current().emit(op, dtype, tuple(map(dim, shape)), args)))


def emit_elementwise(op: str, dtype: DType | None = None, /, **operands: Tensor) -> Tensor:
    """`emit` for operands that broadcast. By default the result has their dtype."""
    tensors = list(operands.values())
    args = dict(zip(operands, as_given(tensors), strict=True))
    return emit(op, tensors[0].dtype if dtype is None else dtype, broadcast_shape(*tensors), **args)


def same(x: Tensor) -> Tensor:
    """`x` as a new value of the graph, for an operation that turns out to change nothing."""
    return emit("identity", x.dtype, x.shape, x=x)


def plain(x: Tensor) -> Any:
    """An operand as the user gave it: a number or a size if it was one, and else the tensor."""
    return array.number if type(array := x._array) is Scalar else x


def as_given(operands: Sequence[Any]) -> list[Any]:
    """Each operand made `plain`, except that a node needs at least one tensor."""
    given = [None if x is None else plain(x) for x in operands]
    return given if any(isinstance(x, Tensor) for x in given) else [operands[0], *given[1:]]


def broadcast_shape(*operands: Tensor, **options: Any) -> Shape:
    """The shape rule of an operation that works element by element."""
    return broadcast(*(x.shape for x in operands))


def is_open(item: Any) -> bool:
    """Whether a stand-in or a dynamic size is in `item`, so that NumPy cannot compute with it."""
    return any(map(_is_open_leaf, leaves(item, _inside)))


def _inside(item: Any) -> Any:
    return entries((item.start, item.stop, item.step) if type(item) is slice else item)


def _is_open_leaf(leaf: Any) -> bool:
    if isinstance(leaf, Tensor) and leaf._quantized is None:
        leaf = leaf._array
    return type(leaf) is Length or isinstance(leaf, StandIn)
