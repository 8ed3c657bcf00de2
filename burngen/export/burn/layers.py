"""Which built-in layers are `burn::nn`'s, how Burn's configs build them, and how they are called.

A layer that has no entry in `LAYERS`, or that its entry finds `Unfit`, becomes a local struct
with the operations of its captured body. So an entry makes the Rust better, and is never needed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from burngen import nn
from burngen.core import tree
from burngen.core.schema import schema_of
from burngen.export.burn.syntax import Expr, atom, call, literal, some, struct
from burngen.export.graph import Call, Struct, Value, values_in
from burngen.export.resizing import shared_method
from burngen.tensor.dtypes import is_float
from burngen.tensor.ops.settings import sides

if TYPE_CHECKING:
    from burngen.export.burn.body import Body

DEVICE = atom("device")


class Unfit(Exception):
    """Burn's layer would not compute what this one does."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


def require_one_dtype(node: Call) -> None:
    """Burn's layers take floats, and promote nothing."""
    x = next(iter(node.args.values()))
    require(isinstance(x, Value) and (is_float(x.dtype) or isinstance(node.module, nn.Embedding)))
    weights = (tree.tensor_of(leaf) for _, leaf in tree.leaves(node.module))
    dtypes = {x.dtype for x in values_in([node.args, node.result])} | {x.dtype for x in weights}
    require(sum(map(is_float, dtypes)) == 1)


def _plain(body: Body, layer: Expr, node: Call) -> Expr:
    (x,) = node.args.values()
    return layer.method("forward", body.tensor(x))


@dataclass(frozen=True)
class Layer:
    """An entry of `LAYERS`."""

    path: str
    """Below `burn::nn`."""
    fields: str
    """The Python fields that `config` accounts for. A layer with another one is unfit."""
    config: Callable[[Any], dict[str, Any]] | None = None
    """The arguments of the config's `new`. A `Setting` stands for a `with_` method instead.

    Without it, the layer is built by its own `new()`.
    """
    forward: Callable[[Body, Expr, Call], Expr] = _plain
    device: bool = True
    """Whether the config's `init` takes the device."""
    optional: tuple[str, ...] = ()
    """The fields that are an `Option` in Burn only."""
    new: Callable[[Any], Expr] | None = None
    """The whole constructor, for a layer that is built in another way."""
    state: tuple[str, Callable[[Expr], Expr]] | None = None
    """For a layer that gives its state in a struct: its type, and how to get its tensors."""

    @property
    def type(self) -> str:
        return f"burn::nn::{self.path}"

    def configured(self, layer: Any) -> Expr:
        """The config that describes `layer`."""
        require({field.name for field in schema_of(layer).fields} <= set(self.fields.split()))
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
        return config.method("init", *[DEVICE] * self.device)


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
    sizes = {name: getattr(m, name) for name in ("output_size", "kernel_size") if hasattr(m, name)}
    steps = {name: _ones(m, name) for name in ("stride", "dilation")}
    return sizes | steps | {"padding": _ones(m, "padding", 0)}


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


def _group_norm(m: Any) -> dict[str, Any]:
    require((m.gamma is not None) == (m.beta is not None) == m.affine)
    sizes = {"num_groups": m.num_groups, "num_channels": m.num_channels}
    return sizes | {"epsilon": _epsilon(m), "affine": Setting(m.affine, True)}


def _instance_norm(m: Any) -> dict[str, Any]:
    require((m.gamma is not None) == (m.beta is not None) == m.affine)
    return {
        "num_channels": m.num_channels,
        "epsilon": _epsilon(m),
        "affine": Setting(m.affine, True),
    }


def _response_norm(m: Any) -> dict[str, Any]:
    usual = {"alpha": 1e-4, "beta": 0.75, "k": 1.0}
    return {"size": m.size} | {
        name: Setting(float(getattr(m, name)), usual[name]) for name in usual
    }


def _call_response_norm(body: Body, layer: Expr, node: Call) -> Expr:
    require(node.result.ndim > 2)
    return _plain(body, layer, node)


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
        **{name: getattr(m, name) for name in ("n_heads", "n_heads_kv", "d_head")},
        "dropout": _inner_dropout(m.dropout),
        "min_float": Setting(float(m.min_float), -1e4),
    }


def _transformer(m: Any, attentions: list[Any], norms: list[Any]) -> dict[str, Any]:
    """The config of an encoder or a decoder with the one layer `m`."""
    mha, norm = _alike(nn.MultiHeadAttention, *attentions), _alike(nn.LayerNorm, *norms)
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


def _encoder_layer(m: Any) -> dict[str, Any]:
    return _transformer(m, [m.mha], [m.norm_1, m.norm_2])


