"""The standard's dtypes, and its questions about them and about the library."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from burngen.backend import Device, DeviceLike, backend_named, default_device
from burngen.errors import ArgumentError, BurngenError, DTypeError
from burngen.tensor.convert import device_or_default
from burngen.tensor.dtypes import FLOAT32, INT32, DType, DTypeLike, as_dtype, is_float, promote
from burngen.tensor.operands import WEAK
from burngen.tensor.tensor import Tensor

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "",
    "numeric": "iuf",
}
_STANDARD = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64"


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def _dtype_of(x: Any) -> DType:
    return as_dtype(x.dtype if isinstance(x, Tensor | np.ndarray | np.generic) else x)


def astype(
    x: Tensor, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike | None = None
) -> Tensor:
    """`x` in `dtype`. An integer that does not fit raises."""
    unchanged = as_dtype(dtype) == x.dtype and (device is None or Device(device) == x.device)
    return x if unchanged and not copy else Tensor(x, dtype, device)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype in which these tensors, dtypes and Python numbers combine."""
    return promote("common", *(WEAK.get(type(x)) or _dtype_of(x) for x in arrays_and_dtypes))


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Whether NumPy counts the cast as safe."""
    return bool(np.can_cast(_dtype_of(from_), as_dtype(to)))


def finfo(type: DTypeLike | Tensor, /) -> FloatInfo:
    """The limits of a float dtype."""
    if not is_float(dtype := _dtype_of(type)):
        raise DTypeError(f"finfo: expected a float dtype, got {dtype}. Use iinfo for integers.")
    if dtype.kind == "f":
        info: Any = np.finfo(dtype)
    else:
        import ml_dtypes

        info = ml_dtypes.finfo(dtype)
    eps, largest, smallest = float(info.eps), float(info.max), float(info.smallest_normal)
    return FloatInfo(info.bits, eps, largest, -largest, smallest, dtype)


def iinfo(type: DTypeLike | Tensor, /) -> np.iinfo[Any]:
    """The limits of an integer dtype."""
    if (dtype := _dtype_of(type)).kind not in "iu":
        raise DTypeError(f"iinfo: expected an integer dtype, got {dtype}. Use finfo for floats.")
    return np.iinfo(dtype)


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether `dtype` is this dtype, or of this kind, such as "integral", or one of several."""
    dtype = as_dtype(dtype)
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return dtype == as_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"isdtype: expected a dtype or one of {list(_KINDS)}, got {kind!r}.")
    return ("f" if is_float(dtype) else dtype.kind) in _KINDS[kind]


def _has(device: Device, dtype: DType) -> bool:
    try:
        backend_named(device.backend).check_dtype(dtype)
    except BurngenError:
        return False
    return True


class Info:
    """What `__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        return default_device()

    def devices(self) -> list[Device]:
        """NumPy's device and the default one. Looking for others would start JAX."""
        return list(dict.fromkeys([Device("numpy"), default_device()]))

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        return {"real floating": FLOAT32, "integral": INT32, "indexing": INT32}

    def dtypes(self, *, device: DeviceLike | None = None, kind: Any = None) -> dict[str, DType]:
        there = [x for x in map(as_dtype, _STANDARD.split()) if _has(device_or_default(device), x)]
        return {x.name: x for x in there if kind is None or isdtype(x, kind)}


def __array_namespace_info__() -> Info:
    """The library's capabilities, devices and dtypes."""
    return Info()
