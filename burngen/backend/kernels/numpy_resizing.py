"""Resizing one axis on NumPy, as the product with a sparse matrix.

The entries lie near the diagonal, so a few neighbouring rows make a small dense block. BLAS
multiplies by such blocks, zeros included, much faster than NumPy can gather the entries' terms.
"""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from burngen.backend.kernels import sums
from burngen.backend.kernels.layout import channels_first, channels_last, is_channels_last
from burngen.backend.protocol import Array

BLOCK = 16
"""The shorter side of a block, roughly."""


@dataclass(frozen=True, eq=False)
class Band:
    """A matrix `[outputs, inputs]`, given by its entries. Those in the same place add up."""

    shape: tuple[int, int]
    rows: Array
    columns: Array
    values: Array
    selects: bool = False
    """Whether each row in turn has a single entry, which is 1."""

    @functools.cached_property
    def T(self) -> Self:
        """The transpose."""
        return type(self)(self.shape[::-1], self.columns, self.rows, self.values)

    def apply(self, x: Array, axis: int) -> Array:
        """The product along a spatial axis of `[batch, channels, *spatial]`, in the same layout."""
        if is_channels_last(x):
            return channels_first(self._along(channels_last(x), axis - 1))
        return self._along(x, axis)

    def _along(self, x: Array, axis: int) -> Array:
        if self.selects:
            return x.take(self.columns, axis)
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        x = np.ascontiguousarray(x).reshape(math.prod(before), x.shape[axis], math.prod(after))
        out = self._by_blocks(x)
        if not np.isfinite(x if x.size < out.size else out).all():
            # The zeros of a block would spread a nan or an inf to results that do not read it.
            exact, terms = np.zeros_like(out), x[:, self.columns] * self.values[:, None]
            np.add.at(exact.swapaxes(0, 1), self.rows, terms.swapaxes(0, 1))
            out = self._by_blocks(np.where(np.isfinite(x), x, 0))
            np.copyto(out, exact, where=~np.isfinite(exact))
        return out.reshape(*before, self.shape[0], *after)

    def _by_blocks(self, x: Array) -> Array:
        """The product along the middle one of three axes."""
        out = np.empty((len(x), self.shape[0], x.shape[2]), x.dtype)
        # Without a last axis, the first takes its place, which makes one product of many.
        source, target = (x.T, out.T) if x.shape[2] == 1 else (x, out)
        for rows, columns, block in self._blocks:
            sums.product_into(target[:, rows], block, source[:, columns])
        return out

    @functools.cached_property
    def _blocks(self) -> list[tuple[slice, slice, Array]]:
        """Dense blocks of one width that hold all entries, each with its rows and its columns."""
        count, size = self.shape
        height = BLOCK * max(count // size, 1)
        tops, owners = range(0, count, height), self.rows // height
        lefts = np.full(len(tops), size)
        np.minimum.at(lefts, owners, self.columns)
        width = (self.columns - lefts[owners]).max() + 1
        lefts = np.minimum(lefts, size - width)
        dense = np.zeros((count, width), self.values.dtype)
        np.add.at(dense, (self.rows, self.columns - lefts[owners]), self.values)
        return [
            (slice(top, top + height), slice(left, left + width), dense[top : top + height])
            for top, left in zip(tops, lefts, strict=True)
        ]
