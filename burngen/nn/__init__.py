"""Layers, with the names, fields and weight layouts of Burn's."""

import typing as _typing

from burngen.nn import functional as functional
from burngen.nn import init as init
from burngen.nn import on_demand as _on_demand

# This is the one list of names. At run time, each import happens when its name is first used.
if _typing.TYPE_CHECKING:
    from burngen.nn.activation import GLU as GLU
    from burngen.nn.activation import Elu as Elu
    from burngen.nn.activation import Gelu as Gelu
    from burngen.nn.activation import HardSigmoid as HardSigmoid
    from burngen.nn.activation import HardSwish as HardSwish
    from burngen.nn.activation import Hardtanh as Hardtanh
    from burngen.nn.activation import LeakyRelu as LeakyRelu
    from burngen.nn.activation import LogSoftmax as LogSoftmax
    from burngen.nn.activation import Mish as Mish
    from burngen.nn.activation import PRelu as PRelu
    from burngen.nn.activation import Relu as Relu
    from burngen.nn.activation import Relu6 as Relu6
    from burngen.nn.activation import Selu as Selu
    from burngen.nn.activation import Sigmoid as Sigmoid
    from burngen.nn.activation import Silu as Silu
    from burngen.nn.activation import Softmax as Softmax
    from burngen.nn.activation import Softplus as Softplus
    from burngen.nn.activation import SwiGlu as SwiGlu
    from burngen.nn.activation import Tanh as Tanh
    from burngen.nn.attention import MultiHeadAttention as MultiHeadAttention
    from burngen.nn.attention_cache import AttentionCache as AttentionCache
    from burngen.nn.conv import Conv1d as Conv1d
    from burngen.nn.conv import Conv2d as Conv2d
    from burngen.nn.conv import Conv3d as Conv3d
    from burngen.nn.conv import ConvTranspose1d as ConvTranspose1d
    from burngen.nn.conv import ConvTranspose2d as ConvTranspose2d
    from burngen.nn.conv import ConvTranspose3d as ConvTranspose3d
    from burngen.nn.cross_attention import CrossAttention as CrossAttention
    from burngen.nn.dropout import Dropout as Dropout
    from burngen.nn.embedding import Embedding as Embedding
    from burngen.nn.feed_forward import PositionWiseFeedForward as PositionWiseFeedForward
    from burngen.nn.interpolate import Interpolate1d as Interpolate1d
    from burngen.nn.interpolate import Interpolate2d as Interpolate2d
    from burngen.nn.linear import Linear as Linear
    from burngen.nn.linear import TiedLinear as TiedLinear
    from burngen.nn.lora import apply_lora as apply_lora
    from burngen.nn.lora import merge_lora as merge_lora
    from burngen.nn.norm import BatchNorm as BatchNorm
    from burngen.nn.norm import GroupNorm as GroupNorm
    from burngen.nn.norm import InstanceNorm as InstanceNorm
    from burngen.nn.norm import LayerNorm as LayerNorm
    from burngen.nn.norm import LocalResponseNorm as LocalResponseNorm
    from burngen.nn.norm import RmsNorm as RmsNorm
    from burngen.nn.patches import Fold4d as Fold4d
    from burngen.nn.patches import PixelShuffle as PixelShuffle
    from burngen.nn.patches import PixelUnshuffle as PixelUnshuffle
    from burngen.nn.patches import Unfold4d as Unfold4d
    from burngen.nn.peft_loading import load_lora as load_lora
    from burngen.nn.peft_saving import save_lora as save_lora
    from burngen.nn.pool import AdaptiveAvgPool1d as AdaptiveAvgPool1d
    from burngen.nn.pool import AdaptiveAvgPool2d as AdaptiveAvgPool2d
    from burngen.nn.pool import AvgPool1d as AvgPool1d
    from burngen.nn.pool import AvgPool2d as AvgPool2d
    from burngen.nn.pool import MaxPool1d as MaxPool1d
    from burngen.nn.pool import MaxPool2d as MaxPool2d
    from burngen.nn.positional import PositionalEncoding as PositionalEncoding
    from burngen.nn.positional import RotaryEncoding as RotaryEncoding
    from burngen.nn.recurrent import BiGru as BiGru
    from burngen.nn.recurrent import BiLstm as BiLstm
    from burngen.nn.recurrent import BiRnn as BiRnn
    from burngen.nn.recurrent import GateController as GateController
    from burngen.nn.recurrent import Gru as Gru
    from burngen.nn.recurrent import Lstm as Lstm
    from burngen.nn.recurrent import LstmState as LstmState
    from burngen.nn.recurrent import RecurrentStack as RecurrentStack
    from burngen.nn.recurrent import Rnn as Rnn
    from burngen.nn.sequential import Flatten as Flatten
    from burngen.nn.sequential import Identity as Identity
    from burngen.nn.sequential import Sequential as Sequential
    from burngen.nn.transformer import TransformerEncoder as TransformerEncoder
    from burngen.nn.transformer import TransformerEncoderLayer as TransformerEncoderLayer
    from burngen.nn.transformer_decoder import TransformerDecoder as TransformerDecoder
    from burngen.nn.transformer_decoder import TransformerDecoderLayer as TransformerDecoderLayer
    from burngen.nn.weight_norm import WeightNorm as WeightNorm
else:
    __getattr__ = _on_demand.serve(__name__)
