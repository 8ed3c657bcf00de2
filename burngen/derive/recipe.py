"""What a derive is, and the recipe by which one class gets its generated members.

`@module`, `@config` and each template of a user's is a `Derive`. The live reader and the reader of
source files both end with a `Recipe`, and both writers start from one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from burngen.core.schema import Schema


class Template(Protocol):
    def render(
        self, context: Mapping[str, object], kept: frozenset[str], taken: Mapping[str, str]
    ) -> dict[str, str]:
        """The unindented source of each member that the template gives, by name.

        Args:
            context: The derive's view of the class.
            kept: The members to leave out, because the user wrote them.
            taken: The names that the class has already, each with what it is.
        """


@dataclass(frozen=True)
class Derive:
    """Members that are generated together: their templates, and what those see of a class."""

    templates: tuple[Template, ...]
    view: Callable[[Recipe, Mapping[str, str]], Mapping[str, object]]
    """Gives the templates' variables, from the recipe and the members that came before."""


@dataclass(frozen=True)
class Recipe:
    """The derives of one class, in order, each with the members that the user wrote instead."""

    schema: Schema
    derives: Mapping[Derive, frozenset[str]]
    record_types: Mapping[str, str] = field(default_factory=dict)
    """How a file spells the record of each field. Only the reader of source files can know."""
    narrows_base: bool = False
    """Whether to tell type checkers that the record replaces that of a base on purpose."""

    def members(self) -> dict[str, str]:
        """The source of each generated member, unindented."""
        members: dict[str, str] = {}
        taken = dict.fromkeys(self.schema.by_name, f"a field of {self.schema.name}")
        for derive, kept in self.derives.items():
            context = derive.view(self, members)
            for template in derive.templates:
                members |= template.render(context, kept, taken)
                taken |= dict.fromkeys(members, "a member that an earlier template gives")
        return members

    def source(self) -> str:
        """The text of `bg.source`."""
        return "\n".join(self.members().values())
