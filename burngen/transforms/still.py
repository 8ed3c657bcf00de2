"""Seeing that a module has not changed at all, in a fraction of the time that flattening takes."""

from __future__ import annotations

import functools
import gc
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from burngen.core import Param, RunningState
from burngen.core.schema import is_module, schema_of
from burngen.tensor import Tensor
from burngen.transforms.flat import flattened
from burngen.transforms.statics import static_key

_END = (object(),)
"""Follows each container, so that an item cannot pass from one to the next unseen."""


class Still:
    """Every reference inside a module or tensor, to compare by identity. It holds all but `root`.

    Any difference counts, even a constant that gave way to an equal one.
    """

    def __init__(self, root: Any) -> None:
        self._slotted: list[Any] = []
        """The objects whose class, slots and table of attributes the garbage collector lists."""
        self._views: list[Iterable[Any]] = []
        self._defaults: list[Callable[[], Any]] = []
        """A getter for each field that a module leaves to its class."""
        flat = flattened(root)
        self._is_whole = all(map(self._add, flat.objects))
        """Whether those references are all that there is to the flattened form."""
        self._slotted = [value for value in self._slotted if value is not root]
        self._statics = [value for value in flat.opaque if not isinstance(value, str | None)]
        self._keys = [*map(static_key, self._statics)]
        self._references = self._look(root)

    def _add(self, value: Any) -> bool:
        """Note where an object keeps its references. False if it may have others."""
        if type(value) is list:
            self._views += value, _END
        elif type(value) is dict:
            self._views += value, value.values(), _END
        elif isinstance(value, Param):
            self._slotted += value, value._tensor
        elif isinstance(value, RunningState):
            self._slotted += value, value._cell, value._cell.value
            return not value._cell.held and self._add(value._cell.held)
        elif isinstance(value, Tensor):
            self._slotted.append(value)
        elif is_module(value):
            self._slotted.append(value)
            return self._add(vars(value)) and self._add_defaults(value)
        else:
            return False
        return True

    def _add_defaults(self, module: Any) -> bool:
        own, cls, names = vars(module), type(module), schema_of(module).attributes
        for name in names:
            if name not in own and name != "__inference__":
                self._defaults.append(functools.partial(getattr, cls, name, None))
            if getattr(module, name) is not own.get(name, getattr(cls, name, None)):
                return False  # A property computes it.
        return names.issuperset(own)

    def _look(self, root: Any) -> list[Any]:
        found = gc.get_referents(root, *self._slotted)
        found += itertools.chain.from_iterable(self._views)
        if self._defaults:
            found += map(operator.call, self._defaults)
        return found

    def shows(self, root: Any) -> bool:
        """Whether `root`, which this was made of, is sure to be as it was."""
        now, before = self._look(root), self._references
        if not (self._is_whole and len(now) == len(before) and all(map(operator.is_, now, before))):
            return False
        return not self._statics or [*map(static_key, self._statics)] == self._keys
