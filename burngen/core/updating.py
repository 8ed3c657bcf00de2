"""`update_params`: an optimizer's step, with its result put into the module that was stepped."""

from __future__ import annotations

from typing import Any

from burngen.backend.context import all_or_nothing
from burngen.core import tree
from burngen.core.ids import ParamId
from burngen.core.param import Param
from burngen.core.state import RunningState
from burngen.core.visitors import ModuleVisitor
from burngen.errors import ArgumentError
from burngen.tensor import Tensor


class _Values(ModuleVisitor):
    def __init__(self) -> None:
        self.trainable: dict[ParamId, Tensor] = {}

    def visit_float(self, id: ParamId, tensor: Tensor, /) -> None:
        if tensor._node is not None:
            self.trainable[id] = tensor


def update_in_place(model: Any, grads: Any, optimizer: Any) -> None:
    """Give `model` the parameters and running states of `optimizer.step(model, grads)`."""
    if not (hasattr(optimizer, "step") and hasattr(optimizer, "update")):
        raise ArgumentError(
            "update_params takes the gradients and then an optimizer, "
            f"got {type(optimizer).__name__} second."
        )
    leaves = tree.unique(tree.leaves(model))

    def update() -> None:
        # A step ends a round of updates, also for threads that have ended.
        olds = [(path, x, x._end_round()) for path, x in leaves if isinstance(x, RunningState)]
        stepped = optimizer.step(model, grads)
        stepped.visit(new := _Values())
        for _, leaf in leaves:
            if isinstance(leaf, Param) and leaf.is_require_grad and leaf.id in new.trainable:
                leaf._assign(new.trainable[leaf.id])
        # States are paired by path, since a clone beside its original repeats the ids.
        after = tree.leaves(stepped) if olds else []
        news = {(path, x.id): x._peek() for path, x in after if isinstance(x, RunningState)}
        for path, state, old in olds:
            # The step may bring the statistics of a half-precision copy.
            if (value := news.get((path, state.id), old))._array is not old._array:
                state._replace(old, value)
            state._forget()

    all_or_nothing(update)
