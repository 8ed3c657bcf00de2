"""From integers to vectors."""

from __future__ import annotations

from burngen.backend import Array, backend_of
from burngen.errors import ArgumentError
from burngen.tensor import Tensor, where
from burngen.tensor.dtypes import FLOAT32, INT32, DType, DTypeLike, as_dtype
from burngen.tensor.guards import within
from burngen.tensor.operands import Operand
from burngen.tensor.operation import op
from burngen.tensor.ops import inputs, settings
from burngen.tensor.ops.index_nodes import as_int32
from burngen.tensor.public import public


@public
def embedding(indices: Operand, weight: Tensor, *, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` `[n, d]` at `indices` `[...]`, as `[..., d]`. Indices run from 0.

    The row `padding_idx` gets no gradient from this.
    """
    if len(shape := weight.shape) != 2:
        raise inputs.misshapen("embedding", "a weight", ["n_embedding", "d_model"], weight)
    checked = _indices("embedding", indices, weight, shape[0])
    rows = weight[checked]
    if padding_idx is None:
        return rows
    is_padding = checked.astype(INT32) == padding_row("embedding", padding_idx, shape[0])
    return where(is_padding.unsqueeze(-1), rows.detach(), rows)


def padding_row(place: str, padding_idx: int, count: int) -> int:
    """`padding_idx` as one of `count` rows. A negative one counts from the end."""
    row = settings.integer(place, "padding_idx", padding_idx)
    if not -count <= row < count:
        raise ArgumentError(f"{place}: padding_idx must be one of the {count} rows, got {row}.")
    return row % count


@public
def one_hot(indices: Operand, num_classes: int, dtype: DTypeLike = FLOAT32) -> Tensor:
    """From `indices` `[...]` to `[..., num_classes]`: 1 at each index, and 0 elsewhere."""
    num_classes = settings.count("one_hot", "num_classes", num_classes)
    checked = _indices("one_hot", indices, None, num_classes)
    return _one_hot(checked, num_classes=num_classes, dtype=as_dtype(dtype))


@op()
def _one_hot(indices: Array, *, num_classes: int, dtype: DType) -> Array:
    backend = backend_of(indices)
    backend.check_dtype(dtype)
    return (indices[..., None] == backend.xp.arange(num_classes, dtype=INT32)).astype(dtype)


@_one_hot.composed
def _one_hot_composed(indices: Tensor, *, num_classes: int, dtype: DType) -> Tensor:
    labels = as_int32(indices).unsqueeze(-1)
    return (labels == Tensor.arange(num_classes, device=indices.device)).astype(dtype)


def _indices(place: str, indices: Operand, like: Tensor | None, count: int) -> Tensor:
    checked = inputs.integers(place, indices, like, "indices")
    message = f"{place}: expected indices from 0 to {count - 1}, got {{}}."
    return within(checked, 0, count, message, "an index")
