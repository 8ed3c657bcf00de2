"""Changes in place and checks on values, which work both eagerly and while JAX traces."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np

from burngen.backend import spans
from burngen.backend.context import Check, Trace, context, on_failure, override
from burngen.backend.graph_backend import StandIn
from burngen.backend.lengths import is_dynamic
from burngen.backend.protocol import Array
from burngen.backend.recording import current
from burngen.backend.registry import backend_of, is_tracer, load_jax, trace_level
from burngen.errors import BurngenError, IndexingError, TraceError

_mutable: dict[int, object] = {}
"""For the id of each living object that `allow_changes` was given, its trace level."""


def allow_changes(owners: Iterable[object]) -> None:
    """Let these objects change at the present trace level, since they were made there."""
    if (level := trace_level()) is not None:
        for owner in owners:
            _mutable[id(owner)] = level
            weakref.finalize(owner, _mutable.pop, id(owner), None)


def before_change(owner: object, what: str, undo: Callable[[Any], None]) -> None:
    """Announce a change in place, which `undo(owner)` takes back.

    Raises:
        TraceError: The change would be lost, because JAX's own transforms cannot return it.
    """
    if context.recording is not None:
        current().before_change(owner, what)
    on_failure(undo, owner)
    level = trace_level()
    if level is None or _mutable.get(id(owner)) == level:
        return
    trace = context.trace
    if trace is None or trace.level != level:
        raise TraceError(
            f"{what} under a JAX transform (jit, grad, vmap or scan) would be lost, because JAX "
            "traces a copy. Compile with bg.jit, which writes changes back, or call a module that "
            "changes nothing, such as model.valid() or model.freeze(glob). Or build it there with "
            "bg.merge(trainable, rest, mutable=True), and return it."
        )
    trace.changing(owner, what, undo)


def outside_trace() -> AbstractContextManager[object]:
    """Compute eagerly within a `with` block, even during a trace."""
    if trace_level() is None:
        return override(trace=None)
    both = ExitStack()
    both.enter_context(load_jax().eager_context())
    both.enter_context(override(trace=None))
    return both


def literal(text: str) -> str:
    """`text` as a part of a check's message, in which braces would stand for values."""
    return text.replace("{", "{{").replace("}", "}}")


def require(
    ok: Array,
    message: str,
    *values: Array,
    error: type[BurngenError] = IndexingError,
    always: bool = False,
) -> None:
    """Raise `error(message.format(*values))` unless all of `ok` is true.

    On traced values `bg.jit` compiles the check in. With `check=False` it does so only if `always`,
    which is for a mistake that XLA would hide, such as a position that outgrows its cache.
    """
    if not is_tracer(ok):
        if not np.asarray(ok).all():
            raise error(message.format(*values))
    elif (trace := _checking(always)) is not None:
        shown = map(backend_of(ok).xp.asarray, values)
        trace.require(Check(error, message, always), ok.all(), *shown)


def _checking(always: bool) -> Trace | None:
    """The trace that compiles a check, if there is one."""
    trace = context.trace
    wants = trace is not None and (trace.check or (always and trace.level == trace_level()))
    return trace if wants else None


def require_range(
    values: Array,
    low: int,
    high: int,
    message: str,
    *,
    error: type[BurngenError] = IndexingError,
    always: bool = False,
    what: str = "a value",
) -> None:
    """Require `low <= values < high`. The `{}` in `message` shows a value that is outside.

    An export cannot show values. It says that `what` is out of range, after the message's place.
    """
    if context.recording is not None and (isinstance(values, StandIn) or is_dynamic(low, high)):
        place = message.partition(":")[0]
        spans.require(values, low, high, error(f"{place}: {what} is out of range."))
        return
    if values.size == 0:
        return
    if not is_tracer(values):
        # On the host, because even a concrete JAX array gives tracers during a trace.
        host = backend_of(values).to_numpy(values)
        for extreme in (host.item(),) if host.size == 1 else (host.min().item(), host.max().item()):
            if not low <= extreme < high:
                raise error(message.format(extreme))
    elif (trace := _checking(always)) is not None:
        check = functools.partial(require_range, low=low, high=high, message=message, error=error)
        # A position comes from the call before, so reading it on the host would cost a transfer.
        if not always and trace.checks_ahead(values, check):
            return
        least, most = values.min(), values.max()
        if values.dtype.kind in "iu":
            limits = np.iinfo(values.dtype)
            first, last = max(low, limits.min), min(high - 1, limits.max)
            bounds = np.clip(np.array([first, last], object), limits.min, limits.max)
            lower, upper = bounds.astype(values.dtype)
            starts_well, ends_well = (least >= lower) & (first <= last), most <= upper
        else:
            starts_well, ends_well = least >= float(low), most < float(high)
        shown = backend_of(values).xp.where(starts_well, most, least)
        require(starts_well & ends_well, message, shown, error=error, always=always)
