"""Whether what a compiled function reads without being passed it has changed.

A trace builds such values into the program. They are found in two ways: by following the names
that the function's code mentions, and from the reads that modules report while it is traced.
Importing this imports JAX.
"""

from __future__ import annotations

import copy
import itertools
import operator
import pickle
import random
import types
import weakref
from collections import deque
from typing import Any

import jax
import numpy as np

from burngen.backend import is_tracer
from burngen.core import Param, ParamId
from burngen.core.foreign import ATOMS, find_holder, referents
from burngen.errors import TraceError
from burngen.optim import GradientsParams, Optimizer
from burngen.tensor import Tensor
from burngen.transforms.changes import Change
from burngen.transforms.flat import Flattener
from burngen.transforms.reach import ITEMS, Binding, Reach, is_memoized, is_stateful
from burngen.transforms.statics import Identity, atom_key

# Every call compares closed-over data, so of a larger container or array it takes a sample.
_SAMPLE_ITEMS, _SAMPLE_ELEMENTS = 1024, 16384
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_FOLLOWED = (types.FunctionType, type, *_GENERATORS)
_COLLECTIONS = (list, tuple, dict, set, frozenset)


class Fingerprint:
    """The structure, ids and arrays of a module, tensor or optimizer, which it lets die."""

    def __init__(self, value: Any) -> None:
        flat = _Whole(value)
        self.ids, self.arrays = flat.ids, flat.arrays
        self._form = flat.skeleton, _progress(value) if isinstance(value, Optimizer) else None

    def matches(self, value: Any) -> bool:
        now = Fingerprint(value)
        is_alike = now._form == self._form and now.ids == self.ids
        return is_alike and all(map(operator.is_, now.arrays, self.arrays))

    def restore(self, value: Any) -> None:
        """Changes to modules are journalled as they happen, and those to other things are not."""
        if isinstance(value, GradientsParams):
            value._tensors = dict(zip(self.ids, map(Tensor, self.arrays), strict=True))
            value._consumed = False
        elif isinstance(value, Tensor) and not isinstance(value, Param):
            value._array, value._node = self.arrays[0], None


class _Items:
    """The items of a list, dict, set or deque. Those of a short one have bindings of their own."""

    def __init__(self, value: Any) -> None:
        self.items = copy.copy(value)

    def matches(self, value: Any) -> bool:
        old = self.items
        if len(value) != len(old):
            return False
        if isinstance(value, set):
            return len(value) > _SAMPLE_ITEMS or value == old
        if isinstance(value, list | dict) and len(value) <= ITEMS:
            return True
        pairs = map(operator.is_, _values(value), _values(old))
        return all(itertools.islice(pairs, _SAMPLE_ITEMS))

    def has_gained_state(self, value: Any) -> bool:
        known = set(map(id, _values(self.items)))
        return any(_holds_state(item) for item in _values(value) if id(item) not in known)

    def restore(self, value: Any) -> None:
        value.clear()
        (value.extend if isinstance(value, list | deque) else value.update)(self.items)


class _Elements:
    """The elements of a NumPy array."""

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._form = self._of(array)

    def matches(self, array: np.ndarray[Any, Any]) -> bool:
        return self._of(array) == self._form

    @staticmethod
    def _of(array: np.ndarray[Any, Any]) -> tuple[tuple[int, ...], bytes]:
        # An odd stride does not keep to the same few columns.
        stride = array.size // _SAMPLE_ELEMENTS | 1
        return array.shape, (array if stride == 1 else array.flat[::stride]).tobytes()


_Contents = Fingerprint | _Items | _Elements


def _contents(value: Any) -> _Contents | None:
    """A snapshot of a value that can change in place."""
    if is_stateful(value) or isinstance(value, Tensor | GradientsParams):
        return Fingerprint(value)
    if isinstance(value, list | dict | set | deque):
        return _Items(value)
    return _Elements(value) if isinstance(value, np.ndarray) else None


