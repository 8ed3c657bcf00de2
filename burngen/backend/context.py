"""The context of a thread: its modes, its source of random draws, and the trace that it is in.

All of it is on the one object `context`. `override` changes it within a `with` block, and
`restores_context` puts it back after Ctrl-C. `all_or_nothing` also takes back changes to modules,
optimizers and gradients.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from burngen.errors import BurngenError

P = ParamSpec("P")
R = TypeVar("R")


class Check(NamedTuple):
    """A check on traced values. A call that fails it raises `error(message.format(*values))`."""

    error: type[BurngenError]
    message: str
    always: bool
    """Whether `bg.jit` makes it even with `check=False`."""


class Trace:
    """One tracing of a function by `bg.jit` or `bg.scan`, which subclass this.

    Modules, optimizers and operations report to it, so that no read goes stale, no change is lost
    and no check is skipped.
    """

    name: str
    """How messages name the function."""
    level: object | None = None
    """`trace_level()` at the top of the function."""
    check: bool = False
    """Whether checks on values are compiled into the program."""
    differentiates: bool = False
    """Whether the function has called `backward`."""

    def read(self, owner: Any) -> None:
        """The function uses this module, Param, state or optimizer."""
        raise NotImplementedError

    def changing(self, owner: Any, what: str, undo: Callable[[Any], None]) -> None:
        """The function is about to change `owner`, and `undo(owner)` takes that back."""
        raise NotImplementedError

    def new_id(self, id: Any) -> None:
        """The function drew this id, so every call must draw another."""
        raise NotImplementedError

    def next_ticket(self) -> Any:
        """The traced `uint32[3]` ticket of the next random draw."""
        raise NotImplementedError

    def require(self, check: Check, *arrays: Any) -> None:
        """Compile a check. The arrays are whether it passes, and the values that it shows."""
        raise NotImplementedError

    def checks_ahead(self, values: Any, check: Callable[[Any], None]) -> bool:
        """Whether `values` is an argument, on which each call will run `check` before it starts."""
        return False


class Context(threading.local):
    """Each thread starts with these values. One of type `Any` belongs to a layer further up."""

    device: Any = None
    """The device that `use_backend` chose."""
    paused: int = 0
    """How many `no_grad` blocks the thread is in."""
    keeps_all: bool = False
    """Whether it is in `remat`, which needs even the inputs that no gradient rule reads."""
    require_grad_calls: int = 0
    """How often it has called `set_require_grad`, by which `map` sees that a mapper did."""
    autocasts: tuple[np.dtype[Any] | None, ...] = ()
    """The dtypes of the `autocast` blocks that it is in, the innermost last."""
    jax_autocasts: tuple[Any, ...] = ()
    """For each of those blocks, the context manager that tells JAX of it."""
    keys: Any = None
    """The stream of JAX keys that `use_key` opened."""
    private_draws: tuple[int, int] | None = None
    """A seed and a counter that the thread draws from in place of the shared ones."""
    private_level: object | None = None
    """The `trace_level()` at which it began to."""
    step_condition: Any = None
    """A boolean tensor without which an optimizer's step changes nothing."""
    group_decay: tuple[object, float] | None = None
    """An optimizer with a dict of decays, and the number for the parameters that it is updating."""
    undo: list[Callable[[], object]] | None = None
    """Within `all_or_nothing`, the functions that take back the changes so far."""
    trace: Trace | None = None
    """The trace of `bg.jit` or `bg.scan` that it is in."""
    listeners: tuple[Any, ...] = ()
    """Those who see each call of a module: `bg.capture`, `bg.summary` and an export."""
    loaded: Any = None
    """Within `load_record`, which has no argument for it, the replacement of each part so far."""
    quantizing: Any = None
    """What `quantize_weights` has read from the module for its `Quantizer`."""
    recording: Any = None
    """The recording of the export that it is in."""
    watcher: Any = None
    """Who hears of traced numbers while an export builds a model from its config."""

    def __init__(self) -> None:
        self.thread = object()
        """A key for the thread. Its ident would not do: the system reuses a finished thread's."""

    def __reduce__(self) -> str:
        return "context"  # cloudpickle sends a generated method with the globals that it reads.


context = Context()


class override:
    """Give attributes of `context` other values within a `with` block.

    It is no generator, since an interrupted one would put back stale values when it is collected.
    """

    def __init__(self, **values: object) -> None:
        self._values = values

    def __enter__(self) -> None:
        self._before = {name: getattr(context, name) for name in self._values}
        vars(context).update(self._values)

    def __exit__(self, *exception: object) -> None:
        vars(context).update(self._before)


def restores_context(function: Callable[P, R]) -> Callable[P, R]:
    """If `function` raises, put back this thread's context.

    A `with` block is not enough: Ctrl-C can arrive just as its `__exit__` starts.
    """

    @functools.wraps(function)
    def restoring(*args: P.args, **kwargs: P.kwargs) -> R:
        own = vars(context)
        before = own.copy()
        try:
            return function(*args, **kwargs)
        except BaseException:
            own.clear()
            own.update(before)
            raise

    return restoring


def all_or_nothing(function: Callable[[], R]) -> R:
    """`function()`. If that raises, put back the context and each change that it made in place.

    Whatever changes an object in place first adds the inverse to `context.undo`, if that is a list.
    Write `return all_or_nothing(...)`: an interrupt in any later line would lose the result.
    """
    outer = context.undo
    undo, own = [] if outer is None else outer, vars(context)
    start, before = len(undo), own.copy()
    try:
        context.undo = undo
        result = function()
        context.undo = outer
        return result
    except BaseException:
        own.clear()
        own.update(before)
        while len(undo) > start:
            undo.pop()()
        raise


def on_failure(undo: Callable[..., object], *args: object) -> None:
    """Have the enclosing `all_or_nothing`, if there is one, call `undo(*args)` when it fails."""
    if (functions := context.undo) is not None:
        functions.append(functools.partial(undo, *args))
