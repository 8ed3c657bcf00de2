"""Writing an ONNX model, with a checksum by which a later export knows the file for its own."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from onnx import ModelProto, StringStringEntryProto, TensorProto, helper, numpy_helper

from burngen.export.onnx.builder import Array

# Protocol Buffers hold 2 GiB. The rest is left for the nodes.
INLINE_BYTES = 2_000_000_000
# Shapes and axes stay in the model, where shape inference can read them.
_SMALL_BYTES = 1024
# The largest page size, so that a runtime can map each tensor into memory.
_ALIGNMENT = 1 << 16


def data_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def write(model: ModelProto, tensors: Mapping[str, Array], path: Path) -> None:
    """Write the model with these initializers: beside it, if it cannot hold them."""
    large = {name: array for name, array in tensors.items() if array.nbytes > _SMALL_BYTES}
    outside = large if sum(array.nbytes for array in tensors.values()) > INLINE_BYTES else {}
    if outside:
        _write_sealed(data_file(path), _external(model, outside, data_file(path).name))
    for name, array in tensors.items():
        if name not in outside:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    _write_sealed(path, [model.SerializeToString()])


def _external(model: ModelProto, tensors: Mapping[str, Array], file: str) -> Iterator[bytes]:
    """The bytes of the data file. The model gets an initializer that points to each tensor."""
    offset = 0
    for name, array in tensors.items():
        where = {"location": file, "offset": offset, "length": array.nbytes}
        model.graph.initializer.add(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
            external_data=[StringStringEntryProto(key=k, value=str(v)) for k, v in where.items()],
        )
        gap = -array.nbytes % _ALIGNMENT
        offset += array.nbytes + gap
        yield np.ascontiguousarray(array).tobytes()
        yield bytes(gap)


def _seal(checksum: int) -> bytes:
    """Joined to a model's bytes, this reads as one more entry of its metadata."""
    entry = StringStringEntryProto(key="burngen.crc32", value=f"{checksum:08x}")
    return bytes(ModelProto(metadata_props=[entry]).SerializeToString())


def _write_sealed(path: Path, parts: Iterable[bytes]) -> None:
    checksum = 0
    with path.open("wb") as file:
        for part in parts:
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.write(_seal(checksum))


def is_ours(path: Path) -> bool:
    """Whether an export wrote this file, and nothing has changed it since."""
    checksum, left = 0, path.stat().st_size - len(_seal(0))
    with path.open("rb") as file:
        while left > 0 and (part := file.read(min(left, 1 << 24))):
            checksum, left = zlib.crc32(part, checksum), left - len(part)
        return file.read() == _seal(checksum)
