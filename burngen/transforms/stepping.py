"""An optimizer in a compiled program: its state goes in and comes out, and its numbers go in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from burngen.backend import Array
from burngen.backend.tracing import outside_trace
from burngen.core import ParamId
from burngen.core.tensors import placement
from burngen.errors import TraceError
from burngen.optim import Optimizer
from burngen.optim.optimizer import arrange, rate_of, take_apart
from burngen.optim.store import Pack, State, Store
from burngen.tensor import Tensor, wrap
from burngen.transforms.flat import Flattener


@dataclass(frozen=True, eq=False)
class Import:
    """The parameters whose state one step was the first to need."""

    slots: tuple[int, ...]
    """Their positions among the ids of the arguments."""
    arrays: tuple[int, ...]
    """Their positions among the arrays of the arguments."""
    groups: tuple[int, ...]

    def packs(self, optimizer: Optimizer, flat: Flattener) -> list[Pack]:
        """The optimizer's packs for these parameters of a call's arguments."""
        ids = tuple([flat.ids[slot] for slot in self.slots])
        store = take_apart(optimizer).store
        if (packs := store.arranged((self, ids))) is not None:
            return packs
        params = {id: wrap(flat.arrays[at]) for id, at in zip(ids, self.arrays, strict=True)}
        if store.unclaimed:
            store.check_claims(type(optimizer).__name__, set(flat.ids), set(ids))
        return arrange(optimizer, (self, ids), params, dict(zip(ids, self.groups, strict=True)))


def _layout(packs: Sequence[Pack]) -> Hashable:
    """What a program assumes of packs: their sizes, and which have had equally many updates."""
    times = [pack.time for pack in packs]
    return tuple([(pack.shapes, times.index(pack.time), *pack.state) for pack in packs])


@dataclass
class OptimizerPlan:
    """What a program does to one optimizer."""

    position: int
    """Of the optimizer, among the objects of the arguments."""
    imports: list[Import] = field(default_factory=list)
    layout: Hashable = ()
    positions: list[int] = field(default_factory=list)
    """The extra input that each imported array fills."""
    rates: dict[tuple[int, int], int] = field(default_factory=dict)
    """For each group and step, the place of its learning rate among the numbers."""
    times: dict[int, int] = field(default_factory=dict)
    """For an imported pack, the place of its count of updates among the numbers."""
    exports: list[tuple[tuple[int, ...], Any, tuple[str, ...], tuple[int, int]]] = field(
        default_factory=list
    )
    """Each pack afterwards: id slots, shapes, state names, and (imported pack, updates since)."""
    count: int = 0
    may_skip: bool = False
    """Whether each pack's state is followed by the number of its updates that were skipped."""

    def packs(self, flat: Flattener) -> list[Pack]:
        """The optimizer's state for one call."""
        optimizer = flat.objects[self.position]
        return [pack for one in self.imports for pack in one.packs(optimizer, flat)]

    def fits(self, packs: list[Pack]) -> bool:
        """Whether `packs` are arranged as they were in the trace."""
        return _layout(packs) == self.layout

    def supply(self, flat: Flattener, packs: list[Pack], extra: list[Array], numbers: Any) -> None:
        arrays = [tensor._array for pack in packs for tensor in pack.state.values()]
        for position, array in zip(self.positions, arrays, strict=True):
            extra[position] = array
        for (group, ahead), place in self.rates.items():
            numbers[place] = rate_of(flat.objects[self.position], group, ahead)
        for source, place in self.times.items():
            numbers[place] = packs[source].time

    def commit(
        self, flat: Flattener, packs: list[Pack], take: Callable[[], Array], undo: list[Any]
    ) -> None:
        """Store the new state, whose arrays `take` gives. `undo` first gets the way back."""
        store = take_apart(flat.objects[self.position]).store
        undo.append(store.snapshot())
        before = [pack.time for pack in packs]
        for slots, shapes, names, (source, updates) in self.exports:
            state, time = {name: wrap(take()) for name in names}, before[source] + updates
            time -= int(take()) if self.may_skip else 0
            pack = store.packs[flat.ids[slots[0]]]
            if len(pack.ids) == len(slots):
                pack.state, pack.time = state, time
            else:
                store.put(Pack(tuple(flat.ids[slot] for slot in slots), shapes, state, time))
        store.steps += self.count


class _TracedPack(Pack):
    """Keeps what it last split: after an update, the new values of its parameters."""

    pieces: Sequence[Tensor] = ()

    def split(self, joined: Tensor) -> list[Tensor]:
        self.pieces = super().split(joined)
        return self.pieces


