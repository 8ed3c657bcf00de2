"""Activations and reductions on JAX: its own, so that they also serve `jax.grad`."""

import functools

import jax

relu = jax.nn.relu
sigmoid = jax.nn.sigmoid


@functools.partial(jax.jit, static_argnums=1, inline=True)
def gelu(x: jax.Array, approximate: bool) -> jax.Array:
    """x times the normal distribution function of x, or times its tanh approximation."""
    return jax.nn.gelu(x, approximate)


@functools.partial(jax.jit, static_argnums=2, inline=True)
def gelu_grad(grad: jax.Array, x: jax.Array, approximate: bool) -> jax.Array:
    """`grad` times the derivative of `gelu`."""
    result: jax.Array = jax.vjp(lambda x: jax.nn.gelu(x, approximate), x)[1](grad)[0]
    return result


@functools.partial(jax.jit, static_argnums=1, inline=True)
def mean(x: jax.Array, axes: tuple[int, ...], times: jax.Array | None = None) -> jax.Array:
    """The mean of `x`, or of `x * times`, over `axes`, which are kept."""
    return (x if times is None else x * times).mean(axes, keepdims=True)
