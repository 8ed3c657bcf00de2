"""What a function can reach without being passed it, found from the names in its code."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import inspect
import sys
import sysconfig
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any

from burngen.core import Param, RunningState
from burngen.core.foreign import ATOMS, OPAQUE, is_holder, referents
from burngen.core.schema import is_module
from burngen.optim import Optimizer
from burngen.transforms.inputs import Inputs, paths_of_parameter
from burngen.transforms.mentions import Mentions, mentions_of
from burngen.transforms.paths import Path, Step
from burngen.transforms.statics import atom_key

_ABSENT = object()
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
ITEMS = 64
"""A longer container is data, and following each item would slow every call."""
_DEPTH = 7
"""How many references may lie between a library's wrapper and the function that it holds."""
_NUMERIC = ("burngen", "jax", "jaxlib", "numpy", "math", "builtins", "functools", "itertools")
"""Packages that neither keep the user's settings nor read attributes which no code names."""
_NOT_RUN = ("__init__", "__post_init__", "__new__", "__init_subclass__", "__del__", "__repr__")


def is_stateful(value: object) -> bool:
    return is_module(value) or isinstance(value, Param | RunningState | Optimizer)


def is_memoized(value: object) -> bool:
    """Whether `value` is a function under `functools.cache` or `lru_cache`."""
    return isinstance(value, functools._lru_cache_wrapper)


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


