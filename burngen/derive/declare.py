"""From one class body's declarations and its bases to a schema. Both readers end here."""

from __future__ import annotations

import keyword
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from burngen.base import RESERVED
from burngen.core.classes import ENGINE
from burngen.core.schema import Annotation, Field, Options, Schema, classify, schema_of
from burngen.derive.recipe import Recipe
from burngen.derive.render import MEMBERS, MODULE, stamping
from burngen.derive.user_templates import UserTemplate
from burngen.errors import DefinitionError


@dataclass(frozen=True)
class Declared:
    """What the body of one decorated class says."""

    fields: tuple[Field, ...]
    written: frozenset[str]
    """The names that the body defines, other than fields."""
    templates: tuple[UserTemplate, ...]
    """What its decorator names in `derive=`."""


def declare_field(owner: str, name: str, annotation: Annotation, options: Options) -> Field:
    """Classify one annotated name of the class `owner`."""
    if name in RESERVED or name in (*ENGINE, "__burngen__", "__inference__", "_bg"):
        raise DefinitionError(
            f"{owner}.{name} has the name of a Module method, which it would hide. "
            f"Rename the field, for example to {name.strip('_')}_."
        )
    if not name.isidentifier() or keyword.iskeyword(name):
        raise DefinitionError(f"{owner} has a field named {name!r}. Use a Python identifier.")
    return classify(owner, name, annotation, options)


def combine(name: str, own: Declared, bases: Sequence[tuple[Declared, Schema]]) -> Schema:
    """The schema of a class, given its decorated bases in resolution order.

    Fields are ordered as in a dataclass. A method that the user wrote in a base is inherited as
    long as the fields stay the same; after that it would miss some, so it is generated afresh.
    """
    fields = _merged([own, *(body for body, _ in bases)])
    custom, unhidden = set(own.written), MEMBERS.keys() - {"Record"}
    for body, schema in bases:
        if _layout(schema.fields) == _layout(fields):
            custom |= body.written & unhidden
        unhidden &= schema.custom - body.written  # What this base has hides the later ones'.
    return Schema(name, fields, frozenset(custom & MEMBERS.keys()))


def templates_of(cls: type, own: Declared | None = None) -> list[UserTemplate]:
    """The users' templates of a module class, its bases' first."""
    bodies = [vars(base).get("__burngen_body__") for base in reversed(cls.__mro__)]
    return list(dict.fromkeys(one for body in (*bodies, own) if body for one in body.templates))


def recipe_of(cls: type, schema: Schema, own: Declared) -> Recipe:
    """What is generated for a module class. Templates' members are inherited as `combine` says."""
    derives, templates = {MODULE: schema.custom}, templates_of(cls, own)
    bases = [base for base in cls.__mro__[1:] if "__burngen_body__" in vars(base)]
    for template in templates:
        kept = own.written
        for base in bases:
            same_fields = _layout(schema_of(base).fields) == _layout(schema.fields)
            if same_fields and template in templates_of(base):
                kept |= vars(base)["__burngen_body__"].written
        derives[template.derive] = kept
    if templates:
        derives[stamping([one.stamp() for one in templates])] = frozenset()
    return Recipe(schema, derives)


def _merged(bodies: Sequence[Declared]) -> tuple[Field, ...]:
    return tuple({field.name: field for body in reversed(bodies) for field in body.fields}.values())


def _layout(fields: Collection[Field]) -> list[tuple[str, object]]:
    return [(field.name, field.kind) for field in fields]
