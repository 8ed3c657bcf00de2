"""The table of the operations that are methods of `Tensor`. Each is defined beside its rule.

The operations import `Tensor`, so its class body cannot name them. Importing this file copies the
table onto the class; type checkers see it as a base class.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from burngen.backend.registry import is_jax_array
from burngen.tensor import advice, autodiff, interchange
from burngen.tensor.operands import Operand
from burngen.tensor.ops import (
    arithmetic,
    creation,
    elementwise,
    indexing,
    linalg,
    reductions,
    sampling,
    shapes,
    special,
    updates,
    vectors,
    windows,
)
from burngen.tensor.quantized import QuantizedTensor
from burngen.tensor.tensor import Tensor


def _unary(operation: Callable[..., Tensor]) -> Callable[[Tensor], Tensor]:
    """A row typed as a function, since pyright accepts no other method for `abs` and `sum`."""
    return operation


def _binary(operation: Callable[..., Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    return operation


def _reflected(operation: Callable[..., Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    return lambda self, other: operation(other, self)


def _equality(operation: Callable[..., Tensor]) -> Callable[[Tensor, object], Tensor]:
    kinds = (Tensor, int, float, np.ndarray, np.generic, list, tuple)

    def compare(self: Tensor, other: Any) -> Any:
        known = isinstance(other, kinds) or is_jax_array(other)
        return operation(self, other) if known else NotImplemented

    return compare


class Methods:
    if TYPE_CHECKING:

        @property
        def _quantized(self) -> QuantizedTensor | None: ...

    # Creation

    empty = staticmethod(creation.empty)
    zeros = staticmethod(creation.zeros)
    ones = staticmethod(creation.ones)
    full = staticmethod(creation.full)
    arange = staticmethod(creation.arange)
    eye = staticmethod(creation.eye)
    random = staticmethod(creation.random)
    permutation = staticmethod(sampling.permutation)
    categorical = sampling.categorical
    cat = staticmethod(shapes.concat)
    stack = staticmethod(shapes.stack)
    zeros_like = creation.zeros_like
    ones_like = creation.ones_like

    # Gradients, devices and dtypes

    require_grad = autodiff.require_grad
    set_require_grad = autodiff.set_require_grad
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
    rsqrt = elementwise.rsqrt
    erf = elementwise.erf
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
    norm = vectors.norm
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
    expand = shapes.expand
    repeat = shapes.repeat
    flip = shapes.flip
    tril = shapes.tril
    triu = shapes.triu
    pad = shapes.pad
    split = shapes.split
    split_sizes = windows.split_sizes
    chunk = windows.chunk
    gather = indexing.gather
    take_along_axis = indexing.take_along_axis
    narrow = windows.narrow
    slice_assign = windows.slice_assign
    __getitem__ = indexing.getitem

    @property
    def at(self: Any) -> updates.At:
        """`t.at[index].set(v)`, `.add(v)`, `.max(v)` or `.min(v)`: a changed copy, as in JAX.

        Ties in `max` and `min` share the gradient. Where an index repeats in `set`, the value that
        stays gets it. Sums over repeated indices do not drift, except at a symbolic size of
        `jax.export`.
        """
        return updates.At(self)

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
    __array_namespace__ = interchange.array_namespace
    __array_ufunc__ = interchange.array_ufunc
    __array_function__ = interchange.array_function
    __dlpack__ = interchange.dlpack
    __dlpack_device__ = interchange.dlpack_device
    __reduce__ = interchange.reduce
    __copy__ = interchange.shallow_copy
    __deepcopy__ = interchange.deep_copy

    # Operators

    __abs__ = _unary(elementwise.abs)
    __pos__ = autodiff.unchanged
    __neg__ = _unary(elementwise.negative)
    __invert__ = _unary(arithmetic.invert)
    __eq__ = _equality(arithmetic.equal)  # type: ignore[assignment]
    __ne__ = _equality(arithmetic.not_equal)  # type: ignore[assignment]
    __lt__ = _binary(arithmetic.less)
    __le__ = _binary(arithmetic.less_equal)
    __gt__ = _binary(arithmetic.greater)
    __ge__ = _binary(arithmetic.greater_equal)
    __add__ = _binary(arithmetic.add)
    __radd__ = _reflected(arithmetic.add)
    __sub__ = _binary(arithmetic.subtract)
    __rsub__ = _reflected(arithmetic.subtract)
    __mul__ = _binary(arithmetic.multiply)
    __rmul__ = _reflected(arithmetic.multiply)
    __truediv__ = _binary(arithmetic.divide)
    __rtruediv__ = _reflected(arithmetic.divide)
    __floordiv__ = _binary(arithmetic.floor_divide)
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    __mod__ = _binary(arithmetic.remainder)
    __rmod__ = _reflected(arithmetic.remainder)
    __and__ = _binary(arithmetic.bitwise_and)
    __rand__ = _reflected(arithmetic.bitwise_and)
    __or__ = _binary(arithmetic.bitwise_or)
    __ror__ = _reflected(arithmetic.bitwise_or)
    __xor__ = _binary(arithmetic.bitwise_xor)
    __rxor__ = _reflected(arithmetic.bitwise_xor)
    __lshift__ = _binary(special.bitwise_left_shift)
    __rlshift__ = _reflected(special.bitwise_left_shift)
    __rshift__ = _binary(special.bitwise_right_shift)
    __rrshift__ = _reflected(special.bitwise_right_shift)
    __pow__ = arithmetic.power
    __rpow__ = _reflected(arithmetic.power)
    __matmul__ = linalg.matmul
    __rmatmul__ = _reflected(linalg.matmul)


for _name, _member in vars(Methods).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Tensor, _name, _member)
advice.advise_on_attributes(Tensor, advice.TENSOR_HABITS)
