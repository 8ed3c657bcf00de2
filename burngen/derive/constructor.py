"""The generated `__init__`, which `dataclasses` writes for us."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from burngen.core.classes import declared
from burngen.core.schema import Options, Schema
from burngen.derive.live import ClassBody
from burngen.derive.reloading import reloadable
from burngen.errors import DefinitionError


def inherits_constructor(cls: type) -> bool:
    """Whether `cls` adds no field to a base whose `__init__` the user wrote."""
    inherited = cls.__init__  # type: ignore[misc]
    written = inherited is not object.__init__ and not hasattr(inherited, "__generated__")
    return written and not declared(cls)


def make_constructor(cls: type, schema: Schema, body: ClassBody) -> Callable[..., None]:
    bases = [base for base in reversed(cls.__mro__[1:]) if "__burngen_body__" in vars(base)]
    hints: dict[str, Any] = {}
    arguments: dict[str, Options] = {}
    owners: dict[str, type] = {}
    for one in (*(vars(base)["__burngen_body__"] for base in bases), body):
        hints |= one.hints
        arguments |= one.arguments
        owners |= {field.name: one.namespace.cls for field in one.fields}
    _check_order(schema.name, arguments)
    specs = [
        (
            name,
            Any if name in schema.by_name else dataclasses.InitVar,
            dataclasses.field(
                default=options.default,
                default_factory=options.default_factory,
                init=options.init,
                kw_only=options.kw_only,
            ),
        )
        for name, options in arguments.items()
    ]
    # A stand-in, because `dataclass` would also make the user's class look like one.
    members = {"__doc__": "A stand-in."} | (
        {"__post_init__": None} if hasattr(cls, "__post_init__") else {}
    )
    try:
        stand_in = dataclasses.make_dataclass(
            cls.__name__, specs, namespace=members, repr=False, eq=False, match_args=False
        )
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"{cls.__name__}: {error}.") from None
    init: Any = vars(stand_in)["__init__"]
    init.__module__, init.__qualname__ = cls.__module__, f"{cls.__qualname__}.__init__"
    taken = [name for name, options in arguments.items() if options.init]
    init.__annotations__ = {name: hints[name] for name in taken} | {"return": None}
    init.__generated__ = True
    return reloadable(init, owners)


def _check_order(owner: str, arguments: dict[str, Options]) -> None:
    optional = None
    for name, options in arguments.items():
        if options.kw_only or not options.init:
            continue
        if options.has_default:
            optional = name
        elif optional is not None:
            raise DefinitionError(
                f"{owner}.{name} has no default but follows {optional}, which has one. "
                "Reorder the fields, give it a default, or write bg.field(kw_only=True)."
            )
