"""Notices a change in place that shows through another name.

burngen's tensors never change, so the port rebinds the one name at hand. To see whether that is
enough, the observer gives that name a copy, and marks the changed elements of the original. If
anything reads them later, it would have seen the change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch

from burngen import containers

_ALIAS = (
    "it changes a tensor in place that is read again through another name. burngen's tensors "
    "never change, so give each name its new value"
)
UNSEEN = (
    "it changes a tensor in place, and only a run shows whether another name sees that. Pass "
    "inputs that reach it"
)
STATE = (
    "it changes the module's own state. Take the state as an input and return the new one, or "
    "keep it in a bg.RunningState"
)


class Mutations:
    def __init__(self, own: Iterable[torch.Tensor]) -> None:
        self._own = {_address(tensor) for tensor in own} - {0}
        self._changed: dict[int, list[tuple[torch.Tensor, Callable[[str], None]]]]
        self._changed = defaultdict(list)

    def changed(self, tensor: torch.Tensor, refuse: Callable[[str], None]) -> None:
        if _address(tensor) in self._own:
            refuse(STATE)
        else:
            self._changed[_address(tensor)].append((tensor, refuse))

    def read(self, value: Any) -> None:
        for tensor in tensors_of(value) if self._changed else ():
            for changed, refuse in self._changed.get(_address(tensor), ()):
                if _overlap(changed, tensor):
                    refuse(_ALIAS)


def tensors_of(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in containers.leaves(value) if isinstance(leaf, torch.Tensor)]


def _address(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_sparse else int(tensor.untyped_storage().data_ptr())


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    marks = torch.zeros(a.untyped_storage().nbytes(), dtype=torch.bool)
    marks.as_strided(a.shape, a.stride(), a.storage_offset()).fill_(True)
    return bool(marks.as_strided(b.shape, b.stride(), b.storage_offset()).any())
