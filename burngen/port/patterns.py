"""einops' patterns as burngen's own operations, since einops refuses an export's dynamic sizes."""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Collection


def spelling(pattern: str, rank: int, sizes: Collection[str], reduction: str | None) -> str:
    """`rearrange`, `repeat` or `reduce` of `_x`, in which each name in `sizes` gives its axis."""
    numbers = itertools.count()
    pattern = re.sub(r"\b(?!1\b)\d+\b", lambda n: f"{n[0]}:{next(numbers)}", pattern)
    more = rank - len(_groups(pattern.partition("->")[0])) + 1
    pattern = pattern.replace("...", " ".join(f".{at}" for at in range(more)))
    left, right = map(_groups, pattern.split("->"))
    given = {name: name.partition(":")[0] for group in left + right for name in group}
    given = {name: size for name, size in given.items() if name in sizes or ":" in name}

    text, axes, wanted = "_x", [x for group in left for x in group], [x for g in right for x in g]
    if any(len(group) != 1 for group in left):
        shape = []
        for at, group in enumerate(left):
            known = [given[name] for name in group if name in given]
            rest = " // ".join([f"_x.shape[{at}]", *known])
            shape += [given.get(name, rest) for name in group]
        text += f".reshape({', '.join(shape) or '()'})"
    if gone := tuple(at for at, name in enumerate(axes) if name not in wanted):
        text += f".{reduction}({gone if gone[1:] else gone[0]})"
    axes = [name for name in axes if name in wanted]
    if (order := [axes.index(name) for name in wanted if name in axes]) != sorted(order):
        text += f".transpose({', '.join(map(str, order))})"
    if new := tuple(at for at, name in enumerate(wanted) if name not in axes):
        shape = ["-1" if name in axes else given[name] for name in wanted]
        text += f".unsqueeze({new if new[1:] else new[0]}).expand({', '.join(shape)})"
    for at, group in enumerate(right):
        if len(group) != 1:
            text += f".flatten({at}, {at + len(group) - 1})" if group else f".unsqueeze({at})"
    return text


def equation(pattern: str) -> str:
    """`einsum`'s, with a letter for each of the names that einops allows."""
    names = list(dict.fromkeys(re.findall(r"\w+", pattern)))
    return re.sub(r"(\w+) *", lambda name: string.ascii_letters[names.index(name[1])], pattern)


def _groups(side: str) -> list[list[str]]:
    found = re.findall(r"\(([^)]*)\)|([^\s()]+)", side)
    return [[name for name in (many or one).split() if name != "1"] for many, one in found]
