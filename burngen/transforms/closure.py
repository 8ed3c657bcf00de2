"""What a compiled function reads without being passed it, and whether that has changed.

A trace builds such values into the program. They are found in two ways: by following the names
that the function's code mentions, and from the reads that modules report while it is traced.
"""

from __future__ import annotations

import dis
import functools
import operator
import sys
import sysconfig
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from burngen.core import Param, RunningState
from burngen.core.foreign import ATOMS, find_holder
from burngen.core.schema import is_module
from burngen.errors import TraceError
from burngen.optim import GradientsParams, Optimizer
from burngen.tensor import Tensor
from burngen.transforms.flat import Flattener
from burngen.transforms.statics import atom_key

_ABSENT = object()
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
# A longer container is data, and watching each item would slow every call.
_ITEMS = 64


def is_stateful(value: object) -> bool:
    return is_module(value) or isinstance(value, Param | RunningState | Optimizer)


@dataclass(eq=False)
class Binding:
    """One name, attribute or item that the function can reach, and what it held."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], None] | None
    value: Any
    parent: Binding | None
    items: Any = None
    """For a list or dict, a shallow copy."""
    contents: Fingerprint | None = None

    def now(self) -> Any:
        try:
            return self.read()
        except (LookupError, ValueError):
            return _ABSENT

    def is_rebound(self) -> bool:
        now = self.now()
        if now is self.value:
            return False
        return type(now) not in ATOMS or atom_key(now) != atom_key(self.value)

    def is_resized(self) -> bool:
        return self.items is not None and len(self.items) != len(self.value)


class Fingerprint:
    """The structure, ids and arrays of a module, tensor or optimizer. It does not keep it alive."""

    def __init__(self, value: Any) -> None:
        flat = Flattener(everything=True)
        self._form = flat.flatten(value), flat.ids
        self._arrays = flat.arrays

    def matches(self, value: Any) -> bool:
        now = Fingerprint(value)
        return now._form == self._form and all(map(operator.is_, now._arrays, self._arrays))


def bindings(function: Any) -> list[Binding]:
    """Everything that the code of `function` can reach by name, outside installed libraries."""
    found: list[Binding] = []
    seen: set[int] = set()
    name = getattr(function, "__name__", "the function")
    pending: list[tuple[Any, ...]] = [(None, name, lambda: function, None, frozenset())]
    while pending:
        parent, name, read, write, names = pending.pop()
        binding = Binding(name, read, write, None, parent)
        value = binding.value = binding.now()
        found.append(binding)
        if type(value) in (list, dict):
            binding.items = value.copy()
        if type(value) not in ATOMS and id(value) not in seen:
            seen.add(id(value))
            pending += [(binding, *inner) for inner in _reachable(value, name, names)][::-1]
    return found


def _reachable(value: Any, name: str, names: frozenset[str]) -> Iterator[tuple[Any, ...]]:
    """`(name, read, write, attribute names)` for what `value` leads to."""

    def item(label: str, holder: Any, key: Any, names: frozenset[str]) -> tuple[Any, ...]:
        write = functools.partial(operator.setitem, holder, key)
        mutable = isinstance(holder, list | dict)
        return label, functools.partial(operator.getitem, holder, key), mutable and write, names

    if is_stateful(value) or isinstance(value, Tensor):
        return
    if isinstance(value, types.FunctionType):
        if _is_library(value.__code__.co_filename, value.__module__):
            if hasattr(value, "__wrapped__"):
                yield item(name, vars(value), "__wrapped__", names)
            return
        loaded, attributes = _names(value.__code__)
        for key in sorted(loaded & value.__globals__.keys()):
            yield item(key, value.__globals__, key, attributes)
        for key, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            access = (functools.partial(f, cell, "cell_contents") for f in (getattr, setattr))
            yield key, *access, attributes
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        for position in range(len(defaults)):
            yield item(f"a default argument of {name}", defaults, position, attributes)
    elif isinstance(value, types.MethodType):
        code = getattr(value.__func__, "__code__", None)
        yield item("self", (value.__self__,), 0, _names(code)[1] if code else names)
        yield item(name, (value.__func__,), 0, names)
    elif isinstance(value, functools.partial):
        code = getattr(value.func, "__code__", None)
        parts = (value.func, *value.args, *value.keywords.values())
        for position in range(len(parts)):
            yield item(name, parts, position, _names(code)[1] if code else names)
    elif isinstance(value, list | tuple | dict):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys if len(keys) <= _ITEMS else ():
            yield item(f"{name}[{key!r}]", value, key, names)
    elif isinstance(value, types.ModuleType):
        if not _is_library(getattr(value, "__file__", None), value.__name__):
            for key in sorted(names & vars(value).keys()):
                yield item(f"{name}.{key}", vars(value), key, names)
    elif not isinstance(value, type) and _is_users_object(value):
        for key in sorted(names & vars(value).keys()):
            yield item(f"{name}.{key}", vars(value), key, names)
        for key in sorted(names | {"__call__"}):
            if isinstance(method := getattr(type(value), key, None), types.FunctionType):
                for used in sorted(_names(method.__code__)[1] & vars(value).keys() - names):
                    yield item(f"{name}.{used}", vars(value), used, names)
                yield item(f"{name}.{key}", (method,), 0, names)


def _is_users_object(value: object) -> bool:
    home = type(value).__module__
    is_plain = isinstance(value, types.SimpleNamespace) or home == "argparse"
    file = getattr(sys.modules.get(home), "__file__", "")
    return hasattr(value, "__dict__") and (is_plain or not _is_library(file, home))


def _is_library(file: str | None, module: str | None) -> bool:
    return file is None or file.startswith(_LIBRARIES) or str(module).split(".")[0] == "burngen"


def _names(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals and the attribute names that `code` and the functions inside it mention."""
    instructions = [i for i in dis.get_instructions(code) if i.opcode in dis.hasname]
    loaded = {i.argval for i in instructions if "GLOBAL" in i.opname or "NAME" in i.opname}
    attributes = {i.argval for i in instructions if "ATTR" in i.opname or "METHOD" in i.opname}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = _names(constant)
            loaded |= inner[0]
            attributes |= inner[1]
    return frozenset(loaded), frozenset(attributes)


