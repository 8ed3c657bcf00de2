"""Convolution and pooling on JAX: lax's own operations, and its own transposes of them."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from burngen.backend.jax_modes import varying_like
from burngen.backend.kernels.window import Window

_FEW_TAPS = 9


@functools.partial(jax.jit, static_argnums=(2, 3), inline=True)
def conv(x: Array, weight: Array, window: Window, groups: int) -> Array:
    """Correlate `x` [batch, in, ...] with `weight` [out, in / groups, ...]."""
    return lax.conv_general_dilated(
        x,
        weight,
        window.stride,
        window.padding,
        rhs_dilation=window.dilation,
        feature_group_count=groups,
    )


@functools.partial(jax.jit, static_argnums=(2, 3, 4), inline=True)
def conv_input_grad(
    grad: Array, weight: Array, shape: tuple[int, ...], window: Window, groups: int
) -> Array:
    """The transpose of `conv` in its input, which had this shape."""
    return _transpose(lambda x: conv(x, weight, window, groups), shape, grad)


@functools.partial(jax.jit, static_argnums=(2, 3), inline=True)
def conv_weight_grad(grad: Array, x: Array, window: Window, groups: int) -> Array:
    """The transpose of `conv` in its weight."""
    shape = (grad.shape[1], x.shape[1] // groups, *window.size)
    return _transpose(lambda weight: conv(x, weight, window, groups), shape, grad)


@functools.partial(jax.jit, static_argnums=1, inline=True)
def max_pool(x: Array, window: Window) -> Array:
    """The largest element of each window. Padding never wins."""
    if max(window.dilation) == 1:
        return _reduce(x, -np.inf, lax.max, window)
    return _winners(x, window)[0]  # JAX cannot differentiate a dilated reduce_window.


@functools.partial(jax.jit, static_argnums=3, inline=True)
def max_pool_grad(grad: Array, out: Array, x: Array, window: Window) -> Array:
    """Give each window's gradient to the first of its largest elements. A nan is the largest."""
    # Ranked like this, nan beats everything, and even -inf beats the padding.
    limit = jnp.finfo(x.dtype).max
    x = jnp.where(jnp.isnan(x), np.inf, jnp.clip(x, -limit, limit))
    if math.prod(window.size) > _FEW_TAPS:
        result: Array = jax.vjp(lambda x: max_pool(x, window), x)[1](grad)[0]
        return result
    # For small windows this fuses, and is faster than select-and-scatter. It does not look for
    # `out` in `x`: XLA may compute `x` twice, rounded differently.
    winner = _winners(x, window)[1]
    shares = (
        _transpose(functools.partial(_tap, tap, window), x.shape, jnp.where(winner == i, grad, 0))
        for i, tap in enumerate(np.ndindex(window.size))
    )
    return functools.reduce(jnp.add, shares)


@functools.partial(jax.jit, static_argnums=1, inline=True)
def sum_pool(x: Array, window: Window) -> Array:
    """The sum of each window."""
    return _reduce(x, 0.0, lax.add, window)


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def sum_pool_grad(grad: Array, shape: tuple[int, ...], window: Window) -> Array:
    """The transpose of `sum_pool`, whose input had this shape."""
    return _transpose(lambda x: sum_pool(x, window), shape, grad)


def _tap(tap: tuple[int, ...], window: Window, x: Array) -> Array:
    """What one tap of the window reads, at every position."""
    padded = jnp.pad(x, ((0, 0), (0, 0), *window.padding), constant_values=-np.inf)
    start = np.multiply(tap, window.dilation)
    stop = start + np.subtract(window.positions(x.shape[2:]), 1) * window.stride + 1
    return lax.slice(padded, (0, 0, *start), (*x.shape[:2], *stop), (1, 1, *window.stride))


def _winners(x: Array, window: Window) -> tuple[Array, Array]:
    """The largest element of each window, and the number of the first tap that reads it."""
    best, *others = (_tap(tap, window, x) for tap in np.ndindex(window.size))
    winner = jnp.zeros(best.shape, jnp.int32)
    for i, other in enumerate(others, 1):
        wins = (other > best) | jnp.isnan(other)
        best, winner = jnp.where(wins, other, best), jnp.where(wins, i, winner)
    return best, winner


def _reduce(x: Array, identity: float, combine: Callable[..., Array], window: Window) -> Array:
    size, stride = (1, 1, *window.size), (1, 1, *window.stride)
    padding = ((0, 0), (0, 0), *window.padding)
    result: Array = lax.reduce_window(x, identity, combine, size, stride, padding)
    return result


def _transpose(linear: Callable[[Array], Array], shape: tuple[int, ...], grad: Array) -> Array:
    source = varying_like(jnp.zeros(shape, grad.dtype), grad)
    result: Array = jax.vjp(linear, source)[1](grad)[0]
    return result
