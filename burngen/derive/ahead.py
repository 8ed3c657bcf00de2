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
from burngen.core.schema import Field, Kind, Schema
from burngen.derive.inheritance import ClassBody, templates_of
from burngen.derive.render import MEMBERS
from burngen.errors import DefinitionError
from burngen.runtime import TypedRecord

_REPAIR = "Run `burngen gen` again: with --in-place on this file, or on the original of a copy."


def stale(cls: type, name: str) -> DefinitionError:
    return DefinitionError(
        f"{cls.__name__}.{name} has changed since the methods in this class were generated, so "
        f"they could leave it out. {_REPAIR}"
    )


def has_block(cls: type) -> bool:
    """Whether the body of a module class holds members that `burngen gen` wrote.

    Raises:
        DefinitionError: They are of an earlier version, which generated further methods.
    """
    own = vars(cls)
    code = getattr(own.get("__children__"), "__code__", None)
    if "__flatten__" in own or (code and "_bg" in code.co_names):
        raise DefinitionError(
            f"An earlier version of burngen generated the methods of {cls.__name__}. {_REPAIR}"
        )
    return "__templates__" in own or any(_is_generated(cls, name) for name in MEMBERS)


def check_block(
    cls: type, schema: Schema, body: ClassBody, frame: types.FrameType | None
) -> Schema:
    """The schema that the block of a module was generated for. Raises if the block is stale."""
    schema = _as_generated(cls, schema)
    _check_templates(cls, body)
    check_not_shadowed(cls, frame, [*MEMBERS, *vars(cls).get("__derived__", ())])
    _check_taken_over(cls)
    return schema


def _is_generated(cls: type, name: str) -> bool:
    member = vars(cls).get(name)
    if isinstance(member, type):
        return TypedRecord in member.__bases__ and None not in record_kinds(member).values()
    is_own = getattr(member, "__qualname__", None) == f"{cls.__qualname__}.{name}"
    return is_own and hasattr(member, "__generated__")


def record_kinds(record: type) -> dict[str, Kind | None]:
    """The fields that a generated record class was written for, each with its kind."""
    return {name: _kind_of(hint) for name, hint in declared(record).items()}


def _as_generated(cls: type, schema: Schema) -> Schema:
    """`schema` with the kinds that the record class notes, which must still fit the fields."""
    if not _is_generated(cls, "Record"):
        return schema
    kinds = record_kinds(vars(cls)["Record"])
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


def _kind_of(hint: Any) -> Kind | None:
    """The kind that an annotation in a generated record class stands for."""
    hint = getattr(hint, "__forward_arg__", hint)
    if isinstance(hint, str):
        return next((kind for kind in Kind if re.match(rf"_bg\.{kind.value}\b", hint)), None)
    return next((extra for extra in typing.get_args(hint) if isinstance(extra, Kind)), None)


def _check_taken_over(cls: type) -> None:
    """Raise if the user has moved `visit` or `map` above the block, along with its decorator."""
    for name in itertools.takewhile("Record".__ne__, vars(cls)):
        if name in ("visit", "map") and _is_generated(cls, name):
            raise DefinitionError(
                f"{cls.__name__}.{name} is your own, but has the decorator of a generated method, "
                "which skips the body if the paths are wanted. Remove the line with @_bg."
            )


def _check_templates(cls: type, body: ClassBody) -> None:
    """Raise if a user's template was added, removed or edited. It need not have been shipped."""
    stamps = vars(cls).get("__templates__", ())
    for template, stamp in itertools.zip_longest(templates_of(cls, body), stamps):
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
        if is_plain and counts[name] > 1 and not typing.get_overloads(vars(cls)[name]):
            raise DefinitionError(
                f"{cls.__name__}.{name} is defined both by hand and in the generated block, and "
                f"Python would keep only the later one. {_REPAIR}"
            )


def _inner(code: types.CodeType | None) -> list[types.CodeType]:
    return [one for one in (code.co_consts if code else ()) if isinstance(one, types.CodeType)]
