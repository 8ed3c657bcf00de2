"""Matrix products."""

from __future__ import annotations

import math

import numpy as np

from burngen.backend import NUMPY, Array, backend_of
from burngen.backend.context import context
from burngen.backend.kernels.sums import product, total
from burngen.backend.lengths import broadcast
from burngen.errors import ShapeError
from burngen.tensor.checks import broadcast_together, check_present
from burngen.tensor.dtypes import BOOL, FLOAT32, is_half, promote
from burngen.tensor.grad_mode import autocast_dtype
from burngen.tensor.nodes import emit
from burngen.tensor.operands import Operand, as_tensor
from burngen.tensor.operation import op
from burngen.tensor.ops.narrow_products import SLAB, is_few_on_jax, jax_products, times_quantized
from burngen.tensor.ops.reductions import countable
from burngen.tensor.public import public
from burngen.tensor.quantized import QuantizedTensor
from burngen.tensor.retention import reads
from burngen.tensor.schemes import Scheme
from burngen.tensor.tensor import Tensor, wrap


def _rows(x: Array) -> Array:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _times_matrix(x: Array, matrix: Array) -> Array:
    if type(x) is not np.ndarray:
        if is_half(matrix.dtype) and is_few_on_jax(x, matrix):
            return jax_products().times_half(x, matrix)
    elif x.ndim > 2:  # NumPy would call BLAS once for each batch entry.
        return product(_rows(x), matrix).reshape(*x.shape[:-1], matrix.shape[1])
    return product(x, matrix)


def _matrix_gradient(x: Array, grad: Array) -> Array:
    """The gradient of `matrix` in `x @ matrix`, summed over the batch by the product itself."""
    # XLA too is faster on matrices than over two batch axes.
    return product(_rows(x).T, _rows(grad))


def _check_product(name: str, a: Array, b: Array) -> None:
    check_present(name, a, b)
    problem = f"{name}: cannot multiply shapes {a.shape} and {b.shape}"
    if a.ndim == 0 or b.ndim == 0:
        raise ShapeError(f"{problem}: each needs an axis. To scale a tensor, use *.")
    if a.shape[-1] != (inner := b.shape[-min(b.ndim, 2)]):
        raise ShapeError(f"{problem}: the inner sizes {a.shape[-1]} and {inner} differ.")
    if not broadcast_together(a.shape[:-2], b.shape[:-2]):
        raise ShapeError(f"{problem}: the batch axes do not broadcast.")


def matmul(a: Operand, b: Operand) -> Tensor:
    """The matrix product `a @ b`, over the last two axes; those before them broadcast."""
    if isinstance(b, Tensor) and (matrix := b._quantized) is not None and _in_slabs(matrix, a):
        return _times_quantized("matmul", as_tensor(a, like=b), matrix)
    if isinstance(a, Tensor) and (matrix := a._quantized) is not None and _in_slabs(matrix):
        b = as_tensor(b, like=a)
        _check_product("matmul", a, b)
        flipped = matrix.permuted((1, 0))
        if b.ndim == 1:
            return _times_quantized("matmul", b, flipped)
        return _times_quantized("matmul", b.mT, flipped).mT
    return _matmul(a, b)


@op(promote="common", explain=_check_product, autocast="half")
def _matmul(a: Array, b: Array) -> Array:
    return _times_matrix(a, b) if b.ndim == 2 else product(a, b)


@_matmul.vjp
@reads(a="b", b="a")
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
    for_a = product(grad, right.mT) if needs[0] else None
    for_b = product(left.mT, grad) if needs[1] else None
    return for_a, for_b[..., 0] if for_b is not None and b.ndim == 1 else for_b


