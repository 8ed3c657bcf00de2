"""What modules tell a running trace, so that no read goes stale and no change is lost."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol, cast

from burngen.backend import trace_level, tracing
from burngen.errors import TraceError


class Scope(Protocol):
    """The side of a `bg.jit` trace that modules and optimizers talk to."""

    level: object

    def read(self, owner: Any) -> None:
        """The traced function uses this module, Param or state."""

    def changing(self, owner: Any, what: str, undo: Callable[[Any], None]) -> None:
        """The traced function is about to change `owner`; `undo(owner)` takes that back."""

    def new_id(self, id: Any) -> None:
        """The traced function drew this id, so every call must draw another."""

    def is_argument(self, owner: Any) -> bool:
        """Whether the traced function was passed this object."""

    def optimizer_run(self, optimizer: Any) -> Any:
        """The traced state and numbers for the steps of `optimizer`."""


current = cast(Callable[[], Scope | None], tracing.current)


_mutable: dict[int, object] = {}
"""For the id of each living object that `allow_changes` was given, its trace level."""


def allow_changes(owners: Iterable[object]) -> None:
    """Let these objects change at the present trace level, since they were made there."""
    if (level := trace_level()) is not None:
        for owner in owners:
            _mutable[id(owner)] = level
            weakref.finalize(owner, _mutable.pop, id(owner), None)


def before_change(owner: object, what: str, undo: Callable[[Any], None]) -> None:
    """Raise if a change in place would be lost, because JAX's own transforms cannot return it."""
    level = trace_level()
    if level is None or _mutable.get(id(owner)) == level:
        return
    scope = current()
    if scope is None or scope.level != level:
        raise TraceError(
            f"{what} under a JAX transform (jit, grad, vmap or scan) would be lost, because JAX "
            "traces a copy. Compile with bg.jit, which writes changes back, or call a module that "
            "changes nothing, such as model.valid() or model.freeze(glob). Or build it there with "
            "bg.merge(trainable, rest, mutable=True), and return it."
        )
    scope.changing(owner, what, undo)
