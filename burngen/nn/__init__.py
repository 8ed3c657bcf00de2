"""Layers, with the names, fields and weight layouts of Burn's."""

from burngen.nn import functional, init
from burngen.nn.activation import (
    Elu,
    Gelu,
    HardSigmoid,
    HardSwish,
    LeakyRelu,
    LogSoftmax,
    PRelu,
    Relu,
    Sigmoid,
    Silu,
    Softmax,
    Softplus,
    SwiGlu,
    Tanh,
)
from burngen.nn.attention import MultiHeadAttention
from burngen.nn.attention_cache import AttentionCache
from burngen.nn.conv import Conv1d, Conv2d, ConvTranspose2d
from burngen.nn.dropout import Dropout
from burngen.nn.embedding import Embedding
from burngen.nn.feed_forward import PositionWiseFeedForward
from burngen.nn.linear import Linear
from burngen.nn.norm import BatchNorm, GroupNorm, LayerNorm, RmsNorm
from burngen.nn.pool import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d
from burngen.nn.positional import PositionalEncoding, RotaryEncoding
from burngen.nn.recurrent import BiLstm, GateController, Gru, Lstm, LstmState
from burngen.nn.sequential import Flatten, Identity, Sequential
from burngen.nn.transformer import TransformerEncoder, TransformerEncoderLayer

__all__ = [
    "AdaptiveAvgPool2d",
    "AttentionCache",
    "AvgPool2d",
    "BatchNorm",
    "BiLstm",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "Dropout",
    "Elu",
    "Embedding",
    "Flatten",
    "GateController",
    "Gelu",
    "GroupNorm",
    "Gru",
    "HardSigmoid",
    "HardSwish",
    "Identity",
    "LayerNorm",
    "LeakyRelu",
    "Linear",
    "LogSoftmax",
    "Lstm",
    "LstmState",
    "MaxPool2d",
    "MultiHeadAttention",
    "PRelu",
    "PositionWiseFeedForward",
    "PositionalEncoding",
    "Relu",
    "RmsNorm",
    "RotaryEncoding",
    "Sequential",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softplus",
    "SwiGlu",
    "Tanh",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "functional",
    "init",
]
