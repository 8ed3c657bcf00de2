"""What lower layers need to know of `bg.jit` while it traces, and checks on traced values."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from burngen.backend.protocol import Array
from burngen.backend.registry import backend_of, is_tracer, load_jax
from burngen.errors import BurngenError, IndexingError


class Trace:
    """One tracing of a function by `bg.jit`, which subclasses this."""

    level: object | None = None
    """`trace_level()` at the top of the function."""
    check: bool = False
    """Whether checks on values are compiled into the program."""

    def next_ticket(self) -> Array:
        """The traced `uint32[3]` ticket of the next random draw."""
        raise NotImplementedError

    def insist(self, ok: Array, error: type[BurngenError], message: str, *values: Array) -> None:
        """Make every call raise `error(message.format(*values))` unless traced `ok` is true."""
        raise NotImplementedError


class _Active(threading.local):
    trace: Trace | None = None


_active = _Active()


def current() -> Trace | None:
    """The trace that this thread is in."""
    return _active.trace


@contextmanager
def activate(trace: Trace | None) -> Iterator[None]:
    """Make `trace` the current one, within a `with` block."""
    previous, _active.trace = _active.trace, trace
    try:
        yield
    finally:
        _active.trace = previous


@contextmanager
def outside_trace() -> Iterator[None]:
    """Compute eagerly within a `with` block, even during a trace."""
    eager = nullcontext() if sys.modules.get("jax") is None else load_jax().eager_context()
    with eager, activate(None):
        yield


def _compiles_checks() -> bool:
    return _active.trace is not None and _active.trace.check


def require(
    ok: Array, message: str, *values: Array, error: type[BurngenError] = IndexingError
) -> None:
    """Raise `error(message.format(*values))` unless all of `ok` is true.

    On traced values the check is compiled in under `bg.jit(check=True)`, and skipped otherwise.
    """
    if not is_tracer(ok):
        if not np.asarray(ok).all():
            raise error(message.format(*values))
    elif _compiles_checks():
        from jax.experimental import checkify

        xp = backend_of(ok).xp
        checkify.check(ok.all(), message, *map(xp.asarray, values))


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
    elif _compiles_checks():
        if values.dtype.kind in "iu":
            limits = np.iinfo(values.dtype)
            first, last = max(low, limits.min), min(high - 1, limits.max)
            ok = (values >= values.dtype.type(first)) & (
                values <= np.asarray(last).astype(values.dtype)
            )
            ok &= first <= last
        else:
            ok = (values >= float(low)) & (values < float(high))
        require(ok, message, values.ravel()[ok.argmin()])


def insist_range(position: Array, low: int, high: int, message: str) -> None:
    """As `require_range` for one integer, but `bg.jit` checks it even without `check=True`.

    This is for a position that grows by itself, which XLA would in the end clamp in silence.
    """
    trace = _active.trace
    if trace is None or not is_tracer(position) or trace.level != load_jax().trace_level():
        require_range(position, low, high, message)
    else:
        position = position.astype(np.int32)
        trace.insist((position >= low) & (position < high), IndexingError, message, position)
