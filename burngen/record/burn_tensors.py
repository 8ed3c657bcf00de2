"""Burn's tensor data: a dtype, a shape and bytes. Every Burn format shares it."""

import functools
import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from burngen.record.arrays import NDArray, checked_shape, dtype_named, raw_bytes
from burngen.record.faults import Unreadable, Unwritable, plain
from burngen.record.source import Span
from burngen.record.stored import Stored

_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "Flex32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "U64": "uint64",
    "U32": "uint32",
    "U16": "uint16",
    "U8": "uint8",
    "Bool": "bool",
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items() if name != "Flex32"}

# Symmetric int8 with one scale for the tensor, as Burn 0.18 and Burn 0.21 describe it.
INT8_0_18 = {
    "level": "Tensor",
    "mode": "Symmetric",
    "q_type": "QInt8",
    "acc_precision": "Full",
    "propagation": "Inhibit",
}
INT8_0_21 = {
    "value": "Q8S",
    "param": "F32",
    "store": "Native",
    "level": "Tensor",
    "mode": "Symmetric",
}

_INT8, _FLOAT32 = np.dtype(np.int8), np.dtype(np.float32)


def dtype_name(tensor: Stored, name: str = "a tensor") -> str:
    """Burn's name for the type of `tensor`."""
    if tensor.scale is not None:
        return "QFloat"
    if tensor.dtype.name not in _NAMES:
        raise Unwritable(f"{plain(name)} is {tensor.dtype.name}, which Burn's formats lack")
    return _NAMES[tensor.dtype.name]


def byte_count(tensor: Stored, *, padded: bool = True) -> int:
    """How many bytes `chunks` will give."""
    return tensor.nbytes + len(_tail(tensor, padded))


def chunks(tensor: Stored, *, padded: bool = True) -> Iterator[memoryview | bytes]:
    """The bytes that Burn stores for `tensor`. Burn 0.18 pads int8 values, and 0.21 does not."""
    yield raw_bytes(tensor.read())
    yield _tail(tensor, padded)


def _tail(tensor: Stored, padded: bool) -> bytes:
    if tensor.scale is None:
        return b""
    return bytes(-tensor.size % 4 if padded else 0) + struct.pack("<f", tensor.scale)


def decode(data: Span, shape: object, dtype: object) -> Stored:
    """Describe the tensor in `data`, given its dtype as the named formats spell it."""
    sizes = checked_shape(shape)
    match dtype:
        case str() if dtype in _DTYPES:
            return data.tensor(sizes, dtype_named(_DTYPES[dtype]))
        case {"Bool": "Native" | "U8"}:
            return data.tensor(sizes, np.dtype(bool))
        case {"Bool": "U32"}:
            wide = data.tensor(sizes, np.dtype(np.uint32))
            return Stored(sizes, np.dtype(bool), lambda a, b: wide.fetch(a, b).astype(bool))
        case {"QFloat": scheme}:
            return _quantized(data, sizes, scheme)
    raise Unreadable(f"a tensor has the unknown dtype {plain(dtype)}")


def _quantized(data: Span, shape: tuple[int, ...], scheme: object) -> Stored:
    """Symmetric per-tensor int8 stays as it is. The other int8 schemes become float32."""
    match scheme:
        case {"PerTensorSymmetricInt8": {"scale": float() | int() as scale}}:  # 0.14, 0.15
            return replace(data.tensor(shape, _INT8), scale=_checked_scale(scale))
        case {"PerTensorAffineInt8": {"scale": float() | int() as scale, "offset": int(offset)}}:
            return _expanded(data.tensor(shape, _INT8), _checked_scale(scale), offset)
        case {"PerTensorAffine": "QInt8"} | {"PerTensor": ["Affine", "QInt8"]}:  # 0.16
            values, tail = _split(data, shape, 8)
            zero = tail.part(0, 4).tensor((), np.dtype(np.int32)).read().item()
            return _expanded(values, _scale_in(tail.part(4, 4)), zero)
        case (
            {"PerTensorSymmetric": "QInt8"}  # 0.16
            | {"PerTensor": ["Symmetric", "QInt8"]}  # 0.17
            | {"level": "Tensor", "mode": "Symmetric", "q_type": "QInt8"}  # 0.18
        ):
            values, tail = _split(data, shape, 4)
            return replace(values, scale=_scale_in(tail))
        case {
            "value": "Q8S" | "Q8F",
            "param": "F32",
            "store": "Native" | "U32" | {"PackedU32": 0},
            "mode": "Symmetric",
            "level": level,
        }:  # From 0.19
            return _leveled(data, shape, level)
    raise _unknown_scheme(scheme)


def _leveled(data: Span, shape: tuple[int, ...], level: object) -> Stored:
    match level:
        case "Tensor":
            values, tail = _split(data, shape, 4)
            return replace(values, scale=_scale_in(tail))
        case {"Block": {"storage": [*sizes], "len": int(rank)}} if 0 < rank <= len(sizes):
            block = checked_shape(sizes[:rank])
            # Only a run along the last axis has one meaning on all of Burn's backends.
            if shape and math.prod(block) == block[-1] > 0 and shape[-1] % block[-1] == 0:
                count = math.prod(shape) // block[-1]
                values, tail = _split(data, shape, 4 * count)
                return _expanded(values, tail.tensor((count, 1), _FLOAT32).read(), run=block[-1])
    raise _unknown_scheme({"level": level})


def _split(data: Span, shape: tuple[int, ...], tail: int) -> tuple[Stored, Span]:
    """The int8 values, and the `tail` bytes of parameters that follow their padding."""
    count = math.prod(shape)
    if data.size - tail not in (count, count + -count % 4):
        raise Unreadable(f"a quantized tensor of shape {shape} cannot have {data.size:,} bytes")
    return data.part(0, count).tensor(shape, _INT8), data.part(data.size - tail, tail)


def _scale_in(data: Span) -> float:
    return _checked_scale(data.tensor((), _FLOAT32).read().item())


def _checked_scale(scale: float) -> float:
    if not 0 <= scale <= float(np.finfo(np.float32).max):
        raise Unreadable(f"a quantized tensor has the impossible scale {plain(scale)}")
    return float(np.float32(scale))


def _expanded(values: Stored, scales: Any, offset: int = 0, run: int = 1) -> Stored:
    if not -128 <= offset < 128:
        raise Unreadable(f"a quantized tensor has the impossible offset {plain(offset)}")

    @functools.cache
    def expand() -> NDArray:
        with np.errstate(all="ignore"):
            result: NDArray = (values.load(_FLOAT32).reshape(-1, run) - offset) * scales
        return result.reshape(values.shape)

    return Stored.deferred(values.shape, _FLOAT32, expand)


def _unknown_scheme(scheme: object) -> Unreadable:
    return Unreadable(
        f"it has a tensor quantized as {plain(scheme)}, which burngen does not read. "
        "Save it from Burn as floats or as per-tensor int8"
    )
