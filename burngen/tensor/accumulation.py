"""Adding up a tensor's gradients, where a plain `+` would be slow or inexact."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from burngen.backend import NUMPY, Array, backend_of
from burngen.backend.kernels import sequences
from burngen.backend.protocol import Shape
from burngen.backend.registry import is_symbolic
from burngen.tensor.dtypes import FLOAT32

_FEW = 8
"""Up to this many parts are padded and added on JAX, which the compiler fuses."""


class Part:
    """What a rule may return for a gradient that is zero except for `values` at `x[key]`.

    The key holds ints, slices without a step, None and at most one Ellipsis. On NumPy it may
    instead be one array of distinct rows.
    """

    __slots__ = ("key", "values")

    def __init__(self, key: tuple[Any, ...], values: Array) -> None:
        self.key, self.values = key, values


class Total:
    """The sum of one tensor's gradients so far.

    Half precision is added in float32. Parts are collected and written into one array, since a
    full-size array for each row of a loop would make the loop's backward pass quadratic.
    """

    __slots__ = ("_dtype", "_parts", "_shape", "_sum", "_waiting")

    def __init__(self, like: Array, first: Array | None) -> None:
        self._shape: Shape = like.shape
        self._dtype = like.dtype
        self._sum = first
        self._parts: list[Part] = []
        self._waiting = 0

    def add(self, grad: Array | Part) -> None:
        """Add a gradient of the tensor's shape and dtype, or a part of one."""
        if type(grad) is not Part:
            self._sum = grad if self._sum is None else _wide(self._sum) + _wide(grad)
            return
        self._parts.append(grad)
        if len(self._parts) > _FEW:
            # Parts that overlap, such as every prefix, must not pile up in memory.
            self._waiting += grad.values.size
            size = math.prod(self._shape)
            if type(size) is type(self._waiting) is int and self._waiting >= size:
                self._write_parts()

    def value(self) -> Array:
        """The sum, in the tensor's dtype."""
        if self._parts:
            self._write_parts()
        total = self._sum
        assert total is not None
        if total.dtype != self._dtype:
            total = total.astype(self._dtype)
        return np.asarray(total) if isinstance(total, np.generic) else total

    def _write_parts(self) -> None:
        parts, self._parts, self._waiting = self._parts, [], 0
        first = parts[0].values
        backend = backend_of(first)
        if backend is NUMPY:
            whole = np.zeros(self._shape, FLOAT32 if first.itemsize < 4 else self._dtype)
            whole[parts[0].key] = first
            for part in parts[1:]:
                whole[part.key] += part.values
            if self._sum is not None:
                whole += self._sum  # In place, since a table of embeddings can be large.
            self._sum = whole
        elif len(parts) <= _FEW or not _can_scatter(self._shape, parts):
            for part in parts:
                self.add(backend.scatter_add(self._shape, part.key, part.values))
        else:
            for block, (starts, values) in _by_shape(self._shape, parts).items():
                self.add(sequences(first).scatter_blocks(self._shape, block, starts, values))


def _wide(grad: Array) -> Array:
    return grad.astype(FLOAT32) if grad.dtype.itemsize < 4 else grad


def _can_scatter(shape: Shape, parts: list[Part]) -> bool:
    """Whether the mesh allows it, and no position depends on a symbolic size of `jax.export`."""
    if not all(sequences(part.values).can_scatter(part.values) for part in parts):
        return False
    pairs = (pair for part in parts for pair in zip(_entries(shape, part), shape, strict=True))
    return not any(
        any(map(is_symbolic, (size, at.start, at.stop) if type(at) is slice else (size,)))
        for at, size in pairs
        if at != slice(None)
    )


def _entries(shape: Shape, part: Part) -> list[int | slice]:
    """The part's index along each axis."""
    entries = [entry for entry in part.key if entry is not None]
    gap = entries.index(Ellipsis) if Ellipsis in entries else len(entries)
    del entries[gap : gap + 1]
    entries[gap:gap] = [slice(None)] * (len(shape) - len(entries))
    return entries


def _by_shape(shape: Shape, parts: list[Part]) -> dict[Shape, tuple[list[Shape], list[Array]]]:
    """The parts' first positions and values, grouped by the shape of the block that they cover."""
    groups: dict[Shape, tuple[list[Shape], list[Array]]] = {}
    for part in parts:
        start, block = zip(*map(_span, _entries(shape, part), shape), strict=True)
        starts, values = groups.setdefault(block, ([], []))
        starts.append(start)
        values.append(part.values)
    return groups


def _span(entry: int | slice, size: int) -> tuple[int, int]:
    """The first position and the length of an index along one axis."""
    if not isinstance(entry, slice):
        return entry % size, 1
    if entry == slice(None):  # The size may be one of `jax.export`'s symbols.
        return 0, size
    taken = range(size)[entry]
    return taken.start, len(taken)
