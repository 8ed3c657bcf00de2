"""Which built-in layers are `burn::nn`'s, how their configs build them, and how they are called.

A layer that has no entry in `LAYERS`, or that its entry finds `Unfit`, becomes a local struct
with the operations of its captured body. So an entry makes the Rust better, and is never needed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from burngen import nn
from burngen.backend.formulas import is_plain
from burngen.core import tree
from burngen.core.schema import schema_of
from burngen.export.burn.body import Body
from burngen.export.burn.numbers import axes
from burngen.export.burn.syntax import DEVICE, Expr, atom, call, literal, prefix, some, struct
from burngen.export.graph import Call, Value, values_in
from burngen.export.resizing import shared_method
from burngen.tensor.dtypes import is_float
from burngen.tensor.ops.settings import sides

_PROJECTIONS = ("query", "key", "value", "output")
Settings = dict[str, Any]
"""The arguments of a config's `new`, by name. A `Setting` stands for a `with_` method instead."""
Config = Callable[[Any], Settings]


class Unfit(Exception):
    """Burn's layer would not compute what this one does."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Layer:
    """An entry of `LAYERS`."""

    path: str
    """Below `burn::nn`."""
    config: Config | None = None
    """Without it, the layer is built by its own `new()`."""
    forward: Callable[..., Expr] | None = None
    """Takes the body, the node, the layer in Rust, and the call's arguments by name.

    A layer that takes any one tensor needs none.
    """
    new: Callable[[Any], Expr] | None = None
    """The whole constructor, for a layer that is built in another way."""
    optional: tuple[str, ...] = ()
    """The fields that are an `Option` in Burn only."""
    hidden: tuple[str, ...] = ()
    """The fields that are private in Burn, or have another form there."""
    state: tuple[str, Callable[[Expr], Expr]] | None = None
    """For a layer that has its state in a struct: its type, and how to get its tensors."""

    @property
    def type(self) -> str:
        return f"burn::nn::{self.path}"

    def configured(self, layer: Any) -> Expr:
        """The config that describes `layer`."""
        settings = self.config(layer) if self.config else {}
        given = [named(k, v) for k, v in settings.items() if not isinstance(v, Setting)]
        config = call(f"{self.type}Config::new", *given)
        for name, setting in settings.items():
            if isinstance(setting, Setting):
                value, default = named(name, setting.value), named(name, setting.default)
                config = replace(config.method(f"with_{name}", value), default=value == default)
        return config

    def build(self, layer: Any) -> Expr:
        config = self.configured(layer)
        if self.new is not None:
            return self.new(layer)
        if self.config is None:
            return call(f"{self.type}::new")
        has_tensors = bool(schema_of(layer).holders)
        return config.method("init", *[DEVICE] * has_tensors)

    def called(self, body: Body, node: Call, layer: Expr) -> Expr:
        """The call of `layer` that does what `node` does.

        Raises:
            Unfit: There is none. For one thing, Burn's layers take floats, and promote nothing.
        """
        require(node.method in ("forward", "__call__"))
        x = next(iter(node.args.values()))
        require(isinstance(x, Value) and (is_float(x.dtype) or type(node.module) is nn.Embedding))
        weights = (tree.tensor_of(leaf) for _, leaf in tree.leaves(node.module))
        dtypes = {x.dtype for x in values_in([node.args, node.result])} | {x.dtype for x in weights}
        require(sum(map(is_float, dtypes)) == 1)
        return (self.forward or _call)(body, node, layer, **node.args)


@dataclass(frozen=True)
class Setting:
    value: Any
    default: Any


def named(name: str, value: Any) -> Expr:
    """A literal that can become the parameter `name` of a constructor."""
    if isinstance(value, Expr):
        return value.typed(value.type, name)
    if isinstance(value, dict):
        return literal([named(*item) for item in value.items()])
    if isinstance(value, tuple | list):
        return literal([named(name, item) for item in value])
    kind = "bool" if isinstance(value, bool) else "f64" if isinstance(value, float) else "usize"
    return literal(value).typed(kind, name)


def _config(layer: Any, kind: type) -> Expr:
    """The config of a layer inside another, which must be a plain `kind`."""
    require(type(layer) is kind)
    return LAYERS[kind].configured(layer)


def _alike(kind: type, *layers: Any) -> Any:
    """The first of `layers`, which Burn builds from one config."""
    require(len({_config(layer, kind) for layer in layers}) == 1)
    return layers[0]


def _given(layer: Any, *names: str) -> Settings:
    """Those of these fields that this member of a family has."""
    return {name: getattr(layer, name) for name in names if hasattr(layer, name)}


def _copied(layer: Any, *names: str, **defaults: Any) -> Settings:
    """Fields that Burn takes as they are: `names` in `new`, and the rest with Burn's `defaults`."""
    settings = {name: getattr(layer, name) for name in names}
    for name, default in defaults.items():
        value = getattr(layer, name)
        default = (default,) * len(value) if isinstance(value, tuple) else default
        settings[name] = Setting(float(value) if isinstance(default, float) else value, default)
    return settings


