"""`Optimizer`: everything about a step except one parameter's update."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple, Protocol, TypeAlias, TypeVar, overload

from burngen.backend import backend_of, is_tracer, trace_level
from burngen.backend.context import all_or_nothing, context, restores_context
from burngen.core import ModuleMapper, ParamId
from burngen.core.must_use import warn_if_unused
from burngen.core.tensors import placement, twin
from burngen.core.visitors import Map
from burngen.errors import ArgumentError, LoadingError, ShapeError, TraceError
from burngen.optim import assigned, files, half_copy
from burngen.optim.gradients import GradientsParams, cast_like, paths_by_id, widened
from burngen.optim.masters import exact
from burngen.optim.schedules import Schedule, check_number, check_rate
from burngen.optim.store import OptimizerRecord, Pack, State, Store
from burngen.optim.targets import Group, groups_of, targets
from burngen.record import Recorder
from burngen.record.optimizer_names import MASTER
from burngen.tensor import Tensor, no_grad, where, wrap
from burngen.tensor.advice import OPTIMIZER_HABITS, advise_on_attributes
from burngen.tensor.grad_mode import without_autocast

M = TypeVar("M")
Rate: TypeAlias = float | Schedule
LearningRate: TypeAlias = Rate | Mapping[str, Rate]
Scalar: TypeAlias = float | Tensor
"""A Python number when running eagerly, and a traced tensor of no dimensions under `bg.jit`."""


class Run(Protocol):
    """Where a step finds its state and its numbers: in the optimizer, or in a trace's inputs."""

    level: object | None
    """The `trace_level()` at which it serves steps."""

    def packs(self, params: dict[ParamId, Tensor], groups: dict[ParamId, Group]) -> list[Pack]: ...

    def scalars(self, pack: Pack, group: int) -> tuple[Scalar, Scalar]:
        """The learning rate, and the number of this update."""

    def commit(
        self, values: dict[ParamId, Tensor], states: dict[Pack, State], applied: Tensor | None
    ) -> None:
        """Store the states behind the new `values`. If `applied` is false, it is no update."""


