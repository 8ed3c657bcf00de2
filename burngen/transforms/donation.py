"""The arrays whose memory a program reuses. Importing this imports JAX.

A check can fail only once that memory is overwritten. So a program with checks writes the old
values there when one fails, and the call hands them back to the arguments.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from burngen.backend import Array
from burngen.tensor import Tensor, wrap
from burngen.transforms.flat import Flattener


@dataclass(frozen=True)
class Donation:
    """For the position of each donated array, that of the output which takes its memory."""

    params: dict[int, int]
    """By position among the arrays of the arguments."""
    state: dict[int, int]
    """By position in the optimizers' state."""

    def split(self, arrays: list[Array], state: list[Array]) -> tuple[list[Array], list[Array]]:
        """The inputs that are kept, with None for each of the others, and the donated ones."""
        kept, spent = [*arrays, *state], []
        for position in self._positions(len(arrays)):
            spent.append(kept[position])
            kept[position] = None
        # A donated buffer can serve only once, so an array that is passed twice is copied.
        seen = set(map(id, kept))
        for position, array in enumerate(spent):
            if isinstance(array, jax.Array) and id(array) in seen:
                spent[position] = array.copy()
            seen.add(id(array))
        return kept, spent

    def join(self, kept: list[Array], spent: list[Array], count: int) -> list[Array]:
        """The inverse of `split`, for `count` arrays in the arguments."""
        inputs = list(kept)
        for position, array in zip(self._positions(count), spent, strict=True):
            inputs[position] = array
        return inputs

    def _positions(self, count: int) -> list[int]:
        return [*self.params, *(count + position for position in self.state)]

    def keep_unless(self, ok: Array, spent: list[Array], outputs: list[Array]) -> None:
        """In the program: unless `ok`, the outputs are the values whose memory they take."""
        for old, at in zip(spent, (*self.params.values(), *self.state.values()), strict=True):
            outputs[at] = jax.numpy.where(ok, outputs[at], old)

    def hand_back_params(self, flat: Flattener, outputs: list[Array]) -> None:
        """Give the arguments what now lies in their memory, since their own arrays are gone."""
        params = flat.params()
        for position, at in self.params.items():
            params[position]._assign(wrap(outputs[at]))

    def hand_back_state(self, state: list[Tensor], outputs: list[Array]) -> None:
        """The same for the optimizers' state, after a check has failed."""
        for position, at in self.state.items():
            state[position]._array = outputs[at]


def pair_up(inputs: Sequence[Any], outputs: dict[int, Any]) -> dict[int, int]:
    """For each input, the first free output of its shape and dtype, if there is one."""
    free: dict[Any, list[int]] = {}
    for at, output in reversed(outputs.items()):
        free.setdefault((output.shape, output.dtype), []).append(at)
    homes = [free.get((one.shape, one.dtype)) for one in inputs]
    return {position: home.pop() for position, home in enumerate(homes) if home}
