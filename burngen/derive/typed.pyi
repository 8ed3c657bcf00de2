# Generated from burngen/nn. Do not edit: run `make generate`.
from typing import Generic, TypeVar

from burngen import runtime as _bg
from burngen.base import Module

_R = TypeVar("_R", bound=_bg.Record)

class _Typed(Module, Generic[_R]):
    def into_record(self) -> _R: ...
    def load_record(self, record: _R) -> _bg.Self: ...

class PRelu(_Typed[PRelu.Record]):
    class Record(_bg.TypedRecord):
        alpha: _bg.Child[_bg.ParamRecord]
        alpha_value: _bg.Constant

class SwiGlu(_Typed[SwiGlu.Record]):
    class Record(_bg.TypedRecord):
        linear_inner: _bg.Child[Linear.Record]
        linear_outer: _bg.Child[Linear.Record]

class MultiHeadAttention(_Typed[MultiHeadAttention.Record]):
    class Record(_bg.TypedRecord):
        query: _bg.Child[Linear.Record]
        key: _bg.Child[Linear.Record]
        value: _bg.Child[Linear.Record]
        output: _bg.Child[Linear.Record]
        dropout: _bg.Child[Module.Record]
        activation: _bg.Child[Module.Record]
        d_model: _bg.Constant
        n_heads: _bg.Constant
        d_k: _bg.Constant
        min_float: _bg.Constant
        quiet_softmax: _bg.Constant
        n_heads_kv: _bg.Constant
        kdim: _bg.Constant
        vdim: _bg.Constant
        score_scale: _bg.Constant

class AttentionCache(_Typed[AttentionCache.Record]):
    class Record(_bg.TypedRecord):
        keys: _bg.BareTensor[None]
        values: _bg.BareTensor[None]
        position: _bg.BareTensor[None]
        capacity: _bg.Constant

class Conv1d(_Typed[Conv1d.Record]):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.MutableConstant

class Conv2d(_Typed[Conv2d.Record]):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.MutableConstant

class Conv3d(_Typed[Conv3d.Record]):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.MutableConstant

class ConvTranspose1d(_Typed[ConvTranspose1d.Record]):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.Constant
        padding_out: _bg.Constant
        channels: _bg.Constant

class ConvTranspose2d(_Typed[ConvTranspose2d.Record]):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.Constant
        padding_out: _bg.Constant
        channels: _bg.Constant

class ConvTranspose3d(_Typed[ConvTranspose3d.Record]):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.Constant
        padding_out: _bg.Constant
        channels: _bg.Constant

class CrossAttention(_Typed[CrossAttention.Record]):
    class Record(_bg.TypedRecord):
        query: _bg.Child[Linear.Record]
        key: _bg.Child[Linear.Record]
        value: _bg.Child[Linear.Record]
        output: _bg.Child[Linear.Record]
        dropout: _bg.Child[Module.Record]
        n_heads: _bg.Constant
        n_heads_kv: _bg.Constant
        d_head: _bg.Constant
        scale: _bg.Constant
        min_float: _bg.Constant
        quiet_softmax: _bg.Constant

class Embedding(_Typed[Embedding.Record]):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        padding_idx: _bg.Constant

class PositionWiseFeedForward(_Typed[PositionWiseFeedForward.Record]):
    class Record(_bg.TypedRecord):
        linear_inner: _bg.Child[Linear.Record]
        linear_outer: _bg.Child[Linear.Record]
        dropout: _bg.Child[Module.Record]
        gelu: _bg.Nested

class Linear(_Typed[Linear.Record]):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]

class LoraAdapter(_Typed[LoraAdapter.Record]):
    class Record(_bg.TypedRecord):
        a: _bg.Child[_bg.ParamRecord]
        b: _bg.Child[_bg.ParamRecord]
        scale: _bg.Constant

class LayerNorm(_Typed[LayerNorm.Record]):
    class Record(_bg.TypedRecord):
        gamma: _bg.Child[_bg.ParamRecord]
        beta: _bg.OptionalChild[_bg.ParamRecord]
        epsilon: _bg.Constant

class RmsNorm(_Typed[RmsNorm.Record]):
    class Record(_bg.TypedRecord):
        gamma: _bg.Child[_bg.ParamRecord]
        epsilon: _bg.Constant

class GroupNorm(_Typed[GroupNorm.Record]):
    class Record(_bg.TypedRecord):
        gamma: _bg.OptionalChild[_bg.ParamRecord]
        beta: _bg.OptionalChild[_bg.ParamRecord]
        num_groups: _bg.Constant
        num_channels: _bg.Constant
        epsilon: _bg.Constant
        affine: _bg.Constant

class InstanceNorm(_Typed[InstanceNorm.Record]):
    class Record(_bg.TypedRecord):
        gamma: _bg.OptionalChild[_bg.ParamRecord]
        beta: _bg.OptionalChild[_bg.ParamRecord]
        num_channels: _bg.Constant
        epsilon: _bg.Constant
        affine: _bg.Constant

