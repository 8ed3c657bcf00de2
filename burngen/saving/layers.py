"""The built-in layers of a module, with the settings that change what they compute in inference."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from burngen.core import tree
from burngen.core.schema import is_module, schema_of, value_of

IDLE = ("Dropout", "Identity")
"""These do nothing in inference."""

_CONVOLUTIONS = [f"Conv{kind}{axes}d" for kind in ("", "Transpose") for axes in (1, 2, 3)]
_STACK = "d_model d_ff n_heads n_layers dropout norm_first quiet_softmax"

# Every other constant of a built-in layer is kept, so a new setting is safe without an entry here.
_LEFT_OUT = {
    # These act only in training, or on the initial values.
    "BatchNorm": "momentum",
    "Embedding": "padding_idx",
    "PRelu": "alpha_value",
    # These only bound the input.
    "AttentionCache": "capacity",
    "PositionalEncoding": "max_sequence_size",
    # These follow from the tensors' shapes and the settings that are kept.
    "MultiHeadAttention": "d_model d_k n_heads_kv kdim vdim",
    "CrossAttention": "n_heads_kv d_head",
    **dict.fromkeys(_CONVOLUTIONS, "kernel_size channels"),
    **dict.fromkeys(["GroupNorm", "InstanceNorm"], "num_channels affine"),
    **dict.fromkeys(["Lstm", "BiLstm", "Gru", "BiGru", "Rnn", "BiRnn"], "d_hidden"),
    # These are copies of what the stack's layers hold.
    **dict.fromkeys(["TransformerEncoder", "TransformerDecoder"], _STACK),
}
_ACTIVATIONS = {
    name.lower(): name
    for names in (
        "Elu Gelu GLU HardSigmoid HardSwish Hardtanh LeakyRelu LogSoftmax Mish",
        "Relu Relu6 Selu Sigmoid Silu Softmax Softplus Tanh",
    )
    for name in names.split()
}


@dataclass(slots=True)
class Layer:
    """A built-in layer in a module, or a built-in function in the place of one.

    Attributes:
        prefix: Its path and a dot, or nothing for the root.
        name: That of the built-in class, which the layer's own may extend.
        values: Its settings, as JSON has them.
        synonyms: For a setting, values that all mean the same in this layer.
        tensors: The paths of its stored tensors.
        owner: The built-in layer that it is a field of.
        is_innermost: Whether no layer inside it starts with the same tensor.
    """

    prefix: str
    name: str
    values: dict[str, Any]
    synonyms: dict[str, list[Any]] = field(default_factory=dict)
    tensors: list[str] = field(default_factory=list)
    owner: Layer | None = None
    is_innermost: bool = True

    def is_among(self, paths: Collection[str], only: tree.Globs | None) -> bool:
        """Whether the layer is part of what `only` chose, which is the tensors at `paths`."""
        if self.tensors:
            return any(path in paths for path in self.tensors)
        if self.owner is not None:
            return self.owner.is_among(paths, only)
        return only is None or tree.matches(self.prefix, only)


@dataclass(slots=True)
class Run:
    """The members without tensors that a Sequential applies in a row. There may be none.

    Attributes:
        key: Its place by `tensor`: "start", "before" or "end". A number follows if Sequentials
            further in have the same tensor.
        tensor: The first tensor of the member after it or, at the end, of the last member.
        previous: The first tensor of the member before it, if it lies between two.
        sequence: The Sequential's path and a dot.
        members: By path. None stands for a function or a module of the user's.
        stop: The path that comes after it.
    """

    key: str
    tensor: str
    previous: str | None
    sequence: str
    members: dict[str, Layer | None]
    stop: str

    def is_among(self, paths: Collection[str], only: tree.Globs | None) -> bool:
        """Whether the run is all built in, and the members on its sides are chosen."""
        if self.tensor not in paths or None in self.members.values():
            return False
        if self.previous is not None:
            return self.previous in paths
        return only is None or tree.matches(self.sequence, only)

    @property
    def steps(self) -> list[Layer]:
        return [layer for layer in self.members.values() if layer and layer.name not in IDLE]


def layers_of(module: object, paths: Collection[str]) -> tuple[list[Layer], list[Run]]:
    """What has something to state, parents first. `paths` are the stored tensors'."""
    layers: dict[str, Layer] = {}
    sequences: dict[str, Any] = {}
    for path, value, _ in tree.walk(module):
        if not callable(value):
            continue
        prefix, owner = f"{path}." if path else "", layers.get(path[: path.rfind(".") + 1])
        if _is_sequential(value):
            sequences[prefix] = value
        elif layer := _layer(prefix, value):
            layer.owner = owner if path else None
            # An attention has an activation only for Burn's records.
            if not (layer.owner and (layer.name in IDLE or _is_unused(layer.owner, path))):
                layers[prefix] = layer
    first: dict[str, str] = {}
    for path in paths if layers or sequences else ():
        prefix = ""
        for segment in path.split("."):
            if prefix in layers:
                layers[prefix].tensors.append(path)
            first.setdefault(prefix := f"{prefix}{segment}.", path)
    innermost = {layer.tensors[0]: layer for layer in layers.values() if layer.tensors}
    for layer in (layer for layer in layers.values() if layer.tensors):
        layer.is_innermost = innermost[layer.tensors[0]] is layer
    return list(layers.values()), _runs(sequences, layers, first)


