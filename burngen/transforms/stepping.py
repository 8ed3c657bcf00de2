"""An optimizer's steps in a compiled program. Importing this imports JAX.

The optimizer's state, learning rates and counts of updates change from call to call, so they are
extra inputs of the program, and the new state is among its outputs. While the function is traced,
a `TracedRun` notes which of them it needs. The resulting `OptimizerPlan` serves every call.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from burngen.backend import Array, trace_level
from burngen.backend.tracing import outside_trace
from burngen.core import ParamId
from burngen.core.tensors import placement
from burngen.errors import TraceError
from burngen.optim import Optimizer
from burngen.optim.optimizer import arrange, rate_of, take_apart
from burngen.optim.store import Pack, State, Store
from burngen.tensor import Tensor, wrap
from burngen.transforms.call import number_dtype
from burngen.transforms.extra_inputs import placeholder
from burngen.transforms.flat import Flattener


@dataclass(frozen=True, eq=False)
class Import:
    """The parameters that one step updates and no earlier step of the function did."""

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


class Export(NamedTuple):
    """A pack as the program leaves it."""

    slots: tuple[int, ...]
    shapes: tuple[tuple[int, ...], ...]
    names: tuple[str, ...]
    source: int
    """The imported pack whose count of updates it started from."""
    updates: int


def _layout(packs: Sequence[Pack]) -> Hashable:
    """What a program assumes of packs: their sizes, and which have had equally many updates."""
    times = [pack.time for pack in packs]
    return tuple([(pack.shapes, times.index(pack.time), *pack.state) for pack in packs])


@dataclass
class OptimizerPlan:
    """What a program takes from one optimizer, and what it gives back."""

    position: int
    """The position of the optimizer among the objects of the arguments."""
    imports: list[Import] = field(default_factory=list)
    layout: Hashable = ()
    state: dict[Hashable, Any] = field(default_factory=dict)
    """By its key as an extra input, the type of each array in the imported packs."""
    rates: dict[Hashable, tuple[int, int]] = field(default_factory=dict)
    """By key, the group of each learning rate, and how many steps ahead it is used."""
    times: dict[Hashable, int] = field(default_factory=dict)
    """By key, the imported pack that each count of updates is taken from."""
    exports: list[Export] = field(default_factory=list)
    steps: int = 0
    may_skip: bool = False
    """Whether each pack's state is followed by the number of its updates that were skipped."""

    def packs(self, flat: Flattener) -> list[Pack]:
        """The optimizer's state for one call."""
        optimizer = flat.objects[self.position]
        return [pack for one in self.imports for pack in one.packs(optimizer, flat)]

    def fits(self, packs: list[Pack]) -> bool:
        """Whether `packs` are arranged as they were in the trace."""
        return _layout(packs) == self.layout

    def numbers(self, flat: Flattener, packs: list[Pack]) -> list[float]:
        """The values of `rates` and then of `times`, for one call."""
        rates = [rate_of(flat.objects[self.position], *at) for at in self.rates.values()]
        return rates + [packs[source].time for source in self.times.values()]

    def commit(self, flat: Flattener, packs: list[Pack], take: Callable[[], Array]) -> None:
        """Store the new state, whose arrays `take` gives."""
        store = take_apart(flat.objects[self.position]).store
        store.count_steps(self.steps)
        before = [pack.time for pack in packs]
        for slots, shapes, names, source, updates in self.exports:
            state, time = {name: wrap(take()) for name in names}, before[source] + updates
            time -= int(take()) if self.may_skip else 0
            pack = store.packs[flat.ids[slots[0]]]
            if len(pack.ids) == len(slots):
                pack.state, pack.time = state, time
            else:
                store.put(Pack(tuple(flat.ids[slot] for slot in slots), shapes, state, time))


