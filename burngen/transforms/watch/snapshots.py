"""What a variable, container, array or module held, to compare with later or to put back."""

import array
import builtins
import functools
import operator
import pickle
import random
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from burngen.core import Param, ParamId
from burngen.core.foreign import ATOMS, is_holder, referents
from burngen.optim import GradientsParams, Optimizer
from burngen.optim.optimizer import take_apart
from burngen.tensor import Tensor
from burngen.transforms.flat import flattened
from burngen.transforms.still import Still

ABSENT = object()
CACHE = functools._lru_cache_wrapper
_MAPPINGS = (dict, getattr(builtins, "frozendict", dict))
CONTAINERS = (*_MAPPINGS, list, tuple, set, frozenset, deque)
BUFFERS = (np.ndarray, array.array, bytearray, memoryview)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Binding:
    """A variable, attribute or item. `get` is a C function where it can be: each call runs it."""

    def __init__(self, name: str, holder: Any, key: Any, get: Callable[[], Any] | None) -> None:
        # Looked up in its table, a class runs no descriptor and a Python module imports nothing.
        table = vars(holder) if isinstance(holder, type | ModuleType) else holder
        if get is None and (type(holder) is dict or table is not holder):
            get = functools.partial(table.get, key, ABSENT)
        elif get is None and isinstance(holder, FunctionType):
            get = functools.partial(getattr, holder, key)
        self.get = get or functools.partial(_get, holder, key)
        self.name, self._holder, self._key, self.value = name, holder, key, self.get()

    def has_changed(self) -> bool:
        return not _is_same(self.value, self.get())

    def restore(self) -> None:
        is_item = type(self._holder) is dict or not isinstance(self._key, str)
        if self.value is not ABSENT:
            (operator.setitem if is_item else setattr)(self._holder, self._key, self.value)
        elif self.has_changed():
            (operator.delitem if is_item else delattr)(self._holder, self._key)


class Contents:
    """All that is inside a value that can change in place: a form, and the items that it holds."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value
        self._still = Still(value) if is_holder(value) else None
        self._form, self._items = self._look()
        if isinstance(value, BUFFERS):
            self._form = (*self._form[:-1], bytearray(self._form[-1]))
        self.ids: list[ParamId] = flattened(value).ids if has_tensors(value) else []

    def _look(self) -> tuple[Any, Sequence[Any]]:
        value = self.value
        if isinstance(value, CONTAINERS) or type(value) is CACHE:
            return None, members(value)
        if isinstance(value, Optimizer):
            _, lr, store = take_apart(value)
            form = flattened(value).skeletons, store.steps, weakref.ref(store)
            return form, members(lr) if isinstance(lr, dict) else [lr]
        if has_tensors(value):
            flat = flattened(value)
            return (flat.skeletons, flat.ids), flat.arrays
        if isinstance(value, GENERATORS):
            return pickle.dumps(value), ()
        # A bytearray compares itself with a view at the speed of memory.
        whole = np.asarray(value)
        data = b"" if whole.dtype.hasobject else whole.ravel("K").view(np.uint8).data
        return (whole.shape, whole.dtype, whole.strides, data), members(value)

    def has_changed(self) -> bool:
        if self._still is not None and self._still.shows(self.value):
            return False
        (form, items), old = self._look(), self._items
        if self._form != form or len(old) != len(items):
            return True
        return not (all(map(operator.is_, old, items)) or all(map(_is_same, old, items)))

    def gained(self) -> list[Any]:
        known = set(map(id, self._items))
        return [item for item in members(self.value) if id(item) not in known]

    def lost(self) -> list[Any]:
        if not isinstance(self.value, CONTAINERS):
            return [self.value]
        known = set(map(id, members(self.value)))
        return [item for item in self._items if id(item) not in known]

    def restore(self) -> None:
        """Changes to modules are journalled as they happen, so they need nothing here."""
        value, items = self.value, self._items
        if type(value) is CACHE:
            value.cache_clear()
        elif isinstance(value, dict):
            value.clear()
            count = len(items) // 2
            value.update(dict(zip(items[:count], items[count:], strict=True)))
        elif isinstance(value, list | deque | set):
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(items)
        elif isinstance(value, GradientsParams):
            value._tensors = dict(zip(self.ids, map(Tensor, items), strict=True))
            value._consumed = False
        elif isinstance(value, Tensor) and not isinstance(value, Param):
            value._array, value._node = items[0], None


def has_tensors(value: object) -> bool:
    return is_holder(value) or isinstance(value, Optimizer | GradientsParams)


def members(value: Any) -> list[Any]:
    """The items of a container, the keys and then the values of a dict, or a cache's results."""
    if isinstance(value, _MAPPINGS):
        return [*value, *value.values()]
    if isinstance(value, CONTAINERS):
        return [*value]
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return [*value.flat]
    if type(value) is not CACHE:
        return []
    # A bounded cache refers to its keys and results directly, and an unbounded one by its dict.
    parts = [part for part in referents(value) if part is not vars(value)]
    table = [part for part in parts if type(part) is dict][-1]
    skipped = {id(table), *map(id, table)}
    results = (x for x in (*parts, *table.values()) if id(x) not in skipped)
    return sorted((x for x in results if type(x).__module__ != "functools"), key=id)


def _is_same(old: Any, new: Any) -> bool:
    """Whether two values are one object, or equal constants. `1` and `1.0` differ."""
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is tuple and len(old) == len(new):
        return all(map(_is_same, old, new))
    return type(old) in ATOMS and (old == new if type(old) is int else repr(old) == repr(new))


def _get(holder: Any, key: str | int) -> Any:
    try:
        return getattr(holder, key) if isinstance(key, str) else holder[key]
    except (AttributeError, IndexError, ValueError):  # A variable without a value is a ValueError.
        return ABSENT