class Watch:
    """The closed-over values of one trace, from just before it until the program is dropped."""

    def __init__(self, function: Any, name: str, arguments: Flattener) -> None:
        self._name = name
        self._reach = reach = Reach(function, name)
        self._follow_code_of(arguments)
        for binding in list(reach.bindings):
            if is_stateful(binding.value):
                self._follow_code_of(_Whole(binding.value))
        self._watched = {binding: _contents(binding.value) for binding in reach.bindings}
        self._generators = [
            (binding.name, generator, _state_of(generator))
            for binding in reach.bindings
            if (generator := self._generator(binding.value)) is not None
        ]
        self._memos = {x.value: _memo_of(x.value) for x in reach.bindings if is_memoized(x.value)}
        self._essential: set[Binding] = set()
        self._unnamed: list[tuple[str, weakref.ref[Any], Fingerprint]] = []
        self._ids: set[ParamId] = set()
        self._is_spent = False

    def _follow_code_of(self, flat: Flattener) -> None:
        """The methods of modules, and functions that are passed or held, have closures too."""
        found = [x if isinstance(x, _FOLLOWED) else type(x) for x in (*flat.objects, *flat.opaque)]
        found += [inner for x in flat.opaque for inner in self._reach.functions_in([x])]
        roots = {id(root): root for root in found}
        self._reach.follow(
            Binding(getattr(root, "__name__", type(root).__name__), (root,), 0)
            for root in roots.values()
        )

    def _generator(self, value: Any) -> Any:
        """The generator of NumPy or Python that the function may draw from through `value`."""
        if value is np and "random" in self._reach.mentions.read:
            return np.random
        is_one = value is random or value is np.random or isinstance(value, _GENERATORS)
        return value if is_one and not isinstance(value, random.SystemRandom) else None

    def name_of(self, value: object) -> str | None:
        """The name under which the function reaches `value`, or the module that holds it."""
        for binding, contents in self._watched.items():
            if isinstance(contents, Fingerprint) and id(value) in _inside(binding.value):
                return binding.name
        return None

    def undo(self) -> str | None:
        """Take back what the trace stored in closed-over places. Gives the name of the first."""
        first = None
        for binding, contents in reversed(self._watched.items()):
            value, is_state = binding.value, isinstance(contents, Fingerprint)
            if binding.is_rebound() and (is_state or _holds_state(binding.now())):
                binding.restore()
                first = binding.name
            if (isinstance(contents, _Items) and contents.has_gained_state(value)) or (
                isinstance(contents, Fingerprint) and not contents.matches(value)
            ):
                contents.restore(value)
                first = binding.name
        return first

    def clear_memos(self) -> str | None:
        """Empty each function's cache in which the trace left a tensor. Gives the first's name."""
        first, memos, self._memos = None, self._memos, {}
        for function, before in memos.items():
            if any(_holds_state(x) for key, x in _memo_of(function).items() if key not in before):
                function.cache_clear()
                first = first or str(getattr(function, "__name__", function))
        return first

    def settle(self, read: list[Any], arguments: Flattener, changes: list[Change]) -> None:
        """Start watching, after a trace that `read` these objects and changed its arguments so.

        Raises:
            TraceError: It drew from a host generator, or read what it changed as an argument.
        """
        read_ids, covered = set(map(id, read)), set()
        for change in changes:
            if id(owner := arguments.objects[change.position]) in read_ids:
                raise TraceError(
                    f"bg.jit({self._name}) changes a {type(owner).__name__} of its arguments that "
                    "it has also closed over, and would not see the change there. Use it through "
                    "the argument alone."
                )
        for name, generator, state in self._generators:
            if _state_of(generator) != state:
                raise TraceError(
                    f"bg.jit({self._name}) draws random numbers through `{name}`, so every call "
                    "would get the same ones. Draw with Tensor.random, or pass them as an argument."
                )
        self._generators = []
        self._ids = self._known_ids()
        self._forget_tallies()
        for binding in self._watched:
            if is_stateful(binding.value):
                covered |= (inside := _inside(binding.value))
                if binding.is_variable or inside & read_ids:
                    self._essential.add(binding)
        for value in read:
            if id(value) not in covered:
                covered |= _inside(value)
                contents = Fingerprint(value)
                self._ids.update(contents.ids)
                self._unnamed.append((type(value).__name__, weakref.ref(value), contents))
        self._objects = covered
        self._nodes = {x._node for x in read if isinstance(x, Param)} - {None}
        self._overlap = self._overlap_with(arguments)

    def _forget_tallies(self) -> None:
        """What the function only adds to, such as a count of its traces, is no input to it.

        If it changed something that it also takes, the next call must run it again.
        """
        inputs, watched = self._reach.inputs(), self._watched
        dropped: set[Binding | None] = set()
        tallies: set[Binding | None] = set()
        for binding, contents in list(watched.items()):
            if binding.is_rebound():
                self._is_spent |= bool(inputs.of_binding[binding])
                dropped.add(binding)
            elif contents is not None and not contents.matches(binding.value):
                self._is_spent |= inputs.takes_contents(binding.value)
                watched[binding] = None
                tallies.add(binding)
            else:
                continue
            owner = binding.parent
            while owner is not None and isinstance(owner.value, list | tuple | dict):
                tallies.add(owner)
                if not inputs.takes_contents(owner.value):
                    watched[owner] = None
                owner = owner.parent
        for binding, contents in list(watched.items()):
            # The other items of a tally count for other functions, unless this one takes them.
            is_foreign = binding.parent in tallies and not inputs.of_binding[binding]
            if binding.parent in dropped or (is_foreign and not isinstance(contents, Fingerprint)):
                dropped.add(binding)
            if binding in dropped or (contents is None and isinstance(binding.holder, tuple)):
                del watched[binding]

    def _known_ids(self) -> set[ParamId]:
        """The ids that the function can compare those of its arguments with."""
        ids: set[ParamId] = set()
        for binding, contents in self._watched.items():
            value = binding.value
            if isinstance(contents, Fingerprint):
                ids.update(contents.ids)
            else:
                items = value if isinstance(value, _COLLECTIONS) else [value]
                ids.update(item for item in items if isinstance(item, ParamId))
        return ids

    def _overlap_with(self, arguments: Flattener) -> list[Any]:
        """The ids, objects and nodes that the arguments share with what is closed over."""
        if not self._ids or self._ids.isdisjoint(arguments.ids):
            return []
        nodes = [x._node for x in arguments.objects if isinstance(x, Tensor)]
        return [
            [x if x in self._ids else None for x in arguments.ids],
            [x if x in self._objects else None for x in map(id, arguments.objects)],
            [x if x in self._nodes else None for x in nodes],
        ]

    def is_current(self, arguments: Flattener) -> bool:
        """Whether the program holds for these arguments. If not, they need a new trace.

        Raises:
            TraceError: A closed-over module or optimizer has changed.
        """
        current = self._overlap_with(arguments) == self._overlap and not self._is_spent
        for binding, contents in self._watched.items():
            if binding.is_rebound() or (contents and not contents.matches(binding.value)):
                if binding in self._essential:
                    raise self._stale(f"`{binding.name}`")
                current = False
        for kind, reference, fingerprint in self._unnamed:
            if (value := reference()) is None or not fingerprint.matches(value):
                raise self._stale(f"a {kind}")
        return current

    def _stale(self, what: str) -> TraceError:
        return TraceError(
            f"bg.jit({self._name}) closed over {what}, which has changed since it was compiled, so "
            "the call would use stale values. Pass it as an argument."
        )


