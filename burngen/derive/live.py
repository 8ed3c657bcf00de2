"""The reader of live classes: from a class object to its schema."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Collection
from dataclasses import MISSING
from typing import Any

from burngen.core.classes import check_no_fields, declared, marker
from burngen.core.schema import (
    Annotation,
    Field,
    Leaf,
    ModuleType,
    Options,
    Schema,
    parts,
)
from burngen.core.tensors import tracked_twin
from burngen.core.undeclared import check_class_attribute, has_params
from burngen.derive.declare import Declared, combine, declare_field
from burngen.derive.hints import Namespace, is_resolved
from burngen.derive.user_templates import UserTemplate
from burngen.errors import DefinitionError
from burngen.tensor import Tensor


@dataclasses.dataclass(frozen=True)
class ClassBody(Declared):
    """The body of a live class, with what it takes to read its annotations again later."""

    namespace: Namespace
    arguments: dict[str, Options]
    """What the body adds to the constructor, in order: its fields and each `InitVar`."""
    hints: dict[str, Any]
    """Its annotations. From Python 3.14, cloudpickle drops those of the class itself."""

    def reread(self) -> dict[str, Annotation]:
        return {
            field.name: field.annotation
            if is_resolved(field.annotation) or field.name not in self.hints
            else self.namespace.read(field.name, self.hints[field.name])
            for field in self.fields
        }


def read_class(
    cls: type, frame: types.FrameType | None, templates: tuple[UserTemplate, ...] = ()
) -> tuple[Schema, ClassBody]:
    """Read `cls`, whose class statement is running in `frame`."""
    ancestors = _ancestors(cls)
    bases = [body for body, _ in ancestors]
    hints = declared(cls)
    namespace = Namespace(cls, hints, frame)
    arguments = _arguments(cls, hints)
    fields = [
        declare_field(cls.__name__, name, namespace.read(name, hints[name]), options)
        for name, options in arguments.items()
        if marker(hints[name]) is None
    ]
    namespace.release()
    inherited = {field.name: field for base in reversed(bases) for field in base.fields}
    for name, value in vars(cls).items():
        if name in inherited and name not in hints:
            fields.append(_with_new_default(cls, inherited[name]))
        elif name not in hints and not name.startswith("__"):
            _check_class_attribute(cls, name, value)
    for field in fields:
        _check_declaration(cls, field.name)
    arguments |= {field.name: field.options for field in fields}
    # What `burngen gen` rendered from a template is not the user's, and is not inherited.
    written = vars(cls).keys() - hints.keys() - set(vars(cls).get("__derived__", ()))
    body = ClassBody(tuple(fields), frozenset(written), templates, namespace, arguments, hints)

    def reread() -> dict[str, Annotation]:
        return {k: v for one in reversed([body, *bases]) for k, v in one.reread().items()}

    schema = combine(cls.__name__, body, ancestors)
    for base in cls.__mro__[1:-1]:
        if not hasattr(base, "__burngen__"):
            _check_mixin(base, schema.by_name)
    return dataclasses.replace(schema, reread=reread), body


def _ancestors(cls: type) -> list[tuple[ClassBody, Schema]]:
    bodies = []
    for base in cls.__mro__[1:]:
        if "__burngen_body__" in vars(base):
            bodies.append((vars(base)["__burngen_body__"], vars(base)["__burngen__"]))
        elif hasattr(base, "__burngen__"):
            check_no_fields(base)
    return bodies


def _check_mixin(mixin: type, fields: Collection[str]) -> None:
    """A plain base class has no fields, as with dataclasses, so it must not declare parameters."""
    for name, value in vars(mixin).items():
        if not name.startswith("__"):
            _check_class_attribute(mixin, name, value)
    hints = declared(mixin)
    namespace = Namespace(mixin, hints, None)
    for name, hint in hints.items():
        found = parts(namespace.read(name, hint))
        holds = any(x in (Leaf.PARAM, Leaf.STATE) or isinstance(x, ModuleType) for x in found)
        if holds and name not in fields:
            raise DefinitionError(
                f"{mixin.__name__}.{name} is declared without @module, so it would never be "
                f"visited or saved. Put @module above class {mixin.__name__}."
            )


def _arguments(cls: type, hints: dict[str, Any]) -> dict[str, Options]:
    arguments, by_keyword = {}, False
    for name, hint in hints.items():
        if marker(hint) == "KW_ONLY":
            by_keyword = True
        else:
            options = _options(cls, name)
            arguments[name] = dataclasses.replace(options, kw_only=True) if by_keyword else options
    return arguments


def _options(cls: type, name: str) -> Options:
    value = vars(cls).get("__dataclass_fields__", {}).get(name, vars(cls).get(name, MISSING))
    if isinstance(value, dataclasses.Field):
        return Options(
            value.default, value.default_factory, init=value.init, kw_only=value.kw_only is True
        )
    options = value if isinstance(value, Options) else Options(default=value)
    default = options.default
    if isinstance(default, list | dict | set) or has_params(default):
        raise DefinitionError(
            f"{cls.__name__}.{name} has a {type(default).__name__} as its default, which every "
            "instance would share. Write bg.field(default_factory=lambda: ...)."
        )
    if isinstance(default, Tensor):  # `inplace` changes the object, so each instance gets its own.
        return dataclasses.replace(
            options, default=MISSING, default_factory=lambda: tracked_twin(default)
        )
    return options


def _with_new_default(cls: type, field: Field) -> Field:
    """An inherited field that the body gives another default without annotating it again."""
    value = vars(cls)[field.name]
    if isinstance(value, property):
        raise DefinitionError(
            f"{cls.__name__}.{field.name} is a property, but a base declares it as a field. "
            "Rename one of them."
        )
    new = _options(cls, field.name)
    if not isinstance(value, Options):
        new = dataclasses.replace(
            field.options, default=new.default, default_factory=new.default_factory
        )
    return declare_field(cls.__name__, field.name, field.annotation, new)


def _check_class_attribute(cls: type, name: str, value: Any) -> None:
    if isinstance(value, Options | dataclasses.Field):
        raise DefinitionError(
            f"{cls.__name__}.{name} is a field without an annotation. Write `{name}: Type = ...`."
        )
    check_class_attribute(cls, name, value)


def _check_declaration(cls: type, name: str) -> None:
    if isinstance(vars(cls).get(name), types.MemberDescriptorType | property):
        raise DefinitionError(
            f"{cls.__name__}.{name} is both a field and a slot or property. Remove it from "
            "__slots__, or drop the annotation."
        )
