"""Taking back what a forward pass that overflowed did to a model's running state."""

from __future__ import annotations

import math
from typing import Any

from burngen.backend import is_tracer
from burngen.backend.tracing import literal, require
from burngen.core import Param, RunningState, tree
from burngen.core.state import spoils
from burngen.core.tensors import FLOAT, category
from burngen.errors import GradientError
from burngen.optim.gradients import beside, cast_like
from burngen.tensor import Tensor, where


def take_back(loss: Tensor, model: Any) -> Tensor:
    """Whether the loss or a running state has overflowed. If so, the states are put back in place.

    All go back, since the layers before the overflow have seen the same outlier.
    """
    stored = tree.unique(tree.stored(model).items())
    histories = {x: x._history() for _, x in stored if isinstance(x, RunningState)}
    moved = {state: values for state, values in histories.items() if len(values) > 1}
    earlier, present = [x[:-1] for x in moved.values()], [x[-1] for x in moved.values()]
    overflowed = _any_spoilt(present, earlier, ~loss.isfinite().all())
    for path, leaf in stored:
        if not isinstance(leaf, Param | RunningState) and category(leaf) == FLOAT:
            _check_field(path, leaf, overflowed)
    if is_tracer(overflowed._array) or overflowed:
        sound = _latest_sound(earlier, overflowed)
        for state, value in zip(moved, _chosen(overflowed, sound, present), strict=True):
            state._assign(value)
    for state in moved:
        state._forget()
    return overflowed


def _latest_sound(earlier: list[list[Tensor]], overflowed: Tensor) -> list[Tensor]:
    """The values from one moment, so that a sum and its count still agree."""
    sound = [values[0] for values in earlier]
    for at in range(1, max(map(len, earlier), default=0)):
        later = [values[min(at, len(values) - 1)] for values in earlier]
        sound = _chosen(_any_spoilt(later, earlier, ~overflowed), sound, later)
    return sound


def _any_spoilt(values: list[Tensor], earlier: list[list[Tensor]], found: Tensor) -> Tensor:
    """`found`, or whether an element has left the finite numbers."""
    for value, (first, *_) in zip(values, earlier, strict=True):
        found = found | beside(spoils(first, value), found)
    return found


def _chosen(back: Tensor, olds: list[Tensor], news: list[Tensor]) -> list[Tensor]:
    pairs = zip(olds, news, strict=True)
    return [where(beside(back, new), cast_like(old, new), new) for old, new in pairs]


def _check_field(path: str, field: Tensor, overflowed: Tensor) -> None:
    """Refuse a spoilt Tensor field, which has no history to restore. Masks may hold `-inf`."""
    sound = beside((field < math.inf).all(), overflowed) | ~overflowed
    message = (
        f"LossScaler: the forward pass overflowed, and the Tensor field {literal(path)} holds nan "
        "or inf, which would stay in the model. Keep that value in a RunningState, which the "
        "scaler can put back."
    )
    require(sound._array, message, error=GradientError, always=True)
