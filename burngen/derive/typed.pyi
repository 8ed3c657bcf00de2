# Generated from burngen/nn. Do not edit: run `make generate`.
from burngen import runtime as _bg
from burngen.base import Module

class PRelu(Module):
    class Record(_bg.TypedRecord):
        alpha: _bg.Child[_bg.ParamRecord]
        alpha_value: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class SwiGlu(Module):
    class Record(_bg.TypedRecord):
        linear_inner: _bg.Child[Linear.Record]
        linear_outer: _bg.Child[Linear.Record]

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class MultiHeadAttention(Module):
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

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class AttentionCache(Module):
    class Record(_bg.TypedRecord):
        keys: _bg.BareTensor[None]
        values: _bg.BareTensor[None]
        position: _bg.BareTensor[None]
        capacity: _bg.Constant
        follows_keys: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class Conv1d(Module):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.MutableConstant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class Conv2d(Module):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.MutableConstant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class Conv3d(Module):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]
        stride: _bg.Constant
        kernel_size: _bg.Constant
        dilation: _bg.Constant
        groups: _bg.Constant
        padding: _bg.MutableConstant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class ConvTranspose1d(Module):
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

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class ConvTranspose2d(Module):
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

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class ConvTranspose3d(Module):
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

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class CrossAttention(Module):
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

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class Embedding(Module):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        padding_idx: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class PositionWiseFeedForward(Module):
    class Record(_bg.TypedRecord):
        linear_inner: _bg.Child[Linear.Record]
        linear_outer: _bg.Child[Linear.Record]
        dropout: _bg.Child[Module.Record]
        gelu: _bg.Nested

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class Linear(Module):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class TiedLinear(Module):
    class Record(_bg.TypedRecord):
        weight: _bg.Child[_bg.ParamRecord]
        bias: _bg.OptionalChild[_bg.ParamRecord]

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class LoraAdapter(Module):
    class Record(_bg.TypedRecord):
        a: _bg.Child[_bg.ParamRecord]
        b: _bg.Child[_bg.ParamRecord]
        scale: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class LayerNorm(Module):
    class Record(_bg.TypedRecord):
        gamma: _bg.Child[_bg.ParamRecord]
        beta: _bg.OptionalChild[_bg.ParamRecord]
        epsilon: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class RmsNorm(Module):
    class Record(_bg.TypedRecord):
        gamma: _bg.Child[_bg.ParamRecord]
        epsilon: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class GroupNorm(Module):
    class Record(_bg.TypedRecord):
        gamma: _bg.OptionalChild[_bg.ParamRecord]
        beta: _bg.OptionalChild[_bg.ParamRecord]
        num_groups: _bg.Constant
        num_channels: _bg.Constant
        epsilon: _bg.Constant
        affine: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class InstanceNorm(Module):
    class Record(_bg.TypedRecord):
        gamma: _bg.OptionalChild[_bg.ParamRecord]
        beta: _bg.OptionalChild[_bg.ParamRecord]
        num_channels: _bg.Constant
        epsilon: _bg.Constant
        affine: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class BatchNorm(Module):
    class Record(_bg.TypedRecord):
        gamma: _bg.Child[_bg.ParamRecord]
        beta: _bg.Child[_bg.ParamRecord]
        running_mean: _bg.Child[_bg.ParamRecord]
        running_var: _bg.Child[_bg.ParamRecord]
        momentum: _bg.Constant
        epsilon: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class PositionalEncoding(Module):
    class Record(_bg.TypedRecord):
        sinusoids: _bg.BareTensor[None]
        max_sequence_size: _bg.Constant
        max_timescale: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class RotaryEncoding(Module):
    class Record(_bg.TypedRecord):
        freq_complex: _bg.BareTensor[None]
        theta: _bg.Constant
        start_offset: _bg.Constant
        halves: _bg.Constant
        scaled_frequencies: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class GateController(Module):
    class Record(_bg.TypedRecord):
        input_transform: _bg.Child[Linear.Record]
        hidden_transform: _bg.Child[Linear.Record]

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class LstmState(Module):
    class Record(_bg.TypedRecord):
        cell: _bg.BareTensor[None]
        hidden: _bg.BareTensor[None]

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class Lstm(Module):
    class Record(_bg.TypedRecord):
        input_gate: _bg.Child[GateController.Record]
        forget_gate: _bg.Child[GateController.Record]
        output_gate: _bg.Child[GateController.Record]
        cell_gate: _bg.Child[GateController.Record]
        d_hidden: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class BiLstm(Module):
    class Record(_bg.TypedRecord):
        forward: _bg.Child[Lstm.Record]
        reverse: _bg.Child[Lstm.Record]
        d_hidden: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class Gru(Module):
    class Record(_bg.TypedRecord):
        update_gate: _bg.Child[GateController.Record]
        reset_gate: _bg.Child[GateController.Record]
        new_gate: _bg.Child[GateController.Record]
        d_hidden: _bg.Constant
        reset_after: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class BiGru(Module):
    class Record(_bg.TypedRecord):
        forward: _bg.Child[Gru.Record]
        reverse: _bg.Child[Gru.Record]
        d_hidden: _bg.Constant
        batch_first: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class Rnn(Module):
    class Record(_bg.TypedRecord):
        gate: _bg.Child[GateController.Record]
        d_hidden: _bg.Constant
        batch_first: _bg.Constant
        reverse: _bg.Constant
        clip: _bg.Constant
        hidden_activation: _bg.Child[Module.Record | Module.Record]

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class BiRnn(Module):
    class Record(_bg.TypedRecord):
        forward: _bg.Child[Rnn.Record]
        reverse: _bg.Child[Rnn.Record]
        d_hidden: _bg.Constant
        batch_first: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class RecurrentStack(Module):
    class Record(_bg.TypedRecord):
        layers: _bg.Nested
        dropout: _bg.Child[Module.Record]
        batch_first: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class Sequential(Module):
    class Record(_bg.TypedRecord):
        layers: _bg.Nested

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class TransformerEncoderLayer(Module):
    class Record(_bg.TypedRecord):
        mha: _bg.Child[MultiHeadAttention.Record]
        pwff: _bg.Child[PositionWiseFeedForward.Record]
        norm_1: _bg.Child[LayerNorm.Record]
        norm_2: _bg.Child[LayerNorm.Record]
        dropout: _bg.Child[Module.Record]
        norm_first: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class TransformerEncoder(Module):
    class Record(_bg.TypedRecord):
        layers: _bg.ChildList[TransformerEncoderLayer.Record]
        d_model: _bg.Constant
        d_ff: _bg.Constant
        n_heads: _bg.Constant
        n_layers: _bg.Constant
        dropout: _bg.Constant
        norm_first: _bg.Constant
        quiet_softmax: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class TransformerDecoderLayer(Module):
    class Record(_bg.TypedRecord):
        cross_attn: _bg.Child[MultiHeadAttention.Record]
        self_attn: _bg.Child[MultiHeadAttention.Record]
        pwff: _bg.Child[PositionWiseFeedForward.Record]
        norm_1: _bg.Child[LayerNorm.Record]
        norm_2: _bg.Child[LayerNorm.Record]
        norm_3: _bg.Child[LayerNorm.Record]
        dropout: _bg.Child[Module.Record]
        norm_first: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class TransformerDecoder(Module):
    class Record(_bg.TypedRecord):
        layers: _bg.ChildList[TransformerDecoderLayer.Record]
        d_model: _bg.Constant
        d_ff: _bg.Constant
        n_heads: _bg.Constant
        n_layers: _bg.Constant
        dropout: _bg.Constant
        norm_first: _bg.Constant
        quiet_softmax: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...

class WeightNorm(Module):
    class Record(_bg.TypedRecord):
        layer: _bg.Nested
        magnitude: _bg.Child[_bg.ParamRecord]
        axis: _bg.Constant

    def into_record(self) -> Record: ...
    def load_record(self, record: Record) -> _bg.Self: ...
