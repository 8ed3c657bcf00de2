"""A tensor on its way to or from a file: described now, read only when it is needed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from burngen.record.arrays import DType, NDArray, aligned_empty, cast

_BLOCK_BYTES = 1 << 20
_TILE = 64


@dataclass(frozen=True, slots=True, eq=False)
class Stored:
    """One tensor of a record.

    Attributes:
        fetch: Gives the rows from `start` to `stop` along the first axis. A scalar ignores both.
        id: The parameter's id. None for a bare tensor, and in formats without ids.
        scale: Set on a quantized tensor, whose int8 elements stand for this multiple of themselves.
        fresh: Whether `fetch` gives contiguous memory that nothing else holds.
    """

    shape: tuple[int, ...]
    dtype: DType
    fetch: Callable[[int, int], NDArray]
    id: int | None = None
    scale: float | None = None
    fresh: bool = False

    @staticmethod
    def of(array: NDArray, id: int | None = None) -> "Stored":
        """Describe an array that is already in memory."""
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        return Stored.deferred(array.shape, array.dtype, lambda: array, id)

    @staticmethod
    def deferred(
        shape: tuple[int, ...],
        dtype: DType,
        make: Callable[[], NDArray],
        id: int | None = None,
        scale: float | None = None,
    ) -> "Stored":
        """Describe the array that `make` will give."""
        return Stored(
            shape, dtype, lambda start, stop: make()[start:stop] if shape else make(), id, scale
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def read(self) -> NDArray:
        """The elements as they are stored. Do not write to the result."""
        return self.fetch(0, self.shape[0] if self.shape else 1)

    def load(self, dtype: DType | None = None, *, transpose: bool = False) -> NDArray:
        """A contiguous array for the caller to keep, made without a second whole copy."""
        dtype = self.dtype if dtype is None else dtype
        if self.fresh and dtype == self.dtype and not transpose:
            return self.read()
        result = aligned_empty(self.shape[::-1] if transpose else self.shape, dtype)
        if self.size <= 1:
            result[...] = cast(self.read(), dtype).reshape(result.shape)
            return result
        length = self.shape[0]
        step = max(_BLOCK_BYTES * length // self.nbytes, _TILE if transpose else 1)
        for start in range(0, length, step):
            stop = min(start + step, length)
            block = cast(self.fetch(start, stop), dtype)
            if transpose:
                _copy_by_tiles(result.T[start:stop], block)
            else:
                result[start:stop] = block
        return result

    def values(self) -> NDArray:
        """Like `load`, but a quantized tensor gives the float32 numbers that it stands for."""
        if self.scale is None:
            return self.load()
        result = self.load(np.dtype(np.float32))
        with np.errstate(over="ignore"):
            result *= np.float32(self.scale)
        return result

    def rows(self, start: int, stop: int) -> "Stored":
        """The part from `start` to `stop` along the first axis."""
        return replace(
            self,
            shape=(stop - start, *self.shape[1:]),
            fetch=lambda first, last: self.fetch(start + first, start + last),
        )

    def transposed(self) -> "Stored":
        """The tensor with its axes reversed."""

        def make() -> NDArray:
            return Stored.of(self.read()).load(transpose=True)

        return Stored.deferred(self.shape[::-1], self.dtype, make, self.id, self.scale)


def concatenate(parts: Sequence[Stored]) -> Stored:
    """Join tensors of one dtype along their first axis."""
    first = parts[0]
    shape = (sum(part.shape[0] for part in parts), *first.shape[1:])
    return Stored.deferred(shape, first.dtype, lambda: np.concatenate([p.read() for p in parts]))


def _copy_by_tiles(target: NDArray, block: NDArray) -> None:
    # NumPy copies between opposite layouts with no regard for the cache.
    if block.ndim != 2:
        target[...] = block
        return
    for start in range(0, block.shape[1], _TILE):
        target[:, start : start + _TILE] = block[:, start : start + _TILE].copy()
