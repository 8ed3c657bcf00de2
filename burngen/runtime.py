"""What generated code calls, under the name `_bg`.

Files that `burngen gen` wrote import this module. Hand-written code has no need of it.
"""

from collections.abc import Mapping
from collections.abc import Sequence as Sequence
from typing import TYPE_CHECKING, Annotated, TypeAlias
from typing import Any as Any
from typing import Self as Self

from burngen.backend import Device
from burngen.base import Module
from burngen.configs.fields import ConfigReader as ConfigReader
from burngen.configs.fields import config_to_dict as config_to_dict
from burngen.core.builders import like as like
from burngen.core.nested import collect_field as collect_field
from burngen.core.nested import map_field as map_field
from burngen.core.nested import record_field as record_field
from burngen.core.nested import visit_field as visit_field
from burngen.core.records import ParamRecord as ParamRecord
from burngen.core.records import Record as Record
from burngen.core.schema import Kind
from burngen.core.visitors import Mapper as Mapper
from burngen.core.visitors import ModuleVisitor as ModuleVisitor
from burngen.core.walks import mapping as mapping
from burngen.core.walks import recording as recording
from burngen.core.walks import visiting as visiting
from burngen.saving.loading import load_child as load_child
from burngen.saving.loading import load_field as load_field
from burngen.saving.loading import load_list as load_list
from burngen.saving.loading import loading as loading
from burngen.tensor import Tensor as Tensor

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    _T = TypeVar("_T", default=Any)
else:
    from typing import TypeVar

    _T = TypeVar("_T")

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

    if TYPE_CHECKING:  # The bases' versions of these would let any attribute pass.
        __getattr__: None  # type: ignore[assignment, misc]
        __getattribute__: None  # type: ignore[assignment, misc]
        __setattr__: None  # type: ignore[assignment, misc]


def names(*items: str) -> tuple[str, ...]:
    """A tuple whose type lets a subclass have one of another length."""
    return items
