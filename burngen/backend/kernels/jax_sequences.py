"""Decoding caches and loops over time on JAX. See the NumPy file for each."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from burngen.backend.jax_modes import varying_like

Array = jax.Array
Arrays = tuple[Array, ...]


@functools.partial(jax.jit, static_argnums=3, inline=True)
def append(stored: Array, block: Array, position: Array, capacity: int) -> Array:
    """Unlike NumPy's, the result always has `capacity` slots, so that its shape never changes."""
    if missing := capacity - stored.shape[2]:
        stored = jnp.pad(stored, [(0, 0), (0, 0), (0, missing), (0, 0)])
    return jax.lax.dynamic_update_slice_in_dim(stored, block, position, 2)


def can_scatter(values: Array) -> bool:
    """False on a mesh with explicit axes, where JAX cannot tell the layout of a scatter."""
    return not jax.typeof(values).sharding.mesh.explicit_axes


def scatter_blocks(
    shape: tuple[int, ...],
    block: tuple[int, ...],
    starts: list[tuple[int, ...]],
    values: list[Array],
) -> Array:
    """Zeros of `shape`, in at least float32, with each of `values` added from its start on.

    NumPy needs no such kernel, since it can add in place.
    """
    dtype, axes = jnp.promote_types(values[0].dtype, jnp.float32), tuple(range(len(shape)))
    pieces = [each.reshape(1, *block) for each in values]
    while len(pieces) > 1:  # In a tree, since one wide concatenation is slow to compile.
        pieces = [jnp.concatenate(pieces[at : at + 16]) for at in range(0, len(pieces), 16)]
    updates = pieces[0].astype(dtype)
    layout = jax.lax.ScatterDimensionNumbers(tuple(axis + 1 for axis in axes), (), axes)
    return jax.lax.scatter_add(jnp.zeros(shape, dtype), np.array(starts, np.int32), updates, layout)


@functools.partial(jax.jit, static_argnums=(0, 4), inline=True)
def scan(
    step: Callable[..., tuple[Arrays, Arrays]],
    fixed: Arrays,
    state: Arrays,
    inputs: Arrays,
    reverse: bool,
) -> tuple[Arrays, Arrays]:
    state = tuple(varying_like(one, *fixed, *state, *inputs) for one in state)
    return jax.lax.scan(
        lambda state, now: step(*fixed, *state, *now), state, inputs, reverse=reverse
    )
