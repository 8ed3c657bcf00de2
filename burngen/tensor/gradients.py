"""The result of `backward`."""

from __future__ import annotations

from burngen.backend import Array
from burngen.backend.context import context
from burngen.errors import GradientError, ShapeError
from burngen.tensor.tape import GRADIENT, Node
from burngen.tensor.tensor import Tensor, wrap


class Gradients:
    """The gradients of one `backward()`, by `Tensor.node_id`. A tensor stands for its own id."""

    __slots__ = ("_arrays", "_nodes")

    def __init__(self) -> None:
        # The arrays may be views of one another, so they are never updated in place.
        self._arrays: dict[int, Array] = {}
        self._nodes: dict[int, Node | None] = {}
        """Where the gradients are on the tape, if `create_graph` has put them there."""

    @classmethod
    def empty(cls) -> Gradients:
        """A container with no gradients."""
        return cls()

    def get(self, key: Tensor | int | None) -> Tensor | None:
        """The gradient held for `key`, or None."""
        node_id = _id_of(key)
        if (array := self._arrays.get(node_id)) is None:
            return None
        return wrap(array, None if context.paused else self._nodes.get(node_id, GRADIENT))

    def remove(self, key: Tensor | int | None) -> Tensor | None:
        """Take out the gradient held for `key`, or return None."""
        gradient = self.get(node_id := _id_of(key))
        self._arrays.pop(node_id, None)
        self._nodes.pop(node_id, None)
        return gradient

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
        self._nodes.pop(node_id, None)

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


_NO_NODE = 0


def _id_of(key: Tensor | int | None) -> int:
    node_id = key.node_id if isinstance(key, Tensor) else key
    return _NO_NODE if node_id is None else node_id