def _noting_settings(init: Callable[..., None]) -> Callable[..., None]:
    """A constructor that ends by noting the settings, so that later assignments can be told."""

    @functools.wraps(init)
    def construct(self: Optimizer, /, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        if hasattr(self, "_store"):  # Without super().__init__, the first use raises.
            self._store.history.built = assigned.firsts(self)

    return construct


class Optimizer:
    """The base of all optimizers. A subclass writes `update`, and `init` if it keeps state.

    State is keyed by parameter id, and follows its parameter from device to device. For a
    half-precision parameter it includes a float32 copy, in which small updates add up.

    Args:
        lr: A number, or a schedule: any function of the number of steps taken. A dict from globs
            to these gives groups of paths their own rate; the first glob that matches wins.
    """

    elementwise: ClassVar[bool] = False
    """True promises that `update` treats every element alone (no norms, no use of the shape), so
    that many small parameters can be updated as one vector."""

    _traced: Run | None = None
    """On the copy that a compiled function is passed, what takes its steps."""

    def __init__(self, lr: LearningRate) -> None:
        self.lr = lr
        self._store = Store()
        self._store.history.built = assigned.firsts(self)

    def __init_subclass__(cls) -> None:
        # A subclass with its own `update` must say for itself that it is elementwise.
        nearest = next(x for x in map(vars, cls.__mro__) if "update" in x or "elementwise" in x)
        if "elementwise" not in nearest:
            cls.elementwise = False
        if "__init__" in vars(cls):
            cls.__init__ = _noting_settings(cls.__init__)  # type: ignore[method-assign]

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
        check_rate(f"{type(self).__name__}: lr", lr)
        self._lr = dict(lr) if isinstance(lr, Mapping) else lr
        if hasattr(self, "_store"):
            self._store.history.rate_given_at = self._store.steps

    @property
    def steps(self) -> int:
        """How many steps have been taken."""
        self._report_read("Reading steps")
        return self._store.steps

    def step(self, model: M, grads: GradientsParams | Mapping[str, Any]) -> M:
        """The model after one update of each parameter that has a gradient. Consumes `grads`.

        `grads` may also be the dict by path that `jax.grad` gives for `bg.split`, which stays as
        it is. That needs an entry for each parameter that trains; None leaves one alone.

        If the step raises, or is interrupted, the optimizer and the gradients are as they were.
        """
        if isinstance(grads, Mapping):
            self._run()  # Under jax.jit or jax.grad, raise about that before any misfit.
            grads = GradientsParams._by_path(f"{type(self).__name__}.step", grads, model)
        run, values, states = self._compute(model, grads)
        stepped: M = model.map(Map(_Stepped(values)))  # type: ignore[attr-defined]
        if grads._copy is None:
            half_copy.check_not_lost(
                type(self).__name__, model, values.values(), grads._live.values()
            )
        half_copy.hand_over(grads._copy, values.values(), stepped)
        warn_if_unused("step", keep="model = optimizer.")

        def commit() -> M:
            run.commit(values, states, context.step_condition)
            grads._consume()
            return stepped

        return all_or_nothing(commit)

    @restores_context
    def _compute(
        self, model: Any, grads: GradientsParams
    ) -> tuple[Run, dict[ParamId, Tensor], dict[Pack, State]]:
        """The new values and states. Nothing has changed yet when this returns."""
        run = self._run()
        params = targets(type(self).__name__, model, grads)
        groups = groups_of(type(self).__name__, self._lr, self._decays_by_glob(), model, params)
        if self._store.unclaimed:
            self._store.check_claims(type(self).__name__, set(paths_by_id(model)), set(params))
        values: dict[ParamId, Tensor] = {}
        states: dict[Pack, State] = {}
        with no_grad(), without_autocast():
            for pack in run.packs(params, groups):
                old = pack.join([params[id] for id in pack.ids])
                state = dict(pack.state)
                master = state.pop(MASTER, None)
                wide = exact(old, master)
                grad = pack.join([cast_like(grads._tensors[id], wide) for id in pack.ids])
                group = groups[pack.ids[0]]
                result = self._updated(group, wide, grad, state, *run.scalars(pack, group.rate))
                new, states[pack] = self._checked(result, old, state)
                if master is not None:
                    new = states[pack][MASTER] = _as(new, master)
                new = _as(new, old)
                if (holds := context.step_condition) is not None:
                    new = _either(holds, new, old)
                    states[pack] = {
                        key: _either(holds, x, pack.state[key]) for key, x in states[pack].items()
                    }
                values.update(zip(pack.ids, pack.split(new), strict=True))
        return run, values, states

    def _decays_by_glob(self) -> dict[Any, float] | None:
        """The dict by which `weight_decay` divides the parameters, if it does."""
        return None

    def _updated(
        self, group: Group, param: Tensor, grad: Tensor, state: State, lr: Scalar, time: Scalar
    ) -> Any:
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
        _check_constructed(self)
        run, level, trace = self._traced or _EagerRun(self), trace_level(), context.trace
        if run.level == level:
            return run
        if trace is None or trace.level != level:
            raise TraceError(
                f"{type(self).__name__}.step under a JAX transform (jit, grad, vmap or scan) would "
                "lose the optimizer's new state. Compile with bg.jit, or use optax with bg.split."
            )
        raise TraceError(
            f"{trace.name} steps an optimizer ({type(self).__name__}) that it closed over or made, "
            "so its new state would be lost. Pass it as an argument of bg.jit, and step that "
            "argument. In bg.scan, add up the gradients in the carry and step afterwards."
        )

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
        return new, {key: _as(state[key], like) for key, like in before.items()}

    def _check_state(self, state: object, method: str) -> None:
        if not isinstance(state, dict) or not all(isinstance(t, Tensor) for t in state.values()):
            raise ArgumentError(
                f"{type(self).__name__}.{method}: the state must be a dict of tensors by name, "
                f"got {state!r}."
            )

    def _report_read(self, what: str) -> None:
        """Refuse a traced read of an argument, whose state changes with each call.

        Of an optimizer that is closed over, the trace notes the read and watches for changes.
        """
        if (trace := context.trace) is not None:
            if self._traced is not None:
                self._refuse_in_trace(what)
            trace.read(self)

    def _refuse_in_trace(self, what: str) -> None:
        if context.trace is not None and hasattr(self, "_store"):
            raise TraceError(
                f"{what} of {type(self).__name__} inside bg.jit would happen once, when the "
                "function is traced, and not on every call. Do it outside, or use a schedule."
            )

    def into_record(self) -> OptimizerRecord:
        """A snapshot of the state, which later steps do not change."""
        self._report_read("Taking the record")
        return self._store.into_record(assigned.describe(self, self._store.history))

    def load_record(self, record: OptimizerRecord) -> None:
        """Replace the state, in place. The next step checks that it fits the model.

        A setting that was assigned after construction, such as a lowered `lr`, comes back too.
        The settings that the record does not state stay as they are.

        If the run assigned a setting and this optimizer has a third value, neither the run's first
        nor its last, that is a `LoadingError`, since you may mean yours or the record's. It applies
        to a new optimizer, and to an `lr` assigned since the last step. To go back at a lower rate,
        assign that after the load.
        """
        self._refuse_in_trace("Loading a record")
        if not isinstance(record, OptimizerRecord):
            raise LoadingError(
                f"{type(self).__name__}.load_record takes what an optimizer's into_record "
                f"returned, got {type(record).__name__}. For a file, call load_file."
            )
        history, steps = self._store.history, self._store.steps
        settings = assigned.to_restore(self, history, steps, record.assigned, "The record")
        store = Store.of(record, history.built)
        store.history.starts = history.starts | store.history.starts
        for name, value in settings.items():
            setattr(self, name, value)
        self._store = store

    @overload
    def save_file(self, path: str | os.PathLike[str], recorder: Recorder | None = None) -> Path: ...
    @overload
    def save_file(self, path: BinaryIO, recorder: Recorder | None = None) -> None: ...
    def save_file(
        self, path: str | os.PathLike[str] | BinaryIO, recorder: Recorder | None = None
    ) -> Path | None:
        """Write the state to a file, atomically, and return the file's path, as a module does.

        `precision="half"` keeps in float32 what float16 would lose, such as small second moments.
        `.bin` has no place for the float32 copies of half-precision weights, and refuses them.
        """
        return files.save_file(self, path, recorder)

    def load_file(
        self,
        path: str | os.PathLike[str] | BinaryIO | bytes,
        recorder: Recorder | None = None,
        *,
        steps: int | None = None,
    ) -> None:
        """Replace the state with a file's, in place, as `load_record` does.

        `steps` is the position of the schedule, which Burn's files of `Sgd`, `RmsProp` and `Muon`
        lack. So do ours in Burn's formats up to 0.21, if the rate was a constant.
        """
        files.load_file(self, path, recorder, steps)

    def __getstate__(self) -> dict[str, Any]:
        return assigned.attributes(self) | {
            "_store": self.into_record(),
            "_saved_with": self._store.saved_with,
            "_built": assigned.without_unused_code(self, self._store.history),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = ("_steps", "_saved_with", "_built")
        assigned.fill(self, {k: v for k, v in state.items() if k not in own})
        self._store = Store.of(state["_store"], state.get("_built") or assigned.firsts(self))
        self._store.saved_with = state["_saved_with"]

    def __repr__(self) -> str:
        settings, lr, _ = take_apart(self)
        shown = {"lr": lr} | {k: v for k, v in settings.items() if k[0] != "_"}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in shown.items())})"


