"""Which built-in layer a group of tensors belongs to.

Names and shapes suggest a layer. It is accepted only if, once built, it would store exactly those
names and shapes, so a wrong guess still loads.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from burngen import nn
from burngen.backend import use_backend
from burngen.record.arrays import kind_of
from burngen.record.layouts import LayoutName
from burngen.record.outline import Outline
from burngen.record.stored import Stored
from burngen.saving.layout import laid_out, spellings
from burngen.scaffold.expressions import ABSENT, Argument, InitCall, list_of

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
ByClass: TypeAlias = Mapping[str, Mapping[str, Any]]

UNKNOWN = "Not in the file: "
"""The start of a note that lists settings."""

_EMBEDDING = re.compile(r"emb|^w[tp]e$|^shared$|token|^tok$|position|vocab|lookup|attention_bias")
_LINEAR = re.compile(
    r"fc|lin|proj|dense|head|classifier|out|gate|query|key|value|^to_|^w?[qkvoi]*_?\d*$"
)
_BUFFER = re.compile(r"mask|buffer|freq|cache|^pe$")
_STACKED = re.compile(r"((?:weight|bias)_[ih]h)_l(\d+)((?:_reverse)?)")
_HEADS = "Set n_heads: the file does not hold it, and any number loads."
_BATCH_FIRST = "It is batch first."


def recognise(
    name: str, tensors: Mapping[str, Stored], layout: LayoutName, stated: ByClass
) -> InitCall | None:
    """The layer called `name` that holds these tensors, by their names within it.

    `stated` has the settings that the file lists for these tensors.
    """
    if not all(is_float(tensor) and tensor.size for tensor in tensors.values()):
        return None
    if "weight_ih_l1" in tensors or ("weight_ih_l0" in tensors and "RecurrentStack" in stated):
        return _stack(tensors, layout, stated)
    shapes = {path: tensor.shape for path, tensor in tensors.items()}
    # Old PyTorch files call a norm's tensors as Burn does, and loading takes either name.
    spelling = "burn" if "gamma" in shapes else layout
    calls = _candidates("group" if "GroupNorm" in stated else name.lower(), shapes, spelling)
    # A class that the file names goes before any guess.
    for call in sorted(calls, key=lambda call: call.callee.removeprefix("nn.") not in stated):
        if _stored_by(call, spelling) == shapes:
            call = _with_settings(call, stated)
            wide = any(tensor.dtype.name == "float64" for tensor in tensors.values())
            dtype = Argument("dtype", "float64" if wide else None, keyword=True, default=None)
            return replace(call, arguments=(*call.arguments, dtype))
    return None


def _stack(tensors: Mapping[str, Stored], layout: LayoutName, stated: ByClass) -> InitCall | None:
    """One of PyTorch's recurrent layers, whose names number the layers inside it."""
    members: dict[str, dict[str, Stored]] = defaultdict(dict)
    for path, tensor in tensors.items():
        if not (name := _STACKED.fullmatch(path)):
            return None
        members[name[2]][f"{name[1]}_l0{name[3]}"] = tensor
    inner = {kind: values for kind, values in stated.items() if kind != "RecurrentStack"}
    layers = []
    for at in range(len(members)):
        if (layer := recognise("", members[str(at)], layout, inner)) is None:
            return None
        layers.append(replace(layer, notes=tuple(x for x in layer.notes if x != _BATCH_FIRST)))
    if len({(layer.callee, layer.arguments[1]) for layer in layers}) > 1:
        return None  # A stack has one class of layer, and one hidden size.
    unknown = _unknown("batch_first, dropout")
    stack = _layer("RecurrentStack", {"layers": list_of(layers)}, unknown, batch_first=True)
    return _with_settings(stack, stated)


def without_tensors(stated: ByClass) -> InitCall | None:
    """The layer that a file states for a place with no tensors, if its settings can build it."""
    kind = next(iter(stated), "")
    if not hasattr(cls := getattr(nn, kind, None), "__burngen__") or kind == "Sequential":
        return None
    parameters = inspect.signature(cls).parameters.values()  # type: ignore[arg-type]
    if any(one.default is one.empty and one.name not in stated[kind] for one in parameters):
        return None
    return _with_settings(InitCall(f"nn.{kind}"), stated)


