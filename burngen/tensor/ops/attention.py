"""Scaled dot-product attention, and appending to its cache. The layers check the shapes."""

import math

from burngen.backend import Array, backend_of
from burngen.backend.kernels import sequences
from burngen.tensor.primitive import primitive


def _unseen(query: Array, key: Array, length: Array, causal: bool) -> Array:
    """Which keys each query cannot see: those from `length` on, and later ones if `causal`."""
    queries, keys = query.shape[2], key.shape[2]
    causal = causal and queries > 1
    if length is None and not causal:
        return None
    xp = backend_of(query).xp
    reach = xp.arange(keys)
    if causal:  # Each query before the last sees one key fewer.
        reach = reach + xp.arange(queries - 1, -1, -1).reshape(queries, 1)
    return reach >= (keys if length is None else length)


@primitive(promote="float", keep=[3, 4, 5], saves=True, name="attention")
def attend(
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    kept: Array,
    length: Array,
    *,
    causal: bool,
    dropout: float,
    min_float: float,
    quiet: bool,
) -> tuple[Array, Array]:
    """Attend over `[batch, heads, positions, channels]`, to the first `length` keys if given.

    Scores under `mask` become `min_float`. Weights outside `kept` are dropped.
    """
    scaled = query * (1 / math.sqrt(query.shape[3]))
    unseen = _unseen(query, key, length, causal)
    weights = sequences(query).attention_weights(scaled, key, mask, unseen, min_float, quiet)
    return _dropped(weights, kept, dropout) @ value, weights


@attend.vjp
def _attend_vjp(
    grad: Array,
    out: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    kept: Array,
    length: Array,
    *,
    causal: bool,
    dropout: float,
    min_float: float,
    quiet: bool,
    saved: Array,
) -> tuple[Array, ...]:
    weights = saved
    # The sum over keys of weight times gradient, taken over the channels, which are fewer.
    mean = (grad * out).sum(-1, keepdims=True)
    scores = _dropped(grad @ value.mT, kept, dropout)
    scores -= mean
    scores *= weights
    if quiet:  # The row's maximum does not cancel here. Ties share its gradient.
        peaks = (weights == weights.max(-1, keepdims=True)).astype(weights.dtype)
        spare = 1 - weights.sum(-1, keepdims=True)
        scores -= peaks * (mean * spare / peaks.sum(-1, keepdims=True))
    if mask is not None:
        scores *= ~mask
    scale = 1 / math.sqrt(query.shape[3])
    for_value = _dropped(weights, kept, dropout).mT @ grad
    return scores @ key * scale, scores.mT @ query * scale, for_value, None, None, None


def _dropped(weights: Array, kept: Array, dropout: float) -> Array:
    if kept is None:
        return weights
    weights = weights * kept
    weights *= 1 / (1 - dropout) if dropout < 1 else 0.0
    return weights


@primitive(name="attention")
def append(stored: Array, block: Array, position: Array, *, capacity: int) -> Array:
    """`stored` with `block` from slot `position` of axis 2 on. Later slots may be left off."""
    return sequences(stored).append(stored, block, position, capacity)


@append.vjp
def _append_vjp(
    grad: Array, out: Array, stored: Array, block: Array, position: Array, *, capacity: int
) -> tuple[Array, Array, None]:
    backend, slots = backend_of(grad), stored.shape[2]
    starts = [0, 0, position, 0]
    earlier = backend.write_slice(grad, starts, backend.xp.zeros_like(block))[:, :, :slots]
    for_stored = backend.write_slice(backend.xp.zeros_like(stored), [0, 0, 0, 0], earlier)
    return for_stored, backend.read_slice(grad, starts, block.shape), None
