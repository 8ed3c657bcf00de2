"""Finding the backend of a name or an array, without importing JAX before it is needed."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from burngen.backend import numpy_backend
from burngen.backend.device import import_jax
from burngen.backend.graph_backend import GRAPH, Scalar, StandIn
from burngen.backend.protocol import Array, Backend
from burngen.errors import DTypeError

_BY_TYPE: dict[type, Backend] = {StandIn: GRAPH, Scalar: GRAPH}


@functools.cache
def load_jax() -> Any:
    """The module of the JAX backend."""
    import_jax()
    from burngen.backend import jax_backend

    return jax_backend


def backend_named(name: str) -> Backend:
    """The backend that a `Device.backend` names."""
    backend: Backend = numpy_backend.NUMPY if name == "numpy" else load_jax().JAX
    return backend


def is_jax_array(value: object) -> bool:
    """Whether `value` is a JAX array or tracer."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


def backend_of(array: Array) -> Backend:
    """The backend that `array` belongs to."""
    try:
        return _BY_TYPE[type(array)]
    except KeyError:
        pass
    kind = type(array)
    # Inside a trace JAX hands out constants in host types of its own.
    if is_jax_array(array) or kind.__module__.startswith("jax."):
        return _BY_TYPE.setdefault(kind, backend_named("jax"))
    if isinstance(array, np.ndarray | np.generic):
        return _BY_TYPE.setdefault(kind, numpy_backend.NUMPY)
    raise DTypeError(f"Expected a NumPy or JAX array, got {kind.__name__}.")


def is_tracer(array: Array) -> bool:
    """Whether `array` stands for values that JAX is tracing."""
    if type(array) is np.ndarray or sys.modules.get("jax") is None:
        return False
    return isinstance(array, load_jax().Tracer)


def is_symbolic(size: object) -> bool:
    """Whether `size` is one that `jax.export` leaves open."""
    jax = sys.modules.get("jax")
    return jax is not None and jax.export.is_symbolic_dim(size)


def trace_level() -> object | None:
    """None when eager, else a token, comparable with `==`, for the innermost JAX trace."""
    if sys.modules.get("jax") is None:
        return None
    level: object | None = load_jax().trace_level()
    return level
