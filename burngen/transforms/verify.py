"""`BURNGEN_VERIFY_JIT`: comparing a cached program with a new trace. Importing this imports JAX."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from burngen.errors import TraceError
from burngen.transforms.program import Program


def verify(name: str, cached: Program, new: Program) -> None:
    """Raise unless two programs compute the same, and do the same with the results."""
    pairs = itertools.zip_longest(_facts(cached.jaxpr), _facts(new.jaxpr), fillvalue=("", None))
    differences = (f"{old[0]} then, and {now[0]} now" for old, now in pairs if old != now)
    is_alike = cached.effects() == new.effects()
    found = next(differences, None if is_alike else "another result or effect")
    if found is not None:
        raise TraceError(
            f"bg.jit({name}) would have run a stale program: tracing it again for the same "
            f"arguments gives {found}. It depends on something that it is not passed and that "
            "cannot be watched, such as the time or a library's state. Pass that as an argument."
        )


def _facts(value: Any) -> Iterator[tuple[str, Any]]:
    """All that a jaxpr, or a parameter of an operation, says: in words, and exactly.

    The printed jaxpr would not do, since it leaves out the elements of arrays.
    """
    if isinstance(value, tuple | list):
        yield from itertools.chain.from_iterable(map(_facts, value))
    elif isinstance(value, jax.Array | np.ndarray):
        yield _constant(value)
    elif hasattr(value, "eqns"):
        yield from map(_constant, getattr(value, "consts", ()))
        jaxpr = getattr(value, "jaxpr", value)
        numbers = {var: at for at, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}
        for equation in jaxpr.eqns:
            yield f"the operation `{equation.primitive.name}`", [x.aval for x in equation.outvars]
            yield from _operands(equation.invars, numbers)
            yield from _facts(list(equation.params.values()))
            for var in equation.outvars:
                numbers[var] = len(numbers)
        yield from _operands(jaxpr.outvars, numbers)
    elif not callable(value):
        yield f"the setting {re.sub('0x[0-9a-f]+', '', repr(value))}", None


def _operands(operands: list[Any], numbers: dict[Any, int]) -> Iterator[tuple[str, Any]]:
    for x in operands:
        yield _constant(x.val) if isinstance(x, Literal) else (f"value {numbers[x]}", None)


def _constant(value: Any) -> tuple[str, Any]:
    is_key = jax.numpy.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(value) if is_key else value)
    text = np.array2string(array, threshold=6, edgeitems=2)
    return f"the constant {' '.join(text.split())}", (array.shape, array.dtype, array.tobytes())
