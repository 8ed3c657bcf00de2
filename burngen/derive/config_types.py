"""From the annotations of a config class to the forms that spell its fields in JSON."""

from __future__ import annotations

import enum
import functools
import itertools
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from burngen.configs.fields import is_config_class
from burngen.configs.forms import Anything, Choice, Entries, Form, Items, Nested, Scalar, Union
from burngen.derive.hints import (
    MOST_PARTS,
    Namespace,
    Undefined,
    is_reference,
    too_many_parts,
    unwrapped,
)
from burngen.errors import DefinitionError

_SCALARS = (bool, int, float, str, types.NoneType)


class UndefinedName(DefinitionError):
    """An annotation uses a name that has no value, or none yet."""


class FormReader:
    """Reads the annotation of the field at `place`, such as `NetConfig.heads`."""

    def __init__(self, place: str, namespace: Namespace) -> None:
        self._place, self._namespace = place, namespace
        self._parts = 0

    def read(self, hint: Any, depth: int = 0) -> Form:
        if depth > 32:
            raise DefinitionError(f"{self._place} has a type that contains itself. Use Any.")
        if self._parts > MOST_PARTS:
            raise too_many_parts(self._place)
        self._parts += 1
        if is_reference(hint := unwrapped(hint)):
            return self.read(self._namespace.value_of(hint), depth + 1)
        if hint is Undefined:
            raise UndefinedName(
                f"{self._place} has a type that is not defined when the program runs. Import or "
                "define it at the top level of the file, and not under TYPE_CHECKING."
            )
        return self._form(hint, functools.partial(self.read, depth=depth + 1))

    def _form(self, hint: Any, read: Callable[[Any], Form]) -> Form:
        origin: Any = typing.get_origin(hint) or hint or types.NoneType
        args = typing.get_args(hint)
        if origin in (typing.Union, types.UnionType):
            return self._union([read(arg) for arg in args])
        if origin is typing.Literal and all(isinstance(x, (*_SCALARS, enum.Enum)) for x in args):
            return Choice(args)
        if origin is Any:
            return Anything()
        if origin in _SCALARS:
            return Scalar(origin)
        if isinstance(origin, enum.EnumType):
            members: Any = origin.__members__
            return Choice(tuple(dict.fromkeys(members.values())))
        if origin is self._namespace.cls or is_config_class(origin):
            return Nested(origin)
        if origin is tuple and args and args[-1] is not ...:
            return Items(tuple, tuple(map(read, args)), fixed=True)
        if origin in (list, tuple, Sequence):
            return Items(list if origin is list else tuple, (read(args[0] if args else Any),))
        if origin in (dict, Mapping):
            key, item = map(read, args if len(args) == 2 else (str, Any))
            if isinstance(key, Scalar) and key.cls in (str, int):
                return Entries(key, item)
        raise DefinitionError(
            f"{self._place} holds {getattr(hint, '__name__', hint) if not args else hint}, which "
            "has no form in JSON. A config holds numbers, strings, enums, other configs, and "
            "options, tuples, lists and dicts of those."
        )

    def _union(self, forms: list[Form]) -> Form:
        flat = (one for form in forms for one in getattr(form, "members", [form]))
        members: list[Form] = list(dict.fromkeys(flat))
        # An option of one config is that config or null. Among others, a config needs its name.
        if sum(one != Scalar(types.NoneType) for one in members) > 1:
            members = [Nested(x.cls, True) if isinstance(x, Nested) else x for x in members]
        members = list(dict.fromkeys(members))
        for first, second in itertools.combinations(members, 2):
            if _are_confused(first, second):
                raise DefinitionError(
                    f"{self._place} can hold {first} or {second}, which JSON would spell alike. "
                    "Keep one of them, or make each a config with a name of its own."
                )
        # A float takes an integer too, so it comes after the members that would keep it.
        return Union(tuple(sorted(members, key=lambda one: one == Scalar(float))))


def _are_confused(first: Form, second: Form) -> bool:
    if isinstance(first, Nested) and isinstance(second, Nested):
        return first.variant == second.variant
    if isinstance(first, Choice) and isinstance(second, Choice):
        return not {*map(first.dump, first.values)}.isdisjoint(map(second.dump, second.values))
    return bool(first.spellings & second.spellings)