def _decoder_layer(m: Any) -> dict[str, Any]:
    return _transformer(m, [m.self_attn, m.cross_attn], [m.norm_1, m.norm_2, m.norm_3])


def _encoder(m: Any) -> dict[str, Any]:
    layer = _alike(nn.TransformerEncoderLayer, *m.layers)
    return _encoder_layer(layer) | {"n_layers": len(m.layers)}


def _decoder(m: Any) -> dict[str, Any]:
    layer = _alike(nn.TransformerDecoderLayer, *m.layers)
    return _decoder_layer(layer) | {"n_layers": len(m.layers)}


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


def _of_rank(rank: int) -> Callable[[Body, Expr, Call], Expr]:
    def forward(body: Body, layer: Expr, node: Call) -> Expr:
        x, *rest = node.args.values()
        require(x.ndim == rank and rest in ([], [0]))
        return layer.method("forward", body.tensor(x))

    return forward


def _call_rotary(body: Body, layer: Expr, node: Call) -> Expr:
    x, offset = node.args.values()
    require(not isinstance(offset, Value))
    if offset != 0:
        return layer.method("apply", body.tensor(x), body.size(offset))
    return layer.method("forward", body.tensor(x))


def _call_embedding(body: Body, layer: Expr, node: Call) -> Expr:
    return body.lookup(node.args["x"], node.result, lambda rows: layer.method("forward", rows))


def _masks(body: Body, node: Call, x: Any, keys: Any, prefix: str = "") -> dict[str, Expr | None]:
    """The masks of an attention layer, as Burn takes them."""
    args, (batch, length, _) = node.args, x.shape
    require(all(args.get(name) is None for name in ("cache", "bias", "projected")))
    pad, attn = f"{prefix}mask_pad", f"{prefix}mask_attn"
    padding, pairs = args[pad], None
    if args["causal"] and prefix != "memory_":
        # Burn lowers a later key's score as it does a masked one's, where we leave the key out.
        require(padding is None and args[attn] is None and keys.shape[1] == length)
        require(getattr(node.module, "min_float", -1e4) <= -1e4)
        sizes = body.size(batch), body.size(length)
        pairs = call("burn::nn::attention::generate_autoregressive_mask", *sizes, body.device())
        pairs = pairs.typed("Tensor<3, Bool>", "mask")
    elif args[attn] is not None:
        pairs = body.aligned(args[attn], 3)
    return {pad: None if padding is None else body.tensor(padding), attn: pairs}


def _masked(inputs: Expr, masks: dict[str, Expr | None]) -> Expr:
    for name, mask in masks.items():
        inputs = inputs if mask is None else inputs.method(name, mask)
    return inputs.typed("Input", "input")


def _call_attention(body: Body, layer: Expr, node: Call) -> Expr:
    query = node.args["query"]
    key = node.args["key"] or query
    value = node.args["value"] or key
    kind = "burn::nn::attention::MhaInput"
    if query is key is value:
        inputs = call(f"{kind}::self_attn", body.tensor(query))
    else:
        inputs = call(f"{kind}::new", *map(body.tensor, (query, key, value)))
    return layer.method("forward", _masked(inputs, _masks(body, node, query, key))).dot("context")


def _call_encoder(body: Body, layer: Expr, node: Call) -> Expr:
    x = node.args["x"]
    inputs = call("burn::nn::transformer::TransformerEncoderInput::new", body.tensor(x))
    return layer.method("forward", _masked(inputs, _masks(body, node, x, x)))


def _call_encoder_layer(body: Body, layer: Expr, node: Call) -> Expr:
    x = node.args["x"]
    return layer.method("forward", body.tensor(x), *map(some, _masks(body, node, x, x).values()))


def _decoder_input(body: Body, node: Call) -> Expr:
    target, memory = node.args["target"], node.args["memory"]
    masks = _masks(body, node, target, target, "target_")
    masks |= _masks(body, node, target, memory, "memory_")
    kind = "burn::nn::transformer::TransformerDecoderInput"
    return _masked(call(f"{kind}::new", body.tensor(target), body.tensor(memory)), masks)


def _call_decoder(body: Body, layer: Expr, node: Call) -> Expr:
    return layer.method("forward", _decoder_input(body, node))


def _call_decoder_layer(body: Body, layer: Expr, node: Call) -> Expr:
    raise Unfit  # Burn's layer keeps its result in a private field.


def _call_cross_attention(body: Body, layer: Expr, node: Call) -> Expr:
    query, context, mask, projected = node.args.values()
    require(projected is None)
    mask = some(mask and body.tensor(mask))
    return layer.method("forward", body.tensor(query), body.tensor(context), mask)


