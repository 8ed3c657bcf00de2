"""Turning outside data into arrays that a tensor can hold."""

from __future__ import annotations

import reprlib
import sys
from typing import Any

import numpy as np

from burngen.backend import (
    Array,
    Device,
    DeviceLike,
    backend_named,
    backend_of,
    default_device,
    spans,
)
from burngen.backend.graph_backend import StandIn
from burngen.backend.tracing import require, require_range
from burngen.errors import DTypeError, ShapeError
from burngen.tensor.dtypes import (
    FLOAT16,
    FLOAT32,
    DType,
    as_dtype,
    default_for,
    is_float,
    is_half,
    largest,
    overflow_of,
    overflows,
)


def device_or_default(device: DeviceLike | None) -> Device:
    """The device meant by an optional `device=` argument."""
    return default_device() if device is None else Device(device)


def place(array: Array, device: Device) -> Array:
    """`array`, which nobody else will write to, on `device`."""
    return backend_named(device.backend).put(array, device)


def read_only(array: Array) -> Array:
    """A view that cannot be written to, if `array` is NumPy's; other arrays are immutable."""
    if type(array) is np.ndarray:
        array = array.view()
        array.flags.writeable = False
    return array


def read_host(data: Any) -> np.ndarray[Any, Any]:
    """`data` as NumPy reads it, in a dtype that tensors can have. Memory may be shared."""
    if type(data) is not np.ndarray and _has_masked_entries(data):
        raise DTypeError(
            "Cannot make a tensor of a masked array: its hidden values would count. "
            "Pass data.filled(value), and keep np.ma.getmaskarray(data) for mask_fill()."
        )
    try:
        array = np.asarray(data)
    except TypeError:
        name = str(getattr(data, "dtype", ""))
        if not name.startswith(("torch.bfloat16", "torch.float8")):
            raise
        # PyTorch gives NumPy none of these, and float32 holds each of their values exactly.
        array = np.asarray(data.float()).astype(as_dtype(name.removeprefix("torch.")))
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


def _has_masked_entries(data: Any) -> bool:
    masked = sys.modules.get("numpy.ma")  # NumPy imports it on first use, and that is slow.
    if masked is None:
        return False
    if type(data) in (list, tuple) and data and isinstance(data[0], np.ndarray):
        return any(map(masked.is_masked, data))
    return isinstance(data, masked.MaskedArray) and bool(masked.is_masked(data))


def check_fits(array: Array, dtype: DType) -> None:
    """Raise if `dtype` is an integer that cannot hold the whole part of every value."""
    if dtype.kind not in "iu" or (array.dtype.kind in "biu" and np.can_cast(array.dtype, dtype)):
        return
    limits = np.iinfo(dtype)
    if isinstance(array, StandIn):
        spans.require(array, limits.min, limits.max + 1, misfit(dtype))
        return
    if is_float(array.dtype):
        # The limits may lie beyond float16, and would let an infinity pass.
        array = backend_of(array).xp.trunc(array.astype(FLOAT32) if is_half(array.dtype) else array)
    message = (
        f"The value {{}} does not fit {dtype}, which holds {limits.min} to {limits.max}. "
        "Choose a wider dtype."
    )
    require_range(array, limits.min, limits.max + 1, message, error=DTypeError)


def misfit(dtype: DType) -> DTypeError:
    """The error of an export, which has no value to show."""
    return DTypeError(f"A value does not fit {dtype}.")


def check_size_fits(size: Any, dtype: DType) -> None:
    """Raise if `dtype` cannot hold this dynamic size. Every size is taken to fit 32 bits."""
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        fits = (low <= -(2**31) or size >= low) and (high >= 2**31 - 1 or size <= high)
    else:
        fits = dtype != FLOAT16 or -int(overflow_of(dtype)) < size < int(overflow_of(dtype))
    if not fits:
        raise misfit(dtype)


def check_finite(source: Array, cast: Array) -> None:
    """Raise if a finite value of `source` has become infinite in `cast`, which nobody asked for."""
    if not overflows(source.dtype, cast.dtype) or isinstance(cast, StandIn) or not cast.size:
        return
    xp = backend_of(cast).xp
    lost = xp.isinf(cast)
    if xp is np and not lost.any():
        return
    lost = (lost & xp.isfinite(source)).ravel()
    message = (
        f"The value {{}} does not fit {cast.dtype}, which holds sizes up to "
        f"{largest(cast.dtype):.5g}. Choose a wider dtype, or write inf if that is meant."
    )
    require(~lost, message, source.ravel()[lost.argmax()], error=DTypeError)


def host_copy(data: Any, dtype: DType | None = None) -> np.ndarray[Any, Any]:
    """A private copy of `data` on the host. Without a dtype, 64-bit data becomes 32-bit."""
    if type(data) is float or (type(data) is int and dtype is not None):
        target = FLOAT32 if dtype is None else dtype
        if target.kind == "f" and abs(data) <= largest(target):  # The common case needs no check.
            return np.array(data, target)
    array = read_host(data)
    if dtype is None:
        dtype = default_for(array.dtype)
    if array.dtype == dtype:
        return np.array(array, dtype, order="C")
    with np.errstate(all="ignore"):
        check_fits(array, dtype)
        copy = np.array(array, dtype, order="C")
    check_finite(array, copy)
    return copy
