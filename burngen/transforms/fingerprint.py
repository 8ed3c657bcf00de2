"""Telling whether two traces gave the same program. Importing this imports JAX."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from burngen.transforms.statics import Identity, atom_key


def fingerprint(jaxpr: Any) -> list[Any]:
    """All that a jaxpr says. Take it at once: a constant may share a NumPy array's memory."""
    return list(_facts(jaxpr))


def _facts(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        yield len(value)
        for item in value:
            yield from _facts(item)
    elif isinstance(value, jax.Array | np.ndarray):
        yield _constant(value)
    elif hasattr(value, "eqns"):
        yield from map(_constant, getattr(value, "consts", ()))
        yield from _equations(getattr(value, "jaxpr", value))
    else:
        yield atom_key(value)


def _equations(jaxpr: Any) -> Iterator[Any]:
    numbers = {var: at for at, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

    def operands(values: list[Any]) -> list[Any]:
        return [_constant(x.val) if isinstance(x, Literal) else numbers[x] for x in values]

    yield [var.aval for var in numbers]
    for equation in jaxpr.eqns:
        yield equation.primitive, operands(equation.invars), [x.aval for x in equation.outvars]
        # A finished program is not differentiated, so its gradient rules do not matter.
        has_rules = equation.primitive.name.startswith(("custom_jvp", "custom_vjp"))
        yield from _facts(
            [equation.params["call_jaxpr"]] if has_rules else [*equation.params.items()]
        )
        for var in equation.outvars:
            numbers[var] = len(numbers)
    yield operands(jaxpr.outvars)


def _constant(value: Any) -> Any:
    if isinstance(value, jax.core.Tracer | jax.Ref):
        return Identity(value)
    is_key = jax.numpy.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
    array = np.asarray(jax.random.key_data(value) if is_key else value)
    return array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
