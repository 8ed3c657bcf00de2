"""Multi-head attention."""

from typing import Any

from burngen.backend import DeviceLike
from burngen.backend.recording import exported
from burngen.core import TorchName, field
from burngen.derive import module, typed
from burngen.errors import ArgumentError
from burngen.nn import init
from burngen.nn.activation import Gelu
from burngen.nn.attend import attend_and_cache, expect_bias, mask_width, weigh
from burngen.nn.attend import attention as attention  # Pickles name it by this file.
from burngen.nn.attention_cache import AttentionCache
from burngen.nn.dropout import Dropout
from burngen.nn.expect import expect, expect_mask
from burngen.nn.linear import Linear
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import settings


def split_heads(x: Tensor, heads: int, width: int) -> Tensor:
    """From `[batch, length, heads * width]` to `[batch, heads, length, width]`."""
    return x.reshape(*x.shape[:2], heads, width).swapaxes(1, 2)


def check_projected(
    place: str, projected: tuple[Tensor, Tensor], batch: int, heads: int, width: int
) -> tuple[Tensor, Tensor]:
    """The pair that a layer's `project` gave."""
    if not isinstance(projected, tuple | list) or len(projected) != 2:
        raise ArgumentError(
            f"{place}: projected must be the pair that project() returns, got "
            f"{type(projected).__name__}."
        )
    keys, values = projected
    shape = expect(place, "projected keys", keys, batch, heads, "keys", width)
    expect(place, "projected values", values, *shape)
    return keys, values