def _is_unused(owner: Layer, path: str) -> bool:
    return owner.name == "MultiHeadAttention" and path == f"{owner.prefix}activation"


def _is_sequential(value: Any) -> bool:
    forward = getattr(type(value), "forward", None)
    return _is_ours(forward) and getattr(forward, "__qualname__", "") == "Sequential.forward"


def _runs(
    sequences: dict[str, Any], layers: Mapping[str, Layer], first: Mapping[str, str]
) -> list[Run]:
    """`first` has the first tensor below each prefix. Nested Sequentials count as one."""
    flat = {}
    while sequences:
        prefix = next(iter(sequences))
        length = len(sequences[prefix].layers)
        flat[prefix] = list(_members(prefix, sequences)), f"{prefix}layers.{length}"
    runs: list[Run] = []
    levels: dict[str, int] = {}
    for prefix, (paths, end) in reversed(flat.items()):
        members: dict[str, Layer | None] = {}
        previous, level = None, ""
        for path in paths:
            if (tensor := first.get(f"{path}.")) is None:
                members[path] = layers.get(f"{path}.")
                continue
            levels[tensor] = levels.get(tensor, 0) + 1
            level = str(levels[tensor]) if levels[tensor] > 1 else ""
            key = "before" if previous else "start"
            runs.append(Run(key + level, tensor, previous, prefix, members, path))
            members, previous = {}, tensor
        if previous:
            runs.append(Run("end" + level, previous, None, prefix, members, end))
    return runs


def _members(prefix: str, sequences: dict[str, Any]) -> Iterator[str]:
    """The paths that the Sequential at `prefix` applies. It and those in it leave `sequences`."""
    for position in range(len(sequences.pop(prefix).layers)):
        path = f"{prefix}layers.{position}"
        yield from _members(f"{path}.", sequences) if f"{path}." in sequences else [path]


def _layer(prefix: str, value: Any) -> Layer | None:
    if is_module(value):
        if (kept := _kept(type(value))) is None:
            return None
        values = {key: _as_json(value_of(value, key)) for key in kept[1]}
        return Layer(prefix, kept[0], values, _synonyms(value, values))
    if inspect.isfunction(value) and (name := _ACTIVATIONS.get(_as_json(value))):
        _, *settings = inspect.signature(value).parameters.values()
        return Layer(prefix, name, {one.name: _as_json(one.default) for one in settings})
    return None


def _synonyms(layer: Any, values: Mapping[str, Any]) -> dict[str, list[Any]]:
    if "score_scale" in values:
        return {"score_scale": [None, layer.d_k**-0.5]}
    if "padding" not in values:
        return {}
    size, stride = _per_axis(layer.kernel_size), _per_axis(layer.stride)
    dilation = _per_axis(values.get("dilation", [1] * len(size)))
    totals = [(extent - 1) * step for extent, step in zip(size, dilation, strict=False)]
    if any(total and step > 1 for total, step in zip(totals, stride, strict=False)):
        return {}  # What "same" adds then depends on the input.
    amounts = [[n // 2, n // 2 + 1] if n % 2 else n // 2 for n in totals]
    return {"padding": ["same", amounts, *(amounts if len(amounts) == 1 else ())]}


def _per_axis(value: Any) -> list[int]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_ours(source: Any) -> bool:
    return str(getattr(source, "__module__", "")).startswith("burngen.")


def _kept(cls: Any) -> tuple[str, tuple[str, ...]] | None:
    """The name of the built-in layer that `cls` is or extends, and the fields to keep of it."""
    for base in cls.__mro__:
        if base.__module__.startswith("burngen.nn."):
            return _kept_of_built_in(base)
    return None


@functools.cache
def _kept_of_built_in(cls: type) -> tuple[str, tuple[str, ...]] | None:
    name, schema = cls.__name__, schema_of(cls)
    if name in IDLE:
        return name, ()
    if name == "PositionWiseFeedForward":
        return name, ("gelu",)  # Its activation may be a function of the user's.
    left_out = _LEFT_OUT.get(name, "").split()
    fields = tuple(key for key in schema.constants if key not in left_out)
    # A bare activation has no setting, yet another one in its place computes something else.
    return (name, fields) if fields or not schema.fields else None


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    # An activation is known by a name that `nn.LeakyRelu()` and `F.leaky_relu` share.
    source = value if hasattr(value, "__name__") else type(value)
    return source.__name__.replace("_", "").lower() if _is_ours(source) else "custom"
