"""Allocating, classifying and casting the NumPy arrays that files hold."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np

from burngen.errors import DTypeError
from burngen.record.faults import Unreadable, plain
from burngen.tensor.dtypes import DType

NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

# JAX on a CPU adopts a buffer with this alignment instead of copying it.
_ALIGNMENT = 64
MAX_RANK = 32
NUMBER_TYPES = {
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
}
"""NumPy's names by those that Burn and safetensors share."""


def dtype_named(name: str) -> DType:
    """The dtype called `name`, be it NumPy's own or one from ml_dtypes."""
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        extra: DType = np.dtype(getattr(ml_dtypes, name))
        return extra
    return np.dtype(name)


@functools.cache
def kind_of(dtype: DType) -> str:
    """Whether `dtype` is "float", "int" or "bool". Any other goes by its own name."""
    if dtype.kind in "iu":
        return "int"
    if dtype.kind == "f" or dtype.name.startswith(("bfloat", "float")):
        return "float"
    return dtype.name


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> NDArray:
    """A new array that either backend can use as it is."""
    buffer = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    start = -buffer.__array_interface__["data"][0] % _ALIGNMENT
    return np.ndarray(shape, dtype, buffer.data, start)


def raw_bytes(array: NDArray) -> memoryview:
    """The elements in row-major order. A view if they already lie so, else a copy."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def checked_shape(shape: object) -> tuple[int, ...]:
    """A shape that a file declares, once it is known to be one."""
    if (
        not isinstance(shape, list)
        or len(shape) > MAX_RANK
        or any(type(size) is not int or size < 0 for size in shape)
        or math.prod(size for size in shape if size) >= 1 << 56
    ):
        raise Unreadable(f"a tensor has the impossible shape {plain(shape)}")
    return tuple(shape)


def cast(array: NDArray, dtype: DType) -> NDArray:
    """Round `array` to `dtype`, of the same kind. A value beyond its range is a `DTypeError`."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if dtype.kind in "iu":
            bounds = np.iinfo(dtype)
            lost = (array < bounds.min) | (array > bounds.max)
        elif np.isfinite(result).all():
            return result
        else:
            lost = np.isfinite(array) & ~np.isfinite(result)
    if lost.any():
        raise DTypeError(f"the value {array[lost].flat[0]} does not fit {dtype.name}")
    return result
