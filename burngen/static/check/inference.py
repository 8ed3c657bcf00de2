"""Which values are modules, as far as constructors and annotations show."""

from __future__ import annotations

import collections.abc
import functools
import types
import typing
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import libcst as cst

from burngen.base import Module
from burngen.core.classes import marker
from burngen.core.param import Param
from burngen.core.state import RunningState
from burngen.static.check.statements import Statements, decorators_of
from burngen.static.reader import Reader
from burngen.static.scopes import Binding, Class, Point, Scope, name_of
from burngen.static.source import Source
from burngen.static.values import Opaque, alternatives, either

MUST_USE = frozenset(
    {"valid", "train", "no_grad", "detach", "freeze", "unfreeze", "to_device", "fork"}
    | {"load_file", "load_record", "quantize_weights"}
)
"""The methods of `Module` whose result must be kept. All but `load_record` also warn."""
_SEQUENCES = (list, tuple, collections.abc.Sequence, collections.abc.Iterable)


@dataclass(frozen=True)
class Instance:
    """An object of a class in the source, or of one of burngen's own.

    Attributes:
        given_params: Whether its constructor was passed parameters.
    """

    cls: Class | type
    given_params: bool = False


@dataclass(frozen=True)
class Many:
    """A container whose items may be `item`."""

    item: object
    is_sequence: bool
    size: int
    """The number of values that it describes, at every depth."""


@dataclass(frozen=True)
class Function:
    """A function or a method of `owner`, known by what it is declared to return.

    Without a `node`, it is one of `Module`'s own methods that return a new module.
    """

    node: cst.FunctionDef | None
    place: Point | None
    owner: Instance | None = None
    must_use: bool = False


