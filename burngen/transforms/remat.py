"""`bg.remat`: dropping what the tape recorded of a function, and computing it again in `backward`.

The function itself runs once. What runs again is the list of operations that the tape recorded,
on the same inputs. So a draw, a change of state or a variable that has since moved on cannot make
the second pass differ from the first.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from burngen.backend import Array, is_tracer
from burngen.backend.context import override, restores_context
from burngen.errors import ArgumentError
from burngen.tensor import Tensor
from burngen.tensor.tape import Node, Recorded, Rule, Values, next_id, upstream
from burngen.transforms.search import leaves

P = ParamSpec("P")
R = TypeVar("R")


def remat(fn: Callable[P, R], /) -> Callable[P, R]:
    """`fn`, with its activations dropped when it returns and computed again in `backward`.

    Results and gradients are the same, also for the modules that `fn` closes over. `fn` runs once,
    so dropout, running state and `bg.capture` see one call. It keeps its inputs, and whatever is
    on no graph, such as a dropout mask. Under `jax.grad` it saves nothing: use `jax.checkpoint`.

    Your own `bg.primitive` keeps its values, and never runs twice. An export takes `fn` as it is.

    Args:
        fn: A function, a method or a module. It returns tensors, alone or in lists, tuples, dicts,
            dataclasses and modules.
    """
    if not callable(fn):
        raise ArgumentError(
            f"bg.remat takes a function, got {type(fn).__name__}. Write bg.remat(block)(x)."
        )

    @functools.wraps(fn, updated=())
    @restores_context
    def rematerialised(*args: P.args, **kwargs: P.kwargs) -> R:
        since = next_id()
        with override(keeps_all=True):
            result = fn(*args, **kwargs)
        nodes = upstream([x._node for x in leaves([result]) if isinstance(x, Tensor)], since)
        _Segment().take_over([node for node in nodes if node.id > since])
        return result

    return rematerialised


class _Step(NamedTuple):
    """One operation to run again."""

    rule: Rule
    arrays: list[Array]
    """The inputs that are kept, with None for the others."""
    sources: dict[int, int]
    """For the position of each other input, the id of the node whose output it is."""
    options: dict[str, Any]


class _Segment:
    """The operations of one call. It knows its nodes by id only, so the graph stays without cycles.

    Where calls nest, the inner segment gives up its inputs and borrows them from the outer one.
    """

    def __init__(self) -> None:
        self._steps: dict[int, _Step] = {}
        self._own: set[int] = set()
        """The steps that no inner segment recalls."""
        self._outers: list[_Segment] = []
        """The segments around this one, which have copies of its steps."""
        self._lenders: dict[int, _Segment] = {}
        self._lent: set[int] = set()
        self._recalled: dict[int, Values] = {}
        self._outputs: dict[int, Array] = {}

    def take_over(self, nodes: list[Node]) -> None:
        """Drop the values of these nodes, which come oldest first."""
        for node in nodes:
            if type(node) is not Recorded or node.record is None or node.rule.replay is None:
                continue
            parents, values = node.record
            sources = {at: x.id for at, x in enumerate(parents) if x and x.id in self._steps}
            if isinstance(values, _Segment):
                self._take_from(values, node.id, sources)
            elif type(values) is tuple:  # What another thread recorded may lack its inputs.
                arrays = [None if at in sources else array for at, array in enumerate(values[0])]
                options = {name: value for name, value in values[2].items() if name != "saved"}
                self._steps[node.id] = _Step(node.rule, arrays, sources, options)
                self._own.add(node.id)
                node.record = parents, self

    def _take_from(self, inner: _Segment, node_id: int, sources: dict[int, int]) -> None:
        step = inner._steps[node_id]
        if not step.sources.keys() <= sources.keys():  # A `backward` has freed one of them.
            return
        for position in sources.keys() - step.sources.keys():
            self._lent.add(source := sources[position])
            for other in (inner, *inner._outers):
                if (copy := other._steps.get(node_id)) is not None:
                    copy.arrays[position], copy.sources[position] = None, source
                    other._lenders[source] = self
        self._steps[node_id] = step._replace(arrays=list(step.arrays), sources=sources)
        if self not in inner._outers:
            inner._outers.append(self)

    def recall(self, node_id: int, grad: Array) -> Values:
        if node_id not in self._recalled:
            self._recompute(grad)
        return self._recalled.pop(node_id)

    def _lend(self, node_id: int, grad: Array) -> Array:
        if node_id not in self._outputs:
            self._recompute(grad)
        return self._outputs[node_id]

    def _recompute(self, grad: Array) -> None:
        outputs = {key: lender._lend(key, grad) for key, lender in self._lenders.items()}
        kept, outputs = _after(grad, ({k: s.arrays for k, s in self._steps.items()}, outputs))
        uses = Counter(key for step in self._steps.values() for key in step.sources.values())
        for key, step in self._steps.items():
            arrays = list(kept[key])
            for position, source in step.sources.items():
                arrays[position] = outputs[source]
                uses[source] -= 1
                if not uses[source] and source not in self._lent:
                    del outputs[source]
            assert step.rule.replay is not None
            values = step.rule.replay(arrays, step.options)
            outputs[key] = values[1]
            if key in self._own:
                self._recalled[key] = values
        self._outputs = {key: outputs[key] for key in self._lent}


def _after(grad: Array, arrays: R) -> R:
    """The same arrays, hidden from XLA until `grad` exists, lest it reuse the first pass."""
    if not is_tracer(grad):
        return arrays
    import jax

    traced = {id(leaf): leaf for leaf in jax.tree.leaves(arrays) if is_tracer(leaf)}
    barrier: Callable[[Any], Any] = jax.lax.optimization_barrier
    _, hidden = barrier((grad, list(traced.values())))
    if jax.default_backend() == "cpu":
        # There XLA drops barriers before it orders the work, and would recompute every block at
        # once. So the arrays depend on `grad` by a condition that it cannot see to be false.
        never = ((total := grad.sum()) > 1) & (total < 0)
        hidden = [jax.numpy.where(never, jax.numpy.zeros_like(x), x) for x in hidden]
    traced = dict(zip(traced, hidden, strict=True))
    result: R = jax.tree.map(lambda leaf: traced.get(id(leaf), leaf), arrays)
    return result
