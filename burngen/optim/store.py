"""An optimizer's state. Small parameters share flat buffers, which one update serves together.

Dispatching a buffer or a small operation costs far more than its arithmetic. The state is private,
so it can stay packed from step to step.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from burngen.backend import backend_of
from burngen.backend.context import on_failure
from burngen.core import ParamId
from burngen.core.tensors import FLOAT, category, devices_of, twin
from burngen.errors import LoadingError
from burngen.optim.assigned import First, History, starts_in
from burngen.optim.gradients import widened
from burngen.optim.targets import Group
from burngen.record.optimizer_names import MASTER
from burngen.tensor import Tensor, wrap

State: TypeAlias = dict[str, Tensor]


@dataclass(frozen=True)
class OptimizerRecord:
    """A snapshot of an optimizer's state, with the settings that were assigned to it."""

    states: dict[ParamId, dict[str, Tensor]]
    """What `update` keeps for each parameter, and as `_master` a half-precision one in float32."""
    times: dict[ParamId, int]
    """How many updates each parameter has had."""
    steps: int
    """How many steps the optimizer has taken: the position of its schedule."""
    assigned: str = ""
    """The settings that differ from those that it was constructed with, as JSON."""


@dataclass(eq=False)
class Pack:
    """The state of one parameter, or of several that are updated as one flat vector."""

    ids: tuple[ParamId, ...]
    shapes: tuple[tuple[int, ...], ...]
    state: State
    time: Any
    """How many updates these parameters have had."""

    def join(self, tensors: Sequence[Tensor]) -> Tensor:
        """One tensor for each parameter, laid out as the state is."""
        arrays = [tensor._array for tensor in tensors]
        if len(arrays) == 1:
            return wrap(arrays[0])
        return wrap(backend_of(arrays[0]).xp.concatenate(arrays, axis=None))

    def split(self, joined: Tensor) -> list[Tensor]:
        """The inverse of `join`."""
        if len(self.ids) == 1:
            return [joined]
        flat = joined._array
        return [wrap(flat[place].reshape(shape)) for place, shape in self._places]

    @functools.cached_property
    def _places(self) -> list[tuple[slice, tuple[int, ...]]]:
        bounds = itertools.pairwise(itertools.accumulate(map(math.prod, self.shapes), initial=0))
        return list(zip(itertools.starmap(slice, bounds), self.shapes, strict=True))

    def singles(self) -> Iterator[Pack]:
        """A pack for each parameter."""
        pieces = {name: self.split(tensor) for name, tensor in self.state.items()}
        for index, (id, shape) in enumerate(zip(self.ids, self.shapes, strict=True)):
            state = {name: piece[index] for name, piece in pieces.items()}
            yield type(self)((id,), (shape,), state, self.time)


