"""Attention as a function: its checks, and its use of a cache."""

import math
from collections.abc import Iterator
from typing import Any, cast

from burngen.backend.context import context
from burngen.backend.kernels.attention import LOWEST, Settings
from burngen.backend.lengths import equal
from burngen.backend.recording import current
from burngen.errors import ArgumentError, DTypeError, ShapeError
from burngen.nn.attention_cache import AttentionCache, contents, extended, standing_in
from burngen.nn.expect import expect, expect_backend, expect_mask
from burngen.tensor import Tensor, random, wrap
from burngen.tensor.checks import broadcasts_to, fixed
from burngen.tensor.dtypes import is_float
from burngen.tensor.ops import inputs, settings
from burngen.tensor.ops.attention import attend_heads, composed_weights
from burngen.tensor.public import public

# Burn's default `min_float` means "no weight", but a real score can be lower. So from there down,
# a masked key gets the lowest score that there is.
_EXCLUDED = -1e4


@public
def attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    *,
    mask: Tensor | None = None,
    causal: bool = False,
    cache: AttentionCache | None = None,
    dropout: float = 0.0,
    min_float: float = -1e4,
    quiet_softmax: bool = False,
    bias: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """`softmax(scale * query @ key.mT + bias) @ value`, on `[batch, n_heads, positions, d_k]`.

    This is MultiHeadAttention without its projections, for a layer of your own. Keys and values
    may have fewer heads than queries: each then serves a run of neighbouring query heads.

    Long inputs go in blocks: on NumPy past 2^18 scores a head and 2^22 in all, and on JAX past 2^22
    a head, unless a length is symbolic or the mesh has explicit axes. An export keeps a hidden
    key's nan out where one can come from a float input, a stored tensor, or arithmetic such as a
    division or a `log`. It does not foresee an overflow.

    Args:
        mask: Broadcasts to `[batch, n_heads, queries, keys]`. True means masked.
        cache: Is appended to. Without `key` and `value`, the queries attend to what it holds.
        dropout: Applies whenever it is not 0.
        bias: Floats that broadcast as `mask` does. A key whose bias is -inf counts as masked.
        scale: By default `1 / sqrt(d_k)`.

    See MultiHeadAttention for the rest.
    """
    place = "attention"
    batch, heads, queries, width = expect(place, "query", query, "batch", "heads", "queries", "d_k")
    if width == 0:
        raise ShapeError(f"{place}: expected a d_k of 1 or more, got a query of {query.shape}.")
    dropout = settings.number(place, "dropout", dropout, least=0, most=1)
    min_float = settings.number(place, "min_float", min_float)
    if context.recording is not None:
        fixed(place, "min_float", "it chooses how keys are hidden", min_float)
    quiet = settings.flag(place, "quiet_softmax", quiet_softmax)
    scale = None if scale is None else settings.number(place, "scale", scale)
    length, held = None, cache
    if key is None and value is None and cache is not None:
        mask_width(place, cache, 0)
        if context.recording is None:
            key, value, length = contents(place, cache, max(queries, 1) if causal else 1)
        else:
            key, value = standing_in(cache).contents()
        cache = None
    if key is None or value is None:
        raise ArgumentError(f"{place}: pass both key and value, or a cache that holds them.")
    _, kv_heads, keys, _ = expect(place, "key", key, batch, "heads", "keys", width)
    expect(place, "value", value, batch, kv_heads, keys, "d_v")
    if kv_heads != heads and (kv_heads == 0 or heads % kv_heads):
        raise ShapeError(
            f"{place}: expected a key whose heads divide the query's {heads}, got {key.shape}."
        )
    scores = (batch, heads, queries, mask_width(place, held, keys, mask, bias))
    if mask is not None:
        expect_mask(place, "mask", mask, query, "...")
        _expect_pairs(place, "mask", mask, scores)
    if bias is not None:
        expect_bias(place, bias, query, scores)
    if held is not None and cache is None:  # The keys came from the cache.
        bias, mask = _for_slots(place, keys, bias, mask)
    options = {"dropout": dropout, "min_float": min_float, "quiet": quiet, "scale": scale}
    return attend_and_cache(place, query, key, value, bias, mask, causal, cache, options, length)


