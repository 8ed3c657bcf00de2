"""Reading elements by index, and the orderings that are built on that."""

from __future__ import annotations

from typing import Any

import numpy as np

from burngen.backend import NUMPY, Array, backend_of
from burngen.backend.context import context
from burngen.backend.graph_backend import StandIn
from burngen.backend.kernels import numpy_choices
from burngen.backend.lengths import at_least, meet
from burngen.backend.protocol import Shape
from burngen.backend.recording import refuse
from burngen.backend.registry import is_jax_array, is_symbolic
from burngen.backend.tracing import require_range
from burngen.errors import ArgumentError, IndexingError, ShapeError
from burngen.tensor import retention
from burngen.tensor.accumulation import Part
from burngen.tensor.advice import advise_on_arguments
from burngen.tensor.checks import broadcast_together, integer, is_symbol, one_axis
from burngen.tensor.convert import read_host
from burngen.tensor.dtypes import BOOL, INT32, is_float, is_half
from burngen.tensor.nodes import as_size, emit, is_open
from burngen.tensor.operands import Operand, mixed_backends
from burngen.tensor.operation import op
from burngen.tensor.ops import index_nodes
from burngen.tensor.ops.narrow_products import is_large_on_jax, jax_products
from burngen.tensor.public import public
from burngen.tensor.quantized import QuantizedTensor
from burngen.tensor.retention import reads
from burngen.tensor.schemes import Scheme
from burngen.tensor.tensor import Tensor, holds_tensors, wrap

Key = tuple[Any, ...]


@public
def getitem(x: Tensor, key: Any) -> Tensor:
    """Index as NumPy does. Repeated indices accumulate their gradients."""
    key = key if isinstance(key, tuple) else (key,)
    if (quantized := x._quantized) is not None and context.recording is None:
        return _index_quantized(quantized, key)
    return _index(x, key=_checked_key(x._array, key))


def _index_quantized(x: QuantizedTensor, key: Key) -> Tensor:
    """Convert only what is taken: anything under one scale, or else whole rows."""
    if x.scheme == Scheme():
        taken = _index(wrap(x.values), key=_checked_key(x.values, key))
        return wrap(x.with_values(taken._array)._array)
    if x.ndim and len(key) == 1 and _takes_rows(key[0]):
        numbers = backend_of(x.values).xp.arange(x.shape[0])
        rows = _index(wrap(numbers), key=_checked_key(numbers, key, x.shape))._array
        return wrap(x.rows(rows.reshape(-1)).reshape((*rows.shape, *x.shape[1:])))
    floats = x._array
    return _index(wrap(floats), key=_checked_key(floats, key))


def _takes_rows(entry: Any) -> bool:
    dtype = getattr(entry, "dtype", None)
    return type(entry) in (int, slice) or getattr(dtype, "kind", None) in ("i", "u")


def _explain_index(name: str, x: Array, *, key: Key) -> None:
    indices = [entry for entry in key if hasattr(entry, "shape")]
    backend_of(x).check_operands(name, [x, *indices])
    shapes = [index.shape for index in indices]
    if not broadcast_together(*shapes):
        listed = " and ".join(map(str, shapes))
        raise IndexingError(f"{name}: index arrays of shapes {listed} do not broadcast.")


@op(explain=_explain_index)
def _index(x: Array, *, key: Key) -> Array:
    if backend_of(x) is NUMPY:
        return x[key]
    from burngen.backend import jax_scatter

    return jax_scatter.look_up(x, key, _read)


def _read(x: Array, key: Key) -> Array:
    is_lookup = len(key) == 1 and hasattr(key[0], "shape")
    if is_lookup and is_half(x.dtype) and is_large_on_jax(x, x.shape):
        return jax_products().rows_of_half(x, key[0])
    return x[key]


@_index.vjp
@reads()
def _index_vjp(grad: Array, out: Array, x: Array, *, key: Key) -> Array:
    if x.ndim and all(map(_is_contiguous, key)):
        return Part(key, grad)
    takes_rows = type(x) is np.ndarray and len(key) == 1 and type(key[0]) is np.ndarray
    if takes_rows and x.size > max(2 * grad.size, retention.LARGE):  # A few, of a large table.
        rows, places = np.unique(key[0].astype(np.intp) % len(x), return_inverse=True)
        shape = (len(rows), *x.shape[1:])
        return Part((rows,), NUMPY.scatter_add(shape, (places.reshape(key[0].shape),), grad))
    return scattered.of(grad, key=key, shape=x.shape)


