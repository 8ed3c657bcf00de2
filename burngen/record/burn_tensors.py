"""Burn's tensor data: a dtype, a shape and bytes. Every Burn format shares it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from burngen.record import burn_quantized
from burngen.record.arrays import NUMBER_TYPES, checked_shape, dtype_named, raw_bytes
from burngen.record.faults import Unreadable, Unwritable, plain
from burngen.record.source import Span
from burngen.record.stored import Stored
from burngen.record.tree import Version

_DTYPES = {**NUMBER_TYPES, "Flex32": "float32", "Bool": "bool"}
_NAMES = {dtype: name for name, dtype in _DTYPES.items() if name != "Flex32"}


@dataclass(slots=True)
class Encoded:
    """A tensor as Burn stores it: its dtype as the named formats spell it, and `size` bytes."""

    dtype: Any
    size: int
    chunks: burn_quantized.Chunks


def encode(tensor: Stored, version: Version, name: str = "a tensor") -> Encoded:
    """Describe `tensor` for that version of Burn, without reading it."""
    if tensor.scale is not None:
        scheme, size, chunks = burn_quantized.encode(tensor, tensor.scale, version)
        return Encoded({"QFloat": scheme}, size, chunks)
    if (dtype := _NAMES.get(tensor.dtype.name)) is None:
        raise Unwritable(f"{plain(name)} is {tensor.dtype.name}, which Burn's formats lack")
    spelled = {dtype: "Native"} if dtype == "Bool" and version >= (0, 21) else dtype
    return Encoded(spelled, tensor.nbytes, lambda: [raw_bytes(tensor.read())])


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
            return burn_quantized.decode(data, sizes, scheme)
        case None:
            raise Unreadable("it is corrupt: a tensor has no dtype")
    return Stored.unreadable(sizes, f"has the unknown dtype {plain(dtype)}")
