"""Open files: those that stand for a path, and those that compress."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, cast

from burngen.errors import ArgumentError
from burngen.record.faults import Unreadable, plain
from burngen.record.limits import Limits, check_decompressed

_PIECE = 1 << 20
_WANTED = {
    "rb": "a path, a binary file or bytes to load from",
    "wb": "a path or a binary file to save to",
}


def binary_file(given: object, mode: Literal["rb", "wb"]) -> BinaryIO:
    """`given`, or the file inside a NamedTemporaryFile, if it can be used in `mode`."""
    file = given if isinstance(given, io.IOBase) else getattr(given, "file", None)
    expected = f"Expected {_WANTED[mode]}, got {plain(repr(given))}"
    if not isinstance(file, io.IOBase) or isinstance(file, io.TextIOBase):
        raise ArgumentError(f"{expected}.")
    if file.closed or not (file.readable() if mode == "rb" else file.writable()):
        raise ArgumentError(f"{expected}, which is not open in a mode such as {mode!r}.")
    return cast(BinaryIO, file)


@contextmanager
def buffered(file: BinaryIO) -> Iterator[BinaryIO]:
    """`file` as one that writes all it is given, which a raw file need not. It stays open."""
    if not isinstance(file, io.RawIOBase):
        yield file
        file.flush()
        return
    writer = io.BufferedWriter(file)
    try:
        yield writer
    finally:
        writer.detach()


class Counted:
    """Passes writes on to a file, which may be a pipe, and adds up their sizes."""

    def __init__(self, file: Any) -> None:
        self._file, self.size = file, 0

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self.size += len(data)


class _Compressing(Counted):
    """Checks each piece as `gunzipped` does, so that no file is written that it would refuse."""

    def __init__(self, file: Any, packed: Counted, limits: Limits) -> None:
        super().__init__(file)
        self._packed, self._limits = packed, limits

    def write(self, data: bytes | memoryview) -> None:
        for start in range(0, len(data), _PIECE):
            super().write(data[start : start + _PIECE])
            check_decompressed(self._limits, self.size, self._packed.size)


@contextmanager
def gzipped(file: BinaryIO, limits: Limits) -> Iterator[Counted]:
    """A file that compresses what it is given into `file`."""
    import gzip

    packed: Any = Counted(file)
    # With no name and no time in the header, equal records give equal files.
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=packed, mtime=0) as stream:
        yield _Compressing(stream, packed, limits)


def gunzipped_start(head: bytes, size: int) -> bytes:
    """Up to `size` bytes of what a gzipped file that starts with `head` holds."""
    import zlib

    try:
        return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(head, size)
    except zlib.error:
        raise Unreadable("its gzip data is corrupt") from None


def gunzipped(file: BinaryIO, limits: Limits, check_start: Callable[[bytes], object]) -> BinaryIO:
    """The contents of a gzipped file, in memory. `check_start` may refuse their first piece."""
    import gzip
    import zlib

    unpacked = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as packed:
            while piece := packed.read(_PIECE):
                if not unpacked.tell():
                    check_start(piece)
                check_decompressed(limits, unpacked.tell() + len(piece), file.tell())
                unpacked.write(piece)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Unreadable(f"its gzip data is truncated or corrupt ({plain(error)})") from None
    return unpacked
