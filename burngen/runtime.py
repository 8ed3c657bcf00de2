"""What generated code calls, under the name `_bg`.

Files that `burngen gen` wrote import this module, so its names stay as they are. Hand-written code
has no need of it.
"""

from typing import Annotated, Any, Self, TypeAlias

from burngen.backend import Device
from burngen.core.loading import load_field, loading
from burngen.core.nested import collect_field, map_field, record_field, visit_field
from burngen.core.records import Record
from burngen.core.schema import Kind
from burngen.core.validation import checked
from burngen.core.visitors import Mapper, ModuleVisitor, mapping, visiting

__all__ = [
    "BareTensor",
    "Child",
    "ChildList",
    "Constant",
    "Devices",
    "Flat",
    "Mapper",
    "ModuleVisitor",
    "MutableConstant",
    "Nested",
    "OptionalChild",
    "Record",
    "Self",
    "checked",
    "collect_field",
    "load_field",
    "loading",
    "map_field",
    "mapping",
    "paired",
    "record_field",
    "visit_field",
    "visiting",
]

Devices: TypeAlias = list[Device]
Flat: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...]]

# The types of a record's attributes. They also note how each field was classified, by which
# @module sees that a generated copy was edited afterwards.
Child: TypeAlias = Annotated[Any, Kind.CHILD]
OptionalChild: TypeAlias = Annotated[Any, Kind.OPTIONAL]
ChildList: TypeAlias = Annotated[list[Any], Kind.LIST]
Nested: TypeAlias = Annotated[Any, Kind.NESTED]
BareTensor: TypeAlias = Annotated[Any, Kind.TENSOR]
Constant: TypeAlias = Annotated[None, Kind.CONSTANT]
MutableConstant: TypeAlias = Annotated[None, Kind.MUTABLE]


def paired(items: list[Any], records: list[Any]) -> "zip[tuple[Any, Any]]":
    """Each item of a list with its record. The lengths must agree."""
    return zip(items, records, strict=True)
