"""All that a function can reach without being passed it, and what of that cannot be seen into.

A value is taken whole, with all that it holds, unless a path leads straight to one part of it. A
kind of value that this file does not know is unseen, which costs time and leaves nothing stale.
"""

import abc
import builtins
import functools
import inspect
import sys
import types
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from burngen.core import ParamId
from burngen.core.calls import Hook, unhooked
from burngen.core.foreign import ATOMS, referents
from burngen.optim import Optimizer
from burngen.optim.optimizer import take_apart
from burngen.tensor import Tensor
from burngen.transforms.flat import Flattener, flattened
from burngen.transforms.watch import libraries, snapshots
from burngen.transforms.watch.libraries import Origin, Origins, is_published, module_of, package_of
from burngen.transforms.watch.members import Members
from burngen.transforms.watch.reader import LENGTH, Path, uses_of
from burngen.transforms.watch.snapshots import (
    ABSENT,
    BUFFERS,
    CACHE,
    CONTAINERS,
    GENERATORS,
    has_tensors,
)

_ADDERS = {("add",), ("append",), ("extend",)}
_KEYS: dict[type, tuple[type, ...]] = {dict: (int, str), list: (int,), tuple: (int,)}
_SIZED = (*CONTAINERS, np.ndarray)
_INTERNALS = {"__builtins__", "__closure__", "__globals__", "__subclasses__", "f_globals"}
_LAYOUT = ("__dict__", "__weakref__", "offset__")
"""The slots that CPython keeps for itself."""
_WALKS = ("visit", "map", "collect_devices", "into_record", "load_record")
_BOUND = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


