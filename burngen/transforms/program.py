"""A function traced for one form of arguments, and running it. Importing this imports JAX."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from burngen.backend import Array, is_tracer, jax_modes
from burngen.backend.context import all_or_nothing
from burngen.errors import TraceError
from burngen.optim import Optimizer
from burngen.optim.optimizer import traced_copy
from burngen.optim.store import Pack
from burngen.tensor import Tensor, random
from burngen.transforms import changes, checks, donation, extra_inputs, interrupts
from burngen.transforms.call import JitCall, number_dtype
from burngen.transforms.fingerprint import fingerprint
from burngen.transforms.flat import Assembler, Flattener
from burngen.transforms.graphs import Graphs
from burngen.transforms.jit_trace import TICKET, JitTrace
from burngen.transforms.narrowing import Narrowing
from burngen.transforms.result import plan_result
from burngen.transforms.statics import can_change
from burngen.transforms.stepping import OptimizerPlan, TracedRun
from burngen.transforms.successors import replaced_inputs
from burngen.transforms.watch.closure import Watch

_array_of = operator.attrgetter("_array")


class Program:
    """One XLA program, with what is needed to feed it and to write its effects back."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        call: JitCall,
        previous: Program | None,
        *,
        check: bool,
        donate: bool,
    ) -> None:
        self._name = name
        self.watch = Watch(function, name, [call.flat])
        trace = JitTrace(name, self.watch, check, call.flat)
        # Gradient rules cannot name the layouts that explicit axes need, so a step is automatic.
        trains = any(isinstance(value, Optimizer) for value in call.flat.objects)
        self._is_mixed = jax_modes.mixes_modes(call.flat.arrays, automatic=trains)
        with self._sharding_mode(call), checks.compiling(check):
            body = functools.partial(self._trace, function, call, trace)
            jaxpr, _ = trace.record(body, *call.flat.arrays)
        self._check_closed_over(trace)
        if any(map(is_tracer, jaxpr.consts)):
            raise trace.leak()
        self._narrowing = Narrowing(name, jaxpr, call.numpy_arguments())
        if check and self._narrowing.picks:
            with self._sharding_mode(call):
                jaxpr = checks.with_index_checks(jaxpr, self._narrowing.picks)
        changed = [call.flat.objects[change.position] for change in self._changes]
        self.watch.settle(call.flat, trace.closed_over(), changed)
        self._draws, self._ahead = trace.draws, trace.ahead
        self.differentiates = trace.differentiates
        self._has_inner_checks = checks.has_inner_checks(jaxpr)
        # The verdict of `checkify` is not at hand inside the program, to keep the old values by.
        donates = donate and not self._has_inner_checks
        self._donation = self._plan_donation(jaxpr, call.flat) if donates else {}
        self._run = self._compile(jaxpr)
        self.repeats = self._reason_to_repeat()
        """Why every call must trace again, if it must."""
        # A function that is traced again usually gives the same program, which is compiled already.
        self._print = None
        if previous is not None or self.watch.is_spent or self.repeats:
            self._print = fingerprint(jaxpr), self._donation, self._shardings, bool(self._checks)
            if previous is not None and previous._print == self._print:
                self._run = previous._run

    def _plan_donation(self, jaxpr: Any, flat: Flattener) -> donation.Donation:
        inputs, outputs = jaxpr.in_avals, jaxpr.out_avals
        spare = flat.params().keys() - set(self._result.arrays)
        params = {
            position: at
            for at, position in self._renewed.items()
            if position in spare and inputs[position].dtype == outputs[at].dtype
        }
        old_state = [aval for plan in self._plans for aval in plan.state.values()]
        new_state = {at: outputs[at] for at in range(self._computed, self._state_end)}
        return params | donation.pair_up(dict(enumerate(old_state, len(inputs))), new_state)

    def _reason_to_repeat(self) -> str | None:
        if self.watch.unseen is not None:
            return (
                f"uses {self.watch.unseen}, which it cannot see into. So every call traces the "
                "function again, which is slow, and compiles if the program differs. Take what "
                "you need of it outside the function, and pass that as an argument."
            )
        for value in self._result.opaque.fixed:
            if id(value) not in self.watch.met and can_change(value):
                return (
                    f"returns a {type(value).__name__} that it makes, which only Python can make "
                    "anew. So every call traces the function again, which is slow. Return a list, "
                    "tuple, dict or dataclass."
                )
        return None

    def _sharding_mode(self, call: JitCall) -> contextlib.AbstractContextManager[Any]:
        if not self._is_mixed:
            return contextlib.nullcontext()
        return jax_modes.made_automatic(call.flat.arrays)

    def _check_closed_over(self, trace: JitTrace) -> None:
        """Raise if the trace did anything to a closed-over object. That has been undone."""
        changed, stored, cached = next(iter(trace.changed), None), trace.stored, trace.cached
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

    def _trace(
        self, function: Callable[..., Any], call: JitCall, trace: JitTrace, *arrays: Array
    ) -> list[Array]:
        """Run the function on traced copies of the arguments. Gives the program's outputs."""
        flat = call.flat
        runs = {id(x): TracedRun(flat, x, arrays) for x in flat.objects if isinstance(x, Optimizer)}
        opaque = [traced_copy(x, runs[id(x)]) if id(x) in runs else x for x in flat.opaque]
        copies = Assembler(arrays, flat.ids, opaque, flat.graphs, everything=True)
        args, kwargs = call.arguments([copies.build(skeleton) for skeleton in flat.skeletons])
        Graphs(flat.objects, flat.graphs).connect(copies.objects)
        snapshot = changes.Snapshot(copies.objects, call.labels(), self._name)
        trace.begin(copies.objects, arrays)
        result = trace.run(lambda: function(*args, **kwargs))
        self._changes, values = snapshot.changes()

        out = Flattener(everything=True).knowing(copies.objects)
        out.flatten((result, *(new for _, new in values)), lambda: f"{trace.name}: its result")
        self._result, outputs = plan_result(flat, arrays, out, trace.new_ids)
        self._computed = len(outputs)
        updates = {id(array): at for run in runs.values() for array, at in run.updates}
        replaced = replaced_inputs(flat, trace.positions, out, updates, values)
        self._renewed = {
            at: home
            for at, array in enumerate(outputs)
            if (home := replaced.get(id(array))) is not None
            and flat.arrays[home].shape == array.shape
        }
        """For the position of an output, that of the input which it replaces."""
        homes = {at: flat.arrays[home] for at, home in self._renewed.items()}
        self._shardings = {at: getattr(home, "sharding", None) for at, home in homes.items()}
        self._plans = [run.plan for run in runs.values() if run.plan.steps]
        for array, sharding in (x for run in runs.values() if run.plan.steps for x in run.finish()):
            self._shardings[len(outputs)] = sharding
            outputs.append(array)
        self._state_end = len(outputs)
        self._checks, checked = checks.Verdict(trace.checks), checks.as_outputs(trace.checks)
        trace.release()
        return outputs + checked

    def _compile(self, jaxpr: Any) -> Callable[..., Any]:
        donated, has_checks, count = self._donation, bool(self._checks), len(jaxpr.in_avals)
        state_keys = [key for plan in self._plans for key in plan.state]
        number_keys = [key for plan in self._plans for key in (*plan.rates, *plan.times)]

        def program(*given: Array) -> list[Array]:
            *inputs, numbers, ticket = given
            extra = {TICKET: ticket, **dict(zip(state_keys, inputs[count:], strict=True))}
            extra |= {key: numbers[at] for at, key in enumerate(number_keys)}
            outputs = extra_inputs.replay(jaxpr, inputs[:count], extra)
            if donated and has_checks:
                passed = outputs[-1].all()
                for position, at in donated.items():
                    outputs[at] = jax.numpy.where(passed, outputs[at], inputs[position])
            return outputs

        program.__name__ = self._name
        # Left to itself, XLA may lay a new parameter out differently from the old one.
        shardings = map(self._shardings.get, range(len(jaxpr.out_avals)))
        spread = [s if s is not None and len(s.device_set) > 1 else None for s in shardings]
        options: dict[str, Any] = {"donate_argnums": (*donated,)}
        if any(spread):
            options["out_shardings"] = (None, spread) if self._has_inner_checks else spread
        compiled: Callable[..., Any] = jax.jit(
            checkify.checkify(program) if self._has_inner_checks else program, **options
        )
        return compiled

    def gather(self, call: JitCall) -> list[list[Pack]] | None:
        """The optimizers' state for a call, or None if this program cannot serve the call."""
        if not self.watch.is_current(call.flat) or self.repeats:
            return None
        packs = self.packs(call)
        return packs if all(map(OptimizerPlan.fits, self._plans, packs)) else None

    def packs(self, call: JitCall) -> list[list[Pack]]:
        if self._is_mixed:
            jax_modes.make_automatic(call.flat.arrays)
        return [plan.packs(call.flat) for plan in self._plans]

    def run(self, call: JitCall, packs: list[list[Pack]]) -> Any:
        """The function's result. If this raises, the arguments are as they were.

        The exception is an interrupt after donation, when the old values are gone. Then the call
        is completed, and the arguments' parameters take their new values in place.
        """
        flat = call.flat
        self._narrowing.check(call.from_numpy)
        plans = list(zip(self._plans, packs, strict=True))
        state: list[Tensor] = []
        values: list[float] = []
        for plan, own in plans:
            state += [tensor for pack in own for tensor in pack.state.values()]
            values += plan.numbers(flat, own)
        # The numbers travel as one array, since each input from the host costs a transfer.
        numbers = np.array(values, number_dtype()) if values else None
        returned: list[list[Array]] = []
        seed, counter = random.get_state() if self._draws else (0, 0)

        def finish() -> Any:
            return self._finish(flat, plans, returned[0])

        try:
            for position, check in self._ahead:
                check(flat.arrays[position])
            ticket = random.ticket(*random.take(self._draws)) if self._draws else None
            with self._sharding_mode(call):
                self._execute([*flat.arrays, *map(_array_of, state)], numbers, ticket, returned)
            return all_or_nothing(finish) if plans or self._changes else finish()
        except BaseException as error:
            if returned and self._donation:
                has_passed = self._checks.failure(returned[0]) is None
                donation.hand_back(self._donation, flat, [] if has_passed else state, returned[0])
                if has_passed:
                    finish()
                    raise
            if self._draws and random.get_state() == (seed, counter + self._draws):
                random.set_state((seed, counter))
            if not returned and isinstance(error, RuntimeError | ValueError):
                self._explain(call, error)
            raise

    def _execute(
        self, arrays: list[Array], numbers: Array, ticket: Array, returned: list[list[Array]]
    ) -> None:
        if self._donation:
            donation.copy_repeated(self._donation, arrays)
            interrupts.call_into(returned, self._run, *arrays, numbers, ticket)
        elif self._has_inner_checks:
            found, outputs = self._run(*arrays, numbers, ticket)
            checks.raise_inner(found)
            returned.append(outputs)
        else:
            returned.append(self._run(*arrays, numbers, ticket))

    def _explain(self, call: JitCall, error: Exception) -> None:
        """Raise in our own words, if JAX has refused the call for a reason that we know."""
        call.check_arrays()
        if str(error).startswith("Checkify does not support"):
            raise TraceError(
                f"bg.jit({self._name}) cannot check indices and the like, because JAX cannot "
                "carry a check through one of the function's transforms. Pass check=False."
            ) from error

    def _finish(
        self, flat: Flattener, plans: list[tuple[OptimizerPlan, list[Pack]]], outputs: list[Array]
    ) -> Any:
        """Change the arguments, and give the result."""
        result, *values = self._result.assemble(flat, outputs)  # The program runs meanwhile.
        if (failure := self._checks.failure(outputs)) is not None:
            raise failure
        state = iter(outputs[self._computed :])
        for plan, packs in plans:
            plan.commit(flat, packs, state.__next__)
        for change, value in zip(self._changes, values, strict=True):
            changes.apply(flat.objects[change.position], change.key, value)
        return result