@dataclasses.dataclass(eq=False)
class Binding:
    """One variable, attribute or item, `holder[key]`, and what it held when it was found."""

    name: str
    holder: Any
    key: Any
    parent: Binding | None = None
    is_variable: bool = False
    uses: frozenset[str] | None = None
    """The attributes of the value that are used through this binding, where that is known."""
    step: Step = None
    """What leads here from the parent's value, for an attribute or an item."""
    paths: frozenset[Path] = frozenset()
    """For a variable, what its function takes of the value."""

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
        if type(now) is tuple is type(self.value) and ATOMS.issuperset(map(type, now)):
            return [*map(atom_key, now)] != [*map(atom_key, self.value)]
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
    reached mentions its name, and every one counts if some code could read it without naming it.
    """

    def __init__(self, function: Any, name: str) -> None:
        self.bindings: list[Binding] = []
        self.mentions = Mentions()
        self._package = _package(getattr(inspect.unwrap(function), "__module__", ""))
        self._seen: set[int] = set()
        self._namespaces: list[tuple[Binding, set[str]]] = []
        self._uses: dict[int, frozenset[str] | None] = {}
        self._whole: set[int] = set()
        self._has_unread_code = False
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
                pending = self._new_attributes()
            if not pending and self._widen():
                pending = self._new_attributes()

    def inputs(self, exposed: Iterable[int] | None = None) -> Inputs:
        """What the code takes of the bindings."""
        if exposed is None:
            exposed = (id(x.value) for x, _ in self._namespaces if self._is_wrapper(x.value))
        passed = {key for key, names in self._uses.items() if names is None}
        return Inputs(self.bindings, self.mentions.taken, passed, set(exposed))

    def functions_in(self, value: Any) -> list[Any]:
        """The user's functions that a value holds, as a partial or a `bg.primitive` does."""
        found: list[Any] = []
        level, seen = [value], {id(value): value}
        for _ in range(_DEPTH):
            parts = {id(part): part for item in level for part in _parts(item)}
            level = []
            for key, part in parts.items():
                if key not in seen and type(part) not in ATOMS:
                    seen[key] = part
                    is_found = self._is_users_callable(part) or is_memoized(part)
                    (found if is_found else level).append(part)
        return found

    def _new_attributes(self) -> list[Binding]:
        return [x for space in self._namespaces for x in self._attributes(*space)]

    def _widen(self) -> bool:
        """Take whole the objects that may reach `vars` or a library. Whether there are more."""
        mentions, count = self.mentions, len(self._whole)
        reflects = "__dict__" in mentions.read or not mentions.globals.isdisjoint(
            ["vars", "getattr"]
        )
        objects = [x.value for x, _ in self._namespaces if self._is_own_object(x.value)]
        if objects and (reflects or self._has_unread_code):
            self._whole.update(map(id, filter(self.inputs(self._whole).is_handed_on, objects)))
        return len(self._whole) > count

    def _use(self, value: Any, names: frozenset[str] | None) -> None:
        """Note that these attributes of `value` are used, and with them what its methods use."""
        known = self._uses.get(id(value), frozenset())
        is_open = isinstance(value, type) or hasattr(type(value), "__getattr__")
        if known is None or names is None or is_open:
            self._uses[id(value)] = None
            return
        self._uses[id(value)] = known | names
        for name in names - known:
            member = inspect.getattr_static(type(value), name, None)
            if hasattr(member, "__get__") and not isinstance(member, staticmethod):
                self._use(value, _uses_of_self(getattr(member, "fget", member)))

    def _inside(self, binding: Binding) -> Iterator[Binding]:
        value, name = binding.value, binding.name
        fixed: list[Any] = []
        if isinstance(value, types.MethodType):
            uses, paths = _uses_of_self(value.__func__), paths_of_parameter(value.__func__, 0)
            yield Binding("self", (value.__self__,), 0, binding, True, uses, paths=paths)
            fixed = [value.__func__]
        elif isinstance(value, functools.partial):
            yield Binding(name, (value.func,), 0, binding, is_variable=True)
            parts: list[tuple[Any, Any]] = [*enumerate(value.args), *value.keywords.items()]
            for key, part in parts:
                label = key if isinstance(key, str) else f"argument {key} of {name}"
                paths = paths_of_parameter(value.func, key)
                yield Binding(label, (part,), 0, binding, is_variable=True, paths=paths)
        elif isinstance(value, property):
            fixed = [value.fget]
        elif isinstance(value, staticmethod | classmethod):
            fixed = [value.__func__]
        elif isinstance(value, types.MappingProxyType):
            fixed = list(referents(value))
        elif isinstance(value, types.ModuleType | type):
            if self._is_users_namespace(value):
                self._namespaces.append((binding, set()))
            else:
                self._meet_library(value.__module__ if isinstance(value, type) else value.__name__)
        elif not is_stateful(value):
            yield from self._of_object(binding)
        for part in fixed:
            yield Binding(name, (part,), 0, binding)

    def _of_object(self, binding: Binding) -> Iterator[Binding]:
        value, name = binding.value, binding.name
        if isinstance(value, list | tuple | dict) and len(value) <= ITEMS:
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                yield Binding(f"{name}[{key!r}]", value, key, binding, step=(key,))
        if isinstance(value, types.FunctionType) and self._is_users_callable(value):
            yield from self._of_function(binding)
        elif not self._is_own_object(value) and (
            callable(value) or hasattr(type(value), "__get__")
        ):
            self._meet_library(getattr(value, "__module__", None))
            for part in self.functions_in(value):
                yield Binding(name, (part,), 0, binding)
        if isinstance(value, types.FunctionType):
            has_attributes = bool(vars(value))
        else:
            is_closed = isinstance(value, OPAQUE) or _package(type(value).__module__) in _NUMERIC
            has_attributes = self._is_own_object(value) or not is_closed
        if has_attributes:
            self._namespaces.append((binding, set()))
            if self._is_wrapper(value):
                self._whole.add(id(value))

    def _of_function(self, binding: Binding) -> Iterator[Binding]:
        function = binding.value
        code = function.__code__
        mentions = mentions_of(code)
        self.mentions = self.mentions.joined(mentions)

        def variable(name: str, holder: Any, key: str) -> Binding:
            uses, paths = mentions.attributes_of(name), mentions.paths_from(name)
            return Binding(name, holder, key, binding, True, uses, paths=paths)

        for key in sorted(mentions.globals):
            if key in function.__globals__ or key not in function.__builtins__:
                yield variable(key, function.__globals__, key)
        for key, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield variable(key, _Attributes(cell), "cell_contents")
        names = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        for key, value in (defaults | (function.__kwdefaults__ or {})).items():
            label, paths = f"a default of {binding.name}", mentions.paths_from(key)
            yield Binding(label, (value,), 0, binding, is_variable=True, paths=paths)

    def _attributes(self, owner: Binding, taken: set[str]) -> Iterator[Binding]:
        """The attributes of a namespace that are used by now, and were not `taken` before."""
        value, mentions = owner.value, self.mentions
        names = self._uses[id(value)]
        if names is None:
            names = mentions.read | mentions.stored | mentions.called | _implicit_methods(owner)
        every = _attribute_names(value) if id(value) in self._whole else set()
        if id(value) in self._whole and "__dict__" not in taken and _has_dict(value):
            # For the attributes that it gains. Those that it has get a binding each.
            taken.add("__dict__")
            self._seen.add(id(vars(value)))
            yield Binding(f"vars({owner.name})", _Attributes(value), "__dict__", owner)
        is_own = isinstance(value, types.ModuleType | type) or self._is_own_object(value)
        for key in sorted((names | every) - taken):
            homes = self._homes(value, key)
            found = [Binding(f"{owner.name}.{key}", x, key, owner, step=key) for x in homes]
            is_read = key in mentions.read or key in every
            if (is_own and key in mentions.stored) or any(
                x.value is not _ABSENT and (is_read or _is_method(x.value)) for x in found
            ):
                taken.add(key)
                yield from found

    def _homes(self, value: Any, key: str) -> Iterator[Any]:
        """The places in which Python looks for an attribute."""
        is_slot = isinstance(getattr(type(value), key, None), types.MemberDescriptorType)
        if is_slot or (isinstance(value, threading.local) and not hasattr(type(value), key)):
            yield _Attributes(value)
        else:
            yield vars(value) if _has_dict(value) else {}
        for cls in value.__mro__[1:] if isinstance(value, type) else type(value).__mro__:
            if key in vars(cls) and self._is_users_class(cls):
                yield vars(cls)

    def _meet_library(self, module: str | None) -> None:
        self._has_unread_code |= module is not None and _package(module) not in _NUMERIC

    def _is_own_object(self, value: Any) -> bool:
        """Whether only the user's code decides what attributes `value` has."""
        kind, package = type(value), _package(type(value).__module__)
        if isinstance(value, type) or package in _NUMERIC:
            return False
        is_plain = (
            isinstance(value, types.SimpleNamespace | threading.local) or package == "argparse"
        )
        return is_plain or dataclasses.is_dataclass(kind) or self._is_users_class(kind)

    def _is_wrapper(self, value: Any) -> bool:
        """Whether a library's code looks up items or attributes in `value`, as in a UserDict."""
        return not callable(value) and any(
            not vars(cls).keys().isdisjoint(["__getitem__", "__getattr__"])
            and _package(cls.__module__) not in _NUMERIC
            and not self._is_users_class(cls)
            for cls in type(value).__mro__
        )

    def _is_users_callable(self, value: Any) -> bool:
        function = value.__func__ if isinstance(value, types.MethodType) else value
        if not isinstance(function, types.FunctionType):
            return callable(function) and self._is_own_object(function)
        # Not `__module__`, which a wrapper copies from what it wraps.
        return self._is_users(function.__globals__.get("__name__"), function.__code__.co_filename)

    def _is_users_namespace(self, value: types.ModuleType | type) -> bool:
        if isinstance(value, type):
            return self._is_users_class(value)
        return self._is_users(value.__name__, vars(value).get("__file__"))

    def _is_users_class(self, cls: type) -> bool:
        home = sys.modules.get(cls.__module__)
        # A class of the REPL or a notebook has no file, and a built-in one has no Python code.
        file = getattr(home, "__file__", None if getattr(home, "__spec__", None) else "")
        return self._is_users(cls.__module__, file)

    def _is_users(self, module: str | None, file: str | None) -> bool:
        package = _package(module)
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