advise_on_attributes(Optimizer, OPTIMIZER_HABITS)


class Parts(NamedTuple):
    """All that an optimizer holds. Code outside this package reaches it only through these."""

    settings: dict[str, Any]
    """Every other attribute. A compiled step has these built in."""
    lr: LearningRate
    store: Store


def take_apart(optimizer: Optimizer) -> Parts:
    """The parts of an optimizer. The store is its own, not a copy."""
    _check_constructed(optimizer)
    settings = dict(vars(optimizer))
    settings.pop("_traced", None)
    return Parts(settings, settings.pop("_lr"), settings.pop("_store"))


def traced_copy(optimizer: Optimizer, run: Run) -> Optimizer:
    """What stands for `optimizer` in a trace. `run` takes its steps, and spares the real state."""
    return assigned.copy_with(optimizer, {"_traced": run})


def arrange(
    optimizer: Optimizer, key: Hashable, params: dict[ParamId, Tensor], groups: dict[ParamId, Group]
) -> list[Pack]:
    """`Store.arrange`, with the optimizer's `init` for parameters that have no state yet."""

    def init(param: Tensor) -> State:
        state = optimizer.init(widened(twin(param)))
        optimizer._check_state(state, "init")
        return state

    return optimizer._store.arrange(key, params, groups, init, optimizer.elementwise)


