"""The JAX backend. Importing this file imports JAX, so it is imported on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from burngen.backend import jax_modes, jax_scatter
from burngen.backend.device import Device, default_handle, name_of
from burngen.backend.protocol import Array, Shape
from burngen.errors import BurngenError, DeviceError, DTypeError, TraceError

Tracer = jax.core.Tracer


def _from_core(name: str) -> Any:
    """Something that JAX is moving from `jax.core` to `jax.extend.core`."""
    return getattr(jax.extend.core, name, None) or getattr(jax.core, name)


_trace_state: Callable[[], object] = _from_core("get_opaque_trace_state")
with _from_core("eval_context")():
    _EAGER = _trace_state()
    with _from_core("take_current_trace")() as _eager_trace:
        # Unlike `eval_context`, this is no generator, which Ctrl-C could leave half-way.
        eager_context = functools.partial(_from_core("set_current_trace"), _eager_trace)


def trace_level() -> object | None:
    """A token for the innermost trace, or None outside any."""
    try:
        state = _trace_state()
    except AssertionError:  # JAX 0.12 has no trace at all while `jvp` flattens its arguments.
        return None
    return None if state == _EAGER else state


def _is_concrete(array: Array) -> bool:
    return isinstance(array, jax.Array) and not isinstance(array, Tracer)


def _check_alive(array: Array) -> None:
    if _is_concrete(array) and array.is_deleted():
        raise BurngenError(
            f"This tensor of shape {array.shape} was donated to bg.jit, which reused its memory. "
            "Use the values that the call returned, or do not donate this argument."
        ) from None


class JaxBackend:
    """Arrays on JAX's devices, eager or traced. See `Backend` for each method's meaning."""

    name = "jax"
    xp: Any = jnp
    small_size = 1024

    def put(self, array: Array, device: Device) -> Array:
        if isinstance(array, Tracer):
            return array
        _check_alive(array)
        self.check_dtype(array.dtype)
        if trace_level() is not None:
            return jnp.asarray(array)
        if self.spans_processes(array):
            array = self.to_numpy(array)
        if isinstance(array, jax.Array):
            is_there = array.devices() == {device.handle}
            return array if is_there else jax.device_put(array, device.handle)
        # Left uncommitted, an array on the default device combines with sharded ones.
        return jax.device_put(array, None if device.handle == default_handle() else device.handle)

    def put_like(self, array: Array, like: Array) -> Array:
        if isinstance(array, Tracer) or not _is_concrete(like) or trace_level() is not None:
            return self.put(array, Device("jax"))
        if _is_concrete(array):
            _check_alive(array)
            if array.sharding == like.sharding and array.committed == like.committed:
                return array
        self.check_dtype(array.dtype)
        if not like.committed:
            # Only host data can become uncommitted, which `jax.jit` tells apart from committed.
            with jax.default_device(self.device_of(like).handle):
                return jax.device_put(self.to_numpy(array))
        sharding = like.sharding
        if array.shape != like.shape and isinstance(sharding, jax.sharding.NamedSharding):
            # The split was chosen for another shape, so replicate.
            sharding = sharding.update(spec=jax.P())  # type: ignore[no-untyped-call]
        if like.is_fully_addressable and not self.spans_processes(array):
            return jax.device_put(array, sharding)
        host = self.to_numpy(array)
        return jax.make_array_from_callback(host.shape, sharding, lambda index: host[index])

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        if isinstance(array, Tracer):
            raise TraceError(
                f"This tensor of shape {array.shape} is being traced, so it has no value yet for "
                "item(), numpy(), `if`, a boolean mask or a slice's bound. Return it from the "
                "compiled function and read it outside; inside, choose with where() or "
                "mask_fill(), and slice with narrow()."
            )
        _check_alive(array)
        if self.spans_processes(array) and not array.is_fully_replicated:
            from jax.experimental import multihost_utils

            array = multihost_utils.process_allgather(array, tiled=True)
        return np.asarray(array)

    def device_of(self, array: Array) -> Device:
        if not _is_concrete(array):
            return Device("jax")
        local = array.sharding.addressable_devices or array.sharding.device_set
        return Device(name_of(min(local, key=lambda handle: handle.id)))

    def devices_of(self, array: Array) -> list[Device]:
        if not _is_concrete(array):
            return [Device("jax")]
        handles = sorted(array.sharding.device_set, key=lambda handle: handle.id)
        return [Device(name_of(handle)) for handle in handles]

    def spans_processes(self, array: Array) -> bool:
        return _is_concrete(array) and not array.is_fully_addressable

    def is_writer(self) -> bool:
        return jax.process_index() == 0

    def all_agree(self, ok: bool) -> bool:
        from jax.experimental import multihost_utils

        return bool(multihost_utils.process_allgather(np.asarray(ok)).all())

    def check_dtype(self, dtype: np.dtype[Any]) -> None:
        if dtype.itemsize == 8 and jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise DTypeError(
                f"JAX has no {dtype} unless 64-bit types are on. Use a 32-bit dtype, "
                'or call jax.config.update("jax_enable_x64", True) at the start of the program.'
            )

    def check_operands(self, name: str, arrays: Sequence[Array]) -> None:
        places: list[list[Device]] = []
        for array in arrays:
            if _is_concrete(array):
                _check_alive(array)
                if array.committed and self.devices_of(array) not in places:
                    places.append(self.devices_of(array))
        if len(places) > 1:
            first, second = ("+".join(map(str, place)) for place in places[:2])
            raise DeviceError(
                f"{name}: expected tensors on one device, got {first} and {second}. "
                "Move one with to_device()."
            ) from None

    def run(self, kernel: Callable[..., Any], arrays: list[Array], options: dict[str, Any]) -> Any:
        return jax_modes.run(kernel, arrays, options)

    def stop_gradient(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array) if isinstance(array, Tracer) else array

    def scatter_add(self, shape: Shape, key: tuple[Any, ...], values: Array) -> Array:
        return jax_scatter.scatter_add(shape, key, values)

    def add_at(self, array: Array, key: tuple[Any, ...], values: Array) -> Array:
        if jax_scatter.may_drift(array.shape, key, values.dtype):
            return array + self.scatter_add(array.shape, key, values)
        return array.at[key].add(values)  # Compiled, this can work in place.

    def read_slice(self, array: Array, starts: Sequence[Array], shape: Shape) -> Array:
        return jax.lax.dynamic_slice(array, _int32(starts), shape, allow_negative_indices=False)

    def write_slice(self, array: Array, starts: Sequence[Array], block: Array) -> Array:
        return jax.lax.dynamic_update_slice(
            array, block, _int32(starts), allow_negative_indices=False
        )

    def top_indices(self, array: Array, k: int) -> Array:
        return jax.lax.top_k(array, k)[1]


def _int32(starts: Sequence[Array]) -> list[Array]:
    return [np.int32(at) if isinstance(at, int) else jnp.asarray(at, np.int32) for at in starts]


JAX = JaxBackend()
