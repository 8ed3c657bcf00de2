"""The plain tree that Burn's recorders store, and its flat form by dotted path.

    None       a constant, whose value is never stored
    Stored     a parameter if it has an id, else a bare tensor
    int        a counter in an optimizer's state
    dict       a struct
    list       a Vec
    tuple      a fixed array or a tuple

The named formats give back no more than these. The classes below mark what bincode spells
differently; since bincode has no names, such a tree is also the template for reading it.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from burngen.containers import entries, join
from burngen.record.faults import Unreadable, Unwritable, plain
from burngen.record.stored import Stored

Tree: TypeAlias = Any
Version: TypeAlias = tuple[int, int]
Template: TypeAlias = Callable[[Version], Tree]
"""Gives what to expect in a file without names, by the version of Burn that wrote it."""

BURN_0_18: Version = (0, 18)

UNKNOWN: Tree = object()
"""In a template, a place whose contents cannot be foreseen."""

_OPTIMIZER_STATE = re.compile(r"[^.]+\.V1\.Rank\d+\.")


@dataclass(frozen=True, slots=True)
class Option:
    """An optional value. When it is absent, `value` is a template of what could be there."""

    value: Tree
    present: bool = True


@dataclass(frozen=True, slots=True)
class Map:
    """A map with text keys. `other` is the template for keys that `entries` lacks."""

    entries: Mapping[str, Tree]
    other: Tree = UNKNOWN


@dataclass(frozen=True, slots=True)
class Variant:
    """An enum: the name and template of each variant, and which of them is the value."""

    variants: Sequence[tuple[str, Tree]]
    index: int


def unmarked(node: Tree) -> Tree:
    """The top level of `node` as the named formats see it."""
    match node:
        case Option(value, present):
            return unmarked(value) if present else None
        case Map():
            return dict(node.entries)
        case Variant(variants, index):
            return dict([variants[index]])
    return node


def is_optimizer_state(path: str) -> bool:
    return _OPTIMIZER_STATE.match(path) is not None


def is_counter(path: str, tensor: Stored) -> bool:
    """Whether `tensor` is the flat form of a number in an optimizer's state."""
    return not tensor.shape and tensor.dtype == np.int64 and is_optimizer_state(path)


def map_tensors(node: Tree, change: Callable[[str, Stored], Stored], path: str = "") -> Tree:
    """The tree to write, with `change(path, tensor)` in place of each tensor."""
    match node:
        case Stored():
            return change(path, node)
        case dict():
            return {name: map_tensors(sub, change, join(path, name)) for name, sub in node.items()}
        case list() | tuple():
            return type(node)(map_tensors(sub, change, join(path, i)) for i, sub in enumerate(node))
        case Option(value, True):
            return Option(map_tensors(value, change, path))
        case Map():
            return Map(map_tensors(dict(node.entries), change, path))
        case Variant(variants, index):
            (chosen,) = map_tensors(unmarked(node), change, path).items()
            return Variant([*variants[:index], chosen, *variants[index + 1 :]], index)
    return node


def leaves(node: Tree, path: str = "") -> Iterator[tuple[str, Tree]]:
    """Each tensor, constant and empty container, with its path. `nest` is the way back."""
    members = entries(node := unmarked(node)) or ()
    if path and not members:
        yield path, node
    for name, member in members:
        yield from leaves(member, join(path, name))


@dataclass(slots=True)
class Flat:
    """A tree's tensors by dotted path.

    `variants` has the key of every struct with one entry, which is how an enum looks.
    """

    tensors: dict[str, Stored] = field(default_factory=dict)
    variants: dict[str, str] = field(default_factory=dict)

    def add(self, node: Tree, path: str = "") -> "Flat":
        node = unmarked(node)
        if type(node) is int and is_optimizer_state(path) and 0 <= node < 1 << 63:
            node = Stored.of(np.array(node, np.int64))
        if isinstance(node, Stored):
            if self.tensors.setdefault(path, node) is not node:
                raise Unreadable(f"two of its tensors are named {plain(path)}")
        elif node is not None:
            if isinstance(node, dict) and len(node) == 1:
                (self.variants[path],) = node
            for name, child in entries(node) or ():
                self.add(child, join(path, name))
        return self


def nest(tensors: Mapping[str, Tree]) -> Tree:
    """The tree that dotted names imply. It has constants only where they have names too."""
    root: dict[str, Tree] = {}
    for name, tensor in tensors.items():
        *parents, last = segments = name.split(".")
        node = root
        for parent in parents:
            if not isinstance(node := node.setdefault(parent, {}), dict):
                break
        if not isinstance(node, dict) or last in node or "" in segments:
            raise Unwritable(f"the name '{plain(name)}' has no place in a tree. Use .bpk")
        counts = isinstance(tensor, Stored) and is_counter(name, tensor)
        node[last] = tensor.read().item() if counts else tensor
    return {name: _with_lists(child) for name, child in root.items()}


def _with_lists(node: Tree) -> Tree:
    if not isinstance(node, dict) or not node:
        return node
    members = {name: _with_lists(child) for name, child in node.items()}
    if all(re.fullmatch(r"0|[1-9][0-9]{0,3}", name) for name in members):
        return [members.get(str(index)) for index in range(max(map(int, members)) + 1)]
    return members