class TracedRun:
    """The `Run` of an optimizer's steps while they are traced. It fills in an `OptimizerPlan`."""

    def __init__(
        self,
        flat: Flattener,
        position: int,
        origins: dict[int, int],
        extra: Callable[[Array], tuple[int, Array]],
        number: Callable[[], tuple[int, Array]],
    ) -> None:
        self.plan = OptimizerPlan(position)
        self._flat, self._extra, self._number = flat, extra, number
        self.updates: list[tuple[Array, int]] = []
        """Each value that a step computed, with the position of the input that it renews."""
        self._origins = origins
        self._sources: dict[ParamId, int] = {}
        self._store = Store()
        self._imported: list[Pack] = []
        self._numbers: dict[int, Tensor] = {}
        self._slots = {id: slot for slot, id in enumerate(flat.ids)}
        self._skipped: dict[ParamId, Tensor] = {}
        self._homes: dict[tuple[ParamId, str], Any] = {}

    def packs(self, params: dict[ParamId, Tensor], groups: dict[ParamId, int]) -> list[Pack]:
        self._locate(params)
        if new := [id for id in params if id not in self._store.packs]:
            self._import(new, params, groups)
        return self._store.cover(groups)

    def _locate(self, params: dict[ParamId, Tensor]) -> None:
        """Find the argument that each parameter stems from, among several that have its id."""
        olds = self._flat.params()
        origins = self._origins | {id(array): at for array, at in self.updates}
        trainable_last = sorted(olds, key=lambda at: olds[at].is_require_grad)
        self._sources = {olds[at].id: at for at in trainable_last} | self._sources
        for key, param in params.items():
            if (at := origins.get(id(param._array), -1)) in olds and olds[at].id == key:
                self._sources[key] = at

    def _import(
        self, ids: list[ParamId], params: dict[ParamId, Tensor], groups: dict[ParamId, int]
    ) -> None:
        flat, optimizer = self._flat, self._flat.objects[self.plan.position]
        arrays = self._sources
        for id in ids:
            if id not in arrays or flat.arrays[arrays[id]].shape != params[id].shape:
                raise TraceError(
                    f"{type(optimizer).__name__}.step inside bg.jit updates a parameter that is "
                    "not among the arguments, so the update would be lost. Pass the model as an "
                    "argument, and return the result of the step."
                )
        one = Import(*(tuple(table[id] for id in ids) for table in (self._slots, arrays, groups)))
        with outside_trace():
            packs = one.packs(optimizer, flat)
        self.plan.imports.append(one)
        self._imported += packs
        self.plan.layout = _layout(self._imported)
        times = [pack.time for pack in self._imported]
        for pack in packs:
            state = {}
            for name, tensor in pack.state.items():
                position, tracer = self._extra(tensor._array)
                self.plan.positions.append(position)
                self._homes[pack.ids[0], name] = placement(tensor)
                state[name] = wrap(tracer)
            self._store.put(_TracedPack(pack.ids, pack.shapes, state, (times.index(pack.time), 0)))

    def scalars(self, pack: Pack, group: int) -> tuple[Tensor, Tensor]:
        source, updates = pack.time
        rate = self._input(self.plan.rates, (group, self.plan.count))
        time = self._input(self.plan.times, source) + (updates + 1)
        return rate, time - self._skipped[pack.ids[0]] if pack.ids[0] in self._skipped else time

    def _input(self, places: dict[Any, int], key: Any) -> Tensor:
        if key not in places:
            places[key], tracer = self._number()
            self._numbers[places[key]] = wrap(tracer)
        return self._numbers[places[key]]

    def commit(self, states: dict[Pack, State], applied: Tensor | None) -> None:
        for pack, state in states.items():
            if applied is not None:
                skipped = self._skipped.get(pack.ids[0], 0) + (~applied).astype("int32")
                self._skipped |= dict.fromkeys(pack.ids, skipped)
                self.plan.may_skip = True
            pack.state, pack.time = state, (pack.time[0], pack.time[1] + 1)
            for key, new in zip(pack.ids, cast(_TracedPack, pack).pieces, strict=True):
                self.updates.append((new._array, self._sources[key]))
        self.plan.count += 1

    def finish(self) -> list[tuple[Array, Any]]:
        """The new state, each array with the sharding that it came in."""
        arrays = []
        for pack in self._store.distinct():
            slots = tuple(self._slots[id] for id in pack.ids)
            self.plan.exports.append((slots, pack.shapes, tuple(pack.state), pack.time))
            arrays += [
                (tensor._array, self._homes.get((pack.ids[0], name)))
                for name, tensor in pack.state.items()
            ]
            if self.plan.may_skip:
                count = self._skipped.get(pack.ids[0])
                arrays.append((np.int32(0) if count is None else count._array, None))
        return arrays
