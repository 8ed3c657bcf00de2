"""Layers, with the names, fields and weight layouts of Burn's."""

import typing as _typing

from burngen.nn import functional, init
from burngen.nn import on_demand as _on_demand

if _typing.TYPE_CHECKING:
    from burngen.nn.activation import (
        GLU,
        Elu,
        Gelu,
        HardSigmoid,
        HardSwish,
        Hardtanh,
        LeakyRelu,
        LogSoftmax,
        Mish,
        PRelu,
        Relu,
        Relu6,
        Selu,
        Sigmoid,
        Silu,
        Softmax,
        Softplus,
        SwiGlu,
        Tanh,
    )
    from burngen.nn.attention import MultiHeadAttention
    from burngen.nn.attention_cache import AttentionCache
    from burngen.nn.conv import (
        Conv1d,
        Conv2d,
        Conv3d,
        ConvTranspose1d,
        ConvTranspose2d,
        ConvTranspose3d,
    )
    from burngen.nn.cross_attention import CrossAttention
    from burngen.nn.dropout import Dropout
    from burngen.nn.embedding import Embedding
    from burngen.nn.feed_forward import PositionWiseFeedForward
    from burngen.nn.interpolate import Interpolate1d, Interpolate2d
    from burngen.nn.linear import Linear
    from burngen.nn.lora import apply_lora, merge_lora
    from burngen.nn.norm import (
        BatchNorm,
        GroupNorm,
        InstanceNorm,
        LayerNorm,
        LocalResponseNorm,
        RmsNorm,
    )
    from burngen.nn.patches import Fold4d, PixelShuffle, PixelUnshuffle, Unfold4d
    from burngen.nn.pool import (
        AdaptiveAvgPool1d,
        AdaptiveAvgPool2d,
        AvgPool1d,
        AvgPool2d,
        MaxPool1d,
        MaxPool2d,
    )
    from burngen.nn.positional import PositionalEncoding, RotaryEncoding
    from burngen.nn.recurrent import BiGru, BiLstm, BiRnn, GateController, Gru, Lstm, LstmState, Rnn
    from burngen.nn.sequential import Flatten, Identity, Sequential
    from burngen.nn.transformer import TransformerEncoder, TransformerEncoderLayer
    from burngen.nn.transformer_decoder import TransformerDecoder, TransformerDecoderLayer
else:
    _FILES = {
        "activation": "GLU Elu Gelu HardSigmoid HardSwish Hardtanh LeakyRelu LogSoftmax Mish "
        "PRelu Relu Relu6 Selu Sigmoid Silu Softmax Softplus SwiGlu Tanh",
        "attention": "MultiHeadAttention",
        "attention_cache": "AttentionCache",
        "conv": "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d",
        "cross_attention": "CrossAttention",
        "dropout": "Dropout",
        "embedding": "Embedding",
        "feed_forward": "PositionWiseFeedForward",
        "interpolate": "Interpolate1d Interpolate2d",
        "linear": "Linear",
        "lora": "apply_lora merge_lora",
        "norm": "BatchNorm GroupNorm InstanceNorm LayerNorm LocalResponseNorm RmsNorm",
        "patches": "Fold4d PixelShuffle PixelUnshuffle Unfold4d",
        "pool": "AdaptiveAvgPool1d AdaptiveAvgPool2d AvgPool1d AvgPool2d MaxPool1d MaxPool2d",
        "positional": "PositionalEncoding RotaryEncoding",
        "recurrent": "BiGru BiLstm BiRnn GateController Gru Lstm LstmState Rnn",
        "sequential": "Flatten Identity Sequential",
        "transformer": "TransformerEncoder TransformerEncoderLayer",
        "transformer_decoder": "TransformerDecoder TransformerDecoderLayer",
    }
    __getattr__ = _on_demand.serve(__name__, _FILES)

__all__ = [
    "GLU",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AttentionCache",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "BiGru",
    "BiLstm",
    "BiRnn",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "CrossAttention",
    "Dropout",
    "Elu",
    "Embedding",
    "Flatten",
    "Fold4d",
    "GateController",
    "Gelu",
    "GroupNorm",
    "Gru",
    "HardSigmoid",
    "HardSwish",
    "Hardtanh",
    "Identity",
    "InstanceNorm",
    "Interpolate1d",
    "Interpolate2d",
    "LayerNorm",
    "LeakyRelu",
    "Linear",
    "LocalResponseNorm",
    "LogSoftmax",
    "Lstm",
    "LstmState",
    "MaxPool1d",
    "MaxPool2d",
    "Mish",
    "MultiHeadAttention",
    "PRelu",
    "PixelShuffle",
    "PixelUnshuffle",
    "PositionWiseFeedForward",
    "PositionalEncoding",
    "Relu",
    "Relu6",
    "RmsNorm",
    "Rnn",
    "RotaryEncoding",
    "Selu",
    "Sequential",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softplus",
    "SwiGlu",
    "Tanh",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "Unfold4d",
    "apply_lora",
    "functional",
    "init",
    "merge_lora",
]
