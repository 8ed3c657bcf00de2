"""The function of a `bg.scan`, traced together with its gradient. Importing this imports JAX."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, Var, jaxpr_as_fun

from burngen.backend import Array, trace_level
from burngen.backend.context import Check, context
from burngen.core import RunningState
from burngen.core.state import take_apart
from burngen.errors import GradientError
from burngen.tensor import Tensor, random, tape, wrap
from burngen.tensor.dtypes import is_float
from burngen.tensor.tape import Node
from burngen.transforms.scan_step import Step
from burngen.transforms.trace import WatchedTrace
from burngen.transforms.watch.closure import Watch


class Outputs(NamedTuple):
    """What one step computes."""

    carry: list[Array]
    states: list[Array]
    y: list[Array]
    checks: list[list[Array]]
    """For each check, whether it passed, and then the values that its message shows."""
    residuals: list[Array]
    """What the gradient rules read."""


class _StepTrace(WatchedTrace):
    """Hears what the function does to the objects that it closes over, and tells an outer trace."""

    instead_of_a_value = "Choose with bg.where, or write a Python loop."

    def __init__(self, step: Step) -> None:
        self.outer = outer = context.trace
        check = trace_level() is None if outer is None else outer.check
        super().__init__("bg.scan: fn", Watch(step.fn, "fn", [step.carry, step.xs]), check)

    def read(self, owner: Any) -> None:
        if self.outer is not None:
            self.outer.read(owner)
        if isinstance(owner, RunningState) and take_apart(owner).update is not None:
            owner._before_change("")  # The read reduces that update, which must be undone too.

    def new_id(self, id: Any) -> None:
        if self.outer is not None:
            self.outer.new_id(id)

    def require_in_transform(self, check: Check, *arrays: Array) -> None:
        if self.outer is not None:  # Only `bg.jit` can check there.
            self.outer.require(check, *arrays)


class TracedStep:
    """One step as two programs: the step itself, and the tape's way back through it.

    Args:
        step: The function.
        carry: Tensors like the carry.
        xs: The tensors of which a step gets one row.
        states: The running states that the function updates, which go from step to step.
    """

    def __init__(
        self, step: Step, carry: list[Tensor], xs: list[Tensor], states: list[RunningState]
    ) -> None:
        self.draws = False
        self.checks: list[Check] = []
        self.closed_over: list[Node] = []
        """The nodes from before the loop that a result depends on."""
        self.sources: list[set[int]] = []
        """For the carry and then `y`, what each depends on: its positions in the carry, then `x`,
        then `closed_over`."""
        self.failure: str | None = None
        """Why there is no way back, if there is none."""
        values = [state.value()._array for state in states]
        trace = _StepTrace(step)

        def run(old: list[Array], values: list[Array], x: list[Array], key: Array) -> Outputs:
            since = tape.next_id()
            tracked = [is_float(a.dtype) for a in old] + [t._node is not None for t in xs]
            inputs = [
                wrap(array, tape.leaf() if is_tracked and not context.paused else None)
                for array, is_tracked in zip(old + x, tracked, strict=True)
            ]

            def call() -> tuple[list[Tensor], list[Tensor], list[Array]]:
                with random.keys_from(lambda: self._draw(key)):
                    for state, value in zip(states, values, strict=True):
                        state._assign(wrap(value))
                    new, y = step(inputs[: len(old)], inputs[len(old) :])
                    return new, y, [state.value()._array for state in states]

            new, y, values = trace.run(call)
            self.checks = [check for check, _ in trace.checks]
            checked = [arrays for _, arrays in trace.checks]
            residuals = self._trace_gradient(inputs, new + y, since)
            trace.release()
            return Outputs(_arrays(new), values, _arrays(y), checked, residuals)

        rows = [jax.eval_shape(lambda x: x[0], x._array) for x in xs]
        key = jax.eval_shape(jax.random.key, 0)
        self.jaxpr, self.shapes = trace.record(run, _arrays(carry), values, rows, key)
        if trace.outer is not None:
            trace.outer.differentiates |= trace.differentiates
        known = set(map(id, states))
        self.changed = [
            *{id(x): (x, what) for x, what in trace.changed if id(x) not in known}.values()
        ]
        """The other closed-over objects that the function changes, each with what it does."""
        self.stored = trace.stored or trace.cached
        """The closed-over place in which it keeps a tensor."""
        self.moved = trace.watch.moved()
        """A closed-over Python value that it changes."""
        self.unseen = trace.watch.unseen

    def _draw(self, key: Array) -> Array:
        self.draws = True
        return key

    def _trace_gradient(self, inputs: list[Tensor], results: list[Tensor], since: int) -> list[Any]:
        """Trace the way back while the step's tracers are alive. Gives what it reads."""
        below = [tape.upstream([result._node], since) for result in results]
        found = {node: None for nodes in below for node in nodes}
        # A barrier hides where it came from, so what lies behind it may well be from before.
        self.closed_over = [n for n in found if n.id < since or isinstance(n, tape.Barrier)]
        starts = [*(tensor._node for tensor in inputs), *self.closed_over]
        places = {node: at for at, node in enumerate(starts)}
        self.sources = [{places[node] for node in nodes if node in places} for nodes in below]
        self._seeded = [at for at, sources in enumerate(self.sources) if sources]
        self._reached: list[int] = []

        def pull(*grads: Array) -> list[Array]:
            seeds: dict[Any, Array] = {}
            for at, grad in zip(self._seeded, grads, strict=True):
                node = results[at]._node
                seeds[node] = seeds[node] + grad if node in seeds else grad
            found = tape.backward(seeds, False, since)
            self._reached = [at for node, at in places.items() if node and node.id in found]
            return [found[node.id] for node in places if node and node.id in found]

        try:
            traced = jax.make_jaxpr(pull)(*(results[at]._array for at in self._seeded))
        except GradientError as error:
            self.failure = str(error)
            return []
        self._pull = traced.jaxpr
        self.gradient_types = dict(zip(self._reached, traced.out_avals, strict=True))
        return list(traced.consts)

    def __call__(self, carry: Any, states: Any, x: list[Array], key: Array) -> Outputs:
        flat = jaxpr_as_fun(self.jaxpr)(*carry, *states, *x, key)
        outputs: Outputs = jax.tree.unflatten(jax.tree.structure(self.shapes), flat)
        return outputs

    def pull(self, residuals: list[Array], grads: dict[int, Array]) -> dict[int, Array]:
        """From the gradients of some results to those of their sources, each by position.

        The rules behind the other results are left out. Given zeros, they might make nan.
        """
        jaxpr = self._pull
        live = {var for at, var in zip(self._seeded, jaxpr.invars, strict=True) if at in grads}
        idle, equations = {var: None for var in jaxpr.invars if var not in live}, []
        for equation in jaxpr.eqns:
            reads = {var for var in equation.invars if isinstance(var, Var)}
            if reads & live:
                live.update(equation.outvars)
            elif reads & idle.keys():
                idle |= dict.fromkeys(equation.outvars)
                continue
            equations.append(equation)
        # Every variable that is no longer computed becomes a constant of zeros.
        zeros = [var for var in idle if var not in jaxpr.invars]
        pruned = jaxpr.replace(constvars=[*jaxpr.constvars, *zeros], eqns=equations)
        seeds = zip(self._seeded, jaxpr.invars, strict=True)
        found = jaxpr_as_fun(ClosedJaxpr(pruned, [*residuals, *map(_zeros, zeros)]))(
            *(grads[at] if at in grads else _zeros(var) for at, var in seeds)
        )
        return dict(zip(self._reached, found, strict=True))


def _zeros(var: Any) -> Array:
    return jax.numpy.zeros(var.aval.shape, var.aval.dtype)


def _arrays(tensors: list[Tensor]) -> list[Array]:
    return [tensor._array for tensor in tensors]
