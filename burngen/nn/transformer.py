"""The transformer encoder. With `causal=True` it is also a decoder-only language model's stack."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from burngen.backend import DeviceLike
from burngen.base import Module
from burngen.core import TorchName
from burngen.derive import module, typed
from burngen.nn import init
from burngen.nn.attention import MultiHeadAttention
from burngen.nn.attention_cache import AttentionCache, one_for_each
from burngen.nn.dropout import Dropout
from burngen.nn.expect import expect
from burngen.nn.feed_forward import PositionWiseFeedForward
from burngen.nn.norm import LayerNorm
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import settings


class Block(Module):
    """The base of the encoder's and the decoder's layer, which name their attentions and norms."""

    _attentions: ClassVar[tuple[str, ...]]
    _norms: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        n_heads: int,
        dropout: float = 0.1,
        norm_first: bool = False,
        quiet_softmax: bool = False,
        *,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        epsilon: float = 1e-5,
        initializer: init.Initializer = init.DEFAULT,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        shared: dict[str, Any] = {"initializer": initializer, "dtype": dtype, "device": device}
        shared["bias"] = settings.flag(type(self).__name__, "bias", bias)
        sizes = d_model, n_heads, dropout
        for name in self._attentions:
            setattr(self, name, MultiHeadAttention(*sizes, quiet_softmax=quiet_softmax, **shared))
        self.pwff = PositionWiseFeedForward(d_model, d_ff, dropout, activation=activation, **shared)
        for name in self._norms:
            setattr(self, name, LayerNorm(d_model, epsilon, bias=bias, dtype=dtype, device=device))
        self.dropout = Dropout(dropout)
        self.norm_first = settings.flag(type(self).__name__, "norm_first", norm_first)


@module(init=False)
class TransformerEncoderLayer(Block, typed.TransformerEncoderLayer):
    """Self-attention, then a feed-forward block, on `[batch, length, d_model]`.

    By default `x = norm_1(x + mha(x))`, then `x = norm_2(x + pwff(x))`. With `norm_first` the
    norms swap, as in Burn: `x += mha(norm_2(x))`, then `x += pwff(norm_1(x))`. Files in PyTorch's
    layout account for that. Both branches end in dropout.

    The activation is the exact Gelu unless given (PyTorch's default is `nn.Relu()`), and `epsilon`
    is that of the norms. With `bias=False`, neither the linears nor the norms have biases.
    """

    mha: MultiHeadAttention
    pwff: PositionWiseFeedForward
    norm_1: LayerNorm
    norm_2: LayerNorm
    dropout: Dropout
    norm_first: bool

    _attentions = ("mha",)
    _norms = ("norm_1", "norm_2")

    def forward(
        self,
        x: Tensor,
        *,
        mask_pad: Tensor | None = None,
        mask_attn: Tensor | None = None,
        causal: bool = False,
        cache: AttentionCache | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """The options are those of MultiHeadAttention. A cache comes from `mha.new_cache`."""
        expect("TransformerEncoderLayer", "an input", x, "batch", "length", self.mha.d_model)
        source = self.norm_2(x) if self.norm_first else x
        attended = self.mha(
            source, mask_pad=mask_pad, mask_attn=mask_attn, causal=causal, cache=cache, bias=bias
        )
        x = x + self.dropout(attended)
        if self.norm_first:
            return x + self.dropout(self.pwff(self.norm_1(x)))
        x = self.norm_1(x)
        return self.norm_2(x + self.dropout(self.pwff(x)))

    def __pytorch__(self) -> list[TorchName]:
        first, second = ("norm_2", "norm_1") if self.norm_first else ("norm_1", "norm_2")
        return [
            TorchName("self_attn", "mha"),
            TorchName("linear1", "pwff.linear_inner"),
            TorchName("linear2", "pwff.linear_outer"),
            TorchName("norm1", first),
            TorchName("norm2", second),
        ]


@module
class Stack(Module):
    """The base of the encoder and the decoder: `n_layers` layers with the same settings."""

    layers: list[Any]
    d_model: int
    d_ff: int
    n_heads: int
    n_layers: int
    dropout: float
    norm_first: bool
    quiet_softmax: bool

    # These are copies of what the layers hold.
    _unstated = ("d_model", "d_ff", "n_heads", "n_layers", "dropout", "norm_first", "quiet_softmax")

    _layer_class: ClassVar[Callable[..., Module]]

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        n_heads: int,
        n_layers: int,
        dropout: float = 0.1,
        norm_first: bool = False,
        quiet_softmax: bool = False,
        *,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        epsilon: float = 1e-5,
        initializer: init.Initializer = init.DEFAULT,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = type(self).__name__
        self.d_model = settings.count(place, "d_model", d_model)
        self.d_ff = settings.count(place, "d_ff", d_ff)
        self.n_heads = settings.count(place, "n_heads", n_heads)
        self.n_layers = settings.count(place, "n_layers", n_layers)
        self.dropout = settings.number(place, "dropout", dropout, least=0, most=1)
        self.norm_first = settings.flag(place, "norm_first", norm_first)
        self.quiet_softmax = settings.flag(place, "quiet_softmax", quiet_softmax)
        sizes = d_model, d_ff, n_heads, dropout, norm_first, quiet_softmax
        shared: dict[str, Any] = {"initializer": initializer, "dtype": dtype, "device": device}
        shared["bias"] = settings.flag(place, "bias", bias)
        self.layers = [
            type(self)._layer_class(*sizes, activation=activation, epsilon=epsilon, **shared)
            for _ in range(n_layers)
        ]


@module(init=False)
class TransformerEncoder(Stack, typed.TransformerEncoder):
    """`n_layers` of TransformerEncoderLayer on `[batch, length, d_model]`, with no final norm."""

    layers: list[TransformerEncoderLayer]

    _layer_class = TransformerEncoderLayer

    def forward(
        self,
        x: Tensor,
        *,
        mask_pad: Tensor | None = None,
        mask_attn: Tensor | None = None,
        causal: bool = False,
        cache: Sequence[AttentionCache] | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """The options are those of MultiHeadAttention. A cache comes from `new_cache`."""
        expect("TransformerEncoder", "an input", x, "batch", "length", self.d_model)
        caches = one_for_each("TransformerEncoder", cache, len(self.layers))
        for layer, own in zip(self.layers, caches, strict=True):
            x = layer(
                x, mask_pad=mask_pad, mask_attn=mask_attn, causal=causal, cache=own, bias=bias
            )
        return x

    def new_cache(self, batch: int, capacity: int) -> list[AttentionCache]:
        """An empty cache for each layer, for `batch` sequences of up to `capacity` positions."""
        return [layer.mha.new_cache(batch, capacity) for layer in self.layers]
