"""From a class object to its schema. The reader of source files ends here too."""

from __future__ import annotations

import dataclasses
import keyword
import types
from collections.abc import Collection
from dataclasses import MISSING
from typing import Any

from burngen.base import RESERVED
from burngen.core.classes import check_no_fields, declared, marker
from burngen.core.schema import (
    Annotation,
    Field,
    Leaf,
    ModuleType,
    Options,
    Schema,
    classify,
    parts,
)
from burngen.core.tensors import tracked_twin
from burngen.core.undeclared import check_class_attribute, has_params
from burngen.derive.hints import Namespace
from burngen.derive.inheritance import ClassBody, combine, decorated_bases
from burngen.derive.user_templates import UserTemplate
from burngen.errors import DefinitionError
from burngen.tensor import Tensor

CONTAINERS = (tuple, list, dict, set)


def read_class(
    cls: type, frame: types.FrameType | None, templates: tuple[UserTemplate, ...]
) -> tuple[Schema, ClassBody]:
    """Read `cls`, whose class statement is running in `frame`."""
    _check_class(cls)
    hints = declared(cls)
    namespace = Namespace(cls, hints, frame)
    arguments = _arguments(cls, hints)
    fields = [
        _field(cls, name, namespace.read(name, hints[name]), options)
        for name, options in arguments.items()
        if marker(hints[name]) is None
    ]
    namespace.release()
    bases = reversed(decorated_bases(cls).values())
    inherited = {field.name: field for base in bases for field in base.fields}
    for name, value in vars(cls).items():
        if name in inherited and name not in hints:
            fields.append(_with_new_default(cls, inherited[name]))
        elif name not in hints and not name.startswith("__"):
            _check_class_attribute(cls, name, value)
    arguments |= {field.name: field.options for field in fields}
    # What `burngen gen` rendered from a template is not the user's, and is not inherited.
    written = vars(cls).keys() - hints.keys() - set(vars(cls).get("__derived__", ()))
    body = ClassBody(tuple(fields), frozenset(written), templates, namespace, arguments, hints)
    schema = combine(cls, body)
    for base in cls.__mro__[1:-1]:
        if not hasattr(base, "__burngen__"):
            _check_mixin(base, schema.by_name)
    return schema, body


def _check_class(cls: type) -> None:
    is_container = issubclass(cls, CONTAINERS)
    if is_container or not cls.__dictoffset__:
        cause = "is a container" if is_container else "has __slots__"
        raise DefinitionError(
            f"{cls.__name__} cannot be a module, because it {cause}. Make it a plain class, and "
            "keep containers in its fields."
        )
    for base in cls.__mro__[1:]:
        if hasattr(base, "__burngen__") and "__burngen_body__" not in vars(base):
            check_no_fields(base)


def _field(cls: type, name: str, annotation: Annotation, options: Options) -> Field:
    """Classify one annotated name of `cls`."""
    owner = cls.__name__
    if name in RESERVED or name in ("__burngen__", "__inference__", "_bg"):
        raise DefinitionError(
            f"{owner}.{name} has the name of a Module method, which it would hide. "
            f"Rename the field, for example to {name.strip('_')}_."
        )
    if not name.isidentifier() or keyword.iskeyword(name):
        raise DefinitionError(f"{owner} has a field named {name!r}. Use a Python identifier.")
    if isinstance(vars(cls).get(name), types.MemberDescriptorType | property):
        raise DefinitionError(
            f"{owner}.{name} is both a field and a slot or property. Remove it from __slots__, or "
            "drop the annotation."
        )
    return classify(owner, name, annotation, options)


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
    return _field(cls, field.name, field.annotation, new)


def _check_class_attribute(cls: type, name: str, value: Any) -> None:
    if isinstance(value, Options | dataclasses.Field):
        raise DefinitionError(
            f"{cls.__name__}.{name} is a field without an annotation. Write `{name}: Type = ...`."
        )
    check_class_attribute(cls, name, value)
