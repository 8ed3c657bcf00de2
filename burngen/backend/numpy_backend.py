"""The NumPy backend."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from burngen.backend import device as devices
from burngen.backend.protocol import FEW_TERMS, Array, Backend, Shape

SILENT = contextvars.Context()
"""In a copy of this, NumPy gives inf and nan without a warning, as JAX does.

NumPy keeps `errstate` in a context variable. Running in a context costs a tenth of entering
`errstate`, and Ctrl-C cannot leave it half-way.
"""
SILENT.run(np.seterr, all="ignore")
[(_ERROR_STATE, _IGNORE)] = SILENT.items()


def silenced() -> contextvars.Context:
    """As a copy of `SILENT`, for code that may read the caller's other context variables."""
    copy = contextvars.copy_context()
    copy.run(_ERROR_STATE.set, _IGNORE)
    return copy


# Until glibc has seen a large block freed, it hands temporaries of a megabyte back to the system,
# and each layer then waits for fresh pages. This block is freed at once, and never touched.
np.empty(16 << 20, np.uint8)

_CACHED = 1 << 15
"""This many values and their positions stay in the processor's cache."""


class NumpyBackend:
    """Eager arrays on the host. See `Backend` for each method's meaning."""

    name = "numpy"
    xp: Any = np
    small_size = 8192

    def put(self, array: Array, device: devices.Device) -> Array:
        if isinstance(array, (np.ndarray, np.generic)):
            return np.asarray(array)
        from burngen.backend.jax_backend import JAX

        return JAX.to_numpy(array)

    def put_like(self, array: Array, like: Array) -> Array:
        return self.put(array, devices.HOST)

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(array)

    def device_of(self, array: Array) -> devices.Device:
        return devices.HOST

    def devices_of(self, array: Array) -> list[devices.Device]:
        return [devices.HOST]

    def spans_processes(self, array: Array) -> bool:
        return False

    def is_writer(self) -> bool:
        return True

    def all_agree(self, ok: bool) -> bool:
        return ok

    def check_dtype(self, dtype: np.dtype[Any]) -> None:
        """NumPy has every dtype that a tensor can have."""

    def check_operands(self, name: str, arrays: Sequence[Array]) -> None:
        """Any NumPy arrays can meet."""

    def run(self, kernel: Callable[..., Any], arrays: list[Array], options: dict[str, Any]) -> Any:
        return kernel(*arrays, **options)

    def stop_gradient(self, array: Array) -> Array:
        return array

    def scatter_add(self, shape: Shape, key: tuple[Any, ...], values: Array) -> Array:
        indices = [entry for entry in key if type(entry) is np.ndarray]
        if all(index.size == 1 for index in indices):
            out = np.zeros(shape, values.dtype)
            out[key] = values
            return out
        if len(indices) == len(key):
            rows = np.ravel_multi_index(indices, shape[: len(key)], mode="wrap")
            count, width = math.prod(shape[: len(key)]), math.prod(shape[len(key) :])
        else:
            count, width = math.prod(shape), 1
            rows = np.arange(count).reshape(shape)[key]
        return _add_rows(rows.ravel(), values.reshape(rows.size, width), count).reshape(shape)

    def add_at(self, array: Array, key: tuple[Any, ...], values: Array) -> Array:
        return array + self.scatter_add(array.shape, key, values)

    def read_slice(self, array: Array, starts: Sequence[Array], shape: Shape) -> Array:
        return array[_window(starts, shape)]

    def write_slice(self, array: Array, starts: Sequence[Array], block: Array) -> Array:
        out = np.array(array, order="C")
        out[_window(starts, block.shape)] = block
        return out

    def top_indices(self, array: Array, k: int) -> Array:
        # Reversing before and after a stable sort makes it descend and keeps it stable.
        order = np.argsort(array[..., ::-1], axis=-1, kind="stable")[..., ::-1][..., :k]
        return (array.shape[-1] - 1 - order).astype(np.int32)


def _add_rows(rows: Array, values: Array, count: int) -> Array:
    """For each of `count` rows, the sum of the rows of `values` that name it."""
    width, dtype = values.shape[1], np.promote_types(values.dtype, np.float32)
    if len(rows) > FEW_TERMS and np.bincount(rows).max() > FEW_TERMS:
        dtype = np.dtype(np.float64)
    out, columns = np.zeros(count * width, dtype), np.arange(width)
    step = max(_CACHED // max(width, 1), 1)
    for at in range(0, len(rows), step):
        # `add.at` has a fast loop for flat positions only; it is ten times slower on others.
        positions = rows[at : at + step, None] * width + columns
        np.add.at(out, positions.ravel(), values[at : at + step].astype(dtype, copy=False).ravel())
    return out.reshape(count, width).astype(values.dtype, copy=False)


def _window(starts: Sequence[Array], shape: Shape) -> tuple[slice, ...]:
    return tuple(slice(int(at), int(at) + size) for at, size in zip(starts, shape, strict=True))


NUMPY: Backend = NumpyBackend()
