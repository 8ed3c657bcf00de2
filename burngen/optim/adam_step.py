"""Adam's arithmetic, which on NumPy costs less than the memory that it passes over.

So each kernel reuses its one temporary, or writes to `out`, and a large parameter is updated in
blocks that stay in the processor's cache.
"""

from __future__ import annotations

import numpy as np

from burngen.backend import Array, backend_of
from burngen.backend.numpy_backend import silenced
from burngen.optim.optimizer import Scalar
from burngen.tensor import Tensor, wrap
from burngen.tensor.operation import READY, op

BLOCK = 1 << 16


@op(promote="float")
def _average(old: Array, g: Array, *out: Array, beta: float, squared: bool = False) -> Array:
    """`beta * old + (1 - beta) * g`, or the same with `g * g`."""
    xp = backend_of(g).xp
    if squared:
        new = xp.square(g, *out)
        new -= old
    else:
        new = xp.subtract(g, old, *out)
    new *= 1 - beta
    new += old
    return new


@op(promote="float")
def _scaled_step(
    param: Array, m: Array, v: Array, size: Array, epsilon: Array, *out: Array
) -> Array:
    """`param - size * m / (sqrt(v) + epsilon)`."""
    xp = backend_of(v).xp
    scale = xp.sqrt(v, *out)
    scale += epsilon
    new = xp.divide(m, scale, *out)
    new *= -size
    new += param
    return new


def adam_step(
    param: Tensor,
    g: Tensor,
    m: Tensor,
    v: Tensor,
    betas: tuple[float, float],
    size: Scalar,
    epsilon: Scalar,
) -> tuple[Tensor, Tensor, Tensor]:
    """The new parameter and the new moments."""
    if _suits_blocks([param, g, m, v]) and isinstance(size, float) and isinstance(epsilon, float):
        arrays = [x._array.reshape(-1) for x in (param, g, m, v)]
        results = silenced().run(_in_blocks, arrays, betas, float(size), float(epsilon))
        param, m, v = (wrap(x.reshape(param.shape)) for x in results)
        return param, m, v
    m, v = _average(m, g, beta=betas[0]), _average(v, g, beta=betas[1], squared=True)
    return _scaled_step(param, m, v, size, epsilon), m, v


def _suits_blocks(tensors: list[Tensor]) -> bool:
    """Whether these are large NumPy arrays that need neither promotion nor the tape."""
    first = tensors[0]._array
    if type(first) is not np.ndarray or first.size <= BLOCK or first.dtype not in READY["float"]:
        return False
    form = np.ndarray, first.shape, first.dtype, None
    return all((type(x._array), x.shape, x.dtype, x._node) == form for x in tensors)


def _in_blocks(
    arrays: list[Array], betas: tuple[float, float], size: float, epsilon: float
) -> list[Array]:
    param, g, m, v = arrays
    new, new_m, new_v = results = [np.empty_like(param) for _ in range(3)]
    for start in range(0, param.size, BLOCK):
        at = slice(start, start + BLOCK)
        first = _average.of(m[at], g[at], new_m[at], beta=betas[0])
        second = _average.of(v[at], g[at], new_v[at], beta=betas[1], squared=True)
        _scaled_step.of(param[at], first, second, size, epsilon, new[at])
    return results
