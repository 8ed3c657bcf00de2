"""The layers of torch.nn that have a twin in burngen, and the twin's exact settings.

A layer without one, or with a setting that its twin lacks, is ported from its source instead.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.utils import parametrize
from torch.nn.utils.weight_norm import WeightNorm

from burngen import nn
from burngen.scaffold.expressions import Argument, InitCall, list_of

TIED, RANK = "_port_is_tied", "_port_input_rank"
"""What the port notes on its own copy of a layer, since the twin depends on it."""

_signature = functools.cache(inspect.signature)
_NORM = {"weight": "gamma", "bias": "beta"}
_STATISTICS = {name: f"{name}.value()" for name in ("running_mean", "running_var")}
_TENSORS = {
    "nn.Linear": {"weight": "weight.T", "bias": "bias"},
    "nn.PRelu": {"weight": "alpha"},
    "nn.BatchNorm": _NORM | _STATISTICS,
    **{f"nn.{kind}Norm": _NORM for kind in ("Layer", "Rms", "Group", "Instance")},
    **{f"nn.{name}": {} for name in ("WeightNorm", "MultiHeadAttention", "RecurrentStack")},
}


def twin(layer: Any) -> InitCall | None:
    base = torch_class(layer)
    if base is None or base.__name__ not in _TWINS:
        return None
    subclasses = type(layer).__mro__[: type(layer).__mro__.index(base)]
    own = {name for cls in subclasses for name in vars(cls)}
    if re.fullmatch(f"(Conv|.*Pool).*{vars(layer).get(RANK, 0) - 1}d", base.__name__):
        return None  # It gets no batch axis, which its twin needs.
    if "weight_orig" in layer._parameters:
        return None  # A hook computes its weight.
    normed = weight_norm(layer)
    if own & {"forward", "_conv_forward", "__call__"} or ("weight" in own and normed is None):
        return None
    found = _TWINS[base.__name__](layer)
    if found is None or normed is None:
        return found
    return _call("WeightNorm", found, axis=None if normed.dim == -1 else normed.dim)


def torch_class(layer: Any) -> type | None:
    """The nearest class of torch.nn's own."""
    public = (cls for cls in type(layer).__mro__ if getattr(torch.nn, cls.__name__, None) is cls)
    return next(public, None)


def weight_norm(layer: Any) -> Any:
    """What applies weight norm to the layer, in PyTorch's old form or its new one."""
    if parametrize.is_parametrized(layer, "weight"):
        (first, *others) = layer.parametrizations.weight
        return first if type(first).__name__ == "_WeightNorm" and not others else None
    hooks = layer._forward_pre_hooks.values()
    return next((hook for hook in hooks if isinstance(hook, WeightNorm)), None)


def attention_in(layer: Any) -> Any:
    return next((x for x in layer.modules() if isinstance(x, torch.nn.MultiheadAttention)), None)


def tensor_path(call: InitCall, name: str) -> str | None:
    """How the twin spells what PyTorch's layer has as the tensor `name`."""
    return _TENSORS.get(call.callee, {"weight": "weight", "bias": "bias"}).get(name)


def _call(name: str, *args: Any, **keywords: Any) -> InitCall:
    """A call of `nn.<name>`, in which a setting that is the same on all axes is one number."""
    signature = _signature(getattr(nn, name))
    arguments = []
    for key, value in signature.bind(*args, **keywords).arguments.items():
        if isinstance(value, tuple | list) and key != "d_model":
            value = value[0] if len(set(value)) == 1 else tuple(value)
        default = signature.parameters[key].default
        if default is inspect.Parameter.empty:
            arguments.append(Argument(key, value))
        else:
            arguments.append(Argument(key, default if value == default else value, True, default))
    return InitCall(f"nn.{name}", tuple(arguments))


def _same(name: str, *settings: str) -> Callable[[Any], InitCall]:
    """For a twin that takes these attributes, in this order."""
    return lambda layer: _call(name, *(getattr(layer, setting) for setting in settings))


def _linear(layer: Any) -> InitCall:
    name = "TiedLinear" if getattr(layer, TIED, False) else "Linear"
    return _call(name, *reversed(layer.weight.shape), layer.bias is not None)


