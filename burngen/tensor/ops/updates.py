"""`t.at[index]`: a copy of a tensor with some elements changed."""

from __future__ import annotations

from typing import Any

import numpy as np

from burngen.backend import NUMPY, Array, backend_of
from burngen.backend.context import context
from burngen.backend.lengths import equal
from burngen.backend.recording import refuse
from burngen.backend.registry import is_jax_array
from burngen.errors import DTypeError, ShapeError
from burngen.tensor.checks import broadcasts_to
from burngen.tensor.dtypes import INT32, is_float
from burngen.tensor.nodes import is_open
from burngen.tensor.operands import Operand, as_tensor, held, namespace
from burngen.tensor.operation import op
from burngen.tensor.ops import arithmetic, index_nodes, indexing
from burngen.tensor.ops.indexing import Key
from burngen.tensor.ops.windows import _entries
from burngen.tensor.tensor import Tensor, holds_tensors

_COMBINE = {"add": arithmetic.add, "max": arithmetic.maximum, "min": arithmetic.minimum}


class At:
    """`t.at[index].set(v)`, `.add(v)`, `.max(v)` or `.min(v)` gives a changed copy, as in JAX."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> Selection:
        return Selection(self._x, key)


class Selection:
    """The elements `t[index]`. A value is broadcast to their shape, and takes their dtype."""

    def __init__(self, x: Tensor, key: Any) -> None:
        self._x, self._key = x, key if isinstance(key, tuple) else (key,)

    def set(self, value: Operand) -> Tensor:
        """Replace them. Where an index repeats, one value stays and gets the gradient."""
        return _updated(self._x, self._key, value, "set")

    def add(self, value: Operand) -> Tensor:
        """Add to them. Repeated indices accumulate."""
        return _updated(self._x, self._key, value, "add")

    def max(self, value: Operand) -> Tensor:
        """Raise them to at least `value`. Ties share the gradient evenly."""
        return _updated(self._x, self._key, value, "max")

    def min(self, value: Operand) -> Tensor:
        """Lower them to at most `value`. Ties share the gradient evenly."""
        return _updated(self._x, self._key, value, "min")


def _updated(x: Tensor, key: Key, value: Operand, how: str) -> Tensor:
    name = f"at[...].{how}"
    is_exported = context.recording is not None and is_open([x, key, value])
    if is_exported and not all(map(_is_span, key)):
        refuse(
            f"{name} can be exported only for integers, slices of step 1 and `...`. For a start "
            "that is a tensor write x.slice_assign(ranges, value), for a mask bg.where(mask, "
            "value, x), and for a sum by index a product with F.one_hot."
        )
    if is_exported and is_open(value):
        value = as_tensor(value)
    if x.dtype.kind in "biu" and not hasattr(value, "dtype") and not holds_tensors(value):
        value = np.asarray(value)
    if not is_float(x.dtype) and is_float(getattr(value, "dtype", None) or as_tensor(value).dtype):
        raise DTypeError(f"{name}: a tensor of {x.dtype} cannot hold floats. Use astype() first.")
    if holds_tensors(value) or is_jax_array(value):
        value = Tensor(value, device=x.device)
    values = held(value, x.dtype) if isinstance(value, Tensor) else Tensor(value, x.dtype, x.device)
    key = indexing._checked_key(x._array, key)
    old = x[key] if is_exported else indexing._index(x.detach(), key=key)
    shape = old.shape
    if not broadcasts_to(values.shape, shape):
        raise ShapeError(f"{name}: expected values that broadcast to {shape}, got {values.shape}.")
    if is_exported:
        block = values if how == "set" else _COMBINE[how](old, values)
        return x.slice_assign(list(map(_clamped, _entries(key, x.shape), x.shape)), block)
    scatter = _scatter_floats if is_float(x.dtype) else _scatter
    return scatter(x, values.broadcast_to(shape), key=key, how=how)


def _is_span(entry: Any) -> bool:
    if type(entry) is slice:
        return entry.step is None or equal(entry.step, 1)
    return entry is Ellipsis or (isinstance(entry, int | np.integer) and type(entry) is not bool)


def _clamped(entry: Any, size: int) -> Any:
    """An entry for `slice_assign`, whose slices do not stop at the ends by themselves."""
    if type(entry) is not slice or (entry.start is None and entry.stop is None):
        return entry
    return slice(*index_nodes.bounds((entry.start, entry.stop), size))


def _scattered(x: Array, values: Array, *, key: Key, how: str) -> Array:
    if how == "add" and is_float(x.dtype):
        return backend_of(x).add_at(x, key, values)
    if backend_of(x) is not NUMPY:
        return getattr(x.at[key], how)(values)
    out = np.array(x, order="C")
    if how == "set":
        out[key] = values
    else:
        ufunc: Any = {"add": np.add, "max": np.maximum, "min": np.minimum}[how]
        ufunc.at(out.reshape(-1), np.arange(x.size).reshape(x.shape)[key], values)
    return out


_scatter = op(promote="common", name="at")(_scattered)
# In 16 bits, a sum would stop growing after a few hundred repeats.
_scatter_floats = op(promote="wide", name="at")(_scattered)


@_scatter_floats.vjp
def _scatter_vjp(
    grad: Array, out: Array, x: Array, values: Array, *, key: Key, how: str
) -> tuple[Array, Array]:
    if how == "add":
        return grad, grad[key]
    # Which values stayed has no derivative, so raw arrays decide it even if these are tensors.
    out, x, values = (
        each._array if isinstance(each, Tensor) else each for each in (out, x, values)
    )
    backend, where = backend_of(x), namespace(grad).where
    xp = backend.xp
    if how == "set":
        # Scattering the values' own numbers in the same way shows which of them stayed.
        numbers = xp.arange(values.size, dtype=INT32).reshape(values.shape)
        stayed = _scattered(xp.full(x.shape, -1, INT32), numbers, key=key, how="set")
        return where(stayed < 0, grad, 0), where(stayed[key] == numbers, grad[key], 0)
    kept, won = (x == out) | (x != x), (values == out[key]) | (values != values)
    share = grad / (kept + backend.scatter_add(x.shape, key, xp.asarray(won, grad.dtype)))
    return where(kept, share, 0), where(won, share[key], 0)