@module
class MultiHeadAttention(typed.MultiHeadAttention):
    """`output(softmax(q @ k.mT / sqrt(d_k)) @ v)` in each head, on `[batch, length, d_model]`.

    q, k and v are the inputs through `query`, `key` and `value`. All four start as Linear does.

    A masked key gets no weight, unless its whole row is masked: that row weighs its keys equally.
    A `min_float` above the default becomes the masked keys' score instead. As in Burn,
    `quiet_softmax` adds 1 to the denominator after the row's maximum is subtracted.
    Dropout acts on the weights, as in the paper and PyTorch, where Burn drops scores. The field
    `activation` plays no part: Burn's records have it.

    Burn lacks the remaining settings. `n_heads_kv` gives the keys and values fewer heads, and the
    cache with them. `kdim` and `vdim` are the widths of the inputs `key` and `value`, if not
    `d_model`. `scale` replaces `1 / sqrt(d_k)`.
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
    n_heads_kv: int | None = field(default=None, kw_only=True, burn=False)
    kdim: int | None = field(default=None, kw_only=True, burn=False)
    vdim: int | None = field(default=None, kw_only=True, burn=False)
    # Not `scale`, which subclasses written before this setting may use for a field of their own.
    score_scale: float | None = field(default=None, kw_only=True, burn=False)

    # The activation is there only for Burn's records, and the rest follows from shapes and heads.
    _unstated = ("activation", "d_model", "d_k", "n_heads_kv", "kdim", "vdim")

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        dropout: float = 0.1,
        min_float: float = -1e4,
        quiet_softmax: bool = False,
        *,
        bias: bool = True,
        n_heads_kv: int | None = None,
        kdim: int | None = None,
        vdim: int | None = None,
        scale: float | None = None,
        initializer: init.Initializer = init.DEFAULT,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = "MultiHeadAttention"
        self.d_model = settings.count(place, "d_model", d_model)
        self.n_heads = settings.divisor(place, "n_heads", n_heads, "d_model", self.d_model)
        self.d_k = self.d_model // self.n_heads
        self.dropout = Dropout(settings.number(place, "dropout", dropout, least=0, most=1))
        self.activation = Gelu()
        self.min_float = settings.number(place, "min_float", min_float)
        self.quiet_softmax = settings.flag(place, "quiet_softmax", quiet_softmax)
        if n_heads_kv is not None:
            n_heads_kv = settings.divisor(place, "n_heads_kv", n_heads_kv, "n_heads", n_heads)
        self.n_heads_kv = n_heads_kv
        self.kdim = None if kdim is None else settings.count(place, "kdim", kdim)
        self.vdim = None if vdim is None else settings.count(place, "vdim", vdim)
        self.score_scale = None if scale is None else settings.number(place, "scale", scale)
        square, d_kv = (d_model, d_model), (n_heads_kv or n_heads) * self.d_k
        self.query, self.key, self.value, self.output = (
            Linear(*sizes, bias, initializer=initializer, dtype=dtype, device=device)
            for sizes in (square, (kdim or d_model, d_kv), (vdim or d_model, d_kv), square)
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
        bias: Tensor | None = None,
        projected: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """Attend from `query` to `key` (by default `query`) and `value` (by default `key`).

        Args:
            mask_pad: `[batch, keys]`, true for the keys to mask.
            mask_attn: `[batch, queries, keys]` or `[queries, keys]`, true for the pairs to mask.
            causal: No query sees a later key, even in a fully masked row. The last query lines up
                with the last key.
            cache: From `new_cache`. The keys and values are appended to it, and the queries attend
                to all that it holds. Masks then have one column for each of its `capacity` slots.
            bias: Added to the scores. It broadcasts to `[batch, n_heads, queries, keys]`.
            projected: From `project`, in place of `key` and `value`.
        """
        place, kv_heads = "MultiHeadAttention", self.n_heads_kv or self.n_heads
        batch, queries, _ = expect(place, "query", query, "batch", "queries", self.d_model)
        heads = split_heads(self.query(query), self.n_heads, self.d_k)
        if projected is None:
            key = query if key is None else key
            expect(place, "key", key, batch, "keys", self.kdim or self.d_model)
            # Not self.project, since a subclass may have a field of that name.
            key, value = MultiHeadAttention.project(self, key, value)
        elif key is None and value is None:
            key, value = check_projected(place, projected, batch, kv_heads, self.d_k)
        else:
            raise ArgumentError(f"{place}: projected replaces key and value. Leave them out.")
        width = mask_width(place, cache, key.shape[2], mask_pad, mask_attn, bias)
        mask = _merged((batch, self.n_heads, queries, width), query, mask_pad, mask_attn, bias)
        options = _options(self, self.dropout.prob if self.dropout.training else 0.0)
        heads = attend_and_cache(place, heads, key, value, bias, mask, causal, cache, options)
        return self.output(heads.swapaxes(1, 2).reshape(query.shape))

    @exported
    def attention_weights(
        self,
        query: Tensor,
        key: Tensor | None = None,
        *,
        mask_pad: Tensor | None = None,
        mask_attn: Tensor | None = None,
        causal: bool = False,
        bias: Tensor | None = None,
    ) -> Tensor:
        """The softmax that `forward` takes, `[batch, n_heads, queries, keys]`, without dropout."""
        place, key = "MultiHeadAttention", query if key is None else key
        batch, queries, _ = expect(place, "query", query, "batch", "queries", self.d_model)
        _, keys, _ = expect(place, "key", key, batch, "keys", self.kdim or self.d_model)
        mask = _merged((batch, self.n_heads, queries, keys), query, mask_pad, mask_attn, bias)
        query = split_heads(self.query(query), self.n_heads, self.d_k)
        key = split_heads(self.key(key), self.n_heads_kv or self.n_heads, self.d_k)
        return weigh(place, query, key, bias, mask, causal, _options(self, 0.0))

    @exported
    def project(self, key: Tensor, value: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The heads of `key` and `value` (by default `key`), to pass as `projected`.

        This caches cross-attention: a decoder projects its memory once, for all its steps.
        """
        place, heads = "MultiHeadAttention", self.n_heads_kv or self.n_heads
        value = key if value is None else value
        batch, keys, _ = expect(place, "key", key, "batch", "keys", self.kdim or self.d_model)
        expect(place, "value", value, batch, keys, self.vdim or self.d_model)
        return (
            split_heads(self.key(key), heads, self.d_k),
            split_heads(self.value(value), heads, self.d_k),
        )

    def new_cache(self, batch: int, capacity: int) -> AttentionCache:
        """An empty cache for `batch` sequences of up to `capacity` positions."""
        _, like = self.key.named_params()[0]  # An adapter may have replaced the Linear.
        heads = self.n_heads_kv or self.n_heads
        cache = AttentionCache(
            batch, heads, capacity, self.d_k, dtype=like.dtype, device=like.device
        )
        cache.follows_keys = True  # A wider input makes keys that are wider than the weights.
        return cache

    def _synonyms(self, setting: str) -> list[object]:
        return [None, self.d_k**-0.5] if setting == "score_scale" else []

    def __pytorch__(self) -> list[TorchName]:
        paths = "query.weight", "key.weight", "value.weight"
        weights = [TorchName("in_proj_weight", *paths, transpose=True)]
        if {self.kdim, self.vdim} - {None, self.d_model}:
            weights = [TorchName(f"{path[0]}_proj_weight", path, transpose=True) for path in paths]
        return [
            *weights,
            TorchName("in_proj_bias", "query.bias", "key.bias", "value.bias"),
            TorchName("out_proj", "output"),
        ]


def _merged(
    scores: tuple[int, int, int, int],
    query: Tensor,
    mask_pad: Tensor | None,
    mask_attn: Tensor | None,
    bias: Tensor | None,
) -> Tensor | None:
    """The two masks as one. They and the bias must suit scores of this shape."""
    place, (batch, _, queries, width), mask = "MultiHeadAttention", scores, None
    if mask_pad is not None:
        expect_mask(place, "mask_pad", mask_pad, query, batch, width)
        mask = mask_pad.reshape(batch, 1, 1, width)
    if mask_attn is not None:
        leading = () if getattr(mask_attn, "ndim", 3) == 2 else (batch,)
        expect_mask(place, "mask_attn", mask_attn, query, *leading, queries, width)
        pairs = mask_attn.unsqueeze(-3)
        mask = pairs if mask is None else mask | pairs
    if bias is not None:
        expect_bias(place, bias, query, scores)
    return mask


def _options(layer: MultiHeadAttention, dropout: float) -> dict[str, Any]:
    return {
        "dropout": dropout,
        "min_float": layer.min_float,
        "quiet": layer.quiet_softmax,
        "scale": layer.score_scale,
    }
