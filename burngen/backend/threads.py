"""Locks that survive a fork, and settings of a thread that survive an interrupt."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_forks: list[None] = []
"""An item for each fork that led to this process."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forks.append(None))


class Lock(dict[int, Any]):
    """A reentrant lock, used as `with lock():`, of which a forked child gets a fresh one.

    The child has only the thread that forked, so what another thread held would stay held.
    """

    def __call__(self) -> AbstractContextManager[bool]:
        # The real lock is handed out because Ctrl-C cannot interrupt its `__exit__`, which is C.
        return self.get(len(_forks)) or self.setdefault(len(_forks), threading.RLock())  # type: ignore[no-any-return]


_settings: list[threading.local] = []
L = TypeVar("L", bound=threading.local)


def settings(local: L) -> L:
    """Have `restores_settings` look after the attributes of `local`."""
    _settings.append(local)
    return local


def restores_settings(function: Callable[P, R]) -> Callable[P, R]:
    """If `function` raises, put back this thread's settings, such as `no_grad`.

    A `with` block is not enough: Ctrl-C can arrive just as its `__exit__` starts.
    """

    @functools.wraps(function)
    def restoring(*args: P.args, **kwargs: P.kwargs) -> R:
        before = [(own, own.copy()) for own in map(vars, _settings)]
        try:
            return function(*args, **kwargs)
        except BaseException:
            for own, saved in before:
                own.clear()
                own.update(saved)
            raise

    return restoring


class override:
    """Give attributes of `local` other values within a `with` block.

    It is no generator, since an interrupted one would put back stale values when it is collected.
    """

    def __init__(self, local: threading.local, **values: object) -> None:
        self._local, self._values = local, values

    def __enter__(self) -> None:
        self._before = {name: getattr(self._local, name) for name in self._values}
        vars(self._local).update(self._values)

    def __exit__(self, *exception: object) -> None:
        vars(self._local).update(self._before)
