"""The `@module` decorator and `bg.source`."""

from __future__ import annotations

import dataclasses
import itertools
import sys
import types
import typing
from typing import Any, TypeVar, dataclass_transform

from burngen.core.classes import announce, declared
from burngen.core.module import Module
from burngen.core.schema import Field, Kind, Options, Schema, field
from burngen.derive.constructor import inherits_constructor, make_constructor
from burngen.derive.install import install_base, install_defaults, install_members
from burngen.derive.live import read_class
from burngen.derive.overrides import check_overrides
from burngen.derive.render import MEMBERS, between_markers, render
from burngen.errors import ArgumentError, DefinitionError

T = TypeVar("T")


@dataclass_transform(eq_default=False, field_specifiers=(field, dataclasses.field))
def module(cls: type[T], /) -> type[T]:
    """Make a class a module: generate its traversal and record methods from its annotated fields.

    It generates `visit`, `map`, `collect_devices`, `into_record`, `load_record`, the record class
    `Record`, and `__init__` as for a dataclass. A member that the class defines itself is kept.
    `bg.source` shows the result.

    Returns:
        The class that it was given.
    """
    if not isinstance(cls, type):
        raise DefinitionError(f"@module decorates a class, got {cls!r}. Write it as plain @module.")
    if cls is Module or "__burngen_body__" in vars(cls):
        return cls
    if not cls.__dictoffset__ or issubclass(cls, tuple | list | dict | set):
        raise DefinitionError(
            f"{cls.__name__} cannot be a module, because it has __slots__ or is a container. "
            "Make it a plain class, and keep containers in its fields."
        )
    for name, one in vars(cls).get("__dataclass_fields__", {}).items():
        if isinstance(one.default, Options):
            raise DefinitionError(
                f"{cls.__name__}.{name} is a bg.field, which @dataclass took for its default. "
                "Remove @dataclass: @module makes the constructor."
            )
    schema, body = read_class(cls, _defining_frame(cls))
    ahead = "__flatten__" in vars(cls)
    if ahead:
        schema = _as_generated(cls, schema)
    keeps_init = "__init__" in vars(cls) or inherits_constructor(cls)
    check_overrides(cls, schema)
    members: dict[str, Any] = {}
    if not keeps_init:
        members["__init__"] = make_constructor(cls, schema, body)
    if "__match_args__" not in vars(cls):
        members["__match_args__"] = tuple(
            one.name for one in schema.fields if one.options.init and not one.options.kw_only
        )
    if cls.__mro__[1:] != Module.__mro__:
        install_base(cls)
    members |= {
        "__burngen__": schema,
        "__burngen_body__": body,
        "__burngen_source__": None if ahead else install_members(cls, schema),
    }
    for name, member in members.items():
        setattr(cls, name, member)
    install_defaults(cls, schema, own_init=keeps_init)
    announce(cls)
    return cls


def _defining_frame(cls: type) -> types.FrameType | None:
    """The frame that ran the class statement, whose names the annotations mean."""
    scope = cls.__qualname__.rpartition(".")[0].removesuffix(".<locals>") or "<module>"
    frame: types.FrameType | None = sys._getframe(2)
    while frame is not None:
        same_file = frame.f_globals.get("__name__", "builtins") == cls.__module__
        if same_file and frame.f_code.co_qualname == scope:
            return frame
        frame = frame.f_back
    return None


def _as_generated(cls: type, schema: Schema) -> Schema:
    """The schema of a class that `burngen gen` wrote, whose methods must still fit its fields."""
    record = vars(cls).get("Record")
    kinds = {name: _kind(hint) for name, hint in declared(record).items()} if record else {}
    if record is None or None in kinds.values():
        return schema  # The user wrote the record class.
    fields: list[Field] = []
    for one in schema.fields:
        kind = kinds.get(one.name)
        # One reader may know more than the other. Values are checked against the kind in use.
        pair = {kind, one.kind}
        agree = len(pair) == 1 or Kind.NESTED in pair or pair == {Kind.CONSTANT, Kind.MUTABLE}
        if kind is None or not agree:
            raise _stale(cls, one.name)
        fields.append(dataclasses.replace(one, kind=kind))
    for generated, current in itertools.zip_longest(kinds, schema.by_name):
        if generated != current:
            raise _stale(cls, generated)
    return dataclasses.replace(schema, fields=tuple(fields))


def _kind(hint: Any) -> Kind | None:
    if isinstance(hint, str):
        return next((kind for kind in Kind if hint == f"_bg.{kind.value}"), None)
    return next((extra for extra in typing.get_args(hint) if isinstance(extra, Kind)), None)


def _stale(cls: type, name: str) -> DefinitionError:
    return DefinitionError(
        f"{cls.__name__}.{name} has changed since the methods in this class were generated, so "
        "they could leave it out. Edit the original file and run `burngen gen` again."
    )


def source(target: object, /) -> str:
    """The source that was generated for a module class, or for the class of a module."""
    target = typing.get_origin(target) or target
    cls = target if isinstance(target, type) else type(target)
    owner = next((base for base in cls.__mro__ if "__burngen_source__" in vars(base)), None)
    if owner is None:
        raise ArgumentError(f"bg.source: {cls.__name__} is not decorated with @module.")
    text: str | None = vars(owner)["__burngen_source__"]
    return text if text is not None else _spliced_source(owner)


def _spliced_source(cls: type) -> str:
    import inspect

    try:
        found = between_markers(inspect.getsource(cls), cls.__name__)
    except (OSError, TypeError):
        found = None
    schema: Schema = vars(cls)["__burngen__"]
    absent = frozenset(MEMBERS.keys() - vars(cls).keys())
    return found or render(dataclasses.replace(schema, custom=absent))
