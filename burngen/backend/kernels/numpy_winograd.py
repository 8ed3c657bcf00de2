"""Winograd's F(4x4, 3x3): a 3 by 3 convolution in a quarter of the multiplications.

A 6 by 6 tile of the input and a kernel are read as polynomials and evaluated at six points along
each axis. There their convolution is a product, which gives a 4 by 4 tile of the output (Lavin and
Gray, 2016). Every step is a matrix product. Images are `[batch, height, width, channels]`.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

Array = np.ndarray[Any, Any]

TILE, SPAN = 4, 6

# The sixth point is infinity. These lose less than half as much to rounding as 0, ±1 and ±2.
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)


def _powers(count: int) -> Array:
    """The matrix that evaluates a polynomial of `count` coefficients at the points."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_INPUT = np.linalg.inv(_powers(SPAN)).T.astype(np.float32, order="C")
_KERNEL = np.kron(_powers(3), _powers(3)).astype(np.float32)
_OUTPUT = _powers(TILE).astype(np.float32)


def filters(weight: Array) -> Array:
    """`weight` `[out, in, 3, 3]` at the points: `[36, in, out]`."""
    taps = np.ascontiguousarray(weight).reshape(*weight.shape[:2], 9).transpose(1, 2, 0)
    out = np.empty((SPAN * SPAN, len(taps), len(weight)), weight.dtype)
    np.matmul(_KERNEL, taps, out=out.swapaxes(0, 1))
    return out


def filters_grad(grad: Array) -> Array:
    """The transpose of `filters`."""
    return (grad.reshape(len(grad), -1).T @ _KERNEL).reshape(*grad.shape[1:], 3, 3).swapaxes(0, 1)


def tiles(padded: Array) -> Array:
    """The overlapping tiles of a padded input, at the points: `[36, tiles, channels]`."""
    return _at_points(padded, _INPUT)


def output_grad(grad: Array) -> Array:
    """The transpose of `output`."""
    return _at_points(grad, _OUTPUT)


def output(products: Array, out: Array) -> None:
    """Turn `[36, tiles, channels]` into `out`, which is contiguous and made of whole tiles."""
    batch, height, width, channels = out.shape
    grid = (batch, height // TILE, width // TILE, channels)
    rows = (_OUTPUT.T @ products.reshape(SPAN, -1)).reshape(TILE, SPAN, *grid)
    target = out.reshape(*grid[:2], TILE, grid[2], TILE, channels)
    np.matmul(_OUTPUT.T, rows.transpose(2, 3, 0, 4, 1, 5), out=target)


def _at_points(x: Array, matrix: Array) -> Array:
    """Multiply each tile of a contiguous `x` by `matrix` along both axes. BLAS reads the views."""
    (batch, height, width, channels), span = x.shape, matrix.shape[1]
    down, across = (height - span) // TILE + 1, (width - span) // TILE + 1
    sample, row, column, item = x.strides
    shape = (batch, down, span, width * channels)
    x = matrix @ as_strided(x, shape, (sample, TILE * row, row, item))
    shape_of_tiles = (batch, down, SPAN, across, span, channels)
    x = as_strided(x, shape_of_tiles, (*x.strides[:3], TILE * column, column, item))
    out = np.empty((SPAN, SPAN, batch, down, across, channels), x.dtype)
    np.matmul(matrix, x, out=out.transpose(2, 3, 0, 4, 1, 5))
    return out.reshape(SPAN * SPAN, -1, channels)
