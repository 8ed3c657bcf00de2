"""The settings of built-in layers, which a file keeps and a load compares with the module's.

A file lists a layer's settings under the name of the layer's first tensor, so they follow that
tensor through layouts, `rename=` and renumbered lists. A layer without tensors is listed under its
path and a dot. Nested layers may start with the same tensor, so each name has its layers by class,
the outermost first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from burngen.core import tree
from burngen.core.schema import is_module, schema_of, value_of
from burngen.record.faults import plain
from burngen.record.layouts import Settings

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
_IDLE_IN_INFERENCE = ("Dropout", "Identity")


@dataclass(slots=True)
class Layer:
    """A built-in layer in a module.

    Attributes:
        prefix: Its path and a dot, or nothing for the root.
        name: That of the built-in class, which the layer's own may extend.
        values: Its settings, as JSON has them.
        tensors: The paths of the tensors that a save or a load must take for these to count.
        is_innermost: Whether no layer inside it starts with the same tensor.
    """

    prefix: str
    name: str
    values: dict[str, Any]
    tensors: list[str] = field(default_factory=list)
    is_innermost: bool = True

    def is_among(self, paths: Collection[str], only: tree.Globs | None) -> bool:
        """Whether the layer is part of what `only` chose, which is the tensors at `paths`."""
        if self.tensors:
            return all(path in paths for path in self.tensors)
        return only is None or tree.matches(self.prefix, only)


def layers_of(module: object, paths: Collection[str]) -> list[Layer]:
    """The layers that have something to state, parents first. `paths` are the stored tensors'."""
    layers: dict[str, Layer] = {}
    unused = set()
    for path, value, _ in tree.walk(module):
        if is_module(value) and path not in unused and (kept := _kept(type(value))):
            name, fields = kept
            prefix = f"{path}." if path else ""
            values = {key: _as_json(value_of(value, key)) for key in fields}
            layers[prefix] = Layer(prefix, name, values)
            if name == "MultiHeadAttention":
                unused.add(f"{prefix}activation")  # It is there only for Burn's records.
    for path in paths if layers else ():
        prefix = ""
        for segment in path.split("."):
            if prefix in layers:
                layers[prefix].tensors.append(path)
            prefix += f"{segment}."
    innermost = {layer.tensors[0]: layer for layer in layers.values() if layer.tensors}
    for layer in (layer for layer in layers.values() if layer.tensors):
        layer.is_innermost = innermost[layer.tensors[0]] is layer
        if "." not in layer.tensors[0][len(layer.prefix) :]:
            del layer.tensors[1:]  # A convolution's stride goes with its weight, bias or not.
    return list(layers.values())


def stated_settings(
    module: object, paths: Collection[str], names: Mapping[str, str], only: tree.Globs | None = None
) -> Settings:
    """What a file says of `module`. `names` has the file's name for each path that it holds."""
    found: dict[str, dict[str, Any]] = {}
    for layer in layers_of(module, paths):
        if layer.is_among(names, only):
            name = names[layer.tensors[0]] if layer.tensors else layer.prefix
            found.setdefault(name, {})[layer.name] = layer.values
    return found


def differences(layer: Layer, stated: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """The path, the module's value and the file's, for each setting that both have and differ in.

    If the class differs, that is the one difference, at the layer's own path.
    """
    if layer.name not in stated and stated and layer.is_innermost:
        yield layer.prefix[:-1], layer.name, plain(list(stated)[-1])
    for key, theirs in stated.get(layer.name, {}).items():
        if key in layer.values and not _same(layer.values[key], theirs):
            yield layer.prefix + key, _shown(layer.values[key]), _shown(theirs)


def _kept(cls: Any) -> tuple[str, tuple[str, ...]] | None:
    """The name of the built-in layer that `cls` is or extends, and the fields to keep of it."""
    for base in cls.__mro__:
        if base.__module__.startswith("burngen.nn."):
            return _kept_of_built_in(base)
    return None


@functools.cache
def _kept_of_built_in(cls: type) -> tuple[str, tuple[str, ...]] | None:
    name, schema = cls.__name__, schema_of(cls)
    if name == "PositionWiseFeedForward":
        return name, ("gelu",)  # Its activation may be a plain function, which no walk meets.
    left_out = _LEFT_OUT.get(name, "").split()
    fields = tuple(key for key in schema.constants if key not in left_out)
    # A bare activation has no setting, yet another one in its place computes something else.
    is_telling = (fields or not schema.fields) and name not in _IDLE_IN_INFERENCE
    return (name, fields) if is_telling else None


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    # An activation is known by a name that `nn.LeakyRelu()` and `F.leaky_relu` share.
    source = value if hasattr(value, "__name__") else type(value)
    is_ours = str(getattr(source, "__module__", "")).startswith("burngen.")
    return source.__name__.replace("_", "").lower() if is_ours else "custom"


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-7)  # One may have been a float32.
    return bool(ours == theirs)


def _shown(value: Any) -> str:
    return plain(value).replace("[", "(").replace("]", ")")
