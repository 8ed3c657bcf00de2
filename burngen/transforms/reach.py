"""What a function can reach without being passed it, found from the names in its code."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import sys
import sysconfig
import types
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from burngen.core import Param, RunningState
from burngen.core.foreign import ATOMS
from burngen.core.schema import is_module
from burngen.optim import Optimizer
from burngen.transforms.statics import atom_key

_ABSENT = object()
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
# Methods that run although no code names them.
_IMPLICIT = frozenset({"__call__", "__getitem__", "forward", "update"})
ITEMS = 64
"""A longer container is data, and following each item would slow every call."""


def is_stateful(value: object) -> bool:
    return is_module(value) or isinstance(value, Param | RunningState | Optimizer)


class _Attributes:
    """The attributes of an object without a `__dict__`, as items."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._owner, name)


@dataclass(eq=False)
class Binding:
    """One variable, attribute or item, `holder[key]`, and what it held when it was found."""

    name: str
    holder: Any
    key: Any
    parent: Binding | None = None
    is_variable: bool = False

    def __post_init__(self) -> None:
        self.value = self.now()

    def now(self) -> Any:
        try:
            holder = self.holder
            # With `get`, a defaultdict gains no entry.
            return holder.get(self.key, _ABSENT) if isinstance(holder, dict) else holder[self.key]
        except (LookupError, ValueError, AttributeError):
            return _ABSENT

    def is_rebound(self) -> bool:
        now = self.now()
        if now is self.value:
            return False
        return type(now) not in ATOMS or atom_key(now) != atom_key(self.value)

    def restore(self) -> None:
        holder = self.holder
        if isinstance(holder, types.MappingProxyType) and self.parent is not None:
            holder = _Attributes(self.parent.value)
        if self.value is _ABSENT:
            del holder[self.key]
        else:
            with contextlib.suppress(IndexError):
                holder[self.key] = self.value


class Mentions(NamedTuple):
    """The names in some code, by how it uses them."""

    globals: frozenset[str] = frozenset()
    read: frozenset[str] = frozenset()
    """Attributes whose value it takes."""
    called: frozenset[str] = frozenset()
    """Attributes that it calls."""
    stored: frozenset[str] = frozenset()
    """Attributes that it assigns."""
    strings: frozenset[str] = frozenset()
    fed_back: frozenset[str] = frozenset()
    """Variables and attributes that it assigns, and reads for more than a `+=`."""

    def joined(self, other: Mentions) -> Mentions:
        return Mentions(*map(frozenset.union, self, other))


