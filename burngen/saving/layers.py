"""The built-in layers of a module, with the settings that change what they compute in inference.

Every constant of a built-in layer is such a setting, unless its class says otherwise:

    _unstated            the fields to leave out
    _also_stated         the fields that count although they are no constants
    _is_idle             it does nothing in inference
    _is_chain            its `forward` applies its `layers` in turn
    _synonyms(setting)   the values that all mean the same in this layer
"""

from __future__ import annotations

import functools
import inspect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from burngen.core import tree
from burngen.core.schema import is_built_in, schema_of, value_of

# What files call the built-in functions that have a layer.
_FUNCTIONS = {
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
        name: That of `cls`, or for a function that of its layer.
        cls: The built-in class, which the layer's own may extend. None for a function.
        values: Its settings, as JSON has them.
        tensors: The paths of its stored tensors.
        is_taken: Whether it is part of what is saved or loaded.
        is_innermost: Whether no layer inside it starts with the same tensor.
    """

    prefix: str
    name: str
    cls: Any
    instance: Any
    values: dict[str, Any]
    tensors: Sequence[str] = ()
    is_taken: bool = False
    is_innermost: bool = True

    @property
    def is_idle(self) -> bool:
        return hasattr(self.cls, "_is_idle")

    def synonyms(self, setting: str) -> Any:
        has_any = hasattr(self.cls, "_synonyms")
        return _as_json(self.cls._synonyms(self.instance, setting)) if has_any else []


@dataclass(slots=True)
class Run:
    """The members without tensors that a Sequential applies in a row. There may be none.

    Attributes:
        key: Its place by `tensor`: "start", "before" or "end". A number follows if Sequentials
            further in have the same tensor.
        tensor: The first tensor of the member after it or, at the end, of the last member.
        path: That of its first member, or else of what comes after it.
    """

    key: str
    tensor: str
    path: str
    members: list[Layer]

    @property
    def steps(self) -> list[Layer]:
        return [layer for layer in self.members if not layer.is_idle]


def layers_of(
    module: object, paths: Collection[str], taken: Collection[str], only: tree.Globs | None
) -> tuple[list[Layer], list[Run]]:
    """What has something to state, parents first. Of the runs, only those that are taken.

    `paths` are the stored tensors', and `taken` those among them that `only` chose.
    """
    layers: dict[str, Layer] = {}
    lengths: dict[str, int] = {}
    for path, value, _ in tree.walk(module):
        if not callable(value):
            continue
        prefix, cls = f"{path}." if path else "", _built_in_base(value)
        if hasattr(cls, "_is_chain") and type(value).forward is cls.forward:
            lengths[prefix] = len(value.layers)
        elif layer := _layer(prefix, cls, value):
            owner = layers.get(_parent(prefix))
            unstated = getattr(owner and owner.cls, "_unstated", ())
            if not (owner and (layer.is_idle or path.rpartition(".")[2] in unstated)):
                layers[prefix] = layer

    below = _by_prefix(paths if layers or lengths else ())
    innermost = {below[prefix][0]: prefix for prefix in layers if prefix in below}
    for prefix, layer in layers.items():
        if prefix in below:
            layer.tensors, layer.is_innermost = below[prefix], innermost[below[prefix][0]] == prefix
            layer.is_taken = any(path in taken for path in layer.tensors)
        elif prefix and (owner := layers.get(_parent(prefix))):
            layer.is_taken = owner.is_taken
        else:
            layer.is_taken = only is None or tree.matches(prefix, only)

    runs = [
        Run(key, tensor, [*gap, stop][0], [layers[f"{path}."] for path in gap])
        for key, tensor, gap, stop in _gaps(lengths, below, taken, only)
        if all(f"{path}." in layers for path in gap)
    ]
    return list(layers.values()), runs


def _parent(prefix: str) -> str:
    return prefix[: prefix.rfind(".", 0, -1) + 1]


def _by_prefix(paths: Collection[str]) -> dict[str, list[str]]:
    below = defaultdict(list, {"": list(paths)} if paths else {})
    for path in paths:
        prefix = ""
        for segment in path.split("."):
            below[prefix := f"{prefix}{segment}."].append(path)
    return below


def _gaps(
    lengths: dict[str, int],
    below: Mapping[str, list[str]],
    taken: Collection[str],
    only: tree.Globs | None,
) -> Iterator[tuple[str, str, list[str], str]]:
    """Each run between taken tensors: its key, its tensor, its members' paths and the next path.

    `lengths` has the Sequentials by prefix. Nested ones count as one.
    """
    flat = {}
    while lengths:
        prefix, length = next(iter(lengths.items()))
        flat[prefix] = list(_members(prefix, lengths)), f"{prefix}layers.{length}"
    levels: Counter[str] = Counter()
    for prefix, (paths, end) in reversed(flat.items()):
        is_whole = only is None or tree.matches(prefix, only)
        gap: list[str] = []
        previous, level = None, ""
        for path in paths:
            if f"{path}." not in below:
                gap.append(path)
                continue
            levels[tensor := below[f"{path}."][0]] += 1
            level = str(levels[tensor]) if levels[tensor] > 1 else ""
            if tensor in taken and (previous in taken if previous else is_whole):
                yield ("before" if previous else "start") + level, tensor, gap, path
            gap, previous = [], tensor
        if previous and previous in taken and is_whole:
            yield "end" + level, previous, gap, end


def _members(prefix: str, lengths: dict[str, int]) -> Iterator[str]:
    """The paths that the Sequential at `prefix` applies. It and those in it leave `lengths`."""
    for position in range(lengths.pop(prefix)):
        path = f"{prefix}layers.{position}"
        yield from _members(f"{path}.", lengths) if f"{path}." in lengths else [path]


def _built_in_base(value: object) -> Any:
    """The built-in layer that `value` is one of, if any. The root of all modules is no layer."""
    for base in type(value).__mro__:
        if hasattr(base.__base__, "__burngen__") and is_built_in(base):
            return base
    return None


def _layer(prefix: str, cls: Any, value: Any) -> Layer | None:
    if cls is not None and (fields := _stated_fields(cls)) is not None:
        values = {key: _as_json(value_of(value, key)) for key in fields}
        return Layer(prefix, cls.__name__, cls, value, values)
    if inspect.isfunction(value) and (name := _FUNCTIONS.get(_as_json(value))):
        _, *settings = inspect.signature(value).parameters.values()
        return Layer(prefix, name, None, value, {x.name: _as_json(x.default) for x in settings})
    return None


@functools.cache
def _stated_fields(cls: type) -> list[str] | None:
    schema, unstated = schema_of(cls), getattr(cls, "_unstated", ())
    fields = [name for name in schema.constants if name not in unstated]
    fields += getattr(cls, "_also_stated", ())
    # A bare activation has no setting, yet another one in its place computes something else.
    return fields if fields or not schema.fields or hasattr(cls, "_is_idle") else None


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    # An activation is known by a name that `nn.LeakyRelu()` and `F.leaky_relu` share.
    source = value if hasattr(value, "__name__") else type(value)
    return source.__name__.replace("_", "").lower() if is_built_in(source) else "custom"
