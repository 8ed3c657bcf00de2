"""`Optimizer`: everything about a step except one parameter's update."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Protocol, TypeAlias, TypeVar, overload

from burngen.backend import backend_of, trace_level
from burngen.core import ModuleMapper, Param, ParamId, RunningState, scope, tree
from burngen.core.held import placement, twin
from burngen.core.must_use import warn_if_unused
from burngen.core.visitors import mapping
from burngen.errors import ArgumentError, LoadingError, ShapeError, TraceError
from burngen.optim.gradients import GradientsParams, cast_like, paths_by_id, trainable, widened
from burngen.optim.schedules import Schedule, check_number
from burngen.optim.store import Pack, State, Store
from burngen.optim.targets import rate_groups, targets
from burngen.record import Recorder
from burngen.tensor import Tensor, no_grad, wrap

M = TypeVar("M")
Rate: TypeAlias = float | Schedule
LearningRate: TypeAlias = Rate | Mapping[str, Rate]
Scalar: TypeAlias = float | Tensor
"""A Python number when running eagerly, and a traced tensor of no dimensions under `bg.jit`."""


@dataclass(frozen=True)
class OptimizerRecord:
    """A snapshot of an optimizer's state. As in Burn, it holds no settings."""

    states: dict[ParamId, dict[str, Tensor]]
    """What `update` keeps for each parameter."""
    times: dict[ParamId, int]
    """How many updates each parameter has had."""
    steps: int
    """How many steps the optimizer has taken: the position of its schedule."""


class Run(Protocol):
    """Where a step finds its state and its numbers: in the optimizer, or in a trace's inputs."""

    def packs(self, params: dict[ParamId, Tensor], groups: dict[ParamId, int]) -> list[Pack]: ...

    def scalars(self, pack: Pack, group: int) -> tuple[Scalar, Scalar]:
        """The learning rate, and the number of this update."""

    def commit(self, states: dict[Pack, State]) -> None: ...


