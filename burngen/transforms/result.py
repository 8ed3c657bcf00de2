"""How a compiled call puts its result together. Importing this imports JAX."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import jax

from burngen.backend import Array
from burngen.core import ParamId
from burngen.tensor import wrap
from burngen.tensor.tape import is_mark
from burngen.transforms.flat import Assembler, Flattener, Parts
from burngen.transforms.graphs import Cut, ids_behind
from burngen.transforms.jit_trace import JitTrace
from burngen.transforms.skeleton import PLAIN_TENSOR

_TRACKED = Cut(())


class Sources:
    """Where each of a result's ids, or each of its static values, comes from."""

    def __init__(self, wanted: list[Any], own: list[Any], key: Callable[[Any], int]) -> None:
        known = set(map(key, own))
        self.fixed = [value for value in wanted if key(value) not in known]
        """Those that are not among a call's own, and so are the same on every call."""
        positions = {key(value): at for at, value in enumerate(own + self.fixed)}
        self._positions = [positions[key(value)] for value in wanted]

    def pick(self, own: list[Any]) -> Iterator[Any]:
        return map((own + self.fixed).__getitem__, self._positions)


class Result:
    """Where each part of the traced result `out` comes from. It adds its arrays to `outputs`."""

    def __init__(self, trace: JitTrace, out: Flattener, outputs: list[Array]) -> None:
        flat, new_ids = trace.flat, trace.new_ids
        # A JAX array that went through unchanged, such as a frozen weight, is not copied.
        positions = {
            key: at for key, at in trace.positions.items() if isinstance(flat.arrays[at], jax.Array)
        }
        for array in out.arrays:
            if id(array) not in positions:
                positions[id(array)] = len(flat.arrays) + len(outputs)
                outputs.append(array)
        self.arrays = [positions[id(array)] for array in out.arrays]
        """Positions among the arguments' arrays, followed by the program's outputs."""
        self.opaque = Sources(out.opaque, flat.opaque, id)
        self._ids, self._new_ids = Sources(out.ids, flat.ids + new_ids, int), len(new_ids)
        self._graphs = [x if x is None or is_mark(x) else _TRACKED for x in out.graphs]
        """For each bare tensor, whether it would have had a graph, or else a gradient's mark."""
        self._skeletons = out.skeletons

    def assemble(self, flat: Flattener | Parts, outputs: list[Array]) -> list[Any]:
        """The result of the call with the arguments `flat`, and then the values that it assigns."""
        graphs = self._graphs
        if _TRACKED in graphs:
            behind = ids_behind(flat.ids, flat.graphs)
            graphs = [Cut(behind) if node is _TRACKED else node for node in graphs]
        if self._skeletons == [PLAIN_TENSOR]:
            return [wrap((flat.arrays + outputs)[self.arrays[0]], graphs[0])]
        assembler = Assembler(
            map((flat.arrays + outputs).__getitem__, self.arrays),
            self._ids.pick(flat.ids + [ParamId() for _ in range(self._new_ids)]),
            self.opaque.pick(flat.opaque),
            graphs,
            everything=True,
            objects=flat.objects,
        )
        return [*map(assembler.build, self._skeletons)]
