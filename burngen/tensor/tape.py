"""The tape: the graph of recorded operations and the walk back through it. It knows no operation.

Edges point from results to inputs only, so a graph has no cycles and dies with its last tensor.
Node ids grow with time, which makes them a topological order that costs nothing to find.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush
from typing import Any, Protocol, TypeAlias

import numpy as np

from burngen.backend import NUMPY, Array, backend_of, is_tracer
from burngen.backend.kernels import sums
from burngen.backend.numpy_backend import silenced
from burngen.errors import GradientError
from burngen.tensor.accumulation import Part, Total
from burngen.tensor.convert import place
from burngen.tensor.grad_mode import no_grad as no_grad
from burngen.tensor.retention import Reads

next_id = itertools.count(1).__next__


class Node:
    """A tensor's place on the tape. A plain `Node` is a leaf, whose gradient is kept."""

    __slots__ = ("id",)
    id: int


Values: TypeAlias = tuple[list[Array], Array, dict[str, Any]]
"""What a rule is given: the inputs, the output, and the keyword arguments."""


class Forgotten(Protocol):
    """Stands in a record for values that were dropped, and can be computed again."""

    def recall(self, node_id: int, grad: Array) -> Values:
        """The values of that node, at which `grad` has just arrived."""


class Recorded(Node):
    """One recorded operation. `backward` empties it, unless the graph is retained."""

    __slots__ = ("record", "rule")
    rule: Rule
    record: tuple[list[Node | None], Values | Forgotten] | None
    """The inputs' nodes, and the rule's values."""


Pull: TypeAlias = Callable[[dict[int, Array]], list[Array | None]]
"""From the gradients of some results, by position, to those of the parents, or None for none."""


class Joint(Node):
    """An operation with several results, each of which has a `Result` node that leads here."""

    __slots__ = ("name", "record")

    def __init__(self, name: str, parents: list[Node | None], pull: Pull) -> None:
        self.id, self.name = next_id(), name
        self.record: tuple[list[Node | None], Pull] | None = parents, pull


class Result(Node):
    """One result of a `Joint`."""

    __slots__ = ("parent", "position")

    def __init__(self, parent: Joint, position: int) -> None:
        self.id, self.parent, self.position = next_id(), parent, position


class Relay(Node):
    """Keeps its gradient like a leaf, and also hands it on to `parent`. It is never emptied."""

    __slots__ = ("carry", "parent")

    def __init__(self, parent: Node, carry: Callable[[Array], Array] | None = None) -> None:
        self.id, self.parent, self.carry = next_id(), parent, carry


class Barrier(Node):
    """Raises when a gradient reaches it."""

    __slots__ = ("message",)

    def __init__(self, message: str) -> None:
        self.id, self.message = next_id(), message


class Rule:
    """An operation's gradient rule, which is attached after the operation is defined."""

    __slots__ = ("function", "name", "reads", "replay", "takes_needs")

    def __init__(self, name: str) -> None:
        self.name = name
        self.function: Callable[..., Any] | None = None
        self.takes_needs = False
        self.reads: Reads | None = None
        """The values that the function reads, if it has said so."""
        self.replay: Callable[[list[Array], dict[str, Any]], Values] | None = None
        """Runs the operation again, if that is sure to give the same values."""


def leaf() -> Node:
    """A new leaf."""
    node = Node()
    node.id = next_id()
    return node


# A gradient depends on the parameters in a way that the tape has not recorded, so no `backward` may
# reach one. These two leaves mark such tensors, and only they have ids below 0. An operation on
# marked tensors alone records nothing, so a running sum of gradients builds no graph.
GRADIENT, FROM_GRADIENT = Node(), Node()
GRADIENT.id, FROM_GRADIENT.id = -1, -2


def is_mark(node: Node | None) -> bool:
    """Whether this is the node of a gradient, or of what was computed from gradients alone."""
    return node is not None and node.id < 0


def barrier(message: str) -> Node:
    """A node that raises `GradientError(message)` if `backward` reaches it."""
    return Barrier(message)


def way_back(array: Array) -> Callable[[Array], Array]:
    """What moves a gradient to where `array` is, without keeping `array` alive."""
    backend = backend_of(array)
    devices = backend.devices_of(array)
    if len(devices) > 1:
        import jax

        return functools.partial(jax.device_put, device=array.sharding)
    # A traced gradient cannot leave JAX. It stays, so that the moved tensor still gets its own.
    return lambda grad: grad if is_tracer(grad) else place(grad, devices[0])


def upstream(roots: Iterable[Node | None], since: int = 0) -> list[Node]:
    """The roots and every node below them, oldest first. It stops at nodes older than `since`."""
    return sorted(reached(roots, since), key=lambda node: node.id)


def reached(roots: Iterable[Node | None], since: int = 0) -> Iterator[Node]:
    """The nodes of `upstream` as they are found, for a search that may stop early."""
    pending = [*{root for root in roots if root is not None}]
    seen = set(pending)
    while pending:
        yield (node := pending.pop())
        parents: Iterable[Node | None] = ()
        if node.id >= since and isinstance(node, Relay | Result):
            parents = [node.parent]
        elif node.id >= since and isinstance(node, Recorded | Joint) and node.record is not None:
            parents = node.record[0]
        new = {parent for parent in parents if parent is not None and parent not in seen}
        seen |= new
        pending += new


def backward(seeds: dict[Node, Array], retain_graph: bool, since: int = 0) -> dict[int, Array]:
    """The gradients, by node id, of the leaves and relays below these nodes, given their own.

    Nodes that are older than `since` count as leaves.
    """
    return silenced().run(_walk, seeds, retain_graph, since)


