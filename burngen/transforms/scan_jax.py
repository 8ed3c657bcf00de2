"""`bg.scan` on JAX: one `lax.scan` forwards, and one backwards. Importing this imports JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from burngen.backend import Array, tracing
from burngen.backend.context import Check
from burngen.core import RunningState
from burngen.errors import GradientError, TraceError
from burngen.tensor import Tensor, random, tape, wrap
from burngen.tensor.dtypes import FLOAT32, is_half
from burngen.transforms.fingerprint import fingerprint
from burngen.transforms.scan_body import TracedStep
from burngen.transforms.scan_step import Step, Tree


def compiled_loop(
    step: Step, init: list[Tensor], xs: list[Tensor], count: int, reverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """The tensors of the last carry and of the stacked `y`s, on the tape."""
    body, init, states = _settled(step, init, xs)
    size, rows = len(init), [x._array for x in xs]
    key = random.deferred_key()() if body.draws else jax.random.key(0)
    parents = [*(tensor._node for tensor in init + xs), *body.closed_over]
    sources = _over_all_steps(body.sources, size)
    tracked = {at for at, own in enumerate(sources) if any(parents[source] for source in own)}

    def run(carried: Any, x: list[Array], at: Array) -> Any:
        carry, values = carried
        return body(carry, values, x, jax.random.fold_in(key, at) if body.draws else key)

    def forward(carried: Any, row: Any) -> Any:
        out = run(carried, *row)
        return (out.carry, out.states), (out.y, out.checks, carried if tracked else None)

    first = [tensor._array for tensor in init], [state.value()._array for state in states]
    steps = rows, jnp.arange(count)
    (last, values), (ys, checks, history) = jax.lax.scan(forward, first, steps, reverse=reverse)
    for check, arrays in zip(body.checks, checks, strict=True):
        _judge(check, *(array[::-1] if reverse else array for array in arrays))
    for state, value in zip(states, values, strict=True):
        state._assign(wrap(value))

    def pull(grads: dict[int, Array]) -> list[Array | None]:
        if body.failure is not None:
            raise GradientError(body.failure)
        reached = set[int]().union(*(sources[at] for at in grads))
        carried = [at for at in range(size) if at in reached or at in grads]
        wanted = [at for at in sorted(reached) if at >= size and parents[at] is not None]

        def backward(state: Any, row: Any) -> Any:
            (for_carry, sums), (for_y, before, x_and_at) = state, row
            found = body.pull(run(before, *x_and_at).residuals, for_carry | for_y)
            for_carry = {at: found.get(at, jnp.zeros_like(grad)) for at, grad in for_carry.items()}
            sums = {at: total + found[at] for at, total in sums.items()}
            return (for_carry, sums), {at: found[at] for at in wanted if at not in sums}

        for_last = {at: grads[at] if at in grads else jnp.zeros_like(last[at]) for at in carried}
        row = {at: grad for at, grad in grads.items() if at >= size}, history, steps
        like = body.gradient_types
        sums = {at: _zeros_for_sum(like[at]) for at in wanted if at >= size + len(xs)}
        (found, sums), for_xs = jax.lax.scan(backward, (for_last, sums), row, reverse=not reverse)
        found |= for_xs | {at: total.astype(like[at].dtype) for at, total in sums.items()}
        return [found[at] if node and at in reached else None for at, node in enumerate(parents)]

    joint = tape.Joint("bg.scan", parents, pull)
    results = [
        wrap(array, tape.Result(joint, at) if at in tracked else None)
        for at, array in enumerate(last + ys)
    ]
    return results[:size], results[size:]


def _settled(
    step: Step, init: list[Tensor], xs: list[Tensor]
) -> tuple[TracedStep, list[Tensor], list[RunningState]]:
    """Trace the function, and again if its first run has left something different.

    It may have updated running states, given a number its dtype, or filled a cache.
    """
    first = step.carry
    body = TracedStep(step, init, xs, [])
    states = [owner for owner, _ in body.changed if isinstance(owner, RunningState)]
    typed = [x.astype(new.dtype) for x, new in zip(init, body.shapes.carry, strict=True)]
    retyped = any(x.dtype != new.dtype for x, new in zip(init, typed, strict=True))
    moved, before = body.moved, body.moved and fingerprint(body.jaxpr)
    if states or retyped or moved:
        body, init = TracedStep(step, typed, xs, states), typed
    # Filling a table changes no step, but a flag for the first step does.
    if moved and not body.unseen and before == fingerprint(body.jaxpr):
        moved = None
    for _, what in body.changed:
        raise TraceError(
            f"bg.scan: fn changes an object that it closes over ({what}). On JAX that would happen "
            "once, while tracing. Put the module in the carry, and return it."
        )
    if name := body.stored or body.moved or moved:
        raise TraceError(
            f"bg.scan: fn changes `{name}`, which it closes over. On JAX that would happen once, "
            "while tracing. Keep what changes in the carry, return what you collect as y, and draw "
            "random numbers with Tensor.random."
        )
    if first.orders != step.carry.orders:
        _check_order(step, first, lambda: TracedStep(step, init, xs, states))
    return body, init, states


def _check_order(step: Step, first: Tree, trace: Callable[[], TracedStep]) -> None:
    """Raise if it matters that the first step gets a dict in another order than the rest."""
    step.carry, prints, orders = first, [], []
    for _ in range(2):
        prints.append(fingerprint(trace().jaxpr))
        orders.append(step.carry.orders)
    if prints[0] != prints[1] or orders[0] != orders[1]:
        raise TraceError(
            "bg.scan: fn depends on the order of a dict in the carry, and changes that order. On "
            f"JAX one trace serves every step, so return the keys as init has them: {first.orders}."
        )


def _over_all_steps(sources: list[set[int]], size: int) -> list[set[int]]:
    """From what each result depends on in one step, what it does after any number of steps."""
    wider = [own.union(*(sources[at] for at in own if at < size)) for own in sources]
    return sources if wider == sources else _over_all_steps(wider, size)


def _zeros_for_sum(like: Any) -> Array:
    """In 16 bits, a sum stops growing after a few hundred steps."""
    return jnp.zeros(like.shape, FLOAT32 if is_half(like.dtype) else like.dtype)


def _judge(check: Check, passed: Array, *values: Array) -> None:
    """Hand the first step that failed a check to whoever can raise."""
    shown = [value[passed.argmin()] for value in values]
    tracing.require(passed.all(), check.message, *shown, error=check.error, always=check.always)
