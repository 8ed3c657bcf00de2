"""An open file that stands for a path."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, Literal, cast

from burngen.errors import ArgumentError
from burngen.record.faults import plain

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
