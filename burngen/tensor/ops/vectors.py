"""The lengths of vectors, and the angles between them."""

from __future__ import annotations

import math

from burngen.backend.context import context
from burngen.backend.lengths import is_dynamic
from burngen.tensor.checks import Axes, many_axes
from burngen.tensor.dtypes import FLOAT32, is_half, promote
from burngen.tensor.grad_mode import statistic_dtype
from burngen.tensor.operands import as_tensor
from burngen.tensor.ops import settings
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.ops.reductions import safe_sqrt
from burngen.tensor.public import public
from burngen.tensor.tensor import Tensor


def _widened(x: Tensor) -> Tensor:
    """`x` as floats of 32 bits or more, since squares soon leave the range of 16."""
    return x.astype(FLOAT32 if is_half(x.dtype) else promote("float", x.dtype))


@public
def norm(x: Tensor, axis: Axes = None, *, ord: float = 2, keepdims: bool = False) -> Tensor:
    """The vector norm `sum(abs(x) ** ord) ** (1 / ord)`. That of zeros has the gradient 0.

    `ord` is at least 1, or `math.inf` for the largest magnitude. Several axes count as one vector.
    """
    axes, wide = many_axes("norm", axis, x.shape), _widened(x)
    if context.recording is not None and is_dynamic(ord):
        root = 1 / Tensor.full((), settings.number("norm", "ord", ord, least=1), wide.dtype)
        out = (abs(wide) ** ord).sum(axes, keepdims=keepdims) ** root
    elif ord == math.inf:
        out = abs(wide).max(axes, keepdims=keepdims)
    elif settings.number("norm", "ord", ord, least=1) == 1:
        out = abs(wide).sum(axes, keepdims=keepdims)
    elif ord == 2:
        out = safe_sqrt((wide * wide).sum(axes, keepdims=keepdims))
    else:
        total = (abs(wide) ** ord).sum(axes, keepdims=keepdims)
        zero = total == 0  # The root's gradient is infinite there.
        out = where(zero, 0, where(zero, 1, total) ** (1 / ord))
    return out.astype(statistic_dtype(promote("float", x.dtype)))


@public
def normalize(x: Tensor, axis: Axes = -1, *, ord: float = 2, eps: float = 1e-12) -> Tensor:
    """`x / max(x.norm(axis), eps)`: vectors of length 1. PyTorch's default axis is 1."""
    x, eps = as_tensor(x), settings.number("normalize", "eps", eps, least=0)
    axes, wide = many_axes("normalize", axis, x.shape), _widened(x)
    unit = wide / norm(wide, axes, ord=ord, keepdims=True).clip(eps)
    return unit.astype(statistic_dtype(promote("float", x.dtype)))


@public
def cosine_similarity(a: Tensor, b: Tensor, axis: int = -1, *, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors, which broadcast. PyTorch's default axis is 1."""
    a, eps = as_tensor(a), settings.number("cosine_similarity", "eps", eps, least=0)
    b = as_tensor(b, like=a)
    left, right = _widened(a), _widened(b)
    products = left * right
    axes = many_axes("cosine_similarity", axis, products.shape)
    first, second = (norm(x.broadcast_to(products.shape), axes).clip(eps) for x in (left, right))
    cosine = products.sum(axes) / first / second
    return cosine.astype(statistic_dtype(promote("float", a.dtype, b.dtype)))
