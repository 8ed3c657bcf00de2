"""An optimizer's state in files, laid out as Burn's optimizer records are."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from burngen.core import ParamId
from burngen.errors import LoadingError, RecorderError
from burngen.optim import assigned
from burngen.optim.store import OptimizerRecord, State, Store
from burngen.record.arrays import NDArray
from burngen.record.faults import Unreadable, plain
from burngen.record.ids import id_text, parse_id
from burngen.record.opening import Readable, open_record
from burngen.record.optimizer_names import ENTRY, MASTER, count, for_recorders
from burngen.record.outline import as_stored
from burngen.record.recorders import Recorder, choices_of, destination
from burngen.record.stored import Stored
from burngen.record.tree import BURN_0_18, Flat, Map, Option, Tree, Variant, Version
from burngen.record.writing import Writable, save
from burngen.tensor import Tensor, wrap
from burngen.tensor.ops import settings

_STEPS_KEY = "burngen.steps"
_ASSIGNED_KEY = "burngen.assigned"
_ASSIGNED = "assigned"
"""In a checkpoint, the tensor of bytes that holds the assigned settings."""
_MAX_RANK = 8
_ANY_TENSOR = Stored.of(np.empty(0))


class Saved(Protocol):
    """What a file needs of an optimizer."""

    _store: Store

    @property
    def lr(self) -> object: ...
    def init(self, param: Tensor) -> State: ...
    def into_record(self) -> OptimizerRecord: ...
    def load_record(self, record: OptimizerRecord) -> None: ...


def save_file(optimizer: Saved, path: Writable, recorder: Recorder | None) -> Path | None:
    target, choices = destination(path, recorder)
    record, form = optimizer.into_record(), StateForm(optimizer)
    if not choices.format.has_names and any(MASTER in x for x in record.states.values()):
        raise RecorderError(
            f"{type(optimizer).__name__}.save_file: bincode has no place for the float32 copies of "
            "half-precision parameters, which hold their latest updates. Use .mpk or .bpk."
        )
    # Burn's records have no place for the position of a schedule. Where that is of no use or
    # follows from the state, a Burn recorder's file stays exactly as Burn would write it.
    implied = form.has_time and record.steps == max(record.times.values(), default=0)
    matters = _has_schedule(optimizer) or not choices.format.is_tree or record.assigned
    notes = {_STEPS_KEY: str(record.steps)} if not implied and (matters or form.has_time) else {}
    if record.assigned:
        notes[_ASSIGNED_KEY] = record.assigned
    return save(target, choices, form.tree(record, choices.burn), notes, tensors_of(record))


def load_file(
    optimizer: Saved, path: Readable, recorder: Recorder | None, steps: int | None
) -> None:
    form = StateForm(optimizer)
    if steps is not None:
        steps = settings.count(f"{type(optimizer).__name__}.load_file", "steps", steps, least=0)
    with open_record(path, choices_of(recorder, path), form.template) as contents:
        if steps is None and (noted := contents.metadata.get(_STEPS_KEY)) is not None:
            if not re.fullmatch(r"[0-9]{1,18}", noted):
                raise Unreadable(f"it is corrupt: '{plain(noted)}' is not a number of steps")
            steps = int(noted)
        ids = [path for path, variant in contents.variants.items() if variant == "V1"]
        changes = contents.metadata.get(_ASSIGNED_KEY, "")
        record = form.record(contents.name, for_recorders(contents.tensors), steps, ids, changes)
    if steps is None and record.states and not form.has_time and _has_schedule(optimizer):
        raise LoadingError(
            f"{contents.name} does not say how many steps were taken, so the schedule of "
            f"{type(optimizer).__name__} has no position. Pass load_file(path, steps=...), with 0 "
            "to start the schedule here."
        )
    optimizer.load_record(record)


def tensors_of(record: OptimizerRecord) -> list[Tensor]:
    return [tensor for state in record.states.values() for tensor in state.values()]


def _has_schedule(optimizer: Saved) -> bool:
    lr = optimizer.lr
    return any(map(callable, lr.values() if isinstance(lr, Mapping) else [lr]))


def _burn_record(optimizer: Saved) -> str | None:
    """Which of Burn's records holds the state, unless a subclass has its own `init` or `update`."""
    own: Any = type(optimizer)
    rules: list[Any] = [base for base in own.__mro__ if "_burn_record" in vars(base)]
    same = (rule for rule in rules if (rule.init, rule.update) == (own.init, own.update))
    return next((rule._burn_record for rule in same), None)


