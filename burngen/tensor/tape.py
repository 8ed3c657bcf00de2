"""The tape: the graph of recorded operations and the walk back through it. It knows no operation.

Edges point from results to inputs only, so a graph has no cycles and dies with its last tensor.
Node ids grow with time, which makes them a topological order that costs nothing to find.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any, ParamSpec, TypeVar

import numpy as np

from burngen.backend import NUMPY, Array, backend_of
from burngen.backend.numpy_backend import ERROR_STATE, SILENT
from burngen.errors import GradientError

_P = ParamSpec("_P")
_R = TypeVar("_R")

next_id = itertools.count(1).__next__


class Node:
    """A tensor's place on the tape. A plain `Node` is a leaf, whose gradient is kept."""

    __slots__ = ("id",)
    id: int


class Step(Node):
    """One recorded operation. `backward` empties it, unless the graph is retained."""

    __slots__ = ("record", "rule")
    rule: Rule
    record: tuple[list[Node | None], list[Array], Array, dict[str, Any]] | None
    """The inputs' nodes, the inputs, the output, and the rule's keyword arguments."""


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

    __slots__ = ("function", "name", "takes_needs")

    def __init__(self, name: str) -> None:
        self.name = name
        self.function: Callable[..., Any] | None = None
        self.takes_needs = False


def leaf() -> Node:
    """A new leaf."""
    node = Node()
    node.id = next_id()
    return node


def barrier(message: str) -> Node:
    """A node that raises `GradientError(message)` if `backward` reaches it."""
    return Barrier(message)


class _Mode(threading.local):
    paused = 0
    """How many `no_grad` blocks this thread is in."""


mode = _Mode()


class no_grad:
    """Record nothing in this thread: `with bg.no_grad():`, or `@bg.no_grad()` on a function."""

    def __enter__(self) -> None:
        mode.paused += 1

    def __exit__(self, *exception: object) -> None:
        mode.paused -= 1

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def without_gradients(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with self:
                return function(*args, **kwargs)

        return without_gradients


def backward(root: Node, seed: Array, retain_graph: bool) -> dict[int, Array]:
    """The gradients, by node id, of the leaves and relays below `root`, whose own is `seed`."""
    token = ERROR_STATE.set(SILENT)
    try:
        return _walk(root, seed, retain_graph)
    finally:
        ERROR_STATE.reset(token)


def _walk(root: Node, seed: Array, retain_graph: bool) -> dict[int, Array]:
    grads = {root.id: seed}
    waiting: list[tuple[int, Any]] = [] if type(root) is Node else [(-root.id, root)]
    parents: Any
    while waiting:
        node = heappop(waiting)[1]
        if type(node) is Step:
            rule, record = node.rule, node.record
            if rule.function is None:
                raise missing_rule(rule)
            if record is None:
                raise _freed(rule)
            parents, inputs, out, options = record
            if rule.takes_needs:
                options = {**options, "needs": [parent is not None for parent in parents]}
            results = rule.function(grads.pop(node.id), out, *inputs, **options)
            if type(results) is not tuple:
                results = (results,)
            if len(results) != len(parents):
                raise wrong_count(rule, len(parents), len(results))
            if not retain_graph:
                node.record = None
        elif type(node) is Relay:
            grad = grads[node.id] if node.carry is None else node.carry(grads[node.id])
            parents, inputs, results = [node.parent], [grad], (grad,)
        else:
            raise GradientError(node.message)

        for position, parent in enumerate(parents):
            if parent is None:
                continue
            grad, like = results[position], inputs[position]
            if type(grad) is not type(like) or grad.shape != like.shape or grad.dtype != like.dtype:
                grad = conform(grad, like, node.rule.name, position)
            key = parent.id
            if key in grads:
                total = grads[key] + grad
                grads[key] = np.asarray(total) if isinstance(total, np.generic) else total
            else:
                grads[key] = grad
                if type(parent) is not Node:
                    heappush(waiting, (-key, parent))
    return grads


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


def _freed(rule: Rule) -> GradientError:
    return GradientError(
        f"backward() reached {rule.name} in a graph that an earlier backward() has freed. Pass "
        "retain_graph=True to the earlier call, or detach() what is carried from step to step."
    )


def conform(grad: Array, like: Array, name: str, position: int) -> Array:
    """What rule `name` returned for an input, summed to that input's shape and in its dtype."""
    place = f"The gradient rule of {name} returned"
    if not hasattr(grad, "shape"):
        raise GradientError(
            f"{place} {type(grad).__name__} for input {position}, which needs a gradient. "
            "Return an array (of zeros, if that is what you mean)."
        )
    if grad.shape != like.shape:
        extra = grad.ndim - like.ndim
        sizes = list(zip(like.shape, grad.shape[max(extra, 0) :], strict=False))
        if extra < 0 or any(size not in (1, got) for size, got in sizes):
            raise GradientError(
                f"{place} shape {grad.shape} for input {position}. Expected the input's shape, "
                f"{like.shape}, or one that it broadcasts to."
            )
        spread = [extra + axis for axis, (size, got) in enumerate(sizes) if size != got]
        wide = np.float32 if grad.dtype.itemsize < 4 else None
        grad = grad.sum((*range(extra), *spread), dtype=wide).reshape(like.shape)
    if grad.dtype != like.dtype:
        grad = grad.astype(like.dtype)
    backend = backend_of(like)
    if backend is NUMPY or backend_of(grad) is NUMPY:
        return backend.xp.asarray(grad)
    return grad
