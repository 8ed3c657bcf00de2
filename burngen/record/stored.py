"""A tensor on its way to or from a file: described now, read only when it is needed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from burngen.record.arrays import NDArray, aligned_empty, cast, kind_of
from burngen.record.faults import Unreadable
from burngen.tensor.dtypes import DType
from burngen.tensor.schemes import scaled

_BLOCK_BYTES = 1 << 20
_TILE = 64


@dataclass(frozen=True, eq=False)
class Scale:
    """What turns a quantized tensor's integers into floats.

    Attributes:
        factors: A float32 for each block along each axis, or a scalar for the whole tensor.
        block: The extents of a block. The last one along an axis may be short.
        bits: How many the integers need, 8 or 4. `fetch` gives a byte for each all the same.
    """

    factors: NDArray
    block: tuple[int, ...] = ()
    bits: int = 8

    @staticmethod
    def of(factor: float) -> "Scale":
        """One scale for the whole tensor."""
        return Scale(np.array(factor, np.float32))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Scale)
            and (self.block, self.bits) == (other.block, other.bits)
            and np.array_equal(self.factors, other.factors)
        )

    def impossible(self) -> float | None:
        """A factor that is negative or not finite, if there is one."""
        wrong = self.factors[~((self.factors >= 0) & (self.factors < np.inf))]
        return float(wrong[0]) if wrong.size else None

    def rows(self, start: int, stop: int) -> "Scale":
        if not self.block:
            return self
        factors = self.factors[np.arange(start, stop) // self.block[0]]
        return Scale(factors, (1, *self.block[1:]), self.bits)

    def transposed(self) -> "Scale":
        return Scale(self.factors.T, self.block[::-1], self.bits)


# Never changed, but not frozen: that would make it several times slower to build.
@dataclass(slots=True, eq=False)
class Stored:
    """One tensor of a record.

    Attributes:
        fetch: Gives the rows from `start` to `stop` along the first axis. A scalar ignores both.
        id: The parameter's id. None for a bare tensor, and in formats without ids.
        scale: Set on a quantized tensor, whose int8 elements stand for multiples of themselves.
        fresh: Whether `fetch` gives contiguous memory that nothing else holds.
        problem: Set on a tensor that burngen cannot read, such as "has the unknown dtype F4".
    """

    shape: tuple[int, ...]
    dtype: DType
    fetch: Callable[[int, int], NDArray]
    id: int | None = None
    scale: "Scale | None" = None
    fresh: bool = False
    problem: str | None = None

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
        scale: "Scale | None" = None,
    ) -> "Stored":
        """Describe the array that `make` will give."""
        return Stored(
            shape, dtype, lambda start, stop: make()[start:stop] if shape else make(), id, scale
        )

    @staticmethod
    def unreadable(shape: tuple[int, ...], problem: str) -> "Stored":
        """Stands for a tensor that cannot be read, so that the rest of its file can."""

        def fetch(start: int, stop: int) -> NDArray:
            raise Unreadable(f"a tensor {problem}")

        return Stored(shape, np.dtype("V1"), fetch, fresh=True, problem=problem)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type_name(self) -> str:
        """The dtype's name, or "int4" for values that only `fetch` gives a byte each."""
        return self.dtype.name if self.scale is None else f"int{self.scale.bits}"

    @property
    def kind(self) -> str:
        """As `kind_of`, for the values that the tensor stands for."""
        return kind_of(self.dtype) if self.scale is None else "float"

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
        if self.size <= _TILE * _TILE:  # Too small to gain from blocks, tiles or alignment.
            array = cast(self.read(), dtype)
            return np.array(array.T if transpose else array, order="C")
        result = aligned_empty(self.shape[::-1] if transpose else self.shape, dtype)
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
        floats = self.load(np.dtype(np.float32))
        with np.errstate(over="ignore"):
            return np.asarray(scaled(floats, self.scale.factors, self.scale.block))

    def in_memory(self) -> "Stored":
        """The same tensor, read now."""
        return self if self.problem else replace(Stored.of(self.read(), self.id), scale=self.scale)

    def rows(self, start: int, stop: int) -> "Stored":
        """The part from `start` to `stop` along the first axis."""
        return replace(
            self,
            shape=(stop - start, *self.shape[1:]),
            fetch=lambda first, last: self.fetch(start + first, start + last),
            scale=self.scale and self.scale.rows(start, stop),
        )

    def transposed(self) -> "Stored":
        """The tensor with its axes reversed."""

        def make() -> NDArray:
            return Stored.of(self.read()).load(transpose=True)

        scale = self.scale and self.scale.transposed()
        return Stored.deferred(self.shape[::-1], self.dtype, make, self.id, scale)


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
