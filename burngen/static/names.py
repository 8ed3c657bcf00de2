"""Following a name through scopes and imports to the statement that gives it its value."""

from __future__ import annotations

import abc
import bisect
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import libcst as cst

from burngen.static import values
from burngen.static.finder import Finder, Location
from burngen.static.memo import Memo
from burngen.static.scopes import Binding, Class, File, Imported, Point, Scope
from burngen.static.source import Source
from burngen.static.values import Either, Opaque, Trusted, either


class Names(abc.ABC):
    """The files that have been read so far, and what their names mean.

    An `owner` is the class whose annotation is being read, if any. Strings and `type` aliases are
    evaluated when that class is decorated, wherever they were written.
    """

    def __init__(self, inputs: Iterable[Path]) -> None:
        self._finder = Finder(inputs)
        self._sources: dict[Path, Source] = {}
        self._files: dict[Source, File] = {}
        self._unread_stars: dict[Scope, list[Point]] = {}
        self._memo = Memo()
        self._as_checker = False

    @abc.abstractmethod
    def evaluate(self, node: cst.BaseExpression, at: Point, owner: Class | None = None) -> object:
        """The value of an expression."""

    @abc.abstractmethod
    def decorated(self, cls: Class) -> object:
        """What a class statement binds, after its decorators."""

    def open(self, path: Path) -> Source:
        if path not in self._sources:  # Resolving is slow, and every use of an import comes here.
            real = path.parent.resolve() / path.name
            self._sources[path] = self._sources[real] = self._sources.get(real) or Source(real)
        return self._sources[path]

    def file(self, source: Source) -> File:
        if source not in self._files:
            self._files[source] = File(source)
        return self._files[source]

    def resolve(self, dotted: str) -> object:
        """What a dotted name would be to a program in the working directory that imported it."""
        first, *rest = dotted.split(".")
        return self._below(self._top_level(first, Path.cwd() / "__main__.py"), rest, None)

    @contextmanager
    def as_type_checker(self) -> Iterator[None]:
        """Also see the names that are bound later, or only under `if TYPE_CHECKING`."""
        self._as_checker = True
        try:
            yield
        finally:
            self._as_checker = False

    def checked_name(self, dotted: str, cls: Class) -> object:
        """What a type checker takes a dotted name for, inside a class that is nested in `cls`."""
        first, *rest = dotted.split(".")
        scopes = [one for one in cls.header.scope.outward() if one.kind != "class"]
        return self._below(self._anywhere(first, scopes, cls), rest, cls)

    def _below(self, value: object, names: list[str], owner: Class | None) -> object:
        for name in names:
            value = self.attribute(value, name, owner)
        return value

    def _anywhere(self, name: str, scopes: list[Scope], owner: Class | None) -> object:
        for scope in (*scopes, *(one.file.typing_only for one in scopes[-1:])):
            self._expand_stars(scope)
            if name in scope.bindings:
                return either(self._value_of(binding, owner) for binding in scope.bindings[name])
        return Opaque.UNBOUND

    def lookup(self, name: str, at: Point, owner: Class | None) -> object:
        """The value of a name, by Python's rules of scope."""
        beside = at.scope.parent if at.scope.kind == "parameters" else at.scope
        scopes = [one for one in at.scope.outward() if one.kind != "class" or one is beside]
        value = self._first(name, scopes, at, owner)
        # From Python 3.14 on, an annotation may name its own class without quotes.
        return owner if value is Opaque.UNBOUND and owner and name == owner.name else value

    def lookup_postponed(self, name: str, owner: Class) -> object:
        """The value of a name in a string annotation: what the decorator can see from its frame."""
        is_field = name in owner.body.annotated_names
        members, _ = owner.body.reaching(name, owner.end)
        if members and not is_field and not isinstance(members[0].meaning, cst.FunctionDef):
            return self._first(name, [owner.body], owner.end, owner)
        if owner.header.scope.kind == "parameters" and name in owner.header.scope.bindings:
            return Opaque.UNKNOWN
        if name == owner.name:
            return owner
        frame, *outer = owner.place.scope.outward()
        if any(name in scope.bindings for scope in outer[:-1]) and name not in frame.bindings:
            return Opaque.UNKNOWN  # The frame has it only if its own code uses it too.
        return self._first(name, [frame, *outer[-1:]], owner.place, owner)

    def attribute(self, value: object, name: str, owner: Class | None) -> object:
        match value:
            case Either():
                return either(self.attribute(one, name, owner) for one in value.values)
            case Trusted():
                return value.attribute(name)
            case Location():
                return self._module_attribute(value, name, owner)
            case Class() if name in value.body.bindings:
                return self._first(name, [value.body], value.end, owner)
        return value if value is Opaque.FOREIGN else Opaque.UNKNOWN

    def _first(self, name: str, scopes: list[Scope], at: Point, owner: Class | None) -> object:
        found = []
        # Code in a function runs at some later time, as seen from the scopes around the function.
        chain = list(at.scope.outward())
        functions = [depth for depth, scope in enumerate(chain) if scope.kind == "function"]
        for scope in scopes:
            later = bool(functions) and chain.index(scope) > functions[0]
            value, certain = self._in_scope(name, scope, at, owner, later)
            found.append(value)
            if certain:
                return either(found)
        value = either([*found, Trusted("builtins").attribute(name)])
        is_missing = value is Opaque.UNBOUND and self._as_checker
        return self._anywhere(name, scopes, owner) if is_missing else value

    def _in_scope(
        self, name: str, scope: Scope, at: Point, owner: Class | None, later: bool = False
    ) -> tuple[object, bool]:
        unread = self._expand_stars(scope)
        bindings, certain = scope.reaching(name, at, later=later)
        found = [self._value_of(binding, owner) for binding in bindings]
        hidden = bindings and any(
            bindings[-1].place.order < star.order and (later or star.order < at.order)
            for star in unread
        )
        if hidden or name in scope.rebound or name in scope.file.assigned_inline:
            found.append(Opaque.UNKNOWN)
        return either(found), certain and not isinstance(bindings[-1].meaning, cst.Del)

    def _once(
        self, key: Hashable, compute: Callable[[], object], circular: object = Opaque.UNBOUND
    ) -> object:
        return self._memo.get((key, self._as_checker), compute, circular)

    def _value_of(self, binding: Binding, owner: Class | None) -> object:
        """The value that a statement gives a name. In an import cycle, it has none yet."""
        if isinstance(binding.meaning, Class):
            return self.decorated(binding.meaning)
        return self._once((binding, owner), lambda: self._bound(binding, owner))

    def _bound(self, binding: Binding, owner: Class | None) -> object:
        place = binding.place
        match meaning := binding.meaning:
            case Imported(name=name):
                value = self._import(meaning, place.scope.file)
                return value if name is None else _known(self.attribute(value, name, owner))
            case cst.TypeAlias(type_parameters=None):
                return _known(self.evaluate(meaning.value, _alias_time(place, owner), owner))
            case cst.BaseExpression():
                return _known(self.evaluate(meaning, place, owner))
            case cst.Del():
                return Opaque.UNBOUND
        return Opaque.UNKNOWN

    def _import(self, imported: Imported, file: File) -> object:
        parts = imported.module.split(".") if imported.module else []
        importer = file.source.path
        module: object
        if imported.level:
            module = self._finder.relative(imported.level, importer) or Opaque.UNKNOWN
        else:
            module = self._top_level(parts.pop(0), importer)
        for part in parts:
            if isinstance(module, Location):
                module = self._finder.search(part, module.folders) or Opaque.UNKNOWN
            elif isinstance(module, Trusted):
                module = module.submodule(part)
            else:
                module = self.attribute(module, part, None)
        return module

    def _top_level(self, name: str, importer: Path) -> object:
        found = values.library(name) or self._finder.absolute(name, importer)
        return found or (Opaque.FOREIGN if values.is_standard(name) else Opaque.UNKNOWN)

    def _module_attribute(self, module: Location, name: str, owner: Class | None) -> object:
        if module.is_compiled:
            return Opaque.FOREIGN
        value: object = Opaque.UNBOUND
        if module.file is not None:
            file = self.file(self.open(module.file))
            value, _ = self._in_scope(name, file.scope, file.end, owner)
            if value is Opaque.UNBOUND and "__getattr__" in file.scope.bindings:
                # A package that imports lazily tells type checkers what it will give.
                value, _ = self._in_scope(name, file.typing_only, file.end, owner)
        if value is Opaque.UNBOUND:
            return self._finder.search(name, module.folders) or value
        return value

    def _expand_stars(self, scope: Scope) -> list[Point]:
        """Bind the names that star imports bring, and return those imports that cannot be read."""
        if scope not in self._unread_stars:
            self._unread_stars[scope] = []
            for star, place in scope.stars:
                exports = self._exports(self._import(star, scope.file))
                if exports is None and not values.is_standard(star.module.partition(".")[0]):
                    self._unread_stars[scope].append(place)
                for name, certain in (exports or {}).items():
                    binding = Binding(replace(star, name=name), place, certain)
                    bindings = scope.bindings.setdefault(name, [])
                    bisect.insort(bindings, binding, key=lambda one: one.place.order)
        return self._unread_stars[scope]

    def _exports(self, module: object) -> dict[str, bool] | None:
        """The names that `from module import *` may bind, each with whether it surely does."""
        if isinstance(module, Trusted):
            return dict.fromkeys(module.exports(), True)
        if not isinstance(module, Location) or module.is_compiled:
            return None
        if module.file is None:
            return {}
        file = self.file(self.open(module.file))
        listed, _ = self._in_scope("__all__", file.scope, file.end, None)
        if isinstance(listed, list | tuple) and all(isinstance(name, str) for name in listed):
            return dict.fromkeys(listed, True)
        lazy = file.typing_only.bindings if "__getattr__" in file.scope.bindings else ()
        public = (name for name in (*file.scope.bindings, *lazy) if not name.startswith("_"))
        return dict.fromkeys(public, listed is Opaque.UNBOUND)


def _known(value: object) -> object:
    """A name that is bound to something missing is bound all the same."""
    return Opaque.UNKNOWN if value is Opaque.UNBOUND else value


def _alias_time(alias: Point, owner: Class | None) -> Point:
    """Where the value of a `type` statement is evaluated: in its scope, at its first use."""
    same_file = owner is not None and owner.place.scope.file is alias.scope.file
    return replace(alias, order=(owner.end if owner and same_file else alias.scope.file.end).order)
