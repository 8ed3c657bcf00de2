"""Tensors kept as small integers, by Burn's symmetric schemes: `x = scale * values`."""

from __future__ import annotations

from typing import Any

import numpy as np

from burngen.backend import NUMPY, Array, Device, DeviceLike, backend_of
from burngen.backend.protocol import Shape
from burngen.errors import ArgumentError, DTypeError
from burngen.tensor import schemes
from burngen.tensor.convert import place
from burngen.tensor.dtypes import FLOAT32, DType, DTypeLike, as_dtype, is_float
from burngen.tensor.schemes import Scheme
from burngen.tensor.tensor import Tensor

_CHUNK = 1 << 18
_INT8 = Scheme()


class QuantizedTensor(Tensor):
    """A float tensor stored as integer `values` and float32 `scale`s. It takes no gradient."""

    __slots__ = ("_dtype", "flipped", "scale", "scheme", "values")

    values: Array
    scale: Array
    scheme: Scheme
    flipped: bool
    """Whether a matrix lies in memory by columns, which JAX's arrays do not say. Only for speed."""
    _dtype: DType

    @classmethod
    def of(
        cls, values: Array, scale: Array, dtype: DTypeLike = FLOAT32, scheme: Scheme = _INT8
    ) -> QuantizedTensor:
        """Hold these arrays, unchecked and uncopied. `dtype` is the float that they stand for."""
        if isinstance(scale, float | np.generic):
            scale = np.asarray(scale, FLOAT32)
        tensor = object.__new__(cls)
        tensor.values, tensor.scale, tensor._dtype = values, scale, as_dtype(dtype)
        tensor.scheme, tensor.flipped, tensor._node = scheme, False, None
        return tensor

    def with_values(self, values: Array, scale: Array = None) -> QuantizedTensor:
        """Other arrays, such as copies of these, in the same scheme."""
        scale = self.scale if scale is None else scale
        return QuantizedTensor.of(values, scale, self._dtype, self.scheme)

    def permuted(self, order: Shape) -> QuantizedTensor:
        """The axes in another order, still quantized."""
        scale = self.scale.transpose(order) if self.scheme.block else self.scale
        scheme = self.scheme.permuted(order)
        tensor = QuantizedTensor.of(self.values.transpose(order), scale, self._dtype, scheme)
        tensor.flipped = self.flipped != (order == (1, 0))
        return tensor

    def rows(self, indices: Array) -> Array:
        """The floats at a vector of indices along the first axis, converting no others."""
        scheme, scale = self.scheme, self.scale
        if block := scheme.extents(self.ndim):
            scale, scheme = scale[indices // block[0]], scheme._replace(block=(1, *block[1:]))
        if scheme.packed != -self.ndim:
            values = self.values[indices]
        else:
            shifts = (4 - indices % 2 * 4).astype(np.int8).reshape(-1, *[1] * (self.ndim - 1))
            values = self.values[indices // 2].astype(np.int8) << shifts >> 4
            scheme = Scheme(scheme.block)
        return QuantizedTensor.of(values, scale, self._dtype, scheme)._array

    @property
    def integers(self) -> Array:
        """The values, with an int8 for each element."""
        return schemes.unpack(self.values, self.scheme)

    @property
    def _array(self) -> Array:
        floats = schemes.scaled(self.integers.astype(FLOAT32), self.scale, self.scheme.block)
        if floats.dtype != self._dtype:
            floats = floats.astype(self._dtype)
        return np.asarray(floats) if backend_of(floats) is NUMPY else floats

    @_array.setter
    def _array(self, array: Array) -> None:
        raise DTypeError("A quantized tensor cannot change in place. Use dequantize() first.")

    @property
    def _quantized(self) -> QuantizedTensor:
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.scheme.shape_of(self.values)

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def device(self) -> Device:
        return backend_of(self.values).device_of(self.values)

    def moved(self, device: DeviceLike) -> QuantizedTensor:
        """The same values on `device`, still quantized."""
        target = Device(device)
        return self.with_values(place(self.values, target), place(self.scale, target))

    def __reduce__(self) -> tuple[Any, ...]:
        host = self.moved("numpy")
        return _restore, (host.values, host.scale, self._dtype.name, self.device, *self.scheme)


def _restore(
    values: Array, scale: Array, dtype: str, device: Device, *scheme: Any
) -> QuantizedTensor:
    return QuantizedTensor.of(values, scale, dtype, Scheme(*scheme)).moved(device)


def quantize(tensor: Tensor, bits: int = 8, block: Shape = ()) -> QuantizedTensor:
    """Round as Burn does: the largest magnitude becomes 127 or 7, and halves go away from 0.

    `block` has the extents of the values that share a scale. Without it, all do.
    """
    if (quantized := tensor._quantized) is not None:
        return quantized.with_values(quantized.values)
    if not is_float(tensor.dtype):
        raise DTypeError(f"quantize: expected a float tensor, got {tensor.dtype}.")
    array, top = tensor._array, np.float32(2 ** (bits - 1) - 1)
    floats, block = backend_of(array).to_numpy(array), block if tensor.size else ()
    with np.errstate(all="ignore"):
        if block:
            integers, scale = _by_block(floats, top, block)
        else:
            integers, scale = _by_tensor(floats.reshape(-1), top)
    values, scheme = schemes.pack(integers.reshape(tensor.shape), bits, block)
    return QuantizedTensor.of(values, scale, tensor.dtype, scheme).moved(tensor.device)


def _by_tensor(flat: Array, top: np.float32) -> tuple[Array, Array]:
    scale = _scales(np.float32(np.maximum(flat.max(initial=0), -flat.min(initial=0))), top)
    integers = np.empty(flat.shape, np.int8)
    for at in range(0, flat.size, _CHUNK):
        integers[at : at + _CHUNK] = _rounded(flat[at : at + _CHUNK].astype(FLOAT32) / scale, top)
    return integers, scale


def _by_block(floats: Array, top: np.float32, block: Shape) -> tuple[Array, Array]:
    integers = np.empty(floats.shape, np.int8)
    scale = np.empty(schemes.block_counts(floats.shape, block), FLOAT32)
    axis = next((axis for axis, count in enumerate(scale.shape) if count > 1), 0)
    step, extent = schemes.slab(floats.shape, axis, _CHUNK, block[axis]), block[axis]
    for at in range(0, floats.shape[axis], step):
        part = schemes.along(floats, axis, slice(at, at + step)).astype(FLOAT32)
        found = _scales(schemes.peaks(part, block), top)
        schemes.along(scale, axis, slice(at // extent, (at + step) // extent))[...] = found
        part /= schemes.spread(found, block, part.shape)
        schemes.along(integers, axis, slice(at, at + step))[...] = _rounded(part, top)
    return integers, scale


def _scales(peaks: Array, top: np.float32) -> Array:
    if not np.isfinite(peak := peaks.max()):
        raise ArgumentError(f"quantize: expected finite float32 values, got {peak}.")
    scales = peaks / top
    return np.where(scales == 0, np.float32(0.1), scales)  # As Burn does for zeros.


def _rounded(ratio: Array, top: np.float32) -> Array:
    whole = np.trunc(ratio)
    return (whole + np.trunc(2 * (ratio - whole))).clip(-top, top)
