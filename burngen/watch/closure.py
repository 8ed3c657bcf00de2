"""Whether what a compiled function reads without being passed it has changed.

A trace builds such values into the program. They are found by following the paths in the function's
code, and from the reads that modules report while it is traced. Importing this imports JAX.
"""

import operator
from typing import Any

import jax

from burngen.backend import is_tracer
from burngen.core import Param, ParamId, RunningState
from burngen.core.foreign import find_holder
from burngen.core.schema import is_module
from burngen.errors import TraceError
from burngen.optim import GradientsParams, Optimizer
from burngen.tensor import Tensor
from burngen.watch.origins import is_fixed
from burngen.watch.reach import Reach
from burngen.watch.snapshots import BUFFERS, CACHE, GENERATORS, Contents, Flatten, has_tensors


class Watch:
    """The closed-over values of one trace, from just before it until the program is dropped."""

    cause: str | None
    """The name of the value that has made the program stale."""
    unwatched: dict[str, str]

    def __init__(self, function: Any, name: str, arguments: Any, flatten: Flatten) -> None:
        self._name, self._flatten = name, flatten
        reach = Reach(function, name, [arguments], flatten)
        self._places, self._read = reach.places, reach.read
        self._contents = [Contents(*pair, flatten) for pair in reach.holders.values()]

    def _inside(self, value: Any) -> set[int]:
        return set(map(id, self._flatten(value)[1].objects)) if has_tensors(value) else set()

    def name_of(self, value: object) -> str | None:
        """The name under which the function reaches `value`, or the module that holds it."""
        return next((x.name for x in self._contents if id(value) in self._inside(x.get())), None)

    def undo(self) -> tuple[str | None, str | None]:
        """Take back the tensors that the trace left behind. Names a place and a cache with one."""
        places, caches = list[Any](), list[Any]()
        for old in (x for x in self._contents if not isinstance(x.get(), BUFFERS + GENERATORS)):
            if old.has_changed() and (has_tensors(old.get()) or _holds_state(old.gained())):
                (caches if type(old.get()) is CACHE else places).append(old)
        for place in self._places.values():
            if place.has_changed() and (has_tensors(place.value) or _holds_state([place.get()])):
                places.insert(0, place)
        for one in (*places, *caches):
            one.restore()
        return places[-1].name if places else None, caches[0].name if caches else None

    def moved(self) -> str | None:
        """The name of a plain value that the trace both read and changed, such as a counter."""
        for key, place in self._places.items():
            if key in self._read and place.has_changed():
                return place.name
        for old in (x for x in self._contents if not has_tensors(x.get())):
            is_read = id(old.get()) in self._read or isinstance(old.get(), GENERATORS)
            if is_read and old.has_changed():
                return old.name
        return None

    def settle(self, function: Any, arguments: Any, read: list[Any], changed: list[Any]) -> None:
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
        drawn = (x for x in self._contents if isinstance(x.get(), GENERATORS) and x.has_changed())
        for old in drawn:
            raise TraceError(
                f"bg.jit({self._name}) draws random numbers through `{old.name}`, so every call "
                "would get the same ones. Draw with Tensor.random, or pass them as an argument."
            )
        # What the trace has imported, made or read may lead further.
        held = [arguments, self._flatten(read)[1]]
        self._watch(Reach(function, self._name, held, self._flatten))
        self._essential, self._objects = set[int](), set[int]()
        for old in self._contents:
            self._objects |= (inside := self._inside(value := old.get()))
            is_state = is_module(value) or isinstance(value, Param | RunningState | Optimizer)
            # One that merely lies in a list or an attribute may change, and recompiles.
            if is_state and (old.name.isidentifier() or inside & read_ids):
                self._essential.add(id(value))
        self._unnamed = []
        for value in (x for x in read if id(x) not in self._objects):
            self._objects |= self._inside(value)
            self._unnamed.append(Contents(type(value).__name__, value, self._flatten, is_weak=True))
        # The function can compare the ids of its arguments with these.
        self._ids = {x for x in self._values if isinstance(x, ParamId)}
        self._ids.update(*(old.ids for old in self._contents + self._unnamed))
        self._nodes = {x._node for x in read if isinstance(x, Param)} - {None}
        self._overlap = self._overlap_with(arguments)

    def _watch(self, reach: Reach) -> None:
        """Watch what is read. If the trace changed any of that, the next call must run it again."""
        changes = {key: old.name for key, old in self._places.items() if old.has_changed()}
        changes |= {id(old.get()): old.name for old in self._contents if old.has_changed()}
        read = self._read | reach.read
        self.cause = next((name for key, name in changes.items() if key in read), None)
        self._is_spent, self.unwatched = self.cause is not None, reach.unwatched
        # An object that is only written to may yet be swapped for one that is read.
        read |= {key for key, x in reach.places.items() if not is_fixed(x.value)} - changes.keys()
        self._places = {key: place for key, place in reach.places.items() if key in read}
        self._getters = [place.get for place in self._places.values()]
        self._values = [place.value for place in self._places.values()]
        holders = (holder for key, holder in reach.holders.items() if key in read)
        self._contents = [Contents(name, value, self._flatten) for name, value in holders]

    def _overlap_with(self, arguments: Any) -> list[Any]:
        """The ids, objects and nodes that the arguments share with what is closed over."""
        if not self._ids or self._ids.isdisjoint(arguments.ids):
            return []
        nodes = [x._node for x in arguments.objects if isinstance(x, Tensor)]
        return [
            [x if x in self._ids else None for x in arguments.ids],
            [x if x in self._objects else None for x in map(id, arguments.objects)],
            [x if x in self._nodes else None for x in nodes],
        ]

    def is_current(self, arguments: Any) -> bool:
        """Whether the program holds for these arguments. If not, they need a new trace.

        Raises:
            TraceError: A closed-over module or optimizer has changed.
        """
        is_current = not self._is_spent and self._overlap_with(arguments) == self._overlap
        if not all(map(operator.is_, map(operator.call, self._getters), self._values)):
            for place in (x for x in self._places.values() if x.has_changed()):
                is_current = False
                self._note_change(place.name, [place.value])
        for old in self._contents:
            if old.has_changed():
                is_current = False
                self._note_change(old.name, old.lost())
        for old in self._unnamed:
            if old.has_changed():
                raise self._stale(f"a {old.name}")
        return is_current

    def _note_change(self, name: str, replaced: list[Any]) -> None:
        """A change calls for a new trace, unless it replaced a module, which is an error."""
        if not self._essential.isdisjoint(map(id, replaced)):
            raise self._stale(f"`{name}`")
        self.cause = name

    def _stale(self, what: str) -> TraceError:
        return TraceError(
            f"bg.jit({self._name}) closed over {what}, which has changed since it was compiled, so "
            "the call would use stale values. Pass it as an argument."
        )


def _holds_state(values: list[Any]) -> bool:
    inner = jax.tree.leaves(values, lambda x: isinstance(x, GradientsParams))
    found = (isinstance(x, GradientsParams | Optimizer) or is_tracer(x) for x in inner)
    return find_holder(values) is not None or any(found)
