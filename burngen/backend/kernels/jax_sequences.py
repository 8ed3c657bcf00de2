"""Attention weights, decoding caches and loops over time on JAX. See the NumPy file for each."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

Array = jax.Array
Arrays = tuple[Array, ...]


@functools.partial(jax.jit, static_argnums=(4, 5), inline=True)
def attention_weights(
    query: Array, key: Array, mask: Array | None, unseen: Array | None, low: float, quiet: bool
) -> Array:
    wide = jnp.promote_types(query.dtype, jnp.float32)
    scores = jnp.einsum("bhqd,bhkd->bhqk", query, key, preferred_element_type=wide)
    if mask is not None:
        scores = jnp.where(mask, low, scores)
    if unseen is not None:
        scores = jnp.where(unseen, -jnp.inf, scores)
    peak = scores.max(-1, keepdims=True)
    exps = jnp.exp(scores - (peak if quiet else jax.lax.stop_gradient(peak)))
    return (exps / (exps.sum(-1, keepdims=True) + quiet)).astype(query.dtype)


@functools.partial(jax.jit, static_argnums=3, inline=True)
def append(stored: Array, block: Array, position: Array, capacity: int) -> Array:
    """Unlike NumPy's, the result always has `capacity` slots, so that its shape never changes."""
    if missing := capacity - stored.shape[2]:
        stored = jnp.pad(stored, [(0, 0), (0, 0), (0, missing), (0, 0)])
    return jax.lax.dynamic_update_slice_in_dim(stored, block, position, 2)


@functools.partial(jax.jit, static_argnums=(0, 4), inline=True)
def scan(
    step: Callable[..., tuple[Arrays, Arrays]],
    fixed: Arrays,
    state: Arrays,
    inputs: Arrays,
    reverse: bool,
) -> tuple[Arrays, Arrays]:
    return jax.lax.scan(
        lambda state, now: step(*fixed, *state, *now), state, inputs, reverse=reverse
    )
