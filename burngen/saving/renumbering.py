"""Matching a file's numbers for the members of a list with a module's.

PyTorch's Sequential counts layers that hold no tensors, so 0, 2, 4 may stand for 0, 1, 2.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

from burngen.saving.layout import Segments, Spelling


def without_gaps(
    origins: Mapping[str, str], spelled: Mapping[str, list[Spelling]], rename: Callable[[str], str]
) -> tuple[dict[str, str], dict[str, str]]:
    """`origins` with its lists numbered as the module's are, and the doubts by name.

    A list is renumbered only if both sides have equally many members that hold tensors. A name is
    in doubt if its number may mean another layer than the module's.
    """
    segments = {name: name.split(".") for name in origins}
    fixed = {name: _set_by(rename, origin) for name, origin in origins.items()}
    doubts: dict[str, str] = {}

    def renumber(names: list[str], wanted: list[Segments], depth: int) -> None:
        """Both sides agree before the segment at `depth`."""
        theirs, ours = defaultdict(list), defaultdict(list)
        for name in (name for name in names if depth < len(segments[name])):
            theirs[segments[name][depth]].append(name)
        for path in (path for path in wanted if depth < len(path)):
            ours[path[depth]].append(path)
        numbers = sorted(int(key) for key in theirs if _is_number(key))
        positions = sorted(key for key in ours if isinstance(key, int))
        is_fixed = any(depth in fixed[name] for name in names)
        paired = numbers if len(numbers) == len(positions) and not is_fixed else positions
        keys = dict(zip(map(str, paired), positions, strict=True))
        doubted = {} if is_fixed else _doubted(numbers, positions)
        for segment, group in theirs.items():
            key = keys.get(segment, segment)
            for name in group:
                segments[name][depth] = str(key)
                if segment in doubted:
                    doubts.setdefault(name, doubted[segment])
            if key in ours:
                renumber(group, ours[key], depth + 1)

    renumber(list(origins), [one.segments for options in spelled.values() for one in options], 0)
    new = {name: ".".join(parts) for name, parts in segments.items()}
    return {new[name]: x for name, x in origins.items()}, {new[k]: x for k, x in doubts.items()}


def _set_by(rename: Callable[[str], str], origin: str) -> list[int]:
    """The places of the numbers that `rename` gave a name, which are meant as they are."""
    stored, renamed = origin.split("."), enumerate(rename(origin).split("."))
    return [depth for depth, segment in renamed if segment not in stored and _is_number(segment)]


def _doubted(numbers: list[int], positions: list[int]) -> dict[str, str]:
    """The numbers that both sides have but count differently, each with the two numberings."""
    shared = set(numbers) & set(positions)
    if len(numbers) == len(positions) or len(shared) == min(len(numbers), len(positions)):
        return {}  # They are paired in order, or one side is a part of the other.
    agreed = {ours for ours, theirs in zip(positions, numbers, strict=False) if ours == theirs}
    doubt = f"the file numbers these layers {_listed(numbers)} and the module {_listed(positions)}"
    return dict.fromkeys(map(str, shared - agreed), doubt)


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers[:8])) + (", ..." if numbers[8:] else "")


def _is_number(segment: str) -> bool:
    return re.fullmatch(r"0|[1-9][0-9]{0,8}", segment) is not None
