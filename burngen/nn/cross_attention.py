"""Attention from one sequence to another, of any width."""

import math

from burngen.backend import DeviceLike
from burngen.backend.recording import exported
from burngen.derive import module, typed
from burngen.errors import ArgumentError
from burngen.nn import init
from burngen.nn.attend import attention
from burngen.nn.attention import check_projected, split_heads
from burngen.nn.dropout import Dropout
from burngen.nn.expect import expect, expect_mask
from burngen.nn.linear import Linear
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import settings


@module
class CrossAttention(typed.CrossAttention):
    """Attention from `[batch, queries, d_model]` to a context `[batch, keys, d_context]`.

    The queries have `n_heads` heads of width `d_head`, and the keys and values `n_heads_kv`. As in
    Burn, each projection starts uniform within ±sqrt(3 / (d_head * its input's width)).
    `min_float` and `quiet_softmax` are as in MultiHeadAttention.
    """

    query: Linear
    key: Linear
    value: Linear
    output: Linear
    dropout: Dropout
    n_heads: int
    n_heads_kv: int
    d_head: int
    scale: float
    min_float: float
    quiet_softmax: bool

    _unstated = ("n_heads_kv", "d_head")  # They follow from the shapes and the heads.

    def __init__(
        self,
        d_model: int,
        d_context: int,
        n_heads: int,
        n_heads_kv: int,
        d_head: int,
        dropout: float = 0.1,
        min_float: float = -1e4,
        quiet_softmax: bool = False,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = "CrossAttention"
        d_model = settings.count(place, "d_model", d_model)
        d_context = settings.count(place, "d_context", d_context)
        self.n_heads = settings.count(place, "n_heads", n_heads)
        self.n_heads_kv = settings.divisor(place, "n_heads_kv", n_heads_kv, "n_heads", n_heads)
        self.d_head = settings.count(place, "d_head", d_head)
        self.scale = 1 / math.sqrt(self.d_head)
        self.dropout = Dropout(settings.number(place, "dropout", dropout, least=0, most=1))
        self.min_float = settings.number(place, "min_float", min_float)
        self.quiet_softmax = settings.flag(place, "quiet_softmax", quiet_softmax)
        inner, from_context = n_heads * d_head, (d_context, n_heads_kv * d_head)
        start = init.KaimingUniform(self.scale)
        self.query, self.key, self.value, self.output = (
            Linear(*sizes, initializer=start, dtype=dtype, device=device)
            for sizes in ((d_model, inner), from_context, from_context, (inner, d_model))
        )

    def forward(
        self,
        query: Tensor,
        context: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        projected: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """`mask` is `[batch, keys]`, true for the keys to mask.

        `projected`, from `project`, takes the place of `context`.
        """
        place = "CrossAttention"
        batch, queries, _ = expect(place, "query", query, "batch", "queries", "d_model")
        if context is not None and projected is None:
            expect(place, "context", context, batch, "keys", "d_context")
            key, value = self.project(context)
        elif context is None and projected is not None:
            key, value = check_projected(place, projected, batch, self.n_heads_kv, self.d_head)
        else:
            raise ArgumentError(f"{place}: pass either context or projected.")
        if mask is not None:
            expect_mask(place, "mask", mask, query, batch, key.shape[2])
        heads = attention(
            split_heads(self.query(query), self.n_heads, self.d_head),
            key,
            value,
            mask=None if mask is None else mask[:, None, None],
            dropout=self.dropout.prob if self.dropout.training else 0.0,
            min_float=self.min_float,
            quiet_softmax=self.quiet_softmax,
            scale=self.scale,
        )
        return self.output(heads.swapaxes(1, 2).reshape(batch, queries, self.n_heads * self.d_head))

    @exported
    def project(self, context: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values of `context`. A decoder computes them once, for all its steps."""
        expect("CrossAttention", "context", context, "batch", "keys", "d_context")
        return (
            split_heads(self.key(context), self.n_heads_kv, self.d_head),
            split_heads(self.value(context), self.n_heads_kv, self.d_head),
        )
