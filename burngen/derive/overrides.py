"""Checking the traversal methods that a user wrote."""

from __future__ import annotations

import inspect
import types

from burngen.base import Module
from burngen.core.schema import Schema, schema_of
from burngen.errors import DefinitionError

# `map` adds the fields that a base left out, and `load_record` reports them.
_METHODS = ("visit", "collect_devices", "into_record")


def check_overrides(cls: type, schema: Schema) -> None:
    """Raise if a method leaves fields to `super()`, whose straight-line code does not know them."""
    for method in filter(vars(cls).__contains__, _METHODS):
        named: set[object] = set()
        for base in cls.__mro__:
            function = vars(base).get(method)
            if function is vars(Module)[method]:
                break
            if not isinstance(function, types.FunctionType):
                continue
            names = _names(getattr(inspect.unwrap(function), "__code__", function.__code__))
            named |= names
            if "super" in names:
                continue
            if base is not cls and "__burngen__" in vars(base):
                known = named | schema_of(base).by_name.keys()
                if missed := [name for name in schema.holders if name not in known]:
                    raise DefinitionError(
                        f"{cls.__name__}.{missed[0]} would be left out, because "
                        f"{cls.__name__}.{method} calls super(), and {base.__name__}.{method} "
                        f"does not know that field. Call bg.Module.{method}(self, ...) instead, "
                        "which covers every field, or handle the field in the method."
                    )
            break


def _names(code: types.CodeType) -> set[object]:
    """The names and constants in a function, those in its comprehensions included."""
    names: set[object] = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= _names(constant)
        else:
            names.update(constant if isinstance(constant, tuple) else [constant])
    return names
