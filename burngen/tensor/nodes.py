"""What an operation uses to describe itself to an export: `emit`, and the common shape rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from burngen.backend import spans
from burngen.backend.context import context
from burngen.backend.graph_backend import Scalar, StandIn
from burngen.backend.lengths import Length, broadcast, dim, replaced
from burngen.backend.protocol import Shape
from burngen.backend.recording import current
from burngen.containers import entries, leaves
from burngen.tensor.dtypes import DType
from burngen.tensor.tensor import Tensor, wrap


def emit(op: str, dtype: DType, shape: Sequence[int], /, **args: Any) -> Tensor:
    """Record one of the core operations that `export/graph.py` lists, and give its result."""
    result = StandIn(current().emit(op, dtype, tuple(map(dim, shape)), args))
    spans.note(result, op, {k: x._array if isinstance(x, Tensor) else x for k, x in args.items()})
    return wrap(result)


def emit_elementwise(op: str, dtype: DType | None = None, /, **operands: Tensor) -> Tensor:
    """`emit` for operands that broadcast. By default the result has their dtype."""
    tensors = list(operands.values())
    args = dict(zip(operands, as_given(tensors), strict=True))
    return emit(op, tensors[0].dtype if dtype is None else dtype, broadcast_shape(*tensors), **args)


def same(x: Tensor) -> Tensor:
    """`x` as a new value of the graph, for an operation that turns out to change nothing."""
    return emit("identity", x.dtype, x.shape, x=x)


def taken(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """The slices of `axis` at `indices`, which are known to be in range."""
    shape = replaced(x.shape, axis, *indices.shape)
    return emit("take", x.dtype, shape, x=x, axis=axis, indices=indices)


def plain(x: Tensor) -> Any:
    """An operand as the user gave it: a number or a size if it was one, and else the tensor."""
    return array.number if type(array := x._array) is Scalar else x


def as_size(x: Any) -> Any:
    """The size that `x` holds, if it is a tensor of which an export knows that. Else `x`."""
    is_stand_in = context.recording is not None and isinstance(x, Tensor)
    return size if is_stand_in and (size := spans.size_in(x._array)) is not None else x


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
