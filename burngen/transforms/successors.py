"""Which input each output of a program replaces. Importing this imports JAX.

An output gets the layout of the input that it replaces, and under donation its memory. A
parameter's id does not always tell which that is, since a teacher that was cloned from its student
has the student's ids.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import jax

from burngen.core import Param, ParamId
from burngen.transforms.flat import Flattener
from burngen.transforms.jit_trace import JitTrace


def replaced_inputs(
    trace: JitTrace, out: Flattener, changed: Iterable[tuple[Any, Any]]
) -> dict[int, int]:
    """By the identity of an array in the result `out`, the position of the input that it replaces.

    `changed` has the old and the new value of each part of an argument that the function assigned.
    """
    inputs, updates = trace.positions, trace.updates
    found = {key: updates[key] for key in map(id, out.arrays) if key in updates}
    for old, new in changed:
        for before, after in zip(jax.tree.leaves(old), jax.tree.leaves(new), strict=False):
            if id(before) in inputs and after is not before:
                found[id(after)] = inputs[id(before)]
    news = {id(out.arrays[at]): param for at, param in out.params.items()}
    news = {key: param for key, param in news.items() if key not in found and key not in inputs}
    return found | _by_id(trace.flat.params, news, {*found.values()}, {*updates.values()})


def _by_id(
    olds: dict[int, Param], news: dict[int, Param], taken: set[int], stepped: set[int]
) -> dict[int, int]:
    """Match the Params whose origin the trace did not see. One that is in doubt is left out.

    Of several arguments with the same id, a result replaces the one that an optimizer stepped, or
    else the one that is frozen or trains as it does. One that is `taken` has a successor already.
    """
    holders: defaultdict[ParamId, set[int]] = defaultdict(set)
    for at, old in olds.items():
        holders[old.id].add(at)
    rivals, found = Counter((new.id, new._off) for new in news.values()), {}
    # A result that trains is matched first, so that a frozen teacher cannot take the stepped input.
    for key, new in sorted(news.items(), key=lambda item: item[1]._off):
        homes = holders[new.id]
        if len(homes) > 1:
            free = homes - taken if rivals[new.id, new._off] == 1 else set()
            homes = free & stepped or {at for at in free if olds[at]._off == new._off}
        if len(homes) == 1:
            (found[key],) = homes
            taken |= homes
    return found
