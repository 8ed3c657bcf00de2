"""The trace of `bg.jit`: what the function reads, draws and checks. Importing this imports JAX."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from burngen.backend import Array, trace_level
from burngen.backend.context import Check
from burngen.core import ParamId
from burngen.transforms import checks, extra_inputs
from burngen.transforms.call import JitCall
from burngen.transforms.trace import WatchedTrace
from burngen.transforms.watch.closure import Watch

TICKET = "ticket"
"""The key of the extra input from which the program draws random numbers."""
_AHEAD = 1 << 16
"""The most labels or tokens that a call checks on the host, so that it need not wait for XLA."""


class JitTrace(WatchedTrace):
    """Hears from modules and the random state while the function runs."""

    instead_of_a_value = (
        "Pass such a value as a Python number, which is static, or choose with bg.where."
    )

    def __init__(self, call: JitCall, watch: Watch, check: bool) -> None:
        super().__init__(f"bg.jit({call.name})", watch, check)
        self.flat = call.flat
        self.updates: dict[int, int] = {}
        """By the identity of each array that an optimizer computed, the input that it renews."""
        self._read: dict[int, weakref.ref[Any]] = {}
        self.new_ids: list[ParamId] = []
        self.ahead: list[tuple[int, Callable[[Array], None]]] = []
        """The checks of arguments, each with the position of its array."""
        self.draws = 0

    def begin(self, copies: list[Any], arrays: Sequence[Array]) -> None:
        """The function is about to run on these copies of the arguments' objects and arrays."""
        self.positions = {id(array): at for at, array in enumerate(arrays)}
        self.inputs = list(self.flat.arrays)
        """The real arrays of this call: the arguments', and then the state of their optimizers."""
        self._own = set(map(id, copies))

    def read(self, owner: Any) -> None:
        if id(owner) not in self._own:
            self._read[id(owner)] = weakref.ref(owner)

    def changing(self, owner: Any, what: str, undo: Callable[[Any], None]) -> None:
        if id(owner) not in self._own:
            super().changing(owner, what, undo)

    def new_id(self, id: ParamId) -> None:
        self.new_ids.append(id)

    def require_in_transform(self, check: Check, *arrays: Array) -> None:
        checks.add_inner(check, *arrays)

    def checks_ahead(self, values: Array, check: Callable[[Array], None]) -> bool:
        position = self.positions.get(id(values))
        if position is None or trace_level() != self.level or values.size > _AHEAD:
            return False
        # An earlier check inside the program must raise first, as it does eagerly.
        if self.checks or not getattr(self.inputs[position], "is_fully_addressable", True):
            return False
        self.ahead.append((position, check))
        return True

    def next_ticket(self) -> Array:
        self.draws += 1
        first = extra_inputs.placeholder(TICKET, jax.core.ShapedArray((3,), np.dtype("uint32")))
        return first + np.array([0, 0, self.draws - 1], np.uint32)

    def closed_over(self) -> list[Any]:
        """The closed-over modules, Params and states that the function read, outermost first."""
        return [*self._outsiders([*self._read.values()]).values()]