class Optimizer:
    """The base of all optimizers. A subclass writes `update`, and `init` if it keeps state.

    State is keyed by parameter id, and follows its parameter from device to device.

    Args:
        lr: A number, or a schedule: any function of the number of steps taken. A dict from globs
            to these gives groups of paths their own rate; the first glob that matches wins.
    """

    elementwise: ClassVar[bool] = False
    """True promises that `update` treats every element alone (no norms, no use of the shape), so
    that many small parameters can be updated as one vector."""

    def __init__(self, lr: LearningRate) -> None:
        self.lr = lr
        self._store = Store()
        self._steps = 0
        self._saved_with: set[ParamId] = set()
        """The ids of the modules that one checkpoint restored together with this state."""

    def __init_subclass__(cls) -> None:
        # A base's promise does not cover an update that it has never seen.
        if "update" in vars(cls) and "elementwise" not in vars(cls):
            cls.elementwise = False

    def init(self, param: Tensor) -> State:
        """The state of a parameter before its first update."""
        return {}

    def update(
        self, param: Tensor, grad: Tensor, state: State, lr: Scalar, time: Scalar
    ) -> tuple[Tensor, State]:
        """One parameter's new value and state.

        `time` counts this parameter's updates from 1. It and `lr` are traced under `bg.jit`, so
        compute with them and do not branch on them. Half-precision tensors arrive as float32.
        """
        raise ArgumentError(f"{type(self).__name__} must define update(). See optim.Optimizer.")

    @property
    def lr(self) -> LearningRate:
        """The learning rate as it was given. Assigning another does not recompile a step."""
        self._report_read("Reading lr")
        return self._lr

    @lr.setter
    def lr(self, lr: LearningRate) -> None:
        self._refuse_in_trace("Setting lr")
        for rate in lr.values() if isinstance(lr, Mapping) else [lr]:
            if not callable(rate):
                check_number(f"{type(self).__name__}: lr", rate)
        self._lr = dict(lr) if isinstance(lr, Mapping) else lr

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        self._report_read("Reading steps")
        return self._steps

    def step(self, model: M, grads: GradientsParams) -> M:
        """The model after one update of each parameter that has a gradient. Consumes `grads`.

        If the step raises, the optimizer and the gradients are as they were.
        """
        run, values, states = self._compute(model, grads)
        stepped: M = model.map(mapping(_Stepped(values)))  # type: ignore[attr-defined]
        warn_if_unused("step", keep="model = optimizer.")
        run.commit(states)
        grads._consume()
        return stepped

    def _step_in_place(self, model: Any, grads: GradientsParams) -> None:
        """`step`, which a subclass may have overridden, with its result put into `model`."""
        leaves = [leaf for _, leaf in tree.unique(tree.leaves(model))]
        values = trainable(self.step(model, grads), "update_params")
        for leaf in leaves:
            if isinstance(leaf, RunningState):
                leaf.value_sync()  # A step ends a round, also for threads that have ended.
            elif isinstance(leaf, Param) and leaf.is_require_grad:
                value = values.get(leaf.id, leaf._tensor)
                if value is not leaf._tensor:
                    leaf._assign(value)

    def _compute(
        self, model: Any, grads: GradientsParams
    ) -> tuple[Run, dict[ParamId, Tensor], dict[Pack, State]]:
        """The new values and states. Nothing has changed yet when this returns."""
        run = self._run()
        params = targets(type(self).__name__, model, grads)
        groups = rate_groups(type(self).__name__, self._lr, model, params)
        if self._store.unclaimed:
            self._check_claims(set(paths_by_id(model)), set(params))
        values: dict[ParamId, Tensor] = {}
        states: dict[Pack, State] = {}
        with no_grad():
            for pack in run.packs(params, groups):
                old = pack.join([params[id] for id in pack.ids])
                grad = pack.join([cast_like(grads._tensors[id], old) for id in pack.ids])
                lr, time = run.scalars(pack, groups[pack.ids[0]])
                result = self._updated(widened(old), widened(grad), pack.state, lr, time)
                new, states[pack] = self._checked(result, old, pack.state)
                values.update(zip(pack.ids, pack.split(new), strict=True))
        return run, values, states

    def _updated(self, param: Tensor, grad: Tensor, state: State, lr: Scalar, time: Scalar) -> Any:
        try:
            return self.update(param, grad, dict(state), lr, time)
        except KeyError:
            if lacking := self.init(param).keys() - state.keys():
                raise ArgumentError(
                    f"{type(self).__name__}: a setting has changed, and now needs the state "
                    f"{sorted(lacking)}, which earlier steps did not keep. Start a new optimizer."
                ) from None
            raise

    def _run(self) -> Run:
        if not hasattr(self, "_store"):
            raise ArgumentError(f"{type(self).__name__}.__init__ must call super().__init__(lr).")
        level, trace = trace_level(), scope.current()
        if level is None:
            return _EagerRun(self)
        if trace is None or trace.level != level:
            raise TraceError(
                f"{type(self).__name__}.step under a JAX transform (jit, grad, vmap or scan) would "
                "lose the optimizer's new state. Compile with bg.jit, or use optax with bg.split."
            )
        run: Run = trace.optimizer_run(self)
        return run

    def _rate(self, group: int, ahead: int = 0) -> float:
        """The learning rate of a group, for the next step or one `ahead` of it."""
        rate = list(self._lr.values())[group] if isinstance(self._lr, Mapping) else self._lr
        if not callable(rate):
            return float(rate)
        step = self._steps + ahead
        value = rate(step)
        value = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
        check_number(f"{type(self).__name__}: the schedule's rate at step {step}", value)
        return float(value)

    def _check_claims(self, known: set[ParamId], stepped: set[ParamId]) -> None:
        """Loaded state without a parameter, beside parameters without state, means other ids."""
        strangers = stepped - self._store.packs.keys() - self._saved_with
        if strangers and (orphans := self._store.unclaimed - known):
            raise LoadingError(
                f"{type(self).__name__}: the loaded state of {len(orphans)} parameters matches no "
                "parameter of the model. State is keyed by id, so load the model from the file "
                "that was saved with it (or use bg.save_checkpoint), or start a new optimizer."
            )

    def _arrange(
        self, key: Any, params: dict[ParamId, Tensor], groups: dict[ParamId, int]
    ) -> list[Pack]:
        def init(param: Tensor) -> State:
            state = self.init(widened(twin(param)))
            self._check_state(state, "init")
            return state

        return self._store.arrange(key, params, groups, init, self.elementwise)

    def _checked(self, result: Any, old: Tensor, before: State) -> tuple[Tensor, State]:
        name = type(self).__name__
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Tensor)):
            raise ArgumentError(f"{name}.update must return (the new Tensor, the new state).")
        new, state = result
        self._check_state(state, "update")
        if new.shape != old.shape:
            raise ShapeError(f"{name}.update turned shape {old.shape} into {new.shape}.")
        wanted, given = ({k: t.shape for k, t in one.items()} for one in (before, state))
        if wanted != given:
            raise ShapeError(f"{name}.update returned the state {given}, but init gave {wanted}.")
        return _as(new, old), {key: _as(state[key], like) for key, like in before.items()}

    def _check_state(self, state: object, method: str) -> None:
        if not isinstance(state, dict) or not all(isinstance(t, Tensor) for t in state.values()):
            raise ArgumentError(
                f"{type(self).__name__}.{method}: the state must be a dict of tensors by name, "
                f"got {state!r}."
            )

    def _report_read(self, what: str) -> None:
        """An argument moves on from call to call; one that is closed over must stand still."""
        if (trace := scope.current()) is not None:
            if trace.is_argument(self):
                self._refuse_in_trace(what)
            trace.read(self)

    def _refuse_in_trace(self, what: str) -> None:
        if scope.current() is not None and hasattr(self, "_store"):
            raise TraceError(
                f"{what} of {type(self).__name__} inside bg.jit would happen once, when the "
                "function is traced, and not on every call. Do it outside, or use a schedule."
            )

    def into_record(self) -> OptimizerRecord:
        """A snapshot of the state, which later steps do not change."""
        self._report_read("Taking the record")
        singles = [one for pack in self._store.distinct() if pack.time for one in pack.singles()]
        return OptimizerRecord(
            {one.ids[0]: {name: twin(t) for name, t in one.state.items()} for one in singles},
            {one.ids[0]: one.time for one in singles},
            self._steps,
        )

    def load_record(self, record: OptimizerRecord) -> None:
        """Replace the state, in place. The next step checks that it fits the model."""
        self._refuse_in_trace("Loading a record")
        if not isinstance(record, OptimizerRecord):
            raise LoadingError(
                f"{type(self).__name__}.load_record takes what an optimizer's into_record "
                f"returned, got {type(record).__name__}."
            )
        store = Store()
        for id, state in record.states.items():
            store.put(Pack((id,), ((),), {k: twin(t) for k, t in state.items()}, record.times[id]))
        store.unclaimed = set(record.states)
        self._store, self._steps, self._saved_with = store, record.steps, set()

    @overload
    def save_file(self, path: str | os.PathLike[str], recorder: Recorder | None = None) -> Path: ...
    @overload
    def save_file(self, path: BinaryIO, recorder: Recorder | None = None) -> None: ...
    def save_file(
        self, path: str | os.PathLike[str] | BinaryIO, recorder: Recorder | None = None
    ) -> Path | None:
        """Write the state to a file, atomically, and return the file's path, as a module does."""
        from burngen.optim import files

        return files.save_file(self, path, recorder)

    def load_file(
        self, path: str | os.PathLike[str] | BinaryIO | bytes, recorder: Recorder | None = None
    ) -> None:
        """Replace the state with a file's, in place. The next step checks that it fits."""
        from burngen.optim import files

        files.load_file(self, path, recorder)

    def _settings(self) -> dict[str, Any]:
        """The attributes that a compiled step has built in."""
        moving = ("_lr", "_store", "_steps", "_saved_with")
        return {name: value for name, value in vars(self).items() if name not in moving}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_store": self.into_record()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.load_record(state["_store"])
        self._saved_with = state["_saved_with"]

    def __repr__(self) -> str:
        settings = {"lr": self._lr} | {k: v for k, v in self._settings().items() if k[0] != "_"}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in settings.items())})"


