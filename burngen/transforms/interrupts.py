"""Calls whose result is not lost when a signal, such as Ctrl-C, arrives just as they return.

Python runs a waiting signal's handler after certain instructions. If the handler raises, a result
that has not been stored yet is dropped, although the step that computed it has happened.
"""

from __future__ import annotations

import collections
import functools
import itertools
import signal
import threading
from collections.abc import Callable
from typing import Any


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function(*args, **kwargs)`, with no signal handled between its return and this one's."""
    # Python handles signals after a call with `*args`, but not after it has looked up an item. A
    # defaultdict calls its factory for a missing key, which turns the call into such a look-up.
    results: dict[None, Any] = collections.defaultdict(functools.partial(function, *args, **kwargs))
    return results[None]


def call_into(results: list[Any], function: Callable[..., Any], *args: Any) -> None:
    """Append `function(*args)` to `results`. Ctrl-C takes effect only once that is done."""
    handler, held = signal.getsignal(signal.SIGINT), []
    # `extend` makes the call and stores the result without going back to Python, so no handler runs
    # in between. That also covers other signals, such as a job scheduler's.
    calls = itertools.starmap(function, [args])
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        results.extend(calls)
        return
    # Python code inside `function` could still be interrupted, so Ctrl-C is held back meanwhile.
    try:
        signal.signal(signal.SIGINT, lambda *arrival: held.append(arrival))
        results.extend(calls)
        signal.signal(signal.SIGINT, handler)
    except BaseException:  # Unlike `finally`, this also covers an interrupt in the line above.
        signal.signal(signal.SIGINT, handler)
        raise
    if held:
        handler(*held[0])
