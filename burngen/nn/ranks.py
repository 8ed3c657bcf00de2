"""What the families of layers share whose members differ only in their number of spatial axes.

A family's base has the fields in Burn's order, the constructor and `forward`. A member states its
`_spatial_axes`, and narrows the types of the fields that have an entry for each axis.
"""

from typing import ClassVar, TypeAlias, TypeVar

from burngen.base import Module

T = TypeVar("T")
PerAxis: TypeAlias = int | tuple[int, ...]


class Ranked(Module):
    """A layer on `[batch, channels, *spatial]`."""

    _spatial_axes: ClassVar[int]


def as_field(values: tuple[T, ...]) -> T | tuple[T, ...]:
    """A value for each axis, as Burn holds it: a single axis has no tuple."""
    return values[0] if len(values) == 1 else values
