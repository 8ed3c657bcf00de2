"""Comparing the values that a compiled function has built in: by type and value."""

from __future__ import annotations

import functools
import hashlib
import types
from collections import deque
from collections.abc import Hashable
from typing import Any

import numpy as np

from burngen.core.foreign import ATOMS, OPAQUE, is_native, referents
from burngen.optim import Optimizer
from burngen.optim.optimizer import take_apart
from burngen.tensor import Tensor

_PLAIN = (deque, functools.partial, object, types.MethodType, types.SimpleNamespace)


def atom_key(value: Any) -> tuple[type, Any]:
    """The key of a number, string or None. `1`, `1.0` and `True` differ, as do `0.0` and `-0.0`."""
    kind = type(value)
    if kind is float:
        return kind, value if value and value == value else repr(value)
    return kind, value


def atom_of(key: tuple[type, Any]) -> Any:
    return float(key[1]) if key[0] is float else key[1]


def static_key(value: Any, seen: dict[int, tuple[int, Any]] | None = None) -> Hashable:
    """A snapshot of `value` that later changes to it do not reach."""
    kind: Any = type(value)
    if kind in ATOMS:
        return atom_key(value)
    if isinstance(value, OPAQUE):
        return kind, value
    if isinstance(value, np.ndarray | np.generic) or kind.__name__ == "ArrayImpl":
        array = np.asarray(value)
        return kind, array.shape, array.dtype, hashlib.blake2b(array.tobytes()).digest()
    if isinstance(value, types.FunctionType):
        return _function_key(value)
    if isinstance(value, Tensor):
        return kind, Identity(value._array)
    if isinstance(value, Optimizer):
        return kind, static_key(take_apart(value).settings, seen)
    seen = {} if seen is None else seen
    if not isinstance(value, tuple):
        if id(value) in seen:
            return "again", seen[id(value)][0]
        seen[id(value)] = len(seen), value
    if isinstance(value, dict):
        return kind, tuple([(static_key(k, seen), static_key(x, seen)) for k, x in value.items()])
    if isinstance(value, list | tuple):
        return kind, tuple([static_key(item, seen) for item in value])
    if isinstance(value, set | frozenset):
        return kind, frozenset(static_key(item, {}) for item in value)
    if _is_library_value(value):
        return kind, value
    state = dict(getattr(value, "__dict__", {}))
    inner = [item for item in referents(value) if item is not kind]
    return kind, static_key(state, seen), static_key(inner, seen), _hidden(value)


def _hidden(value: Any) -> Hashable:
    """What tells two objects apart whose classes keep more than their attributes show."""
    kind: Any = type(value)
    if not _has_hidden_state(kind):
        return None
    return Identity(value) if kind.__hash__ is None else value


@functools.lru_cache(maxsize=256)
def _has_hidden_state(kind: Any) -> bool:
    bases = (cls for cls in kind.__mro__ if cls not in _PLAIN and cls.__module__ != "typing")
    return kind is object or any(map(is_native, bases))


def can_change(value: object) -> bool:
    """Whether a static value could change in place, so that two calls cannot share it.

    A dict here is only the template of one, and a tuple is a key or describes a pytree.
    """
    kind, shared = type(value), (*OPAQUE, dict, functools.partial, tuple, types.FunctionType)
    if isinstance(value, shared) or _is_library_value(value):
        return False
    return kind.__hash__ is None or not is_native(kind)


def _is_library_value(value: object) -> bool:
    """Whether `value` is an immutable thing of JAX or burngen, which may keep caches inside."""
    package = type(value).__module__.partition(".")[0]
    return package in ("burngen", "jax", "jaxlib", "pathlib") and type(value).__hash__ is not None


def _function_key(function: types.FunctionType) -> Hashable:
    """Two functions from one `def` or `lambda` are equal if they closed over the same things."""
    held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    held += vars(function).values()
    for cell in function.__closure__ or ():
        try:
            held.append(cell.cell_contents)
        except ValueError:
            held.append(None)
    closure = tuple(atom_key(x) if type(x) in ATOMS else Identity(x) for x in held)
    return Identity(function.__code__), Identity(function.__globals__), closure


class Identity:
    """A key that equals only the key of the same object, which it keeps alive."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)
