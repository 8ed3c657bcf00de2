"""The transformer decoder, which also attends to an encoder's output."""

from collections.abc import Sequence

from burngen.core import TorchName
from burngen.derive import module, typed
from burngen.errors import ArgumentError
from burngen.nn.attention import MultiHeadAttention
from burngen.nn.attention_cache import AttentionCache, one_for_each
from burngen.nn.dropout import Dropout
from burngen.nn.expect import expect
from burngen.nn.feed_forward import PositionWiseFeedForward
from burngen.nn.norm import LayerNorm
from burngen.nn.transformer import Block, Stack
from burngen.tensor import Tensor


@module(init=False)
class TransformerDecoderLayer(Block, typed.TransformerDecoderLayer):
    """Self-attention, attention to `memory`, then a feed-forward block, each added to its input.

    By default `norm_1`, `norm_2` and `norm_3` follow the three sums. With `norm_first`, as in Burn,
    `norm_3`, `norm_1` and `norm_2` start the three branches instead. Files in PyTorch's layout
    account for that. The other settings are those of TransformerEncoderLayer.
    """

    cross_attn: MultiHeadAttention
    self_attn: MultiHeadAttention
    pwff: PositionWiseFeedForward
    norm_1: LayerNorm
    norm_2: LayerNorm
    norm_3: LayerNorm
    dropout: Dropout
    norm_first: bool

    _attentions = ("cross_attn", "self_attn")
    _norms = ("norm_1", "norm_2", "norm_3")

    def forward(
        self,
        target: Tensor,
        memory: Tensor | None = None,
        *,
        target_mask_pad: Tensor | None = None,
        target_mask_attn: Tensor | None = None,
        memory_mask_pad: Tensor | None = None,
        memory_mask_attn: Tensor | None = None,
        causal: bool = False,
        cache: AttentionCache | None = None,
        projected: tuple[Tensor, Tensor] | None = None,
        target_bias: Tensor | None = None,
        memory_bias: Tensor | None = None,
    ) -> Tensor:
        """As TransformerDecoder, with `self_attn.new_cache` and `cross_attn.project`."""
        place, d_model = "TransformerDecoderLayer", self.self_attn.d_model
        batch, _, _ = expect(place, "target", target, "batch", "length", d_model)
        if (memory is None) == (projected is None):
            raise ArgumentError(f"{place}: pass either memory or projected.")
        if memory is not None:
            expect(place, "memory", memory, batch, "keys", self.cross_attn.kdim or d_model)
        first = self.norm_first
        attended = self.self_attn(
            self.norm_3(target) if first else target,
            mask_pad=target_mask_pad,
            mask_attn=target_mask_attn,
            causal=causal,
            cache=cache,
            bias=target_bias,
        )
        x = target + self.dropout(attended)
        normed = self.norm_1(x)
        attended = self.cross_attn(
            normed,
            memory,
            mask_pad=memory_mask_pad,
            mask_attn=memory_mask_attn,
            projected=projected,
            bias=memory_bias,
        )
        x = (x if first else normed) + self.dropout(attended)
        normed = self.norm_2(x)
        x = (x if first else normed) + self.dropout(self.pwff(normed))
        return x if first else self.norm_3(x)

    def __pytorch__(self) -> list[TorchName]:
        order = (3, 1, 2) if self.norm_first else (1, 2, 3)
        return [
            TorchName("multihead_attn", "cross_attn"),
            TorchName("linear1", "pwff.linear_inner"),
            TorchName("linear2", "pwff.linear_outer"),
            *(TorchName(f"norm{theirs}", f"norm_{ours}") for theirs, ours in enumerate(order, 1)),
        ]


@module(init=False)
class TransformerDecoder(Stack, typed.TransformerDecoder):
    """`n_layers` of TransformerDecoderLayer on `[batch, length, d_model]`, with no final norm."""

    layers: list[TransformerDecoderLayer]

    _layer_class = TransformerDecoderLayer

    def forward(
        self,
        target: Tensor,
        memory: Tensor | None = None,
        *,
        target_mask_pad: Tensor | None = None,
        target_mask_attn: Tensor | None = None,
        memory_mask_pad: Tensor | None = None,
        memory_mask_attn: Tensor | None = None,
        causal: bool = False,
        cache: Sequence[AttentionCache] | None = None,
        projected: Sequence[tuple[Tensor, Tensor]] | None = None,
        target_bias: Tensor | None = None,
        memory_bias: Tensor | None = None,
    ) -> Tensor:
        """Decode `target`, attending to `memory` `[batch, keys, d_model]`.

        The masks are those of MultiHeadAttention, for the target's keys and for the memory's. As in
        Burn and PyTorch, the target sees its own future unless you pass `causal=True`.

        Args:
            cache: From `new_cache`. It keeps the target's earlier positions.
            projected: From `project`, in place of `memory`, which each call would project again.
            target_bias: Added to the scores of self-attention, as PyTorch's float masks are.
            memory_bias: Added to the scores of the attention to `memory`.
        """
        place, count = "TransformerDecoder", len(self.layers)
        expect(place, "target", target, "batch", "length", self.d_model)
        caches = one_for_each(place, cache, count)
        if projected is not None and not (
            isinstance(projected, Sequence) and len(projected) == count
        ):
            raise ArgumentError(
                f"{place}: projected must be a list of {count} pairs, one for each layer. "
                "Make it with project(memory)."
            )
        for at, layer in enumerate(self.layers):
            target = layer(
                target,
                memory,
                target_mask_pad=target_mask_pad,
                target_mask_attn=target_mask_attn,
                memory_mask_pad=memory_mask_pad,
                memory_mask_attn=memory_mask_attn,
                causal=causal,
                cache=caches[at],
                projected=None if projected is None else projected[at],
                target_bias=target_bias,
                memory_bias=memory_bias,
            )
        return target

    def new_cache(self, batch: int, capacity: int) -> list[AttentionCache]:
        """An empty cache for each layer, for `batch` targets of up to `capacity` positions."""
        return [layer.self_attn.new_cache(batch, capacity) for layer in self.layers]

    def project(self, memory: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each layer's keys and values of `memory`, to compute once for all decoding steps."""
        return [layer.cross_attn.project(memory) for layer in self.layers]
