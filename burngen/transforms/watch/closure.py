"""Whether what a compiled function reads without being passed it has changed.

A trace builds such values into the program. So all that the function can reach is noted before the
trace, and compared on every call. Importing this imports JAX.
"""

import operator
from collections.abc import Iterable
from typing import Any

import jax

from burngen.backend import is_tracer
from burngen.core import Param
from burngen.core.foreign import find_holder
from burngen.errors import TraceError
from burngen.optim import GradientsParams, Optimizer
from burngen.tensor import Tensor
from burngen.transforms.flat import Flattener, Parts, flattened
from burngen.transforms.watch.reach import Reach
from burngen.transforms.watch.snapshots import CACHE, GENERATORS, Binding, Contents, has_tensors


class Watch:
    """The closed-over values of one trace, from just before it until the program is dropped.

    Args:
        function: What is about to be traced.
        name: Its name in messages.
        arguments: Its arguments, taken apart.
    """

    def __init__(self, function: Any, name: str, arguments: Iterable[Flattener] = ()) -> None:
        self._name = name
        reach = Reach(function, name, arguments)
        self.unseen = reach.unseen
        """In words, something that cannot be watched. Then no program holds for a second call."""
        self.cause: str | None = None
        """The name of the value that has made the program stale."""
        self.met = reach.met
        """The identity of each value that the function has other than as an argument."""
        self._places = list(reach.places.values())
        self._getters = [place.get for place in self._places]
        self._values = [place.value for place in self._places]
        self._contents = [Contents(*pair) for pair in reach.holders.values()]
        self._logs = [Contents(*pair) for pair in reach.logs.values()]
        self._ids = set(reach.ids).union(*(old.ids for old in self._contents))

    def name_of(self, value: object) -> str | None:
        """The name under which the function reaches `value`, or the module that holds it."""
        return next((x.name for x in self._contents if id(value) in _inside(x.value)), None)

    def undo(self) -> tuple[str | None, str | None]:
        """Take back the tensors that the trace left behind. Names a place and a cache with one."""
        places, caches = list[Binding | Contents](), list[Contents]()
        for place in self._places:
            if place.has_changed() and (has_tensors(place.value) or _holds_state([place.get()])):
                places.append(place)
        for old in (*self._contents, *self._logs):
            if old.has_changed() and (has_tensors(old.value) or _holds_state(old.gained())):
                (caches if type(old.value) is CACHE else places).append(old)
        self._logs = []
        for one in (*places, *caches):
            one.restore()
        return places[-1].name if places else None, caches[0].name if caches else None

    def moved(self) -> str | None:
        """The name of a plain value that the trace has changed and may read, such as a counter."""
        watched: list[Binding | Contents] = [*self._places]
        watched += [old for old in self._contents if not has_tensors(old.value)]
        return next((old.name for old in watched if old.has_changed()), None)

    def settle(self, arguments: Flattener, read: list[Any], changed: list[Any]) -> None:
        """Start watching, after a trace that `read` these objects and `changed` these arguments.

        Raises:
            TraceError: It drew from a host generator, or read what it changed as an argument.
        """
        read_ids = set(map(id, read))
        for owner in (x for x in changed if id(x) in read_ids):
            raise TraceError(
                f"bg.jit({self._name}) changes a {type(owner).__name__} of its arguments that "
                "it has also closed over, and would not see the change there. Use it through "
                "the argument alone."
            )
        drawn = (x for x in self._contents if isinstance(x.value, GENERATORS) and x.has_changed())
        for old in drawn:
            raise TraceError(
                f"bg.jit({self._name}) draws random numbers through `{old.name}`, so every call "
                "would get the same ones. Draw with Tensor.random, or pass them as an argument."
            )
        self.cause = self.moved()
        self.is_spent = self.cause is not None or self.unseen is not None
        """Whether the next call must trace again, whatever it finds."""
        self._essential, self._objects = set[int](), set[int]()
        for old in self._contents:
            self._objects |= (inside := _inside(old.value))
            if inside & read_ids:  # One that merely lies within reach may change.
                self._essential.add(id(old.value))
        self._nodes = {x._node for x in read if isinstance(x, Param)} - {None}
        self._overlap = self._overlap_with(arguments)

    def _overlap_with(self, arguments: Flattener | Parts) -> list[Any]:
        """The ids, objects and nodes that the arguments share with what is closed over."""
        # Two equal arguments differ if the function can tell one by its identity, as a dict does.
        known = arguments.opaque and self.met.intersection(map(id, arguments.opaque))
        statics = [x if x in known else None for x in map(id, arguments.opaque)] if known else []
        if not self._ids or self._ids.isdisjoint(arguments.ids):
            return statics
        nodes = [x._node for x in arguments.objects if isinstance(x, Tensor)]
        return [
            statics,
            [x if x in self._ids else None for x in arguments.ids],
            [x if x in self._objects else None for x in map(id, arguments.objects)],
            [x if x in self._nodes else None for x in nodes],
        ]

    def is_current(self, arguments: Flattener | Parts) -> bool:
        """Whether the program holds for these arguments. If not, they need a new trace.

        Raises:
            TraceError: A closed-over module or optimizer that the trace used has changed.
        """
        is_current = not self.is_spent and self._overlap_with(arguments) == self._overlap
        if not self._places_stand():
            for place in (x for x in self._places if x.has_changed()):
                is_current = False
                self._note_change(place.name, [place.value])
        for old in self._contents:
            if old.has_changed():
                is_current = False
                self._note_change(old.name, old.lost())
        return is_current

    def stands(self) -> bool:
        """Whether all that the function can reach is as it was before the trace."""
        return self._places_stand() and not any(old.has_changed() for old in self._contents)

    def _places_stand(self) -> bool:
        return all(map(operator.is_, map(operator.call, self._getters), self._values))

    def _note_change(self, name: str, replaced: list[Any]) -> None:
        """A change calls for a new trace, unless it replaced a module, which is an error."""
        if not self._essential.isdisjoint(map(id, replaced)):
            raise TraceError(
                f"bg.jit({self._name}) closed over `{name}`, which has changed since it was "
                "compiled, so the call would use stale values. Pass it as an argument."
            )
        self.cause = name


def _inside(value: Any) -> set[int]:
    return set(map(id, flattened(value).objects)) if has_tensors(value) else set()


def _holds_state(values: list[Any]) -> bool:
    inner = jax.tree.leaves(values, lambda x: isinstance(x, GradientsParams))
    found = (isinstance(x, GradientsParams | Optimizer) or is_tracer(x) for x in inner)
    return find_holder(values) is not None or any(found)