class Watch:
    """The closed-over values of one trace, from just before it until the program is dropped."""

    def __init__(self, function: Any, name: str) -> None:
        self._name = name
        self._bindings = bindings(function)
        self._unnamed: list[tuple[str, weakref.ref[Any], Fingerprint]] = []
        for binding in self._bindings:
            if is_stateful(binding.value) or isinstance(binding.value, Tensor):
                binding.contents = Fingerprint(binding.value)

    def name_of(self, value: object) -> str | None:
        """The name under which the function reaches `value`, or the module that holds it."""
        for binding in self._bindings:
            if binding.contents is not None and any(x is value for x in _inside(binding.value)):
                return binding.name
        return None

    def undo(self) -> str | None:
        """Take back what the trace stored in closed-over places. Gives the name of the first."""
        first = None
        for binding in reversed(self._bindings):
            if binding.is_resized() and _gained_state(binding):
                binding.value.clear()
                (binding.value.update if type(binding.value) is dict else binding.value.extend)(
                    binding.items
                )
            elif binding.is_rebound() and (_holds_state(binding.now()) or binding.contents):
                if binding.write:
                    binding.write(binding.value)
            elif binding.contents is None or binding.contents.matches(binding.value):
                continue
            elif isinstance(binding.value, Tensor) and not isinstance(binding.value, Param):
                binding.value._array, binding.value._node = binding.contents._arrays[0], None
            first = binding.name
        return first

    def settle(self, read: list[Any]) -> None:
        """Start watching, after a trace that also `read` these modules, Params and states."""
        # What the function changes itself, such as a count of its calls, is no input to it.
        dropped: set[Binding | None] = set()
        for binding in self._bindings:
            if binding.parent in dropped or binding.is_rebound() or binding.is_resized():
                dropped.add(binding)
        self._bindings = [binding for binding in self._bindings[1:] if binding not in dropped] + [
            binding for binding in self._bindings[:1] if binding.contents is not None
        ]
        covered = {
            id(x) for b in self._bindings if b.contents is not None for x in _inside(b.value)
        }
        for value in read:
            if id(value) not in covered:
                covered.update(map(id, _inside(value)))
                self._unnamed.append((type(value).__name__, weakref.ref(value), Fingerprint(value)))

    def is_current(self) -> bool:
        """Whether the program still holds. A plain value that changed only needs a new trace.

        Raises:
            TraceError: A closed-over module or optimizer has changed.
        """
        current = True
        for binding in self._bindings:
            contents = binding.contents
            if binding.is_rebound() or (contents and not contents.matches(binding.value)):
                if is_stateful(binding.value) and contents:
                    raise self._stale(f"`{binding.name}`")
                current = False
            elif binding.is_resized() and len(binding.items) <= _ITEMS:
                current = False
        for kind, reference, contents in self._unnamed:
            if (value := reference()) is None or not contents.matches(value):
                raise self._stale(f"a {kind}")
        return current

    def _stale(self, what: str) -> TraceError:
        return TraceError(
            f"bg.jit({self._name}) closed over {what}, which has changed since it was compiled, so "
            "the call would use stale values. Pass it as an argument."
        )


def _inside(value: Any) -> list[Any]:
    flat = Flattener(everything=True)
    flat.flatten(value)
    return flat.objects


def _holds_state(value: object) -> bool:
    jax = sys.modules["jax"]
    inner = jax.tree.leaves(value, lambda x: isinstance(x, GradientsParams))
    kinds = GradientsParams | Optimizer | jax.core.Tracer
    return find_holder(value) is not None or any(isinstance(x, kinds) for x in inner)


def _gained_state(binding: Binding) -> bool:
    old, new = (x.values() if type(x) is dict else x for x in (binding.items, binding.value))
    known = set(map(id, old))
    return any(_holds_state(item) for item in new if id(item) not in known)