def _walk(seeds: dict[Node, Array], retain_graph: bool, since: int) -> dict[int, Array]:
    grads = {node.id: seed for node, seed in seeds.items()}
    waiting: list[tuple[int, Any]] = [(-node.id, node) for node in seeds if type(node) is not Node]
    heapify(waiting)
    parents: Any
    while waiting:
        node = heappop(waiting)[1]
        if node.id < since:
            break
        incoming = grads.pop(node.id)
        if type(incoming) is Total:
            incoming = incoming.value()
        if type(node) is Recorded:
            rule, record = node.rule, node.record
            if rule.function is None:
                raise missing_rule(rule)
            if record is None:
                raise freed(rule.name)
            parents, values = record
            inputs, out, options = (
                values if isinstance(values, tuple) else values.recall(node.id, incoming)
            )
            if rule.takes_needs:
                options = {**options, "needs": [parent is not None for parent in parents]}
            results = rule.function(incoming, out, *inputs, **options)
            if type(results) is not tuple:
                results = (results,)
            if len(results) != len(parents):
                raise wrong_count(rule, len(parents), len(results))
            if not retain_graph:
                node.record = None
        elif type(node) is Result:
            if node.parent.id not in grads:
                heappush(waiting, (-node.parent.id, node.parent))
            grads.setdefault(node.parent.id, {})[node.position] = incoming
            continue
        elif type(node) is Joint:
            if node.record is None:
                raise freed(node.name)
            inputs = results = node.record[1](incoming)
            parents = [
                None if grad is None else parent
                for parent, grad in zip(node.record[0], results, strict=True)
            ]
            if not retain_graph:
                node.record = None
        elif type(node) is Relay:
            grads[node.id] = incoming
            grad = incoming if node.carry is None else node.carry(incoming)
            parents, inputs, results = [node.parent], [grad], (grad,)
        else:
            raise GradientError(node.message)

        for position, parent in enumerate(parents):
            if parent is None:
                continue
            grad, like = results[position], inputs[position]
            if type(grad) is not type(like) or grad.shape != like.shape or grad.dtype != like.dtype:
                if type(grad) is Part:
                    if parent.id not in grads and type(parent) is not Node:
                        heappush(waiting, (-parent.id, parent))
                    _total(grads, parent.id, like).add(grad)
                    continue
                grad = fit_gradient(grad, like, node.rule.name, position)
            key = parent.id
            if key not in grads:
                grads[key] = grad
                if type(parent) is not Node:
                    heappush(waiting, (-key, parent))
            elif type(earlier := grads[key]) is Total or grad.itemsize < 4:
                _total(grads, key, like).add(grad)
            else:
                total = earlier + grad
                grads[key] = np.asarray(total) if isinstance(total, np.generic) else total
    return {key: grad.value() if type(grad) is Total else grad for key, grad in grads.items()}


def _total(grads: dict[int, Any], key: int, like: Array) -> Total:
    """The node's gradients so far as a `Total`, which takes their place until they are read."""
    if type(total := grads.get(key)) is not Total:
        total = grads[key] = Total(like, total)
    return total


def missing_rule(rule: Rule) -> GradientError:
    """The error for a gradient that reaches an operation without a rule."""
    return GradientError(
        f"The operation {rule.name} has no gradient rule. Give it one with @{rule.name}.vjp, "
        "or detach() its inputs."
    )


def wrong_count(rule: Rule, expected: int, got: int) -> GradientError:
    """The error for a rule that returns too few or too many gradients."""
    return GradientError(
        f"The gradient rule of {rule.name} must return one gradient for each input: "
        f"expected {expected}, got {got}."
    )


def freed(name: str) -> GradientError:
    """The error for a gradient that reaches a record which is gone."""
    return GradientError(
        f"backward() reached {name} in a graph that an earlier backward() has freed. Pass "
        "retain_graph=True to the earlier call, or detach() what is carried from step to step."
    )


def fit_gradient(grad: Array, like: Array, name: str, position: int) -> Array:
    """`reduced_to`, on the input's backend."""
    grad, backend = reduced_to(grad, like, name, position), backend_of(like)
    return backend.xp.asarray(grad) if backend is NUMPY or backend_of(grad) is NUMPY else grad


def reduced_to(grad: Array, like: Array, name: str, position: int) -> Array:
    """What rule `name` returned for an input, summed to that input's shape and in its dtype."""
    start = f"The gradient rule of {name} returned"
    if not hasattr(grad, "shape"):
        raise GradientError(
            f"{start} {type(grad).__name__} for input {position}, which needs a gradient. "
            "Return an array (of zeros, if that is what you mean)."
        )
    if grad.shape != like.shape:
        extra = grad.ndim - like.ndim
        sizes = list(zip(like.shape, grad.shape[max(extra, 0) :], strict=False))
        if extra < 0 or any(size not in (1, got) for size, got in sizes):
            raise GradientError(
                f"{start} shape {grad.shape} for input {position}. Expected the input's shape, "
                f"{like.shape}, or one that it broadcasts to."
            )
        spread = [extra + axis for axis, (size, got) in enumerate(sizes) if size != got]
        if grad.dtype.itemsize < 4:
            grad = grad.astype(np.float32)
        grad = sums.total(grad, (*range(extra), *spread)).reshape(like.shape)
    return grad if grad.dtype == like.dtype else grad.astype(like.dtype)
