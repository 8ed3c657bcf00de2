"""The `@config` decorator."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, dataclass_transform

from burngen.configs.base import Config
from burngen.configs.fields import checked_fields, hash_of
from burngen.configs.forms import Form
from burngen.core.classes import annotations_of, declared, marker
from burngen.core.schema import Options, field
from burngen.derive.ahead import check_not_shadowed, stale
from burngen.derive.config_types import FormReader, UndefinedName
from burngen.derive.constructor import dataclass_field
from burngen.derive.hints import Namespace, defining_frame
from burngen.derive.install import install_members
from burngen.derive.live import CONTAINERS
from burngen.derive.pickling import DataclassFields, Membership
from burngen.derive.reloading import reloadable
from burngen.derive.render import config_members
from burngen.errors import DefinitionError

T = TypeVar("T")

_METHODS = ("to_dict", "from_dict", "save", "load")
_GENERATED = frozenset(["to_dict", "from_dict"])


@dataclass_transform(frozen_default=True, field_specifiers=(field, dataclasses.field))
def config(cls: type[T], /) -> type[T]:
    """Make a class a config: a frozen, hashable dataclass that is saved as Burn's JSON.

    It generates `to_dict` and `from_dict` from the annotated fields, and adds `save` and `load`.
    The constructor checks each value against its annotation. `bg.source` shows the result.

    A field holds exactly the config class that it names, so write a union for a subclass. There a
    variant has its class's name without a final `Config`. `init=False` and `InitVar` are errors.

    Returns:
        The class that it was given.
    """
    if not isinstance(cls, type):
        raise DefinitionError(f"@config decorates a class, got {cls!r}. Write it as plain @config.")
    if cls is Config or "__burngen_forms__" in vars(cls):
        return cls
    frame = defining_frame(cls)
    members: dict[str, Any] = {} if vars(cls).get("__hash__") else {"__hash__": hash_of}
    has_no_repr = "__repr__" not in vars(cls)
    ahead = "__keys__" in vars(cls)
    read_config(cls)
    if ahead:
        check_not_shadowed(cls, frame, _GENERATED)
        if changed := set(vars(cls)["__keys__"]) ^ set(_keys(cls)):
            raise stale(cls, min(changed))
    fields = DataclassFields(vars(cls)["__dataclass_fields__"])
    owners = {name: base for base in reversed(cls.__mro__) for name in declared(base)}
    members |= {
        "__burngen_source__": None if ahead else install_members(cls, config_members(cls), {}),
        "__burngen_forms__": _Forms(cls, frame),
        "__burngen_membership__": Membership(cls, Config),
        "__dataclass_fields__": fields,
        "__init__": reloadable(_checking(vars(cls)["__init__"]), owners),
        "__repr__": reloadable(vars(cls)["__repr__"], {}) if has_no_repr else vars(cls)["__repr__"],
    }
    members |= {name: vars(Config)[name] for name in ("save", "load") if not hasattr(cls, name)}
    for name, member in members.items():
        setattr(cls, name, member)
    return cls


def read_config(cls: Any) -> None:
    """Make `cls` a frozen dataclass, and note which methods the user wrote. For both readers."""
    _check_class(cls)
    for name, hint in declared(cls).items():
        if marker(hint) != "KW_ONLY":
            _prepare_field(cls, name, hint)
    written = _GENERATED.intersection(vars(cls))
    cls.__annotations__ = annotations_of(cls)  # So that the dataclass holds no ForwardRef either.
    try:
        dataclasses.dataclass(cls, frozen=True)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"{cls.__name__}: {error}.") from None
    base = next((one for one in cls.__mro__ if "__burngen_written__" in vars(one)), None)
    if base is not None and _keys(base) == _keys(cls):
        written |= base.__burngen_written__  # As in a module, its method serves the same fields.
    cls.__burngen_written__ = written


def _keys(cls: type) -> list[str]:
    return [one.name for one in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []


def _check_class(cls: type) -> None:
    name, own = cls.__name__, declared(cls)
    if hasattr(cls, "__burngen__") or issubclass(cls, CONTAINERS):
        raise DefinitionError(
            f"{name} cannot be a config, because it is a module or a container. Make it a plain "
            "class, or a subclass of bg.Config."
        )
    if "__dataclass_fields__" in vars(cls):
        raise DefinitionError(f"{name} is a dataclass twice. Remove @dataclass: @config makes one.")
    for base in cls.__mro__[1:]:
        missed = [one for one in declared(base) if one not in own]
        if missed and "__burngen_written__" not in vars(base):
            raise DefinitionError(
                f"{base.__name__}.{missed[0]} is declared without @config, so it would never be "
                f"saved. Put @config above class {base.__name__}."
            )
    inherited = _keys(cls)
    for attribute, value in vars(cls).items():
        if attribute not in own and (attribute in inherited or isinstance(value, Options)):
            raise DefinitionError(
                f"{name}.{attribute} has no annotation, so the constructor would not see it. "
                f"Write `{attribute}: Type = ...`."
            )


def _prepare_field(cls: type, name: str, hint: Any) -> None:
    """Check one field, and turn a `bg.field` into the `dataclasses.field` that means the same."""
    place, value = f"{cls.__name__}.{name}", vars(cls).get(name)
    if name in _METHODS:
        raise DefinitionError(
            f"{place} has the name of a Config method, which it would hide. Rename the field, for "
            f"example to {name}_."
        )
    options = value if isinstance(value, Options | dataclasses.Field) else Options(default=value)
    if marker(hint) == "InitVar" or not options.init:
        raise DefinitionError(
            f"{place} would not come back from JSON, since a config's fields are exactly its "
            "constructor's arguments. Make it a plain field, or a property."
        )
    if isinstance(default := options.default, list | dict):
        raise DefinitionError(
            f"{place} has a {type(default).__name__} as its default, which every instance would "
            "share. Write bg.field(default_factory=lambda: ...)."
        )
    if isinstance(value, Options):
        if value.persistent or not value.burn:
            raise DefinitionError(f"{place} has an option that only a module's field takes.")
        setattr(cls, name, dataclass_field(value))


class _Forms:
    """Gives the type of each field. One that names a class defined later is read at first use."""

    def __init__(self, cls: type, frame: types.FrameType | None) -> None:
        self._hints = {name: hint for name, hint in declared(cls).items() if marker(hint) is None}
        self._namespace = Namespace(cls, self._hints, frame)
        self._forms: dict[str, Form] | None = None
        for name in self._hints:
            with suppress(UndefinedName):
                self._read(name)
        self._namespace.release()

    def __call__(self) -> dict[str, Form]:
        if self._forms is None:
            found: dict[str, Form] = {}
            for base in reversed(self._namespace.cls.__mro__[1:]):
                found |= vars(base).get("__burngen_forms__", dict)()
            self._forms = found | {name: self._read(name) for name in self._hints}
        return self._forms

    def _read(self, name: str) -> Form:
        place = f"{self._namespace.cls.__name__}.{name}"
        return FormReader(place, self._namespace).read(self._hints[name])


def _checking(init: Callable[..., None]) -> Callable[..., None]:
    """`init`, followed by the check that lets every config be saved and loaded unchanged."""

    @functools.wraps(init)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        for name, value in checked_fields(self, {}).items():
            object.__setattr__(self, name, value)

    return __init__
