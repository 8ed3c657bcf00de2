"""Records: snapshots of a module's ids and values."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from burngen.backend.context import context
from burngen.core.ids import ParamId
from burngen.core.tensors import matched, twin
from burngen.errors import LoadingError
from burngen.tensor import Tensor

L = TypeVar("L")
MISFIT = "This record does not fit the module."
_ndarray = np.ndarray


class Record(SimpleNamespace):
    """The base of each module's record class, which has one attribute per field.

    A parameter or running state is a `ParamRecord`, a sub-module is its record, a container keeps
    its shape, a persistent tensor is a `Tensor`, and everything else is `None`.
    """

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class ParamRecord:
    """The id and value that a parameter or running state had when the record was taken."""

    __slots__ = ("_tensor", "id")

    def __init__(self, id: ParamId, tensor: Tensor) -> None:
        self.id = id
        self._tensor = tensor

    def val(self) -> Tensor:
        """The value."""
        return twin(self._tensor)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ParamRecord):
            return NotImplemented
        return self.id == other.id and same_values(self._tensor, other._tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        return ParamRecord, (self.id, picklable(self._tensor))

    def __repr__(self) -> str:
        return f"ParamRecord({self.id!r}, shape={self._tensor.shape}, dtype={self._tensor.dtype})"


def picklable(tensor: Tensor) -> Tensor:
    """`tensor` without its graph. A lazy one is made first: its initializer may be a lambda."""
    if tensor._quantized is None:
        tensor._array  # noqa: B018
    return twin(tensor)


def same_values(a: Tensor, b: Tensor) -> bool:
    if a is b or a._array is b._array:
        return True
    return a.dtype == b.dtype and a.shape == b.shape and a.numpy().tobytes() == b.numpy().tobytes()


def fitted(value: Tensor, like: Tensor) -> Tensor:
    """The `value` of a record, ready to replace `like`."""
    if type(value) is Tensor and type(like) is Tensor:
        new, old = value._array, like._array
        if type(new) is type(old) is _ndarray and new.dtype is old.dtype and new.shape == old.shape:
            return value
    if value.shape != like.shape:
        raise LoadingError(f"the module has shape {like.shape}, the record has {value.shape}")
    return matched(value, like)


def first_loaded(old: object, new: L, value: Callable[[L], Tensor]) -> L:
    """The first replacement of the leaf `old` in this load. A tie's paths must agree in `value`."""
    first: L = new if context.loaded is None else context.loaded.setdefault(old, new)
    if first is not new and not same_values(value(first), value(new)):
        raise LoadingError(MISFIT)
    return first
