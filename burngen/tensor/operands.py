"""Bringing an operation's inputs to one backend and, where it asks for that, to one dtype."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from burngen.backend import NUMPY, Array, Backend, backend_named, backend_of, default_device
from burngen.backend.registry import is_jax_array
from burngen.errors import DeviceError
from burngen.tensor import tensor as base
from burngen.tensor.convert import host_copy, read_host
from burngen.tensor.dtypes import DType, Promotion, default_for, promote

if TYPE_CHECKING:
    import jax

    from burngen.tensor.tensor import Tensor

Operand: TypeAlias = (
    "Tensor | float | np.ndarray[Any, Any] | np.generic | jax.Array | Sequence[Any]"
)
"""What can stand beside a tensor in an operation."""

_WEAK = {bool: "py:bool", int: "py:int", float: "py:float"}


def holds_tensors(data: object) -> bool:
    """Whether `data` is a list or tuple with a tensor or a JAX array in it, at any depth."""
    if not isinstance(data, list | tuple) or set(map(type, data)) <= _WEAK.keys():
        return False
    return any(
        isinstance(item, base.Tensor) or is_jax_array(item) or holds_tensors(item) for item in data
    )


def as_tensor(value: Operand, like: Tensor | None = None) -> Tensor:
    """`value` itself if it is a tensor, else a new one, on the backend of `like` if given."""
    if isinstance(value, base.Tensor):
        return value
    if like is None or is_jax_array(value) or holds_tensors(value):
        return base.Tensor(value)
    return base.wrap(backend_named(like.device.backend).xp.asarray(host_copy(value)))


def mixed_backends(name: str, first: Array, second: Array) -> DeviceError:
    """The error for two arrays that belong to different backends."""
    one, other = (backend_of(array).device_of(array) for array in (first, second))
    return DeviceError(
        f"{name}: expected tensors on one device, got {one} and {other}. Move one with to_device()."
    )


def unify(
    name: str,
    inputs: Sequence[Any],
    arrays: list[Any],
    promotion: Promotion | None,
    keep: Container[int],
) -> tuple[Backend, DType | None]:
    """Replace the scalars and host data in `arrays` by arrays on the tensors' backend.

    Returns that backend and the dtype to compute in. The tensors' own arrays are left as they
    are, because casting them belongs on the tape.
    """
    backend, first = None, None
    kinds: list[DType | str] = []
    loose = []
    for position, array in enumerate(arrays):
        if array is None:
            continue
        kind: DType | str | None = _WEAK.get(type(array))
        if kind is not None:
            loose.append((position, kind))
        elif array is not inputs[position] or is_jax_array(array):
            kind = array.dtype
            if backend is None:
                backend, first = backend_of(array), array
            elif backend_of(array) is not backend:
                raise mixed_backends(name, first, array)
        else:
            arrays[position] = read_host(array)
            kind = default_for(arrays[position].dtype)
            loose.append((position, kind))
        if position not in keep:
            kinds.append(kind)

    if backend is None:
        backend = backend_named(default_device().backend)
    dtype = None if promotion is None else promote(promotion, *kinds)
    for position, kind in loose:
        if dtype is not None and position not in keep:
            target = dtype
        elif first is not None and isinstance(kind, str) and position not in keep:
            target = promote("common", first.dtype, kind)
        else:
            target = promote("common", kind)
        array = _private(arrays[position], target)
        arrays[position] = array if backend is NUMPY else backend.xp.asarray(array)
    return backend, dtype


def _private(value: Any, dtype: DType) -> Array:
    # Even an operand is copied: the tape may read it after its owner has changed it.
    if type(value) is float and dtype.kind == "f":
        return np.array(value, dtype)
    return host_copy(value, dtype)
