"""`backward(create_graph=True)`: the way back through the tape, itself on the tape.

Most gradient rules work on tensors as they do on arrays, and are simply run on them. A rule that
needs raw arrays is replaced by the way back through the operation's composed form. Either way the
gradients are made of ordinary operations, so they can be differentiated any number of times.
"""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from burngen.backend import Array
from burngen.backend.context import override, restores_context
from burngen.backend.numpy_backend import silenced
from burngen.errors import GradientError
from burngen.tensor import tape
from burngen.tensor.accumulation import Part
from burngen.tensor.operands import widened
from burngen.tensor.operation import TABLE, Row, op
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.ops.indexing import scattered
from burngen.tensor.retention import Trimmed, reads
from burngen.tensor.tape import Barrier, Node, Recorded, Relay, Result, Values
from burngen.tensor.tensor import Tensor, wrap


class _Token:
    """Lives for as long as a graph holds one of the gradients of a `backward`."""


_TOKENS: weakref.WeakSet[_Token] = weakref.WeakSet()


@op()
def _gradient(grad: Array, *, token: _Token) -> Array:
    """Marks the place at which a gradient was handed to the user."""
    return grad


@_gradient.vjp
@reads()
def _gradient_vjp(grad: Array, out: Array, x: Array, *, token: _Token) -> Array:
    return grad


def holds_a_gradient(node: Node | None) -> bool:
    """Whether this node was computed from a gradient that `create_graph` has put on the tape."""
    if not _TOKENS:
        return False
    below = tape.reached([node])
    return any(type(one) is Recorded and one.rule is _gradient.row.rule for one in below)


@restores_context
def backward(root: Node, seed: Array) -> dict[int, Tensor]:
    """As `tape.backward`, but it frees nothing, and gives tensors that have graphs of their own."""
    with override(paused=0, autocasts=()):
        found = silenced().run(_walk, root, wrap(seed), since=0)
        _TOKENS.add(token := _Token())
        # A constant gradient gets a graph too, or an update by it could not be told from any other.
        graphs = {key: wrap(grad._array, grad._node or tape.leaf()) for key, grad in found.items()}
        return {key: _gradient(grad, token=token) for key, grad in graphs.items()}


def _walk(root: Node, seed: Tensor, since: int) -> dict[int, Tensor]:
    arriving: dict[int, list[Tensor]] = defaultdict(list, {root.id: [seed]})
    kept = {}
    for node in reversed(tape.upstream([root], since)):
        if node.id not in arriving:
            continue
        grad = _total(arriving.pop(node.id))
        if node.id < since or type(node) is Node:
            kept[node.id] = grad
        elif type(node) is Relay:
            kept[node.id] = grad
            moved = grad if node.carry is None else _carried(grad, node.carry(grad._array))
            arriving[node.parent.id].append(moved)
        elif type(node) is Recorded:
            for parent, share in _shares(node, grad):
                arriving[parent.id].append(share)
        elif type(node) is Barrier:
            raise GradientError(node.message)
        else:
            assert type(node) is Result
            raise _refusal(node.parent.name, "Write it as a Python loop")
    return kept


def _total(grads: list[Tensor]) -> Tensor:
    if len(grads) == 1:
        return grads[0]
    total: Tensor = functools.reduce(operator.add, map(widened, grads))
    return total.astype(grads[0].dtype)


def _carried(grad: Tensor, moved: Array) -> Tensor:
    """`grad` with the values `moved`, which lie on another device."""
    return wrap(moved, grad._node and Relay(grad._node, tape.way_back(grad._array)))


def _refusal(name: str, repair: str) -> GradientError:
    return GradientError(
        f"backward(create_graph=True) reached {name}, which has no second derivatives. {repair}, "
        "detach() its result if no gradient has to pass through it, or differentiate the whole "
        "loss with jax.grad and bg.split."
    )


def _shares(node: Recorded, grad: Tensor) -> list[tuple[Node, Tensor]]:
    """The parents of `node`, each with its share of the node's gradient."""
    rule, row = node.rule, TABLE.get(node.rule)
    if row is None or (row.raw_rule and row.composed_form is None):
        raise _refusal(rule.name, "Write it with other operations")
    if rule.function is None:
        raise tape.missing_rule(rule)
    if node.record is None:
        raise tape.freed(rule.name)
    parents, held = node.record
    values = held if isinstance(held, tuple) else held.recall(node.id, grad._array)
    arrays, out, options = values
    if rule.takes_needs:
        options = {**options, "needs": [parent is not None for parent in parents]}
    if row.raw_rule:
        results = rule.function(grad._array, out, *arrays, **options)
    else:
        results = rule.function(grad, wrap(out, node), *_tensors(arrays, parents), **options)
    results = results if type(results) is tuple else (results,)
    shares = {
        at: _fitted(results[at], arrays[at], rule.name, at)
        for at, parent in enumerate(parents)
        if parent is not None
    }
    if row.raw_rule:
        # The values stay the rule's own, which alone keeps a masked nan out and knows its ties.
        graphs = _through_composed(row, parents, values, grad, shares)
        shares = {at: wrap(share._array, graphs.get(at)) for at, share in shares.items()}
    return [(parent, shares[at]) for at, parent in enumerate(parents) if parent is not None]


def _tensors(arrays: Sequence[Array], parents: Sequence[Node | None]) -> list[Any]:
    pairs = zip(arrays, parents, strict=True)
    return [None if array is None else wrap(array, parent) for array, parent in pairs]


def _fitted(result: Any, like: Array, name: str, position: int) -> Tensor:
    """What a rule returned for the input `like`, as a tensor of its shape and dtype."""
    if type(result) is Part:
        return scattered(result.values, key=result.key, shape=like.shape)
    if isinstance(result, Tensor):
        fitted: Tensor = tape.reduced_to(result, like, name, position)
        return fitted
    return wrap(tape.fit_gradient(result, like, name, position))


def _through_composed(
    row: Row,
    parents: Sequence[Node | None],
    values: Values,
    grad: Tensor,
    shares: dict[int, Tensor],
) -> dict[int, Node | None]:
    """By position, the node of each input's gradient, found through the row's composed form."""
    arrays, out, options = values
    options = dict(options)
    saved = options.pop("saved", None)
    if row.recover is not None and type(values) is Trimmed:
        arrays = [row.recover(out, saved), *arrays[1:]]
    inputs = _tensors(arrays, parents)
    for at, share in shares.items():
        # A nan or +inf that the rule has kept out of the gradient stays out of its derivative.
        # This also gives the input a node of its own, as one tensor may stand at several positions.
        inputs[at] = where(~(inputs[at] < math.inf) & (share == 0), 0, inputs[at])
    since = tape.next_id()
    assert row.composed_form is not None
    root = row.composed_form(*inputs, **options)._node
    found = {} if root is None else _walk(root, grad, since)
    return {at: found[key]._node for at in shares if (key := inputs[at].node_id) in found}