class Reach:
    """The places and values that lead out from a function and from the code of its arguments."""

    def __init__(self, function: Any, name: str, arguments: Iterable[Flattener] = ()) -> None:
        self.places: dict[Hashable, snapshots.Binding] = {}
        self.holders: dict[int, tuple[str, Any]] = {}
        """By identity, each value that can change in place, with a name for it."""
        self.logs: dict[int, tuple[str, Any]] = {}
        """The containers that are added to. Unless one is a holder too, nothing reads it."""
        self.unseen: str | None = None
        """In words, the first thing that cannot be seen into."""
        self.met: set[int] = set()
        """The identity of each value that the function has other than as an argument."""
        self.ids: list[ParamId] = []
        """The ids that the function can compare with those of its arguments."""
        self._origins, self._members = Origins(function), Members()
        self._pending, self._seen = deque[tuple[str, Any, Path, str]](), dict[Hashable, Any]()
        self._spaces: dict[int, tuple[str, Any, Origin]] = {}
        """The classes and Python modules, whose members count only if they may be used."""
        self._user = ""
        """The function in whose code the present value was found."""
        self._follow(name, function)
        self._class("Tensor", Tensor)
        for flat in arguments:
            self._follow_held(flat, is_argument=True)
        while self._pending or self._follow_members():
            label, value, path, self._user = self._pending.popleft()
            self._step(label, value, path)
        self._watch_for_new_members()

    def _follow(self, name: str, value: Any, path: Path = (), is_argument: bool = False) -> None:
        if type(value) in ATOMS:
            return
        if not is_argument:
            self.met.add(id(value))
        if (key := (id(value), repr(path))) not in self._seen:
            self._seen[key] = value
            self._pending.append((name, value, path, self._user))

    def _place(self, name: str, holder: Any, key: Any, get: Any = None) -> Any:
        """Watch a variable, attribute or item. Gives its value."""
        if (at := (id(holder), key)) not in self.places:
            self.places[at] = snapshots.Binding(name, holder, key, get)
        return self.places[at].value

    def _through(self, name: str, holder: Any, key: Any, path: Path = ()) -> None:
        self._follow(name, self._place(name, holder, key), path)

    def _give_up(self, name: str) -> None:
        self.unseen = self.unseen or f"`{name}`" + (self._user and f" in `{self._user}`")

    def _origin(self, code: Any) -> Origin:
        return self._origins.of(module_of(code))

    def _step(self, name: str, value: Any, path: Path) -> None:
        kind = type(value)
        if libraries.is_exception(value):
            self._give_up(name)
        elif has_tensors(value):
            self.holders.setdefault(id(value), (name, value))
            self._follow_held(flattened(value))
        elif kind is ParamId:
            self.ids.append(value)
        elif kind in GENERATORS:
            self.holders.setdefault(id(value), (name, value))
        elif issubclass(kind, types.ModuleType):
            self._module(name, value, path)
        elif issubclass(kind, type):
            self._members.classes.add(value)
            if isinstance(value, abc.ABCMeta) and self._origin(value) is Origin.USER:
                self._place(name, abc, "register", abc.get_cache_token)
            self._class(name, value)
        elif kind is types.FunctionType:
            self._function(name, value)
        elif kind is Hook:
            self._follow(name, unhooked(value))
        elif issubclass(kind, _BOUND):
            self._bound(name, value, path)
        elif kind in (types.GenericAlias, types.MappingProxyType):
            for part in referents(value):
                self._follow(name, part)
        elif not (path and self._part(name, value, path)):
            self._whole(name, value)

    def _function(self, name: str, function: types.FunctionType) -> None:
        if (origin := self._origin(function)) is Origin.UNKNOWN:
            return self._give_up(name)
        if is_published(function):
            return self._members.names.add(function.__name__)
        if origin is Origin.PURE and _is_generated_walk(function):
            return  # It follows from the schema of its class, which is watched.
        # A notebook's autoreload gives the old function new code and defaults.
        uses = uses_of(code := self._place(name, function, "__code__"))
        parameters = reversed(code.co_varnames[: code.co_argcount])
        values = reversed(self._place(name, function, "__defaults__") or ())
        defaults = dict(zip(parameters, values, strict=False))
        self._through(f"a default of {name}", function, "__kwdefaults__")
        self._attributes(name, function)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if origin is Origin.USER:
            self._user = function.__qualname__
        if "super" in uses.names:  # It takes the class, and makes no object of it.
            cells.pop("__class__", None)
        for variable, path in uses.variables:
            path = _checked(path, function)
            label = variable if origin is Origin.USER else name
            self._follow(label, defaults.get(variable), path)
            if variable in cells:
                self._through(label, cells[variable], "cell_contents", path)
        if origin is Origin.PURE:
            return
        self._members.names.update(uses.names)
        for internal in _INTERNALS.intersection(uses.names):
            self._give_up(internal)
        # What pytest adds to an `assert` has names that are no identifiers.
        for variable, path in (use for use in uses.globals if use[0].isidentifier()):
            value = self._place(variable, function.__globals__, variable)
            value = vars(builtins).get(variable) if value is ABSENT else value
            self._follow(variable, value, _checked(path, function))
        for module in uses.imports:
            for candidate in _candidates(module, function.__globals__.get("__package__")):
                self._through(candidate, sys.modules, candidate)

    def _bound(self, name: str, method: Any, path: Path) -> None:
        owner = method.__self__
        if type(owner) in GENERATORS:
            self._follow(name, owner)
        elif isinstance(method, types.MethodType):
            self._bind(name, method.__func__, owner)
        elif owner is not None and not isinstance(owner, types.ModuleType):
            self._members.names.add(method.__name__)
            self._follow(name, owner, (method.__name__, *path))
        elif method in libraries.IMPURE_BUILTINS or self._origin(method) is not Origin.PURE:
            self._give_up(name)
        else:
            self._members.names.add(method.__name__)

    def _bind(self, name: str, function: Any, owner: Any) -> None:
        """Follow a method, and what it does with its object."""
        self._follow(name, function)
        self._members.names.add(getattr(function, "__name__", ""))
        code = getattr(function, "__code__", None)
        if code is None or not code.co_argcount or self._origin(function) is not Origin.USER:
            return self._follow(name, owner)
        for variable, path in uses_of(code).variables:
            if variable == code.co_varnames[0]:
                self._follow(variable, owner, _checked(path, function))

    def _part(self, name: str, value: Any, path: Path) -> bool:
        """Follow the first step of a path alone, if it is certain what that step reads."""
        kind, (step, *rest) = type(value), path
        if kind in (list, set, deque) and path in _ADDERS:
            self.logs.setdefault(id(value), (name, value))
            return True
        if type(step) is tuple:
            is_plain = type(step[0]) in _KEYS.get(kind, ())
            if is_plain:
                self._through(f"{name}[{step[0]!r}]", value, step[0], (*rest,))
            return is_plain
        if step == LENGTH and kind in _SIZED and getattr(value, "ndim", 1):
            self._place(name, value, (LENGTH,), value.__len__)
            return True
        is_special = step.startswith("__") and step != LENGTH
        has_hook = hasattr(kind, "__getattr__") or inspect.isfunction(kind.__getattribute__)
        if is_special or has_hook or issubclass(kind, dict) or not self._origins.is_open(kind):
            return False
        self._place(name, value, "__class__", functools.partial(type, value))
        label = f"{name}.{step}"
        member = next((vars(cls)[step] for cls in kind.__mro__ if step in vars(cls)), None)
        is_stored = inspect.ismemberdescriptor(member) or not hasattr(type(member), "__get__")
        if is_stored or member is np.ndarray.shape:
            self._through(label, value, step, (*rest,))
            return True
        function = member.fget if type(member) is property else unhooked(member)
        own = getattr(value, "__dict__", {})
        if not inspect.isfunction(function) or step in own:
            return False
        self._place(label, own, step)
        self._place(label, value, (step,), functools.partial(getattr, kind, step, None))
        self._bind(label, function, value)
        return True

    def _whole(self, name: str, value: Any) -> None:
        kind = type(value)
        package = package_of(kind.__module__)
        if value is jax.config or value is sys.modules:
            self._give_up(name)
        elif kind in CONTAINERS:
            self._items(name, value)
        elif libraries.is_inert(value):
            for cls in kind.__mro__:  # Its methods may still look outside.
                origin = Origin.USER if self._origin(cls) is Origin.USER else Origin.PURE
                self._spaces[id(cls)] = cls.__name__, cls, origin
        elif package in ("jax", "jaxlib") and not issubclass(kind, functools.partial):
            # JAX's objects never change, but a transform holds the function that it was given.
            for part in filter(callable, getattr(value, "__dict__", {}).values()):
                self._follow(name, part)
        elif self._origins.is_open(kind):
            self._place(name, value, "__class__", functools.partial(type, value))
            self._class(kind.__name__, kind)
            self._attributes(name, value)
            self._slots(name, value)
            self._items(name, value)
        else:
            self._give_up(name)

    def _items(self, name: str, value: Any) -> None:
        if isinstance(value, (list, dict, set, deque, *BUFFERS, CACHE)):
            self.holders.setdefault(id(value), (name, value))
        for item in snapshots.members(value):
            self._follow(f"{name}[...]", item)

    def _attributes(self, name: str, value: Any) -> None:
        if not hasattr(value, "__dict__"):
            return
        # This is a place, since each thread has its own attributes of a `threading.local`.
        table = self._place(name, value, "__dict__", functools.partial(vars, value))
        if table:
            self.holders.setdefault(id(table), (name, table))
        else:  # Most functions have none, and a length is quicker to compare.
            self._place(name, table, None, table.__len__)
            self.logs.setdefault(id(table), (name, table))
        for key, item in table.items():
            if key not in ("__annotate__", "__annotations__", "__orig_class__"):
                self._follow(f"{name}.{key}", item)

    def _slots(self, name: str, value: Any) -> None:
        for cls in type(value).__mro__:
            for key, member in vars(cls).items():
                if inspect.ismemberdescriptor(member) and not key.endswith(_LAYOUT):
                    self._through(f"{name}.{key}", value, key)

    def _class(self, name: str, cls: type) -> None:
        if hasattr(cls, "__burngen__") or issubclass(cls, Optimizer):
            self._origins.adopt(cls)
        metaclasses = () if self._origin(cls) is Origin.PURE else type(cls).__mro__
        for base in (*cls.__mro__, *metaclasses):
            origin = self._origin(base)
            if origin is Origin.UNKNOWN and base not in libraries.TRANSPARENT:
                self._give_up(name)
            elif origin is not Origin.UNKNOWN and id(base) not in self._spaces:
                self._spaces[id(base)] = base.__name__, base, origin
                if origin is Origin.PURE and hasattr(base, "__burngen__"):
                    self._members.add_layer(base)
                elif "__burngen__" in vars(base):
                    self._place(name, base, "__burngen__")

    def _module(self, name: str, module: types.ModuleType, path: Path) -> None:
        is_pure = (origin := self._origin(module)) is Origin.PURE
        if path and type(key := path[0]) is str and not key.startswith("__"):
            if is_pure:
                getattr(module, key, None)  # It may be imported on first use.
            if is_pure or key in vars(module):
                return self._through(f"{name}.{key}", vars(module), key, path[1:])
        if not is_pure:
            self._class(name, type(module))
        self._spaces.setdefault(id(module), (name, module, origin))

    def _follow_held(self, flat: Flattener, is_argument: bool = False) -> None:
        """The classes of modules and other arguments have code, as do the values that they hold."""
        for cls in dict.fromkeys(_classes(tuple(flat.skeletons))):
            self._class(cls.__name__, cls)
        for value in flat.opaque:
            label = value.__name__ if inspect.isfunction(value) else type(value).__name__
            if isinstance(value, Optimizer):  # Its rate is taken outside the program.
                for key, setting in take_apart(value).settings.items():
                    self._follow(f"{label}.{key}", setting)
            else:
                self._follow(label, value, is_argument=is_argument)

    def _wanted(self, space: Any, origin: Origin) -> set[str]:
        if origin is Origin.PURE:
            return self._members.names
        bases = space.__mro__ if isinstance(space, type) else ()
        return self._members.wanted(space, [x for x in bases if self._origin(x) is Origin.PURE])

    def _follow_members(self) -> bool:
        """Follow the members that the code found so far may use. True if any are new."""
        self._user = ""
        for name, space, origin in self._spaces.values():
            for key in sorted(self._wanted(space, origin) & vars(space).keys()):
                if origin is Origin.PURE and isinstance(space, type):
                    self._library_member(f"{name}.{key}", space, key)
                # A class without the base `Module` or `Config` has their methods in its own body.
                elif key in self._members.names or not _is_loader(vars(space)[key]):
                    self._through(f"{name}.{key}", space, key)
        return bool(self._pending)

    def _library_member(self, name: str, cls: type, key: str) -> None:
        """A method of a pure library is pure, but for its exceptions and what a user puts there."""
        member = unhooked(vars(cls)[key])
        if key in libraries.exceptions_of(cls):
            self._give_up(name)
        elif inspect.isfunction(member) and package_of(cls.__module__) == "burngen":
            self._place(name, cls, key)
            if self._origin(member) is not Origin.PURE:
                self._follow(name, member)

    def _watch_for_new_members(self) -> None:
        for name, space, origin in self._spaces.values():
            table = vars(space)
            if origin is Origin.USER and self._members.is_reflective:
                self._place(name, space, None, table.__len__)
            elif origin is Origin.USER or not isinstance(space, type):
                lacking = self._wanted(space, origin) - table.keys()
                self._place(name, space, None, functools.partial(table.keys().isdisjoint, lacking))


def _is_generated_walk(function: types.FunctionType) -> bool:
    code = getattr(vars(function).get("__wrapped__", function), "__code__", function.__code__)
    return code.co_filename.startswith("<burngen") and code.co_name in _WALKS


def _is_loader(member: Any) -> bool:
    return libraries.is_exception(member.__func__ if type(member) is classmethod else member)


def _checked(path: Path, function: types.FunctionType) -> Path:
    """`path`, but for a last step to a `len` that is not the built-in one."""
    return path[:-1] if path[-1:] == (LENGTH,) and "len" in function.__globals__ else path


def _classes(skeleton: Any) -> Iterator[type]:
    pending = [skeleton]
    while pending:
        if type(part := pending.pop()) is tuple:
            pending += part
        elif isinstance(part, type):
            yield part


def _candidates(module: str, package: str | None) -> list[str]:
    """The modules that an import may give, whether it is absolute or relative."""
    parts = package.split(".") if package else []
    parents = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    relative = [f"{parent}.{module}".rstrip(".") for parent in parents]
    return [name for name in (module, module.partition(".")[0], *relative) if name]
