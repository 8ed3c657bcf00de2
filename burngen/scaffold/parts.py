"""A file's tensors as a tree of layers, numbered lists and blocks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from burngen.record.arrays import kind_of, raw_bytes
from burngen.record.faults import Unreadable, plain
from burngen.record.layouts import LayoutName
from burngen.record.limits import Limits, check
from burngen.record.opening import Contents
from burngen.record.stored import Stored
from burngen.scaffold import layers
from burngen.scaffold.expressions import InitCall
from burngen.scaffold.renames import Keys, Renames

_Tensors: TypeAlias = dict[Keys, Stored]


@dataclass(eq=False)
class Block:
    """Named parts, which need a class of the user's own."""

    path: Keys
    fields: dict[str, Part]


@dataclass(eq=False)
class Numbered:
    """Parts by position. None stands where the file skips a number and states no layer.

    Attributes:
        has_variants: Whether the file holds one of Burn's enums at some position.
        is_tuple: Whether it becomes a tuple, which is decided once the items have their classes.
    """

    items: list[Part | None]
    has_variants: bool
    is_tuple: bool = False


Part: TypeAlias = InitCall | Block | Numbered


class Parts:
    """What a file holds, and what `load_file` must be told to load it.

    Attributes:
        layouts: The layout of each Linear, by its path.
        usual: The layout of the file as a whole.
    """

    def __init__(self, contents: Contents) -> None:
        self.usual = _usual(contents)
        self.layouts: dict[Keys, LayoutName] = {}
        self._burn_tensors: _Tensors = {}
        self._embeddings: _Tensors = {}
        self._linears: _Tensors = {}
        self._variants = {path for path, name in contents.variants.items() if name[:1].isupper()}
        stated = (contents.tensors.get(name) for name in contents.layout.burn_names)
        self._stated_burn = {id(tensor) for tensor in stated}
        self._places = contents.layout.settings
        self._settings = {
            id(contents.tensors[name]): stated
            for name, stated in contents.layout.settings.items()
            if name in contents.tensors
        }
        self._renames = Renames(contents.tensors)
        tensors = self._by_keys(contents.tensors)
        if outer := self._wrapper(tensors):
            self._renames.nest_all(outer)
            tensors = {(outer, *keys): tensor for keys, tensor in tensors.items()}
        self.root = self._block(_split(tensors), (), ())
        self.rename = self._renames.rules(tensors)

    def ties(self) -> Iterator[tuple[Keys, Keys]]:
        """Each further path of a parameter, with its first.

        A clone keeps its ids too, so the values must be equal as well.
        """
        firsts: dict[int, tuple[Keys, Stored]] = {}
        for path, tensor in self._burn_tensors.items():
            if tensor.id is not None:
                first, other = firsts.setdefault(tensor.id, (path, tensor))
                if first != path and _equal(tensor, other):
                    yield path, first

    def copies(self) -> Iterator[tuple[Keys, Keys]]:
        """Each layer whose weight equals an Embedding's, in a file with no ids to show a tie."""
        shapes = {weight.shape for weight in self._embeddings.values()}
        tables: dict[bytes, Keys] = {}  # By their first row, which spares reading the rest.
        for path, weight in (self._embeddings | self._linears).items():
            if weight.id is None and weight.shape in shapes:
                row = bytes(raw_bytes(weight.fetch(0, 1)))
                if row in tables and _equal(self._embeddings[tables[row]], weight):
                    yield path, tables[row]
                elif path in self._embeddings:
                    tables[row] = path

    def _by_keys(self, named: dict[str, Stored]) -> _Tensors:
        # Loading always drops PyTorch's count of batches.
        named = {n: t for n, t in named.items() if n.rpartition(".")[2] != "num_batches_tracked"}
        if not named:
            raise Unreadable("it holds no weights")
        limits, parents = Limits(), set[Keys]()
        for name, tensor in named.items():
            if kind_of(tensor.dtype) not in ("float", "int", "bool"):
                raise Unreadable(f"{plain(name)} is {tensor.dtype.name}, which no module can hold")
            keys = tuple(name.split("."))
            check(limits, "depth", len(keys))
            parents.update(keys[:depth] for depth in range(len(keys)))
        tensors = {}
        for name, tensor in named.items():
            if tuple(name.split(".")) in parents:
                name = self._renames.move_down(name)
            tensors[tuple(name.split("."))] = tensor
        return tensors

    def _wrapper(self, tensors: _Tensors) -> str | None:
        """The model is a class, so a file of one list or one layer needs a field to go in."""
        if _positions(_split(tensors)):
            return "layers"
        if (layer := self._layer("layer", tensors, self._layout(tensors))) is None:
            return None
        return re.sub(r"\B([A-Z])", r"_\1", layer.callee.removeprefix("nn.")).lower()

    def _part(self, tensors: _Tensors, stored: Keys, path: Keys, layout: LayoutName) -> Part:
        """`stored` is the part's place in the file, and `path` its place in the model."""
        name = next(key for key in reversed(path) if not key.isdigit())
        part: InitCall | None
        if () in tensors:
            part, layout = layers.lone_tensor(name, tensors[()], in_list=name != path[-1]), "burn"
        else:
            part = self._layer(name, tensors, layout)
        if part is not None:
            return self._noted(part, tensors, path, layout)
        members = _split(tensors)
        if positions := _positions(members):
            layouts = self._layouts(members)
            items = [
                self._part(members[key], (*stored, key), (*path, key), layouts[key])
                if key in members
                else layers.without_tensors(self._places.get(".".join([*stored, key, ""]), {}))
                for key in positions
            ]
            return Numbered(items, any(".".join([*stored, k]) in self._variants for k in positions))
        return self._block(members, stored, path)

    def _noted(
        self, layer: InitCall, tensors: _Tensors, path: Keys, layout: LayoutName
    ) -> InitCall:
        """Remember what ties and `layout=` need to know of a layer."""
        if layout == "burn" or layer.callee == "nn.Embedding":
            self._burn_tensors |= {path + keys: tensor for keys, tensor in tensors.items()}
        if layer.callee == "nn.Embedding":
            self._embeddings[path] = tensors["weight",]
        if layer.callee != "nn.Linear":
            return layer
        self._linears[path] = tensors["weight",]
        if layout == self._layout(tensors):
            self.layouts[path] = self.usual  # The file states its own exceptions.
            return layer
        self.layouts[path] = layout
        return replace(layer, notes=(*layer.notes, _turned(tensors, layout)))

    def _block(self, members: dict[str, _Tensors], stored: Keys, path: Keys) -> Block:
        fields, layouts = {}, self._layouts(members)
        for key, tensors in members.items():
            name = self._renames.field(stored, key)
            fields[name] = self._part(tensors, (*stored, key), (*path, name), layouts[key])
        return Block(path, fields)

    def _layer(self, name: str, tensors: _Tensors, layout: LayoutName) -> InitCall | None:
        found = (self._settings.get(id(tensor), {}) for tensor in tensors.values())
        stated = {kind: values for classes in found for kind, values in classes.items()}
        return layers.recognise(name, {".".join(k): t for k, t in tensors.items()}, layout, stated)

    def _layout(self, tensors: _Tensors) -> LayoutName:
        """What the file says of these tensors, or else what its format suggests."""
        return "burn" if id(next(iter(tensors.values()))) in self._stated_burn else self.usual

    def _layouts(self, members: dict[str, _Tensors]) -> dict[str, LayoutName]:
        """GPT-2's projections lie the other way round, which the length of a bias gives away.

        A square weight shows nothing, so it follows its neighbours if they agree.
        """
        shown = {key: _by_bias(tensors) for key, tensors in members.items()}
        agreed = {found[0] for found in shown.values() if len(found) == 1}
        layouts = {key: self._layout(tensors) for key, tensors in members.items()}
        for key, found in shown.items():
            if len(found) == 1:
                layouts[key] = found[0]
            elif found and len(agreed) == 1 and not self._stated_burn:
                (layouts[key],) = agreed
        return layouts


