"""Keeping the result of a call that must not be lost, whenever a signal arrives."""

from __future__ import annotations

import collections
import functools
import itertools
import signal
import threading
from collections.abc import Callable
from typing import Any


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, with no signal handled between its return and this one's.

    After a call with `*args`, Python handles the signals that are waiting. After a look-up it does
    not, so the call is made by a look-up.
    """
    results: dict[None, Any] = collections.defaultdict(functools.partial(function, *args, **kwargs))
    return results[None]


def call_into(results: list[Any], function: Callable[..., Any], *args: Any) -> None:
    """Append `function(*args)` to `results`. Ctrl-C takes effect only once that is done."""
    handler, held = signal.getsignal(signal.SIGINT), []
    # Python runs handlers as a C function returns, before it can store the result. Here C does the
    # storing, which also guards against other signals, such as a job scheduler's.
    calls = itertools.starmap(function, [args])
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        results.extend(calls)
        return
    try:
        signal.signal(signal.SIGINT, lambda *arrival: held.append(arrival))
        results.extend(calls)
        signal.signal(signal.SIGINT, handler)
    except BaseException:  # Unlike `finally`, this also covers an interrupt in the line above.
        signal.signal(signal.SIGINT, handler)
        raise
    if held:
        handler(*held[0])
