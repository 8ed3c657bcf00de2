"""What both backends' attention shares. Arrays are `[batch, heads, positions, channels]`."""

import math
from typing import NamedTuple

import numpy as np

from burngen.backend.kernels import attention_of
from burngen.backend.kernels.sums import product, total
from burngen.backend.lengths import equal
from burngen.backend.protocol import Array
from burngen.backend.registry import backend_of

LOWEST = float(np.finfo(np.float32).min)
"""The score of a key that gets no weight. It is finite, which keeps a fully masked row uniform."""


class Inputs(NamedTuple):
    query: Array
    key: Array
    value: Array
    bias: Array
    mask: Array
    kept: Array
    length: Array


class Settings(NamedTuple):
    causal: bool
    dropout: float
    min_float: float
    quiet: bool
    scale: float | None


def grouped(x: Array, key: Array) -> Array:
    """`x` with the heads of `key`: neighbours that share a key head become one longer head.

    A product with the keys or values then needs no copy of them for each query head.
    """
    if equal(x.shape[1], kv_heads := key.shape[1]):
        return x
    batch, heads, positions, channels = x.shape
    return x.reshape(batch, kv_heads, heads // kv_heads * positions, channels)


def ungrouped(x: Array, query: Array) -> Array:
    """The reverse of `grouped`: `x` with the heads and positions of `query`."""
    return x if equal(x.shape[1], query.shape[1]) else x.reshape(*query.shape[:3], x.shape[3])


def _scale(query: Array, settings: Settings) -> float:
    return 1 / math.sqrt(query.shape[3]) if settings.scale is None else settings.scale


def weights_of(inputs: Inputs, settings: Settings) -> Array:
    """How much each query attends to each key."""
    query, key, _, bias, mask, _, length = inputs
    causal = settings.causal and query.shape[2] != 1
    scaled, low = query * _scale(query, settings), settings.min_float
    kernel = attention_of(query).softmax_of_scores
    return kernel(scaled, key, bias, mask, length, causal, low, settings.quiet)


def weighted(weights: Array, inputs: Inputs, settings: Settings) -> Array:
    """The result: the values, mixed by `weights`."""
    query, value = inputs.query, inputs.value
    weights = grouped(dropped(weights, inputs.kept, settings.dropout), value)
    if not _hides_keys(inputs, settings):
        return ungrouped(product(weights, value), query)
    # A hidden value has the weight 0, but 0 times an inf or a nan is nan.
    if type(value) is np.ndarray and _is_surely_finite(out := product(weights, value)):
        return ungrouped(out, query)
    xp = backend_of(value).xp
    if _rows_see_alike(inputs):
        value = xp.where((weights == 0).all(2)[..., None], 0, value)
        return ungrouped(product(weights, value), query)
    return ungrouped(_product_of_seen(weights, value), query)


def _hides_keys(inputs: Inputs, settings: Settings) -> bool:
    """Whether some query may be kept from some key."""
    if settings.causal and inputs.query.shape[2] != 1:
        return True
    return not (inputs.bias is None and inputs.mask is None and inputs.length is None)


def _rows_see_alike(inputs: Inputs) -> bool:
    """Whether the same keys are hidden from all queries of a key head, as in decoding."""
    by_head = any(x is not None and math.prod(x.shape[-3:-2]) != 1 for x in inputs[3:5])
    _, heads, queries, _ = inputs.query.shape
    return bool(queries == 1 and (heads == inputs.key.shape[1] or not by_head))


def _is_surely_finite(x: Array) -> bool:
    """False on JAX, where looking would wait for the device or add a branch to the program."""
    return type(x) is np.ndarray and bool(np.isfinite(x).all())


def _product_of_seen(weights: Array, value: Array) -> Array:
    """`weights @ value`, in which an inf or a nan reaches only the rows that give it a weight."""
    xp = backend_of(value).xp
    is_finite = xp.isfinite(value)
    # This changes no value. It stops `jax.grad` from taking an overflow at a hidden key along.
    weights = xp.where(weights == 0, 0, weights)
    is_reached = weights @ (~is_finite.all(3, keepdims=True)).astype(weights.dtype) > 0
    others = xp.where(is_finite, 0, value).sum(2, keepdims=True)
    return product(weights, xp.where(is_finite, value, 0)) + xp.where(is_reached, others, 0)


def finite_part(x: Array) -> Array:
    """`x` with 0 for each inf and nan."""
    xp = backend_of(x).xp
    return xp.where(xp.isfinite(x), x, 0)


def gradients(
    grad: Array, out: Array, weights: Array, inputs: Inputs, settings: Settings
) -> tuple[Array, Array, Array, Array]:
    """Those of the query, the key, the value and the scores."""
    query, key, value, bias, mask, kept, _ = inputs
    # The sum over keys of weight times gradient, taken over the channels, which are fewer.
    mean = (grad * out).sum(-1, keepdims=True)
    grad = grouped(grad, key)
    scores = dropped(ungrouped(grad @ value.mT, query), kept, settings.dropout)
    scores -= mean
    scores *= weights
    if _hides_keys(inputs, settings) and not (_is_surely_finite(key) and _is_surely_finite(scores)):
        # A key that is seen and is not finite has already made its row's weights nan.
        scores, key = backend_of(key).xp.where(weights == 0, 0, scores), finite_part(key)
    if settings.quiet:  # The row's maximum does not cancel here. Ties share its gradient.
        peaks = (weights == weights.max(-1, keepdims=True)).astype(weights.dtype)
        spare = 1 - total(weights, (3,), True)
        scores -= peaks * (mean * spare / peaks.sum(-1, keepdims=True))
    if mask is not None:
        scores *= ~mask
    if bias is not None:
        scores *= bias != -math.inf
    scale, by_key = _scale(query, settings), grouped(scores, key)
    for_query = ungrouped(product(by_key, key), query) * scale
    for_key = product(by_key.mT, grouped(query, key)) * scale
    for_value = product(grouped(dropped(weights, kept, settings.dropout), key).mT, grad)
    return for_query, for_key, for_value, scores


def dropped(weights: Array, kept: Array, dropout: float) -> Array:
    """`weights` with zeros outside `kept`, and the rest scaled up to make up for them."""
    if kept is None:
        return weights
    weights = weights * kept
    weights *= 1 / (1 - dropout) if dropout < 1 else 0.0
    return weights
