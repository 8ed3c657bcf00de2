"""Attention's weights on JAX, and long inputs block by block. See the NumPy file for each."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from burngen.backend.kernels.attention import (
    LOWEST,
    Inputs,
    Settings,
    finite_part,
    grouped,
    ungrouped,
    weighted,
    weights_of,
)

Array = jax.Array

_LONG = 1 << 22
"""Blocks start past so many scores in one head."""
_ROWS = 128
"""How many queries a block has, of every head."""


def _products(query: Array, key: Array) -> Array:
    wide = jnp.promote_types(query.dtype, jnp.float32)
    if query.shape[-1] == 1:
        # XLA would fuse a plain product into `scores - peak` without rounding it. Then a large
        # score differs from its own peak by enough to overflow. A column of zeros prevents that.
        query, key = (jnp.concatenate([x, jnp.zeros_like(x)], -1) for x in (query, key))
    return jnp.einsum("bhqd,bhkd->bhqk", query, key, preferred_element_type=wide)


# A hidden score has the gradient 0, which an inf or a nan in its key must not turn into nan.
_scores = jax.custom_jvp(_products)
_scores.defjvps(
    lambda tangent, out, query, key: _products(tangent, finite_part(key)),
    lambda tangent, out, query, key: _products(query, tangent),
)


@functools.partial(jax.jit, static_argnums=(5, 6, 7), inline=True)
def softmax_of_scores(
    query: Array,
    key: Array,
    bias: Array | None,
    mask: Array | None,
    length: Array | None,
    causal: bool,
    low: float,
    quiet: bool,
) -> Array:
    scores = ungrouped(_scores(grouped(query, key), key), query)
    queries, keys = scores.shape[2:]
    if bias is not None:
        scores = jnp.where(bias == -jnp.inf, LOWEST, scores + bias.astype(scores.dtype))
    if mask is not None:
        scores = jnp.where(mask, low, scores)
    if causal or length is not None:
        reach = jnp.arange(keys)
        if causal:
            reach = reach + jnp.arange(queries - 1, -1, -1).reshape(queries, 1)
        scores = jnp.where(reach >= (keys if length is None else length), -jnp.inf, scores)
    peak = scores.max(-1, keepdims=True)
    exps = jnp.exp(scores - (peak if quiet else jax.lax.stop_gradient(peak)))
    return (exps / (exps.sum(-1, keepdims=True) + quiet)).astype(query.dtype)


def is_long(query: Array, key: Array) -> bool:
    queries, keys = query.shape[2], key.shape[2]
    if not (type(queries) is type(keys) is int and queries > _ROWS and queries * keys > _LONG):
        return False
    # An axis that is explicitly sharded cannot be sliced.
    return not jax.typeof(query).sharding.mesh.explicit_axes


@functools.partial(jax.jit, static_argnums=1, inline=True)
def in_blocks(inputs: Inputs, settings: Settings) -> Array:
    query, key, value, *pairwise, length = inputs
    queries, end = query.shape[2], key.shape[2] if length is None else length
    # The blocks' gradients add up in the dtype that the loop is given.
    wide = [x.astype(jnp.promote_types(x.dtype, jnp.float32)) for x in (key, value)]

    def block(start: Array) -> Array:
        def rows(x: Array | None) -> Array | None:
            if x is None or x.ndim < 2 or x.shape[-2] == 1:
                return x
            return jax.lax.dynamic_slice_in_dim(x, start, _ROWS, x.ndim - 2)

        seen = end - queries + start + _ROWS if settings.causal else length
        narrow = (x.astype(query.dtype) for x in wide)
        part = Inputs._make([rows(query), *narrow, *map(rows, pairwise), seen])
        out: Array = weighted(weights_of(part, settings), part, settings)
        return out

    # The last block ends at the last query, so it may repeat some of the block before.
    starts = np.minimum(np.arange(0, queries, _ROWS, dtype=np.int32), queries - _ROWS)
    outs = jax.lax.map(jax.checkpoint(block), starts)
    most = jnp.moveaxis(outs[:-1], 0, 2).reshape(
        *query.shape[:2], (len(starts) - 1) * _ROWS, value.shape[3]
    )
    return jnp.concatenate([most, outs[-1, :, :, most.shape[2] - queries :]], 2)


@functools.partial(jax.jit, static_argnums=(3, 4), inline=True)
def gradients_in_blocks(
    grad: Array, out: Array, inputs: Inputs, settings: Settings, of_bias: bool
) -> tuple[Array | None, ...]:
    def result(*varied: Array) -> Array:
        out: Array = in_blocks(Inputs._make([*varied, *inputs[len(varied) :]]), settings)
        return out

    _, pull_back = jax.vjp(result, *inputs[: 4 if of_bias else 3])
    return (*pull_back(grad), None)[:4]