def _conv(layer: Any) -> InitCall | None:
    padding = 0 if layer.padding == "valid" else layer.padding
    if layer.padding_mode != "zeros":
        return None
    name = f"Conv{'Transpose' * layer.transposed}{len(layer.kernel_size)}d"
    sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride, padding
    settings = {"dilation": layer.dilation, "groups": layer.groups, "bias": layer.bias is not None}
    return _call(name, *sizes, *[layer.output_padding] * layer.transposed, **settings)


def _embedding(layer: Any) -> InitCall | None:
    if layer.max_norm is not None or layer.scale_grad_by_freq:
        return None
    return _call("Embedding", *layer.weight.shape, padding_idx=layer.padding_idx)


def _batch_norm(layer: Any) -> InitCall | None:
    if not (layer.affine and layer.track_running_stats) or layer.momentum is None:
        return None
    return _call("BatchNorm", layer.num_features, layer.eps, layer.momentum)


def _instance_norm(layer: Any) -> InitCall | None:
    settings = layer.num_features, layer.eps, layer.affine
    return None if layer.track_running_stats else _call("InstanceNorm", *settings)


def _layer_norm(layer: Any) -> InitCall | None:
    if layer.weight is None:
        return None
    shape = tuple(layer.weight.shape)
    size = shape[0] if len(shape) == 1 else shape
    return _call("LayerNorm", size, layer.eps, bias=layer.bias is not None)


def _rms_norm(layer: Any) -> InitCall | None:
    if layer.weight is None or layer.weight.ndim > 1:
        return None
    epsilon = torch.finfo(torch.float32).eps if layer.eps is None else layer.eps
    return _call("RmsNorm", len(layer.weight), epsilon)


def _pool(layer: Any) -> InitCall | None:
    if getattr(layer, "return_indices", False) or getattr(layer, "divisor_override", None):
        return None
    names = ("stride", "padding", "dilation", "count_include_pad", "ceil_mode")
    settings = {name: getattr(layer, name) for name in names if hasattr(layer, name)}
    if settings["stride"] == layer.kernel_size:
        settings["stride"] = None
    return _call(getattr(torch_class(layer), "__name__", ""), layer.kernel_size, **settings)


def _adaptive(layer: Any) -> InitCall | None:
    size = layer.output_size
    is_open = isinstance(size, tuple | list) and None in size
    return None if is_open else _call(getattr(torch_class(layer), "__name__", ""), size)


def _upsample(layer: Any) -> InitCall | None:
    # The twin takes only its size from a fractional factor, where PyTorch also places the samples.
    rank, factor = getattr(layer, RANK, 4) - 2, layer.scale_factor or 1
    if rank > 2 or any(one % 1 for one in (factor if isinstance(factor, tuple) else [factor])):
        return None
    mode = layer.mode.removeprefix("bi")
    aligned = bool(layer.align_corners) or mode.startswith("nearest")
    return _call(f"Interpolate{rank}d", layer.size, layer.scale_factor, mode, aligned)


def _patches(layer: Any) -> InitCall:
    settings = {name: getattr(layer, name) for name in ("stride", "padding", "dilation")}
    if isinstance(layer, torch.nn.Fold):
        return _call("Fold4d", layer.output_size, layer.kernel_size, **settings)
    return _call("Unfold4d", layer.kernel_size, **settings)


def _recurrent(layer: Any) -> InitCall | None:
    if layer.proj_size:
        return None
    name = "Bi" * layer.bidirectional + layer.mode.partition("_")[0].capitalize()
    relu = {"hidden_activation": _call("Relu")} if layer.mode == "RNN_RELU" else {}
    later = [layer.hidden_size * (1 + layer.bidirectional)] * (layer.num_layers - 1)
    sizes, bias = [layer.input_size, *later], bool(layer.bias)
    layers = list_of(_call(name, size, layer.hidden_size, bias, **relu) for size in sizes)
    return _call("RecurrentStack", layers, batch_first=layer.batch_first, dropout=layer.dropout)


def _attention(layer: Any) -> InitCall | None:
    if layer.bias_k is not None or layer.add_zero_attn:
        return None
    widths = {name: getattr(layer, name) for name in ("kdim", "vdim")}
    others = {name: None if size == layer.embed_dim else size for name, size in widths.items()}
    sizes = layer.embed_dim, layer.num_heads, layer.dropout
    return _call("MultiHeadAttention", *sizes, bias=layer.in_proj_bias is not None, **others)


