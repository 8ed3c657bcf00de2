"""Burn's quantized tensors: the scheme in the dtype, and bytes of values and then of scales."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from burngen.record.arrays import NDArray, checked_shape, dtype_named, raw_bytes
from burngen.record.faults import Unreadable, plain
from burngen.record.source import Span
from burngen.record.stored import Scale, Stored
from burngen.record.tree import Version
from burngen.tensor.schemes import block_counts

Chunks: TypeAlias = Callable[[], list[memoryview | bytes]]
"""Reads a tensor, and gives the bytes to write."""

# Symmetric int8 with one scale for the tensor. Burn 0.22 has other keys for the scale, but it
# passes over those of 0.19, and the defaults of its own mean the same.
_INT8_0_18 = {
    "level": "Tensor",
    "mode": "Symmetric",
    "q_type": "QInt8",
    "acc_precision": "Full",
    "propagation": "Inhibit",
}
_INT8_0_19 = {
    "value": "Q8S",
    "param": "F32",
    "store": "Native",
    "level": "Tensor",
    "mode": "Symmetric",
}

_BLOCK_AXES = 5
"""Burn fills a block's list of extents up to this length."""
_BITS = {"Q8S": 8, "Q8F": 8, "Q4S": 4, "Q4F": 4, "Q2S": 2, "Q2F": 2}
_SCALE_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_INT8, _FLOAT32 = np.dtype(np.int8), np.dtype(np.float32)


def is_int8(scale: Scale) -> bool:
    """Whether this is 8 bits under one scale, the only form that every Burn has."""
    return scale.bits == 8 and not scale.block


def encode(tensor: Stored, scale: Scale, version: Version) -> tuple[dict[str, Any], int, Chunks]:
    """The scheme, the size and the bytes. Burn before 0.22 refuses all but plain int8."""
    if not is_int8(scale):
        scheme = in_0_22(tensor.shape, scale.bits, scale.block)
    else:
        scheme = _INT8_0_19 if version >= (0, 19) else _INT8_0_18
    padding = -tensor.size % 4 if scheme is _INT8_0_18 else 0
    is_packed = _is_packed(tensor.shape, scale.bits)

    def chunks() -> list[memoryview | bytes]:
        values = tensor.read()
        if is_packed:
            values = values[..., ::2] & 15 | values[..., 1::2] << 4
        return [raw_bytes(values), bytes(padding) + scale.factors.astype("<f4").tobytes()]

    size = tensor.size // 2 if is_packed else tensor.size
    return scheme, size + padding + scale.factors.nbytes, chunks


def in_0_22(shape: tuple[int, ...], bits: int, block: tuple[int, ...]) -> dict[str, Any]:
    """A scheme as Burn 0.22 spells it. Burn itself refuses an extent above 255."""
    extents = list(block)
    while len(extents) > 1 and extents[0] == 1:
        del extents[0]
    size = {"storage": extents + [1] * (_BLOCK_AXES - len(extents)), "len": len(extents)}
    return {
        "value": f"Q{bits}S",
        "store": {"PackedU32": 0} if _is_packed(shape, bits) else "Native",
        "mode": "Symmetric",
        "tensor": None if extents else "F32",
        "block": {"size": size, "dtype": "F32"} if extents else None,
    }


def _is_packed(shape: tuple[int, ...], bits: int) -> bool:
    """Burn's backends disagree on rows that do not fill their words, so those stay unpacked."""
    return bits == 4 and bool(shape) and shape[-1] % 8 == 0


def decode(data: Span, shape: tuple[int, ...], scheme: Any) -> Stored:
    """Symmetric schemes stay quantized, but for blocks before 0.22. The others become float32."""
    match scheme:
        case {"PerTensorSymmetricInt8": {"scale": float() | int() as scale}}:  # 0.14, 0.15
            return replace(data.tensor(shape, _INT8), scale=Scale.of(_checked_scale(scale)))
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
            return replace(values, scale=Scale.of(_scale_in(tail)))
        case {
            "value": str(value),
            "store": "Native" | "U32" | {"PackedU32": 0},
            "mode": "Symmetric",
        } if value in _BITS:  # From 0.19
            return _symmetric(data, shape, scheme)
    return _unknown_scheme(shape, scheme)


