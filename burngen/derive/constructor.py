"""The generated `__init__`, which `dataclasses` writes for us."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from burngen.core.classes import declared
from burngen.core.schema import Options
from burngen.derive.inheritance import ClassBody, bodies_of
from burngen.derive.reloading import reloadable
from burngen.errors import DefinitionError


def needs_constructor(cls: type) -> bool:
    """False if the user wrote `__init__`, in `cls` or in a base to which it adds no field."""
    inherited = cls.__init__  # type: ignore[misc]
    written = inherited is not object.__init__ and not hasattr(inherited, "__generated__")
    return "__init__" not in vars(cls) and (bool(declared(cls)) or not written)


def make_constructor(cls: type, body: ClassBody) -> Callable[..., None]:
    hints: dict[str, Any] = {}
    arguments: dict[str, Options] = {}
    owners: dict[str, type] = {}
    for one in bodies_of(cls, body):
        hints |= one.hints
        arguments |= one.arguments
        owners |= {field.name: one.namespace.cls for field in one.fields}
    _check_order(cls.__name__, arguments)
    specs = [
        (name, Any if name in owners else dataclasses.InitVar, dataclass_field(options))
        for name, options in arguments.items()
    ]
    # A stand-in, because `dataclass` would also make the user's class look like one.
    members: dict[str, Any] = {"__doc__": "A stand-in."}
    if hasattr(cls, "__post_init__"):
        members["__post_init__"] = None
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


def dataclass_field(options: Options) -> Any:
    """The `dataclasses.field` that means the same to a constructor."""
    given = {name: getattr(options, name) for name in ("default", "default_factory", "init")}
    # Where `kw_only` is left out, KW_ONLY decides.
    return dataclasses.field(**given, kw_only=options.kw_only or dataclasses.MISSING)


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
