"""What a function can reach without being passed it, found by following the paths in its code.

A path that ends at an object passes it on, and then any code may use it. So a container that is
passed on is read whole, and of an object every attribute counts that any of the code names.
"""

import builtins
import contextlib
import functools
import gc
import importlib.util
import inspect
import random
import sys
import threading
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from burngen.core.foreign import ATOMS, OPAQUE, referents
from burngen.watch import snapshots
from burngen.watch.origins import CONSTRUCTORS, KNOWN, Users, is_fixed, is_wrapper, package_of
from burngen.watch.reader import ANY_KEY, CALLED, UNUSED, WHOLE, Path, uses_of
from burngen.watch.snapshots import ABSENT, BUFFERS, CACHE, CONTAINERS, GENERATORS, has_tensors

_ITEMS = 64
"""How many lists or objects in one container are looked into. More would slow every call."""
_DEPTH = 7
"""How many references may lie between a library's wrapper and the function that it holds."""
_ADDERS = ("add", "append", "appendleft", "extend", "insert", "update")
_REFLECTIVE = {*map(id, (dir, getattr, hasattr, vars))}
_DYNAMIC = {*map(id, (eval, exec, globals, locals, __import__, importlib.import_module))}
_BOUND = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


class Reach:
    """The places and values that lead out from a function, short of installed libraries.

    `held` has the flatteners of what it is given, whose code is followed too.
    """

    def __init__(
        self, function: Any, name: str, held: list[Any], flatten: snapshots.Flatten | None
    ) -> None:
        self.places: dict[Hashable, snapshots.Place] = {}
        self.holders: dict[int, tuple[str, Any]] = {}
        """By identity, each value that can change in place, with a name for it."""
        self.read: set[Hashable] = set()
        """The keys of the places and holders that the result may depend on."""
        self.unwatched: dict[str, str] = {}
        """By name, what cannot be seen there."""
        self._users, self._flatten = Users(function), flatten
        self._pending, self._seen = deque[tuple[str, Any, Path]](), dict[Hashable, Any]()
        self._passed: dict[int, tuple[str, Any]] = {}
        self._named: dict[Path, None] = {}
        """The paths that some code takes from an object, which may be any that was passed on."""
        self._lacking = defaultdict[int, set[str]](set)
        self._follow(name, function)
        for parts in held:
            self._follow_held(parts)
        while self._pending:
            while self._pending:
                self._step(*self._pending.popleft())
            for name, value in self._passed.values():
                for path in self._named:
                    if path != (WHOLE,) or self._users.own(value):
                        self._follow(name, value, path)

    def _follow(self, name: str, value: Any, path: Path = ()) -> None:
        if type(value) not in ATOMS and value is not ABSENT and (id(value), path) not in self._seen:
            self._seen[id(value), path] = value
            self._pending.append((name, value, (WHOLE,) if path[:1] == ("__dict__",) else path))

    def _place(self, name: str, holder: Any, key: Any, path: Path = (), get: Any = None) -> Any:
        """Note a variable, attribute or item from which `path` goes on. Gives its value."""
        if (at := (id(holder), key)) not in self.places:
            self.places[at] = snapshots.Place(name, holder, key, get)
        if _reads(path, value := self.places[at].value):
            self.read.add(at)
        return value

    def _through(self, name: str, holder: Any, key: Any, path: Path) -> None:
        self._follow(name, self._place(name, holder, key, path), path)

    def _step(self, name: str, value: Any, path: Path) -> None:
        kind = type(value)
        if id(value) in _DYNAMIC or issubclass(kind, weakref.ref | random.SystemRandom):
            self.unwatched[name] = "what it gives"
            return
        if has_tensors(value) or issubclass(kind, (*CONTAINERS, *BUFFERS, *GENERATORS, CACHE)):
            self.holders.setdefault(id(value), (name, value))
        if path == (UNUSED,):
            return
        if has_tensors(value):
            if self._flatten and id(value) not in self.read:
                self._follow_held(self._flatten(value)[1])
            self.read.add(id(value))
        elif issubclass(kind, BUFFERS):
            self.read |= {id(value)} if _reads(path, value) else set()
        elif issubclass(kind, CONTAINERS):
            self._container(name, value, path)
        elif kind is types.MappingProxyType:
            self._follow(name, next(iter(referents(value))), path)
        elif issubclass(kind, _BOUND) and not isinstance(value.__self__, types.ModuleType):
            if kind is types.MethodType:
                self._bind(name, value.__func__, 0, "self", value.__self__)
            if not self._users.wrote(getattr(value, "__func__", None)):
                self._follow(name, value.__self__, (value.__name__, *path))
        elif issubclass(kind, functools.partial):
            self._follow(name, value.func)
            for key, part in (*enumerate(value.args), *value.keywords.items()):
                label = key if isinstance(key, str) else f"argument {key} of {name}"
                self._bind(name, value.func, key, label, part)
        elif self._users.wrote(value) or self._users.own(value):
            self._object(name, value, path)
        elif issubclass(kind, types.ModuleType):
            self._library_module(name, value, path)
        elif not (issubclass(kind, GENERATORS) or is_fixed(value)):
            self._library_object(name, value, path)

    def _function(self, name: str, function: types.FunctionType) -> None:
        # A notebook's autoreload gives the old function new code and defaults.
        uses = uses_of(code := self._place(name, function, "__code__"))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for variable, path in ((path[0], path[1:]) for path in uses.paths):
            self._named |= {path[at:]: None for at, step in enumerate(path) if type(step) is str}
            if variable in cells and variable != "__class__":
                self._through(variable, cells[variable], "cell_contents", path)
            if variable in uses.globals:
                value = self._place(variable, function.__globals__, variable, path)
                self._follow(
                    variable, vars(builtins).get(variable) if value is ABSENT else value, path
                )
        first = code.co_argcount - len(defaults := function.__defaults__ or ())
        for key, value in (*enumerate(defaults, first), *(function.__kwdefaults__ or {}).items()):
            self._place(name, function, "__defaults__" if type(key) is int else "__kwdefaults__")
            self._bind(name, function, key, f"a default of {name}", value)
        for module in uses.imports:
            with contextlib.suppress(ImportError):
                full = importlib.util.resolve_name(module, function.__globals__.get("__package__"))
                for key in (full, package_of(full)):
                    self._follow(key, found := sys.modules.get(key))
                    use = () if self._users.wrote(found) else (UNUSED,)
                    self._place(key, sys.modules, key, use)

    def _bind(self, name: str, function: Any, parameter: object, label: str, value: Any) -> None:
        """Follow a function, and what it does with an argument, given by position or name."""
        self._follow(name, function)
        paths: list[Path] = [()]
        if isinstance(function, types.FunctionType) and self._users.wrote(function):
            code = function.__code__
            for at, own in enumerate(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]):
                if parameter == own or parameter == at < code.co_argcount:
                    paths = [path[1:] for path in uses_of(code).paths if path[0] == own]
        for path in paths:
            self._follow(label, value, path)

    def _container(self, name: str, value: Any, path: Path) -> None:
        if self._users.wrote(type(value)):
            self._object(name, value, path)
        # A subclass may look anything up in any way.
        is_plain = type(value).__module__ in ("builtins", "collections")
        step = path[0] if path and is_plain else None
        if type(step) is tuple and (isinstance(value, dict) or type(step[0]) is int):
            self._through(f"{name}[{step[0]!r}]", value, step[0], path[1:])
        elif step not in _ADDERS:
            inner = [item for item in snapshots.members(value) if not is_fixed(item)]
            # `counts[key] += 1` and `lists[key].append(1)` read no item.
            if step != ANY_KEY or any(_reads(path, item) for item in [ABSENT, *inner]):
                self.read.add(id(value))
                path = (ANY_KEY, WHOLE) if path == (WHOLE,) else ()
            for item in inner if len(inner) <= _ITEMS else ():
                self._follow(f"{name}[...]", item, path[1:])
            if len(inner) > _ITEMS and id(value) in self.read and not all(map(has_tensors, inner)):
                self.unwatched[name] = f"what is inside more than {_ITEMS} items"

    def _object(self, name: str, value: Any, path: Path) -> None:
        """An object, class, function or Python module whose attributes are all in sight."""
        step, cls = path[0] if path else None, value if isinstance(value, type) else type(value)
        if type(value) is types.FunctionType:
            if (id(value), "__code__") not in self.places:
                self._function(name, value)
            if not (isinstance(step, str) or vars(value)):
                return
        if isinstance(step, str):
            self._attribute(name, value, step, path[1:])
            if not self._users.has_hooks(type(value)):
                return
        self._pass_on(name, value)
        for method in CONSTRUCTORS if value is cls and not hasattr(cls, "__burngen__") else ():
            self._attribute(name, value, method, ())
        is_pytree = not sys.modules["jax"].tree_util.all_leaves([value])
        bases = (base for base in type(value).__mro__ if not self._users.wrote(base))
        if step == WHOLE or is_pytree or any(map(is_wrapper, bases)):
            self._whole(name, value)

    def _attribute(self, name: str, owner: Any, key: str, rest: Path) -> None:
        """Follow an attribute in every place where Python, or `super`, could find it."""
        label, kind, is_class = f"{name}.{key}", type(owner), isinstance(owner, type)
        base = next((cls for cls in kind.__mro__ if key in vars(cls)), None)
        is_slot = base and (inspect.ismemberdescriptor(vars(base)[key]) or key == "__class__")
        if not is_class and (is_slot or (not base and isinstance(owner, threading.local))):
            return self._through(label, owner, key, rest)
        homes = [*filter(self._users.wrote, (owner.__mro__ if is_class else ()) + kind.__mro__)]
        for home in homes if is_class or not kind.__dictoffset__ else [vars(owner), *homes]:
            table = vars(home) if isinstance(home, type) else home
            if key not in table and rest != (UNUSED,):
                # One test serves all the names that an object does not have.
                (names := self._lacking[id(home)]).add(key)
                self._place(name, home, None, get=functools.partial(names.isdisjoint, table))
            elif table is not home and hasattr(type(table.get(key)), "__get__"):
                self._method(label, owner, self._place(label, home, key), rest)
            else:
                self._through(label, home, key, rest)
        if base and base not in homes and not is_class and not key.startswith("__"):
            self._follow(name, owner, (WHOLE,))  # A library's method may read any attribute.

    def _method(self, name: str, owner: Any, member: Any, rest: Path) -> None:
        """Follow a member of a class that is bound to its object, or computed from it."""
        cls = owner if isinstance(owner, type) else type(owner)
        function = member.fget if isinstance(member, property) and rest != (UNUSED,) else member
        if isinstance(member, classmethod):
            self._bind(name, member.__func__, 0, cls.__name__, cls)
        elif owner is not cls and not isinstance(member, staticmethod):
            self._bind(name, function, 0, "self", owner)
        self._follow(name, function, rest if function is member and rest != (UNUSED,) else ())

    def _whole(self, name: str, value: Any) -> None:
        """Follow every attribute, and notice new ones. Methods count only where they are named."""
        if type(value).__dictoffset__:
            self._place(name, value, WHOLE, get=vars(value).__len__)
        for key in self._users.data_names(value):
            self._attribute(name, value, key, (WHOLE,))

    def _pass_on(self, name: str, value: Any) -> None:
        self._passed.setdefault(id(value), (name, value))
        cls = value if isinstance(value, type) else type(value)
        for method in self._users.implicit_methods(cls):
            self._follow(name, value, (method,))

    def _library_object(self, name: str, value: Any, path: Path) -> None:
        kind, step = type(value), path[0] if path else None
        methods = [step] if isinstance(step, str) else ["__iter__", "__len__", "__getitem__", "get"]
        if callable(value) or hasattr(kind, "__get__"):
            self._library_code(name, value)
        elif is_wrapper(kind):
            self._whole(name, value)
        elif not _reads(path, value) or path[-1:] == (CALLED,):
            pass
        elif any(hasattr(type(getattr(kind, method, None)), "__get__") for method in methods):
            self.unwatched[name] = f"the state of this {kind.__name__}"
        elif not isinstance(step, str):
            self._pass_on(name, value)
        if isinstance(step, str) and step in self._users.data_names(value):
            self._attribute(name, value, step, path[1:])

    def _library_code(self, name: str, value: Any) -> None:
        home = sys.modules.get(module := getattr(value, "__module__", type(value).__module__))
        if id(value) in _REFLECTIVE:
            self._named["__dict__",] = None
        elif self._users.wrote(home):  # A wrapper has the module of what it wraps.
            if getattr(home, "__file__", "").endswith((".so", ".pyd")):
                self.unwatched[name] = "what this compiled code reads"
        elif module and package_of(module) not in KNOWN:
            self._named[WHOLE,] = None  # It may read any attribute of an object that it is handed.
        for result in snapshots.members(value)[:_ITEMS] if type(value) is CACHE else ():
            if self._users.own(result) or type(result) is dict:  # Such as cached settings.
                self.read.add(id(value))
                self._follow(name, result)
        self._find_code(name, value)

    def _library_module(self, name: str, module: types.ModuleType, path: Path) -> None:
        """Its functions are taken as fixed. Its data, such as `os.environ`, is watched."""
        if is_unknown := package_of(module.__name__) not in KNOWN:
            self._named[WHOLE,] = None
        if not path or not isinstance(key := path[0], str):
            return self._pass_on(name, module)
        member = np.random.random if module is np.random else vars(module).get(key)
        if isinstance(member, (types.ModuleType, *_BOUND)) or id(member) in _DYNAMIC:
            self._follow(f"{name}.{key}", member, path[1:])
        elif is_unknown and member is not None and not callable(member):
            self._through(f"{name}.{key}", vars(module), key, path[1:])

    def _follow_held(self, parts: Any) -> None:
        """The methods of modules, and the functions that they hold, have closures too."""
        for cls in dict.fromkeys(map(type, parts.objects + parts.opaque)):
            if self._users.wrote(cls):
                self._pass_on(cls.__name__, cls)
        for value in parts.opaque:
            name = value.__name__ if inspect.isfunction(value) else type(value).__name__
            self._follow(name, value if isinstance(value, type) else None)
            self._find_code(name, [value])

    def _find_code(self, name: str, value: Any) -> None:
        """Follow the user's code that a value holds, as a `bg.primitive` or a decorator does."""
        level, seen = [value], {id(value): value}
        for _ in range(_DEPTH):
            parts = {id(x): x for item in level for x in _parts(item) if id(x) not in seen}
            seen, level = seen | parts, []
            for part in parts.values():
                function = part.__func__ if isinstance(part, types.MethodType) else part
                is_code = self._users.wrote(function) and not isinstance(part, type)
                is_object = callable(part) and self._users.own(part)
                if is_code or is_object or isinstance(part, (CACHE, *GENERATORS)):
                    self._follow(name, part)
                else:
                    level.append(part)


def _parts(value: Any) -> Iterable[Any]:
    """What a wrapper holds, short of data, and of the programs of another compiled function."""
    is_long = isinstance(value, CONTAINERS) and len(value) > _ITEMS
    if is_long or has_tensors(value) or type(value).__module__ == "burngen.transforms.jit":
        return ()
    is_closed = isinstance(value, (types.FunctionType, *OPAQUE))
    return referents(value) if is_closed else gc.get_referents(value)


def _reads(path: Path, value: Any) -> bool:
    """Whether a path does more than assign, or add to a container that `value` is or will be."""
    steps = path[:-1] if path[-1:] == (CALLED,) else path
    if steps and steps[-1] in _ADDERS:
        return not (value is ABSENT or isinstance(value, CONTAINERS))
    return steps[-1:] != (UNUSED,)
