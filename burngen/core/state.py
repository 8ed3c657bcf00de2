"""`RunningState`: a value that `forward` updates, safely from several threads."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Generic, Literal, NamedTuple, TypeAlias

import numpy as np

from burngen.backend import Device, is_tracer, tracing
from burngen.backend.context import context, restores_context
from burngen.backend.threads import Lock
from burngen.backend.tracing import outside_trace
from burngen.core.classes import refuse_subclass
from burngen.core.ids import ParamId
from burngen.core.param import T, describe
from burngen.core.records import ParamRecord, first_loaded, fitted, picklable
from burngen.core.tensors import (
    FLOAT,
    add_devices,
    category,
    devices_of,
    independent,
    matched,
    moved,
    seal,
)
from burngen.core.visitors import STATE, Map, Mapper, ModuleVisitor, Visit
from burngen.errors import ArgumentError, DTypeError, ShapeError
from burngen.tensor import Tensor, no_grad, where
from burngen.tensor.dtypes import FLOAT16, DType
from burngen.tensor.grad_mode import autocast_dtype

Reduce: TypeAlias = Literal["mean"] | Callable[[Tensor, list[Tensor]], Tensor]


class Cell:
    """What forked replicas share: the value, and each thread's held update."""

    __slots__ = ("earlier", "held", "lock", "offered", "value")

    def __init__(self, value: Tensor) -> None:
        self.value = seal(value)
        self.held: dict[object, Tensor] = {}
        self.lock = Lock()
        self.earlier: tuple[Tensor, ...] = ()
        """Values from before the changes since the last step, for a loss scaler to go back to."""
        self.offered: Tensor | None = None
        """What the latest change gave, if it was in float16 and so may not have been taken."""

    def note_change(self) -> None:
        """Note the value before a change. Only the first two and the latest are kept.

        The first alone would not do, since it may be from before a load.
        """
        latest = self.value if self.offered is None else self.offered
        self.earlier, self.offered = (*self.earlier[:2], latest), None