class _Whole(Flattener):
    """One value, taken apart."""

    def __init__(self, value: Any) -> None:
        super().__init__(everything=True)
        self.skeleton = self.flatten(value)


def _inside(value: Any) -> set[int]:
    return set(map(id, _Whole(value).objects))


def _progress(optimizer: Optimizer) -> Any:
    """What tells an optimizer's state from its earlier ones, however it is packed."""
    rates = optimizer._lr.values() if isinstance(optimizer._lr, dict) else [optimizer._lr]
    keys = [atom_key(rate) if type(rate) in ATOMS else Identity(rate) for rate in rates]
    return keys, optimizer._steps, weakref.ref(optimizer._store)


def _values(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _memo_of(function: Any) -> dict[int, Any]:
    """By identity, the results in a memoized function's cache, and some of its fixed parts."""
    parts = list(referents(function))
    tables = [part for part in parts if type(part) is dict]
    # A bounded cache refers to its keys and results directly, and an unbounded one by its dict.
    skipped = {id(key) for table in tables for key in table}.union(map(id, tables))
    held = [*parts, *(value for table in tables for value in table.values())]
    return {id(value): value for value in held if id(value) not in skipped}


def _state_of(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    return pickle.dumps((getattr(generator, "getstate", None) or generator.get_state)())


def _holds_state(value: object) -> bool:
    inner = jax.tree.leaves(value, lambda x: isinstance(x, GradientsParams))
    found = (isinstance(x, GradientsParams | Optimizer) or is_tracer(x) for x in inner)
    return find_holder(value) is not None or any(found)
