"""Making, moving and converting the tensors that modules hold, lazy and quantized ones included."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from burngen.backend import Device, backend_of, is_tracer
from burngen.core.lazy import LazyTensor, pending
from burngen.errors import DTypeError
from burngen.tensor import Tensor, leaf, wrap
from burngen.tensor.quantized import QuantizedTensor, quantize
from burngen.tensor.second_order import holds_a_gradient
from burngen.tensor.tape import Relay

FLOAT, INT, BOOL = range(3)
_new = object.__new__
_CATEGORIES = {"b": BOOL, "i": INT, "u": INT}


def category(tensor: Tensor) -> int:
    """FLOAT, INT or BOOL: which of a visitor's methods takes the tensor."""
    return _CATEGORIES.get(tensor.dtype.kind, FLOAT)


def twin(tensor: Tensor) -> Tensor:
    """A new tensor object with the same value and no graph. Nothing is computed or copied."""
    if type(tensor) is not Tensor:
        if (plan := pending(tensor)) is not None:
            return LazyTensor.of(*plan)
        if (quantized := tensor._quantized) is not None:
            return quantized.with_values(quantized.values)
    return wrap(tensor._array)


def seal(tensor: Tensor, trains: bool = False) -> Tensor:
    """A twin that modules can share, because it refuses `inplace`. `trains` starts a graph."""
    if type(tensor) is Tensor:
        sealed = _new(Tensor)
        sealed._array = tensor._array
        node, sealed._node = tensor._node, leaf() if trains else None
        if trains and node is not None and holds_a_gradient(node):
            sealed._node = Relay(node)  # A loss may learn through this update, as in MAML.
    else:
        sealed = twin(tensor)
        if trains and sealed._quantized is None:
            sealed._node = leaf()
    sealed._shared = True
    return sealed


def tracked_twin(tensor: Tensor) -> Tensor:
    """A twin that keeps its place in the graph."""
    new = twin(tensor)
    new._node = tensor._node
    return new


def independent(tensor: Tensor) -> Tensor:
    """A twin that outlives the original. Nothing writes to an array, but JAX's can be donated."""
    if pending(tensor) is not None or type(_stored_array(tensor)) is np.ndarray:
        return twin(tensor)
    return copy.deepcopy(twin(tensor))


def moved(tensor: Tensor, device: Device) -> Tensor:
    """`tensor` on `device`, outside any graph. A lazy tensor stays lazy."""
    if (plan := pending(tensor)) is not None:
        return LazyTensor.of(plan[0], device)
    return twin(tensor).to_device(device)


def devices_of(tensor: Tensor) -> tuple[Device, ...]:
    """Every device that holds a part of `tensor`."""
    if (plan := pending(tensor)) is not None:
        return (plan[1],)
    array = _stored_array(tensor)
    return tuple(backend_of(array).devices_of(array))


def add_devices(devices: Iterable[Device], found: list[Device]) -> list[Device]:
    found.extend(device for device in devices if device not in found)
    return found


def _stored_array(tensor: Tensor) -> Any:
    quantized = tensor._quantized
    return tensor._array if quantized is None else quantized.values


def matched(value: Tensor, like: Tensor, dtype: np.dtype[Any] | None = None) -> Tensor:
    """`value` in the dtype of `like` (or in `dtype`) and on its devices, outside any graph.

    The result is quantized if either is: as `value` is, or else as `like` is.

    Raises:
        DTypeError: The dtype cannot hold the values.
    """
    dtype = like.dtype if dtype is None else dtype
    if type(value) is Tensor and type(like) is Tensor:
        new, old = value._array, like._array
        if type(new) is np.ndarray and type(old) is np.ndarray and new.dtype == dtype:
            return value
    if category(value) != category(like):
        raise DTypeError(f"the module has dtype {like.dtype}, the record has {value.dtype}")
    target = (pending(like) or (None, None))[1]
    if pending(value) and value.dtype == dtype and like._quantized is None:
        found = devices_of(like)
        if target or len(found) == 1:
            return moved(value, target or found[0])

    def place(array: Any) -> Any:
        if target is not None:
            return wrap(array).to_device(target)._array
        home = _stored_array(like)
        return backend_of(home).put_like(array, home)

    if (quantized := value._quantized) is None and (model := like._quantized) is not None:
        quantized = quantize(twin(value), model.scheme.bits, model.scheme.extents(like.ndim))
    if quantized is None:
        return wrap(place(_cast(value._array, dtype)))
    values, old = place(quantized.values), like._quantized
    home = old.scale if old is not None and target is None else values
    scale = backend_of(values).put_like(quantized.scale, home)
    return QuantizedTensor.of(values, scale, dtype, quantized.scheme)


def _cast(array: Any, dtype: np.dtype[Any]) -> Any:
    if array.dtype == dtype:
        return array
    if is_tracer(array):
        return array.astype(dtype)
    source = backend_of(array).to_numpy(array)
    with np.errstate(all="ignore"):
        result = source.astype(dtype)
        lost = result != source if dtype.kind in "iu" else np.isinf(result) & ~np.isinf(source)
    if lost.any():
        raise DTypeError(
            f"the record holds {source[lost].flat[0]}, which the module's {dtype} cannot hold"
        )
    return result


def placement(tensor: Tensor) -> Hashable:
    """A cheap token that is equal for tensors that are laid out alike on the same devices."""
    array = _stored_array(tensor)
    return None if type(array) is np.ndarray or is_tracer(array) else array.sharding
