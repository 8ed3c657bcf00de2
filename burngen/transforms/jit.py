"""`bg.jit`: choosing between a plain call and a cached program."""

from __future__ import annotations

import functools
import sys
import warnings
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from burngen.backend import default_device, trace_level
from burngen.backend.threads import Lock
from burngen.core.schema import is_module
from burngen.errors import ArgumentError, BurngenWarning
from burngen.transforms import interrupts
from burngen.transforms.flat import address
from burngen.transforms.search import first_backend

if TYPE_CHECKING:
    from burngen.transforms.call import JitCall
    from burngen.transforms.program import Program
    from burngen.transforms.route import Routes
    from burngen.transforms.shortcut import Shortcut

P = ParamSpec("P")
R = TypeVar("R")

CACHE_SIZE = 32
WARN_AT = 8
SHORTCUT_AT = 8
"""How often the same modules come in a row before they get a shortcut, which takes time to make."""


@overload
def jit(fn: Callable[P, R], /, *, check: bool = True, donate: bool = False) -> Callable[P, R]: ...
@overload
def jit(
    *, check: bool = True, donate: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def jit(fn: Any = None, /, *, check: bool = True, donate: bool = False) -> Any:
    """Compile `fn` to one XLA program on JAX. On NumPy it stays a plain call.

    Changes to the running state and tensor fields of the arguments, to their optimizers and to the
    random state are written back. Tensors, arrays and learning rates are traced; other values are
    static, and compared by type and value. A module or optimizer that `fn` closes over may be read
    but must never change. Each call compares all else that `fn` can reach, and traces again if any
    of it has changed. If `fn` reaches what cannot be seen into, such as a clock or a library not
    known to be pure, every call traces again, with one warning.

    - An argument that holds a module or a tensor must be a module, list, tuple, dict or dataclass.
      An optimizer arrives as a copy, so step it through its argument.
    - A NumPy argument is narrowed to 32 bits, except in JAX's x64 mode. You may slice and scale it,
      add floats of up to 1,024, and compute with integers that stay in range. Arithmetic that 32
      bits could get wrong raises. Its indices are checked.
    - Filling a `functools.cache` with a tensor raises. So does `backward()` through an argument
      that was computed outside from another, or through a field that an earlier call assigned.
    - Returning a new mutable object of another class, such as a set, traces on every call. On a
      Python newer than 3.15, each closed-over value is compared whole.
    - Of two modules with the same ids, a result replaces the one that was stepped, or else the one
      that trains as the result does. In doubt neither is donated, so make a teacher `valid()`.
    - Nothing is donated if a check lies inside a transform of JAX's, or indexes a NumPy argument.

    Args:
        fn: The function. Left out, `jit(...)` is a decorator.
        check: An index, label, division or cast that raises eagerly raises here too, and the
            arguments stay as they were. Unless the checked values are arguments, the call waits
            for its result. With False, an index is clamped and a label gives a nan loss.
        donate: Let the program reuse the memory of the parameters that it replaces, and of the
            optimizers' state. The old model, and every twin and record that shares its arrays,
            can no longer be used.
    """
    if fn is None:
        return functools.partial(jit, check=check, donate=donate)
    if not callable(fn):
        raise ArgumentError(f"bg.jit takes a function, got {type(fn).__name__}.")
    cache = _Cache(fn, check, donate)

    @functools.wraps(fn, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        # Inside another trace the function simply becomes a part of it.
        if trace_level() is None:
            if (shortcut := cache.shortcut) and (results := shortcut.call(args, kwargs)):
                return results[0]
            if cache.is_for_jax(args, kwargs):
                return cache.call(args, kwargs)
        return interrupts.call(fn, args, kwargs)

    return compiled


class _Cache:
    """The programs of one function, the least recently used first."""

    def __init__(self, function: Callable[..., Any], check: bool, donate: bool) -> None:
        self._function, self._check, self._donate = function, check, donate
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._programs: OrderedDict[Hashable, Program] = OrderedDict()
        self._latest: tuple[Hashable, Program | None] = None, None
        self._routes: Routes = {}
        self.shortcut: Shortcut | None = None
        self._served: list[int] = []
        """The addresses of the last call's program and modules."""
        self._streak = 0
        self._closure_backends = weakref.WeakKeyDictionary[Any, str | None]()
        """By program, the backend of the closure for as long as that program's watch stands."""
        self._lock = Lock()
        self._traces = 0
        self._last: dict[str, Hashable] = {}
        self._causes: Counter[str] = Counter()
        self._has_warned = False

    def is_for_jax(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """The first tensor decides, of the arguments or else of the closure; else the default."""
        found = first_backend([*args, *kwargs.values()])
        if found is None and "jax" in sys.modules:
            found = self._closure_backend()
        is_jax = (found or default_device().backend) == "jax"
        return is_jax and not sys.modules["jax"].config.jax_disable_jit

    def _closure_backend(self) -> str | None:
        """Listing all that the function can reach is slow, so the last answer serves if it can."""
        program = self._latest[1]
        stands = program is not None and program.watch.stands()
        if stands and program in self._closure_backends:
            return self._closure_backends[program]
        from burngen.transforms.watch.reach import Reach

        reach = Reach(self._function, self._name)
        found = first_backend([value for _, value in reach.holders.values()])
        if stands:
            self._closure_backends[program] = found
        return found

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from burngen.transforms.call import JitCall

        call = JitCall(self._function, self._name, args, kwargs, self._routes)
        program = self._find(call.key(exact=False))
        if call.flat.carried and (program is None or program.is_exact):
            program = self._find(call.key(exact=True))
        if program is None or (packs := program.gather(call)) is None:
            program = self._trace(call, program)
            packs = program.packs(call)
        elif program.only_computes:
            self._consider_shortcut(call, program)
        return program.run(call, packs)

    def _consider_shortcut(self, call: JitCall, program: Program) -> None:
        served = [address(program), *map(address, filter(is_module, call.values))]
        self._streak = self._streak + 1 if served == self._served else 1
        self._served = served
        # A call that takes the shortcut is not counted. One that keeps missing is made ever rarer.
        if self._streak >= SHORTCUT_AT and self._streak.bit_count() == 1:
            from burngen.transforms.shortcut import Shortcut

            if Shortcut.serves(call):
                shortcut = Shortcut(call, program, self._drop_shortcut)
                # It would never see a change that another thread made while it was being built.
                self.shortcut = shortcut if call.stands() else None

    def _drop_shortcut(self, _: object) -> None:
        self.shortcut = None

    def _find(self, key: Hashable) -> Program | None:
        # Comparing with the last key is much quicker than hashing this one, above all where the two
        # hold the same objects, as the shardings of one program's results are.
        latest, program = self._latest
        if latest != key:
            with self._lock():
                if (program := self._programs.get(key)) is not None:
                    self._programs.move_to_end(key)
        self._latest = key, program
        return program

    def _trace(self, call: JitCall, previous: Program | None) -> Program:
        """Trace anew, perhaps because the `previous` program for this call may be stale."""
        from burngen.transforms.program import Program

        call.check()
        loose, exact, parts = call.key(exact=False), call.key(exact=True), call.by_argument()
        program = Program(call, previous, check=self._check, donate=self._donate)
        with self._lock():
            # The loose key stays with an exact program that has it, for the calls that it serves.
            holder = self._programs.get(loose, program)
            key = exact if program.is_exact or holder.is_exact else loose
            self._programs[key], self.shortcut = program, None
            self._latest = key, program
            if len(self._programs) > CACHE_SIZE:
                self._programs.popitem(last=False)
            self._causes.update(k for k, part in parts.items() if self._last.get(k, part) != part)
            self._last, self._traces = parts, self._traces + 1
        if not self._has_warned and (program.repeats or self._traces >= WARN_AT):
            cost = program.repeats or self._cause(previous.watch.cause if previous else None)
            warnings.warn(f"bg.jit({self._name}) {cost}", BurngenWarning, stacklevel=4)
            self._has_warned = True
        return program

    def _cause(self, changed: str | None) -> str:
        """Why the function is traced so often, given the closed-over value that last `changed`."""
        what = f"`{changed}`, which it closes over," if changed else "a value that it closes over"
        cause = f"{what} keeps changing. Pass what the function needs of it as an argument"
        for name, _ in self._causes.most_common(1):
            cause = (
                f"the argument `{name}` keeps changing in shape, dtype, structure or constant "
                "value. Pass a changing number as a Tensor, and pad batches to a few shapes"
            )
        return f"has been traced {self._traces} times: {cause}."
