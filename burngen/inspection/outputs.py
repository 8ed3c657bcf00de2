"""`bg.capture`: what each sub-module returned."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from burngen.backend import trace_level
from burngen.core import calls, tree
from burngen.core.schema import is_module
from burngen.errors import ArgumentError, TraceError


class _Capture:
    """A listener that appends each module's outputs to its list in `lists`, by its `id`."""

    def __init__(self, modules: list[Any], lists: dict[int, list[Any]]) -> None:
        self._lists = {id(module): lists.get(id(module)) for module in modules}
        self._level, self.has_run = trace_level(), False

    def __call__(self, module: Any, name: str, method: calls.Method) -> calls.Method:
        if id(module) not in self._lists or name != calls.entry_of(type(module)):
            return method
        return functools.partial(self._run, module, method)

    def _run(self, module: Any, method: calls.Method, /, *args: Any, **kwargs: Any) -> Any:
        output, self.has_run = method(*args, **kwargs), True
        if (outputs := self._lists[id(module)]) is not None:
            if trace_level() != self._level:
                raise TraceError(
                    f"bg.capture: {type(module).__name__} runs under a JAX transform or in a "
                    "compiled bg.scan, whose values cannot leave it. Open the capture inside that "
                    "function, and return them."
                )
            outputs.append(output)
        return output


@contextmanager
def capture(model: Any, glob: str | Iterable[str] = "*") -> Iterator[dict[str, list[Any]]]:
    """Within a `with` block, list by path what each matching module returns in this thread.

    The values are on the tape. Compiled functions that are called in the block run uncompiled.

    Args:
        model: The very module that you will call. `valid()` and an optimizer's step give others.
        glob: One or several. A match takes its subtree, and the root's path is "".
    """
    tree.check_is_module(model, "bg.capture")
    modules = ((path, x) for path, x, _ in tree.walk(model) if is_module(x))
    named = [(path, x) for path, x in modules if calls.entry_of(type(x))]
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
    record = _Capture(modules, lists)
    # A cached program runs no Python.
    may_compile = "jax" in sys.modules and trace_level() is None
    uncompiled = sys.modules["jax"].disable_jit() if may_compile else nullcontext()
    with uncompiled, calls.listening(record, modules):
        yield record
