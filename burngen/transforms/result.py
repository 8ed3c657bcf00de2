"""How a compiled call puts its result together. Importing this imports JAX."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax

from burngen.backend import Array
from burngen.core import ParamId
from burngen.tensor.tape import Node, is_mark
from burngen.transforms.flat import Assembler, Flattener, Skeleton
from burngen.transforms.graphs import Cut


@dataclass(frozen=True)
class Fixed:
    """A value that is the same on every call."""

    value: Any


@dataclass(frozen=True)
class Result:
    """Where each part of the result comes from. Each source is a position or a `Fixed`."""

    skeleton: Skeleton
    arrays: list[int]
    """Positions among the arguments' arrays, followed by the program's outputs."""
    ids: list[int | Fixed]
    """Positions among the arguments' ids, followed by the ids that are drawn for each call."""
    new_ids: int
    opaque: list[int | Fixed]
    graphs: list[Node | Literal[True] | None]
    """For each bare tensor, True if it would have had a graph. Else a gradient's mark, or None."""

    def assemble(self, flat: Flattener, outputs: list[Array]) -> Any:
        """The result of the call with the arguments `flat`, whose program gave `outputs`."""
        ids = flat.ids + [ParamId() for _ in range(self.new_ids)]
        assembler = Assembler(
            map((flat.arrays + outputs).__getitem__, self.arrays),
            [ids[source] if isinstance(source, int) else source.value for source in self.ids],
            [flat.opaque[x] if isinstance(x, int) else x.value for x in self.opaque],
            [Cut(flat.ids, flat.graphs) if node is True else node for node in self.graphs],
            everything=True,
            objects=flat.objects,
        )
        return assembler.build(self.skeleton)


def plan_result(
    flat: Flattener,
    inputs: Sequence[Array],
    out: Flattener,
    skeleton: Skeleton,
    new_ids: list[ParamId],
) -> tuple[Result, list[Array]]:
    """The sources of a traced result, and the arrays that the program must compute for it.

    Args:
        flat: The arguments.
        inputs: The tracers that stood for their arrays.
        out: The result, taken apart.
        skeleton: Its skeleton.
        new_ids: The ids that the function drew.
    """
    # A JAX array that went through unchanged, such as a frozen weight, is not copied.
    positions = {
        id(array): at for at, array in enumerate(inputs) if isinstance(flat.arrays[at], jax.Array)
    }
    outputs: list[Array] = []
    for array in out.arrays:
        if id(array) not in positions:
            positions[id(array)] = len(inputs) + len(outputs)
            outputs.append(array)
    slots = {id: slot for slot, id in enumerate([*flat.ids, *new_ids])}
    opaque = {id(value): at for at, value in enumerate(flat.opaque)}
    result = Result(
        skeleton,
        arrays=[positions[id(array)] for array in out.arrays],
        ids=[slots.get(id, Fixed(id)) for id in out.ids],
        new_ids=len(new_ids),
        opaque=[opaque.get(id(value), Fixed(value)) for value in out.opaque],
        graphs=[node if node is None or is_mark(node) else True for node in out.graphs],
    )
    return result, outputs
