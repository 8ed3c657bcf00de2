"""Turning outside data into arrays that a tensor can hold."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from burngen.backend import Array, Device, DeviceLike, backend_named, backend_of, default_device
from burngen.backend.tracing import require_range
from burngen.errors import DTypeError, ShapeError
from burngen.tensor.dtypes import DType, default_for, is_float


def device_or_default(device: DeviceLike | None) -> Device:
    """The device meant by an optional `device=` argument."""
    return default_device() if device is None else Device(device)


def place(array: Array, device: Device) -> Array:
    """`array`, which nobody else will write to, on `device`."""
    return backend_named(device.backend).put(array, device)


def read_host(data: Any) -> np.ndarray[Any, Any]:
    """`data` as NumPy reads it, in a dtype that tensors can have. Memory may be shared."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ShapeError(
            f"Cannot make a tensor of {reprlib.repr(data)}: its rows differ in length."
        ) from error
    if array.dtype.kind in "OSU":
        raise DTypeError(
            f"Cannot make a tensor of {reprlib.repr(data)}. Expected numbers that fit 64 bits, "
            "nested lists of them, or an array."
        )
    default_for(array.dtype)
    return array


def check_fits(array: Array, dtype: DType) -> None:
    """Raise if `dtype` is an integer that cannot hold the whole part of every value."""
    if dtype.kind not in "iu" or (array.dtype.kind in "biu" and np.can_cast(array.dtype, dtype)):
        return
    limits = np.iinfo(dtype)
    if is_float(array.dtype):
        array = backend_of(array).xp.trunc(array)
    message = (
        f"The value {{}} does not fit {dtype}, which holds {limits.min} to {limits.max}. "
        "Choose a wider dtype."
    )
    require_range(array, limits.min, limits.max + 1, message, error=DTypeError)


def host_copy(data: Any, dtype: DType | None = None) -> np.ndarray[Any, Any]:
    """A private copy of `data` on the host. Without a dtype, 64-bit data becomes 32-bit."""
    array = read_host(data)
    if dtype is None:
        dtype = default_for(array.dtype)
    if array.dtype == dtype:
        return np.array(array, dtype, order="C")
    with np.errstate(all="ignore"):
        check_fits(array, dtype)
        return np.array(array, dtype, order="C")
