"""What a backend provides: an array namespace, and the few primitives in which they differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from burngen.backend.device import Device

Array: TypeAlias = Any
"""A raw array of either backend, or a JAX tracer. Nothing writes to one that a tensor holds."""

Shape: TypeAlias = tuple[int, ...]

FEW_TERMS = 1024
"""This many float32 values can be added one after another: the error stays within about 1e-5."""


class Backend(Protocol):
    """One array library. Arguments are checked above this level, so both give the same errors."""

    name: str
    xp: Any
    """The array namespace: `numpy` or `jax.numpy`."""
    small_size: int
    """Up to this many elements, copying an array costs less than an operation of its own."""

    def put(self, array: Array, device: Device) -> Array:
        """An array of either backend on `device`, one of this backend's. Memory may be shared."""

    def put_like(self, array: Array, like: Array) -> Array:
        """An array of either backend, placed as `like` is: on its device, or with its sharding."""

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        """The values on the host. Memory may be shared, so the result is not to be written to."""

    def device_of(self, array: Array) -> Device:
        """The device that holds `array`: the first local one, if it is sharded."""

    def devices_of(self, array: Array) -> list[Device]:
        """Every device that holds a part of `array`."""

    def spans_processes(self, array: Array) -> bool:
        """Whether other processes hold parts of `array`."""

    def is_writer(self) -> bool:
        """Whether this is the process that writes files for all."""

    def all_agree(self, ok: bool) -> bool:
        """Wait for every process, and tell whether `ok` is true in all."""

    def check_dtype(self, dtype: np.dtype[Any]) -> None:
        """Raise if arrays of `dtype` cannot be made."""

    def check_operands(self, name: str, arrays: Sequence[Array]) -> None:
        """Raise if operation `name` cannot use these arrays together, whatever their shapes."""

    def run(self, kernel: Callable[..., Any], arrays: list[Array], options: dict[str, Any]) -> Any:
        """`kernel(*arrays, **options)`, whatever modes the user has put the backend in."""

    def stop_gradient(self, array: Array) -> Array:
        """`array`, hidden from the backend's own differentiation."""

    def scatter_add(self, shape: Shape, key: tuple[Any, ...], values: Array) -> Array:
        """Zeros of `shape` with `values` added at index `key`. Repeated positions accumulate."""

    def add_at(self, array: Array, key: tuple[Any, ...], values: Array) -> Array:
        """`array + scatter_add(array.shape, key, values)`."""

    def read_slice(self, array: Array, starts: Sequence[Array], shape: Shape) -> Array:
        """The block of `shape` at `starts`, which are integers or 0-d arrays."""

    def write_slice(self, array: Array, starts: Sequence[Array], block: Array) -> Array:
        """A copy of `array` with `block` at `starts`, which are integers or 0-d arrays."""

    def top_indices(self, array: Array, k: int) -> Array:
        """Positions of the `k` largest along the last axis; among equals, the first comes first."""
