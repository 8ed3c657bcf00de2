"""Products with a matrix of few bits, which avoid making a float32 copy of all of it."""

from __future__ import annotations

import math
from types import ModuleType

import numpy as np

from burngen.backend import Array
from burngen.backend.registry import is_jax_array
from burngen.tensor.quantized import QuantizedTensor
from burngen.tensor.schemes import Scheme, along, scaled, slab, spread, unpack

SLAB = 1 << 17
"""How many values become floats at a time on NumPy: few enough to stay in a core's cache."""
_JAX_SLAB = 1 << 18
"""The same on JAX."""
_FEW = 16
"""The most rows for which converting the matrix costs more than the product."""


def is_large_on_jax(matrix: Array, shape: tuple[int, ...]) -> bool:
    """Whether a float32 copy of this array, on JAX's CPU, is worth avoiding."""
    if len(shape) != 2 or not is_jax_array(matrix) or not _is_known(shape):
        return False
    return math.prod(shape) >= SLAB // 2 and jax_products().on_one_cpu(matrix)


def _is_known(shape: tuple[int, ...]) -> bool:
    return all(type(size) is int for size in shape)  # JAX also has symbolic sizes.


def is_few_on_jax(x: Array, matrix: Array | QuantizedTensor, most: int = _FEW) -> bool:
    """Whether `x` has so few rows, on JAX's CPU, that converting the matrix would take longest."""
    shape, stored = matrix.shape, matrix.values if type(matrix) is QuantizedTensor else matrix
    if not (is_jax_array(x) and _is_known(x.shape) and is_large_on_jax(stored, shape)):
        return False
    is_few = x.shape[-1:] == shape[:1] and 0 < math.prod(x.shape[:-1]) <= most
    return is_few and jax_products().on_one_cpu(x)


def jax_products() -> ModuleType:
    from burngen.backend.kernels import jax_products

    return jax_products


def times_quantized(rows: Array, matrix: QuantizedTensor, flipped: bool) -> Array:
    """`rows @ matrix`, converting one slab of the matrix at a time."""
    if type(rows) is not np.ndarray:
        return _on_jax(rows, matrix, flipped)
    return _by_bands(rows, matrix) if _has_bands(rows, matrix) else _on_numpy(rows, matrix)


def _has_bands(rows: Array, matrix: QuantizedTensor) -> bool:
    """Whether each row of scales serves so many values that a product of their own pays."""
    scale, is_whole = matrix.scale, matrix.scheme.packed != -2
    if not (is_whole and len(rows) <= _FEW and scale.ndim == 2 and len(scale) > 1):
        return False
    return matrix.size >= len(scale) * SLAB // 2


def _by_bands(rows: Array, matrix: QuantizedTensor) -> Array:
    """A band has one row of scales, so they multiply its result and not each of its values."""
    extent = matrix.scheme.extents(2)[0]
    bands = (slice(at, at + extent) for at in range(0, matrix.shape[0], extent))
    return sum(
        _on_numpy(rows[:, band], matrix.with_values(matrix.values[band], scale[None]))
        for band, scale in zip(bands, matrix.scale, strict=True)
    )


def _on_jax(rows: Array, matrix: QuantizedTensor, flipped: bool) -> Array:
    stored = matrix.permuted((1, 0)) if flipped else matrix
    values, scale, scheme, shape = stored.values, stored.scale, stored.scheme, stored.shape
    extent = scheme.extents(2)[0] if scale.ndim and len(scale) > 1 else 0
    halved = 2 if scheme.packed == -2 else 1
    length = slab(shape, 0, _JAX_SLAB, math.lcm(extent or 1, halved))
    if length > shape[0] or (scheme.odd and halved == 2):
        return (rows @ matrix._array).astype(rows.dtype)
    return jax_products().times_slabs(
        rows,
        (values, scale),
        convert=_converted,
        how=scheme,
        step=(length // halved, extent and length // extent),
        length=length,
        flipped=flipped,
    )


def _converted(scheme: Scheme, values: Array, scale: Array) -> Array:
    return QuantizedTensor.of(values, scale, scheme=scheme)._array


def _on_numpy(rows: Array, matrix: QuantizedTensor) -> Array:
    values, scale, scheme, shape = matrix.values, matrix.scale, matrix.scheme, matrix.shape
    block = scheme.extents(2) or shape
    by_column = not scale.ndim or len(scale) == 1  # Such scales can wait for the result.
    # Few rows make partial sums cheap, so those follow the order of memory.
    axis = 0 if values.flags.c_contiguous and len(rows) <= _FEW else 1
    halved = 2 if scheme.packed == axis - 2 else 1
    extent = 1 if by_column or block[axis] == shape[axis] else block[axis]
    size = max(SLAB, axis * min(len(rows), 256) * shape[0])
    step = slab(shape, axis, size, extent * halved)
    extents = (min(step, shape[0]), shape[1]) if axis == 0 else (shape[0], min(step, shape[1]))
    buffer = np.empty(extents, rows.dtype, "C" if values.flags.c_contiguous else "F")
    out = np.zeros((len(rows), shape[1]), rows.dtype)
    sliced = Scheme(packed=scheme.packed, odd=scheme.odd and halved == 1)
    for at in range(0, shape[axis], step):
        part = along(buffer, axis, slice(shape[axis] - at))
        stored = along(values, axis, slice(at // halved, (at + step) // halved))
        part[...] = along(unpack(stored, sliced), axis, slice(part.shape[axis]))
        if not by_column:
            own = slice(at // extent, (at + step) // extent) if scale.shape[axis] > 1 else slice(1)
            part = scaled(part, along(scale, axis, own), block)
        if axis == 0:
            out += rows[:, at : at + step] @ part
        else:
            np.matmul(rows, part, out=out[:, at : at + step])
    if by_column:
        out *= spread(scale, scheme.block, shape)
    return out