class BatchNorm(_Typed[BatchNorm.Record]):
    class Record(_bg.TypedRecord):
        gamma: _bg.Child[_bg.ParamRecord]
        beta: _bg.Child[_bg.ParamRecord]
        running_mean: _bg.Child[_bg.ParamRecord]
        running_var: _bg.Child[_bg.ParamRecord]
        momentum: _bg.Constant
        epsilon: _bg.Constant

class PositionalEncoding(_Typed[PositionalEncoding.Record]):
    class Record(_bg.TypedRecord):
        sinusoids: _bg.BareTensor[None]
        max_sequence_size: _bg.Constant
        max_timescale: _bg.Constant

class RotaryEncoding(_Typed[RotaryEncoding.Record]):
    class Record(_bg.TypedRecord):
        freq_complex: _bg.BareTensor[None]
        theta: _bg.Constant
        start_offset: _bg.Constant
        halves: _bg.Constant

class GateController(_Typed[GateController.Record]):
    class Record(_bg.TypedRecord):
        input_transform: _bg.Child[Linear.Record]
        hidden_transform: _bg.Child[Linear.Record]

class LstmState(_Typed[LstmState.Record]):
    class Record(_bg.TypedRecord):
        cell: _bg.BareTensor[None]
        hidden: _bg.BareTensor[None]

class Lstm(_Typed[Lstm.Record]):
    class Record(_bg.TypedRecord):
        input_gate: _bg.Child[GateController.Record]
        forget_gate: _bg.Child[GateController.Record]
        output_gate: _bg.Child[GateController.Record]
        cell_gate: _bg.Child[GateController.Record]
        d_hidden: _bg.Constant

class BiLstm(_Typed[BiLstm.Record]):
    class Record(_bg.TypedRecord):
        forward: _bg.Child[Lstm.Record]
        reverse: _bg.Child[Lstm.Record]
        d_hidden: _bg.Constant

class Gru(_Typed[Gru.Record]):
    class Record(_bg.TypedRecord):
        update_gate: _bg.Child[GateController.Record]
        reset_gate: _bg.Child[GateController.Record]
        new_gate: _bg.Child[GateController.Record]
        d_hidden: _bg.Constant
        reset_after: _bg.Constant

class BiGru(_Typed[BiGru.Record]):
    class Record(_bg.TypedRecord):
        forward: _bg.Child[Gru.Record]
        reverse: _bg.Child[Gru.Record]
        d_hidden: _bg.Constant
        batch_first: _bg.Constant

class Rnn(_Typed[Rnn.Record]):
    class Record(_bg.TypedRecord):
        gate: _bg.Child[GateController.Record]
        d_hidden: _bg.Constant
        batch_first: _bg.Constant
        reverse: _bg.Constant
        clip: _bg.Constant
        hidden_activation: _bg.Child[Module.Record | Module.Record]

class BiRnn(_Typed[BiRnn.Record]):
    class Record(_bg.TypedRecord):
        forward: _bg.Child[Rnn.Record]
        reverse: _bg.Child[Rnn.Record]
        d_hidden: _bg.Constant
        batch_first: _bg.Constant

class Sequential(_Typed[Sequential.Record]):
    class Record(_bg.TypedRecord):
        layers: _bg.Nested

class TransformerEncoderLayer(_Typed[TransformerEncoderLayer.Record]):
    class Record(_bg.TypedRecord):
        mha: _bg.Child[MultiHeadAttention.Record]
        pwff: _bg.Child[PositionWiseFeedForward.Record]
        norm_1: _bg.Child[LayerNorm.Record]
        norm_2: _bg.Child[LayerNorm.Record]
        dropout: _bg.Child[Module.Record]
        norm_first: _bg.Constant

class TransformerEncoder(_Typed[TransformerEncoder.Record]):
    class Record(_bg.TypedRecord):
        layers: _bg.ChildList[TransformerEncoderLayer.Record]
        d_model: _bg.Constant
        d_ff: _bg.Constant
        n_heads: _bg.Constant
        n_layers: _bg.Constant
        dropout: _bg.Constant
        norm_first: _bg.Constant
        quiet_softmax: _bg.Constant

class TransformerDecoderLayer(_Typed[TransformerDecoderLayer.Record]):
    class Record(_bg.TypedRecord):
        cross_attn: _bg.Child[MultiHeadAttention.Record]
        self_attn: _bg.Child[MultiHeadAttention.Record]
        pwff: _bg.Child[PositionWiseFeedForward.Record]
        norm_1: _bg.Child[LayerNorm.Record]
        norm_2: _bg.Child[LayerNorm.Record]
        norm_3: _bg.Child[LayerNorm.Record]
        dropout: _bg.Child[Module.Record]
        norm_first: _bg.Constant

class TransformerDecoder(_Typed[TransformerDecoder.Record]):
    class Record(_bg.TypedRecord):
        layers: _bg.ChildList[TransformerDecoderLayer.Record]
        d_model: _bg.Constant
        d_ff: _bg.Constant
        n_heads: _bg.Constant
        n_layers: _bg.Constant
        dropout: _bg.Constant
        norm_first: _bg.Constant
        quiet_softmax: _bg.Constant
