"""What generated code calls, under the name `_bg`.

Files that `burngen gen` wrote import this module. Hand-written code has no need of it.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeAlias

from burngen.backend import Device
from burngen.base import Module
from burngen.configs.fields import ConfigReader, config_to_dict
from burngen.core.builders import like
from burngen.core.nested import collect_field, map_field, record_field, visit_field
from burngen.core.records import ParamRecord, Record
from burngen.core.schema import Kind
from burngen.core.visitors import Mapper, ModuleVisitor
from burngen.core.walks import mapping, recording, visiting
from burngen.saving.loading import load_child, load_field, load_list, loading
from burngen.tensor import Tensor

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    _T = TypeVar("_T", default=Any)
else:
    from typing import TypeVar

    _T = TypeVar("_T")

__all__ = [
    "Any",
    "AnyJson",
    "BareTensor",
    "Child",
    "ChildList",
    "ConfigReader",
    "Constant",
    "Devices",
    "Json",
    "Mapper",
    "ModuleVisitor",
    "MutableConstant",
    "Nested",
    "OptionalChild",
    "ParamRecord",
    "Record",
    "Self",
    "Sequence",
    "Tensor",
    "TypedRecord",
    "collect_field",
    "config_to_dict",
    "like",
    "load_child",
    "load_field",
    "load_list",
    "loading",
    "map_field",
    "mapping",
    "names",
    "record_field",
    "recording",
    "visit_field",
    "visiting",
]

AnyJson: TypeAlias = Mapping[str, Any]
Json: TypeAlias = dict[str, Any]
Devices: TypeAlias = list[Device]
# The annotations of an outdated block name these. Its class must get as far as @module, which then
# says to run `burngen gen`.
Children = Flat = Rebuild = Any

# The types of a record's attributes. They also note how each field was classified, by which
# @module sees that a generated copy was edited afterwards.
Child: TypeAlias = Annotated[_T, Kind.CHILD]
OptionalChild: TypeAlias = Annotated[_T | None, Kind.OPTIONAL]
ChildList: TypeAlias = Annotated[list[_T], Kind.LIST]
Nested: TypeAlias = Annotated[_T, Kind.NESTED]
BareTensor: TypeAlias = Annotated[_T, Kind.TENSOR]
Constant: TypeAlias = Annotated[None, Kind.CONSTANT]
MutableConstant: TypeAlias = Annotated[None, Kind.MUTABLE]


class _ModuleClass:
    """Gives the module class of a record class, for `Recorder.record`.

    As a plain attribute, it would lead IPython's autoreload from one class to the other for ever.
    """

    def __get__(self, record: object, cls: type) -> type | None:
        return next(iter(getattr(cls, "_bg_owner", ())), None)


class TypedRecord(Module.Record):
    """The base of a generated record class. To type checkers it has no attributes but its own."""

    _bg_module = _ModuleClass()

    if TYPE_CHECKING:  # Each takes back a method by which a base allows any name.
        __getattr__: None  # type: ignore[assignment, misc]
        __getattribute__: None  # type: ignore[assignment, misc]
        __setattr__: None  # type: ignore[assignment, misc]


def names(*items: str) -> tuple[str, ...]:
    """A tuple whose type lets a subclass have one of another length."""
    return items
