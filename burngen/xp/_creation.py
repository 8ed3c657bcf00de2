"""The standard's ways to make a tensor. Without a dtype, numbers have 32 bits."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from burngen.backend import Device, DeviceLike
from burngen.backend.lengths import is_dynamic, most
from burngen.backend.registry import is_jax_array
from burngen.errors import ArgumentError
from burngen.tensor.checks import ShapeLike, integer, is_known, new_shape
from burngen.tensor.dtypes import FLOAT32, DTypeLike, as_dtype
from burngen.tensor.operands import Operand, as_tensor
from burngen.tensor.ops import creation
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.tensor import Tensor
from burngen.xp._arguments import converting
from burngen.xp._shapes import broadcast_arrays


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`obj` as a tensor. A tensor stays on the tape, and anything else is copied."""
    ready = (
        isinstance(obj, Tensor)
        and (dtype is None or as_dtype(dtype) == obj.dtype)
        and (device is None or Device(device) == obj.device)
    )
    if copy is False and not ready:
        raise ArgumentError("asarray: this needs a copy, which copy=False forbids.")
    return obj if ready and not copy else Tensor(obj, dtype, device)


def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """Another library's array as a tensor of the same dtype. It is copied, as it could change."""
    if isinstance(x, Tensor) or is_jax_array(x):
        return asarray(x, device=device, copy=copy)
    array = np.from_dlpack(x)
    return asarray(array, dtype=array.dtype, device=device, copy=copy)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Evenly spaced values from `start` up to but not including `stop`."""
    bounds: Any = (0, start, step) if stop is None else (start, stop, step)
    if all(type(at) is int for at in bounds) and step and max(map(abs, bounds)) >= 2**53:
        # NumPy would count these in floats.
        return Tensor(np.array(range(*bounds), as_dtype(dtype or "int64")), dtype, device)
    return Tensor.arange(start, stop, step, dtype, device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values between two numbers."""
    (num,) = new_shape("linspace", num)
    if isinstance(start, Tensor) or isinstance(stop, Tensor):
        raise ArgumentError(
            "linspace: expected numbers. For tensors write a + (b - a) * linspace(0, 1, num)."
        )
    if is_dynamic(start, stop, num):  # In NumPy's steps and precision, so that it rounds alike.
        first, last = Tensor(start, "float64"), Tensor(stop, "float64")
        places, gaps = Tensor.arange(num, dtype="float64"), most(num - bool(endpoint), 1)
        values = where(places == gaps, last, places * ((last - first) / gaps) + first)
        return values.astype(FLOAT32 if dtype is None else dtype)
    return Tensor(np.linspace(float(start), float(stop), num, endpoint), dtype, device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """A matrix with ones on diagonal `k`."""
    shape = new_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    rows, columns = (Tensor.arange(size, device=device) for size in shape)
    if is_known(k := integer("eye", "k", k)) and abs(k) >= 2**31:
        k = 2**31 - 1  # No diagonal lies so far out.
    return (columns - rows.unsqueeze(1) == k).astype(FLOAT32 if dtype is None else dtype)


def full(
    shape: ShapeLike,
    fill_value: float,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """A tensor filled with one value."""
    return Tensor.full(shape, fill_value, dtype, device)


@converting
def full_like(
    x: Tensor,
    /,
    fill_value: float,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """One value, with the shape, dtype and device of `x`."""
    dtype, device = x.dtype if dtype is None else dtype, x.device if device is None else device
    return Tensor.full(x.shape, fill_value, dtype, device)


@converting
def zeros_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """Zeros with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)


@converting
def ones_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """Ones with the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def meshgrid(*arrays: Operand, indexing: Literal["xy", "ij"] = "xy") -> list[Tensor]:
    """Coordinate grids from vectors. With "xy", the first two axes are exchanged."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}.")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    like = next((x for x in arrays if isinstance(x, Tensor)), None)
    lines = [
        as_tensor(x, like).flatten().unsqueeze([at for at in axes if at != axis])
        for x, axis in zip(arrays, axes, strict=True)
    ]
    return broadcast_arrays(*lines)


zeros = creation.zeros
ones = creation.ones
empty = creation.empty
empty_like = zeros_like