def _is_contiguous(entry: Any) -> bool:
    return entry.step in (None, 1) if type(entry) is slice else not hasattr(entry, "shape")


_index.node(index_nodes.indexed)


@op(name="index")
def scattered(values: Array, *, key: Key, shape: Shape) -> Array:
    """The transpose of indexing: zeros of `shape`, with `values` added at `key`."""
    return backend_of(values).scatter_add(shape, key, values)


@scattered.vjp
@reads()
def _scattered_vjp(grad: Array, out: Array, values: Array, *, key: Key, shape: Shape) -> Array:
    return _index.of(grad, key=key)


def _checked_key(x: Array, key: Key, shape: Shape | None = None) -> Key:
    """`key` in range, made of ints, slices, None, Ellipsis and private integer arrays."""
    shape = shape or x.shape
    entries, used, ellipses = [], 0, 0
    for entry in key:
        if type(entry) is int or type(entry) is slice:
            used += 1
        elif entry is Ellipsis:
            ellipses += 1
        elif isinstance(entry, np.integer):
            entry, used = int(entry), used + 1
        elif is_symbol(entry):
            used += 1
        elif entry is not None:
            entry = index_array("index", entry, x)
            used += entry.ndim if entry.dtype == BOOL else 1
        entries.append(entry)
    if used > len(shape):
        raise IndexingError(f"index: got {used} indices for the {len(shape)} axes of {shape}.")
    if ellipses > 1:
        raise IndexingError(f"index: expected at most one `...`, got {ellipses}.")

    checked: list[Any] = []
    axis = 0
    for entry in entries:
        if entry is None or entry is Ellipsis:
            checked.append(entry)
            axis += 0 if entry is None else len(shape) - used
        elif type(entry) is slice:
            checked.append(_checked_slice(entry))
            axis += 1
        elif isinstance(entry, int):
            if not -shape[axis] <= entry < shape[axis]:
                raise IndexingError(_out_of_range("index", axis, shape).format(entry))
            checked.append(entry)
            axis += 1
        elif entry.dtype == BOOL:
            checked.extend(_true_positions(entry, axis, shape))
            axis += entry.ndim
        else:
            checked.append(_in_range("index", entry, axis, shape))
            axis += 1
    return tuple(checked)


def index_array(name: str, index: Any, x: Array) -> Array:
    """`index` as a raw array of integers or bools that can index `x`."""
    if isinstance(index, Tensor) or holds_tensors(index) or is_jax_array(index):
        array = (index if isinstance(index, Tensor) else Tensor(index))._array
        if backend_of(array) is not backend_of(x) and context.recording is None:
            raise mixed_backends(name, x, array)
    elif isinstance(index, int | list | tuple | range | np.ndarray | np.generic):
        array = np.array(read_host(index))
        if array.size == 0 and not isinstance(index, np.ndarray):
            array = array.astype(INT32)
    else:
        raise IndexingError(f"{name}: expected integers or a mask, got {type(index).__name__}.")
    if array.dtype.kind not in "biu":
        raise IndexingError(f"{name}: expected integers or a mask, got floats. Use astype(int).")
    return array


def _out_of_range(name: str, axis: int, shape: Shape) -> str:
    return f"{name}: {{}} is out of range for axis {axis} of shape {shape}."


def _in_range(name: str, index: Array, axis: int, shape: Shape) -> Array:
    require_range(
        index, -shape[axis], shape[axis], _out_of_range(name, axis, shape), what="an index"
    )
    if index.dtype == INT32 or isinstance(index, StandIn) or at_least(shape[axis], 2**31):
        return index
    return index.astype(INT32)


def _checked_slice(entry: slice) -> slice:
    start, stop, step = entry.start, entry.stop, entry.step
    if step is None and type(start) in _PLAIN and type(stop) in _PLAIN:
        return entry
    if any(isinstance(at, Tensor) and is_open(at) for at in map(as_size, (start, stop, step))):
        refuse(
            "A slice's bound is a tensor, so the result's shape would depend on its value. "
            "Write x.narrow(axis, start, length), whose start may be a tensor."
        )
    bounds = [
        None if at is None else integer("index", "a slice's bound", at)
        for at in (start, stop, step)
    ]
    if bounds[2] == 0:
        raise IndexingError("index: a slice's step cannot be 0.")
    return slice(*bounds)


_PLAIN = (int, type(None))


