"""Locks that survive a fork."""

from __future__ import annotations

import os
import threading
from contextlib import AbstractContextManager
from typing import Any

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