@public
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`attention` with PyTorch's conventions, on `[batch, heads, positions, d_k]` or without heads.

    A mask of bools is true where a key takes part, and one of floats is added to the scores.
    `is_causal` lines the first query up with the first key. A query without any key gives 0.
    """
    if getattr(query, "ndim", 4) == 3:
        mask = attn_mask[:, None] if attn_mask is not None and attn_mask.ndim == 3 else attn_mask
        query, key, value = query[:, None], key[:, None], value[:, None]
        out = scaled_dot_product_attention(query, key, value, mask, dropout_p, is_causal, scale)
        return out[:, 0]
    place = "scaled_dot_product_attention"
    queries = expect(place, "query", query, "batch", "heads", "queries", "d_k")[2]
    keys = expect(place, "key", key, "batch", "heads", "keys", "d_k")[2]
    if attn_mask is None and (not is_causal or equal(queries, keys)):
        return attention(query, key, value, causal=is_causal, dropout=dropout_p, scale=scale)
    bias = attn_mask if attn_mask is not None and is_float(attn_mask.dtype) else None
    seen = attn_mask if bias is None else bias > -math.inf
    if is_causal or seen is None:
        rows, columns = (Tensor.arange(count, device=query.device) for count in (queries, keys))
        seen = rows[:, None] >= columns if seen is None else seen & (rows[:, None] >= columns)
    out = attention(query, key, value, mask=~seen, bias=bias, dropout=dropout_p, scale=scale)
    return out * seen.any(-1, keepdims=True)


def _expect_pairs(place: str, name: str, x: Tensor, scores: tuple[int, ...]) -> None:
    if not broadcasts_to(x.shape, scores):
        raise ShapeError(
            f"{place}: expected a {name} that broadcasts to {scores}, got shape {x.shape}."
        )


def expect_bias(place: str, bias: Tensor, query: Tensor, scores: tuple[int, ...]) -> None:
    expect(place, "bias", bias, "...")
    expect_backend(place, "bias", bias, query)
    if not is_float(bias.dtype):
        raise DTypeError(
            f"{place}: expected a bias of floats, got {bias.dtype}. To hide keys, pass a mask."
        )
    _expect_pairs(place, "bias", bias, scores)


def mask_width(place: str, cache: AttentionCache | None, keys: int, *masks: object) -> int:
    """How many keys a mask covers. An exported cache has no capacity, so the `masks` decide."""
    if cache is None:
        return keys
    if not isinstance(cache, AttentionCache):
        raise ArgumentError(
            f"{place}: cache must be an AttentionCache, got {type(cache).__name__}."
        )
    if context.recording is None:
        return cache.capacity
    widths = [x.shape[-1] for x in masks if isinstance(x, Tensor) and x.ndim]
    return next((width for width in widths if not equal(width, 1)), 1)


def _for_slots(place: str, slots: int, *masks: Tensor | None) -> Iterator[Tensor | None]:
    """Each mask without its columns for the slots that a cache has left off."""
    for x in masks:
        if x is None or not x.ndim or equal(x.shape[-1], 1) or equal(x.shape[-1], slots):
            yield x
        elif x.shape[-1] < slots:
            raise ShapeError(
                f"{place}: a mask or a bias has fewer columns than the cache has keys."
            )
        else:
            yield _filled(x, slots)


def _filled(x: Tensor, slots: int) -> Tensor:
    if context.recording is None:
        return x[..., :slots]
    cut = current().call("filled_slots", {"x": x}, lambda: x.narrow(-1, 0, slots))
    return cast(Tensor, cut)


def attend_and_cache(
    place: str,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    causal: bool,
    cache: AttentionCache | None,
    options: dict[str, Any],
    length: Tensor | None = None,
) -> Tensor:
    """Attend to the first `length` keys, or else append them all to `cache` and attend to that."""
    _check(place, query, key, causal, options)
    if cache is not None and context.recording is not None:
        key, value = standing_in(cache).extended(place, key, value)
        (bias, mask), cache = _for_slots(place, key.shape[2], bias, mask), None
    elif cache is not None:
        key, value, position = extended(place, cache, key, value)
        # Only a cache that keeps all its slots has empty ones to hide.
        length = position if key.shape[2] == cache.capacity else None
        if bias is not None or mask is not None:
            bias, mask = _for_slots(place, key.shape[2], bias, mask)
    slots, kept = key.shape[2], None
    if dropout := options["dropout"]:
        kept = wrap(random.bernoulli(1 - dropout, (*query.shape[:3], slots), query.device))
    out = attend_heads(query, key, value, bias, mask, kept, length, causal=causal, **options)
    if cache is not None:
        cache.keys, cache.values, cache.position = key, value, position
    return out


def weigh(
    place: str,
    query: Tensor,
    key: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    causal: bool,
    options: dict[str, Any],
) -> Tensor:
    """The weights with which `attend_and_cache` mixes the values, before dropout."""
    _check(place, query, key, causal, options)
    weights = composed_weights(query, key, bias, mask, None, Settings(causal, **options))
    return weights.astype(query.dtype)


def _check(place: str, query: Tensor, key: Tensor, causal: bool, options: dict[str, Any]) -> None:
    """Check the number of keys and the `options`, and settle the `min_float` among those."""
    queries, keys = query.shape[2], key.shape[2]
    if settings.flag(place, "causal", causal) and keys < queries:
        raise ShapeError(
            f"{place}: expected {queries} or more keys for {queries} queries, got {keys}."
        )
    if keys < 1:
        raise ShapeError(f"{place}: expected 1 or more keys for {queries} queries, got {keys}.")
    inputs.check_settings_fit(query, options["scale"] or 0)
    if options["min_float"] <= _EXCLUDED:
        options["min_float"] = LOWEST