def _with_settings(call: InitCall, stated: ByClass) -> InitCall:
    """`call` with the file's settings. If one is no argument of the layer, the load will say so."""
    if (kind := call.callee.removeprefix("nn.")) not in stated:
        return call
    parameters = inspect.signature(getattr(nn, kind).__init__).parameters
    arguments = {argument.name: argument for argument in call.arguments}
    given = {key: value for values in reversed([*stated.values()]) for key, value in values.items()}
    guessed = arguments["groups"].value if "groups" in arguments else 1
    if kind.startswith("Conv") and type(groups := given.get("groups")) is int:
        # The weight's shape shows the channels of one group.
        size = arguments["channels_out" if "Transpose" in kind else "channels_in"]
        arguments[size.name] = replace(size, value=size.value // guessed * groups)
    for key in (key for key in parameters if key in given):
        value = _literal(given[key])
        usual = Argument(key, value, keyword=True, default=parameters[key].default)
        if key in arguments or value != usual.default:
            arguments[key] = replace(arguments.get(key, usual), value=value)
    return InitCall(call.callee, tuple(arguments.values()))


def _literal(value: Any) -> Any:
    """A setting as a constructor takes it. One integer stands for all the axes."""
    if not isinstance(value, list):
        return value
    if value and all(type(item) is int and item == value[0] for item in value):
        return value[0]
    return tuple(map(_literal, value))


def lone_tensor(name: str, tensor: Stored, *, in_list: bool) -> InitCall:
    """A tensor that belongs to no built-in layer."""
    dtype = None if is_float(tensor) and tensor.dtype.name != "float64" else tensor.dtype.name
    arguments = Argument("shape", tensor.shape), Argument("dtype", dtype, default=None)
    zeros = InitCall("bg.Tensor.zeros", arguments)
    if name.startswith("running_") and is_float(tensor):
        note = "A guess from the name: forward updates it."
        return InitCall("bg.RunningState", (Argument("value", zeros),), (note,))
    if tensor.id is None and not in_list:
        if not is_float(tensor):
            return zeros
        if _BUFFER.search(name.lower()) or (name == "bias" and len(tensor.shape) == 4):
            return replace(zeros, notes=("A guess: a buffer, which is saved and never trained.",))
    return InitCall("bg.Param", (Argument("value", zeros),))


def is_float(tensor: Stored) -> bool:
    return tensor.scale is not None or kind_of(tensor.dtype) == "float"


@functools.lru_cache(maxsize=256)
def _stored_by(call: InitCall, layout: LayoutName) -> Shapes:
    with use_backend("numpy"):  # Parameters are lazy, so this allocates none.
        build = getattr(nn, call.callee.removeprefix("nn."))
        layer = build(**{argument.name: argument.value for argument in call.arguments})
        slots = Outline(layer).slots
        stored, *_ = laid_out(slots, spellings(layer, slots, layout))
    return {path: tensor.shape for path, tensor in stored.items()}


def _layer(kind: str, sizes: dict[str, Any], *notes: str, **settings: Any) -> InitCall:
    arguments = [Argument(name, size) for name, size in sizes.items()]
    # A setting that the file does not hold is spelled out, ready to be changed.
    for name, value in settings.items():
        default = kind != "SwiGlu" if name == "bias" else ABSENT
        arguments.append(Argument(name, value, keyword=True, default=default))
    return InitCall(f"nn.{kind}", tuple(arguments), notes)


def _unknown(settings: str) -> str:
    return f"{UNKNOWN}{settings}."


def _candidates(name: str, shapes: Shapes, layout: LayoutName) -> Iterator[InitCall]:
    bias = any("bias" in path for path in shapes)
    match shapes.get("weight") or shapes.get("gamma") or shapes.get("alpha"):
        case (size,):
            yield from _norms(name, size, layout)
        case (rows, columns):
            if _EMBEDDING.search(name) and not re.search("proj|head|out", name):
                notes = [] if "embed" in name else ["An Embedding, going by its name."]
                yield _layer("Embedding", {"n_embedding": rows, "d_model": columns}, *notes)
            d_input, d_output = (rows, columns) if layout == "burn" else (columns, rows)
            notes = [] if bias or _LINEAR.search(name) else ["This could also be an Embedding."]
            yield _layer("Linear", {"d_input": d_input, "d_output": d_output}, *notes, bias=bias)
        case tuple(shape) if 3 <= len(shape) <= 5:
            yield from _convolutions(name, shape, bias)
        case None:
            # Each matrix as [inputs, outputs].
            order = 1 if layout == "burn" else -1
            matrices = {path: shape[::order] for path, shape in shapes.items() if len(shape) == 2}
            yield from _recurrent(matrices, bias)
            yield from _transformer_parts(matrices, bias)


def _norms(name: str, size: int, layout: LayoutName) -> Iterator[InitCall]:
    epsilon = _unknown("epsilon")
    yield _layer("BatchNorm", {"num_features": size}, epsilon, epsilon=1e-5)
    if re.search("group|^gn", name):
        sizes = {"num_groups": 1, "num_channels": size}
        yield _layer("GroupNorm", sizes, _unknown("num_groups (the 1), epsilon"), epsilon=1e-5)
    # No name settles it: wav2vec2 calls a GroupNorm layer_norm.
    yield _layer("LayerNorm", {"d_model": size}, "Or a GroupNorm.", epsilon, epsilon=1e-5)
    if layout == "burn":
        yield _layer("PRelu", {"num_parameters": size})
    elif re.search("relu|act", name) or size == 1:
        yield _layer("PRelu", {"num_parameters": size}, "A guess: a lone vector.")
    note = "Or a LayerNorm without a bias."
    yield _layer("RmsNorm", {"d_model": size}, note, epsilon, epsilon=1e-5)


def _convolutions(name: str, shape: tuple[int, ...], bias: bool) -> list[InitCall]:
    first, second, *kernel = shape
    size = kernel[0] if len(set(kernel)) == 1 else tuple(kernel)
    settings = {"stride": 1, "padding": 0, "bias": bias}
    kind, unknown = f"Conv{len(kernel)}d", _unknown("stride, padding, dilation, groups")
    sizes = {"channels_in": second, "channels_out": first, "kernel_size": size}
    # The length of a bias shows which of the weight's axes is the output.
    doubts = ["Or a transposed one."] if first == second or not bias else []
    usual = _layer(kind, sizes, *doubts, unknown, **settings)
    if second == 1 < first and re.search("depthwise|dw|^dconv", name):
        notes = "Depthwise, going by its name.", *doubts, _unknown("stride, padding, dilation")
        usual = _layer(kind, sizes | {"channels_in": first}, *notes, groups=first, **settings)
    sizes = sizes | {"channels_in": first, "channels_out": second}
    note = "Transposed, going by its name or its bias."
    transposed = _layer(f"ConvTranspose{len(kernel)}d", sizes, note, unknown, **settings)
    is_transposed = re.search("deconv|transp|convt|upconv", name)
    return [transposed, usual] if is_transposed else [usual, transposed]


def _recurrent(matrices: Shapes, bias: bool) -> Iterator[InitCall]:
    inputs = [s for path, s in matrices.items() if re.search("input_transform|weight_ih", path)]
    hidden = [s for path, s in matrices.items() if re.search("hidden_transform|weight_hh", path)]
    if inputs and hidden:
        sizes = {"d_input": inputs[0][0], "d_hidden": hidden[0][0]}
        reset, activation = _unknown("reset_after"), _unknown("hidden_activation")
        for ways in ("", "Bi"):
            yield _layer(f"{ways}Lstm", sizes, _BATCH_FIRST, bias=bias)
            yield _layer(f"{ways}Gru", sizes, _BATCH_FIRST, reset, bias=bias, reset_after=True)
            yield _layer(f"{ways}Rnn", sizes, _BATCH_FIRST, activation, bias=bias)


def _transformer_parts(matrices: Shapes, bias: bool) -> Iterator[InitCall]:
    if output := matrices.get("output.weight") or matrices.get("out_proj.weight"):
        yield _layer("MultiHeadAttention", {"d_model": output[0]}, _HEADS, n_heads=1, bias=bias)
    if inner := matrices.get("linear_inner.weight"):
        unknown = _unknown("dropout, activation")
        yield _layer("PositionWiseFeedForward", {"d_model": inner[0], "d_ff": inner[1]}, unknown)
        yield _layer("SwiGlu", {"d_input": inner[0], "d_output": inner[1]}, bias=bias)
    if inner := matrices.get("pwff.linear_inner.weight") or matrices.get("linear1.weight"):
        sizes = {"d_model": inner[0], "d_ff": inner[1]}
        unknown = _unknown("norm_first, dropout, epsilon, activation (here Gelu; PyTorch has Relu)")
        yield _layer("TransformerEncoderLayer", sizes, _HEADS, unknown, n_heads=1, norm_first=False)
