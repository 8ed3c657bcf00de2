"""The result of `backward`."""

from __future__ import annotations

from burngen.backend import Array
from burngen.backend.context import context
from burngen.errors import GradientError, ShapeError
from burngen.tensor.tape import GRADIENT
from burngen.tensor.tensor import Tensor, wrap


class Gradients:
    """The gradients of one `backward()`, by `Tensor.node_id`. A tensor stands for its own id."""

    __slots__ = ("_arrays",)

    def __init__(self) -> None:
        # The arrays may be views of one another, so they are never updated in place.
        self._arrays: dict[int, Array] = {}

    @classmethod
    def empty(cls) -> Gradients:
        """A container with no gradients."""
        return cls()

    def get(self, key: Tensor | int | None) -> Tensor | None:
        """The gradient held for `key`, or None."""
        return _gradient(self._arrays.get(_id_of(key)))

    def remove(self, key: Tensor | int | None) -> Tensor | None:
        """Take out the gradient held for `key`, or return None."""
        return _gradient(self._arrays.pop(_id_of(key), None))

    def register(self, key: Tensor | int | None, gradient: Tensor) -> None:
        """Hold `gradient` for `key`, in place of any that is there, such as an unclipped one."""
        node_id = _id_of(key)
        if node_id == _NO_NODE:
            raise GradientError(
                "Gradients.register: this tensor takes no gradient. Call require_grad() on it."
            )
        if not isinstance(gradient, Tensor):
            gradient = Tensor(gradient)
        for other in (key, self.get(node_id)):
            if isinstance(other, Tensor) and other.shape != gradient.shape:
                raise ShapeError(
                    f"Gradients.register: expected shape {other.shape}, got {gradient.shape}."
                )
        self._arrays[node_id] = gradient._array

    def is_empty(self) -> bool:
        """Whether no gradient is held."""
        return not self._arrays

    def len(self) -> int:
        """How many gradients are held, as `len(grads)`."""
        return len(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __contains__(self, key: Tensor | int | None) -> bool:
        return _id_of(key) in self._arrays

    def __repr__(self) -> str:
        return f"<Gradients of {len(self._arrays)} tensors>"


def _gradient(array: Array | None) -> Tensor | None:
    return None if array is None else wrap(array, None if context.paused else GRADIENT)


_NO_NODE = 0


def _id_of(key: Tensor | int | None) -> int:
    node_id = key.node_id if isinstance(key, Tensor) else key
    return _NO_NODE if node_id is None else node_id