class RunningState(Generic[T]):
    """A tensor that is stored like a parameter, but updated by `forward` and not by gradients.

    `update` holds a new value for the calling thread. All held updates are reduced to the next
    value as soon as a thread that holds one updates or reads again, or any thread calls
    `value_sync`. Replicas made by `fork` share one state; every other method makes its own, held
    updates included.

    Args:
        value: A tensor, or anything that `Tensor` takes.
        reduce: `"mean"`, which rounds an integer state, or `reduce(previous, updates)`. The
            updates come sorted by value, so the order of their arrival has no effect.
    """

    __slots__ = ("__weakref__", "_cell", "_device", "_frozen", "_reduce", "id")

    def __init_subclass__(cls) -> None:
        refuse_subclass(cls, "RunningState")

    def __init__(self, value: Any, reduce: Reduce = "mean") -> None:
        if reduce != "mean" and not callable(reduce):
            raise ArgumentError(
                f'RunningState: reduce must be "mean" or a function of (previous, updates), '
                f"got {reduce!r}."
            )
        self.id = ParamId()
        self._cell = Cell(value if isinstance(value, Tensor) else Tensor(value))
        self._reduce = reduce
        self._frozen = False
        self._device: Device | None = None  # Where a forked replica reads the shared value.

    @property
    def is_frozen(self) -> bool:
        """Whether `freeze` has matched this state, which then ignores updates."""
        return self._frozen

    def value(self) -> Tensor:
        """The current value. If this thread holds an update, all held ones are reduced first."""
        # A thread that waited for the lock must not go on to reduce the next round's updates.
        with self._cell.lock():
            return self._read(sync=context.thread in self._cell.held)

    def value_sync(self) -> Tensor:
        """The value after reducing the updates that any thread holds."""
        with self._cell.lock():
            return self._read(sync=True)

    def update(self, value: Tensor) -> None:
        """Detach `value` and hold it for this thread.

        Overflows are routine in float16. So an update in that dtype, or under its `autocast`, is
        left out if it would bring nan or an infinity into the state.
        """
        self._update(value)

    def _update(self, value: Tensor, source: DType | None = None) -> None:
        """`update`, where `value` is a statistic of a tensor whose dtype is `source`."""
        if self._frozen:
            return
        cell = self._cell
        update = value if isinstance(value, Tensor) else Tensor(value, device=self.device)
        update = seal(update.detach())  # From jax.grad too.
        if self._reduce == "mean":
            self._check(update, "RunningState.update")
        with cell.lock():
            self._before_change("Updating a RunningState")
            if context.thread in cell.held:
                self._sync()
            cell.note_change()
            cell.held[context.thread] = update
            if FLOAT16 in (update.dtype, source, autocast_dtype()) and category(update) == FLOAT:
                self._leave_out_overflow(update)

    def _leave_out_overflow(self, update: Tensor) -> None:
        cell, previous = self._cell, self._cell.value
        cell.offered = offered = self._combined([update])
        overflowed = spoils(previous, offered)
        if self._reduce == "mean":
            cell.held[context.thread] = seal(where(overflowed, previous, offered))
        elif is_tracer(overflowed._array):
            # No update is neutral for every reduction, so a program cannot hold this one.
            cell.value, cell.held = seal(where(overflowed, previous, self._reduced())), {}
        elif overflowed:
            del cell.held[context.thread]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the value."""
        return self._cell.value.shape

    @property
    def device(self) -> Device:
        """The device on which this replica reads the value."""
        return self._device or self._cell.value.device

    def _read(self, sync: bool) -> Tensor:
        if (trace := context.trace) is not None:
            trace.read(self)
        if sync and self._cell.held:
            self._sync()
        return self._local(self._cell.value)

    def _local(self, value: Tensor) -> Tensor:
        return value if self._device is None else seal(moved(value, self._device))

    def _sync(self) -> None:
        # In one statement, so that after an error or an interrupt no update counts twice.
        self._cell.value, self._cell.held = self._reduced(), {}

    def _end_round(self) -> Tensor:
        """Reduce the held updates, in a way that `all_or_nothing` takes back. Gives the value."""
        with self._cell.lock():
            if self._cell.held:
                self._before_change("Updating a RunningState")
                self._sync()
            return self._cell.value

    def _replace(self, old: Tensor, new: Tensor) -> None:
        """Assign `new`, unless a thread has updated the state since `_end_round` gave `old`."""
        with self._cell.lock():
            if self._cell.value is old and not self._cell.held:
                self._assign(new)

    def _peek(self) -> Tensor:
        """What `value_sync` would return, leaving the updates held."""
        with self._cell.lock():
            return self._local(self._reduced())

    def _history(self) -> list[Tensor]:
        """Some values since this state was made or `_forget` was called, and last the present.

        They show the overflows that the state has left out.
        """
        with (cell := self._cell).lock():
            present = self._reduced() if cell.offered is None else cell.offered
            return [self._local(value) for value in (*cell.earlier, present)]

    def _forget(self) -> None:
        self._cell.earlier, self._cell.offered = (), None

    def _reduced(self) -> Tensor:
        held = self._cell.held
        return self._combined(list(held.values())) if held else self._cell.value

    @restores_context
    def _combined(self, updates: list[Tensor]) -> Tensor:
        previous = self._cell.value
        if len(updates) > 1:
            # Float addition is not associative, so only a fixed order gives the same bits.
            updates.sort(key=lambda update: update.numpy().tobytes())
        concrete = not any(is_tracer(tensor._array) for tensor in (previous, *updates))
        with no_grad(), outside_trace() if concrete else nullcontext():
            updates = [
                t if t.device == previous.device else moved(t, previous.device) for t in updates
            ]
            if callable(self._reduce):
                result = self._reduce(previous, updates)
                self._check(result, "The reduction of a RunningState")
            else:
                result = _mean(updates)
            return seal(result if result.dtype == previous.dtype else matched(result, previous))

    def _check(self, new: object, place: str) -> None:
        old = self._cell.value
        if not isinstance(new, Tensor):
            raise ArgumentError(f"{place} must give a Tensor, got {type(new).__name__}.")
        if new.shape != old.shape:
            raise ShapeError(f"{place}: expected the state's shape {old.shape}, got {new.shape}.")
        if category(new) != category(old):
            raise DTypeError(
                f"{place}: expected the state's dtype {old.dtype}, got {new.dtype}. "
                "Convert the value with astype, or start the state in the other dtype."
            )

    def _before_change(self, what: str) -> None:
        cell = self._cell
        before = self.id, cell.value, dict(cell.held), cell.earlier, cell.offered

        def undo(state: RunningState) -> None:
            state.id, cell.value, cell.held, cell.earlier, cell.offered = before

        tracing.before_change(self, what, undo)

    def _assign(self, tensor: Tensor, id: ParamId | None = None) -> None:
        """Replace the value in place, and with it the held updates."""
        cell = self._cell
        with cell.lock():
            self._before_change("Changing a RunningState in place")
            cell.note_change()
            cell.value = seal(tensor if self._device is None else moved(tensor, cell.value.device))
            cell.held = {}
        if id is not None:
            self.id = id

    def _with(self, tensor: Tensor | None = None) -> RunningState[T]:
        """A new state of its own with this id, holding `tensor` or else the same value."""
        value = self._peek() if tensor is None else tensor
        return put_together(self.id, value, self._reduce, self._frozen)  # type: ignore[return-value]

    def _forked(self, device: Device) -> RunningState[T]:
        new = self._with(self._cell.value)
        new._cell, new._device = self._cell, device
        return new

    def visit(self, visitor: ModuleVisitor) -> None:
        walk = visitor if type(visitor) is Visit else Visit(visitor)
        if self not in walk._seen:
            walk._seen.add(self)
            walk._hooks[STATE](self.id, self._peek())

    def map(self, mapper: Mapper) -> RunningState[T]:
        walk = Map.of(mapper)
        if self not in walk._made:
            walk._made[self] = self._with(walk.map_state(self.id, self._peek()))
        return walk._made[self]  # type: ignore[no-any-return]

    def collect_devices(self, found: list[Device]) -> list[Device]:
        return add_devices([self._device] if self._device else devices_of(self._cell.value), found)

    def into_record(self) -> ParamRecord:
        return ParamRecord(self.id, self._peek())

    def load_record(self, record: ParamRecord) -> RunningState[T]:
        new = self._with(fitted(record._tensor, self._local(self._cell.value)))
        new.id = record.id
        return first_loaded(self, new, RunningState._peek)

    def __copy__(self) -> RunningState[T]:
        return self._with()

    def __deepcopy__(self, memo: dict[int, Any]) -> RunningState[T]:
        return self._with(independent(self._peek()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.id, picklable(self._peek()), self._reduce, self._frozen)

    def __repr__(self) -> str:
        return f"RunningState({describe(self._cell.value)}{', frozen' if self._frozen else ''})"


class Parts(NamedTuple):
    """What a running state is made of. `update` is one that is held, if there is any."""

    id: ParamId
    value: Tensor
    reduce: Reduce
    frozen: bool
    update: Tensor | None


def take_apart(state: RunningState) -> Parts:
    update = next(iter(state._cell.held.values()), None)
    return Parts(state.id, state._cell.value, state._reduce, state._frozen, update)


def put_together(id: ParamId, tensor: Tensor, reduce: Reduce, frozen: bool) -> RunningState:
    """A state of its own that holds no update. Nothing is checked."""
    state: RunningState = object.__new__(RunningState)
    state.id, state._cell, state._reduce, state._frozen = id, Cell(tensor), reduce, frozen
    state._device = None
    return state


def _restore(*parts: Any) -> RunningState:
    """The name under which pickles know `put_together`."""
    return put_together(*parts)


def spoils(old: Tensor, new: Tensor) -> Tensor:
    """Whether `new` has a nan or an infinity that `old` has not. A minimum may start infinite."""
    return (~new.isfinite() & (new != old) & ~old.isnan()).any()


def _mean(updates: list[Tensor]) -> Tensor:
    first = updates[0]
    if len(updates) == 1:
        return first
    # On the host in float64, which neither overflows a half nor rounds a large count.
    mean = np.mean([update.numpy().astype(np.float64) for update in updates], axis=0)
    exact = mean if category(first) == FLOAT else np.rint(mean)
    return Tensor(np.asarray(exact).astype(first.dtype), dtype=first.dtype, device=first.device)