class Store:
    """All that an optimizer's steps change. Rearranging the packs never changes a value."""

    def __init__(self) -> None:
        self.history = History()
        self.packs: dict[ParamId, Pack] = {}
        self.steps = 0
        self.saved_with: set[ParamId] = set()
        """The ids of the modules that one checkpoint restored together with this state."""
        self.unclaimed: set[ParamId] = set()
        """Loaded state that no step has met a parameter for yet."""
        self._may_have_spare = False
        """Whether an assignment, such as `momentum = 0`, may have left loaded state unused."""
        self._arranged: tuple[Hashable, list[Pack]] = None, []

    @classmethod
    def of(cls, record: OptimizerRecord, built: dict[str, First]) -> Store:
        store = cls()
        store.history = History(built, starts_in(record.assigned))
        store._may_have_spare = bool(record.assigned)
        for id, state in record.states.items():
            store.put(Pack((id,), ((),), _twins(state), record.times[id]))
        store.steps, store.unclaimed = record.steps, set(record.states)
        return store

    def into_record(self, assigned: str) -> OptimizerRecord:
        packs = [pack for pack in self.distinct() if pack.time]
        if self.steps and not packs:
            # A LossScaler skipped every step, and a load refuses a file with steps but no state.
            packs = self.distinct()
        singles = [one for pack in packs for one in pack.singles()]
        states = {one.ids[0]: _twins(one.state) for one in singles}
        times = {one.ids[0]: one.time for one in singles}
        return OptimizerRecord(states, times, self.steps, assigned)

    def check_claims(self, name: str, known: set[ParamId], stepped: set[ParamId]) -> None:
        """Raise if loaded state fits no parameter while parameters lack state: the ids differ."""
        strangers = stepped - self.packs.keys() - self.saved_with
        if strangers and (orphans := self.unclaimed - known):
            raise LoadingError(
                f"{name}: the loaded state of {len(orphans)} parameters matches no "
                "parameter of the model. State is keyed by id, so load the model from the file "
                "that was saved with it (or use bg.save_checkpoint), or start a new optimizer."
            )

    def count_steps(self, count: int) -> None:
        """Count steps that are about to change the packs. `all_or_nothing` can take them back."""
        # The arrangement is kept too. Packing again would compile, and JAX's caches do not survive
        # an interrupt during that.
        before = self.packs.copy(), self.steps, self.unclaimed.copy(), self._arranged
        contents = [(pack, pack.state, pack.time) for pack in self.distinct()]

        def restore() -> None:
            self.packs, self.steps, self.unclaimed, self._arranged = before
            for pack, state, time in contents:
                pack.state, pack.time = state, time

        on_failure(restore)
        self.steps += count

    def put(self, *packs: Pack) -> None:
        # One update, so that an interrupt cannot leave a parameter in two packs.
        self._arranged = None, []
        self.packs.update({id: pack for pack in packs for id in pack.ids})

    def distinct(self) -> list[Pack]:
        return list(dict.fromkeys(self.packs.values()))

    def unpack(self, pack: Pack) -> None:
        if len(pack.ids) > 1:
            self.put(*pack.singles())

    def cover(self, groups: dict[ParamId, Group]) -> list[Pack]:
        """Packs that hold exactly these ids, each within one group."""
        for pack in dict.fromkeys(self.packs[id] for id in groups):
            if len({groups.get(id) for id in pack.ids}) > 1:
                self.unpack(pack)
        return list(dict.fromkeys(self.packs[id] for id in groups))

    def arranged(self, key: Hashable) -> list[Pack] | None:
        """The packs that `arrange` last gave, if that was for `key` and they still stand."""
        return self._arranged[1] if self._arranged[0] == key else None

    def arrange(
        self,
        key: Hashable,
        params: dict[ParamId, Tensor],
        groups: dict[ParamId, Group],
        init: Callable[[Tensor], State],
        elementwise: bool,
    ) -> list[Pack]:
        """Packs for exactly these parameters, on their devices, starting the state they lack."""
        for id in params.keys() & self.packs.keys():
            self.unpack(self.packs[id])
        together: dict[Hashable, list[Pack]] = {}
        for id, param in params.items():
            pack = self._fitted(id, param, init)
            packable = (
                elementwise
                and param.size <= backend_of(param._array).small_size
                and len(devices_of(param)) == 1
                and all(tensor.shape == param.shape for tensor in pack.state.values())
            )
            kind = (param.dtype, param.device, groups[id], pack.time) if packable else id
            together.setdefault(kind, []).append(pack)
        packs = [_merged(singles) for singles in together.values()]
        self.put(*packs)
        self.unclaimed -= params.keys()
        self._arranged = key, packs
        return packs

    def _fitted(self, id: ParamId, param: Tensor, init: Callable[[Tensor], State]) -> Pack:
        old = self.packs.get(id)
        state = dict(init(param) if old is None else old.state)
        master, fresh = state.pop(MASTER, None), dict(state)
        if old is not None and id in self.unclaimed:
            fresh = init(param)
            if self._may_have_spare:
                fresh = fresh | {name: x for name, x in state.items() if name not in fresh}
            wanted, given = ({k: t.shape for k, t in one.items()} for one in (fresh, state))
            if master is not None and master.shape != param.shape:
                given[MASTER] = master.shape
            if wanted != given:
                raise LoadingError(
                    f"the loaded optimizer state does not fit the parameter {id!r}: this optimizer "
                    f"keeps {wanted}, the record has {given}. Build the optimizer and the model "
                    "as they were when the state was saved."
                )
            state = {name: state[name] for name in fresh}
        elif old is not None and old.shapes != (param.shape,):
            raise LoadingError(
                f"the optimizer has state of shape {old.shapes[0]} for the parameter {id!r}, "
                f"which now has shape {param.shape}. Start a new optimizer, or a new Param."
            )
        placed = {name: _placed(tensor, param, fresh[name]) for name, tensor in state.items()}
        if param.dtype.itemsize < 4:
            wide = widened(twin(param))
            placed[MASTER] = _placed(wide if master is None else master, param, wide)
        return Pack((id,), (param.shape,), placed, old.time if old else 0)


def _twins(state: State) -> State:
    return {name: twin(tensor) for name, tensor in state.items()}


def _placed(tensor: Tensor, param: Tensor, fresh: Tensor) -> Tensor:
    """State follows its parameter to a device or a mesh, where other shapes are replicated."""
    array, home = tensor._array, param._array
    if tensor.dtype != fresh.dtype and category(tensor) == FLOAT:
        array = array.astype(fresh.dtype)
    return wrap(backend_of(home).put_like(array, home))


def _merged(singles: list[Pack]) -> Pack:
    first = singles[0]
    pack = Pack(
        tuple(p.ids[0] for p in singles), tuple(p.shapes[0] for p in singles), {}, first.time
    )
    pack.state = {name: pack.join([p.state[name] for p in singles]) for name in first.state}
    return pack
