"""Inputs that a program turns out to need while it is being traced.

Which optimizer state a step uses, and whether it draws random numbers, is known only once the
function has run. A placeholder stands for each such input, and is filled in when the traced
program is replayed for compilation. So the user's function is traced once, even on the first step
of a new optimizer. Importing this file imports JAX.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from typing import Any

from jax.extend.core import Primitive, jaxpr_as_fun

from burngen.backend import Array

_values: ContextVar[Mapping[Hashable, Array] | None] = ContextVar("extra_inputs", default=None)


class _Placeholder(Primitive):
    def bind(self, *args: Any, **params: Any) -> Any:
        values = _values.get()
        return super().bind(*args, **params) if values is None else values[params["which"]]  # type: ignore[no-untyped-call]


_PLACEHOLDER = _Placeholder("burngen_extra_input")
_PLACEHOLDER.def_abstract_eval(lambda *, which, aval: aval)  # type: ignore[no-untyped-call]


def placeholder(key: Hashable, aval: Any) -> Array:
    """A tracer of type `aval` that stands for the extra input `key`."""
    return _PLACEHOLDER.bind(which=key, aval=aval)  # Older JAX keeps the name `key` for itself.


def replay(jaxpr: Any, arguments: Sequence[Array], extra: Mapping[Hashable, Array]) -> list[Array]:
    """Run a traced program with its placeholders filled in."""
    context = copy_context()  # Nothing needs to be put back, so Ctrl-C cannot leave it set.
    context.run(_values.set, extra)
    return list(context.run(jaxpr_as_fun(jaxpr), *arguments))
