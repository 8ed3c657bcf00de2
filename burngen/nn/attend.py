"""Attention as a function: its checks, and its use of a cache."""

from typing import Any

from burngen.backend.kernels.attention import LOWEST
from burngen.backend.recording import refuse_export
from burngen.errors import ArgumentError, DTypeError, ShapeError
from burngen.nn.attention_cache import AttentionCache, contents, extended
from burngen.nn.expect import expect, expect_backend, expect_mask
from burngen.tensor import Tensor, random, wrap
from burngen.tensor.checks import broadcasts_to
from burngen.tensor.dtypes import is_float
from burngen.tensor.ops import inputs, settings
from burngen.tensor.ops.attention import NO_CACHE, attend_heads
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
    quiet = settings.flag(place, "quiet_softmax", quiet_softmax)
    scale = None if scale is None else settings.number(place, "scale", scale)
    length, columns = None, None
    if key is None and value is None and cache is not None:
        columns = mask_width(place, cache, 0)
        key, value, length = contents(place, cache, max(queries, 1) if causal else 1)
        cache = None
    if key is None or value is None:
        raise ArgumentError(f"{place}: pass both key and value, or a cache that holds them.")
    _, kv_heads, keys, _ = expect(place, "key", key, batch, "heads", "keys", width)
    expect(place, "value", value, batch, kv_heads, keys, "d_v")
    if kv_heads != heads and (kv_heads == 0 or heads % kv_heads):
        raise ShapeError(
            f"{place}: expected a key whose heads divide the query's {heads}, got {key.shape}."
        )
    scores = (batch, heads, queries, columns or mask_width(place, cache, keys))
    if mask is not None:
        expect_mask(place, "mask", mask, query, "...")
        _expect_pairs(place, "mask", mask, scores)
    if bias is not None:
        expect_bias(place, bias, query, scores)
    options = {"dropout": dropout, "min_float": min_float, "quiet": quiet, "scale": scale}
    return attend_and_cache(place, query, key, value, bias, mask, causal, cache, options, length)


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


def mask_width(place: str, cache: AttentionCache | None, keys: int) -> int:
    """How many keys a mask covers."""
    if cache is None:
        return keys
    if not isinstance(cache, AttentionCache):
        raise ArgumentError(
            f"{place}: cache must be an AttentionCache, got {type(cache).__name__}."
        )
    refuse_export(NO_CACHE)
    return cache.capacity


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
    queries, keys = query.shape[2], key.shape[2]
    if keys < (least := max(queries, 1) if settings.flag(place, "causal", causal) else 1):
        raise ShapeError(
            f"{place}: expected {least} or more keys for {queries} queries, got {keys}."
        )
    inputs.check_settings_fit(query, options["scale"] or 0)
    if cache is not None:
        key, value, position = extended(place, cache, key, value)
        # Fewer slots than the capacity are the filled ones alone, with none to hide.
        length = position if key.shape[2] == cache.capacity else None
    slots, kept = key.shape[2], None
    if bias is not None and bias.shape[-1:] > (slots,):
        bias = bias[..., :slots]
    if mask is not None and mask.shape[-1:] > (slots,):
        mask = mask[..., :slots]
    if dropout := options["dropout"]:
        kept = wrap(random.bernoulli(1 - dropout, (*query.shape[:3], slots), query.device))
    if options["min_float"] <= _EXCLUDED:
        options["min_float"] = LOWEST
    out = attend_heads(query, key, value, bias, mask, kept, length, causal=causal, **options)
    if cache is not None:
        cache.keys, cache.values, cache.position = key, value, position
    return out
