"""Writing an ONNX model, with a checksum by which a later export knows the file for its own."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from onnx import ModelProto, StringStringEntryProto, TensorProto

from burngen.export.onnx.builder import Array, Stored

# Protocol Buffers hold 2 GiB. The rest is left for the nodes.
INLINE_BYTES = 2_000_000_000
# Shapes and axes stay in the model, where shape inference can read them.
_SMALL_BYTES = 1024
# The largest page size, so that a runtime can map each tensor into memory.
_ALIGNMENT = 1 << 16


def data_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def write(model: ModelProto, tensors: Mapping[str, Stored], path: Path) -> None:
    """Write the model with these initializers: beside it, if it cannot hold them."""
    fits = sum(each.data.nbytes for each in tensors.values()) <= INLINE_BYTES
    outside = []
    for name, (data_type, dims, data) in tensors.items():
        proto = model.graph.initializer.add(name=name, dims=dims, data_type=data_type)
        if fits or data.nbytes <= _SMALL_BYTES:
            proto.raw_data = data.tobytes()
        else:
            outside.append((proto, data))
    if outside:
        _write_sealed(data_file(path), _external(outside, data_file(path).name))
    _write_sealed(path, [model.SerializeToString()])


def _external(tensors: Iterable[tuple[TensorProto, Array]], file: str) -> Iterator[bytes]:
    """The bytes of the data file. Each initializer is pointed to its own."""
    offset = 0
    for proto, data in tensors:
        proto.data_location = TensorProto.EXTERNAL
        for key, value in {"location": file, "offset": offset, "length": data.nbytes}.items():
            proto.external_data.add(key=key, value=str(value))
        gap = -data.nbytes % _ALIGNMENT
        offset += data.nbytes + gap
        yield data.tobytes()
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