class StateForm:
    """How one optimizer's state for each parameter is stored.

    Burn's own optimizers have Burn's structs. Any other, and every one if `generic`, has a struct
    of `time` and `state`. A master weight is one more field, which Burn passes over.
    """

    def __init__(self, optimizer: Saved, *, generic: bool = False) -> None:
        self._optimizer, self._generic = optimizer, generic
        self._kind = None if generic else _burn_record(optimizer)
        self.has_time = self._kind not in ("Sgd", "RmsProp", "Muon")

    def tree(self, record: OptimizerRecord, burn: Version = BURN_0_18) -> Tree:
        store, entries = self._optimizer._store, {}
        ranks = {
            id: len(shape)
            for pack in store.distinct()
            for id, shape in zip(pack.ids, pack.shapes, strict=True)
            if id not in store.unclaimed
        }
        for id, state in record.states.items():
            if id in ranks or state or self.has_time:
                rank = ranks.get(id, max((tensor.ndim for tensor in state.values()), default=0))
                stored = {name: as_stored(tensor) for name, tensor in state.items()}
                master = {MASTER: stored.pop(MASTER)} if MASTER in stored else {}
                struct = self._struct(stored, record.times[id], burn) | master
                entries[id_text(id)] = _versioned(struct, rank)
        if self._generic and record.assigned:
            entries[_ASSIGNED] = Stored.of(np.frombuffer(record.assigned.encode(), np.uint8))
        return Map(entries)

    def template(self, burn: Version) -> Tree:
        state = dict.fromkeys(self._names({}), _ANY_TENSOR)
        return Map({}, _versioned(self._struct(state, 0, burn), 0))

    def record(
        self,
        source: str,
        tensors: Mapping[str, Stored],
        steps: int | None,
        ids: Iterable[str] = (),
        changes: str = "",
    ) -> OptimizerRecord:
        """The record that `tensors` hold. `ids` are the entries that may have none.

        `changes` are the assigned settings, from a file that has them in its metadata.
        """
        if self._generic and _ASSIGNED in tensors:
            tensors = dict(tensors)
            changes = tensors.pop(_ASSIGNED).read().tobytes().decode("latin-1")
        store = self._optimizer._store
        restored = assigned.to_restore(self._optimizer, store.history, store.steps, changes, source)
        needed = self._names(restored)
        # After an assignment such as `momentum = 0`, the state that it needed is still stored.
        spare = self._names(restored | assigned.first_values(changes)) if changes else []
        marks = {name: Stored.of(np.empty(0)) for name in needed + spare}
        places = Flat().add(self._struct(marks, _ANY_TENSOR, BURN_0_18)).tensors
        optional = [mark for name, mark in marks.items() if name not in needed]
        required = [place for place, mark in places.items() if mark not in optional]
        found: dict[str, dict[str, Stored]] = defaultdict(dict, {id: {} for id in ids})
        problems = []
        for name, tensor in tensors.items():
            if (entry := ENTRY.fullmatch(name)) and (entry[3] in places or entry[3] == MASTER):
                found[entry[1]][entry[3]] = tensor
            else:
                problems.append(f"{plain(name)}: unexpected, not in the optimizer's state")
        for text, given in found.items():
            problems += [
                f"{plain(text)}: {place} is missing" for place in required if place not in given
            ]
        if steps and needed and not found and not problems:
            problems.append(f"it has no state after {steps} steps")
        if problems:
            raise LoadingError(
                "\n  ".join([f"{source} does not fit {self._optimizer!r}.", *problems])
                + "\nBuild the optimizer as it was when its state was saved."
            )

        place_of = {mark: place for place, mark in reversed(places.items())}
        states: dict[ParamId, State] = {}
        times: dict[ParamId, int] = {}
        for text, given in found.items():
            id = ParamId(parse_id(text))
            held = {name: place_of[mark] for name, mark in marks.items()} | {MASTER: MASTER}
            states[id] = {
                name: wrap(given[at].values()) for name, at in held.items() if at in given
            }
            times[id] = count(given[place_of[_ANY_TENSOR]]) if self.has_time else 1
        if steps is None:
            steps = max(times.values(), default=0) if self.has_time else 0
        return OptimizerRecord(states, times, steps, changes)

    def _names(self, settings: dict[str, Any]) -> list[str]:
        """The names in a parameter's state, once the optimizer has these settings."""
        changed = assigned.copy_with(self._optimizer, settings)
        # Any shape would do for Burn's optimizers, and a matrix is what others most often assume.
        return list(changed.init(Tensor.zeros((2, 2), device="numpy")))

    def _struct(self, state: dict[str, Stored], time: int | Stored, burn: Version) -> Tree:
        def optional(name: str) -> Option:
            return Option({name: state.get(name, _ANY_TENSOR)}, present=name in state)

        if self._kind == "Sgd":
            return {"momentum": optional("velocity")}
        if self._kind == "Muon":
            return {"momentum": {"velocity": state["velocity"]}}
        if self._kind == "Adam":
            fields = {"time": time, "moment_1": state["moment_1"], "moment_2": state["moment_2"]}
            amsgrad = {"max_moment_2": Option(_ANY_TENSOR, present=False)}
            return {"momentum": fields | amsgrad if burn >= (0, 21) else fields}
        if self._kind == "AdaGrad":
            return {"lr_decay": {"time": time, "sum": state["sum"]}}
        if self._kind == "RmsProp":
            mean = Option(state.get("grad_avg", _ANY_TENSOR), present="grad_avg" in state)
            return {
                "square_avg": {"square_avg": state["square_avg"]},
                "centered": {"grad_avg": mean, "avg": _variance(state)},
                "momentum": optional("buf"),
            }
        return {"time": time, "state": state}


def _versioned(struct: Tree, rank: int) -> Tree:
    ranks = [(f"Rank{n}", struct) for n in range(_MAX_RANK + 1)]
    return Variant([("V1", Variant(ranks, min(rank, _MAX_RANK)))], 0)


def _variance(state: dict[str, Stored]) -> Stored:
    """What Burn's RmsProp stores beside its averages, although it follows from them."""
    squares, mean = state["square_avg"], state.get("grad_avg")

    def make() -> NDArray:
        return squares.read() if mean is None else np.asarray(squares.read() - mean.read() ** 2)

    return Stored.deferred(squares.shape, squares.dtype, make)
