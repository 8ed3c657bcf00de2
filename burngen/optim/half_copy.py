"""Mixed precision: carrying a half-precision copy's running statistics back to its original.

`forward` runs on the copy, so that is where BatchNorm's statistics move. They travel with the
copy's gradients, and the step gives them to the model that it returns.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from burngen.core import ParamId, RunningState, tree
from burngen.core.tensors import matched
from burngen.errors import GradientError
from burngen.tensor import Tensor
from burngen.tensor.dtypes import is_half


class HalfCopy(NamedTuple):
    """What gradients remember of a module that has half-precision parameters."""

    halves: int
    """How many gradients were in half precision. The original has fewer such parameters."""
    states: tuple[RunningState, ...]
    """A snapshot of each running state that is not frozen."""
    rounded: int = 0
    """How many of those were in half precision before `forward`."""


def remember(module: Any, grads: Iterable[Tensor]) -> HalfCopy | None:
    """The running states of `module`, if its gradients show that it may be such a copy."""
    if not (halves := _count_halves(grads)):
        return None
    states = _live_states(module)
    return HalfCopy(halves, tuple([state._with() for state in states]), _count_rounded(states))


def refreshed(copy: HalfCopy | None, module: Any) -> HalfCopy | None:
    """`copy`, with the states that `module` has now."""
    return copy and copy._replace(states=tuple([x._with() for x in _live_states(module)]))


def hand_over(copy: HalfCopy | None, params: Iterable[Tensor], model: Any) -> None:
    """Put the copy's statistics into `model`, unless its stepped `params` are the copy's own."""
    if copy is None or not copy.states or _count_halves(params) >= copy.halves:
        return
    states = _live_states(model)
    if copy.rounded and copy.rounded > _count_rounded(states):
        raise GradientError(
            "These gradients come from a copy whose running statistics were rounded to half "
            "precision, which would lose their small updates at every step. Cast the copy with a "
            "function, as in model.map(lambda weight: weight.astype(dtype)), or give the mapper a "
            "map_state that returns the tensor as it is."
        )
    # A clone beside its original repeats the ids, so those are paired in order.
    waiting: dict[ParamId, list[RunningState]] = {}
    for state in copy.states:
        waiting.setdefault(state.id, []).append(state)
    for state in states:
        if waiting.get(state.id):
            state._assign(matched(waiting[state.id].pop(0)._peek(), state._peek()))


def check_not_lost(
    name: str, model: Any, params: Iterable[Tensor], grads: Iterable[Tensor]
) -> None:
    """Raise if `grads`, which remember nothing, come from such a copy and no statistic has moved.

    They have moved if `model` ran itself, or if another optimizer's step has handed them over.
    """
    halves = _count_halves(grads)
    if not halves or halves <= _count_halves(params):
        return
    if (states := _live_states(model)) and all(len(state._history()) == 1 for state in states):
        raise GradientError(
            f"{name}.step: these half-precision gradients do not carry the running statistics of "
            "the copy that computed them, so the model's statistics would never move. Take them "
            "with GradientsParams.from_grads(grads, copy), and change them with their own "
            "operators and methods. To split them, remove some from a copy: part = grads * 1."
        )


def _count_halves(tensors: Iterable[Tensor]) -> int:
    return [tensor._array.itemsize for tensor in tensors].count(2)


def _count_rounded(states: list[RunningState]) -> int:
    return sum(is_half(state._history()[0].dtype) for state in states)


def _live_states(module: Any) -> list[RunningState]:
    leaves = (leaf for _, leaf in tree.unique(tree.leaves(module)))
    return [leaf for leaf in leaves if isinstance(leaf, RunningState) and not leaf.is_frozen]
