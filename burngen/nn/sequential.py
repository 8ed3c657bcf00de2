"""Layers that only arrange: a chain of layers, and the small pieces that go in one."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

from burngen.base import Module
from burngen.core import TorchName
from burngen.derive import module, typed
from burngen.errors import ArgumentError, IndexingError, ShapeError
from burngen.tensor import Tensor
from burngen.tensor.ops import settings


@module
class Sequential(typed.Sequential):
    """Apply modules or plain functions in turn: `Sequential(a, b)` or `Sequential([a, b])`.

    It has a length, and can be indexed, sliced and iterated. Paths read `layers.0.weight`, and
    `0.weight` in PyTorch's layout.
    """

    layers: list[Callable[[Any], Any]]

    _passes_errors_on = True  # A member's complaint about its input keeps the member's name.

    _is_chain = True

    def __init__(self, *layers: Callable[[Any], Any] | Sequence[Callable[[Any], Any]]) -> None:
        only = layers[0] if len(layers) == 1 else None
        items = only if isinstance(only, Sequence) and not callable(only) else layers
        self.layers = [_layer(position, item) for position, item in enumerate(items)]

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(self.layers[index])
        index = settings.integer("Sequential", "an index", index)
        if not -len(self) <= index < len(self):
            raise IndexingError(
                f"Sequential: index {index} is out of range for {len(self)} layers."
            )
        return self.layers[index]

    def __pytorch__(self) -> list[TorchName]:
        return [TorchName("", "layers")]


def _layer(position: int, item: object) -> Callable[[Any], Any]:
    if isinstance(item, type):
        raise ArgumentError(
            f"Sequential: layer {position} is the class {item.__name__}. "
            f"Pass an instance: {item.__name__}(...)."
        )
    if not callable(item):
        raise ArgumentError(
            f"Sequential: layer {position} must be a module or a function, "
            f"got {type(item).__name__}."
        )
    return item


@module
class Flatten(Module):
    """Merge the axes from `start` to `end`, both included: by default all but the batch axis."""

    start: int = 1
    end: int = -1

    def __post_init__(self) -> None:
        settings.integer("Flatten", "start", self.start)
        settings.integer("Flatten", "end", self.end)

    def forward(self, x: Tensor) -> Tensor:
        shape = x.shape
        start, end = (axis + len(shape) if axis < 0 else axis for axis in (self.start, self.end))
        if not 0 <= start <= end < len(shape):
            raise ShapeError(
                f"Flatten: expected an input with axes {self.start} to {self.end}, "
                f"got shape {shape}."
            )
        return x.reshape((*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


@module
class Identity(Module):
    """Return the input: a stand-in for a layer that was taken out."""

    _is_idle = True

    def forward(self, x: Tensor) -> Tensor:
        return x