@functools.lru_cache(maxsize=1024)
def _mentions(code: types.CodeType) -> Mentions:
    """What `code` and the functions inside it mention."""
    uses: dict[str, Counter[str]] = {kind: Counter() for kind in ("LOAD", "STORE", "CALL")}
    globals_: set[str] = set()
    attributes: set[str] = set()
    for step in dis.get_instructions(code):
        verb, _, place = step.opname.partition("_")
        if verb not in ("LOAD", "STORE"):
            continue
        if place == "METHOD" or (place == "ATTR" and "NULL" in step.argrepr):
            uses["CALL"][step.argval] += 1
        elif place in ("ATTR", "SUPER_ATTR", "GLOBAL", "NAME", "DEREF"):
            uses[verb][step.argval] += 1
            if place != "DEREF":
                (attributes if "ATTR" in place else globals_).add(step.argval)
    loads, stores = uses["LOAD"], uses["STORE"]
    strings = frozenset(text for text in code.co_consts if isinstance(text, str))
    found = Mentions(
        frozenset(globals_),
        frozenset(attributes & loads.keys()).union(strings if "getattr" in globals_ else ()),
        frozenset(uses["CALL"]),
        frozenset(attributes & stores.keys()),
        strings,
        frozenset(name for name in stores if loads[name] > stores[name]) - set(code.co_cellvars),
    )
    inner = (_mentions(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return functools.reduce(Mentions.joined, inner, found)


class Reach:
    """The bindings that lead out from a function, short of installed libraries.

    An object does not tell which code will use it, so an attribute counts if any code that was
    reached mentions its name.
    """

    def __init__(self, function: Any, name: str) -> None:
        self.bindings: list[Binding] = []
        self.mentions = Mentions(called=_IMPLICIT)
        self._package = str(getattr(inspect.unwrap(function), "__module__", "")).split(".")[0]
        self._seen: set[int] = set()
        self._namespaces: list[tuple[Binding, set[str]]] = []
        self.follow([Binding(name, (function,), 0, is_variable=True)])

    def follow(self, roots: Iterable[Binding]) -> None:
        """Add these bindings, and all that they lead to."""
        pending = list(roots)
        while pending:
            binding = pending.pop()
            self.bindings.append(binding)
            if type(binding.value) not in ATOMS and id(binding.value) not in self._seen:
                self._seen.add(id(binding.value))
                pending += reversed(list(self._inside(binding)))
            if not pending:
                pending = [x for space in self._namespaces for x in self._attributes(*space)]

    def _inside(self, binding: Binding) -> Iterator[Binding]:
        value, name = binding.value, binding.name
        fixed: dict[str, Any] = {}
        if isinstance(value, types.FunctionType):
            yield from self._of_function(binding)
        elif isinstance(value, types.MethodType):
            yield Binding("self", (value.__self__,), 0, binding, is_variable=True)
            fixed = {name: value.__func__}
        elif isinstance(value, functools.partial):
            parts = {f"argument {at} of {name}": x for at, x in enumerate(value.args)}
            for label, part in ({name: value.func} | parts | value.keywords).items():
                yield Binding(label, (part,), 0, binding, is_variable=True)
        elif isinstance(value, property):
            fixed = {name: value.fget}
        elif isinstance(value, staticmethod | classmethod):
            fixed = {name: value.__func__}
        elif isinstance(value, list | tuple | dict):
            if len(value) <= ITEMS:
                for key in list(value) if isinstance(value, dict) else range(len(value)):
                    yield Binding(f"{name}[{key!r}]", value, key, binding)
        elif isinstance(value, types.ModuleType):
            if self._is_users(value.__name__, vars(value).get("__file__")):
                self._namespaces.append((binding, set()))
        elif isinstance(value, type):
            if self._is_users_class(value):
                self._namespaces.append((binding, set()))
                fixed = {base.__name__: base for base in value.__bases__}
        elif self._is_users_class(type(value)) or _is_plain_namespace(value):
            fixed = {type(value).__name__: type(value)}
            if not is_stateful(value):
                self._namespaces.append((binding, set()))
        for label, part in fixed.items():
            yield Binding(label, (part,), 0, binding)

    def _of_function(self, binding: Binding) -> Iterator[Binding]:
        function = binding.value
        code = function.__code__
        if not self._is_users(function.__module__, code.co_filename):
            if "__wrapped__" in vars(function):
                yield Binding(binding.name, vars(function), "__wrapped__", binding)
            return
        mentions = _mentions(code)
        self.mentions = self.mentions.joined(mentions)
        for key in sorted(mentions.globals):
            if key in function.__globals__ or key not in function.__builtins__:
                yield Binding(key, function.__globals__, key, binding, is_variable=True)
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield Binding(key, _Attributes(cell), "cell_contents", binding, is_variable=True)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        for at in range(len(defaults)):
            yield Binding(f"a default of {binding.name}", defaults, at, binding, is_variable=True)

    def _attributes(self, owner: Binding, taken: set[str]) -> Iterator[Binding]:
        """The attributes of a namespace that are mentioned by now, and were not `taken` before."""
        value, mentions = owner.value, self.mentions
        for key in sorted((mentions.read | mentions.called | mentions.stored) - taken):
            slot = getattr(type(value), key, None)
            if isinstance(slot, types.MemberDescriptorType) and not key.startswith("__"):
                holder: Any = _Attributes(value)
            else:
                holder = getattr(value, "__dict__", {})
            found = Binding(f"{owner.name}.{key}", holder, key, owner)
            is_used = key in mentions.read or callable(found.value)
            if key in mentions.stored or (is_used and found.value is not _ABSENT):
                taken.add(key)
                yield found

    def _is_users_class(self, cls: type) -> bool:
        home = sys.modules.get(cls.__module__)
        # A class of the REPL or a notebook has no file, and a built-in one has no Python code.
        file = getattr(home, "__file__", None if getattr(home, "__spec__", None) else "")
        return self._is_users(cls.__module__, file)

    def _is_users(self, module: str | None, file: str | None) -> bool:
        package = str(module).split(".")[0]
        if file is None or file.startswith(("<burngen", "<frozen")):
            return False
        if package in ("burngen", "jax", "functools"):
            return False
        return package == self._package or not file.startswith(_LIBRARIES)


def _is_plain_namespace(value: object) -> bool:
    return type(value) is types.SimpleNamespace or type(value).__module__ == "argparse"
