"""Which steps of a batch of sequences are real, and which are padding at their ends."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from burngen.tensor import Tensor, where
from burngen.tensor.guards import within
from burngen.tensor.ops import inputs
from burngen.tensor.ops.index_nodes import as_int32

Lengths: TypeAlias = Tensor | Sequence[int] | np.ndarray[Any, Any]


class Steps:
    """The steps of `x` `[batch, length, features]`. Without `lengths`, all are real."""

    def __init__(self, place: str, x: Tensor, lengths: Lengths | None) -> None:
        self.lengths: Tensor | None = None
        self.is_padding: Tensor | None = None
        """Bools `[batch, length, 1]`."""
        if lengths is None:
            return
        batch, length, _ = x.shape
        lengths = inputs.integers(place, lengths, x, "lengths")
        inputs.same_backend(place, x, lengths)
        inputs.vectors(place, batch, lengths=lengths)
        message = f"{place}: expected lengths from 1 to {length}, got {{}}."
        self.lengths = as_int32(within(lengths, 1, length + 1, message, "a length"))
        self._last = self.lengths.reshape(batch, 1, 1) - 1
        self._times = Tensor.arange(length, device=x.device).reshape(1, length, 1)
        self.is_padding = self._times > self._last

    def cleared(self, x: Tensor) -> Tensor:
        """`x` with zeros in its padding, even where that held nan."""
        return x if self.is_padding is None else where(self.is_padding, 0, x)

    def reversed(self, x: Tensor) -> Tensor:
        """`x` with each row's real steps in reverse order. The padding stays at the end."""
        if self.is_padding is None:
            return x.flip(1)
        return x.gather(1, where(self.is_padding, self._times, self._last - self._times))

    def last(self, x: Tensor) -> Tensor:
        """Each row's last real step."""
        return x[:, -1] if self.is_padding is None else x.gather(1, self._last)[:, 0]
