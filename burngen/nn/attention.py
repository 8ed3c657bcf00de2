"""Multi-head attention."""

from burngen.backend import DeviceLike
from burngen.core import Module, TorchName
from burngen.derive import module
from burngen.errors import ArgumentError, ShapeError
from burngen.nn import init
from burngen.nn.activation import Gelu
from burngen.nn.attention_cache import AttentionCache, extended
from burngen.nn.dropout import Dropout
from burngen.nn.expect import expect, expect_mask
from burngen.nn.linear import Linear
from burngen.tensor import Tensor, random, wrap
from burngen.tensor.checks import broadcasts_to
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import settings
from burngen.tensor.ops.attention import attend


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    mask: Tensor | None = None,
    causal: bool = False,
    cache: AttentionCache | None = None,
    dropout: float = 0.0,
    min_float: float = -1e4,
    quiet_softmax: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT / sqrt(d_k)) @ value`, on `[batch, n_heads, positions, d_k]`.

    This is MultiHeadAttention without its projections, for a layer of your own. `mask` broadcasts
    to `[batch, n_heads, queries, keys]`, and true means masked. `dropout` applies whenever it is
    not 0. See MultiHeadAttention for the rest.
    """
    place = "attention"
    batch, heads, queries, width = expect(place, "query", query, "batch", "heads", "queries", "d_k")
    keys = expect(place, "key", key, batch, heads, "keys", width)[2]
    expect(place, "value", value, batch, heads, keys, "d_v")
    if mask is not None:
        expect_mask(place, "mask", mask, query, "...")
        scores = (batch, heads, queries, _mask_width(place, cache, keys))
        if not broadcasts_to(mask.shape, scores):
            raise ShapeError(
                f"{place}: expected a mask that broadcasts to {scores}, got shape {mask.shape}."
            )
    dropout = settings.number(place, "dropout", dropout, least=0, most=1)
    min_float = settings.number(place, "min_float", min_float)
    quiet = settings.flag(place, "quiet_softmax", quiet_softmax)
    return _attention(place, query, key, value, mask, causal, cache, dropout, min_float, quiet)


def _mask_width(place: str, cache: AttentionCache | None, keys: int) -> int:
    """How many keys a mask covers."""
    if cache is None:
        return keys
    if not isinstance(cache, AttentionCache):
        raise ArgumentError(
            f"{place}: cache must be an AttentionCache, got {type(cache).__name__}."
        )
    return cache.capacity


def _attention(
    place: str,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    cache: AttentionCache | None,
    dropout: float,
    min_float: float,
    quiet: bool,
) -> Tensor:
    queries, keys = query.shape[2], key.shape[2]
    if keys < (least := max(queries, 1) if settings.flag(place, "causal", causal) else 1):
        raise ShapeError(
            f"{place}: expected {least} or more keys for {queries} queries, got {keys}."
        )
    width, length, kept = _mask_width(place, cache, keys), None, None
    if cache is not None:
        key, value, length = extended(place, cache, key, value)
    slots = key.shape[2]
    if mask is not None and mask.shape[-1:] > (slots,):
        mask = mask[..., :slots]
    if dropout:
        kept = wrap(random.bernoulli(1 - dropout, (*query.shape[:3], slots), query.device))
    # Fewer slots than the capacity are the filled ones alone, with none to hide.
    inputs = (query, key, value, mask, kept, length if slots == width else None)
    out = attend(*inputs, causal=causal, dropout=dropout, min_float=min_float, quiet=quiet)
    if cache is not None and length is not None:
        cache.keys, cache.values, cache.position = key, value, length
    return out


@module
class MultiHeadAttention(Module):
    """`output(softmax(q @ k.mT / sqrt(d_k)) @ v)` in each head, on `[batch, length, d_model]`.

    q, k and v are the inputs through `query`, `key` and `value`. All four start as Linear does.

    As in Burn, a masked score is replaced by `min_float`, so a fully masked row weighs its keys
    equally, and `quiet_softmax` adds 1 to the denominator after the row's maximum is subtracted.
    Dropout acts on the weights, as in the paper and PyTorch, where Burn drops scores. The field
    `activation` plays no part: Burn's records have it.
    """

    query: Linear
    key: Linear
    value: Linear
    output: Linear
    dropout: Dropout
    activation: Gelu
    d_model: int
    n_heads: int
    d_k: int
    min_float: float
    quiet_softmax: bool

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        dropout: float = 0.1,
        min_float: float = -1e4,
        quiet_softmax: bool = False,
        *,
        bias: bool = True,
        initializer: init.Initializer = init.DEFAULT,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = "MultiHeadAttention"
        self.d_model = settings.count(place, "d_model", d_model)
        self.n_heads = settings.count(place, "n_heads", n_heads)
        self.d_k, left_over = divmod(self.d_model, self.n_heads)
        if left_over:
            raise ArgumentError(
                f"{place}: n_heads must divide d_model, got {n_heads} and {d_model}."
            )
        self.dropout = Dropout(settings.number(place, "dropout", dropout, least=0, most=1))
        self.activation = Gelu()
        self.min_float = settings.number(place, "min_float", min_float)
        self.quiet_softmax = settings.flag(place, "quiet_softmax", quiet_softmax)
        self.query, self.key, self.value, self.output = (
            Linear(d_model, d_model, bias, initializer=initializer, dtype=dtype, device=device)
            for _ in range(4)
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        *,
        mask_pad: Tensor | None = None,
        mask_attn: Tensor | None = None,
        causal: bool = False,
        cache: AttentionCache | None = None,
    ) -> Tensor:
        """Attend from `query` to `key` (by default `query`) and `value` (by default `key`).

        Args:
            mask_pad: `[batch, keys]`, true for the keys to mask.
            mask_attn: `[batch, queries, keys]` or `[queries, keys]`, true for the pairs to mask.
            causal: No query sees a later key, even in a fully masked row. The last query lines up
                with the last key.
            cache: From `new_cache`. The keys and values are appended to it, and the queries attend
                to all that it holds. Masks then have one column for each of its `capacity` slots.
        """
        place = "MultiHeadAttention"
        key = query if key is None else key
        value = key if value is None else value
        batch, queries, _ = expect(place, "query", query, "batch", "queries", self.d_model)
        keys = expect(place, "key", key, batch, "keys", self.d_model)[1]
        expect(place, "value", value, batch, keys, self.d_model)
        width, mask = _mask_width(place, cache, keys), None
        if mask_pad is not None:
            expect_mask(place, "mask_pad", mask_pad, query, batch, width)
            mask = mask_pad.reshape(batch, 1, 1, width)
        if mask_attn is not None:
            leading = () if getattr(mask_attn, "ndim", 3) == 2 else (batch,)
            expect_mask(place, "mask_attn", mask_attn, query, *leading, queries, width)
            pairs = mask_attn.unsqueeze(-3)
            mask = pairs if mask is None else mask | pairs
        heads = _attention(
            place,
            self._split(self.query(query)),
            self._split(self.key(key)),
            self._split(self.value(value)),
            mask,
            causal,
            cache,
            self.dropout.prob if self.dropout.training else 0.0,
            self.min_float,
            self.quiet_softmax,
        )
        return self.output(heads.swapaxes(1, 2).reshape(query.shape))

    def new_cache(self, batch: int, capacity: int) -> AttentionCache:
        """An empty cache for `batch` sequences of up to `capacity` positions."""
        _, like = self.key.named_params()[0]  # An adapter may have replaced the Linear.
        return AttentionCache(
            batch, self.n_heads, capacity, self.d_k, dtype=like.dtype, device=like.device
        )

    def _split(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:2], self.n_heads, self.d_k).swapaxes(1, 2)

    def __pytorch__(self) -> list[TorchName]:
        return [
            TorchName(
                "in_proj_weight", "query.weight", "key.weight", "value.weight", transpose=True
            ),
            TorchName("in_proj_bias", "query.bias", "key.bias", "value.bias"),
            TorchName("out_proj", "output"),
        ]
