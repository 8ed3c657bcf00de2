"""The checks on values that a compiled program makes. Importing this imports JAX.

A call checks its own arguments, such as labels, before it starts. Any other check becomes an
output, for which the call waits. A value cannot leave a transform of the user's in that way, so
there JAX's `checkify` carries it out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from burngen import errors
from burngen.backend import Array
from burngen.backend.context import Check
from burngen.backend.tracing import literal
from burngen.errors import BurngenError

compiling = jax.make_user_context(default_value=False)  # type: ignore[no-untyped-call]
"""Keeps JAX from sharing the trace of a function between code with and without checks."""


class Verdict:
    """Adds the checks of a trace to its `outputs`, and reads from them whether a call has passed.

    The last output has a flag for each check. Before it lie the values that the messages show.
    """

    def __init__(self, checks: list[tuple[Check, list[Array]]], outputs: list[Array]) -> None:
        self._checks: list[tuple[Check, slice]] = []
        for check, (_, *shown) in checks:
            self._checks.append((check, slice(len(outputs), len(outputs) + len(shown))))
            outputs += shown
        if checks:
            outputs.append(jax.numpy.stack([passed for _, (passed, *_) in checks]))

    def __bool__(self) -> bool:
        """Whether there are any checks."""
        return bool(self._checks)

    def failure(self, outputs: Sequence[Array]) -> BurngenError | None:
        """The error of the first check that a call failed. This waits for the program."""
        passed: list[bool] = np.asarray(outputs[-1]).tolist() if self._checks else []
        if all(passed):
            return None
        check, shown = self._checks[passed.index(False)]
        return check.error(check.message.format(*jax.device_get(outputs[shown])))


def add_inner(check: Check, ok: Array, *values: Array) -> None:
    """Make a check inside a transform of the user's. `raise_inner` reads the text again."""
    checkify.check(ok, f"{check.error.__name__}: {check.message}", *values)


def with_index_checks(jaxpr: Any, picks: list[tuple[Any, str]]) -> Any:
    """`jaxpr`, with a check of each of these operations, in which XLA would clamp an index."""
    indices = [var for eqn, _ in picks for var in eqn.invars[1:]]
    exposed = jaxpr.jaxpr.replace(outvars=[*indices, *jaxpr.jaxpr.outvars])

    def checked(*inputs: Array) -> list[Array]:
        outputs = iter(jaxpr_as_fun(ClosedJaxpr(exposed, jaxpr.consts))(*inputs))
        for eqn, place in picks:
            starts = [next(outputs) for _ in eqn.invars[1:]]
            shape = eqn.invars[0].aval.shape
            last = np.subtract(shape, eqn.params["slice_sizes"], dtype=np.int32)
            if eqn.primitive.name == "gather":
                bounds = [last[list(eqn.params["dimension_numbers"].start_index_map)]]
            else:
                bounds = list(last)
            pairs = zip(starts, bounds, strict=True)
            fits = [jax.numpy.all((start >= 0) & (start <= bound)) for start, bound in pairs]
            text = f"an index is out of range for a NumPy array of shape {shape}, at {place}."
            add_inner(
                Check(errors.IndexingError, literal(text), False), jax.numpy.stack(fits).all()
            )
        return list(outputs)

    return jax.make_jaxpr(checked)(*jaxpr.in_avals)


def has_inner_checks(jaxpr: Any) -> bool:
    """Whether a program has checks inside a transform, so that it needs `checkify`."""
    return any(type(effect).__name__ == "ErrorEffect" for effect in jaxpr.effects)


def raise_inner(found: checkify.Error) -> None:
    """Raise for a check that `checkify` has found to fail. It may be one of the user's own."""
    if (text := found.get()) is not None:
        text = text.partition(" (`check` failed")[0]
        name, _, message = text.partition(": ")
        raise (
            getattr(errors, name)(message) if hasattr(errors, name) else errors.IndexingError(text)
        )