class _EagerRun:
    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._rates: dict[int, float] = {}

    def packs(self, params: dict[ParamId, Tensor], groups: dict[ParamId, int]) -> list[Pack]:
        forms = [(x._array.shape, x._array.dtype, placement(x)) for x in params.values()]
        key = (tuple(groups.items()), tuple(forms))
        return self._optimizer._store.arranged(key) or self._optimizer._arrange(key, params, groups)

    def scalars(self, pack: Pack, group: int) -> tuple[Scalar, Scalar]:
        if group not in self._rates:
            self._rates[group] = self._optimizer._rate(group)
        return self._rates[group], pack.time + 1

    def commit(self, states: dict[Pack, State]) -> None:
        for pack, state in states.items():
            pack.state, pack.time = state, pack.time + 1
        self._optimizer._steps += 1


class _Stepped(ModuleMapper):
    def __init__(self, values: dict[ParamId, Tensor]) -> None:
        self._values = values

    def map_float(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        # A frozen copy, such as a teacher, may have the id of a parameter that trains.
        return tensor if tensor._node is None else self._values.get(id, tensor)

    def map_state(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        return tensor


def _as(new: Tensor, old: Tensor) -> Tensor:
    """`new` in the dtype and layout of `old`. Left to itself, JAX may split it another way."""
    new = cast_like(new, old)
    if placement(new) != placement(old):
        new = wrap(backend_of(old._array).put_like(new._array, old._array))
    return new
