"""What a function can reach without being passed it, found from the names in its code."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from burngen.core import Param, RunningState
from burngen.core.foreign import ATOMS
from burngen.core.schema import is_module
from burngen.optim import Optimizer
from burngen.transforms.mentions import Mentions, mentions_of
from burngen.transforms.statics import atom_key

_ABSENT = object()
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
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
    uses: frozenset[str] | None = None
    """The attributes of the value that are used through this binding, where that is known."""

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
            if not isinstance(self.parent.value, type):
                return  # Only the binding that reaches the class itself can write to it.
            holder = _Attributes(self.parent.value)
        if self.value is _ABSENT:
            del holder[self.key]
        else:
            with contextlib.suppress(IndexError):
                holder[self.key] = self.value


class Reach:
    """The bindings that lead out from a function, short of installed libraries.

    Once an object is passed on, any code may use it. Then an attribute counts if any code that was
    reached mentions its name.
    """

    def __init__(self, function: Any, name: str) -> None:
        self.bindings: list[Binding] = []
        self.mentions = Mentions()
        self._package = str(getattr(inspect.unwrap(function), "__module__", "")).split(".")[0]
        self._seen: set[int] = set()
        self._namespaces: list[tuple[Binding, set[str]]] = []
        self._uses: dict[int, frozenset[str] | None] = {}
        self.follow([Binding(name, (function,), 0, is_variable=True)])

    def follow(self, roots: Iterable[Binding]) -> None:
        """Add these bindings, and all that they lead to."""
        pending = list(roots)
        while pending:
            binding = pending.pop()
            self.bindings.append(binding)
            self._use(binding.value, binding.uses)
            if type(binding.value) not in ATOMS and id(binding.value) not in self._seen:
                self._seen.add(id(binding.value))
                pending += reversed(list(self._inside(binding)))
            if not pending:
                pending = [x for space in self._namespaces for x in self._attributes(*space)]

    def _use(self, value: Any, names: frozenset[str] | None) -> None:
        """Note that these attributes of `value` are used, and with them what its methods use."""
        known = self._uses.get(id(value), frozenset())
        if known is None or names is None or isinstance(value, type):
            self._uses[id(value)] = None
            return
        self._uses[id(value)] = known | names
        for name in names - known:
            member = inspect.getattr_static(type(value), name, None)
            if hasattr(member, "__get__") and not isinstance(member, staticmethod):
                self._use(value, _uses_of_self(getattr(member, "fget", member)))

    def _inside(self, binding: Binding) -> Iterator[Binding]:
        value, name = binding.value, binding.name
        fixed: dict[str, Any] = {}
        if isinstance(value, types.FunctionType):
            yield from self._of_function(binding)
        elif isinstance(value, types.MethodType):
            uses = _uses_of_self(value.__func__)
            yield Binding("self", (value.__self__,), 0, binding, is_variable=True, uses=uses)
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
        elif not is_stateful(value) and (self._is_users_class(type(value)) or _is_plain(value)):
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
        mentions = mentions_of(code)
        self.mentions = self.mentions.joined(mentions)
        for key in sorted(mentions.globals):
            if key in function.__globals__ or key not in function.__builtins__:
                uses = mentions.attributes_of(key)
                yield Binding(key, function.__globals__, key, binding, is_variable=True, uses=uses)
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            holder, uses = _Attributes(cell), mentions.attributes_of(key)
            yield Binding(key, holder, "cell_contents", binding, is_variable=True, uses=uses)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        for at in range(len(defaults)):
            yield Binding(f"a default of {binding.name}", defaults, at, binding, is_variable=True)

    def _attributes(self, owner: Binding, taken: set[str]) -> Iterator[Binding]:
        """The attributes of a namespace that are used by now, and were not `taken` before."""
        value, mentions = owner.value, self.mentions
        names = self._uses[id(value)]
        called = mentions.called | _implicit_methods(value)
        for key in sorted(
            (mentions.read | mentions.stored | called if names is None else names) - taken
        ):
            found = [Binding(f"{owner.name}.{key}", x, key, owner) for x in self._homes(value, key)]
            if key in mentions.stored or any(
                x.value is not _ABSENT and (key in mentions.read or _is_method(x.value))
                for x in found
            ):
                taken.add(key)
                yield from found

    def _homes(self, value: Any, key: str) -> Iterator[Any]:
        """The places in which Python looks for an attribute."""
        if isinstance(getattr(type(value), key, None), types.MemberDescriptorType):
            yield _Attributes(value)
        else:
            yield getattr(value, "__dict__", {})
        for cls in value.__mro__[1:] if isinstance(value, type) else type(value).__mro__:
            if key in vars(cls) and self._is_users_class(cls):
                yield vars(cls)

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


def _uses_of_self(method: Any) -> frozenset[str] | None:
    if isinstance(method, types.MemberDescriptorType):
        return frozenset()
    if not isinstance(method, types.FunctionType) or not method.__code__.co_argcount:
        return None
    return mentions_of(method.__code__).attributes_of(method.__code__.co_varnames[0])


def _implicit_methods(value: Any) -> set[str]:
    """The methods of an object or class that run although the user's code does not name them."""
    cls = value if isinstance(value, type) else type(value)
    if issubclass(cls, Optimizer):
        return {"init", "update"}
    return {"__call__", "__getitem__", *(["forward"] if hasattr(cls, "__burngen__") else [])}


def _is_method(value: object) -> bool:
    return callable(value) or isinstance(value, classmethod | property)


def _is_plain(value: object) -> bool:
    return type(value) is types.SimpleNamespace or type(value).__module__ == "argparse"
