"""Inputs that a program turns out to need while it is being traced.

Which optimizer state a step uses, and whether it draws random numbers, is known only once the
function has run. A placeholder stands for each such input, and is filled in when the traced
program is replayed for compilation. So the user's function is traced once, even on the first step
of a new optimizer. Importing this file imports JAX.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from jax.extend.core import Primitive, jaxpr_as_fun

from burngen.backend import Array

_values: ContextVar[Sequence[Array] | None] = ContextVar("late_inputs", default=None)


class _Late(Primitive):
    def bind(self, *args: Any, **params: Any) -> Any:
        values = _values.get()
        return super().bind(*args, **params) if values is None else values[params["position"]]  # type: ignore[no-untyped-call]


_LATE = _Late("burngen_late_input")
_LATE.def_abstract_eval(lambda *, position, aval: aval)  # type: ignore[no-untyped-call]


def placeholder(position: int, aval: Any) -> Array:
    """A tracer of type `aval` that stands for late input number `position`."""
    return _LATE.bind(position=position, aval=aval)


def replay(jaxpr: Any, arguments: Sequence[Array], late: Sequence[Array]) -> list[Array]:
    """Run a traced program with its placeholders filled in."""
    token = _values.set(late)
    try:
        return list(jaxpr_as_fun(jaxpr)(*arguments))
    finally:
        _values.reset(token)