def rate_of(optimizer: Optimizer, group: int, ahead: int = 0) -> float:
    """The learning rate of a group, for the next step or one `ahead` of it."""
    lr = optimizer._lr
    rate = list(lr.values())[group] if isinstance(lr, dict) else lr
    if not callable(rate):
        return float(rate)
    step = optimizer._store.steps + ahead
    value: Any = rate(step)
    value = value.item() if getattr(value, "shape", None) == () else value
    check_number(f"{type(optimizer).__name__}: the schedule's rate at step {step}", value)
    return float(value)


def _check_constructed(optimizer: Optimizer) -> None:
    if not hasattr(optimizer, "_store"):
        raise ArgumentError(f"{type(optimizer).__name__}.__init__ must call super().__init__(lr).")


class _EagerRun:
    level: object | None = None

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._rates: dict[int, float] = {}

    def packs(self, params: dict[ParamId, Tensor], groups: dict[ParamId, Group]) -> list[Pack]:
        forms = [(x._array.shape, x._array.dtype, placement(x)) for x in params.values()]
        key = (tuple(groups.items()), tuple(forms))
        return self._optimizer._store.arranged(key) or arrange(self._optimizer, key, params, groups)

    def scalars(self, pack: Pack, group: int) -> tuple[Scalar, Scalar]:
        if group not in self._rates:
            self._rates[group] = rate_of(self._optimizer, group)
        return self._rates[group], pack.time + 1

    def commit(
        self, values: dict[ParamId, Tensor], states: dict[Pack, State], applied: Tensor | None
    ) -> None:
        updates = 1 if applied is None else int(applied)
        self._optimizer._store.count_steps(1)
        for pack, state in states.items():
            pack.state, pack.time = state, pack.time + updates


class _Stepped(ModuleMapper):
    def __init__(self, values: dict[ParamId, Tensor]) -> None:
        self._values = values

    def map_float(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        # A frozen copy, such as a teacher, may have the id of a parameter that trains.
        return tensor if tensor._node is None else self._values.get(id, tensor)

    def map_state(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        return tensor


def _either(condition: Tensor, new: Tensor, old: Tensor) -> Tensor:
    if is_tracer(condition._array):
        return where(condition, new, old)
    return new if condition else old


def _as(new: Tensor, old: Tensor) -> Tensor:
    """`new` in the dtype and layout of `old`. Left to itself, JAX may split it another way."""
    new = cast_like(new, old)
    if placement(new) != placement(old):
        new = wrap(backend_of(old._array).put_like(new._array, old._array))
    return new
