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


@contextmanager
def capture(model: Any, glob: str | Iterable[str] = "*") -> Iterator[dict[str, list[Any]]]:
    """Within a `with` block, list by path what each matching module returns in this thread.

    The values are on the tape. Compiled functions that are called in the block run uncompiled.

    A block in which nothing of the model ran is an error.

    Args:
        model: The very module that you will call. `valid()` and an optimizer's step give others.
        glob: One or several. A match takes its subtree, and the root's path is "".
    """
    tree.check_is_module(model, "bg.capture")
    modules = ((path, x) for path, x, _ in tree.walk(model) if is_module(x))
    named = [(path, x) for path, x in modules if calls.entry_of(type(x))]
    chosen = tree.select([(path, (path, x)) for path, x in named], glob, "bg.capture")
    lists: dict[int, list[Any]] = {id(module): [] for _, module in chosen}
    with recording([module for _, module in named], lists) as ran:
        yield {path: lists[id(module)] for path, module in chosen}
    if not ran:
        raise ArgumentError(
            f"bg.capture: no part of this {type(model).__name__} ran in the block. Methods such as "
            "valid() give another module, so call them first and capture the result."
        )


@contextmanager
def recording(modules: list[Any], lists: dict[int, list[Any]]) -> Iterator[set[int]]:
    """Append each output of one of `modules` to the list that its `id` has, if it has one.

    It gives the set in which it collects the `id` of each one that runs.
    """
    watched, ran, level = set(map(id, modules)), set[int](), trace_level()

    def listener(module: Any, name: str, method: calls.Method) -> calls.Method:
        is_watched = id(module) in watched and name == calls.entry_of(type(module))
        return functools.partial(run, module, method) if is_watched else method

    def run(module: Any, method: calls.Method, /, *args: Any, **kwargs: Any) -> Any:
        output = method(*args, **kwargs)
        ran.add(id(module))
        if id(module) in lists:
            if trace_level() != level:
                raise TraceError(
                    f"bg.capture: {type(module).__name__} runs under a JAX transform or in a "
                    "compiled bg.scan, whose values cannot leave it. Open the capture inside that "
                    "function, and return them."
                )
            lists[id(module)].append(output)
        return output

    # A cached program runs no Python.
    may_compile = "jax" in sys.modules and level is None
    uncompiled = sys.modules["jax"].disable_jit() if may_compile else nullcontext()
    with uncompiled, calls.listening(listener, modules):
        yield ran
