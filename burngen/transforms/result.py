"""How a compiled call puts its result together. Importing this imports JAX."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax

from burngen.backend import Array
from burngen.core import ParamId
from burngen.tensor.tape import Node, is_mark
from burngen.transforms.flat import Assembler, Flattener, Skeleton
from burngen.transforms.graphs import Cut


class Sources(NamedTuple):
    """Where each of a result's ids, or each of its static values, comes from."""

    fixed: list[Any]
    """Those that are the same on every call."""
    positions: list[int]
    """Positions among the call's own, followed by `fixed`."""

    @classmethod
    def of(cls, wanted: list[Any], own: list[Any], key: Callable[[Any], int]) -> Sources:
        known = set(map(key, own))
        fixed = [value for value in wanted if key(value) not in known]
        positions = {key(value): at for at, value in enumerate(own + fixed)}
        return cls(fixed, [positions[key(value)] for value in wanted])

    def pick(self, own: list[Any]) -> Iterator[Any]:
        return map((own + self.fixed).__getitem__, self.positions)


@dataclass(frozen=True)
class Result:
    """Where each part of the result comes from."""

    skeleton: Skeleton
    arrays: list[int]
    """Positions among the arguments' arrays, followed by the program's outputs."""
    ids: Sources
    new_ids: int
    """How many ids each call draws. They follow those of its arguments."""
    opaque: Sources
    graphs: list[Node | Literal[True] | None]
    """For each bare tensor, True if it would have had a graph. Else a gradient's mark, or None."""

    def assemble(self, flat: Flattener, outputs: list[Array]) -> Any:
        """The result of the call with the arguments `flat`, whose program gave `outputs`."""
        assembler = Assembler(
            map((flat.arrays + outputs).__getitem__, self.arrays),
            self.ids.pick(flat.ids + [ParamId() for _ in range(self.new_ids)]),
            self.opaque.pick(flat.opaque),
            [Cut(flat.ids, flat.graphs) if node is True else node for node in self.graphs],
            everything=True,
            objects=flat.objects,
        )
        return assembler.build(self.skeleton)


def plan_result(
    flat: Flattener, inputs: Sequence[Array], out: Flattener, new_ids: list[ParamId]
) -> tuple[Result, list[Array]]:
    """The sources of a traced result, and the arrays that the program must compute for it.

    Args:
        flat: The arguments.
        inputs: The tracers that stood for their arrays.
        out: The result, taken apart.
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
    result = Result(
        out.skeletons[0],
        arrays=[positions[id(array)] for array in out.arrays],
        ids=Sources.of(out.ids, flat.ids + new_ids, int),
        new_ids=len(new_ids),
        opaque=Sources.of(out.opaque, flat.opaque, id),
        graphs=[node if node is None or is_mark(node) else True for node in out.graphs],
    )
    return result, outputs
