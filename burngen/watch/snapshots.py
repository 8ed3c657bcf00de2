"""What a variable, container, array or module held, to compare with later or to put back."""

import array
import functools
import operator
import pickle
import random
import weakref
from collections import deque
from collections.abc import Callable
from itertools import islice
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from burngen.core import Param, ParamId
from burngen.core.foreign import ATOMS, is_holder, referents
from burngen.optim import GradientsParams, Optimizer
from burngen.optim.optimizer import take_apart
from burngen.tensor import Tensor

Flatten: TypeAlias = Callable[[Any], tuple[Any, Any]]
"""Takes a value apart as `bg.jit` does an argument. Gives its skeleton, and the flattener."""

ABSENT = object()
CACHE = functools._lru_cache_wrapper
CONTAINERS = (list, tuple, dict, set, frozenset, deque)
BUFFERS = (np.ndarray, array.array, bytearray, memoryview)
GENERATORS = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
# Every call compares closed-over data, so of a larger container or array it takes a sample.
_SAMPLE_ITEMS, _SAMPLE_ELEMENTS = 1024, 16384


class Place:
    """A variable, attribute or item. `get` is a C function where it can be: each call runs it."""

    def __init__(self, name: str, holder: Any, key: Any, get: Callable[[], Any] | None) -> None:
        # With `get`, a defaultdict gains no entry and a class runs no descriptor.
        table = vars(holder) if isinstance(holder, type) else holder
        if get is None and isinstance(holder, dict | type):
            get = functools.partial(table.get, key, ABSENT)
        is_certain = key == "__code__" and isinstance(holder, FunctionType)
        self.get = get or functools.partial(getattr if is_certain else _get, holder, key)
        self.name, self._holder, self._key, self.value = name, holder, key, self.get()

    def has_changed(self) -> bool:
        return not _is_same(self.value, self.get())

    def restore(self) -> None:
        is_item = isinstance(self._holder, dict) or not isinstance(self._key, str)
        if self.value is not ABSENT:
            (operator.setitem if is_item else setattr)(self._holder, self._key, self.value)
        elif self.has_changed():
            (operator.delitem if is_item else delattr)(self._holder, self._key)


class Contents:
    """What is inside a value that can change in place: a form, and the items that it holds."""

    def __init__(self, name: str, value: Any, flatten: Flatten, *, is_weak: bool = False) -> None:
        self.name, self._flatten = name, flatten
        self.get = weakref.ref(value) if is_weak else lambda: value
        self.ids: list[Any] = flatten(value)[1].ids if has_tensors(value) else []
        self._form, self.items = self._look(value)
        self._copy: Any = self.items
        if isinstance(value, CONTAINERS):
            self._copy = dict(value) if isinstance(value, dict) else list(value)
            self.ids = [item for item in members(value, None) if isinstance(item, ParamId)]

    def _look(self, value: Any) -> tuple[Any, tuple[Any, ...]]:
        if isinstance(value, dict):
            return (len(value), members(value.keys())), members(value.values())
        if isinstance(value, CONTAINERS):
            return len(value), members(value)
        if isinstance(value, Optimizer):
            _, lr, store = take_apart(value)
            form = self._flatten(value)[0], store.steps, weakref.ref(store)
            return form, members(lr) if isinstance(lr, dict) else (lr,)
        if has_tensors(value):
            skeleton, parts = self._flatten(value)
            return (skeleton, parts.ids), tuple(parts.arrays)
        if isinstance(value, GENERATORS):
            return pickle.dumps(getattr(value, "bit_generator", value).__getstate__()), ()
        if type(value) is CACHE:
            return None, members(value)
        whole = np.asarray(value)
        stride = whole.size // _SAMPLE_ELEMENTS | 1  # An odd one does not keep to a few columns.
        sample = whole if stride == 1 else whole.flat[::stride]
        return (whole.shape, whole.dtype, sample.tobytes()), ()

    def has_changed(self) -> bool:
        form, items = self._look(value) if (value := self.get()) is not None else (ABSENT, ())
        return form != self._form or not _is_same(self.items, items)

    def gained(self) -> list[Any]:
        known = set(map(id, members(self._copy, None)))
        return [item for item in members(self.get(), None) if id(item) not in known]

    def lost(self) -> list[Any]:
        if not isinstance(value := self.get(), CONTAINERS):
            return [value]
        known = set(map(id, members(value, None)))
        return [item for item in self.items if id(item) not in known]

    def restore(self) -> None:
        """Changes to modules are journalled as they happen, so they need nothing here."""
        if type(value := self.get()) is CACHE:
            value.cache_clear()
        elif isinstance(value, list | deque | dict | set):
            value.clear()
            (value.extend if isinstance(value, list | deque) else value.update)(self._copy)
        elif isinstance(value, GradientsParams):
            value._tensors = dict(zip(self.ids, map(Tensor, self.items), strict=True))
            value._consumed = False
        elif isinstance(value, Tensor) and not isinstance(value, Param):
            value._array, value._node = self.items[0], None


def has_tensors(value: object) -> bool:
    return is_holder(value) or isinstance(value, Optimizer | GradientsParams)


def members(value: Any, count: int | None = _SAMPLE_ITEMS) -> tuple[Any, ...]:
    """The first items of a container, as many keys and values, or a function's cached results."""
    if isinstance(value, dict):
        return members(value.keys(), count) + members(value.values(), count)
    if type(value) is not CACHE:
        return tuple(islice(value, count) if count and len(value) > count else value)
    # A bounded cache refers to its keys and results directly, and an unbounded one by its dict.
    parts = [part for part in referents(value) if part is not vars(value)]
    table = [part for part in parts if type(part) is dict][-1]
    skipped = {id(table), *map(id, table)}
    return tuple(item for item in (*parts, *table.values()) if id(item) not in skipped)


def _is_same(old: Any, new: Any) -> bool:
    """Whether two values are one object, or equal constants. `1` and `1.0` differ."""
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is tuple and len(old) == len(new):
        return all(map(operator.is_, old, new)) or all(map(_is_same, old, new))
    return type(old) in ATOMS and (old == new if type(old) is int else repr(old) == repr(new))


def _get(holder: Any, key: str | int) -> Any:
    try:
        return getattr(holder, key) if isinstance(key, str) else holder[key]
    except (AttributeError, IndexError, ValueError):  # A variable without a value is a ValueError.
        return ABSENT
