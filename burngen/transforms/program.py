"""A function traced for one form of arguments, and running it. Importing this imports JAX."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from burngen.backend import Array, is_tracer, jax_modes
from burngen.backend.context import all_or_nothing, context
from burngen.errors import BurngenError, TraceError
from burngen.optim import Optimizer
from burngen.optim.optimizer import traced_copy
from burngen.tensor import Tensor, random
from burngen.tensor.dtypes import is_float
from burngen.transforms import changes, checks, donation, extra_inputs, interrupts
from burngen.transforms.call import JitCall, number_dtype
from burngen.transforms.fingerprint import fingerprint
from burngen.transforms.flat import Assembler, Flattener, Parts
from burngen.transforms.graphs import Graphs
from burngen.transforms.jit_trace import TICKET, JitTrace
from burngen.transforms.narrowing import Narrowing
from burngen.transforms.result import Result
from burngen.transforms.statics import can_change
from burngen.transforms.stepping import Packs, Plan, TracedRun
from burngen.transforms.successors import replaced_inputs
from burngen.transforms.watch.closure import Watch

_array_of = operator.attrgetter("_array")


class Program:
    """One XLA program, with what is needed to feed it and to write its effects back."""

    def __init__(
        self, call: JitCall, previous: Program | None, *, check: bool, donate: bool
    ) -> None:
        self._name, self._plan = call.name, Plan()
        self.watch = Watch(call.function, call.name, [call.flat])
        trace = JitTrace(call, self.watch, check)
        # Gradient rules cannot name the layouts that explicit axes need, so a step is automatic.
        trains = any(isinstance(value, Optimizer) for value in call.flat.objects)
        self._is_mixed = jax_modes.mixes_modes(call.flat.arrays, automatic=trains)
        with self._sharding_mode(call), checks.compiling(check):
            jaxpr, _ = trace.record(functools.partial(self._trace, call, trace), *call.flat.arrays)
        self._check_closed_over(trace)
        if any(map(is_tracer, jaxpr.consts)):
            raise trace.leak()
        self._narrowing = Narrowing(call, jaxpr)
        if check and self._narrowing.picks:
            with self._sharding_mode(call):
                jaxpr = checks.with_index_checks(jaxpr, self._narrowing.picks)
        changed = [call.flat.objects[change.position] for change in self._changes]
        self.watch.settle(call.flat, trace.closed_over(), changed)
        self._draws, self._ahead = trace.draws, trace.ahead
        self._has_inner_checks = checks.has_inner_checks(jaxpr)
        # The verdict of `checkify` is not at hand inside the program, to keep the old values by.
        donates = donate and not self._has_inner_checks
        self._donation = self._plan_donation(trace, jaxpr.out_avals) if donates else {}
        # Left to itself, XLA may lay a new parameter out differently from the old one.
        self._shardings = {
            at: getattr(trace.inputs[home], "sharding", None) for at, home in self._homes.items()
        }
        self._run = self._compile(jaxpr)
        has_effects = self._plan.imports or self._plan.steps or self._changes or self._draws
        has_extras = self._donation or self._has_inner_checks or self._is_mixed
        self.only_computes = not (has_effects or has_extras)
        """Whether it changes nothing, and needs no more than `compute` does."""
        self.repeats = self._reason_to_repeat()
        """Why every call must trace again, if it must."""
        # A function that is traced again usually gives the same program, which is compiled already.
        self._print = None
        if previous is not None or self.watch.is_spent or self.repeats:
            self._print = fingerprint(jaxpr), self._donation, self._shardings, bool(self._checks)
            if previous is not None and previous._print == self._print:
                self._run = previous._run

    def _plan_donation(self, trace: JitTrace, outputs: list[Any]) -> donation.Donation:
        spare = trace.flat.params.keys() - set(self._result.arrays)
        spare.update(range(len(trace.flat.arrays), len(trace.inputs)))  # The optimizers' state.
        return {
            home: at
            for at, home in self._homes.items()
            if home in spare and trace.inputs[home].dtype == outputs[at].dtype
        }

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

    def _trace(self, call: JitCall, trace: JitTrace, *arrays: Array) -> list[Array]:
        """Run the function on traced copies of the arguments. Gives the program's outputs."""
        flat = call.flat
        runs = {
            id(value): TracedRun(position, self._plan, trace)
            for position, value in enumerate(flat.objects)
            if isinstance(value, Optimizer)
        }
        opaque = [traced_copy(x, runs[id(x)]) if id(x) in runs else x for x in flat.opaque]
        copies = Assembler(arrays, flat.ids, opaque, flat.graphs, everything=True)
        arguments = [copies.build(skeleton) for skeleton in flat.skeletons]
        Graphs(flat.objects, flat.graphs).connect(copies.objects)
        snapshot = changes.Snapshot(copies.objects, call)
        trace.begin(copies.objects, arrays)
        result = trace.run(lambda: call.apply(arguments))
        self._changes, values = snapshot.changes()

        out = Flattener(everything=True, known=copies.objects)
        for value in (result, *(new for _, new in values)):
            out.flatten(value, lambda: f"{trace.name}: its result")
        made = (x for x in out.objects[len(copies.objects) :] if type(x) is Tensor)
        is_plain = not context.paused and any(x._node is None and is_float(x.dtype) for x in made)
        self.is_exact = trace.differentiates or is_plain
        """Whether it matters which fields an earlier call has put on the tape: a `backward` could
        reach one, or a result that is on no graph could come from one."""
        outputs: list[Array] = []
        self._result = Result(trace, out, outputs)
        replaced = replaced_inputs(trace, out, values)
        homes = {at: replaced[id(x)] for at, x in enumerate(outputs) if id(x) in replaced}
        for run in runs.values():
            run.export(outputs, homes)
        self._homes = {
            at: home for at, home in homes.items() if trace.inputs[home].shape == outputs[at].shape
        }
        """For the position of an output, that of the input which it replaces."""
        self._checks = checks.Verdict(trace.checks, outputs)
        trace.release()
        return outputs

    def _compile(self, jaxpr: Any) -> Callable[..., Any]:
        donated, has_checks, keys = self._donation, bool(self._checks), list(self._plan.numbers)

        def program(*given: Array) -> list[Array]:
            *inputs, numbers, ticket = given
            extra = dict[Hashable, Array](enumerate(inputs)) | {TICKET: ticket}
            extra |= {key: numbers[at] for at, key in enumerate(keys)}
            outputs = extra_inputs.replay(jaxpr, inputs[: len(jaxpr.in_avals)], extra)
            if donated and has_checks:
                passed = outputs[-1].all()
                for position, at in donated.items():
                    outputs[at] = jax.numpy.where(passed, outputs[at], inputs[position])
            return outputs

        program.__name__ = self._name
        shardings = map(self._shardings.get, range(len(jaxpr.out_avals)))
        spread = [s if s is not None and len(s.device_set) > 1 else None for s in shardings]
        options: dict[str, Any] = {"donate_argnums": (*donated,)}
        if any(spread):
            options["out_shardings"] = (None, spread) if self._has_inner_checks else spread
        compiled: Callable[..., Any] = jax.jit(
            checkify.checkify(program) if self._has_inner_checks else program, **options
        )
        return compiled

    def gather(self, call: JitCall) -> Packs | None:
        """The optimizers' state for a call, or None if this program cannot serve the call."""
        if not self.watch.is_current(call.flat) or self.repeats:
            return None
        return packs if self._plan.fits(packs := self.packs(call)) else None

    def packs(self, call: JitCall) -> Packs:
        if self._is_mixed:
            jax_modes.make_automatic(call.flat.arrays)
        return [one.packs(call.flat) for one in self._plan.imports]

    def run(self, call: JitCall, packs: Packs) -> Any:
        """The function's result. If this raises, the arguments are as they were.

        The exception is an interrupt after donation, when the old values are gone. Then the call
        is completed, and the arguments' parameters take their new values in place.
        """
        flat = call.flat
        self._narrowing.check(call.from_numpy)
        state = [x for imported in packs for pack in imported for x in pack.state.values()]
        values = [get(flat, packs) for get in self._plan.numbers.values()]
        # The numbers travel as one array, since each input from the host costs a transfer.
        numbers = np.array(values, number_dtype()) if values else None
        returned: list[list[Array]] = []
        first_draw = random.position() if self._draws else None

        def finish() -> Any:
            return self._finish(flat, packs, returned[0])

        try:
            for position, check in self._ahead:
                check(flat.arrays[position])
            ticket = random.ticket(*random.take(self._draws)) if self._draws else None
            with self._sharding_mode(call):
                self._execute([*flat.arrays, *map(_array_of, state)], numbers, ticket, returned)
            return all_or_nothing(finish) if self._plan.steps or self._changes else finish()
        except BaseException as error:
            if returned and self._donation:
                has_passed = self._checks.failure(returned[0]) is None
                donation.hand_back(self._donation, flat, [] if has_passed else state, returned[0])
                if has_passed:
                    finish()
                    raise
            if first_draw is not None:
                random.give_back(first_draw, self._draws)
            if not returned and isinstance(error, RuntimeError | ValueError):
                self._explain(call, error)
            raise

    def compute(self, arguments: Parts) -> list[Any] | None:
        """`run` for a program that only computes: a list with the result, or else None."""
        try:
            if not self.watch.is_current(arguments):
                return None
            for position, check in self._ahead:
                check(arguments.arrays[position])
            outputs = self._run(*arguments.arrays, None, None)
        except (BurngenError, RuntimeError, ValueError):
            return None  # The long way decides what to raise, and explains it.
        if (failure := self._checks.failure(outputs)) is not None:
            raise failure
        return self._result.assemble(arguments, outputs)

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

    def _finish(self, flat: Flattener, packs: Packs, outputs: list[Array]) -> Any:
        """Change the arguments, and give the result."""
        result, *values = self._result.assemble(flat, outputs)  # The program runs meanwhile.
        if (failure := self._checks.failure(outputs)) is not None:
            raise failure
        if self._plan.steps:
            self._plan.commit(flat, packs, outputs)
        for change, value in zip(self._changes, values, strict=True):
            changes.apply(flat.objects[change.position], change.key, value)
        return result