class TracedRun:
    """The `Run` of an optimizer's steps while they are traced. It fills in an `OptimizerPlan`.

    The `time` of a pack here is a pair, which becomes the `source` and `updates` of its `Export`.
    """

    def __init__(self, flat: Flattener, optimizer: Optimizer, inputs: Sequence[Array]) -> None:
        self.plan = OptimizerPlan([*map(id, flat.objects)].index(id(optimizer)))
        self.level = trace_level()
        self.updates: list[tuple[Array, int]] = []
        """Each value that a step computed, with the position of the input that it renews."""
        self._flat, self._optimizer, self._inputs = flat, optimizer, inputs
        self._slots = {id: slot for slot, id in enumerate(flat.ids)}
        self._sources: dict[ParamId, int] = {}
        self._store = Store()
        self._imported: list[Pack] = []
        self._skipped: dict[ParamId, Tensor] = {}
        self._shardings: dict[tuple[ParamId, str], Any] = {}

    def packs(self, params: dict[ParamId, Tensor], groups: dict[ParamId, int]) -> list[Pack]:
        self._locate(params)
        if new := [id for id in params if id not in self._store.packs]:
            self._import(new, params, groups)
        return self._store.cover(groups)

    def _locate(self, params: dict[ParamId, Tensor]) -> None:
        """Find the argument that each parameter stems from, since several may have its id.

        The parameter's array tells, if it is an input or an update. Otherwise the argument that
        trains is taken.
        """
        olds = self._flat.params()
        origins = {id(array): at for at, array in enumerate(self._inputs)}
        origins |= {id(array): at for array, at in self.updates}
        trainable_last = sorted(olds, key=lambda at: olds[at].is_require_grad)
        self._sources = {olds[at].id: at for at in trainable_last} | self._sources
        for key, param in params.items():
            if (at := origins.get(id(param._array), -1)) in olds and olds[at].id == key:
                self._sources[key] = at

    def _import(
        self, ids: list[ParamId], params: dict[ParamId, Tensor], groups: dict[ParamId, int]
    ) -> None:
        flat, plan, arrays = self._flat, self.plan, self._sources
        for id in ids:
            if id not in arrays or flat.arrays[arrays[id]].shape != params[id].shape:
                raise TraceError(
                    f"{type(self._optimizer).__name__}.step inside bg.jit updates a parameter that "
                    "is not among the arguments, so the update would be lost. Pass the model as an "
                    "argument, and return the result of the step."
                )
        one = Import(*(tuple(table[id] for id in ids) for table in (self._slots, arrays, groups)))
        with outside_trace():
            packs = one.packs(self._optimizer, flat)
        plan.imports.append(one)
        self._imported += packs
        plan.layout = _layout(self._imported)
        times = [pack.time for pack in self._imported]
        for pack in packs:
            state = {}
            for name, tensor in pack.state.items():
                key = "state", plan.position, len(plan.state)
                plan.state[key] = jax.typeof(tensor._array)
                state[name] = wrap(placeholder(key, plan.state[key]))
                self._shardings[pack.ids[0], name] = placement(tensor)
            self._store.put(Pack(pack.ids, pack.shapes, state, (times.index(pack.time), 0)))

    def scalars(self, pack: Pack, group: int) -> tuple[Tensor, Tensor]:
        source, updates = pack.time
        rate = self._number(self.plan.rates, (group, self.plan.steps))
        time = self._number(self.plan.times, source) + (updates + 1)
        return rate, time - self._skipped[pack.ids[0]] if pack.ids[0] in self._skipped else time

    def _number(self, table: dict[Hashable, Any], which: Hashable) -> Tensor:
        table[key := ("number", self.plan.position, which)] = which
        return wrap(placeholder(key, jax.core.ShapedArray((), number_dtype())))

    def commit(
        self, values: dict[ParamId, Tensor], states: dict[Pack, State], applied: Tensor | None
    ) -> None:
        for pack, state in states.items():
            if applied is not None:
                skipped = self._skipped.get(pack.ids[0], 0) + (~applied).astype("int32")
                self._skipped |= dict.fromkeys(pack.ids, skipped)
                self.plan.may_skip = True
            pack.state, pack.time = state, (pack.time[0], pack.time[1] + 1)
        self.updates += [(new._array, self._sources[id]) for id, new in values.items()]
        self.plan.steps += 1

    def finish(self) -> list[tuple[Array, Any]]:
        """The new state, each array with the sharding that it came in."""
        arrays = []
        for pack in self._store.distinct():
            slots = tuple(self._slots[id] for id in pack.ids)
            self.plan.exports.append(Export(slots, pack.shapes, tuple(pack.state), *pack.time))
            for name, tensor in pack.state.items():
                arrays.append((tensor._array, self._shardings.get((pack.ids[0], name))))
            if self.plan.may_skip:
                count = self._skipped.get(pack.ids[0])
                arrays.append((np.int32(0) if count is None else count._array, None))
        return arrays
