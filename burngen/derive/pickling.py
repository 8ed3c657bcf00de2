"""What a class needs to be pickled by value, as cloudpickle sends those of `__main__`.

No decorator runs where such a class arrives: its attributes are only set again, one by one.
"""

from __future__ import annotations

import abc
import dataclasses
from typing import Any

from burngen.base import Module
from burngen.core.classes import announce


class Membership:
    """Registers a class with `Module` or `Config`, and again wherever it is unpickled."""

    def __init__(self, cls: type, base: abc.ABCMeta) -> None:
        self._classes = cls, base
        if not issubclass(cls, base):
            base.register(cls)
        if base is Module:
            announce(cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return Membership, self._classes


class DataclassFields(dict[str, "dataclasses.Field[Any]"]):
    """The fields of a config. In a plain pickle, a copy of `MISSING` would pass for a default."""

    def __reduce__(self) -> tuple[Any, ...]:
        def stated(field: dataclasses.Field[Any]) -> dict[str, Any]:
            slots = {name: getattr(field, name) for name in dataclasses.Field.__slots__}
            return {name: one for name, one in slots.items() if one is not dataclasses.MISSING}

        return _dataclass_fields, ([stated(field) for field in self.values()],)


def _dataclass_fields(stated: list[dict[str, Any]]) -> DataclassFields:
    fields = DataclassFields()
    for slots in stated:
        field = fields[slots["name"]] = dataclasses.field()
        for name, value in slots.items():
            setattr(field, name, value)
    return fields
