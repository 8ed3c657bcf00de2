"""Statistics of stored tensors, and the distance between two, read a piece at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from burngen.record.arrays import NDArray
from burngen.record.stored import Stored

_PIECE = 1 << 18


class Statistics(NamedTuple):
    """The range and mean are those of the finite values, and None if there are none.

    All is None for a tensor of a dtype that burngen cannot read.
    """

    min: float | None
    max: float | None
    mean: float | None
    nan: int | None
    inf: int | None


class Distance(NamedTuple):
    """How two tensors of one shape differ.

    Attributes:
        largest: The largest absolute difference where neither is nan.
        at: The flat position of that difference.
        beyond: How many differences exceed the tolerance.
        nan: How many places are nan in the first alone, in the second alone, and in both.
    """

    largest: float
    at: int
    beyond: int
    nan: tuple[int, int, int]


def statistics(tensor: Stored) -> Statistics:
    """Complex values count by their magnitude."""
    if tensor.problem:
        return Statistics(None, None, None, None, None)
    lows, highs, mean, nan, finite = [], [], 0.0, 0, 0
    for piece in _pieces(tensor):
        values = np.abs(piece) if piece.dtype.kind == "c" else piece
        if not (is_finite := np.isfinite(values)).all():
            nan += int(np.count_nonzero(np.isnan(values)))
            values = values[is_finite]
        if values.size:
            lows.append(values.min().item())
            highs.append(values.max().item())
            mean += float(np.sum(values / tensor.size))  # Dividing first avoids an overflow.
            finite += values.size
    inf = tensor.size - finite - nan
    if not finite:
        return Statistics(None, None, None, nan, inf)
    low, high = min(lows), max(highs)
    return Statistics(low, high, float(np.clip(mean * (tensor.size / finite), low, high)), nan, inf)


def distance(first: Stored, second: Stored, tolerance: float) -> Distance:
    largest, at, beyond, done, nan = 0.0, 0, 0, 0, np.zeros(3, np.int64)
    for a, b in zip(_pieces(first), _pieces(second), strict=True):
        a_nan, b_nan = np.isnan(a), np.isnan(b)
        if (either := a_nan | b_nan).any():
            nan += [np.sum(a_nan & ~b_nan), np.sum(b_nan & ~a_nan), np.sum(a_nan & b_nan)]
        if (differs := (a != b) & ~either).any():
            gaps = np.where(differs, _gaps(a, b), 0)
            beyond += int(np.count_nonzero(gaps > tolerance))
            if gaps.max() > largest:
                largest, at = float(gaps.max()), done + int(gaps.argmax())
        done += a.size
    return Distance(largest, at, beyond, (int(nan[0]), int(nan[1]), int(nan[2])))


def _gaps(a: NDArray, b: NDArray) -> NDArray:
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":
        # Large neighbours are one and the same float, so subtract their halves apart.
        (a_high, a_low), (b_high, b_low) = (np.array(np.divmod(x, 1 << 32), float) for x in (a, b))
        return np.asarray(np.abs((a_high - b_high) * (1 << 32) + (a_low - b_low)))
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(a - b))


def _pieces(tensor: Stored) -> Iterator[NDArray]:
    """The values in flat runs of the widest dtype. Tensors of one shape are cut alike."""
    if not tensor.size:
        return
    wide = {"float": np.float64, "bool": np.int64, "int": np.int64}.get(tensor.kind, np.complex128)
    dtype = np.uint64 if tensor.dtype == np.uint64 else wide
    length = tensor.shape[0] if tensor.shape else 1
    step = max(_PIECE * length // tensor.size, 1)
    for start in range(0, length, step):
        stop = min(start + step, length)
        rows = (tensor.rows(start, stop) if tensor.shape else tensor).values().reshape(-1)
        for first in range(0, rows.size, _PIECE):
            piece = rows[first : first + _PIECE]
            with np.errstate(all="ignore"):
                piece = piece.astype(dtype)
            yield piece
