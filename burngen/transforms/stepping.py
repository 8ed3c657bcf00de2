"""An optimizer's steps in a compiled program. Importing this imports JAX.

The optimizer's state, learning rates and counts of updates change from call to call, so they are
extra inputs of the program, and the new state is among its outputs. While the function is traced,
each optimizer's `TracedRun` notes in one `Plan` what it needs. That plan serves every call.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax

from burngen.backend import Array, trace_level
from burngen.backend.tracing import outside_trace
from burngen.core import ParamId
from burngen.errors import TraceError
from burngen.optim.optimizer import arrange, rate_of, take_apart
from burngen.optim.store import Pack, State, Store
from burngen.optim.targets import Group
from burngen.tensor import Tensor, wrap
from burngen.transforms.call import number_dtype
from burngen.transforms.extra_inputs import placeholder
from burngen.transforms.flat import Flattener
from burngen.transforms.jit_trace import JitTrace

Packs: TypeAlias = list[list[Pack]]
"""The optimizers' state for one call: the packs of each `Import`."""


@dataclass(frozen=True, eq=False)
class Import:
    """The parameters that one step updates and no earlier step of its optimizer did."""

    optimizer: int
    """Its position among the objects of the arguments."""
    slots: tuple[int, ...]
    """The parameters' positions among the ids of the arguments."""
    arrays: tuple[int, ...]
    """Their positions among the arrays of the arguments."""
    groups: tuple[Group, ...]

    def packs(self, flat: Flattener) -> list[Pack]:
        """The optimizer's packs for these parameters of a call's arguments."""
        ids = tuple([flat.ids[slot] for slot in self.slots])
        store = take_apart(optimizer := flat.objects[self.optimizer]).store
        if (packs := store.arranged((self, ids))) is not None:
            return packs
        params = {id: wrap(flat.arrays[at]) for id, at in zip(ids, self.arrays, strict=True)}
        if store.unclaimed:
            store.check_claims(type(optimizer).__name__, set(flat.ids), set(ids))
        return arrange(optimizer, (self, ids), params, dict(zip(ids, self.groups, strict=True)))


class Export(NamedTuple):
    """A pack as the program leaves it."""

    optimizer: int
    slots: tuple[int, ...]
    shapes: tuple[tuple[int, ...], ...]
    state: dict[str, int]
    """The position of each array among the outputs."""
    source: tuple[int, int]
    """Where in `Packs` the pack lies whose count of updates it started from."""
    updates: int
    """How many it adds. If a step `may_skip` one, the position of an output with that number."""
    may_skip: bool


def _layout(packs: list[Pack]) -> Hashable:
    """What a program assumes of packs: their sizes, and which have had equally many updates."""
    times = [pack.time for pack in packs]
    return tuple([(pack.shapes, times.index(pack.time), *pack.state) for pack in packs])


class Plan:
    """What a program takes from the optimizers among its arguments, and what it gives back."""

    def __init__(self) -> None:
        self.imports: list[Import] = []
        self.layouts: list[Hashable] = []
        self.numbers: dict[Hashable, Callable[[Flattener, Packs], float]] = {}
        """By its key as an extra input, what gives a learning rate or a count of updates."""
        self.exports: list[Export] = []
        self.steps: Counter[int] = Counter()
        """By the position of each optimizer, how many steps it takes."""

    def fits(self, packs: Packs) -> bool:
        """Whether `packs` are arranged as they were in the trace."""
        return [*map(_layout, packs)] == self.layouts

    def commit(self, flat: Flattener, packs: Packs, outputs: list[Array]) -> None:
        """Store the new state."""
        stores = {at: take_apart(flat.objects[at]).store for at in self.steps}
        for at, store in stores.items():
            store.count_steps(self.steps[at])
        before = [[pack.time for pack in imported] for imported in packs]
        for optimizer, slots, shapes, places, (row, column), updates, may_skip in self.exports:
            state = {name: wrap(outputs[at]) for name, at in places.items()}
            time = before[row][column] + (int(outputs[updates]) if may_skip else updates)
            pack = (store := stores[optimizer]).packs[flat.ids[slots[0]]]
            if len(pack.ids) == len(slots):
                pack.state, pack.time = state, time
            else:
                store.put(Pack(tuple(flat.ids[slot] for slot in slots), shapes, state, time))


