"""Reading a file whose every declared size is checked before anything is allocated."""

import io
import math
from dataclasses import dataclass
from typing import BinaryIO, NoReturn, cast

import numpy as np

from burngen.record.arrays import NDArray, aligned_empty, raw_bytes
from burngen.record.faults import Unreadable
from burngen.record.limits import Limits, check
from burngen.record.stored import Stored
from burngen.record.tree import Template, Version
from burngen.tensor.dtypes import DType

_MANY_TENSORS = 20_000


def without_module(version: Version) -> NoReturn:
    """The template of a caller that has none."""
    raise Unreadable(
        "it is bincode, which stores no names. Load it into its module with load_file, and save "
        "that in another format"
    )


class Source:
    """An open binary file, read forward for its structure and at random for its tensors.

    Attributes:
        key: Where the weights are, in a format that may nest them.
        template: What to expect, in a format that has no names.
    """

    def __init__(self, file: BinaryIO, limits: Limits, key: str | None = None) -> None:
        self.file = file
        self.limits = limits
        self.key = key
        self.template: Template = without_module
        self.size = file.seek(0, io.SEEK_END)
        self.position = file.seek(0)
        self._taken = 0
        self._spans = 0
        self.tensor_mark: bytes | None = None
        """What comes before each tensor, in a format that has no table of them."""

    @property
    def remaining(self) -> int:
        return self.size - self.position

    def head(self, count: int) -> bytes:
        """Up to `count` bytes that lie ahead, which are not consumed."""
        data = self.file.read(count)
        self.file.seek(self.position)
        return data

    def take(self, count: int) -> bytes:
        """The next `count` bytes of structure."""
        self.expect(count)
        self._taken += count
        data = self.file.read(count)
        if len(data) != count:
            raise Unreadable("it shrank while it was being read")
        self.position += count
        return data

    def expect(self, count: int) -> None:
        """Refuse the file at once unless it may have `count` more bytes of structure."""
        self.require(self.position + count)
        check(self.limits, "header_bytes", self._taken + count)

    def text(self, count: int) -> str:
        """The next `count` bytes, as UTF-8."""
        try:
            return self.take(count).decode()
        except UnicodeDecodeError:
            raise self.corrupt("a name is not UTF-8") from None

    def skip(self, count: int) -> "Span":
        """Pass over `count` bytes of tensor data, to be read later."""
        span = self.span(self.position, count)
        self.position = self.file.seek(self.position + count)
        return span

    def span(self, start: int, count: int) -> "Span":
        """The `count` bytes of tensor data at `start`."""
        self.require(start + count)
        self._spans += 1
        check(self.limits, "tensors", self._spans)
        if self._spans == _MANY_TENSORS and self.tensor_mark:
            self._count_ahead(self.tensor_mark)
        return Span(self, start, count)

    def _count_ahead(self, mark: bytes) -> None:
        """Parsing all the way to the limit is slow, and searching for the marks is not."""
        count = self._spans
        while piece := self.file.read(1 << 24):
            check(self.limits, "tensors", count := count + piece.count(mark))
        self.file.seek(self.position)

    def require(self, size: int) -> None:
        """Refuse the file unless it is at least `size` bytes long."""
        if size > self.size:
            raise Unreadable(
                f"it is truncated or corrupt: it has {self.size:,} bytes, and its contents need "
                f"at least {size:,}. Copy or download it again"
            )

    def finish(self) -> None:
        """Refuse the file unless all of it has been read."""
        if self.remaining:
            raise self.corrupt(f"{self.remaining:,} bytes follow the end of the record")

    def corrupt(self, cause: str) -> Unreadable:
        return Unreadable(f"it is corrupt near byte {self.position:,}: {cause}")

    def array(self, start: int, shape: tuple[int, ...], dtype: DType) -> NDArray:
        """Read straight into a new array. A memory map would change when the file does."""
        array = aligned_empty(shape, dtype)
        self.file.seek(start)
        if cast(io.BufferedIOBase, self.file).readinto(raw_bytes(array)) != array.nbytes:
            raise Unreadable("it shrank while it was being read")
        self.file.seek(self.position)
        if dtype.kind == "b":
            np.not_equal(array.view(np.uint8), 0, out=array)
        return array


@dataclass(frozen=True, slots=True, repr=False)
class Span:
    """Bytes of a file that hold one tensor."""

    source: Source
    start: int
    size: int

    def __repr__(self) -> str:
        return f"<{self.size} bytes>"

    def tensor(self, shape: tuple[int, ...], dtype: DType) -> Stored:
        """These bytes as a tensor, which must fill them exactly."""
        needed = math.prod(shape) * dtype.itemsize
        if needed != self.size:
            raise Unreadable(
                f"a {dtype.name} tensor of shape {shape} needs {needed:,} bytes "
                f"and has {self.size:,}"
            )
        row_bytes = math.prod(shape[1:]) * dtype.itemsize

        def fetch(start: int, stop: int) -> NDArray:
            part = (stop - start, *shape[1:]) if shape else ()
            return self.source.array(self.start + start * row_bytes, part, dtype)

        return Stored(shape, dtype, fetch, fresh=True)

    def part(self, start: int, size: int) -> "Span":
        return Span(self.source, self.start + start, size)


def check_disjoint(spans: list[Span]) -> None:
    """Refuse tensors that share bytes: a small file could otherwise fill any memory."""
    end = 0
    for span in sorted((span for span in spans if span.size), key=lambda span: span.start):
        if span.start < end:
            raise Unreadable("it is corrupt: the data of two tensors overlap")
        end = span.start + span.size
