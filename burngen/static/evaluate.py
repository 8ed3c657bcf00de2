"""The value of an annotation, a base, a decorator or a default, found without running it.

Annotations become real `typing` objects, with an empty class in the place of each of the user's.
No string survives in them, so the live reader can classify them and has nothing to evaluate.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import libcst as cst

from burngen.core.schema import Options, field
from burngen.derive.config_class import config
from burngen.derive.decorator import module
from burngen.derive.hints import Huge
from burngen.static.names import Names
from burngen.static.scopes import Class, Point, name_of
from burngen.static.values import Either, Opaque, alternatives, either, is_huge

_KEYWORDS = {"None": None, "True": True, "False": False}
_TYPE_FORMS = {"collections.abc", "dataclasses", "types", "typing"}
_TRANSPARENT = (module, config, dataclasses.dataclass, typing.final, enum.unique, Opaque.FOREIGN)
_FLAGS = {
    field: ("constant", "persistent", "init", "kw_only", "burn"),
    dataclasses.field: ("init", "kw_only"),
}
SOME_FIELD = Options(default=..., kw_only=True)
"""The result of a call that may or may not give a default. No order of fields is wrong with it."""


class _AnyModule:
    __burngen__ = None


class _AnyConfig:
    __burngen_forms__ = None


class Evaluator(Names):
    """Evaluates the few kinds of expression that types are made of. The rest is unknown."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        super().__init__(inputs)
        self.decorators = functools.cache(self._decorators)
        self._placeholders: dict[Class, type] = {}
        self._type_variable = functools.cache(typing.TypeVar)

    def evaluate(
        self, node: cst.BaseExpression, at: Point | None, owner: Class | None = None
    ) -> object:
        """The value of an expression at a place or, without one, as a postponed annotation."""
        if not isinstance(node, cst.Call | cst.Subscript):
            return self._evaluate(node, at, owner)
        # What is inside these is asked for again for each alternative of what is before them.
        key = node, at and (at.scope, at.order), owner
        return self._once(key, lambda: self._evaluate(node, at, owner))

    def _evaluate(self, node: cst.BaseExpression, at: Point | None, owner: Class | None) -> object:
        match node:
            case cst.Name(word) if word in _KEYWORDS:
                return _KEYWORDS[word]
            case cst.Name() if at is not None:
                return self.lookup(name_of(node), at, owner)
            case cst.Name() if owner is not None:
                return self.lookup_postponed(name_of(node), owner)
            case cst.Attribute():
                holder = self.evaluate(node.value, at, owner)
                return self.attribute(holder, name_of(node.attr), owner)
            case cst.Ellipsis():
                return ...
            case cst.SimpleString() | cst.ConcatenatedString():
                return text if isinstance(text := node.evaluated_value, str) else Opaque.UNKNOWN
            case cst.List() | cst.Tuple():
                items = self._items(node.elements, at, owner)
                return _unless_huge(items if isinstance(node, cst.List) else tuple(items))
            case cst.BinaryOperation(operator=cst.Add() | cst.BitOr()):
                sides = [self.evaluate(side, at, owner) for side in (node.left, node.right)]
                if isinstance(node.operator, cst.BitOr):
                    return self._subscript(typing.Union, sides, owner)
                if isinstance(sides[0], list | tuple) and isinstance(sides[1], list | tuple):
                    return _unless_huge([*sides[0], *sides[1]])
            case cst.Subscript():
                return either(
                    self._subscript(origin, self._arguments(origin, node, at, owner), owner)
                    for origin in alternatives(self.evaluate(node.value, at, owner))
                )
            case cst.Call():
                functions = alternatives(self.evaluate(node.func, at, owner))
                return either(self._call(function, node, at, owner) for function in functions)
        return Opaque.UNKNOWN

    def as_type(self, value: object, owner: Class | None) -> Any:
        """A value as the annotation that it would be. Whatever is in doubt is `Any`."""
        match value:
            case str() if owner is not None:
                hint = self._once((value, owner), lambda: self.named_type(value, None, owner), Any)
                return Any if hint is Opaque.UNKNOWN else hint
            case Class():
                return self._placeholder(value)
            case Either():
                first, *others = (self.as_type(one, owner) for one in value.values)
                modules = all(hasattr(one, "__burngen__") for one in (first, *others))
                return first if modules or all(one == first for one in others) else Any
            case None | types.EllipsisType() | type():
                return value
        # From Python 3.15, KW_ONLY is an instance of the built-in `sentinel`.
        is_form = type(value).__module__ in _TYPE_FORMS or value is dataclasses.KW_ONLY
        return value if is_form else Any

    def _decorators(self, cls: Class) -> list[object]:
        """The decorators of a class, outermost first. `dataclass(...)` counts as `dataclass`."""
        nodes = (one.decorator for one in cls.node.decorators)
        called = (node.func if isinstance(node, cst.Call) else node for node in nodes)
        return [self.evaluate(node, cls.place) for node in called]

    def is_decorated(self, cls: Class) -> bool:
        """Whether `@module` is among the decorators of a class, under whatever name."""
        return any(module in alternatives(one) for one in self.decorators(cls))

    def is_config(self, cls: Class) -> bool:
        return any(config in alternatives(one) for one in self.decorators(cls))

    def decorated(self, cls: Class) -> object:
        others = (one for one in self.decorators(cls) if module not in alternatives(one))
        return cls if all(one in _TRANSPARENT for one in others) else Either((cls, Opaque.UNKNOWN))

    def named_type(self, text: str, at: Point | None, owner: Class | None) -> Any:
        """The type that a string annotation spells."""
        try:
            node = cst.parse_expression(text.strip())
        except (cst.ParserSyntaxError, cst.CSTValidationError):
            return Any
        return self.as_type(self.evaluate(node, at, owner), owner)

    def _placeholder(self, cls: Class) -> type:
        """An empty class that is a module, a config or an enum if `cls` is."""
        if cls not in self._placeholders:
            self._placeholders[cls] = Any  # Also the answer if it is its own base.
            if self.is_decorated(cls):
                bases: list[type] = [_AnyModule]
            elif self.is_config(cls):
                bases = [_AnyConfig]
            else:
                found = (self.evaluate(base.value, cls.header) for base in cls.node.bases)
                bases = [self.as_type(base, None) for base in found]
            if any(hasattr(base, "__burngen__") for base in bases):
                self._placeholders[cls] = type(cls.name, (_AnyModule,), {"__statement__": cls})
            elif _AnyConfig in bases:
                self._placeholders[cls] = _AnyConfig
            elif any(isinstance(base, enum.EnumType) for base in bases):
                self._placeholders[cls] = enum.Enum
        return self._placeholders[cls]

    def _items(
        self, elements: Sequence[cst.BaseElement], at: Point | None, owner: Class | None
    ) -> list[object]:
        items: list[object] = []
        for element in elements:
            value = self.evaluate(element.value, at, owner)
            if not isinstance(element, cst.StarredElement):
                items.append(value)
            else:
                items += value if isinstance(value, list | tuple) else [Opaque.UNKNOWN]
        return items

    def _arguments(
        self, origin: object, node: cst.Subscript, at: Point | None, owner: Class | None
    ) -> list[object]:
        """The arguments in square brackets, as far as they make a difference."""
        if isinstance(origin, Class | Opaque):
            return []
        indices = [element.slice for element in node.slice]
        found = [
            self.evaluate(index.value, at, owner)
            if isinstance(index, cst.Index) and not index.star
            else Opaque.UNKNOWN
            for index in (indices[:1] if origin is typing.Annotated else indices)
        ]
        return list(found[0]) if len(found) == 1 and isinstance(found[0], tuple) else found

    def _subscript(self, origin: object, arguments: list[object], owner: Class | None) -> object:
        if isinstance(origin, Class) or origin is Opaque.FOREIGN:
            return origin
        if origin is typing.Annotated:
            return arguments[0] if arguments else Opaque.UNKNOWN
        if origin is typing.Literal:
            inside = [None if argument is None else 0 for argument in arguments]
        else:
            inside = [self.as_type(argument, owner) for argument in arguments]
        if is_huge(inside):
            return Huge
        form = self.as_type(origin, owner)
        try:
            return form[inside[0] if len(inside) == 1 else tuple(inside)]
        except (TypeError, KeyError, AttributeError):
            # Such as `Callable[[int], int]` and `Generic[T]`, whose arguments do not matter.
            return form if isinstance(form, type) and form is not Any else Opaque.UNKNOWN

    def _call(
        self, function: object, node: cst.Call, at: Point | None, owner: Class | None
    ) -> object:
        positional = [one.value for one in node.args if not one.keyword and not one.star]
        if function is field or function is dataclasses.field:
            return self._options(_FLAGS[function], node, at)
        if function is typing.TypeVar and positional:
            return self._type_variable(str(self.evaluate(positional[0], at, owner)))
        if function is typing.NewType and len(positional) == 2:
            return self.evaluate(positional[1], at, owner)
        if isinstance(function, enum.EnumType) and len(positional) == 2:
            return enum.Enum
        return tuple if function is collections.namedtuple else Opaque.UNKNOWN

    def _options(self, flags: Sequence[str], node: cst.Call, at: Point | None) -> Options:
        given: dict[str, Any] = {}
        for argument in node.args:
            name = argument.keyword.value if argument.keyword else None
            if name in ("default", "default_factory"):
                given[name] = default_like(argument.value) if name == "default" else object
            elif name is None or name in flags:
                value = self.evaluate(argument.value, at)
                if name is None or not isinstance(value, bool):
                    return SOME_FIELD
                given[name] = value
        return Options(**given)


def _unless_huge(items: Sequence[object]) -> object:
    return Opaque.UNKNOWN if is_huge(items) else items


def default_like(node: object) -> object:
    """A value that is as fit to be a default as the expression's own."""
    match node:
        case cst.List() | cst.ListComp():
            return []
        case cst.Dict() | cst.DictComp():
            return {}
        case cst.Set() | cst.SetComp():
            return set()
    return ...
