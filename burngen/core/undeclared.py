"""Parameters that no field declares: class attributes, caches, and writes past `__setattr__`."""

from __future__ import annotations

import types
import weakref
from collections.abc import Iterable

from burngen.containers import entries
from burngen.core.calls import hook
from burngen.core.classes import announce, check_no_fields
from burngen.core.foreign import find_holder, reachable
from burngen.core.param import Param
from burngen.core.schema import is_module, schema_of
from burngen.core.state import RunningState
from burngen.errors import DefinitionError, FieldError

_sound: weakref.WeakSet[type] = weakref.WeakSet()


def check_decorated(cls: type) -> None:
    """Raise if `cls`, a subclass of a module without `@module`, needs it."""
    if cls in _sound:
        return
    fields = schema_of(cls).by_name
    for base in cls.__mro__[:-1]:
        if "__burngen__" not in vars(base):
            if hasattr(base, "__burngen__"):
                check_no_fields(base)
            for name, value in vars(base).items():
                check_class_attribute(base, name, value)
        elif missed := [name for name in schema_of(base).by_name if name not in fields]:
            raise DefinitionError(
                f"{cls.__name__}.{missed[0]} comes from a second base, {base.__name__}, so it "
                f"would never be visited or saved. Put @module above class {cls.__name__}."
            )
    hook(cls)
    _sound.add(cls)
    announce(cls)


def has_params(value: object) -> bool:
    """Whether a default or a class attribute holds a Param or running state."""
    is_code = isinstance(value, types.FunctionType | property)
    return not is_code and bool(_params([value, find_holder(value)]))


def check_class_attribute(cls: type, name: str, value: object) -> None:
    is_data = is_module(value) or not hasattr(value, "__get__")
    if is_data and not name.startswith("__") and has_params(value):
        raise DefinitionError(
            f"{cls.__name__}.{name} holds parameters but is a class attribute, so they would never "
            f"be trained or saved. Make it a field: `{name}: {type(value).__name__} = "
            "bg.field(default_factory=lambda: ...)`."
        )


def check_undeclared(module: object) -> None:
    """Raise if an attribute that is no field holds a parameter of its own."""
    for name, value in vars(module).items():
        held = name not in schema_of(module).attributes and _params(value)
        if held and held - _params(module):
            raise FieldError(
                f"{type(module).__name__}.{name} holds parameters but is not a declared field, so "
                f"they would never be trained, moved or saved. Declare it, as in `{name}: "
                f"{type(value).__name__}`, and assign it in the constructor."
            )


def _params(root: object) -> set[object]:
    """The Params and states that fields and containers lead to."""
    return {x for x in reachable(root, _held) if isinstance(x, Param | RunningState)}


def _held(value: object) -> Iterable[object]:
    if is_module(value):
        return map(vars(value).get, schema_of(value).holders)
    return (item for _, item in entries(value) or ())
