"""Tensors kept as int8, by Burn's per-tensor symmetric scheme: `x = scale * values`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from burngen.backend import NUMPY, Array, Device, DeviceLike, backend_of
from burngen.errors import ArgumentError, DTypeError
from burngen.tensor.convert import place
from burngen.tensor.dtypes import FLOAT32, DType, DTypeLike, as_dtype, is_float
from burngen.tensor.tensor import Tensor

_CHUNK = 1 << 18


class QuantizedTensor(Tensor):
    """A float tensor stored as int8 `values` and one float32 `scale`. It takes no gradient."""

    __slots__ = ("_dtype", "scale", "values")

    values: Array
    scale: Array
    _dtype: DType

    @classmethod
    def of(cls, values: Array, scale: Array, dtype: DTypeLike = FLOAT32) -> QuantizedTensor:
        """Hold these arrays, unchecked and uncopied. `dtype` is the float that they stand for."""
        if isinstance(scale, float | np.generic):
            scale = np.asarray(scale, FLOAT32)
        tensor = object.__new__(cls)
        tensor.values, tensor.scale, tensor._dtype = values, scale, as_dtype(dtype)
        tensor._node = None
        return tensor

    def with_values(self, values: Array) -> QuantizedTensor:
        """Other values, such as a part or a transpose of these, with the same scale."""
        return QuantizedTensor.of(values, self.scale, self._dtype)

    @property
    def _array(self) -> Array:
        floats = self.values.astype(FLOAT32)
        floats *= self.scale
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
        return tuple(self.values.shape)

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def device(self) -> Device:
        return backend_of(self.values).device_of(self.values)

    def moved(self, device: DeviceLike) -> QuantizedTensor:
        """The same values on `device`, still as int8."""
        target = Device(device)
        return QuantizedTensor.of(
            place(self.values, target), place(self.scale, target), self._dtype
        )

    def __reduce__(self) -> tuple[Any, ...]:
        host = self.moved("numpy")
        return _restore, (host.values, host.scale, self._dtype.name, self.device)


def _restore(values: Array, scale: Array, dtype: str, device: Device) -> QuantizedTensor:
    return QuantizedTensor.of(values, scale, dtype).moved(device)


def quantize(tensor: Tensor) -> QuantizedTensor:
    """Round to int8 as Burn does: the largest magnitude becomes 127, and halves go away from 0."""
    if (quantized := tensor._quantized) is not None:
        return quantized.with_values(quantized.values)
    if not is_float(tensor.dtype):
        raise DTypeError(f"quantize: expected a float tensor, got {tensor.dtype}.")
    array = tensor._array
    flat = backend_of(array).to_numpy(array).reshape(-1)
    with np.errstate(all="ignore"):
        peak = np.float32(np.maximum(flat.max(initial=0), -flat.min(initial=0)))
        if not math.isfinite(peak):
            raise ArgumentError(f"quantize: expected finite float32 values, got {peak}.")
        scale = peak / np.float32(127) or np.float32(0.1)
        values = np.empty(flat.shape, np.int8)
        for at in range(0, flat.size, _CHUNK):
            ratio = flat[at : at + _CHUNK].astype(FLOAT32) / scale
            whole = np.trunc(ratio)
            values[at : at + _CHUNK] = (whole + np.trunc(2 * (ratio - whole))).clip(-127, 127)
    return QuantizedTensor.of(values.reshape(tensor.shape), scale, tensor.dtype).moved(
        tensor.device
    )
