"""What `load_state_dict` must know of the arrays that burngen handed out: layout and settings.

That is noted for each array object, so it follows the array into any dict and under any name. A
dict in Burn's layout can thus be a plain one, which is the only kind that `jax.tree` walks.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from burngen.record.arrays import NDArray
from burngen.record.layouts import LayoutName, Stated


@dataclass(slots=True)
class _Origin:
    """What an array's source stated, and its names there, of which a tie has several."""

    stated: Stated
    names: list[str]
    watch: weakref.ref[NDArray]  # Takes the entry out of `_origins` when the array dies.


_origins: dict[int, _Origin] = {}


class StateDict(dict[str, NDArray]):
    """Arrays that may not be in Burn's layout. A deep copy or a pickle still knows which are."""

    def copy(self) -> StateDict:
        return StateDict(self)

    __copy__ = copy

    def __or__(self, other: Any) -> Any:
        return StateDict({**self, **other})

    def __ror__(self, other: Any) -> Any:
        return StateDict({**other, **self})

    def __reduce__(self) -> tuple[Any, ...]:
        stated, unknown = recalled(self)
        return StateDict, (dict(self),), {"stated": stated, "unknown": unknown}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _note(self, state["stated"], state.get("unknown", ()))


def remembering(
    arrays: dict[str, NDArray], stated: Stated, unknown: Collection[str] = ()
) -> dict[str, NDArray]:
    """`arrays`, which are new, noted as `stated` says of all but the `unknown` names."""
    _note(arrays, stated, unknown)
    return arrays if stated.usual == "burn" and not stated.guessed else StateDict(arrays)


def recalled(state: Mapping[Any, Any]) -> tuple[Stated, list[str]]:
    """What is known of a dict's arrays by their names there, and the names of unknown layout.

    An array from elsewhere is in Burn's layout, unless the dict has or had arrays in PyTorch's.
    It may then have been made from one of those, transposed or not.
    """
    found = {
        str(name): (origin.stated, name if name in origin.names else origin.names[0])
        for name, value in state.items()
        if (origin := _origins.get(id(value))) is not None
    }
    sources = [*{id(stated): stated for stated, _ in found.values()}.values()]
    settings = {name: x.settings[old] for name, (x, old) in found.items() if old in x.settings}
    if len(sources) == 1 and all(name == old for name, (_, old) in found.items()):
        # Layers without tensors are listed by path, which holds only while no name has changed.
        settings |= {name: x for name, x in sources[0].settings.items() if name[-1:] in ("", ".")}
    guessed = len(sources) == 1 and sources[0].guessed
    if not guessed:  # The shapes of one source's arrays confirm no guess about another's.
        found = {name: (stated, old) for name, (stated, old) in found.items() if not stated.guessed}
    unknown = [str(name) for name in state if str(name) not in found]
    is_doubted = not guessed and (isinstance(state, StateDict) or any(x.guessed for x in sources))
    others = [stated.usual for stated in sources if stated.usual != "burn"]
    if not others and not (is_doubted and unknown):
        return Stated("burn", guessed=guessed, settings=settings), []
    exceptions = {id(stated): set(stated.burn_names) for stated in sources}
    burn_names = tuple(
        name
        for name, (stated, old) in found.items()
        if stated.usual == "burn" or old in exceptions[id(stated)]
    )
    usual: LayoutName | None = "pytorch" if "pytorch" in others else None
    turns = any(stated.turns_adapters for stated in sources)
    return Stated(usual, burn_names, {}, guessed, settings, turns), unknown


def _note(arrays: Mapping[str, Any], stated: Stated, unknown: Collection[str]) -> None:
    for name, array in arrays.items():
        if isinstance(array, np.ndarray) and name not in unknown:
            origin = _origins.get(key := id(array))
            if origin is None or origin.stated is not stated:
                watch = weakref.ref(array, partial(_origins.pop, key))
                origin = _origins[key] = _Origin(stated, [], watch)
            origin.names.append(name)
