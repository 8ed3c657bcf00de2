"""What lower layers need to know of `bg.jit` while it traces, and checks on traced values."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import numpy as np

from burngen.backend.protocol import Array
from burngen.backend.registry import backend_of, is_tracer, load_jax, trace_level
from burngen.backend.threads import override, settings
from burngen.errors import BurngenError, IndexingError


class Trace:
    """One tracing of a function by `bg.jit` or `bg.scan`, which subclass this."""

    level: object | None = None
    """`trace_level()` at the top of the function."""
    check: bool = False
    """Whether checks on values are compiled into the program."""
    differentiates: bool = False
    """Whether the function has called `backward`."""

    def next_ticket(self) -> Array:
        """The traced `uint32[3]` ticket of the next random draw."""
        raise NotImplementedError

    def insist(self, ok: Array, error: type[BurngenError], message: str, *values: Array) -> None:
        """Make every call raise `error(message.format(*values))` unless traced `ok` is true."""
        raise NotImplementedError

    def verify(self, ok: Array, error: type[BurngenError], message: str, *values: Array) -> None:
        """Compile one of the checks that `check` asks for."""
        raise NotImplementedError

    def checks_ahead(self, values: Array, check: Callable[[Array], None]) -> bool:
        """Whether `values` is an argument, on which each call will run `check` before it starts."""
        return False


class _Active(threading.local):
    trace: Trace | None = None


_active = settings(_Active())


def current() -> Trace | None:
    """The trace that this thread is in."""
    return _active.trace


def activate(trace: Trace | None) -> AbstractContextManager[None]:
    """Make `trace` the current one, within a `with` block."""
    return override(_active, trace=trace)


def outside_trace() -> AbstractContextManager[object]:
    """Compute eagerly within a `with` block, even during a trace."""
    if trace_level() is None:
        return activate(None)
    both = ExitStack()
    both.enter_context(load_jax().eager_context())
    both.enter_context(activate(None))
    return both


def literal(text: str) -> str:
    """`text` as a part of a check's message, in which braces would stand for values."""
    return text.replace("{", "{{").replace("}", "}}")


def require(
    ok: Array, message: str, *values: Array, error: type[BurngenError] = IndexingError
) -> None:
    """Raise `error(message.format(*values))` unless all of `ok` is true.

    On traced values `bg.jit` compiles the check in, unless it has `check=False`.
    """
    if not is_tracer(ok):
        if not np.asarray(ok).all():
            raise error(message.format(*values))
    elif (trace := _active.trace) is not None and trace.check:
        trace.verify(ok.all(), error, message, *map(backend_of(ok).xp.asarray, values))


def require_range(
    values: Array, low: int, high: int, message: str, *, error: type[BurngenError] = IndexingError
) -> None:
    """Require `low <= values < high`. The `{}` in `message` shows a value that is outside."""
    if values.size == 0:
        return
    if not is_tracer(values):
        # On the host, because even a concrete JAX array gives tracers during a trace.
        host = backend_of(values).to_numpy(values)
        for extreme in (host.item(),) if host.size == 1 else (host.min().item(), host.max().item()):
            if not low <= extreme < high:
                raise error(message.format(extreme))
    elif (trace := _active.trace) is not None and trace.check:
        check = functools.partial(require_range, low=low, high=high, message=message, error=error)
        if trace.checks_ahead(values, check):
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
        require(starts_well & ends_well, message, shown, error=error)


def insist_range(position: Array, low: int, high: int, message: str) -> None:
    """As `require_range` for integers, but `bg.jit` checks it even with `check=False`.

    This is for a position that grows by itself, which XLA would in the end clamp in silence.
    """
    trace = _active.trace
    if trace is None or not is_tracer(position) or trace.level != trace_level():
        require_range(position, low, high, message)
    elif position.size:
        position = position.astype(np.int32)
        if position.ndim:
            position = position.ravel()[((position >= low) & (position < high)).argmin()]
        trace.insist((position >= low) & (position < high), IndexingError, message, position)
