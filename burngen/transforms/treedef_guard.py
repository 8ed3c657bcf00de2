"""Giving a value that JAX rebuilds the right ids, and the right standing on the tape.

A treedef holds a module's ids, and says which tensors were on the tape, so that `backward()` raises
where it would lose a gradient. Treedefs must be equal even where these two differ. Otherwise
modules could not be stacked, and a carry could not join the tape in a `scan`.

So JAX may rebuild a result from the wrong treedef: that of an earlier call whose trace it reuses,
or that of the untracked branch of a `cond`. But it always compares the two treedefs first. A
`JaxCall` notes how they differed, and the result is corrected by that.

JAX does not say where one of its calls starts or ends. This file tells by reading the stack.
"""

from __future__ import annotations

import re
import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from burngen.backend import trace_level
from burngen.core import ParamId
from burngen.errors import TraceError

Ids: TypeAlias = tuple[ParamId, ...]

PLAIN, GRADIENT, TRACKED = range(3)
"""How a tensor stands to the tape. `backward` refuses the last two once JAX has rebuilt them."""

_INSIDE = ("jax._src", "burngen.backend.context", "burngen.transforms", "functools")
_TREES = ("jax._src.tree", "jax._src.flattree", "burngen.transforms")
# These functions of JAX give a derivative the treedef of the argument that it belongs to.
_DIFFERENTIATES = re.compile("_vjp.*(bwd|pullback)|_?jac(fwd|rev)|_unravel_array|.*transposed_fun")


class Origin(NamedTuple):
    """The call that made a treedef, the trace that its value is from, and the ids it had there."""

    call: JaxCall
    trace: object
    ids: Ids


class JaxCall:
    """One call of JAX, from the first value that it takes apart to the results that it builds."""

    __slots__ = ("arguments", "earlier", "hidden", "level", "outer", "results", "site", "taken")

    def __init__(
        self, site: tuple[object, ...], level: object, outer: JaxCall | None = None
    ) -> None:
        self.site, self.level = site, level
        self.outer = outer
        """The same call as it was before JAX entered the trace of `level`."""
        self.taken = PLAIN
        """The highest standing among the tensors that it has taken apart."""
        self.hidden = PLAIN
        """The highest standing that JAX has treated as equal to a lower one, and so may drop."""
        self.arguments: list[tuple[object, Ids, Ids]] = []
        """Each trace that may serve an argument, the ids it was made with, and the real ones."""
        self.results: dict[Ids, tuple[object, Ids]] = {}
        """By the real ids of each value that it has built, its trace and the ids it had there."""
        self.earlier: dict[Ids, tuple[object, Ids]] = {}
        """The `results` of the call before it."""

    def looks_up(self, one: Origin, two: Origin) -> bool:
        """Whether JAX is comparing an argument of this call, `two`, with the key of a cache."""
        is_result = one.call.site[1:] == self.site[1:] and one.trace != self.level
        return two.call is self and one.call is not self and not is_result

    def follow(self, earlier: JaxCall, old: Ids, new: Ids) -> None:
        """Note that an argument with the ids `new` matches one of `earlier` with the ids `old`."""
        for trace, traced, own in earlier.arguments:
            if own == old and (trace, traced, new) not in self.arguments:
                self.arguments.append((trace, traced, new))

    def own_ids(self, origin: Origin, ids: Ids) -> Ids:
        """The real ids of a result. If JAX reuses a trace, `ids` are those of an earlier call."""
        pairs = [(traced, own) for trace, traced, own in self.arguments if trace == origin.trace]
        if all(traced == own for traced, own in pairs):
            return origin.ids if pairs else ids
        choices: dict[ParamId, set[ParamId]] = {}
        for traced, own in pairs:
            for old, new in zip(traced, own, strict=True):
                choices.setdefault(old, set()).add(new)
        found = [choices.get(id, {id}) for id in origin.ids]
        if any(len(each) > 1 for each in found):
            raise TraceError(
                "JAX reuses a trace in which two arguments had the same parameter ids. Here they "
                "differ, so the ids of the module that it returns are unknown. Compile with "
                "bg.jit, or return the arrays of bg.split and call bg.merge outside."
            )
        return tuple(id for (id,) in found)


class Handle:
    """A treedef's key to its origin. If the treedef held a `JaxCall`, `bg.jit` would retrace."""

    __slots__ = ("__weakref__",)

    @property
    def origin(self) -> Origin:
        """The treedef's origin. One that `split` made or a pickle restored has an empty one."""
        return _ORIGINS.get(self, _NOWHERE)


_ORIGINS: WeakKeyDictionary[Handle, Origin] = WeakKeyDictionary()
_NOWHERE = Origin(JaxCall((), None), object(), ())


class _Latest(threading.local):
    call = JaxCall((), None)


_latest = _Latest()


def taking(ids: Ids, standings: Sequence[int]) -> Handle:
    """Note that JAX flattens a value. If it has built a result already, a new call has begun."""
    if (call := present()).results:
        before, call = call, JaxCall(call.site, call.level, call.outer)
        call.earlier, _latest.call = before.results, call
    call.taken = max((call.taken, *standings))
    # `jax.jit` flattens its results again, and builds those of later calls from that treedef.
    is_again = call.level is None and ids in call.earlier
    trace, traced = call.earlier[ids] if is_again else (call.level, ids)
    _ORIGINS[handle := Handle()] = Origin(call, trace, traced)
    return handle


def present() -> JaxCall:
    """The JAX call that is under way. The same line of the user's code means the same call."""
    site, level = _site(), trace_level()
    call = outer = _latest.call if _latest.call.site == site else None
    while call is not None and call.level != level:
        call = call.outer
    _latest.call = call or JaxCall(site, level, outer)
    return _latest.call


def building(origin: Origin, ids: Ids) -> tuple[Ids, int]:
    """The ids and the least standing of a value that is being unflattened."""
    if (level := trace_level()) is not None and level != _latest.call.level:
        if ids and origin.call is _latest.call:  # JAX is about to trace a function with it.
            origin.call.arguments.append((level, ids, ids))
        return ids, PLAIN
    call = present()
    ids = call.own_ids(origin, ids)
    call.results[ids] = origin.trace, origin.ids
    # In `associative_scan`, what the function returned goes into the treedef of its argument.
    is_refilled = origin.call is not call and (origin.call.site, origin.trace) == (call.site, level)
    return ids, max(call.hidden, call.taken if is_refilled else PLAIN)


def _site() -> tuple[object, ...]:
    """The frame and the instruction from which JAX was called."""
    frame = _caller(_INSIDE)
    return id(frame), id(frame.f_code), frame.f_lasti


def is_derivative() -> bool:
    """Whether JAX is building the result of `grad`, of a pullback or of a Jacobian."""
    frame = _caller(_TREES)
    is_api = frame.f_globals.get("__name__") == "jax._src.api"
    return is_api and _DIFFERENTIATES.match(frame.f_code.co_qualname) is not None


def _caller(skipped: tuple[str, ...]) -> FrameType:
    """The innermost frame outside the modules whose names start like one of `skipped`."""
    frame: FrameType = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(skipped):
        frame = frame.f_back
    return frame
