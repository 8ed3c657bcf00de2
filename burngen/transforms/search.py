"""Finding the tensors in arguments and results, where nothing needs to be taken apart."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from burngen import containers
from burngen.backend import backend_of
from burngen.backend.registry import is_jax_array
from burngen.core import Param, RunningState
from burngen.optim import GradientsParams
from burngen.tensor import Tensor
from burngen.transforms.flat import address


def leaves(values: list[Any]) -> Iterator[Any]:
    """In order, all that is no container or module, among `values` or inside them."""
    pending, seen = values[::-1], {}
    while pending:
        kind = type(value := pending.pop())
        if issubclass(kind, Tensor):
            yield value
        elif address(value) not in seen:
            seen[address(value)] = value
            if kind is list:  # The usual container, without the cost of its keys.
                pending += value[::-1]
            elif hasattr(kind, "__burngen__"):
                pending += [getattr(value, name) for name in kind.__burngen__.holders[::-1]]
            elif isinstance(value, GradientsParams):
                pending += value._tensors.values()
            elif (found := containers.children(value)) is not None:
                pending += [item for _, item in reversed(found)]
            else:
                yield value


def first_backend(values: list[Any]) -> str | None:
    """The backend of the first tensor among `values`, or inside them."""
    has_jax_array = False
    for value in leaves(values):
        if isinstance(value, (Tensor, RunningState)):
            held = value._tensor if isinstance(value, Param) else value
            return backend_of(held._array).name if type(held) is Tensor else held.device.backend
        has_jax_array |= is_jax_array(value)
    return "jax" if has_jax_array else None