def _call_gate(body: Body, layer: Expr, node: Call) -> Expr:
    require(all(value.ndim == 2 for value in node.args.values()))
    return layer.method("gate_product", *map(body.tensor, node.args.values()))


def _call_recurrent(body: Body, layer: Expr, node: Call) -> Expr:
    x, state, lengths = node.args.values()
    require(lengths is None)
    if isinstance(state, Struct):
        cell, hidden = (body.tensor(state.fields[name]) for name in ("cell", "hidden"))
        start = call("burn::nn::LstmState::new", cell, hidden).typed("LstmState", "state")
        return layer.method("forward", body.tensor(x), some(start))
    return layer.method("forward", body.tensor(x), some(state and body.tensor(state)))


def _call_rnn(body: Body, layer: Expr, node: Call) -> Expr:
    """Burn wraps this layer's state in a struct."""
    x, state, lengths = node.args.values()
    require(lengths is None)
    start = state and call("burn::nn::RnnState::new", body.tensor(state)).typed("RnnState", "state")
    return layer.method("forward", body.tensor(x), some(start))


def _numbers(path: str, **defaults: float) -> Layer:
    """A layer with no weights, whose settings are floats."""

    def config(m: Any) -> dict[str, Any]:
        return {name: Setting(float(getattr(m, name)), usual) for name, usual in defaults.items()}

    return Layer(path, " ".join(defaults), config, device=False)


def _family(
    prefix: str, names: str, fields: str, config: Callable[[Any], dict[str, Any]]
) -> dict[type, Layer]:
    """Layers that share a form of config, and have the same names in Burn."""
    device = "weight" in fields
    return {
        getattr(nn, name): Layer(prefix + name, fields, config, device=device)
        for name in names.split()
    }


_LSTM_STATE = "LstmState", lambda state: state.method("unpack")
_RNN_STATE = "RnnState", lambda state: state.dot("hidden")
_BOTH_WAYS = "forward reverse d_hidden batch_first"
_CONV = "weight bias stride kernel_size dilation groups padding"
_WINDOWS = "kernel_size stride dilation padding"
_POOL = "stride kernel_size padding ceil_mode"