def _true_positions(mask: Array, axis: int, shape: Shape) -> tuple[Array, ...]:
    if isinstance(mask, StandIn):
        refuse(
            "Indexing by a mask gives a shape that depends on the mask's values. "
            "Keep the shape, with bg.where(mask, x, 0) or x.mask_fill(mask, value)."
        )
    if mask.ndim == 0:
        raise IndexingError("index: expected integers or a mask with axes, got a single bool.")
    if mask.shape != (covered := shape[axis : axis + mask.ndim]):
        raise IndexingError(f"index: expected a mask of shape {covered}, got {mask.shape}.")
    return backend_of(mask).to_numpy(mask).nonzero()


@advise_on_arguments
def gather(x: Tensor, axis: int, indices: Operand) -> Tensor:
    """Pick along `axis`, as NumPy's `take_along_axis`: for axis 1, `x[i, indices[i, j]]`."""
    array = x._array
    shape, index = array.shape, index_array("gather", indices, array)
    axis = one_axis("gather", axis, shape)
    if index.dtype == BOOL:
        raise IndexingError("gather: expected integers, got bool.")
    sizes = enumerate(zip(shape, index.shape, strict=False))
    if index.ndim != len(shape) or any(
        a is not b and not meet(a, b) for at, (a, b) in sizes if at != axis
    ):
        raise ShapeError(
            f"gather: expected indices shaped like {shape} except along axis {axis}, "
            f"got {index.shape}."
        )
    index = _in_range("gather", index, axis, shape)
    if context.recording is not None and is_open([array, index]):
        return index_nodes.gathered(x, axis, wrap(index))
    others = [1 if at == axis else size for at, size in enumerate(shape)]
    xp = backend_of(array).xp if any(map(is_symbolic, others)) else np
    key = list(xp.ix_(*[xp.arange(size, dtype=INT32) for size in others]))
    key[axis] = index
    return _index(x, key=tuple(key))


@public
def take_along_axis(x: Tensor, indices: Operand, axis: int = -1) -> Tensor:
    """`gather`, with NumPy's name and order of arguments."""
    return gather(x, axis, indices)


@advise_on_arguments
def argsort(x: Tensor, axis: int = -1, *, descending: bool = False) -> Tensor:
    """The int32 positions that sort `axis`. Equal values keep their order; nan is the largest."""
    return _argsort(x, axis=one_axis("argsort", axis, x.shape), descending=descending)


@op(promote="number")
def _argsort(x: Array, *, axis: int, descending: bool) -> Array:
    if numpy_choices.suits(x):
        order = numpy_choices.first_in_order(x.swapaxes(axis, -1), x.shape[axis], descending)
        return order.swapaxes(axis, -1)
    xp = backend_of(x).xp
    if not descending:
        return xp.argsort(x, axis=axis, stable=True).astype(INT32)
    backwards = xp.argsort(xp.flip(x, axis), axis=axis, stable=True).astype(INT32)
    return x.shape[axis] - 1 - xp.flip(backwards, axis)


@_argsort.node
def _argsort_node(x: Tensor, *, axis: int, descending: bool) -> Tensor:
    return emit("argsort", INT32, x.shape, x=x, axis=axis, descending=bool(descending))


@public
def sort(x: Tensor, axis: int = -1, *, descending: bool = False) -> Tensor:
    """The values in order along `axis`."""
    axis = one_axis("sort", axis, x.shape)
    return gather(x, axis, _argsort(x, axis=axis, descending=descending))


@public
def topk(x: Tensor, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    """The `k` largest values along `axis`, largest first, and their positions."""
    axis = one_axis("topk", axis, x.shape)
    if not 0 <= (k := integer("topk", "k", k)) <= x.shape[axis]:
        raise ArgumentError(f"topk: expected k from 0 to {x.shape[axis]}, got {k}.")
    indices = _top_indices(x, k=k, axis=axis)
    return gather(x, axis, indices), indices


@op(promote="number", name="topk")
def _top_indices(x: Array, *, k: int, axis: int) -> Array:
    rows = x.swapaxes(axis, -1)
    if numpy_choices.suits(x):
        return numpy_choices.first_in_order(rows, k, descending=True).swapaxes(axis, -1)
    backend = backend_of(x)
    if is_float(x.dtype):  # JAX would rank -0.0 below 0.0, and the nan of `0 / 0` below everything.
        rows = backend.xp.where((rows == 0) | (rows != rows), abs(rows), rows)
    return backend.top_indices(rows, k).swapaxes(axis, -1)


@_top_indices.composed
def _top_indices_composed(x: Tensor, *, k: int, axis: int) -> Tensor:
    return x.argsort(axis, descending=True).narrow(axis, 0, k)
