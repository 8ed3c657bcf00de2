"""Diverting calls of burngen's own functions, on one thread, for as long as a capture runs.

Models hold these functions under any name, even in fields, so patching a module would miss them.
A hook in each would slow every operation for ever. So each function borrows other code for the
time, which sends this thread to a handler and all other threads to the function's own code.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

from burngen.backend.threads import Lock

Handler = Callable[..., Any]
"""Called with the function as it was, and then with the caller's arguments."""
DETOUR = "<burngen export>"
"""The file name of the borrowed code."""


class _Thread(threading.local):
    handlers: Mapping[Any, Handler] = {}


_thread = _Thread()
_one_at_a_time = Lock()


@contextmanager
def diverting(handlers: Mapping[Any, Handler]) -> Iterator[None]:
    """Send this thread's calls of each function to its handler, within a `with` block."""
    with _one_at_a_time():
        codes, previous = {function: function.__code__ for function in handlers}, _thread.handlers
        try:
            for function in handlers.keys() - previous.keys():
                function.__code__ = _detour(function)
            _thread.handlers = handlers
            yield
        finally:
            _thread.handlers = previous
            for function, code in codes.items():
                function.__code__ = code


def _detour(function: FunctionType) -> CodeType:
    code = function.__code__
    original = FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__ = function.__kwdefaults__

    def dispatch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        handler = _thread.handlers.get(function)
        return original(*args, **kwargs) if handler is None else handler(original, *args, **kwargs)

    # The code runs with the function's own globals, so `dispatch` has to travel as a constant.
    blank = _blank(len(code.co_freevars))
    constants = tuple(dispatch if each == "dispatch" else each for each in blank.co_consts)
    return blank.replace(co_consts=constants, co_name=code.co_name)


@functools.cache
def _blank(cells: int) -> CodeType:
    """Code that passes its arguments on. It must name as many cells as the function has."""
    names = "".join(f"cell{number}, " for number in range(cells))
    source = (
        f"def outer({names}):\n"
        f"    def detour(*args, **kwargs):\n"
        f"        cells = [{names}]\n"
        f"        call = 'dispatch'\n"
        f"        return call(args, kwargs)\n"
        f"    return detour\n"
    )
    made: dict[str, Any] = {}
    exec(compile(source, DETOUR, "exec"), made)
    code: CodeType = made["outer"](*[None] * cells).__code__
    return code