@_matmul.node
def _matmul_node(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == BOOL:
        return _matmul(countable(a), countable(b)) > 0
    if b.ndim == 1:
        return _matmul(a, b.unsqueeze(1)).squeeze(-1)
    if a.ndim == 1:
        return _matmul(a.unsqueeze(0), b).squeeze(-2)
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return emit("matmul", a.dtype, shape, a=a, b=b)


@public
def linear(x: Operand, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight + bias` as one operation: `[..., d_input]` to `[..., d_output]`.

    As in Burn, `weight` is `[d_input, d_output]`, the transpose of PyTorch's.
    """
    if (matrix := getattr(weight, "_quantized", None)) is not None and _in_slabs(matrix, x):
        x = as_tensor(x, like=weight)
        _check_linear("linear", x, weight, bias)
        out = _times_quantized("linear", x, matrix)
        if bias is None:
            return out
        return out + (bias if autocast_dtype() is None else bias.astype(out.dtype))
    if type(x) is Tensor and type(x._array) is not np.ndarray and _is_one_wide_row(x, weight):
        return _linear_of_half(x, weight, bias)
    return _linear(x, weight, bias)


def _is_one_wide_row(x: Tensor, weight: Tensor) -> bool:
    is_mixed = x.dtype == FLOAT32 and isinstance(weight, Tensor) and is_half(weight.dtype)
    return is_mixed and is_few_on_jax(x._array, weight._array, 1)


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


def _affine(x: Array, weight: Array, bias: Array) -> Array:
    if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[1:]):
        _check_linear("linear", x, weight, bias)  # These would broadcast in silence.
    out = _times_matrix(x, weight)
    if bias is not None:
        out += bias
    return out


@op(promote="number", explain=_check_linear, autocast="half")
def _linear(x: Array, weight: Array, bias: Array) -> Array:
    return _affine(x, weight, bias)


@op(promote="number", keep=[1], name="linear", explain=_check_linear, autocast="half")
def _linear_of_half(x: Array, weight: Array, bias: Array) -> Array:
    """`_linear` on JAX with a weight of 16 bits, which is not widened beforehand."""
    return _affine(x, weight, bias)


@_linear.vjp
@_linear_of_half.vjp
@reads(x="weight", weight="x")
def _linear_vjp(
    grad: Array, out: Array, x: Array, weight: Array, bias: Array, *, needs: list[bool]
) -> tuple[Array, Array, Array]:
    return (
        _times_matrix(grad, weight.T) if needs[0] else None,
        _matrix_gradient(x, grad) if needs[1] else None,
        total(grad, tuple(range(grad.ndim - 1))) if needs[2] else None,
    )


@_linear.composed
def _linear_composed(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x @ weight if bias is None else x @ weight + bias


def _in_slabs(matrix: QuantizedTensor, x: Operand | None = None) -> bool:
    """Whether `x @ matrix` is worth taking without a float copy of the matrix."""
    if backend_of(matrix.values) is NUMPY:
        return matrix.ndim == 2 and matrix.size > SLAB and context.recording is None
    return type(x) is Tensor and is_few_on_jax(x._array, matrix)


def _times_quantized(name: str, x: Tensor, matrix: QuantizedTensor) -> Tensor:
    _check_product(name, x, matrix)
    x = x.astype(promote("float", x.dtype, matrix.dtype))
    values, scale = wrap(matrix.values), wrap(matrix.scale)
    return _quantized_product(x, values, scale, scheme=matrix.scheme, flipped=matrix.flipped)


def _product_by_parts(x: Array, matrix: QuantizedTensor, flipped: bool) -> Array:
    return times_quantized(_rows(x), matrix, flipped).reshape(*x.shape[:-1], matrix.shape[1])


@op(promote="float", keep=[1, 2], name="matmul", autocast="half", raw_rule=True)
def _quantized_product(
    x: Array, values: Array, scale: Array, *, scheme: Scheme, flipped: bool
) -> Array:
    return _product_by_parts(x, QuantizedTensor.of(values, scale, scheme=scheme), flipped)


@_quantized_product.vjp
@reads("values", "scale")
def _quantized_product_vjp(
    grad: Array, out: Array, x: Array, values: Array, scale: Array, *, scheme: Scheme, flipped: bool
) -> tuple[Array, None, None]:
    transposed = QuantizedTensor.of(values, scale, scheme=scheme).permuted((1, 0))
    return _product_by_parts(grad, transposed, not flipped), None, None
