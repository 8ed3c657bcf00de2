"""Burn's tensor data: a dtype, a shape and bytes. Every Burn format shares it."""

from collections.abc import Iterator

import numpy as np

from burngen.record import burn_quantized
from burngen.record.arrays import NUMBER_TYPES, checked_shape, dtype_named, raw_bytes
from burngen.record.faults import Unreadable, Unwritable, plain
from burngen.record.source import Span
from burngen.record.stored import Stored
from burngen.record.tree import Version

_DTYPES = {**NUMBER_TYPES, "Flex32": "float32", "Bool": "bool"}
_NAMES = {dtype: name for name, dtype in _DTYPES.items() if name != "Flex32"}


def dtype_name(tensor: Stored, name: str = "a tensor") -> str:
    """Burn's name for the type of `tensor`."""
    if tensor.scale is not None:
        return "QFloat"
    if tensor.dtype.name not in _NAMES:
        raise Unwritable(f"{plain(name)} is {tensor.dtype.name}, which Burn's formats lack")
    return _NAMES[tensor.dtype.name]


def spelled_dtype(tensor: Stored, version: Version, name: str = "a tensor") -> object:
    """The type of `tensor` as the named formats of that version of Burn spell it."""
    dtype = dtype_name(tensor, name)
    if tensor.scale is not None:
        return {dtype: burn_quantized.spelled(tensor.shape, tensor.scale, version)}
    return {dtype: "Native"} if dtype == "Bool" and version >= (0, 21) else dtype


def byte_count(tensor: Stored, version: Version) -> int:
    """How many bytes `chunks` will give."""
    if tensor.scale is not None:
        return burn_quantized.byte_count(tensor, tensor.scale, version)
    return tensor.nbytes


def chunks(tensor: Stored, version: Version) -> Iterator[memoryview | bytes]:
    """The bytes that Burn stores for `tensor`."""
    if tensor.scale is not None:
        yield from burn_quantized.chunks(tensor, tensor.scale, version)
    else:
        yield raw_bytes(tensor.read())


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
