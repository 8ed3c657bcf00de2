"""An optimizer in a compiled program: its state goes in and comes out, and its numbers go in."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from burngen.backend import Array
from burngen.backend.tracing import outside_trace
from burngen.core import ParamId
from burngen.core.held import placement
from burngen.errors import TraceError
from burngen.optim import Optimizer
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
        if (packs := optimizer._store.arranged((self, ids))) is not None:
            return packs
        params = {id: wrap(flat.arrays[at]) for id, at in zip(ids, self.arrays, strict=True)}
        if optimizer._store.unclaimed:
            optimizer._check_claims(set(flat.ids), set(ids))
        return optimizer._arrange((self, ids), params, dict(zip(ids, self.groups, strict=True)))


def _layout(packs: Sequence[Pack]) -> Hashable:
    """What a program assumes of packs: their sizes, and which have had equally many updates."""
    times = [pack.time for pack in packs]
    return tuple([(pack.shapes, times.index(pack.time), *pack.state) for pack in packs])


@dataclass
class Steps:
    """What a program does to one optimizer."""

    position: int
    """Of the optimizer, among the objects of the arguments."""
    imports: list[Import] = field(default_factory=list)
    layout: Hashable = ()
    late: list[int] = field(default_factory=list)
    """The late input that each imported array fills."""
    rates: dict[tuple[int, int], int] = field(default_factory=dict)
    """For each group and step, the place of its learning rate among the numbers."""
    times: dict[int, int] = field(default_factory=dict)
    """For an imported pack, the place of its count of updates among the numbers."""
    exports: list[tuple[tuple[int, ...], Any, tuple[str, ...], tuple[int, int]]] = field(
        default_factory=list
    )
    """Each pack afterwards: id slots, shapes, state names, and (imported pack, updates since)."""
    count: int = 0

    def packs(self, flat: Flattener) -> list[Pack]:
        """The optimizer's state for one call."""
        optimizer = flat.objects[self.position]
        return [pack for one in self.imports for pack in one.packs(optimizer, flat)]

    def fits(self, packs: list[Pack]) -> bool:
        """Whether `packs` are arranged as they were in the trace."""
        return _layout(packs) == self.layout

    def supply(self, flat: Flattener, packs: list[Pack], late: list[Array], numbers: Any) -> None:
        arrays = [tensor._array for pack in packs for tensor in pack.state.values()]
        for position, array in zip(self.late, arrays, strict=True):
            late[position] = array
        for (group, ahead), place in self.rates.items():
            numbers[place] = flat.objects[self.position]._rate(group, ahead)
        for source, place in self.times.items():
            numbers[place] = packs[source].time

    def commit(self, flat: Flattener, packs: list[Pack], take: Callable[[], Array]) -> None:
        optimizer: Optimizer = flat.objects[self.position]
        store, before = optimizer._store, [pack.time for pack in packs]
        for slots, shapes, names, (source, updates) in self.exports:
            state, time = {name: wrap(take()) for name in names}, before[source] + updates
            pack = store.packs[flat.ids[slots[0]]]
            if len(pack.ids) == len(slots):
                pack.state, pack.time = state, time
            else:
                store.put(Pack(tuple(flat.ids[slot] for slot in slots), shapes, state, time))
        optimizer._steps += self.count


class _TracedPack(Pack):
    """Keeps what it last split: after an update, the new values of its parameters."""

    pieces: Sequence[Tensor] = ()

    def split(self, joined: Tensor) -> list[Tensor]:
        self.pieces = super().split(joined)
        return self.pieces


class TracedRun:
    """The `Run` of an optimizer's steps while they are traced. It fills in a `Steps`."""

    def __init__(
        self,
        flat: Flattener,
        position: int,
        origins: dict[int, int],
        late: Callable[[Array], tuple[int, Array]],
        number: Callable[[], tuple[int, Array]],
    ) -> None:
        self.steps = Steps(position)
        self._flat, self._late, self._number = flat, late, number
        self.updates: list[tuple[Array, int]] = []
        """Each value that a step computed, with the position of the input that it renews."""
        self._origins = origins
        self._sources: dict[ParamId, int] = {}
        self._store = Store()
        self._imported: list[Pack] = []
        self._numbers: dict[int, Tensor] = {}
        self._slots = {id: slot for slot, id in enumerate(flat.ids)}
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
        flat, optimizer = self._flat, self._flat.objects[self.steps.position]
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
        self.steps.imports.append(one)
        self._imported += packs
        self.steps.layout = _layout(self._imported)
        times = [pack.time for pack in self._imported]
        for pack in packs:
            state = {}
            for name, tensor in pack.state.items():
                position, tracer = self._late(tensor._array)
                self.steps.late.append(position)
                self._homes[pack.ids[0], name] = placement(tensor)
                state[name] = wrap(tracer)
            self._store.put(_TracedPack(pack.ids, pack.shapes, state, (times.index(pack.time), 0)))

    def scalars(self, pack: Pack, group: int) -> tuple[Tensor, Tensor]:
        source, updates = pack.time
        rate = self._input(self.steps.rates, (group, self.steps.count))
        return rate, self._input(self.steps.times, source) + (updates + 1)

    def _input(self, places: dict[Any, int], key: Any) -> Tensor:
        if key not in places:
            places[key], tracer = self._number()
            self._numbers[places[key]] = wrap(tracer)
        return self._numbers[places[key]]

    def commit(self, states: dict[Pack, State]) -> None:
        for pack, state in states.items():
            pack.state, pack.time = state, (pack.time[0], pack.time[1] + 1)
            for key, new in zip(pack.ids, cast(_TracedPack, pack).pieces, strict=True):
                self.updates.append((new._array, self._sources[key]))
        self.steps.count += 1

    def finish(self) -> list[tuple[Array, Any]]:
        """The new state, each array with the sharding that it came in."""
        arrays = []
        for pack in self._store.distinct():
            slots = tuple(self._slots[id] for id in pack.ids)
            self.steps.exports.append((slots, pack.shapes, tuple(pack.state), pack.time))
            arrays += [
                (tensor._array, self._homes.get((pack.ids[0], name)))
                for name, tensor in pack.state.items()
            ]
        return arrays
