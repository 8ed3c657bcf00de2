"""The built-in optimizers' `weight_decay`: one number, or one for each group of paths."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from burngen.backend.context import context, override
from burngen.errors import ArgumentError
from burngen.optim.optimizer import Optimizer
from burngen.optim.schedules import check_number
from burngen.optim.targets import Group

WeightDecay: TypeAlias = float | Mapping[Any, float]
"""The keys are globs or tuples of them."""


def checked(optimizer: Optimizer, decay: WeightDecay) -> Any:
    """`decay`, if it is a number of at least 0, or a copy of a dict of such numbers."""
    place = f"{type(optimizer).__name__}: weight_decay"
    if not isinstance(decay, Mapping):
        check_number(place, decay)
        return decay
    for glob, number in decay.items():
        check_number(f"{place}[{glob!r}]", number)
    return dict(decay)


class Decaying(Optimizer):
    """The base of the built-in optimizers. Their `update` never sees that there are groups."""

    @property
    def weight_decay(self) -> Any:
        """A number, or a dict from globs to numbers. Within `update`, that parameter's number."""
        if (present := context.group_decay) is not None and present[0] is self:
            return present[1]
        try:
            return vars(self)["weight_decay"]
        except KeyError:
            raise AttributeError(f"{type(self).__name__} has no weight_decay yet.") from None

    @weight_decay.setter
    def weight_decay(self, value: Any) -> None:
        if (present := context.group_decay) is not None and present[0] is self:
            raise ArgumentError(
                f"{type(self).__name__}.update assigns weight_decay, which would replace the dict "
                "of all groups. Assign it between steps, or use a local variable."
            )
        # It stays under its own name, where pickles, records and `bg.jit` look for settings.
        vars(self)["weight_decay"] = checked(self, value) if isinstance(value, Mapping) else value

    def _decays_by_glob(self) -> dict[Any, float] | None:
        given = vars(self).get("weight_decay")  # Checked again, since it may have been mutated.
        return checked(self, given) if isinstance(given, dict) else None

    def _updated(self, group: Group, *arguments: Any) -> Any:
        if group.decay is None:
            return super()._updated(group, *arguments)
        # In the context, so that neither another thread nor Ctrl-C finds the dict replaced.
        with override(group_decay=(self, [*vars(self)["weight_decay"].values()][group.decay])):
            return super()._updated(group, *arguments)
