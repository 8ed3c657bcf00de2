"""A function traced for one form of arguments, and running it. Importing this imports JAX."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from burngen.backend import Array, is_tracer, jax_modes, tracing
from burngen.backend.threads import restores_settings
from burngen.core import ParamId
from burngen.errors import IndexingError, TraceError
from burngen.optim import Optimizer
from burngen.optim.store import Pack
from burngen.tensor import random, wrap
from burngen.transforms import changes, extra_inputs, interrupts, narrowing
from burngen.transforms.call import Call, number_dtype
from burngen.transforms.fingerprint import fingerprint
from burngen.transforms.flat import Assembler, Flattener, Skeleton
from burngen.transforms.graphs import Cut, Graphs
from burngen.transforms.statics import can_change
from burngen.transforms.stepping import OptimizerPlan
from burngen.transforms.successors import match_by_id
from burngen.transforms.trace import NUMBERS, STATE, TICKET, JitTrace
from burngen.watch.closure import Watch

UNKNOWN_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


@dataclass(frozen=True)
class Fixed:
    """A value that is the same on every call."""

    value: Any


@dataclass(frozen=True)
class _Result:
    """How to assemble the result and the changes. Each source is a position or a `Fixed`."""

    skeleton: Skeleton
    arrays: list[int]
    """Positions among the arguments' arrays, followed by the program's outputs."""
    ids: list[int | Fixed]
    """Positions among the arguments' ids, followed by the ids that are drawn for each call."""
    new_ids: int
    opaque: list[int | Fixed]
    tracked: list[bool]
    changes: list[changes.Change]


