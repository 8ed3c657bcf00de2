"""What the families of layers share whose members differ only in their number of spatial axes.

A family's base has the fields in Burn's order, the constructor and `forward`. A member states its
`_spatial_axes`, and narrows the types of the fields that have an entry for each axis.
"""

from typing import ClassVar, TypeAlias, TypeVar

import numpy as np

from burngen.base import Module

T = TypeVar("T")
PerAxis: TypeAlias = int | tuple[int, ...]


class Ranked(Module):
    """A layer on `[batch, channels, *spatial]`."""

    _spatial_axes: ClassVar[int]

    def _synonyms(self, setting: str) -> list[object]:
        """The spellings of "same" padding, unless what that adds depends on the input."""
        if setting != "padding":
            return []
        size, stride, dilation = (
            np.broadcast_to(getattr(self, name, 1), self._spatial_axes)
            for name in ("kernel_size", "stride", "dilation")
        )
        totals = (size - 1) * dilation
        if (stride[totals > 0] > 1).any():
            return []
        amounts = [(n // 2, n // 2 + 1) if n % 2 else n // 2 for n in totals]
        return ["same", amounts, *(amounts if len(amounts) == 1 else ())]


def as_field(values: tuple[T, ...]) -> T | tuple[T, ...]:
    """A value for each axis, as Burn holds it: a single axis has no tuple."""
    return values[0] if len(values) == 1 else values
