"""Noticing that JAX builds a result from a treedef that knows nothing of this call's gradients.

A treedef says which tensors were on the tape, so that `backward()` raises where it would lose a
gradient. That cannot take part in comparisons, or a carry could not join the tape in a `scan`. So
JAX may reuse a trace of untracked tensors for tracked ones, or keep the untracked branch of a
`cond`. It compares the two treedefs first, and that marks the call which is under way.
"""

from __future__ import annotations

import sys
import threading
from types import FrameType

from burngen.backend import trace_level

_INSIDE = ("jax._src", "burngen.transforms")


class _Mark(threading.local):
    call: tuple[object, ...] | None = None
    is_spent = False


_mark = _Mark()


def mark_call() -> None:
    """The present call of JAX takes a tracked tensor for one that was not."""
    _mark.call, _mark.is_spent = _present_call(), False


def before_input() -> None:
    """A value is being flattened. After a result, that starts another call."""
    if _mark.call is not None and (_mark.is_spent or _mark.call != _present_call()):
        _mark.call = None


def is_marked_result() -> bool:
    """Whether the value that is being unflattened is a result of a marked call."""
    if _mark.call is None or _mark.call != _present_call():
        return False
    _mark.is_spent = True
    return True


def _present_call() -> tuple[object, ...]:
    """The place from which JAX was called."""
    frame: FrameType = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__package__")).startswith(_INSIDE):
        frame = frame.f_back
    return id(frame), frame.f_code, frame.f_lasti, trace_level()