def _equal(a: Stored, b: Stored) -> bool:
    alike = (a.shape, a.dtype, a.scale) == (b.shape, b.dtype, b.scale)
    return alike and np.array_equal(raw_bytes(a.read()), raw_bytes(b.read()))


def _usual(contents: Contents) -> LayoutName:
    """The layout that the file states, or else the one that its names and biases suggest."""
    usual, tensors = contents.layout.usual or "pytorch", contents.tensors
    if not contents.layout.guessed:
        return usual
    shown = set()
    for name, weight in tensors.items():
        if name.rpartition(".")[2] == "weight":
            if len(weight.shape) == 1:  # Burn calls a norm's vector gamma.
                return "pytorch"
            bias = tensors.get(name.removesuffix("weight") + "bias")
            if bias and len(found := _by_bias({("weight",): weight, ("bias",): bias})) == 1:
                shown.add(found[0])
    return shown.pop() if len(shown) == 1 else usual


def _by_bias(tensors: _Tensors) -> list[LayoutName]:
    """The layouts in which these tensors are a Linear's weight and bias."""
    if tensors.keys() != {("weight",), ("bias",)} or len(tensors["weight",].shape) != 2:
        return []
    names: tuple[LayoutName, ...] = ("pytorch", "burn")
    outputs = zip(names, tensors["weight",].shape, strict=True)
    return [name for name, size in outputs if tensors["bias",].shape == (size,)]


def _turned(tensors: _Tensors, layout: LayoutName) -> str:
    stored = "[in, out]" if layout == "burn" else "[out, in]"
    if len(_by_bias(tensors)) == 1:
        return f"Stored as {stored}."
    return f"A guess: stored as {stored}, like its neighbour. See `layout` in `load`."


def _split(tensors: _Tensors) -> dict[str, _Tensors]:
    members: dict[str, _Tensors] = defaultdict(dict)
    for keys, tensor in tensors.items():
        members[keys[0]][keys[1:]] = tensor
    return dict(members)


def _positions(members: dict[str, _Tensors]) -> list[str]:
    """Every key from 0 to the last, if these keys number a list that is not mostly gaps."""
    if not all(re.fullmatch("0|[1-9][0-9]{0,8}", key) for key in members):
        return []
    length = max(map(int, members)) + 1
    return list(map(str, range(length))) if length <= 8 * len(members) else []
