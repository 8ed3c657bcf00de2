"""What the traces of `bg.jit` and `bg.scan` share. Importing this imports JAX."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from burngen.backend import Array, trace_level
from burngen.backend.context import Check, Trace, override, restores_context
from burngen.errors import TraceError
from burngen.transforms.watch.closure import Watch

R = TypeVar("R")

_UNKNOWN_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class WatchedTrace(Trace):
    """Traces a function, and then takes back whatever it did to the values that it closes over."""

    instead_of_a_value: str
    """The repair for a function that needs the value of a traced array."""

    def __init__(self, name: str, watch: Watch, check: bool) -> None:
        self.name, self.watch, self.check = name, watch, check
        self.checks: list[tuple[Check, list[Array]]] = []
        """Each check, with whether it passed and then the values that its message shows."""
        self._journal: list[tuple[weakref.ref[Any], str, Callable[[Any], None]]] = []

    def changing(self, owner: Any, what: str, undo: Callable[[Any], None]) -> None:
        self._journal.append((weakref.ref(owner), what, undo))

    def require(self, check: Check, *arrays: Array) -> None:
        if trace_level() == self.level:
            self.checks.append((check, [*arrays]))
        else:
            self.require_in_transform(check, *arrays)

    def require_in_transform(self, check: Check, *arrays: Array) -> None:
        """`require`, under a JAX transform of the user's, which no output can leave."""
        raise NotImplementedError

    @restores_context
    def run(self, function: Callable[[], R]) -> R:
        """Call the user's code, from within the function that `record` was given."""
        self.level = trace_level()
        # An `all_or_nothing` outside would keep alive what the function makes and changes.
        with override(trace=self, undo=None):
            return function()

    def record(self, function: Callable[..., Any], *inputs: Any) -> tuple[Any, Any]:
        """The jaxpr of `function` and the shapes of its results."""
        try:
            return jax.make_jaxpr(function, return_shape=True)(*inputs)
        except _UNKNOWN_VALUE as error:
            raise TraceError(
                f"{self.name} needs the value of an array while it is traced, for an `if`, a shape "
                f"or a NumPy call. {self.instead_of_a_value}"
            ) from error
        except jax.errors.UnexpectedTracerError as error:
            raise self.leak() from error
        except TypeError as error:
            if not str(error).startswith("JAX arrays are immutable"):
                raise
            raise TraceError(
                f"{self.name} writes into an array, but a traced one cannot change. Make a Tensor "
                "of it, use slice_assign, and return the result."
            ) from error
        finally:
            self.changed = self._undo()
            """The closed-over objects that the function changed, each with what it did."""
            self.stored, self.cached = self.watch.undo()
            """The names of a closed-over place and of a cache in which it left a tensor."""

    def leak(self) -> TraceError:
        return TraceError(
            f"{self.name} uses a tensor that an earlier trace left behind, in a cache or an object "
            "of a library. Make it outside the compiled function, or anew each time inside."
        )

    def release(self) -> None:
        """Let go of the tracers, which JAX's leak checker would find here."""
        self.checks = []
        self._journal = [entry for entry in self._journal if entry[0]() is not None]

    def _undo(self) -> list[tuple[Any, str]]:
        changes = [(reference, what) for reference, what, _ in self._journal if what]
        while self._journal:
            reference, _, undo = self._journal.pop()
            if reference() is not None:
                undo(reference())
        owners = self._outsiders([reference for reference, _ in changes])
        return [(x, what) for reference, what in changes if id(x := reference()) in owners]

    def _outsiders(self, references: list[weakref.ref[Any]]) -> dict[int, Any]:
        """Those that are still alive after the trace, by id. What the function made is gone."""
        if any(reference() is not None for reference in references):
            gc.collect()
        return {id(x): x for reference in references if (x := reference()) is not None}