def _transformer_layer(layer: Any, *count: int) -> InitCall | None:
    kinds = torch.nn.ReLU, torch.nn.GELU, torch.nn.SiLU
    functions = {getattr(torch.nn.functional, cls.__name__.lower()): cls for cls in kinds}
    activation = twin(functions.get(layer.activation, lambda: layer.activation)())
    drops = {one.p for one in layer.modules() if isinstance(one, torch.nn.Dropout)}
    if activation is None or drops != {layer.self_attn.dropout}:
        return None
    name = getattr(torch_class(layer), "__name__", "").removesuffix("Layer" if count else "")
    sizes = layer.linear1.in_features, layer.linear1.out_features, layer.self_attn.num_heads
    settings = {"activation": activation, "epsilon": layer.norm1.eps}
    settings["bias"] = layer.linear1.bias is not None
    return _call(name, *sizes, *count, layer.dropout.p, layer.norm_first, **settings)


def _transformer_stack(stack: Any) -> InitCall | None:
    first, *others = map(twin, stack.layers)
    if stack.norm is not None or first is None or any(other != first for other in others):
        return None
    return _transformer_layer(stack.layers[0], len(stack.layers))


def _when(holds: Callable[[Any], bool], make: Callable[[Any], InitCall]) -> Callable[[Any], Any]:
    return lambda layer: make(layer) if holds(layer) else None


_TWINS: dict[str, Callable[[Any], InitCall | None]] = {
    "Linear": _linear,
    "Embedding": _embedding,
    **{f"Conv{kind}{rank}d": _conv for kind in ("", "Transpose") for rank in (1, 2, 3)},
    **{f"BatchNorm{rank}d": _batch_norm for rank in (1, 2, 3)},
    **{f"InstanceNorm{rank}d": _instance_norm for rank in (1, 2, 3)},
    "SyncBatchNorm": _batch_norm,
    "LayerNorm": _layer_norm,
    "RMSNorm": _rms_norm,
    "GroupNorm": _same("GroupNorm", "num_groups", "num_channels", "eps", "affine"),
    # With an even size, the two libraries centre the window differently.
    "LocalResponseNorm": _when(
        lambda layer: layer.size % 2, _same("LocalResponseNorm", "size", "alpha", "beta", "k")
    ),
    **{f"{kind}Pool{rank}d": _pool for kind in ("Max", "Avg") for rank in (1, 2)},
    **{f"AdaptiveAvgPool{rank}d": _adaptive for rank in (1, 2)},
    **dict.fromkeys(("Upsample", "UpsamplingNearest2d", "UpsamplingBilinear2d"), _upsample),
    **dict.fromkeys(("Fold", "Unfold"), _patches),
    "PixelShuffle": _same("PixelShuffle", "upscale_factor"),
    "PixelUnshuffle": _same("PixelUnshuffle", "downscale_factor"),
    **dict.fromkeys(("RNN", "LSTM", "GRU"), _recurrent),
    "MultiheadAttention": _attention,
    **{f"Transformer{kind}Layer": _transformer_layer for kind in ("Encoder", "Decoder")},
    **{f"Transformer{kind}": _transformer_stack for kind in ("Encoder", "Decoder")},
    "Dropout": _same("Dropout", "p"),
    "Flatten": _same("Flatten", "start_dim", "end_dim"),
    **{name: _same(name) for name in ("Identity", "Sigmoid", "Tanh", "Mish")},
    **{name: _same(name.capitalize()) for name in ("ReLU", "ReLU6", "SELU", "SiLU")},
    "GELU": lambda layer: _call("Gelu", layer.approximate == "tanh"),
    "ELU": _same("Elu", "alpha"),
    "GLU": _same("GLU", "dim"),
    "LeakyReLU": _same("LeakyRelu", "negative_slope"),
    "PReLU": _same("PRelu", "num_parameters"),
    "Hardsigmoid": lambda layer: _call("HardSigmoid", 1 / 6),
    "Hardswish": _same("HardSwish"),
    "Hardtanh": _same("Hardtanh", "min_val", "max_val"),
    "Softplus": _when(lambda layer: layer.threshold >= 20, _same("Softplus", "beta")),
    "Softmax": _when(lambda layer: layer.dim is not None, _same("Softmax", "dim")),
    "LogSoftmax": _when(lambda layer: layer.dim is not None, _same("LogSoftmax", "dim")),
}
