"""Which built-in layers are `burn::nn`'s, and how Burn's configs build them.

A layer that has no entry in `LAYERS`, or that its entry finds `Unfit`, becomes a local struct
with the operations of its captured body. So an entry makes the Rust better, and is never needed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from burngen import nn
from burngen.core.schema import schema_of
from burngen.export.burn.syntax import Expr, atom, call, literal, some, struct
from burngen.export.resizing import shared_method
from burngen.tensor.ops.settings import sides

DEVICE = atom("device")
Config = Callable[[Any], dict[str, Any]]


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
    """The arguments of the config's `new`. A `Setting` stands for a `with_` method instead.

    Without it, the layer is built by its own `new()`.
    """
    optional: tuple[str, ...] = ()
    """The fields that are an `Option` in Burn only."""
    new: Callable[[Any], Expr] | None = None
    """The whole constructor, for a layer that is built in another way."""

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


def _given(layer: Any, *names: str) -> dict[str, Any]:
    """Those of these fields that this member of a family has."""
    return {name: getattr(layer, name) for name in names if hasattr(layer, name)}


def _floats(**defaults: float) -> Config:
    """The config of a layer whose settings are floats, with Burn's defaults."""
    return lambda m: {name: Setting(float(getattr(m, name)), defaults[name]) for name in defaults}


def _has_bias(layer: Any) -> Setting:
    return Setting(layer.bias is not None, True)


