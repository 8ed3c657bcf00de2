"""`Tensor`: an array and its place on the tape. The methods are defined beside their rules.

This file imports the operations, and they build tensors. They do so through this module, as
`base.Tensor` and `base.wrap`, only once they are called.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NoReturn, TypeGuard

import numpy as np

from burngen.backend import Array, Device, DeviceLike, backend_of
from burngen.backend.registry import is_jax_array
from burngen.errors import DTypeError
from burngen.tensor import autodiff, interchange
from burngen.tensor.convert import device_or_default, host_copy, place
from burngen.tensor.custom import read_only
from burngen.tensor.dtypes import DType, DTypeLike, as_dtype
from burngen.tensor.operands import holds_tensors
from burngen.tensor.ops import (
    arithmetic,
    creation,
    elementwise,
    indexing,
    linalg,
    reductions,
    shapes,
    windows,
)

if TYPE_CHECKING:
    from burngen.tensor.operands import Operand
    from burngen.tensor.quantized import QuantizedTensor
    from burngen.tensor.tape import Node


class Tensor:
    """An immutable array on NumPy or JAX, spelled as NumPy is, that can carry a gradient.

    Args:
        data: A number, nested lists or an array, which is copied. A tensor or a JAX array keeps
            its dtype, device and graph, unless others are asked for.
        dtype: By default that of `data`, except that 64-bit host data becomes 32-bit.
        device: By default the one chosen by `set_backend` or `use_backend`.
    """

    __slots__ = ("__weakref__", "_array", "_node", "_shared")

    _array: Array
    _node: Node | None
    _shared: bool
    """Normally unset. True on a tensor that modules share, which refuses `inplace`."""

    if TYPE_CHECKING:

        @property
        def _quantized(self) -> QuantizedTensor | None: ...

    else:
        _quantized = None

    def __init__(
        self, data: Any, dtype: DTypeLike | None = None, device: DeviceLike | None = None
    ) -> None:
        if is_jax_array(data):
            data = wrap(data.astype(as_dtype(data.dtype)) if data.weak_type else data)
            as_dtype(data.dtype)
        elif holds_tensors(data):
            data = shapes.stack(data)
        if isinstance(data, Tensor):
            # Cast on NumPy where there is a choice, since JAX may lack the 64-bit dtype.
            if device is not None and Device(device).backend == "numpy":
                data = data.to_device(device)
            data = autodiff.alias(data) if dtype is None else data.astype(dtype)
            if device is not None:
                data = data.to_device(device)
            self._array, self._node = data._array, data._node
        else:
            array = host_copy(data, None if dtype is None else as_dtype(dtype))
            self._array, self._node = place(array, device_or_default(device)), None

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        shape: tuple[int, ...] = self._array.shape
        return shape

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype on either backend."""
        dtype: DType = self._array.dtype
        return dtype

    @property
    def device(self) -> Device:
        """Where the values live."""
        array = self._array
        return backend_of(array).device_of(array)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def array(self) -> Array:
        """The backend's own array, read-only and off the tape: what `jax.grad` wants as a loss."""
        return read_only(self._array)

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return shapes.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes exchanged."""
        return shapes.swapaxes(self, -2, -1)

    # Creation

    empty = staticmethod(creation.empty)
    zeros = staticmethod(creation.zeros)
    ones = staticmethod(creation.ones)
    full = staticmethod(creation.full)
    arange = staticmethod(creation.arange)
    eye = staticmethod(creation.eye)
    random = staticmethod(creation.random)
    cat = staticmethod(shapes.concat)
    stack = staticmethod(shapes.stack)
    zeros_like = creation.zeros_like
    ones_like = creation.ones_like

    # Gradients, devices and dtypes

    @property
    def is_require_grad(self) -> bool:
        """Whether this tensor is on a graph: marked by `require_grad`, or computed from one."""
        return self._node is not None

    @property
    def node_id(self) -> int | None:
        """This tensor's key in `Gradients`, or None if it is on no graph."""
        node = self._node
        return None if node is None else node.id

    def inner(self) -> Tensor:
        """Burn's name for the tensor without its graph, as `detach` gives."""
        return autodiff.detach(self)

    @staticmethod
    def from_inner(inner: Tensor) -> Tensor:
        """Burn's way back from `inner`: the same values, ready for `require_grad`."""
        return autodiff.detach(inner)

    require_grad = autodiff.require_grad
    detach = autodiff.detach
    backward = autodiff.backward
    grad = autodiff.grad
    grad_remove = autodiff.grad_remove
    to_device = autodiff.to_device
    astype = autodiff.astype
    dequantize = autodiff.dequantize
    inplace = autodiff.inplace

    # Element by element

    exp = elementwise.exp
    expm1 = elementwise.expm1
    log = elementwise.log
    log1p = elementwise.log1p
    sqrt = elementwise.sqrt
    sin = elementwise.sin
    cos = elementwise.cos
    tanh = elementwise.tanh
    abs = elementwise.abs
    sign = elementwise.sign
    floor = elementwise.floor
    ceil = elementwise.ceil
    round = elementwise.round
    isnan = elementwise.isnan
    isfinite = elementwise.isfinite
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    clip = arithmetic.clip
    mask_fill = arithmetic.mask_fill

    # Along axes

    sum = reductions.sum
    mean = reductions.mean
    var = reductions.var
    std = reductions.std
    prod = reductions.prod
    cumsum = reductions.cumsum
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any
    all = reductions.all
    logsumexp = reductions.logsumexp
    softmax = reductions.softmax
    log_softmax = reductions.log_softmax
    sort = indexing.sort
    argsort = indexing.argsort
    topk = indexing.topk
    matmul = linalg.matmul

    # Shapes and parts

    reshape = shapes.reshape
    flatten = shapes.flatten
    squeeze = shapes.squeeze
    unsqueeze = shapes.unsqueeze
    expand_dims = shapes.unsqueeze
    transpose = shapes.transpose
    swapaxes = shapes.swapaxes
    broadcast_to = shapes.broadcast_to
    repeat = shapes.repeat
    flip = shapes.flip
    tril = shapes.tril
    triu = shapes.triu
    pad = shapes.pad
    split = shapes.split
    gather = indexing.gather
    take_along_axis = indexing.take_along_axis
    narrow = windows.narrow
    slice_assign = windows.slice_assign
    __getitem__ = indexing.getitem

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise DTypeError(
            "Tensors are immutable, so `t[i] = value` cannot work. "
            "Write `t = t.slice_assign(i, value)`, or `t = t.mask_fill(mask, value)`."
        )

    # Python and other libraries

    numpy = interchange.numpy
    item = interchange.item
    tolist = interchange.tolist
    __index__ = interchange.as_index
    __len__ = interchange.length
    __iter__ = interchange.rows
    __format__ = interchange.formatted
    __repr__ = interchange.describe
    __array__ = interchange.as_array
    __array_ufunc__ = interchange.array_ufunc
    __array_function__ = interchange.array_function
    __dlpack__ = interchange.dlpack
    __dlpack_device__ = interchange.dlpack_device
    __reduce__ = interchange.reduce
    __copy__ = interchange.shallow_copy
    __deepcopy__ = interchange.deep_copy

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __hash__(self) -> int:
        return object.__hash__(self)

    # Operators

    __abs__ = elementwise.abs
    __matmul__ = linalg.matmul
    __pow__ = arithmetic.power

    def __pos__(self) -> Tensor:
        return autodiff.alias(self)

    def __neg__(self) -> Tensor:
        return elementwise.negative(self)

    def __invert__(self) -> Tensor:
        return arithmetic.invert(self)

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return arithmetic.equal(self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return arithmetic.not_equal(self, other) if _is_operand(other) else NotImplemented

    def __lt__(self, other: Operand) -> Tensor:
        return arithmetic.less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return arithmetic.less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return arithmetic.greater(self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return arithmetic.greater_equal(self, other)

    def __add__(self, other: Operand) -> Tensor:
        return arithmetic.add(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return arithmetic.add(other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return arithmetic.subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return arithmetic.subtract(other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return arithmetic.multiply(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return arithmetic.multiply(other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return arithmetic.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return arithmetic.divide(other, self)

    def __floordiv__(self, other: Operand) -> Tensor:
        return arithmetic.floor_divide(self, other)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        return arithmetic.floor_divide(other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return arithmetic.remainder(self, other)

    def __rmod__(self, other: Operand) -> Tensor:
        return arithmetic.remainder(other, self)

    def __and__(self, other: Operand) -> Tensor:
        return arithmetic.bitwise_and(self, other)

    def __rand__(self, other: Operand) -> Tensor:
        return arithmetic.bitwise_and(other, self)

    def __or__(self, other: Operand) -> Tensor:
        return arithmetic.bitwise_or(self, other)

    def __ror__(self, other: Operand) -> Tensor:
        return arithmetic.bitwise_or(other, self)

    def __xor__(self, other: Operand) -> Tensor:
        return arithmetic.bitwise_xor(self, other)

    def __rxor__(self, other: Operand) -> Tensor:
        return arithmetic.bitwise_xor(other, self)

    def __rpow__(self, other: Operand) -> Tensor:
        return arithmetic.power(other, self)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return linalg.matmul(other, self)


def _is_operand(value: object) -> TypeGuard[Operand]:
    kinds = (Tensor, int, float, np.ndarray, np.generic, list, tuple)
    return isinstance(value, kinds) or is_jax_array(value)


def wrap(array: Array, node: Node | None = None) -> Tensor:
    """A tensor around `array`, which is neither checked nor copied."""
    tensor = object.__new__(Tensor)
    tensor._array = array
    tensor._node = node
    return tensor
