"""One trace of a function: what it reads, changes, draws and steps. Importing this imports JAX."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from burngen.backend import Array, trace_level
from burngen.backend.context import Trace
from burngen.core import ParamId
from burngen.errors import BurngenError, TraceError
from burngen.transforms import extra_inputs
from burngen.transforms.call import number_dtype
from burngen.transforms.checks import Checks
from burngen.transforms.flat import Flattener
from burngen.transforms.stepping import TracedRun

NUMBERS, TICKET, STATE = range(3)
"""The extra inputs: the optimizers' rates and counts, the random ticket, then all their state."""
_AHEAD = 1 << 16
"""The most labels or tokens that a call checks on the host, so that it need not wait for XLA."""


class JitTrace(Trace):
    """Hears from modules, optimizers and the random state while the function runs."""

    def __init__(self, flat: Flattener, function: str, check: bool, warns: bool) -> None:
        self.check = check
        self.warns = warns
        """Whether `bg.jit` warns that it cannot see into all that the function uses."""
        self._flat, self._function = flat, function
        self._own: set[int] = set()
        self._read: dict[int, weakref.ref[Any]] = {}
        self._journal: list[tuple[weakref.ref[Any], str, Callable[[Any], None]]] = []
        self.runs: dict[int, TracedRun] = {}
        self.new_ids: list[ParamId] = []
        self.checks = Checks()
        self.state_types: list[Any] = []
        self.number_count, self.draws = 0, 0

    def begin(self, copies: list[Any], arrays: Sequence[Array]) -> None:
        """The function is about to run on these copies of the arguments' objects and arrays."""
        self.positions = {id(array): at for at, array in enumerate(arrays)}
        self.level = trace_level()
        self._own = set(map(id, copies))

    def release(self) -> None:
        """Let go of the tracers, which JAX's leak checker would find here."""
        self.runs = {}
        self._journal = [entry for entry in self._journal if entry[0]() is not None]

    def read(self, owner: Any) -> None:
        if id(owner) not in self._own:
            self._read[id(owner)] = weakref.ref(owner)

    def changing(self, owner: Any, what: str, undo: Callable[[Any], None]) -> None:
        if id(owner) not in self._own:
            self._journal.append((weakref.ref(owner), what, undo))

    def new_id(self, id: ParamId) -> None:
        self.new_ids.append(id)

    def insist(self, ok: Array, error: type[BurngenError], message: str, *values: Array) -> None:
        self.checks.add(self.level, ok, error, message, *values)

    verify = insist

    def checks_ahead(self, values: Array, check: Callable[[Array], None]) -> bool:
        position = self.positions.get(id(values))
        if position is None or trace_level() != self.level or values.size > _AHEAD:
            return False
        # After a check inside the program, that one must speak first, as it does eagerly.
        if self.checks or not getattr(self._flat.arrays[position], "is_fully_addressable", True):
            return False
        self.checks.ahead.append((position, check))
        return True

    def next_ticket(self) -> Array:
        self.draws += 1
        first = extra_inputs.placeholder(TICKET, jax.core.ShapedArray((3,), np.dtype("uint32")))
        return first + np.array([0, 0, self.draws - 1], np.uint32)

    def is_argument(self, owner: Any) -> bool:
        return id(owner) in self._own

    def optimizer_run(self, optimizer: Any) -> TracedRun:
        position = next((i for i, x in enumerate(self._flat.objects) if x is optimizer), None)
        if position is None:
            raise TraceError(
                f"bg.jit({self._function}) steps an optimizer ({type(optimizer).__name__}) that it "
                "closed over or made, so its new state would be lost. Pass it as an argument."
            )
        if position not in self.runs:
            self.runs[position] = TracedRun(
                self._flat, position, self.positions, self._extra, self._number
            )
        return self.runs[position]

    def _extra(self, example: Array) -> tuple[int, Array]:
        position = STATE + len(self.state_types)
        self.state_types.append(jax.typeof(example))
        return position, extra_inputs.placeholder(position, self.state_types[-1])

    def _number(self) -> tuple[int, Array]:
        self.number_count += 1
        aval = jax.core.ShapedArray((), number_dtype())
        # Counted from the end, since the numbers follow however many extra inputs there will be.
        return self.number_count - 1, extra_inputs.placeholder(-self.number_count, aval)

    # Whatever the function made itself is gone once the trace is over. So an object that is still
    # alive then, and is no argument, was closed over.

    def undo(self) -> tuple[Any, str] | None:
        """Take back the changes to closed-over objects. Gives the first, and what was done."""
        if any(owner() is not None for owner, _, _ in self._journal):
            gc.collect()
        first = None
        for reference, what, undo in reversed(self._journal):
            if (owner := reference()) is not None:
                undo(owner)
                first = owner, what
        return first

    def closed_over(self) -> list[Any]:
        """The closed-over modules, Params and states that the function read, outermost first."""
        if any(reference() is not None for reference in self._read.values()):
            gc.collect()
        return [owner for reference in self._read.values() if (owner := reference()) is not None]
