"""`bg.capture`: what each sub-module returned.

While a capture is open, `forward` is wrapped on the model's classes. That also sees a direct call
of `layer.forward(x)`, leaves the modules themselves as they are, and costs nothing at other times.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from burngen.backend import trace_level
from burngen.backend.threads import Lock
from burngen.base import Module
from burngen.core import tree
from burngen.core.schema import is_module, schema_of
from burngen.errors import ArgumentError, TraceError


@dataclass(eq=False)
class _Capture:
    outputs: dict[int, list[Any] | None]
    """By the `id` of each module of the model. It is None where no glob matches."""
    level: object
    has_run: bool = False

    def add(self, module: object, output: Any) -> None:
        self.has_run |= id(module) in self.outputs
        if (outputs := self.outputs.get(id(module))) is not None:
            if trace_level() != self.level:
                raise TraceError(
                    f"bg.capture: {type(module).__name__} runs under a JAX transform or in a "
                    "compiled bg.scan, whose values cannot leave it. Open the capture inside that "
                    "function, and return them."
                )
            outputs.append(output)


class _Open(threading.local):
    captures: tuple[_Capture, ...] = ()


_open, _lock = _Open(), Lock()
_users: Counter[type] = Counter()
_own_methods: dict[type, Any] = {}


@contextmanager
def capture(model: Any, glob: str | Iterable[str] = "*") -> Iterator[dict[str, list[Any]]]:
    """Within a `with` block, list by path what each matching module returns in this thread.

    The values are on the tape. Compiled functions that are called in the block run uncompiled.

    Args:
        model: The very module that you will call. `valid()` and an optimizer's step give others.
        glob: One or several. A match takes its subtree, and the root's path is "".
    """
    tree.check_is_module(model, "bg.capture")
    named = [(path, x) for path, x, _ in tree.walk(model) if is_module(x) and _entry(type(x))]
    chosen = tree.select([(path, (path, x)) for path, x in named], glob, "bg.capture")
    lists: dict[int, list[Any]] = {id(module): [] for _, module in chosen}
    with recording([module for _, module in named], lists) as record:
        yield {path: lists[id(module)] for path, module in chosen}
    if not record.has_run:
        raise ArgumentError(
            f"bg.capture: no part of this {type(model).__name__} ran in the block. Methods such as "
            "valid() give another module, so call them first and capture the result."
        )


@contextmanager
def recording(modules: list[Any], lists: dict[int, list[Any]]) -> Iterator[_Capture]:
    """Append each output of one of `modules` to the list that its `id` has, if it has one."""
    record = _Capture({id(module): lists.get(id(module)) for module in modules}, trace_level())
    with ExitStack() as stack:
        for cls in set(map(type, modules)):
            if name := _entry(cls):
                stack.enter_context(_wrapped(cls, name))
        if "jax" in sys.modules and record.level is None:
            stack.enter_context(
                sys.modules["jax"].disable_jit()
            )  # A cached program runs no Python.
        _open.captures += (record,)
        try:
            yield record
        finally:
            _open.captures = tuple(one for one in _open.captures if one is not record)


def _entry(cls: type) -> str | None:
    """The method that gives a module's output. A bidirectional layer has a field `forward`."""
    if hasattr(cls, "forward") and "forward" not in schema_of(cls).by_name:
        return "forward"
    is_own = inspect.getattr_static(cls, "__call__") is not Module.__call__
    return "__call__" if is_own or "forward" in schema_of(cls).by_name else None


@contextmanager
def _wrapped(cls: type, name: str) -> Iterator[None]:
    with _lock():
        if not _users[cls]:
            _own_methods[cls] = vars(cls).get(name)
            setattr(cls, name, _reporting(cls, inspect.getattr_static(cls, name)))
        _users[cls] += 1
    try:
        yield
    finally:
        with _lock():
            _users[cls] -= 1
            if not _users[cls]:
                del _users[cls]
                own = _own_methods.pop(cls)
                delattr(cls, name) if own is None else setattr(cls, name, own)


def _reporting(cls: type, method: Any) -> Any:
    @functools.wraps(method, updated=())
    def report(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        bound = method.__get__(self, type(self)) if hasattr(method, "__get__") else method
        output = bound(*args, **kwargs)
        if type(self) is cls:  # Or else a subclass has called this through `super()`.
            for record in _open.captures:
                record.add(self, output)
        return output

    return report
