"""How the code that a function reaches uses each closed-over value, if it takes it at all."""

from __future__ import annotations

import inspect
import types
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from burngen.core.foreign import ATOMS
from burngen.transforms.mentions import mentions_of
from burngen.transforms.paths import Path

if TYPE_CHECKING:
    from burngen.transforms.reach import Binding

_ADDERS = frozenset({"add", "append", "appendleft", "extend", "insert", "update"})
_COLLECTIONS = (list, tuple, dict, set, deque)


class Inputs:
    """For each binding and each value, the paths that are taken from there on.

    Args:
        bindings: Each after its parent.
        taken: The paths in all the code.
        passed: The identities of objects that any of the code may have been handed.
        exposed: Those of objects from which any use takes every attribute.
    """

    def __init__(
        self,
        bindings: list[Binding],
        taken: Iterable[Path],
        passed: Collection[int],
        exposed: Collection[int],
    ) -> None:
        self._passed, self._exposed = passed, exposed
        self._by_name: defaultdict[Any, set[Path]] = defaultdict(set)
        for path in taken:
            for at in range(1, len(path)):
                self._by_name[path[at]].add(path[at + 1 :])
        self._items = {(id(binding.holder), binding.step) for binding in bindings}
        self.of_binding: dict[Binding, set[Path]] = {}
        self._of_value: defaultdict[int, set[Path]] = defaultdict(set)
        # A value may have several bindings, and the last can add to what the first's items have.
        while any([self._extend(binding) for binding in bindings]):  # noqa: C419
            pass

    def is_handed_on(self, value: Any) -> bool:
        """Whether the object itself is taken, or its `__dict__`."""
        return any(path[:1] in ((), ("__dict__",)) for path in self._of_value[id(value)])

    def takes_contents(self, value: Any) -> bool:
        """Whether more of a container is taken than items that have bindings of their own."""
        steps = (path[0] if path else None for path in self._of_value[id(value)] if not _adds(path))
        return any(step is None or (id(value), step) not in self._items for step in steps)

    def _extend(self, binding: Binding) -> bool:
        value, paths = binding.value, self._inherited(binding) | binding.paths
        if isinstance(value, _COLLECTIONS) and type(value).__module__ in (
            "builtins",
            "collections",
        ):
            paths = {path for path in paths if len(path) != 1 or not _adds(path)}
        self.of_binding[binding] = paths
        if type(value) in ATOMS:
            return False
        known = self._of_value[id(value)]
        count = len(known)
        known |= paths
        for name in {path[0] for path in known if path and isinstance(path[0], str)}:
            known |= paths_of_self(inspect.getattr_static(type(value), name, None))
        return len(known) > count

    def _inherited(self, binding: Binding) -> set[Path]:
        step = binding.step
        if step is None or binding.parent is None:
            return set()
        owner = id(binding.parent.value)
        outer = self._of_value[owner]
        if isinstance(step, str):
            tails = {path[1:] for path in outer if path[:1] == (step,)}
            tails |= self._by_name[step] if owner in self._passed else set()
            is_whole = owner in self._exposed and bool(outer)
        else:
            tails = {path[1:] for path in outer if path and path[0] in (step, None)}
            is_whole = any(not path or isinstance(path[0], str) for path in outer)
        return tails | {()} if is_whole else tails


def _adds(path: Path) -> bool:
    """Whether the path is a method that adds to a container, or to one of its items."""
    names = [step for step in path if isinstance(step, str)]
    return len(names) == 1 and path[-1] in _ADDERS


def paths_of_parameter(function: Any, parameter: int | str) -> frozenset[Path]:
    """What a function takes of an argument, which is given by position or by name."""
    if isinstance(function, types.FunctionType):
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for at, name in enumerate(names):
            if parameter == name or parameter == at < code.co_argcount:
                return mentions_of(code).paths_from(name)
    return frozenset({()})


def paths_of_self(member: Any) -> frozenset[Path]:
    """What a method or property takes of its object. Any other member of a class takes nothing."""
    method = member.fget if isinstance(member, property) else member
    return paths_of_parameter(method, 0) if isinstance(method, types.FunctionType) else frozenset()
