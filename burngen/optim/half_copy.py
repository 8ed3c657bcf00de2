"""Mixed precision: carrying a half-precision copy's running statistics back to its original.

`forward` runs on the copy, so that is where BatchNorm's statistics move. They travel with the
copy's gradients, and the step gives them to the model that it returns.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from burngen.core import ParamId, RunningState, tree
from burngen.core.tensors import matched
from burngen.errors import BurngenWarning
from burngen.tensor import Tensor


class HalfCopy(NamedTuple):
    """What gradients remember of a module that has half-precision parameters."""

    halves: int
    """How many gradients were in half precision. The original has fewer such parameters."""
    states: tuple[RunningState, ...]
    """A snapshot of each running state that is not frozen."""


def remember(module: Any, grads: Iterable[Tensor]) -> HalfCopy | None:
    """The running states of `module`, if its gradients show that it may be such a copy."""
    if not (halves := _count_halves(grads)):
        return None
    return HalfCopy(halves, tuple([state._with() for state in _live_states(module)]))


def hand_over(copy: HalfCopy | None, params: Iterable[Tensor], model: Any) -> None:
    """Put the copy's statistics into `model`, unless its stepped `params` are the copy's own."""
    if copy is None or not copy.states or _count_halves(params) >= copy.halves:
        return
    # A clone beside its original repeats the ids, so those are paired in order.
    waiting: dict[ParamId, list[RunningState]] = {}
    for state in copy.states:
        waiting.setdefault(state.id, []).append(state)
    for state in _live_states(model):
        if waiting.get(state.id):
            state._assign(matched(waiting[state.id].pop(0)._peek(), state._peek()))


def warn_if_lost(name: str, model: Any, params: Iterable[Tensor], grads: Iterable[Tensor]) -> None:
    """Warn the caller of `step` if `grads`, which remember nothing, come from such a copy."""
    halves = _count_halves(grads)
    if halves and halves > _count_halves(params) and _live_states(model):
        warnings.warn(
            f"{name}.step: these half-precision gradients do not carry the running statistics of "
            "the copy that computed them, so the model's statistics will not move. Take them with "
            "GradientsParams.from_grads(grads, copy), and change them with their own operators "
            "and methods, not with jax.tree.map.",
            BurngenWarning,
            stacklevel=3,
        )


def _count_halves(tensors: Iterable[Tensor]) -> int:
    return [tensor._array.itemsize for tensor in tensors].count(2)


def _live_states(module: Any) -> list[RunningState]:
    leaves = (leaf for _, leaf in tree.unique(tree.leaves(module)))
    return [leaf for leaf in leaves if isinstance(leaf, RunningState) and not leaf.is_frozen]
