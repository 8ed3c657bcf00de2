"""A dict of arrays that remembers whose layout they have."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from burngen.errors import ArgumentError
from burngen.record.arrays import NDArray
from burngen.record.layouts import Stated


class StateDict(dict[str, NDArray]):
    """Arrays by name, with what `load_state_dict` must know of them. Copies and `|` keep that."""

    stated: Stated

    def copy(self) -> dict[str, NDArray]:
        return remembering(self, self.stated)

    def __or__(self, other: Any) -> Any:
        if isinstance(other, StateDict) and other.stated.name != self.stated.name:
            raise ArgumentError(
                f"These state dicts have different layouts, {self.stated.name} and "
                f"{other.stated.name}. Load each on its own, with only=."
            )
        stated = self.stated.joined(other.stated) if isinstance(other, StateDict) else self.stated
        return remembering({**self, **other}, stated)

    def __ror__(self, other: Any) -> Any:
        """What stays of a plain dict, such as a module's own, is still in Burn's layout."""
        kept = () if self.stated.usual == "burn" else [name for name in other if name not in self]
        stated = replace(self.stated, burn_names=(*self.stated.burn_names, *kept))
        return remembering({**other, **self}, stated)


def remembering(arrays: Mapping[str, NDArray], stated: Stated) -> dict[str, NDArray]:
    """`arrays` with `stated`. A plain dict means Burn's layout, so it serves where that is all."""
    if stated == Stated("burn"):
        return dict(arrays)
    state = StateDict(arrays)
    state.stated = stated
    return state