def _implicit_methods(owner: Binding) -> set[str]:
    """The methods of an object or class that run although the user's code does not name them."""
    cls = owner.value if isinstance(owner.value, type) else type(owner.value)
    if issubclass(cls, Optimizer):
        return {"init", "update"}
    # A dataclass's generated methods would count as reading every field.
    written = {
        name
        for base in cls.__mro__[:-1]
        for name, member in vars(base).items()
        if name.startswith("__")
        and isinstance(member, types.FunctionType)
        and member.__code__.co_qualname.endswith(f"{base.__name__}.{name}")
    }
    if hasattr(cls, "__burngen__"):
        return {"__call__", "__getitem__", "forward", *written.difference(_NOT_RUN)}
    is_constructed = cls is owner.value and () in owner.paths
    return {"__call__", "__getitem__", *written.difference(() if is_constructed else _NOT_RUN)}


def _is_method(value: object) -> bool:
    return callable(value) or isinstance(value, classmethod | property | functools.cached_property)


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _has_dict(value: Any) -> bool:
    """Unlike `hasattr`, this runs no `__getattr__`."""
    return bool(type(value).__dictoffset__) or isinstance(value, threading.local)


def _attribute_names(value: Any) -> set[str]:
    members = [item for cls in type(value).__mro__ for item in vars(cls).items()]
    slots = {name for name, member in members if isinstance(member, types.MemberDescriptorType)}
    names = slots.union(vars(value) if _has_dict(value) else ())
    return {name for name in names if not name.startswith("__")}


def _parts(value: Any) -> Iterable[Any]:
    """What a wrapper holds, short of data."""
    is_long = isinstance(value, list | tuple | dict | set) and len(value) > ITEMS
    if is_long or isinstance(value, OPAQUE) or is_holder(value) or is_stateful(value):
        return ()
    return referents(value) if isinstance(value, types.FunctionType) else gc.get_referents(value)