class TracedRun:
    """The `Run` of the optimizer at `position` among the arguments' objects, in a trace.

    The `time` of a pack here is a pair, which becomes the `source` and `updates` of its `Export`.
    """

    def __init__(self, position: int, plan: Plan, trace: JitTrace) -> None:
        self.level = trace_level()
        self._position, self._plan, self._trace, self._flat = position, plan, trace, trace.flat
        self._slots = {id: slot for slot, id in enumerate(self._flat.ids)}
        olds = sorted(self._flat.params.items(), key=lambda item: item[1].is_require_grad)
        self._sources = {old.id: at for at, old in olds}
        """The input that each parameter stems from. Of several with its id, one that trains."""
        self._homes: dict[tuple[ParamId, str], int] = {}
        """By a pack's first id and a name, the input that holds that state."""
        self._computed: list[Tensor] = []
        """Keeps the updates alive, so that no other array gets the identity of one."""
        self._store = Store()

    def packs(self, params: dict[ParamId, Tensor], groups: dict[ParamId, Group]) -> list[Pack]:
        olds, origins = self._flat.params, self._trace.positions | self._trace.updates
        for key, param in params.items():  # An array that is an input or an update tells for sure.
            if (at := origins.get(id(param._array), -1)) in olds and olds[at].id == key:
                self._sources[key] = at
        if new := {key: param for key, param in params.items() if key not in self._store.packs}:
            self._import(new, groups)
        return self._store.cover(groups)

    def _import(self, params: dict[ParamId, Tensor], groups: dict[ParamId, Group]) -> None:
        flat, plan, arrays, inputs = self._flat, self._plan, self._sources, self._trace.inputs
        for id, param in params.items():
            if id not in arrays or flat.arrays[arrays[id]].shape != param.shape:
                raise TraceError(
                    f"{type(flat.objects[self._position]).__name__}.step inside bg.jit updates a "
                    "parameter that is not among the arguments, so the update would be lost. Pass "
                    "the model as an argument, and return the result of the step."
                )
        tables: list[dict[ParamId, Any]] = [self._slots, arrays, groups]
        one = Import(self._position, *(tuple(table[id] for id in params) for table in tables))
        with outside_trace():
            packs = one.packs(flat)
        row, times = len(plan.imports), [pack.time for pack in packs]
        plan.imports.append(one)
        plan.layouts.append(_layout(packs))
        for pack in packs:
            state = {}
            for name, tensor in pack.state.items():
                home = self._homes[pack.ids[0], name] = len(inputs)
                inputs.append(tensor._array)
                state[name] = wrap(placeholder(home, jax.typeof(tensor._array)))
            self._store.put(Pack(pack.ids, pack.shapes, state, ((row, times.index(pack.time)), 0)))

    def scalars(self, pack: Pack, group: int) -> tuple[Tensor, Tensor]:
        at, ahead = self._position, self._plan.steps[self._position]
        (row, column), updates = pack.time
        rate = self._number(
            ("rate", at, group, ahead), lambda flat, _: rate_of(flat.objects[at], group, ahead)
        )
        time = self._number(("time", row, column), lambda _, packs: packs[row][column].time)
        return rate, time + (updates + 1)

    def _number(self, key: Hashable, get: Callable[[Flattener, Packs], float]) -> Tensor:
        self._plan.numbers[key] = get
        return wrap(placeholder(key, jax.core.ShapedArray((), number_dtype())))

    def commit(
        self, values: dict[ParamId, Tensor], states: dict[Pack, State], applied: Tensor | None
    ) -> None:
        updates: Any = 1 if applied is None else applied.astype("int32")
        for pack, state in states.items():
            pack.state, pack.time = state, (pack.time[0], pack.time[1] + updates)
        self._trace.updates |= {id(new._array): self._sources[key] for key, new in values.items()}
        self._computed += values.values()
        self._plan.steps[self._position] += 1

    def export(self, outputs: list[Array], homes: dict[int, int]) -> None:
        """Add the new state to the `outputs`, and to `homes` the input that each array replaces."""
        for pack in self._store.distinct() if self._position in self._plan.steps else ():
            state = {name: at for at, name in enumerate(pack.state, len(outputs))}
            outputs += [tensor._array for tensor in pack.state.values()]
            for name, at in state.items():
                if (home := self._homes.get((pack.ids[0], name))) is not None:
                    homes[at] = home
            source, updates = pack.time
            if may_skip := isinstance(updates, Tensor):
                outputs.append(updates._array)
                updates = len(outputs) - 1
            slots = tuple(self._slots[id] for id in pack.ids)
            self._plan.exports.append(
                Export(self._position, slots, pack.shapes, state, source, updates, may_skip)
            )
