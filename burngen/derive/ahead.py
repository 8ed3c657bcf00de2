"""Classes whose members `burngen gen` wrote ahead of time: checking that those are not stale."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import re
import types
import typing
from collections.abc import Iterable
from typing import Any

from burngen.core.classes import declared
from burngen.core.schema import Field, Kind, Schema, schema_of
from burngen.derive.user_templates import UserTemplate
from burngen.errors import DefinitionError

_REPAIR = "Run `burngen gen` again: with --in-place on this file, or on the original of a copy."


def stale(cls: type, name: str) -> DefinitionError:
    return DefinitionError(
        f"{cls.__name__}.{name} has changed since the methods in this class were generated, so "
        f"they could leave it out. {_REPAIR}"
    )


def as_generated(cls: type, schema: Schema) -> Schema:
    """The schema that the methods of a module were generated for, which must still fit it."""
    record = vars(cls).get("Record")
    if record is None or not is_generated_record(record):
        return schema
    kinds = {name: kind_of(hint) for name, hint in declared(record).items()}
    fields: list[Field] = []
    for one in schema.fields:
        kind = kinds.get(one.name)
        # One reader may know more than the other. Values are checked against the kind in use.
        pair = {kind, one.kind}
        agree = len(pair) == 1 or Kind.NESTED in pair or pair == {Kind.CONSTANT, Kind.MUTABLE}
        if kind is None or not agree:
            raise stale(cls, one.name)
        fields.append(dataclasses.replace(one, kind=kind))
    for generated, current in itertools.zip_longest(kinds, schema.by_name):
        if generated != current:
            raise stale(cls, generated)
    return dataclasses.replace(schema, fields=tuple(fields))


def is_generated_record(record: type) -> bool:
    """False for a record class that the user wrote."""
    return None not in map(kind_of, declared(record).values())


def kind_of(hint: Any) -> Kind | None:
    """The kind that an annotation in a generated record class stands for."""
    hint = getattr(hint, "__forward_arg__", hint)
    if isinstance(hint, str):
        return next((kind for kind in Kind if re.match(rf"_bg\.{kind.value}\b", hint)), None)
    return next((extra for extra in typing.get_args(hint) if isinstance(extra, Kind)), None)


def check_none_missing(cls: type, schema: Schema, members: Iterable[str]) -> None:
    """Raise if the user has since deleted a method of their own, so that a base's would serve."""
    for name in members:
        owner = next((base for base in cls.__mro__ if name in vars(base)), cls)
        is_inherited = owner is not cls and "__burngen_body__" in vars(owner)
        if is_inherited and schema_of(owner).by_name.keys() != schema.by_name.keys():
            raise DefinitionError(
                f"{cls.__name__}.{name} is missing from the generated block, and that of "
                f"{owner.__name__} would leave fields out. {_REPAIR}"
            )


def check_templates(cls: type, templates: Iterable[UserTemplate]) -> None:
    """Raise if a user's template was added, removed or edited. It need not have been shipped."""
    stamps = vars(cls).get("__templates__", ())
    for template, stamp in itertools.zip_longest(templates, stamps, fillvalue=None):
        name = (stamp or "").rpartition("@")[0]
        is_listed = template is not None and template.spelled == name
        if not is_listed or (template and template.path.is_file() and template.stamp() != stamp):
            raise DefinitionError(
                f"The template {template.spelled if template else name} has changed since the "
                f"members of {cls.__name__} were generated. {_REPAIR}"
            )


def check_not_shadowed(cls: type, frame: types.FrameType | None, names: Iterable[str]) -> None:
    """Raise if the user has since written a method that the block below it replaces."""
    bodies = [
        code for code in _inner(frame and frame.f_code) if code.co_qualname == cls.__qualname__
    ]
    if len(bodies) != 1:
        return
    # Only the class's compiled body still has both definitions.
    counts = collections.Counter(code.co_name for code in _inner(bodies[0]))
    for name in names:
        is_plain = isinstance(vars(cls).get(name), types.FunctionType | classmethod)
        if is_plain and counts[name] > 1 and not _overloads(cls, name):
            raise DefinitionError(
                f"{cls.__name__}.{name} is defined both by hand and in the generated block, and "
                f"Python would keep only the later one. {_REPAIR}"
            )


def _inner(code: types.CodeType | None) -> list[types.CodeType]:
    return [one for one in (code.co_consts if code else ()) if isinstance(one, types.CodeType)]


def _overloads(cls: type, name: str) -> bool:
    return bool(typing.get_overloads(vars(cls)[name]))
