"""Matching a file's numbers for the members of a list with a module's.

PyTorch's Sequential counts layers that hold no tensors, so 0, 2, 4 may stand for 0, 1, 2.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burngen.saving.layout import Spelling


class Renumbered(NamedTuple):
    origins: dict[str, str]
    """Each tensor's name in the file, by the name that it is loaded under."""
    doubts: dict[str, str]
    """For a name whose number may mean another layer than the module's, the two numberings."""


@dataclass
class _Node:
    members: dict[Any, _Node] = field(default_factory=dict)
    chosen: bool = False
    """Whether `rename` gave one of the members its number, which is then meant as it is."""


@dataclass(frozen=True)
class _Pairing:
    positions: dict[str, int]
    doubts: dict[str, str] = field(default_factory=dict)


def without_gaps(
    origins: Mapping[str, str], spelled: Mapping[str, list[Spelling]], rename: Callable[[str], str]
) -> Renumbered:
    """`origins` with its lists numbered as the module's are.

    A list is renumbered only if both sides have equally many members that hold tensors.
    """
    wanted, given = _Node(), _Node()
    for option in (option for options in spelled.values() for option in options):
        _insert(wanted, option.segments)
    for name, origin in origins.items():
        nodes, stored = _insert(given, name.split(".")), origin.split(".")
        for node, segment in zip(nodes, rename(origin).split("."), strict=True):
            node.chosen |= segment not in stored and _is_number(segment)
    pairings: dict[int, _Pairing] = {}
    result = Renumbered({}, {})
    for name, origin in origins.items():
        file, module, keys, doubt = given, wanted, [], None
        for segment in name.split("."):
            if id(file) not in pairings:
                pairings[id(file)] = _pairing(file, module)
            keys.append(pairings[id(file)].positions.get(segment, segment))
            doubt = doubt or pairings[id(file)].doubts.get(segment)
            file, module = file.members[segment], module.members.get(keys[-1]) or _Node()
        result.origins[new := ".".join(map(str, keys))] = origin
        if doubt:
            result.doubts[new] = doubt
    return result


def _pairing(file: _Node, module: _Node) -> _Pairing:
    positions = sorted(key for key in module.members if isinstance(key, int))
    numbers = sorted(int(key) for key in file.members if _is_number(key))
    if len(numbers) == len(positions) and not file.chosen:
        return _Pairing(dict(zip(map(str, numbers), positions, strict=True)))
    literal = {str(position): position for position in positions}
    shared = set(numbers) & set(positions)
    if file.chosen or len(shared) == min(len(numbers), len(positions)):
        return _Pairing(literal)
    # Neither side is a part of the other, so they count differently.
    agreed = {ours for ours, theirs in zip(positions, numbers, strict=False) if ours == theirs}
    doubt = f"the file numbers these layers {_listed(numbers)} and the module {_listed(positions)}"
    return _Pairing(literal, dict.fromkeys(map(str, shared - agreed), doubt))


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers[:8])) + (", ..." if numbers[8:] else "")


def _is_number(segment: str | int) -> bool:
    return re.fullmatch(r"0|[1-9][0-9]{0,8}", str(segment)) is not None


def _insert(node: _Node, segments: Iterable[str | int]) -> list[_Node]:
    """Add a name, and give the node that holds each of its segments."""
    holders = []
    for segment in segments:
        holders.append(node)
        node = node.members.setdefault(segment, _Node())
    return holders
