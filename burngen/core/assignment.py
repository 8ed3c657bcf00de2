"""Assignment to a module's attributes."""

from __future__ import annotations

from dataclasses import MISSING
from typing import Any

from burngen.backend import tracing
from burngen.core.schema import Field, Kind, schema_of
from burngen.core.validation import check_field
from burngen.errors import UndeclaredError


def assign(module: object, name: str, value: Any) -> None:
    """Set a declared field after checking the value, or a property."""
    cls = type(module)
    field = schema_of(module).by_name.get(name)
    if field is None:
        if name == "training":
            raise UndeclaredError(
                f"{cls.__name__}.training cannot be set. Write model = model.valid() for "
                "inference, and model = model.train() to go back."
            )
        if name != "__orig_class__" and not hasattr(getattr(cls, name, None), "__set__"):
            raise UndeclaredError(
                f"{cls.__name__}.{name} is not a declared field, so it would never be visited, "
                f"copied or saved. Declare it in the body of a class decorated with @module, "
                f"as in `{name}: {_suggested(value)}`."
            )
        object.__setattr__(module, name, value)
        return
    if field.kind is Kind.LIST and type(value) is tuple:
        value = list(value)
    check_field(module, field, value)
    old = vars(module).get(name, MISSING)

    def undo(module: object) -> None:
        vars(module).pop(name, None)
        if old is not MISSING:
            vars(module)[name] = old

    tracing.before_change(module, f"Assigning to {cls.__name__}.{name}", undo)
    object.__setattr__(module, name, value)


def unassign(module: object, name: str) -> None:
    if name in schema_of(module).by_name:
        raise UndeclaredError(
            f"{type(module).__name__}.{name} is a field and cannot be deleted. "
            "Annotate it with `| None` and assign None."
        )
    object.__delattr__(module, name)


def _suggested(value: object) -> str:
    if isinstance(value, list) and value:
        return f"list[{_suggested(value[0])}]"
    return (
        "Any"
        if value is None or (callable(value) and hasattr(value, "__name__"))
        else type(value).__name__
    )


class Unassigned:
    """What the class holds for a field, which answers when the constructor assigned nothing."""

    def __init__(self, field: Field) -> None:
        self._field = field

    def __get__(self, module: object, cls: type) -> Any:
        name, options = self._field.name, self._field.options
        if options.default is not MISSING:
            return options.default
        if module is None:
            return self  # Tools such as IPython's autoreload read every attribute of a class.
        if options.default_factory is not MISSING:
            value = options.default_factory()
            check_field(module, self._field, value)
            return vars(module).setdefault(name, value)
        raise UndeclaredError(
            f"{cls.__name__}.{name} is declared but has no value. "
            "Assign it in __init__, or give it a default."
        )
