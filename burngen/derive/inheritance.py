"""What the body of each decorated class says, and what a class takes over from its bases'."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from burngen.core.schema import Annotation, Field, Kind, Leaf, Options, Schema, parts, schema_of
from burngen.derive.hints import Namespace
from burngen.derive.render import MEMBERS, stamp_members
from burngen.derive.user_templates import UserTemplate


@dataclass(frozen=True)
class ClassBody:
    """The body of one decorated class, with what it takes to read its annotations again later."""

    fields: tuple[Field, ...]
    written: frozenset[str]
    """The names that the body defines, other than fields."""
    templates: tuple[UserTemplate, ...]
    """What its decorator names in `derive=`."""
    namespace: Namespace
    arguments: dict[str, Options]
    """What the body adds to the constructor, in order: its fields and each `InitVar`."""
    hints: dict[str, Any]
    """Its annotations. From Python 3.14, cloudpickle drops those of the class itself."""


def decorated_bases(cls: type) -> dict[type, ClassBody]:
    """The bases that `@module` decorates, in resolution order, each with its body."""
    found = {base: vars(base).get("__burngen_body__") for base in cls.__mro__[1:]}
    return {base: body for base, body in found.items() if body}


def bodies_of(cls: type, own: ClassBody) -> list[ClassBody]:
    """The bodies that make up a class, its own last, so that each overrides those before it."""
    return [*reversed(decorated_bases(cls).values()), own]


def templates_of(cls: type, own: ClassBody) -> list[UserTemplate]:
    """The users' templates of a module class, its bases' first."""
    return list(dict.fromkeys(one for body in bodies_of(cls, own) for one in body.templates))


def combine(cls: type, own: ClassBody) -> Schema:
    """The schema of a class.

    Fields are ordered as in a dataclass. A method that the user wrote in a base is inherited as
    long as the fields stay the same; after that it would miss some, so it is generated afresh.
    """
    bodies = bodies_of(cls, own)
    fields = tuple({field.name: field for body in bodies for field in body.fields}.values())
    custom, unhidden = own.written.intersection(MEMBERS), set(MEMBERS) - {"Record"}
    for base, body in decorated_bases(cls).items():
        if layout(schema_of(base).fields) == layout(fields):
            custom |= body.written & unhidden
        unhidden &= schema_of(base).custom - body.written  # Its members hide the later bases'.
    return Schema(cls.__name__, fields, custom, partial(_reread, bodies))


def templated_members(cls: type, schema: Schema, own: ClassBody) -> dict[str, str]:
    """The source of each member that users' templates give. They are inherited as in `combine`."""
    members: dict[str, str] = {}
    templates = templates_of(cls, own)
    for template in templates:
        kept = own.written
        for base, body in decorated_bases(cls).items():
            has_same_fields = layout(schema_of(base).fields) == layout(schema.fields)
            if has_same_fields and template in templates_of(base, body):
                kept |= body.written
        rendered = template.render(schema, earlier=members)
        members |= {name: source for name, source in rendered.items() if name not in kept}
    return members | stamp_members([one.stamp() for one in templates], members) if templates else {}


def layout(fields: Iterable[Field]) -> list[tuple[str, Kind]]:
    """What generated members depend on, and so what two classes must share to share members."""
    return [(field.name, field.kind) for field in fields]


def _reread(bodies: Iterable[ClassBody]) -> dict[str, Annotation]:
    return {
        field.name: body.namespace.read(field.name, body.hints[field.name])
        if field.name in body.hints and Leaf.UNKNOWN in parts(field.annotation)
        else field.annotation
        for body in bodies
        for field in body.fields
    }
