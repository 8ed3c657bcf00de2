"""Matrix products."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from burngen.backend import NUMPY, Array, backend_of
from burngen.errors import ShapeError
from burngen.tensor import tensor as base
from burngen.tensor.checks import check_present
from burngen.tensor.dtypes import promote
from burngen.tensor.operands import as_tensor
from burngen.tensor.primitive import primitive

if TYPE_CHECKING:
    from burngen.tensor.operands import Operand
    from burngen.tensor.quantized import QuantizedTensor
    from burngen.tensor.tensor import Tensor

_BLOCK = 1 << 17
"""How many int8 values become floats at a time: few enough to stay in a core's cache."""


def _rows(x: Array) -> Array:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _times_matrix(x: Array, matrix: Array) -> Array:
    if x.ndim > 2 and type(x) is np.ndarray:  # NumPy would call BLAS once for each batch entry.
        return (_rows(x) @ matrix).reshape(*x.shape[:-1], matrix.shape[1])
    return x @ matrix


def _matrix_gradient(x: Array, grad: Array) -> Array:
    """The gradient of `matrix` in `x @ matrix`, summed over the batch by the product itself."""
    return _rows(x).T @ _rows(grad)  # XLA too is faster on matrices than over two batch axes.


def _check_product(name: str, a: Array, b: Array) -> None:
    check_present(name, a, b)
    problem = f"{name}: cannot multiply shapes {a.shape} and {b.shape}"
    if a.ndim == 0 or b.ndim == 0:
        raise ShapeError(f"{problem}: each needs an axis. To scale a tensor, use *.")
    if a.shape[-1] != (inner := b.shape[-min(b.ndim, 2)]):
        raise ShapeError(f"{problem}: the inner sizes {a.shape[-1]} and {inner} differ.")
    try:
        np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ShapeError(f"{problem}: the batch axes do not broadcast.") from None


def matmul(a: Operand, b: Operand) -> Tensor:
    """The matrix product `a @ b`, over the last two axes; those before them broadcast."""
    if isinstance(b, base.Tensor) and (matrix := b._quantized) is not None and _in_blocks(matrix):
        return _times_quantized("matmul", as_tensor(a, like=b), matrix)
    if isinstance(a, base.Tensor) and (matrix := a._quantized) is not None and _in_blocks(matrix):
        b = as_tensor(b, like=a)
        _check_product("matmul", a, b)
        flipped = matrix.with_values(matrix.values.T)
        if b.ndim == 1:
            return _times_quantized("matmul", b, flipped)
        return _times_quantized("matmul", b.mT, flipped).mT
    return _matmul(a, b)


@primitive(promote="common", explain=_check_product)
def _matmul(a: Array, b: Array) -> Array:
    return _times_matrix(a, b) if b.ndim == 2 else a @ b


@_matmul.vjp
def _matmul_vjp(
    grad: Array, out: Array, a: Array, b: Array, *, needs: list[bool]
) -> tuple[Array, Array]:
    if b.ndim == 2:
        return (
            _times_matrix(grad, b.T) if needs[0] else None,
            _matrix_gradient(a, grad) if needs[1] else None,
        )
    # A vector is a matrix of one column on the right, and of one row on the left.
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    grad = grad[..., None] if b.ndim == 1 else grad
    grad = grad[..., None, :] if a.ndim == 1 else grad
    for_a = grad @ right.mT if needs[0] else None
    for_b = left.mT @ grad if needs[1] else None
    return for_a, for_b[..., 0] if for_b is not None and b.ndim == 1 else for_b


def linear(x: Operand, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight + bias` as one operation: `[..., d_input]` to `[..., d_output]`.

    As in Burn, `weight` is `[d_input, d_output]`, the transpose of PyTorch's.
    """
    if (matrix := getattr(weight, "_quantized", None)) is not None and _in_blocks(matrix):
        x = as_tensor(x, like=weight)
        _check_linear("linear", x, weight, bias)
        out = _times_quantized("linear", x, matrix)
        return out if bias is None else out + bias
    return _linear(x, weight, bias)


def _check_linear(name: str, x: Array, weight: Array, bias: Array) -> None:
    check_present(name, x, weight)
    if weight.ndim != 2:
        raise ShapeError(
            f"{name}: expected a weight [d_input, d_output], got shape {weight.shape}."
        )
    if x.shape[-1:] != weight.shape[:1]:
        raise ShapeError(
            f"{name}: expected an input [..., {weight.shape[0]}] for a weight of shape "
            f"{weight.shape}, got shape {x.shape}."
        )
    if bias is not None and bias.shape != weight.shape[1:]:
        raise ShapeError(f"{name}: expected a bias of shape {weight.shape[1:]}, got {bias.shape}.")


@primitive(promote="number", explain=_check_linear)
def _linear(x: Array, weight: Array, bias: Array) -> Array:
    if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[1:]):
        _check_linear("linear", x, weight, bias)  # These would broadcast in silence.
    out = _times_matrix(x, weight)
    if bias is not None:
        out += bias
    return out


@_linear.vjp
def _linear_vjp(
    grad: Array, out: Array, x: Array, weight: Array, bias: Array, *, needs: list[bool]
) -> tuple[Array, Array, Array]:
    return (
        _times_matrix(grad, weight.T) if needs[0] else None,
        _matrix_gradient(x, grad) if needs[1] else None,
        grad.sum(tuple(range(grad.ndim - 1))) if needs[2] else None,
    )


def _in_blocks(matrix: QuantizedTensor) -> bool:
    """Whether a float copy is worth avoiding. On JAX that is left to the compiler."""
    values = matrix.values
    return values.ndim == 2 and values.size > _BLOCK and backend_of(values) is NUMPY


def _times_quantized(name: str, x: Tensor, matrix: QuantizedTensor) -> Tensor:
    _check_product(name, x, matrix)
    x = x.astype(promote("float", x.dtype, matrix.dtype))
    return _quantized_product(x, base.wrap(matrix.values), base.wrap(matrix.scale))


def _blockwise(x: Array, values: Array, scale: Array) -> Array:
    """`x @ (values * scale)` on NumPy, converting one block of `values` at a time."""
    rows, (inner, outer) = _rows(x), values.shape
    if values.flags.c_contiguous and len(rows) <= 16:
        # Few rows make partial sums cheap, so follow the order of memory.
        step = max(_BLOCK // outer, 1)
        buffer = np.empty((step, outer), x.dtype)
        out = np.zeros((len(rows), outer), x.dtype)
        for at in range(0, inner, step):
            block = buffer[: inner - at]
            block[...] = values[at : at + step]
            out += rows[:, at : at + step] @ block
    else:
        step = max(_BLOCK // inner, min(len(rows), 256), 1)
        buffer = np.empty((inner, step), x.dtype, "C" if values.flags.c_contiguous else "F")
        out = np.empty((len(rows), outer), x.dtype)
        for at in range(0, outer, step):
            block = buffer[:, : outer - at]
            block[...] = values[:, at : at + step]
            np.matmul(rows, block, out=out[:, at : at + step])
    out *= scale
    return out.reshape(*x.shape[:-1], outer)


@primitive(promote="float", keep=[1, 2], name="matmul")
def _quantized_product(x: Array, values: Array, scale: Array) -> Array:
    return _blockwise(x, values, scale)


@_quantized_product.vjp
def _quantized_product_vjp(
    grad: Array, out: Array, x: Array, values: Array, scale: Array
) -> tuple[Array, None, None]:
    return _blockwise(grad, values.T, scale), None, None