class Program:
    """One XLA program, with what is needed to feed it and to write its effects back."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        call: Call,
        previous: Program | None,
        *,
        check: bool,
        donate: bool,
    ) -> None:
        self._name, self._check = name, check
        held = [(tuple(call.skeletons), call.flat)]
        self.watch = Watch(function, name, held, flatten_closed_over)
        trace = JitTrace(call.flat, name, check)
        self._shardings: list[Any] = []
        self._renewed: dict[int, int] = {}
        """For the position of a parameter's array, that of the output which replaces it."""
        # Gradient rules cannot name the layouts that explicit axes need, so a step is automatic.
        trains = any(isinstance(value, Optimizer) for value in call.flat.objects)
        self._is_mixed = jax_modes.mixes_modes(call.flat.arrays, automatic=trains)
        with self._guarded(trace), self._sharding_mode(call):
            jaxpr = jax.make_jaxpr(lambda *arrays: self._trace(function, call, trace, arrays))(
                *call.flat.arrays
            )
        if any(map(is_tracer, jaxpr.consts)):
            raise self._leak()
        narrowing.warn_of_arithmetic(name, jaxpr.jaxpr, call.narrowed())
        changed = [call.flat.objects[change.position] for change in self._result.changes]
        self.watch.settle(call.flat, trace.closed_over(), changed)
        self._extra_count, self._numbers = trace.extra_count, trace.number_count
        self._draws = trace.draws
        # A call that can still fail after it has run must leave its inputs whole.
        self._donated = None
        if donate and not check and not self._demands:
            self._donated = sorted(self._renewed.keys() - set(self._result.arrays))
        self._run = self._compile(jaxpr)
        self.repeats = self._reason_to_repeat()
        """Why every call must trace again, if it must."""
        # A function that is traced again usually gives the same program, which is compiled already.
        self._print = None
        if previous is not None or self.watch.is_spent or self.repeats:
            self._print = fingerprint(jaxpr), self._donated, self._shardings, self._numbers
            if previous is not None and previous._print == self._print:
                self._run = previous._run

    def _reason_to_repeat(self) -> str | None:
        if self.watch.unseen is not None:
            return (
                f"uses `{self.watch.unseen}`, which it cannot see into. So every call traces the "
                "function again, which is slow, and compiles if the program differs. Take what "
                "you need of it outside the function, and pass that as an argument."
            )
        for value in (x.value for x in self._result.opaque if isinstance(x, Fixed)):
            if id(value) not in self.watch.reached and can_change(value):
                return (
                    f"returns a {type(value).__name__} that it makes, which only Python can make "
                    "anew. So every call traces the function again, which is slow. Return a list, "
                    "tuple, dict or dataclass."
                )
        return None

    def _sharding_mode(self, call: Call) -> contextlib.AbstractContextManager[Any]:
        if not self._is_mixed:
            return contextlib.nullcontext()
        return jax_modes.made_automatic(call.flat.arrays)

    @contextlib.contextmanager
    def _guarded(self, trace: JitTrace) -> Iterator[None]:
        """Undo what the trace did to closed-over objects, and raise if it did anything."""
        try:
            yield
        except UNKNOWN_VALUE as error:
            raise TraceError(
                f"bg.jit({self._name}) needs the value of an array while it is traced, for an "
                "`if`, a shape or a NumPy call. Pass such a value as a Python number, which is "
                "static, or choose with bg.where."
            ) from error
        except jax.errors.UnexpectedTracerError as error:
            raise self._leak() from error
        except TypeError as error:
            if not str(error).startswith("JAX arrays are immutable"):
                raise
            raise TraceError(
                f"bg.jit({self._name}) writes into an array, but a traced one cannot change. Make "
                "a Tensor of it, use slice_assign, and return the result."
            ) from error
        finally:
            changed, (stored, cached) = trace.undo(), self.watch.undo()
        if cached is not None:
            raise TraceError(
                f"bg.jit({self._name}) calls `{cached}`, whose cache would keep a traced tensor "
                "after the trace is over. Remove the cache, let it hold a NumPy array instead, or "
                "call it outside and pass the result."
            )
        if changed is not None or stored is not None:
            name = changed and self.watch.name_of(changed[0])
            what = f"`{name or stored}`" if name or stored else "an object"
            how = f" ({changed[1]})" if changed else ""
            raise TraceError(
                f"bg.jit({self._name}) changes {what}, which it only closed over{how}. That would "
                "happen once, while tracing, and then be lost. Pass it as an argument, and return "
                "what the function makes; or use a module that changes nothing, as valid() gives."
            )

    def _leak(self) -> TraceError:
        return TraceError(
            f"bg.jit({self._name}) uses a tensor that an earlier trace left behind, in a cache or "
            "an object of a library. Make it outside the compiled function, or anew each time "
            "inside."
        )

    @restores_settings
    def _trace(
        self, function: Callable[..., Any], call: Call, trace: JitTrace, arrays: Sequence[Array]
    ) -> list[Array]:
        """Run the function on traced copies of the arguments. Gives the program's outputs."""
        flat = call.flat
        copies = Assembler(arrays, flat.ids, flat.opaque, flat.graphs, everything=True)
        args, kwargs = call.arguments([copies.build(skeleton) for skeleton in call.skeletons])
        Graphs(flat.objects, flat.graphs).connect(copies.objects)
        snapshot = changes.Snapshot(copies.objects, call.labels(), self._name)
        trace.begin(copies.objects, arrays)
        try:
            with tracing.activate(trace):
                result = function(*args, **kwargs)
            changed, values = snapshot.changes()
        finally:
            snapshot.restore_optimizers()

        out = Flattener(everything=True).knowing(copies.objects)
        with call.explaining(result, "its result"):
            skeleton = out.flatten((result, *values))
        outputs = self._plan_result(call, trace, arrays, out, skeleton, changed)
        olds = [snapshot.old_value(change) for change in changed]
        self._find_successors(flat, trace, out, outputs, zip(olds, values, strict=True))
        self._optimizer_plans = [run.plan for run in trace.runs.values()]
        for run in trace.runs.values():
            for array, sharding in run.finish():
                outputs.append(array)
                self._shardings.append(sharding)
        self._demands = [(error, text, len(values)) for error, text, values in trace.demands]
        demanded = [array for _, _, values in trace.demands for array in values]
        self._shardings += [None] * len(demanded)
        trace.release()
        return outputs + demanded

    def _plan_result(
        self,
        call: Call,
        trace: JitTrace,
        inputs: Sequence[Array],
        out: Flattener,
        skeleton: Skeleton,
        changed: list[changes.Change],
    ) -> list[Array]:
        """Decide where each part of the result comes from. Gives the arrays to compute."""
        flat = call.flat
        # A JAX array that went through unchanged, such as a frozen weight, is not copied.
        positions = {
            id(array): at
            for at, array in enumerate(inputs)
            if isinstance(flat.arrays[at], jax.Array)
        }
        outputs: list[Array] = []
        for array in out.arrays:
            if id(array) not in positions:
                positions[id(array)] = len(inputs) + len(outputs)
                outputs.append(array)
        slots = {id: slot for slot, id in enumerate([*flat.ids, *trace.new_ids])}
        opaque = {id(value): at for at, value in enumerate(flat.opaque)}
        self._result = _Result(
            skeleton,
            arrays=[positions[id(array)] for array in out.arrays],
            ids=[slots.get(id, Fixed(id)) for id in out.ids],
            new_ids=len(trace.new_ids),
            opaque=[opaque.get(id(value), Fixed(value)) for value in out.opaque],
            tracked=[node is not None for node in out.graphs],
            changes=changed,
        )
        self._computed = len(outputs)
        return outputs

    def _find_successors(
        self,
        flat: Flattener,
        trace: JitTrace,
        out: Flattener,
        outputs: list[Array],
        changed: Iterable[tuple[Any, Any]],
    ) -> None:
        """Note which input each output replaces: it inherits the layout, and perhaps the memory."""
        updates = {id(array): at for run in trace.runs.values() for array, at in run.updates}
        replaces = {key: updates[key] for key in map(id, outputs) if key in updates}
        for old, new in changed:
            for before, after in zip(jax.tree.leaves(old), jax.tree.leaves(new), strict=False):
                if id(before) in trace.positions and after is not before:
                    replaces[id(after)] = trace.positions[id(before)]
        olds, known = flat.params(), replaces | trace.positions
        news = {id(out.arrays[at]): param for at, param in out.params().items()}
        news = {key: param for key, param in news.items() if key not in known}
        replaces |= match_by_id(olds, news, {*replaces.values()}, {*updates.values()})
        for position, array in enumerate(outputs):
            home = replaces.get(id(array))
            if home is None or flat.arrays[home].shape != array.shape:
                self._shardings.append(None)
                continue
            self._shardings.append(getattr(flat.arrays[home], "sharding", None))
            if home in olds:
                self._renewed[home] = position

    def _compile(self, jaxpr: Any) -> Callable[..., Any]:
        donated, count = self._donated or [], self._numbers

        def program(
            kept: list[Array], spent: list[Array], host: list[Array], state: list[Array]
        ) -> list[Array]:
            arrays = list(kept)
            for position, array in zip(donated, spent, strict=True):
                arrays[position] = array
            numbers = [host[NUMBERS][place] for place in reversed(range(count))]
            return extra_inputs.replay(jaxpr, arrays, [*host, *state, *numbers])

        program.__name__ = self._name
        # Left to itself, XLA may lay a new parameter out differently from the old one.
        spread = [s if s is not None and len(s.device_set) > 1 else None for s in self._shardings]
        options: dict[str, Any] = {} if self._donated is None else {"donate_argnums": (1, 3)}
        if any(spread):
            options["out_shardings"] = (None, spread) if self._check else spread
        compiled: Callable[..., Any] = jax.jit(
            checkify.checkify(program) if self._check else program, **options
        )
        return compiled

    def gather(self, call: Call) -> list[list[Pack]] | None:
        """The optimizers' state for a call, or None if this program cannot serve the call."""
        if not self.watch.is_current(call.flat) or self.repeats:
            return None
        packs = self.packs(call)
        return packs if all(map(OptimizerPlan.fits, self._optimizer_plans, packs)) else None

    def packs(self, call: Call) -> list[list[Pack]]:
        if self._is_mixed:
            jax_modes.make_automatic(call.flat.arrays)
        return [plan.packs(call.flat) for plan in self._optimizer_plans]

    def run(self, call: Call, packs: list[list[Pack]]) -> Any:
        """The function's result. If this raises, the arguments are as they were.

        The exception is an interrupt after donation, when the old values are gone. Then the call
        is completed, and the arguments' parameters take their new values in place.
        """
        flat = call.flat
        extra: list[Array] = [None] * self._extra_count
        if self._numbers:
            extra[NUMBERS] = np.empty(self._numbers, number_dtype())
        for plan, own in zip(self._optimizer_plans, packs, strict=True):
            plan.supply(flat, own, extra, extra[NUMBERS])
        returned: list[Any] = []
        undo: list[Callable[[], None]] = []
        seed, counter = random.get_state() if self._draws else (0, 0)
        try:
            if self._draws:
                extra[TICKET] = random.ticket(*random.take(self._draws))
            with self._sharding_mode(call):
                self._execute(call, extra, returned)
            return self._write_back(flat, packs, self._checked(*returned), undo)
        except BaseException:
            for restore in reversed(undo):
                restore()
            if returned and self._donated is not None:
                params = flat.params()
                for position in self._donated:
                    params[position]._assign(wrap(returned[0][self._renewed[position]]))
                self._write_back(flat, packs, returned[0], [])
            elif self._draws and random.get_state() == (seed, counter + self._draws):
                random.set_state((seed, counter))
            raise

    def _execute(self, call: Call, extra: list[Array], returned: list[Any]) -> None:
        kept, host, state = call.flat.arrays, extra[:STATE], extra[STATE:]
        try:
            if self._donated is None:
                returned.append(self._run(kept, [], host, state))
                return
            kept, spent = list(kept), []
            for position in self._donated:
                spent.append(kept[position])
                kept[position] = None
            _separate(kept, spent, state)
            interrupts.call_into(returned, self._run, kept, spent, host, state)
        except (RuntimeError, ValueError):
            if not returned:
                call.check_arrays()
            raise

    def _checked(self, returned: Any) -> list[Array]:
        """The program's outputs, unless they say that one of its checks failed."""
        outputs: list[Array] = returned[1] if self._check else returned
        if self._check and (failure := returned[0].get()) is not None:
            raise IndexingError(failure.partition(" (`check` failed")[0])
        if self._demands:
            values = iter(jax.device_get(outputs[-sum(count for *_, count in self._demands) :]))
            for error, message, count in self._demands:
                ok, *shown = (next(values) for _ in range(count))
                if not ok:
                    raise error(message.format(*shown))
        return outputs

    def _write_back(
        self,
        flat: Flattener,
        packs: list[list[Pack]],
        outputs: list[Array],
        undo: list[Callable[[], None]],
    ) -> Any:
        """Change the arguments and give the result. Before each change, `undo` gets its inverse."""
        state = iter(outputs[self._computed :])
        for plan, own in zip(self._optimizer_plans, packs, strict=True):
            plan.commit(flat, own, state.__next__, undo)
        result, *values = self._assemble(flat, outputs)
        for change, value in zip(self._result.changes, values, strict=True):
            undo.append(changes.undoer(flat.objects[change.position], change.key))
            changes.apply(flat.objects[change.position], change.key, value)
        return result

    def _assemble(self, flat: Flattener, outputs: list[Array]) -> Any:
        plan = self._result
        ids = flat.ids + [ParamId() for _ in range(plan.new_ids)]
        assembler = Assembler(
            map((flat.arrays + outputs).__getitem__, plan.arrays),
            [ids[source] if isinstance(source, int) else source.value for source in plan.ids],
            [
                flat.opaque[source] if isinstance(source, int) else source.value
                for source in plan.opaque
            ],
            [Cut(flat.ids, flat.graphs) if tracked else None for tracked in plan.tracked],
            everything=True,
            objects=flat.objects,
        )
        return assembler.build(plan.skeleton)


def flatten_closed_over(value: Any) -> tuple[Skeleton, Flattener]:
    flat = Flattener(everything=True)
    return flat.flatten(value), flat


def _separate(kept: list[Array], *donated: list[Array]) -> None:
    """Copy each array that is passed twice, since a donated buffer can serve only once."""
    seen = set(map(id, kept))
    for arrays in donated:
        for position, array in enumerate(arrays):
            if isinstance(array, jax.Array) and id(array) in seen:
                arrays[position] = array.copy()
            seen.add(id(array))