def _epsilon(layer: Any) -> Setting:
    return Setting(float(layer.epsilon), 1e-5)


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
        axes = zip(_axes(layer, "kernel_size"), _axes(layer, "dilation"), strict=True)
        totals = [(size - 1) * dilation for size, dilation in axes]
        value = explicit([(n // 2, n - n // 2) for n in totals])
    return Setting(value, explicit([(0, 0)] * rank))


def _ones(layer: Any, name: str, default: int = 1) -> Setting:
    value = getattr(layer, name)
    return Setting(value, (default,) * len(value) if isinstance(value, tuple) else default)


def _conv(m: Any) -> dict[str, Any]:
    require(m.weight.shape[2:] == _axes(m, "kernel_size"))  # The weight may have been replaced.
    channels = {"channels_in": m.weight.shape[1] * m.groups, "channels_out": m.weight.shape[0]}
    return {
        **(channels if m.weight.ndim == 3 else {"channels": channels}),
        "kernel_size": m.kernel_size,
        **{name: _ones(m, name) for name in ("stride", "dilation", "groups")},
        "padding": _padding(m),
        "bias": _has_bias(m),
    }


def _conv_transpose(m: Any) -> dict[str, Any]:
    inputs, outputs = m.channels
    require(m.weight.shape == (inputs, outputs // m.groups, *_axes(m, "kernel_size")))
    return {
        "channels": {"channels_in": inputs, "channels_out": outputs},
        "kernel_size": m.kernel_size,
        **{name: _ones(m, name) for name in ("stride", "dilation", "groups")},
        **{name: _ones(m, name, 0) for name in ("padding", "padding_out")},
        "bias": _has_bias(m),
    }


def _pool(m: Any) -> dict[str, Any]:
    stride = "strides" if isinstance(m.stride, tuple) else "stride"
    return {
        "kernel_size": m.kernel_size,
        stride: Setting(m.stride, m.kernel_size),
        "padding": _padding(m),
        "ceil_mode": Setting(m.ceil_mode, False),
    }


def _max_pool(m: Any) -> dict[str, Any]:
    return _pool(m) | {"dilation": _ones(m, "dilation")}


def _avg_pool(m: Any) -> dict[str, Any]:
    return _pool(m) | {"count_include_pad": Setting(m.count_include_pad, True)}


def _adaptive_pool(m: Any) -> dict[str, Any]:
    return {"output_size": m.output_size}


def _windows(m: Any) -> dict[str, Any]:
    """Unfold4d's settings, and Fold4d's."""
    steps = {name: _ones(m, name) for name in ("stride", "dilation")}
    return _given(m, "output_size", "kernel_size") | steps | {"padding": _ones(m, "padding", 0)}


def _optional(name: str, value: Any) -> Setting:
    return Setting(some(value and named(name, value)).typed("Option"), some(None).typed("Option"))


def _interpolate(m: Any) -> dict[str, Any]:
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


def _linear(m: Any) -> dict[str, Any]:
    return {"d_input": m.weight.shape[0], "d_output": m.weight.shape[1], "bias": _has_bias(m)}


def _embedding(m: Any) -> dict[str, Any]:
    require(m.padding_idx is None)  # Burn's would train that row.
    return {"n_embedding": m.weight.shape[0], "d_model": m.weight.shape[1]}


def _swiglu(m: Any) -> dict[str, Any]:
    linear = _alike(nn.Linear, m.linear_inner, m.linear_outer)
    return _linear(linear) | {"bias": Setting(linear.bias is not None, False)}


def _dropout(m: Any) -> dict[str, Any]:
    require(m.prob < 1)
    return {"prob": float(m.prob)}


def _inner_dropout(*layers: Any) -> Setting:
    return Setting(float(_alike(nn.Dropout, *layers).prob), 0.1)


def _batch_norm(m: Any) -> dict[str, Any]:
    require(m.epsilon > 0)
    momentum = Setting(float(m.momentum), 0.1)
    return {"num_features": m.gamma.shape[0], "epsilon": _epsilon(m), "momentum": momentum}


def _rms_norm(m: Any) -> dict[str, Any]:
    require(m.epsilon > 0 and m.gamma.dtype != np.float64)  # Burn's computes in float32.
    return {"d_model": m.gamma.shape[0], "epsilon": _epsilon(m)}


def _layer_norm(m: Any) -> dict[str, Any]:
    bias = Setting(m.beta is not None, True)
    return {"d_model": m.gamma.shape[0], "epsilon": _epsilon(m), "bias": bias}


def _group_norm(m: Any) -> dict[str, Any]:
    """GroupNorm's settings, and InstanceNorm's."""
    require((m.gamma is not None) == (m.beta is not None) == m.affine)
    sizes = _given(m, "num_groups", "num_channels")
    return sizes | {"epsilon": _epsilon(m), "affine": Setting(m.affine, True)}


def _response_norm(m: Any) -> dict[str, Any]:
    return {"size": m.size} | _floats(alpha=1e-4, beta=0.75, k=1.0)(m)


def _prelu(m: Any) -> dict[str, Any]:
    count = Setting(m.alpha.shape[0], 1)
    return {"num_parameters": count, "alpha": Setting(float(m.alpha_value), 0.25)}


def _activation(layer: Any) -> Setting:
    """A member of Burn's closed enum of activations."""
    kind, name = "burn::nn::activation::ActivationConfig", type(layer).__name__
    require(type(layer) in LAYERS)
    config = _config(layer, type(layer))
    if name in ("LeakyRelu", "Elu", "HardSigmoid", "Softplus"):
        value = call(f"{kind}::{name}", config)
    else:
        require(name in ("Gelu", "Relu", "Sigmoid", "Tanh", "HardSwish", "Identity", "Selu"))
        value = atom(f"{kind}::{name}" + "Approximate" * getattr(layer, "approximate", False))
    return Setting(value.typed(kind), atom(f"{kind}::Gelu").typed(kind))


def _feed_forward(m: Any) -> dict[str, Any]:
    inner, outer = (_alike(nn.Linear, one) for one in (m.linear_inner, m.linear_outer))
    d_model, d_ff = inner.weight.shape
    require(outer.weight.shape == (d_ff, d_model))
    require(inner.bias is not None and outer.bias is not None)
    settings = {"dropout": _inner_dropout(m.dropout), "activation": _activation(m.gelu)}
    return {"d_model": d_model, "d_ff": d_ff} | settings


def _attention(m: Any) -> dict[str, Any]:
    linears = {
        name: _alike(nn.Linear, getattr(m, name)) for name in ("query", "key", "value", "output")
    }
    require(all(one.weight.shape == (m.d_model, m.d_model) for one in linears.values()))
    require(m.score_scale is None)
    return {
        "d_model": m.d_model,
        "n_heads": m.n_heads,
        "dropout": _inner_dropout(m.dropout),
        "min_float": Setting(float(m.min_float), -1e4),
        **{f"{name}_bias": _has_bias(one) for name, one in linears.items()},
    }


def _cross_attention(m: Any) -> dict[str, Any]:
    linears = [_alike(nn.Linear, one) for one in (m.query, m.key, m.value, m.output)]
    require(all(one.bias is not None for one in linears) and m.scale == 1 / np.sqrt(m.d_head))
    d_model, d_context = m.query.weight.shape[0], m.key.weight.shape[0]
    require(m.output.weight.shape[1] == d_model and m.value.weight.shape[0] == d_context)
    return {
        "d_model": d_model,
        "d_context": d_context,
        **_given(m, "n_heads", "n_heads_kv", "d_head"),
        "dropout": _inner_dropout(m.dropout),
        "min_float": Setting(float(m.min_float), -1e4),
    }


def _transformer_layer(m: Any) -> dict[str, Any]:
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
        "layer_norm_eps": _epsilon(norm),
    }


def _transformer(m: Any) -> dict[str, Any]:
    return _transformer_layer(_alike(m._layer_class, *m.layers)) | {"n_layers": len(m.layers)}


def _new_transformer_layer(m: Any) -> Expr:
    """Burn builds one layer from the config of the whole stack."""
    entry = LAYERS[type(m)]
    stack = replace(entry, path=entry.path.removesuffix("Layer"))
    return call(f"{entry.type}::new", Expr("prefix", "&", (stack.configured(m),)), DEVICE)


def _gate(m: Any) -> dict[str, Any]:
    own, hidden = (_alike(nn.Linear, one) for one in (m.input_transform, m.hidden_transform))
    require((own.bias is None) == (hidden.bias is None))
    d_input, d_hidden = own.weight.shape
    return {"d_input": d_input, "d_hidden": d_hidden, "bias": own.bias is not None}


def _new_gate(m: Any) -> Expr:
    start = struct("burn::nn::Initializer::XavierNormal", {"gain": literal(1.0)})
    return call("burn::nn::GateController::new", *named("", _gate(m)).parts, start, DEVICE)


def _lstm(m: Any) -> dict[str, Any]:
    return _gate(_alike(nn.GateController, m.input_gate, m.forget_gate, m.output_gate, m.cell_gate))


def _bi_lstm(m: Any) -> dict[str, Any]:
    return _lstm(_alike(nn.Lstm, m.forward, m.reverse))


def _gru(m: Any) -> dict[str, Any]:
    gate = _alike(nn.GateController, m.update_gate, m.reset_gate, m.new_gate)
    return _gate(gate) | {"reset_after": Setting(m.reset_after, True)}


def _rnn(m: Any) -> dict[str, Any]:
    kind = "burn::nn::activation::ActivationConfig"
    return _gate(_alike(nn.GateController, m.gate)) | {
        "batch_first": Setting(m.batch_first, True),
        "reverse": Setting(m.reverse, False),
        "clip": _optional("clip", m.clip),
        "hidden_activation": Setting(
            _activation(m.hidden_activation).value, atom(f"{kind}::Tanh").typed(kind)
        ),
    }


def _bi_rnn(m: Any) -> dict[str, Any]:
    config = _rnn(_alike(nn.Rnn, m.forward, m.reverse))
    require(m.forward.batch_first and not config.pop("reverse").value)
    return config | {"batch_first": Setting(m.batch_first, True)}


def _bi_gru(m: Any) -> dict[str, Any]:
    return _gru(_alike(nn.Gru, m.forward, m.reverse)) | {
        "batch_first": Setting(m.batch_first, True)
    }


def _positional(m: Any) -> dict[str, Any]:
    size, d_model = m.sinusoids.shape
    require(d_model % 2 == 0 and size <= m.max_timescale == int(m.max_timescale))
    _same_table(m.sinusoids, nn.PositionalEncoding(d_model, size, m.max_timescale).sinusoids)
    timescale = Setting(int(m.max_timescale), 10000)
    return {
        "d_model": d_model,
        "max_sequence_size": Setting(size, 5000),
        "max_timescale": timescale,
    }


def _rotary(m: Any) -> dict[str, Any]:
    _, size, d_model = m.freq_complex.shape
    require(not m.halves)
    _same_table(m.freq_complex, nn.RotaryEncoding(size, d_model, m.theta).freq_complex)
    theta = Setting(literal(float(m.theta)).typed("f32"), literal(1e4).typed("f32"))
    return {"max_sequence_length": size, "d_model": d_model, "theta": theta}


def _same_table(table: Any, fresh: Any) -> None:
    """Burn computes its own table, so ours must be the one that the settings give."""
    require(table.dtype == fresh.dtype and np.array_equal(table.numpy(), fresh.numpy()))


def _family(folder: str, config: Config | None, *classes: type, **rest: Any) -> dict[type, Layer]:
    """Layers that share a form of config, and have the same names in Burn's `folder`."""
    return {cls: Layer(folder + cls.__name__, config, **rest) for cls in classes}


LAYERS: dict[type, Layer] = {
    nn.Linear: Layer("Linear", _linear),
    nn.Embedding: Layer("Embedding", _embedding),
    nn.Dropout: Layer("Dropout", _dropout),
    **_family("", None, nn.Identity, nn.Relu, nn.Sigmoid, nn.Tanh, nn.Selu),
    **_family("activation::", None, nn.HardSwish, nn.Relu6, nn.Mish),
    nn.Silu: Layer("activation::SiLU"),
    nn.GLU: Layer("GLU", new=lambda m: call("burn::nn::GLU::new", literal(m.dim))),
    nn.Gelu: Layer(
        "Gelu", new=lambda m: call("burn::nn::Gelu::new" + "_approximate" * m.approximate)
    ),
    nn.Hardtanh: Layer("activation::Hardtanh", _floats(min_val=-1.0, max_val=1.0)),
    nn.LeakyRelu: Layer("LeakyRelu", _floats(negative_slope=0.01)),
    nn.Elu: Layer("Elu", _floats(alpha=1.0)),
    nn.HardSigmoid: Layer("HardSigmoid", _floats(alpha=0.2, beta=0.5)),
    nn.Softplus: Layer("Softplus", _floats(beta=1.0)),
    nn.PRelu: Layer("PRelu", _prelu),
    nn.SwiGlu: Layer("SwiGlu", _swiglu),
    **_family("conv::", _conv, nn.Conv1d, nn.Conv2d, nn.Conv3d),
    **_family(
        "conv::", _conv_transpose, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
    ),
    **_family("pool::", _max_pool, nn.MaxPool1d, nn.MaxPool2d),
    **_family("pool::", _avg_pool, nn.AvgPool1d, nn.AvgPool2d),
    **_family("pool::", _adaptive_pool, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d),
    **_family("interpolate::", _interpolate, nn.Interpolate1d, nn.Interpolate2d),
    **_family("", _windows, nn.Unfold4d, nn.Fold4d),
    nn.PixelShuffle: Layer("PixelShuffle", lambda m: {"factor": m.upscale_factor}),
    nn.PixelUnshuffle: Layer("PixelUnshuffle", lambda m: {"factor": m.downscale_factor}),
    **_family("", _group_norm, nn.GroupNorm, nn.InstanceNorm),
    nn.LocalResponseNorm: Layer("LocalResponseNorm", _response_norm),
    nn.LayerNorm: Layer("LayerNorm", _layer_norm),
    nn.RmsNorm: Layer("RmsNorm", _rms_norm),
    nn.BatchNorm: Layer("BatchNorm", _batch_norm),
    nn.PositionalEncoding: Layer("PositionalEncoding", _positional),
    nn.RotaryEncoding: Layer("RotaryEncoding", _rotary),
    nn.MultiHeadAttention: Layer("attention::MultiHeadAttention", _attention),
    nn.CrossAttention: Layer("attention::CrossAttention", _cross_attention),
    nn.PositionWiseFeedForward: Layer("transformer::PositionWiseFeedForward", _feed_forward),
    **_family("transformer::", _transformer, nn.TransformerEncoder, nn.TransformerDecoder),
    **_family(
        "transformer::",
        _transformer_layer,
        nn.TransformerEncoderLayer,
        nn.TransformerDecoderLayer,
        new=_new_transformer_layer,
    ),
    nn.GateController: Layer("GateController", _gate, new=_new_gate),
    nn.Lstm: Layer("Lstm", _lstm, optional=("forget_gate",)),
    nn.BiLstm: Layer("BiLstm", _bi_lstm),
    nn.Gru: Layer("Gru", _gru),
    nn.BiGru: Layer("BiGru", _bi_gru),
    nn.Rnn: Layer("Rnn", _rnn),
    nn.BiRnn: Layer("BiRnn", _bi_rnn),
}
