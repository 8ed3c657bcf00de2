"""Activations and reductions on JAX: its own, so that they also serve `jax.grad`."""

import functools

import jax
import jax.numpy as jnp

from burngen.backend.jax_modes import varying_like

erf = jax.lax.erf
relu = jax.nn.relu
sigmoid = jax.nn.sigmoid


@functools.partial(jax.jit, static_argnums=1, inline=True)
def gelu(x: jax.Array, approximate: bool) -> jax.Array:
    """x times the normal distribution function of x, or times its tanh approximation."""
    return jax.nn.gelu(x, approximate)


@functools.partial(jax.jit, static_argnums=2, inline=True)
def gelu_grad(grad: jax.Array, x: jax.Array, approximate: bool) -> jax.Array:
    """`grad` times the derivative of `gelu`."""
    x, grad = varying_like(x, grad), varying_like(grad, x)
    result: jax.Array = jax.vjp(lambda x: jax.nn.gelu(x, approximate), x)[1](grad)[0]
    return result


@functools.partial(jax.jit, inline=True)
def row_means(x: jax.Array, times: jax.Array | None = None) -> jax.Array:
    """The mean of `x`, or of `x * times`, over the last axis, which is kept."""
    return (x if times is None else x * times).mean(-1, keepdims=True)


@functools.partial(jax.jit, static_argnums=2, inline=True)
def channel_totals(x: jax.Array, times: jax.Array | None, by_sample: bool) -> jax.Array:
    """Each channel's sum of `x`, or of `x * times`: one row, or `by_sample` a row for each."""
    terms, spatial = x if times is None else x * times, tuple(range(2, x.ndim))
    return terms.sum(spatial) if by_sample else terms.sum((0, *spatial))[None]


@functools.partial(jax.jit, inline=True)
def gated(gate: jax.Array, x: jax.Array) -> jax.Array:
    """`gate * x`, but 0 where `gate` is 0, even if `x` is infinite or nan there."""
    # A finite `x` stays, so that `jax.grad` still finds the gate's gradient at 0.
    return gate * jnp.where((gate == 0) & ~jnp.isfinite(x), 0, x)


@functools.partial(jax.jit, inline=True)
def integer_power(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a ** b` for integers, wrapping around. JAX's own reads only six bits of the exponent."""
    out = jnp.ones_like(a, shape=jnp.broadcast_shapes(a.shape, b.shape))
    for _ in range(8 * b.dtype.itemsize):
        out, a, b = jnp.where(b & 1, out * a, out), a * a, b >> 1
    return out