class Inference(Reader):
    """A reader that also gives calls, parameters and attributes their values."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        super().__init__(inputs)
        self._lineages: dict[Class, list[Class] | None] = {}
        self.fields = functools.cache(self._fields)

    def file(self, source: Source) -> Statements:
        if source not in self._files:
            self._files[source] = Statements(source)
        return typing.cast(Statements, self._files[source])

    def lineage(self, cls: Class) -> list[Class] | None:
        """`cls` and its bases in the source, or None if a base could declare anything."""
        if cls not in self._lineages:
            self._lineages[cls] = None
            found = [cls]
            for node in cls.node.bases:
                base = self.evaluate(node.value, cls.header)
                origin = typing.get_origin(base) or base
                if isinstance(base, Class) and (above := self.lineage(base)) and not node.star:
                    found += above
                elif base is not Module and not _adds_nothing(origin, node.value):
                    return None
            self._lineages[cls] = list(dict.fromkeys(found))
        return self._lineages[cls]

    def is_module(self, cls: Class | type) -> bool:
        if isinstance(cls, Class) and not self.lineage(cls):
            return self.is_decorated(cls)
        return hasattr(self.as_type(cls, None), "__burngen__")

    def _fields(self, cls: Class) -> dict[str, Any]:
        """The type of each name that `cls` or a base annotates."""
        return {
            name_of(target): hint
            for one in reversed(self.lineage(cls) or [cls])
            for target, hint, _ in self.annotations(one)
            if marker(hint) is None
        }

    def bindings_of(self, cls: Class | type, name: str) -> list[Binding]:
        """Each statement in the body of `cls` or of a base that binds `name`."""
        lineage = [] if isinstance(cls, type) else self.lineage(cls) or [cls]
        return [binding for one in lineage for binding in one.body.bindings.get(name, ())]

    def holds_params(self, value: object) -> bool:
        """Whether `value` surely holds a parameter or a running state."""
        match value:
            case Many(item):
                return any(map(self.holds_params, alternatives(item)))
            case Instance(cls, given_params) if given_params or cls in (Param, RunningState):
                return True
            case Instance(Class() as cls) if self.is_module(cls):
                inside = (self._of_type(hint, optional=False) for hint in self.fields(cls).values())
                return self._once(cls, lambda: any(map(self.holds_params, inside))) is True
        return False

    def _evaluate(self, node: cst.BaseExpression, at: Point | None, owner: Class | None) -> object:
        match node:
            case _ if at is None or owner is not None:  # An annotation.
                pass
            case cst.Subscript(value, [cst.SubscriptElement(index)]):
                if isinstance(whole := self.value(value, at), Many):
                    return whole if isinstance(index, cst.Slice) else whole.item
            # Only of a call: a plain name may be the comprehension's own.
            case cst.ListComp(elt=cst.Call() as item) | cst.DictComp(value=cst.Call() as item):
                return _many(self.evaluate(item, at), isinstance(node, cst.ListComp))
            case cst.Set(elements) | cst.Dict(elements) if elements:
                items = (self.value(element.value, at) for element in elements)
                return _many(either(items), is_sequence=False)
        return super()._evaluate(node, at, owner)

    def value(self, node: cst.BaseExpression, at: Point) -> object:
        """Like `evaluate`, but a list or a tuple is known by its items alone."""
        return _as_many(self.evaluate(node, at))

    def attribute(self, value: object, name: str, owner: Class | None) -> object:
        match value:
            case Instance(cls):
                if isinstance(cls, Class) and name in (fields := self.fields(cls)):
                    return self._of_type(fields[name])
                match self.bindings_of(cls, name):
                    case [Binding(cst.FunctionDef() as node, place), *_] if not node.decorators:
                        return Function(node, place, value)
                    case [_, *_]:
                        return Opaque.UNKNOWN
                if (name in MUST_USE or name == "clone") and self.is_module(cls):
                    return Function(None, None, value, must_use=name in MUST_USE)
            case Class() if name in ("load", "from_dict") and self.is_config(value):
                return value  # These make an instance, as the class does.
            case type() if value is Param and name == "lazy":
                return Param
        return super().attribute(value, name, owner)

    def _call(
        self, function: object, node: cst.Call, at: Point | None, owner: Class | None
    ) -> object:
        match function:
            case Function(None, _, instance):
                return instance
            case Function(cst.FunctionDef(returns=cst.Annotation(returns)), Point() as place):
                if name_of(returns) in ("Self", "typing.Self") and function.owner:
                    return function.owner
                return self._declared(returns, place)
            case Class() if at is not None:
                given = (self.value(argument.value, at) for argument in node.args)
                given_params = self.is_module(function) and any(map(self.holds_params, given))
                return Instance(function, given_params)
            case type() if function.__module__.startswith("burngen."):
                return Instance(function)
        return super()._call(function, node, at, owner)

    def _bound(self, binding: Binding, owner: Class | None) -> object:
        file = typing.cast(Statements, binding.place.scope.file)
        match file.origins.get(binding):
            case Scope() as body:
                return Instance(file.class_of[body])
            case cst.For(iter=iterable):
                many = self.value(iterable, binding.place)
                return many.item if isinstance(many, Many) and many.is_sequence else Opaque.UNKNOWN
            case cst.Annotation(annotation):
                if (value := self._declared(annotation, binding.place)) is not Opaque.UNKNOWN:
                    return value
        if isinstance(node := binding.meaning, cst.FunctionDef):
            is_plain = not node.asynchronous and decorators_of(node) <= {"jit", "cache"}
            return Function(node, binding.place) if is_plain else Opaque.UNKNOWN
        return super()._bound(binding, owner)

    def _declared(self, annotation: cst.BaseExpression, at: Point) -> object:
        """A value of the annotated type. An annotation may name a class further down."""
        at = replace(at, order=at.scope.file.end.order)
        if isinstance(annotation, cst.SimpleString):
            return self._of_type(self.named_type(str(annotation.evaluated_value), at, None))
        return self._of_type(self.as_type(self.evaluate(annotation, at), None))

    def _of_type(self, hint: Any, *, optional: bool = True) -> object:
        origin, inside = typing.get_origin(hint), typing.get_args(hint)
        if origin in (typing.Union, types.UnionType):
            present = [one for one in inside if one is not types.NoneType or not optional]
            return either(self._of_type(one, optional=optional) for one in present)
        if origin in _SEQUENCES and inside:
            items = (self._of_type(one, optional=optional) for one in inside if one is not ...)
            return _many(either(items))
        cls = origin or hint
        is_ours = isinstance(cls, type) and cls.__module__.startswith("burngen.")
        return Instance(getattr(cls, "__statement__", cls)) if is_ours else Opaque.UNKNOWN


def _adds_nothing(base: object, node: cst.BaseExpression) -> bool:
    is_standard = getattr(base, "__module__", None) in ("builtins", "typing")
    return is_standard or name_of(node) in ("ABC", "abc.ABC")


def _many(item: object, is_sequence: bool = True) -> Many:
    """A container. Each statement can double what one describes, so its size has a limit."""
    size = sum(one.size if isinstance(one, Many) else 1 for one in alternatives(item)) + 1
    return Many(item, is_sequence, size) if size <= 100 else Many(Opaque.UNKNOWN, is_sequence, 2)


def _as_many(value: object) -> object:
    if isinstance(value, list | tuple) and value:
        return _many(either(map(_as_many, value)))
    return value
