"""The checksum of a burnpack: a CRC-32 of every byte before the last four, which hold it.

Those four are a tensor like any other, so readers that know nothing of it still open the file.
"""

import zlib
from typing import Any, BinaryIO, cast

import numpy as np

from burngen.record.faults import Unreadable
from burngen.record.source import Source
from burngen.record.stored import Stored

KEY = "burngen.checksum"
NOTES = {KEY: "crc32"}
"""The metadata that asks for a checksum, and says that a file has one."""
TENSOR = "#crc32"  # No item of a checkpoint can have this name.

_DTYPE = np.dtype("<u4")
_PIECE = 1 << 18  # Small enough to stay in the cache between the read and the sum.


class _Summing:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.sum = file, 0

    def write(self, data: Any) -> None:
        self._file.write(data)
        self.sum = zlib.crc32(data, self.sum)


def sealing(file: BinaryIO) -> tuple[BinaryIO, Stored]:
    """A file that passes its writes on to `file`, and the tensor to write to it last."""
    summing = _Summing(file)
    seal = Stored.deferred((1,), _DTYPE, lambda: np.array([summing.sum], _DTYPE))
    return cast(BinaryIO, summing), seal


def verify(source: Source) -> None:
    """Refuse the file unless its last four bytes are the checksum of the others."""
    file, found, end = source.file, 0, source.size - _DTYPE.itemsize
    file.seek(0)
    for start in range(0, end, _PIECE):
        found = zlib.crc32(file.read(min(_PIECE, end - start)), found)
    if file.read() != found.to_bytes(_DTYPE.itemsize, "little"):
        raise Unreadable(
            "it is damaged: its bytes do not match its checksum. Copy it again, or go back to an "
            "earlier checkpoint"
        )
    file.seek(source.position)
