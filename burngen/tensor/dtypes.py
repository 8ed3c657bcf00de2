"""The dtypes that tensors have, and JAX's rules for combining them, for both backends."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from burngen.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = np.dtype[Any] | type[Any] | str
Promotion: TypeAlias = Literal["common", "number", "float", "wide", "exact"]
"""What an operation computes in: its operands' common dtype, made at least a number or a float.

"wide" is "float" for the library's operations whose counts, sums or settings may not fit half
precision: JAX too then computes in float32, as NumPy always does. "exact" is "common" for those
that only pass values on, and so must not round a finite one to an infinity.
"""

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

# JAX's lattice: each type, and the types just above it. "int" and "float" are Python's scalars.
_ABOVE = {
    "bool": ["int"],
    "int": ["uint8", "int8"],
    "uint8": ["uint16", "int16"],
    "uint16": ["uint32", "int32"],
    "uint32": ["uint64", "int64"],
    "uint64": ["float"],
    "int8": ["int16"],
    "int16": ["int32"],
    "int32": ["int64"],
    "int64": ["float"],
    "float": ["float16", "bfloat16"],
    "float16": ["float32"],
    "bfloat16": ["float32"],
    "float32": ["float64"],
    "float64": [],
}
_FLOORS = {"common": "bool", "exact": "bool", "number": "int", "float": "float", "wide": "float"}
_NARROW = {"float64": "float32", "int64": "int32", "uint64": "uint32"}


def as_dtype(dtype: DTypeLike) -> DType:
    """The NumPy dtype meant, if tensors can have it. Python's `float` and `int` are 32 bits."""
    try:
        return _as_dtype(cast(Hashable, dtype))
    except TypeError:
        raise DTypeError(
            f"Tensors cannot have dtype {getattr(dtype, 'name', dtype)!r}. Expected bool, an "
            "integer of 8 to 64 bits, float16, bfloat16, float32 or float64."
        ) from None


@functools.lru_cache(maxsize=None, typed=True)  # Typed, since float64 equals `float`.
def _as_dtype(dtype: Any) -> DType:
    name = dtype.__name__ if dtype is float or dtype is int else dtype
    if isinstance(name, str) and name in ("float", "int"):
        name += "32"
    elif not (isinstance(name, str) and name == "bfloat16"):
        name = np.dtype(dtype).name
    if dtype is None or name not in _ABOVE:
        raise TypeError
    if name == "bfloat16":
        import ml_dtypes

        name = ml_dtypes.bfloat16
    result: DType = np.dtype(name)
    return result


@functools.cache
def is_float(dtype: DType) -> bool:
    """Whether `dtype` is a float, bfloat16 included."""
    return dtype.kind == "f" or dtype.name == "bfloat16"


def is_half(dtype: DType) -> bool:
    """Whether `dtype` is float16 or bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


@functools.cache
def default_for(dtype: DType) -> DType:
    """The dtype that host data gets when none is asked for: 64 bits become 32."""
    dtype = as_dtype(dtype)
    return np.dtype(_NARROW[dtype.name]) if dtype.name in _NARROW else dtype


@functools.cache
def largest(dtype: DType) -> float:
    """The largest finite value of `dtype`."""
    if dtype.name == "bfloat16":
        return (2 - 2**-7) * 2.0**127
    if dtype == BOOL:
        return 1
    return float(np.finfo(dtype).max if dtype.kind == "f" else np.iinfo(dtype).max)


def overflow_of(dtype: DType) -> float:
    """The least magnitude that rounds to infinity in a float of at most 32 bits."""
    return (largest(dtype) + 2.0 ** math.ceil(math.log2(largest(dtype)))) / 2


@functools.cache
def overflows(source: DType, target: DType) -> bool:
    """Whether a cast can make an infinity of a finite value."""
    return is_float(target) and largest(source) > largest(target)


def accumulator(dtype: DType) -> DType:
    """The dtype of a sum or product: bools and small integers widen to 32 bits."""
    if dtype.itemsize >= 4 or is_float(dtype):
        return dtype
    return np.dtype(np.uint32) if dtype.kind == "u" else INT32


def _at_least(name: str) -> set[str]:
    return {name}.union(*map(_at_least, _ABOVE[name]))


@functools.cache
def promote(promotion: Promotion, *operands: DType | str) -> DType:
    """The dtype to compute in. A Python scalar is given as "py:bool", "py:int" or "py:float".

    The result has 64 bits only if an operand has.
    """
    names = [each[3:] if isinstance(each, str) else as_dtype(each).name for each in operands]
    floor = _FLOORS[promotion]
    bounds = set.intersection(*map(_at_least, [floor, *names]))
    least = next(name for name in bounds if _at_least(name) == bounds)
    least = {"int": "int64", "float": "float64"}.get(least, least)
    wide = any(name in _NARROW for name in names)
    return as_dtype(least if wide else _NARROW.get(least, least))