def _call(body: Body, node: Call, layer: Expr, x: Value) -> Expr:
    return layer.method("forward", body.tensor(x))


def _has_bias(layer: Any) -> Setting:
    return Setting(layer.bias is not None, True)


def _axes(layer: Any, name: str) -> tuple[int, ...]:
    value = getattr(layer, name, 1)
    return tuple(value) if isinstance(value, tuple) else (value,)


def _padding(layer: Any) -> Setting:
    rank = len(_axes(layer, "kernel_size"))
    kind = f"burn::nn::PaddingConfig{rank}d"

    def explicit(pairs: Any) -> Expr:
        befores, afters = (list(each) for each in zip(*pairs, strict=True))
        require(rank < 3 or befores == afters)
        amounts = befores + afters * (rank < 3)
        return call(f"{kind}::Explicit", *named("padding", amounts).parts).typed(kind)

    if layer.padding != "same":
        value = explicit(sides(_axes(layer, "padding")))
    elif rank < 3 and set(_axes(layer, "dilation")) == {1}:
        value = atom(f"{kind}::Same").typed(kind)
    else:  # Burn's Same takes no account of dilation, and over three axes it may panic.
        require(set(_axes(layer, "stride")) == {1})
        pairs = zip(_axes(layer, "kernel_size"), _axes(layer, "dilation"), strict=True)
        totals = [(size - 1) * dilation for size, dilation in pairs]
        value = explicit([(n // 2, n - n // 2) for n in totals])
    return Setting(value, explicit([(0, 0)] * rank))


def _conv(m: Any) -> Settings:
    require(m.weight.shape[2:] == _axes(m, "kernel_size"))  # The weight may have been replaced.
    channels = {"channels_in": m.weight.shape[1] * m.groups, "channels_out": m.weight.shape[0]}
    return {
        **(channels if m.weight.ndim == 3 else {"channels": channels}),
        **_copied(m, "kernel_size", stride=1, dilation=1, groups=1),
        "padding": _padding(m),
        "bias": _has_bias(m),
    }


def _conv_transpose(m: Any) -> Settings:
    inputs, outputs = m.channels
    require(m.weight.shape == (inputs, outputs // m.groups, *_axes(m, "kernel_size")))
    return {
        "channels": {"channels_in": inputs, "channels_out": outputs},
        **_copied(m, "kernel_size", stride=1, dilation=1, groups=1, padding=0, padding_out=0),
        "bias": _has_bias(m),
    }


def _pool(m: Any) -> Settings:
    stride = "strides" if isinstance(m.stride, tuple) else "stride"
    return {
        "kernel_size": m.kernel_size,
        stride: Setting(m.stride, m.kernel_size),
        "padding": _padding(m),
        "ceil_mode": Setting(m.ceil_mode, False),
    }


def _avg_pool(m: Any) -> Settings:
    return _pool(m) | _copied(m, count_include_pad=True)


def _adaptive_pool(m: Any) -> Settings:
    return _copied(m, "output_size")


def _windows(m: Any) -> Settings:
    """Unfold4d's settings, and Fold4d's."""
    return _given(m, "output_size") | _copied(m, "kernel_size", stride=1, dilation=1, padding=0)


def _optional(name: str, value: Any) -> Setting:
    return Setting(some(value and named(name, value)).typed("Option"), some(None).typed("Option"))


def _interpolate(m: Any) -> Settings:
    factors = m.scale_factor and _axes(m, "scale_factor")
    require(all(float(np.float32(each)) == each for each in factors or ()))  # As Burn holds it.
    require(m.mode in ("linear", "cubic") or shared_method(factors, m.mode))
    kind = "burn::nn::interpolate::InterpolateMode"
    mode = atom(f"{kind}::{m.mode.title().replace('-', '')}").typed(kind)
    scale = factors and [literal(float(each)).typed("f32") for each in factors]
    return {
        "output_size": _optional("output_size", m.output_size),
        "scale_factor": _optional("scale_factor", scale[0] if scale and len(scale) == 1 else scale),
        "mode": Setting(mode, atom(f"{kind}::Nearest").typed(kind)),
        "align_corners": Setting(m.align_corners, True),
    }


def _linear(m: Any) -> Settings:
    return {"d_input": m.weight.shape[0], "d_output": m.weight.shape[1], "bias": _has_bias(m)}


def _embedding(m: Any) -> Settings:
    require(m.padding_idx is None)  # Burn's would train that row.
    return {"n_embedding": m.weight.shape[0], "d_model": m.weight.shape[1]}


def _call_embedding(body: Body, node: Call, layer: Expr, x: Value) -> Expr:
    return body.lookup(x, node.result, lambda rows: layer.method("forward", rows))


def _swiglu(m: Any) -> Settings:
    linear = _alike(nn.Linear, m.linear_inner, m.linear_outer)
    return _linear(linear) | {"bias": Setting(linear.bias is not None, False)}


def _dropout(m: Any) -> Settings:
    require(m.prob < 1)
    return {"prob": float(m.prob)}


def _inner_dropout(*layers: Any) -> Setting:
    return Setting(float(_alike(nn.Dropout, *layers).prob), 0.1)


def _batch_norm(m: Any) -> Settings:
    require(m.epsilon > 0)
    return {"num_features": m.gamma.shape[0]} | _copied(m, epsilon=1e-5, momentum=0.1)


def _rms_norm(m: Any) -> Settings:
    require(m.epsilon > 0 and m.gamma.dtype != np.float64)  # Burn's computes in float32.
    return {"d_model": m.gamma.shape[0]} | _copied(m, epsilon=1e-5)


def _layer_norm(m: Any) -> Settings:
    require(m.gamma.ndim == 1)
    bias = Setting(m.beta is not None, True)
    return {"d_model": m.gamma.shape[0], **_copied(m, epsilon=1e-5), "bias": bias}


def _group_norm(m: Any) -> Settings:
    """GroupNorm's settings, and InstanceNorm's."""
    require((m.gamma is not None) == (m.beta is not None) == m.affine)
    return _given(m, "num_groups") | _copied(m, "num_channels", epsilon=1e-5, affine=True)


def _response_norm(m: Any) -> Settings:
    return _copied(m, "size", alpha=1e-4, beta=0.75, k=1.0)


def _call_response_norm(body: Body, node: Call, layer: Expr, x: Value) -> Expr:
    require(x.ndim > 2)
    return _call(body, node, layer, x)


def _prelu(m: Any) -> Settings:
    count = Setting(m.alpha.shape[0], 1)
    return {"num_parameters": count, "alpha": Setting(float(m.alpha_value), 0.25)}


def _activation(layer: Any, default: str = "Gelu") -> Setting:
    """A member of Burn's closed enum of activations."""
    kind, name = "burn::nn::activation::ActivationConfig", type(layer).__name__
    require(type(layer) in LAYERS)
    if name in ("LeakyRelu", "Elu", "HardSigmoid", "Softplus"):
        value = call(f"{kind}::{name}", _config(layer, type(layer)))
    else:
        require(name in ("Gelu", "Relu", "Sigmoid", "Tanh", "HardSwish", "Identity", "Selu"))
        value = atom(f"{kind}::{name}" + "Approximate" * getattr(layer, "approximate", False))
    return Setting(value.typed(kind), atom(f"{kind}::{default}").typed(kind))


def _feed_forward(m: Any) -> Settings:
    inner, outer = (_alike(nn.Linear, one) for one in (m.linear_inner, m.linear_outer))
    d_model, d_ff = inner.weight.shape
    require(outer.weight.shape == (d_ff, d_model))
    require(inner.bias is not None and outer.bias is not None)
    settings = {"dropout": _inner_dropout(m.dropout), "activation": _activation(m.gelu)}
    return {"d_model": d_model, "d_ff": d_ff} | settings


def _attention(m: Any) -> Settings:
    linears = {name: _alike(nn.Linear, getattr(m, name)) for name in _PROJECTIONS}
    require(all(one.weight.shape == (m.d_model, m.d_model) for one in linears.values()))
    require(m.score_scale is None)
    return {
        **_copied(m, "d_model", "n_heads"),
        "dropout": _inner_dropout(m.dropout),
        "min_float": Setting(float(m.min_float), -1e4),
        **{f"{name}_bias": _has_bias(one) for name, one in linears.items()},
    }


def _masks(body: Body, node: Call, x: Any, keys: Any, side: str = "") -> dict[str, Expr | None]:
    """The masks of an attention layer, as Burn takes them."""
    args, (batch, length, _) = node.args, axes(x)
    require(all(args.get(name) is None for name in ("cache", f"{side}bias", "projected")))
    pad, attn = f"{side}mask_pad", f"{side}mask_attn"
    padding, pairs = args[pad], None
    if args["causal"] and side != "memory_":
        # Burn lowers a later key's score as it does a masked one's, where we leave the key out.
        require(padding is None and args[attn] is None and keys.shape[1] == length)
        require(getattr(node.module, "min_float", -1e4) <= -1e4)
        sizes = body.size(batch), body.size(length)
        pairs = call("burn::nn::attention::generate_autoregressive_mask", *sizes, body.device())
        pairs = pairs.typed("Tensor<3, Bool>", "mask")
    elif args[attn] is not None:
        pairs = body.aligned(args[attn], 3)
    # Burn's layers would let a nan at a hidden key through.
    require(not body.may_leak or (padding is None and pairs is None))
    return {pad: None if padding is None else body.tensor(padding), attn: pairs}


def _masked(layer: Expr, inputs: Expr, masks: dict[str, Expr | None]) -> Expr:
    """The call of a layer that takes its masks in one struct with its inputs."""
    for name, mask in masks.items():
        inputs = inputs if mask is None else inputs.method(name, mask)
    return layer.method("forward", inputs.typed("Input", "input"))


def _call_attention(body: Body, node: Call, layer: Expr, query: Value, **rest: Any) -> Expr:
    key = rest["key"] or query
    value = rest["value"] or key
    kind = "burn::nn::attention::MhaInput"
    if body.tensor(query) == body.tensor(key) == body.tensor(value):
        inputs = call(f"{kind}::self_attn", body.tensor(query))
    else:
        inputs = call(f"{kind}::new", *map(body.tensor, (query, key, value)))
    return _masked(layer, inputs, _masks(body, node, query, key)).dot("context")


def _cross_attention(m: Any) -> Settings:
    linears = [_alike(nn.Linear, getattr(m, name)) for name in _PROJECTIONS]
    require(all(one.bias is not None for one in linears) and m.scale == 1 / np.sqrt(m.d_head))
    d_model, d_context = m.query.weight.shape[0], m.key.weight.shape[0]
    require(m.output.weight.shape[1] == d_model and m.value.weight.shape[0] == d_context)
    return {
        "d_model": d_model,
        "d_context": d_context,
        **_copied(m, "n_heads", "n_heads_kv", "d_head"),
        "dropout": _inner_dropout(m.dropout),
        "min_float": Setting(float(m.min_float), -1e4),
    }


def _call_cross_attention(
    body: Body, node: Call, layer: Expr, query: Value, context: Value, mask: Any, projected: Any
) -> Expr:
    require(projected is None and not (mask and body.may_leak))
    mask = some(mask and body.tensor(mask))
    return layer.method("forward", body.tensor(query), body.tensor(context), mask)


def _block(m: Any) -> Settings:
    """The config of an encoder or a decoder with the one layer `m`."""
    mha = _alike(nn.MultiHeadAttention, *_given(m, "mha", "self_attn", "cross_attn").values())
    norm = _alike(nn.LayerNorm, *_given(m, "norm_1", "norm_2", "norm_3").values())
    _config(m.pwff, nn.PositionWiseFeedForward)
    require(norm.beta is not None and mha.min_float == -1e4)
    require(_alike(nn.Linear, mha.query, mha.key, mha.value, mha.output).bias is not None)
    return {
        "d_model": mha.d_model,
        "d_ff": m.pwff.linear_inner.weight.shape[1],
        "n_heads": mha.n_heads,
        "n_layers": 1,
        "dropout": _inner_dropout(m.dropout, mha.dropout, m.pwff.dropout),
        "norm_first": Setting(m.norm_first, False),
        "activation": _activation(m.pwff.gelu),
        "layer_norm_eps": Setting(float(norm.epsilon), 1e-5),
    }


def _stack(m: Any) -> Settings:
    return _block(_alike(m._layer_class, *m.layers)) | {"n_layers": len(m.layers)}


def _new_block(m: Any) -> Expr:
    """Burn builds one layer from the config of the whole stack."""
    entry = LAYERS[type(m)]
    stack = replace(entry, path=entry.path.removesuffix("Layer"))
    return call(f"{entry.type}::new", prefix("&", stack.configured(m)), DEVICE)


def _call_encoder(body: Body, node: Call, layer: Expr, x: Value, **masks: Any) -> Expr:
    inputs = call("burn::nn::transformer::TransformerEncoderInput::new", body.tensor(x))
    return _masked(layer, inputs, _masks(body, node, x, x))


def _call_encoder_layer(body: Body, node: Call, layer: Expr, x: Value, **masks: Any) -> Expr:
    return layer.method("forward", body.tensor(x), *map(some, _masks(body, node, x, x).values()))


def _call_decoder(
    body: Body, node: Call, layer: Expr, target: Value, memory: Value, **masks: Any
) -> Expr:
    given = _masks(body, node, target, target, "target_")
    given |= _masks(body, node, target, memory, "memory_")
    kind = "burn::nn::transformer::TransformerDecoderInput"
    return _masked(layer, call(f"{kind}::new", body.tensor(target), body.tensor(memory)), given)


def _call_decoder_layer(body: Body, node: Call, layer: Expr, **args: Any) -> Expr:
    raise Unfit  # Burn's layer keeps its result in a private field.


def _gate(m: Any) -> Settings:
    own, hidden = (_alike(nn.Linear, one) for one in (m.input_transform, m.hidden_transform))
    require((own.bias is None) == (hidden.bias is None))
    d_input, d_hidden = own.weight.shape
    return {"d_input": d_input, "d_hidden": d_hidden, "bias": own.bias is not None}


def _new_gate(m: Any) -> Expr:
    start = struct("burn::nn::Initializer::XavierNormal", {"gain": literal(1.0)})
    return call("burn::nn::GateController::new", *named("", _gate(m)).parts, start, DEVICE)


def _call_gate(body: Body, node: Call, layer: Expr, x: Value, hidden: Value) -> Expr:
    require(x.ndim == hidden.ndim == 2)
    return layer.method("gate_product", body.tensor(x), body.tensor(hidden))


def _lstm(m: Any) -> Settings:
    return _gate(_alike(nn.GateController, m.input_gate, m.forget_gate, m.output_gate, m.cell_gate))


def _bi_lstm(m: Any) -> Settings:
    return _lstm(_alike(nn.Lstm, m.forward, m.reverse))


def _gru(m: Any) -> Settings:
    gate = _alike(nn.GateController, m.update_gate, m.reset_gate, m.new_gate)
    return _gate(gate) | _copied(m, reset_after=True)


def _rnn(m: Any) -> Settings:
    return _gate(_alike(nn.GateController, m.gate)) | {
        **_copied(m, batch_first=True, reverse=False),
        "clip": _optional("clip", m.clip),
        "hidden_activation": _activation(m.hidden_activation, "Tanh"),
    }


def _bi_rnn(m: Any) -> Settings:
    config = _rnn(_alike(nn.Rnn, m.forward, m.reverse))
    require(m.forward.batch_first and not config.pop("reverse").value)
    return config | _copied(m, batch_first=True)


def _bi_gru(m: Any) -> Settings:
    return _gru(_alike(nn.Gru, m.forward, m.reverse)) | _copied(m, batch_first=True)


def _call_recurrent(
    body: Body, node: Call, layer: Expr, x: Value, state: Any, lengths: Value | None
) -> Expr:
    require(lengths is None)
    tensors = [body.tensor(one) for one in values_in(state)]
    start = tensors[0] if tensors else None
    if tensors and (wrapper := LAYERS[type(node.module)].state):
        start = call(f"burn::nn::{wrapper[0]}::new", *tensors).typed(wrapper[0], "state")
    return layer.method("forward", body.tensor(x), some(start))


def _positional(m: Any) -> Settings:
    size, d_model = m.sinusoids.shape
    require(d_model % 2 == 0 and size <= m.max_timescale == int(m.max_timescale))
    _same_table(m.sinusoids, nn.PositionalEncoding(d_model, size, m.max_timescale).sinusoids)
    return {
        "d_model": d_model,
        "max_sequence_size": Setting(size, 5000),
        "max_timescale": Setting(int(m.max_timescale), 10000),
    }


def _call_positional(body: Body, node: Call, layer: Expr, x: Value, offset: Any) -> Expr:
    require(x.ndim == 3 and is_plain(offset, 0))
    return _call(body, node, layer, x)


def _rotary(m: Any) -> Settings:
    _, size, d_model = m.freq_complex.shape
    require(not m.halves)
    _same_table(m.freq_complex, nn.RotaryEncoding(size, d_model, m.theta).freq_complex)
    theta = Setting(literal(float(m.theta)).typed("f32"), literal(1e4).typed("f32"))
    return {"max_sequence_length": size, "d_model": d_model, "theta": theta}


def _call_rotary(body: Body, node: Call, layer: Expr, x: Value, offset: Any) -> Expr:
    require(not isinstance(offset, Value))
    if not is_plain(offset, 0):
        return layer.method("apply", body.tensor(x), body.size(offset))
    return _call(body, node, layer, x)


def _same_table(table: Any, fresh: Any) -> None:
    """Burn computes its own table, so ours must be the one that the settings give."""
    require(table.dtype == fresh.dtype and np.array_equal(table.numpy(), fresh.numpy()))


def _family(folder: str, config: Config | None, *classes: type) -> dict[type, Layer]:
    """Layers that share a form of config, and have the same names in Burn's `folder`."""
    return {cls: Layer(folder + cls.__name__, config) for cls in classes}


_LSTM_STATE = "LstmState", lambda state: state.method("unpack")
_RNN_STATE = "RnnState", lambda state: state.dot("hidden")

LAYERS: dict[type, Layer] = {
    nn.Linear: Layer("Linear", _linear),
    nn.Embedding: Layer("Embedding", _embedding, _call_embedding),
    nn.Dropout: Layer("Dropout", _dropout),
    **_family("", None, nn.Identity, nn.Relu, nn.Sigmoid, nn.Tanh, nn.Selu),
    **_family("activation::", None, nn.HardSwish, nn.Relu6, nn.Mish),
    nn.Silu: Layer("activation::SiLU"),
    nn.GLU: Layer("GLU", new=lambda m: call("burn::nn::GLU::new", literal(m.dim))),
    nn.Gelu: Layer(
        "Gelu", new=lambda m: call("burn::nn::Gelu::new" + "_approximate" * m.approximate)
    ),
    nn.Hardtanh: Layer("activation::Hardtanh", lambda m: _copied(m, min_val=-1.0, max_val=1.0)),
    nn.LeakyRelu: Layer("LeakyRelu", lambda m: _copied(m, negative_slope=0.01)),
    nn.Elu: Layer("Elu", lambda m: _copied(m, alpha=1.0)),
    nn.HardSigmoid: Layer("HardSigmoid", lambda m: _copied(m, alpha=0.2, beta=0.5)),
    nn.Softplus: Layer("Softplus", lambda m: _copied(m, beta=1.0)),
    nn.PRelu: Layer("PRelu", _prelu),
    nn.SwiGlu: Layer("SwiGlu", _swiglu),
    **_family("conv::", _conv, nn.Conv1d, nn.Conv2d, nn.Conv3d),
    **_family(
        "conv::", _conv_transpose, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
    ),
    **_family("pool::", lambda m: _pool(m) | _copied(m, dilation=1), nn.MaxPool1d, nn.MaxPool2d),
    **_family("pool::", _avg_pool, nn.AvgPool1d, nn.AvgPool2d),
    **_family("pool::", _adaptive_pool, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d),
    **_family("interpolate::", _interpolate, nn.Interpolate1d, nn.Interpolate2d),
    **_family("", _windows, nn.Unfold4d, nn.Fold4d),
    nn.PixelShuffle: Layer("PixelShuffle", lambda m: {"factor": m.upscale_factor}),
    nn.PixelUnshuffle: Layer("PixelUnshuffle", lambda m: {"factor": m.downscale_factor}),
    **_family("", _group_norm, nn.GroupNorm, nn.InstanceNorm),
    nn.LocalResponseNorm: Layer("LocalResponseNorm", _response_norm, _call_response_norm),
    nn.LayerNorm: Layer("LayerNorm", _layer_norm),
    nn.RmsNorm: Layer("RmsNorm", _rms_norm),
    nn.BatchNorm: Layer("BatchNorm", _batch_norm),
    nn.PositionalEncoding: Layer("PositionalEncoding", _positional, _call_positional),
    nn.RotaryEncoding: Layer("RotaryEncoding", _rotary, _call_rotary),
    nn.MultiHeadAttention: Layer("attention::MultiHeadAttention", _attention, _call_attention),
    nn.CrossAttention: Layer(
        "attention::CrossAttention",
        _cross_attention,
        _call_cross_attention,
        hidden=(*_PROJECTIONS, "dropout"),
    ),
    nn.PositionWiseFeedForward: Layer(
        "transformer::PositionWiseFeedForward", _feed_forward, hidden=("gelu",)
    ),
    nn.TransformerEncoder: Layer("transformer::TransformerEncoder", _stack, _call_encoder),
    nn.TransformerDecoder: Layer("transformer::TransformerDecoder", _stack, _call_decoder),
    nn.TransformerEncoderLayer: Layer(
        "transformer::TransformerEncoderLayer", _block, _call_encoder_layer, _new_block
    ),
    nn.TransformerDecoderLayer: Layer(
        "transformer::TransformerDecoderLayer", _block, _call_decoder_layer, _new_block
    ),
    nn.GateController: Layer("GateController", _gate, _call_gate, _new_gate),
    nn.Lstm: Layer("Lstm", _lstm, _call_recurrent, optional=("forget_gate",), state=_LSTM_STATE),
    nn.BiLstm: Layer("BiLstm", _bi_lstm, _call_recurrent, state=_LSTM_STATE),
    nn.Gru: Layer("Gru", _gru, _call_recurrent),
    nn.BiGru: Layer("BiGru", _bi_gru, _call_recurrent),
    nn.Rnn: Layer("Rnn", _rnn, _call_recurrent, state=_RNN_STATE),
    nn.BiRnn: Layer("BiRnn", _bi_rnn, _call_recurrent, state=_RNN_STATE),
}
