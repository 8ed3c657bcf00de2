"""The tape at the edge of a compiled function, which a gradient cannot cross."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import Any

from burngen.core import Param, ParamId
from burngen.tensor import Tensor, leaf
from burngen.tensor.tape import GRADIENT, Barrier, Node, Relay, barrier, is_mark, upstream

_RESULT = (
    "backward() reached a result of bg.jit, and a compiled program keeps no graph. Call backward() "
    "inside the compiled function, or detach() the result if no gradient is wanted through it."
)
_ARGUMENT = (
    "backward() inside bg.jit reached an argument that was computed outside from another argument, "
    "so a part of the gradient would be lost. Compute it inside the compiled function, or "
    "detach() it if no gradient is wanted through it."
)


class Cut(Barrier):
    """The node of a result that would have had a graph, leading to parameters with these ids."""

    __slots__ = ("ids",)

    def __init__(self, ids: Collection[ParamId]) -> None:
        super().__init__(_RESULT)
        self.ids = ids


def ids_behind(ids: list[ParamId], bare: list[Node | None]) -> Collection[ParamId]:
    """The ids of a call's arguments, and those that the nodes of its bare tensors lead to."""
    # The results of one call share their ids, so each collection is added once.
    earlier = {id(node.ids): node.ids for node in bare if isinstance(node, Cut)}
    return set(ids).union(*earlier.values()) if earlier else ids


class Graphs:
    """How the nodes of a call's arguments are connected: a twin, say, shares its original's."""

    def __init__(self, objects: list[Any], bare: list[Node | None]) -> None:
        self._objects = objects
        params = [x for x in objects if isinstance(x, Param) and x._node is not None]
        self._ids = {param.id for param in params}
        self._nodes = [node for node in (*(x._node for x in params), *bare) if node is not None]
        self._places = {node: place for place, node in enumerate(self._nodes)}

    def key(self) -> Hashable:
        """Equal for two calls whose gradients flow alike."""
        return tuple([self._flow(node) for node in self._nodes])

    def _flow(self, node: Node) -> Hashable:
        chain = [self._places[x] for x in _relayed(node) if x in self._places]
        return *chain, self._loses(node), _marks(node)

    def connect(self, copies: list[Any]) -> None:
        """Give the traced copies of the objects nodes that are connected in the same way."""
        stand_ins = {node: self._stand_in(node) for node in self._places}
        for original, copy in zip(self._objects, copies, strict=True):
            if isinstance(copy, Tensor) and copy._node is not None:
                tensor = copy._tensor if isinstance(copy, Param) else copy
                tensor._node = stand_ins[original._node]

    def _stand_in(self, node: Node) -> Node:
        # A leaf holds nothing, so it can serve itself, and stays shared with what is closed over.
        if type(_relayed(node)[-1]) is Node:
            return node
        if _marks(node):
            return Relay(GRADIENT)
        return barrier(_ARGUMENT) if self._loses(node) else leaf()

    def _loses(self, node: Node) -> bool:
        """Whether an argument would get a gradient through operations that were done outside."""
        last = _relayed(node)[-1]
        return type(last) is not Node and any(
            (x is not last and x in self._places)
            or (isinstance(x, Cut) and not self._ids.isdisjoint(x.ids))
            for x in upstream([last])
        )


def _marks(node: Node) -> tuple[Node, ...]:
    """The marks of the gradients that a tensor is, or was computed from."""
    return tuple(filter(is_mark, [node] if type(node) is Node else upstream([node])))


def _relayed(node: Node) -> list[Node]:
    """`node`, and those that its gradient is handed on to as it is."""
    chain = [node]
    while isinstance(node, Relay):
        chain.append(node := node.parent)
    return chain