LAYERS: dict[type, Layer] = {
    nn.Linear: Layer("Linear", "weight bias", _linear),
    nn.Embedding: Layer(
        "Embedding",
        "weight padding_idx",
        _embedding,
        _call_embedding,
    ),
    nn.Dropout: Layer("Dropout", "prob", _dropout, device=False),
    nn.Identity: Layer("Identity", ""),
    nn.Relu: Layer("Relu", ""),
    nn.Sigmoid: Layer("Sigmoid", ""),
    nn.Tanh: Layer("Tanh", ""),
    nn.Silu: Layer("activation::SiLU", ""),
    nn.HardSwish: Layer("activation::HardSwish", ""),
    nn.Relu6: Layer("activation::Relu6", ""),
    nn.Selu: Layer("Selu", ""),
    nn.Mish: Layer("activation::Mish", ""),
    nn.GLU: Layer("GLU", "dim", new=lambda m: call("burn::nn::GLU::new", literal(m.dim))),
    nn.Hardtanh: _numbers("activation::Hardtanh", min_val=-1.0, max_val=1.0),
    nn.Gelu: Layer(
        "Gelu",
        "approximate",
        new=lambda m: call("burn::nn::Gelu::new" + "_approximate" * m.approximate),
    ),
    nn.LeakyRelu: _numbers("LeakyRelu", negative_slope=0.01),
    nn.Elu: _numbers("Elu", alpha=1.0),
    nn.HardSigmoid: _numbers("HardSigmoid", alpha=0.2, beta=0.5),
    nn.Softplus: _numbers("Softplus", beta=1.0),
    nn.PRelu: Layer(
        "PRelu",
        "alpha alpha_value",
        lambda m: {
            "num_parameters": Setting(m.alpha.shape[0], 1),
            "alpha": Setting(float(m.alpha_value), 0.25),
        },
    ),
    nn.SwiGlu: Layer("SwiGlu", "linear_inner linear_outer", _swiglu),
    **_family("conv::", "Conv1d Conv2d Conv3d", _CONV, _conv),
    **_family(
        "conv::",
        "ConvTranspose1d ConvTranspose2d ConvTranspose3d",
        f"{_CONV} padding_out channels",
        _conv_transpose,
    ),
    **_family("pool::", "MaxPool1d MaxPool2d", f"{_POOL} dilation", _max_pool),
    **_family("pool::", "AvgPool1d AvgPool2d", f"{_POOL} count_include_pad", _avg_pool),
    **_family("pool::", "AdaptiveAvgPool1d AdaptiveAvgPool2d", "output_size", _adaptive_pool),
    **_family(
        "interpolate::",
        "Interpolate1d Interpolate2d",
        "output_size scale_factor mode align_corners",
        _interpolate,
    ),
    **_family("", "Unfold4d", _WINDOWS, _windows),
    **_family("", "Fold4d", f"output_size {_WINDOWS}", _windows),
    **_family("", "PixelShuffle", "upscale_factor", lambda m: {"factor": m.upscale_factor}),
    **_family("", "PixelUnshuffle", "downscale_factor", lambda m: {"factor": m.downscale_factor}),
    nn.InstanceNorm: Layer(
        "InstanceNorm", "gamma beta num_channels epsilon affine", _instance_norm
    ),
    nn.LocalResponseNorm: Layer(
        "LocalResponseNorm", "size alpha beta k", _response_norm, _call_response_norm, device=False
    ),
    nn.LayerNorm: Layer(
        "LayerNorm",
        "gamma beta epsilon",
        lambda m: {
            "d_model": m.gamma.shape[0],
            "epsilon": _epsilon(m),
            "bias": Setting(m.beta is not None, True),
        },
    ),
    nn.RmsNorm: Layer("RmsNorm", "gamma epsilon", _rms_norm),
    nn.GroupNorm: Layer(
        "GroupNorm", "gamma beta num_groups num_channels epsilon affine", _group_norm
    ),
    nn.BatchNorm: Layer(
        "BatchNorm", "gamma beta running_mean running_var momentum epsilon", _batch_norm
    ),
    nn.PositionalEncoding: Layer(
        "PositionalEncoding", "sinusoids max_sequence_size max_timescale", _positional, _of_rank(3)
    ),
    nn.RotaryEncoding: Layer(
        "RotaryEncoding", "freq_complex theta start_offset halves", _rotary, _call_rotary
    ),
    nn.PositionWiseFeedForward: Layer(
        "transformer::PositionWiseFeedForward",
        "linear_inner linear_outer dropout gelu",
        _feed_forward,
    ),
    nn.MultiHeadAttention: Layer(
        "attention::MultiHeadAttention",
        "query key value output dropout activation d_model n_heads d_k min_float quiet_softmax "
        "n_heads_kv kdim vdim score_scale",
        _attention,
        _call_attention,
    ),
    nn.TransformerEncoderLayer: Layer(
        "transformer::TransformerEncoderLayer",
        "mha pwff norm_1 norm_2 dropout norm_first",
        _encoder_layer,
        _call_encoder_layer,
        new=_new_transformer_layer,
    ),
    nn.TransformerEncoder: Layer(
        "transformer::TransformerEncoder",
        "layers d_model d_ff n_heads n_layers dropout norm_first quiet_softmax",
        _encoder,
        _call_encoder,
    ),
    nn.TransformerDecoderLayer: Layer(
        "transformer::TransformerDecoderLayer",
        "cross_attn self_attn pwff norm_1 norm_2 norm_3 dropout norm_first",
        _decoder_layer,
        _call_decoder_layer,
        new=_new_transformer_layer,
    ),
    nn.TransformerDecoder: Layer(
        "transformer::TransformerDecoder",
        "layers d_model d_ff n_heads n_layers dropout norm_first quiet_softmax",
        _decoder,
        _call_decoder,
    ),
    nn.CrossAttention: Layer(
        "attention::CrossAttention",
        "query key value output dropout n_heads n_heads_kv d_head scale min_float quiet_softmax",
        _cross_attention,
        _call_cross_attention,
    ),
    nn.GateController: Layer(
        "GateController", "input_transform hidden_transform", _gate, _call_gate, new=_new_gate
    ),
    nn.Lstm: Layer(
        "Lstm",
        "input_gate forget_gate output_gate cell_gate d_hidden",
        _lstm,
        _call_recurrent,
        optional=("forget_gate",),
        state=_LSTM_STATE,
    ),
    nn.BiLstm: Layer(
        "BiLstm",
        "forward reverse d_hidden",
        lambda m: _lstm(_alike(nn.Lstm, m.forward, m.reverse)),
        _call_recurrent,
        state=_LSTM_STATE,
    ),
    nn.Gru: Layer(
        "Gru", "update_gate reset_gate new_gate d_hidden reset_after", _gru, _call_recurrent
    ),
    nn.BiGru: Layer("BiGru", _BOTH_WAYS, _bi_gru, _call_recurrent),
    nn.Rnn: Layer(
        "Rnn",
        "gate d_hidden batch_first reverse clip hidden_activation",
        _rnn,
        _call_rnn,
        state=_RNN_STATE,
    ),
    nn.BiRnn: Layer("BiRnn", _BOTH_WAYS, _bi_rnn, _call_rnn, state=_RNN_STATE),
}