def _symmetric(data: Span, shape: tuple[int, ...], scheme: Mapping[str, Any]) -> Stored:
    """Values followed by a scale for each block, by one for the tensor, or by both."""
    whole, block = scheme.get("tensor"), scheme.get("block")  # From 0.22
    if scheme.get("level") == "Tensor":
        whole = scheme.get("param")
    elif isinstance(level := scheme.get("level"), dict):
        block = {"size": level.get("Block"), "dtype": scheme.get("param")}
    is_older, bits = "level" in scheme, _BITS[scheme["value"]]
    is_packed = scheme["store"] != "Native"
    if is_packed and bits < 8 and (not shape or (is_older and shape[-1] % (32 // bits))):
        return _unknown_scheme(shape, scheme)

    match block, whole or "F32":
        case None, str(name) if name in _SCALE_TYPES:
            extents: tuple[int, ...] = ()
        case {"size": {"storage": [*sizes], "len": int(rank)}, "dtype": str(name)}, "F32" if (
            name in _SCALE_TYPES and 0 <= rank <= min(len(shape), len(sizes))
        ):
            extents = (1,) * (len(shape) - rank) + checked_shape(sizes[:rank])
        case _:
            return _unknown_scheme(shape, scheme)
    if 0 in extents or (is_older and extents and not _is_run(shape, extents)):
        return _unknown_scheme(shape, scheme)

    counts, dtype = block_counts(shape, extents), dtype_named(_SCALE_TYPES[name])
    size, has_both = math.prod(counts) * dtype.itemsize, bool(block and whole)
    values, tail = _split(data, shape, size + 4 * has_both, bits, is_packed)
    with np.errstate(all="ignore"):
        factors = tail.part(0, size).tensor(counts, dtype).read().astype(_FLOAT32)
        if has_both:
            factors *= np.float32(_scale_in(tail.part(size, 4)))
    fitted = tuple(max(min(pair), 1) for pair in zip(extents, shape, strict=False))
    scale = Scale(factors, fitted, max(bits, 4))
    if (wrong := scale.impossible()) is not None:
        _checked_scale(wrong)
    tensor = replace(values, scale=scale)
    if is_older and block:
        return Stored.deferred(shape, _FLOAT32, functools.cache(tensor.values))
    return tensor


def _is_run(shape: tuple[int, ...], extents: tuple[int, ...]) -> bool:
    """Before 0.22, only a run along the last axis has one meaning on all of Burn's backends."""
    return math.prod(extents[:-1]) == 1 and shape[-1] % extents[-1] == 0


def _split(
    data: Span, shape: tuple[int, ...], tail: int, bits: int = 8, is_packed: bool = False
) -> tuple[Stored, Span]:
    """The values as int8, and the `tail` bytes of parameters that follow their padding."""
    count, size = math.prod(shape), data.size - tail
    if is_packed and shape:  # Burn 0.22 packs each row into whole words.
        words = (*shape[:-1], -(-shape[-1] * bits // 32) * 4)
        if size == math.prod(words) and (bits < 8 or (len(shape) > 1 and size != count)):
            rows = data.part(0, size).tensor(words, _INT8)
            return _unpacked(rows, shape, bits), data.part(size, tail)
    if size not in (count, count + -count % 4) or (is_packed and bits < 8):
        raise Unreadable(f"a quantized tensor of shape {shape} cannot have {data.size:,} bytes")
    values = data.part(0, count).tensor(shape, _INT8)
    return values if bits == 8 else _of_four_bits(values), data.part(size, tail)


def _unpacked(rows: Stored, shape: tuple[int, ...], bits: int) -> Stored:
    """The values that are packed in `rows`, each byte's first in its lowest bits."""

    def spread_out(packed: NDArray) -> NDArray:
        parts = [packed << up >> 8 - bits for up in range(8 - bits, -1, -bits)]
        length = packed.shape[-1] * len(parts)
        return np.stack(parts, -1).reshape(*packed.shape[:-1], length)[..., : shape[-1]]

    if len(shape) == 1:
        return Stored.deferred(shape, _INT8, lambda: spread_out(rows.read()))
    return Stored(shape, _INT8, lambda start, stop: spread_out(rows.fetch(start, stop)))


def _of_four_bits(values: Stored) -> Stored:
    """`values`, checked as they are read, since packing would cut a larger one short."""

    def fetch(start: int, stop: int) -> NDArray:
        found = values.fetch(start, stop)
        if found.min(initial=0) < -8 or found.max(initial=0) > 7:
            raise Unreadable("it is corrupt: a quantized tensor has values that exceed its bits")
        return found

    return replace(values, fetch=fetch)


def _scale_in(data: Span) -> float:
    return _checked_scale(float(data.tensor((), _FLOAT32).read()))


def _checked_scale(scale: float) -> float:
    if not 0 <= scale <= float(np.finfo(np.float32).max):
        raise Unreadable(f"a quantized tensor has the impossible scale {plain(scale)}")
    return float(np.float32(scale))


def _expanded(values: Stored, scale: float, offset: int) -> Stored:
    """The floats that affine `values` stand for."""
    if not -128 <= offset < 128:
        raise Unreadable(f"a quantized tensor has the impossible offset {plain(offset)}")

    @functools.cache
    def expand() -> NDArray:
        with np.errstate(all="ignore"):
            return np.asarray((values.load(_FLOAT32) - offset) * np.float32(scale))

    return Stored.deferred(values.shape, _FLOAT32, expand)


def _unknown_scheme(shape: tuple[int, ...], scheme: object) -> Stored:
    return Stored.unreadable(
        shape,
        f"is quantized as {plain(scheme)}, which burngen does not read. "
        "Save it from Burn as floats or as int8",
    )
