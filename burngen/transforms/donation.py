"""The arrays whose memory a program reuses. Importing this imports JAX.

A check can fail only once that memory is overwritten. So a program with checks writes the old
values there when one fails, and the call hands them back to the arguments.
"""

from __future__ import annotations

from typing import TypeAlias

import jax

from burngen.backend import Array
from burngen.tensor import Tensor, wrap
from burngen.transforms.flat import Flattener

Donation: TypeAlias = dict[int, int]
"""For the position of each donated input, that of the output which takes its memory."""


def copy_repeated(donation: Donation, inputs: list[Array]) -> None:
    """Copy each donated array that is passed twice, since its memory can serve only once."""
    if len(set(map(id, inputs))) == len(inputs):
        return
    seen = {id(array) for position, array in enumerate(inputs) if position not in donation}
    for position in donation:
        if id(array := inputs[position]) in seen and isinstance(array, jax.Array):
            inputs[position] = array.copy()
        seen.add(id(array))


def hand_back(
    donation: Donation, flat: Flattener, state: list[Tensor], outputs: list[Array]
) -> None:
    """Give the parameters and `state` what lies in their memory, since their arrays are gone."""
    for position, param in flat.params.items():
        if position in donation:
            param._assign(wrap(outputs[donation[position]]))
    for position, tensor in enumerate(state, len(flat.arrays)):
        if position in donation:
            tensor._array = outputs[donation[position]]
