"""Making the modules of a new tree, one for each old one, so that ties survive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

M = TypeVar("M")
_new, _set = object.__new__, object.__setattr__


class Builder:
    """The base of each walk that returns a module."""

    __slots__ = ("_inference", "_made", "_params")

    def __init__(self, inference: bool | None = None) -> None:
        self._made: dict[int, Any] = {}
        """The copy of each module, state and bare tensor, by the `id` of the original."""
        self._params: dict[Any, Any] = {}
        """The copy of each Param, by the original, which is a faster key than its `id`."""
        self._inference = inference
        """The mode of every new module. With None, each keeps its own."""

    def make(self, source: M, fields: dict[str, Any], /) -> M:
        """The copy of the module `source` that has these fields. No constructor runs."""
        old: Any = source
        if len(fields) != old.__burngen__.size:
            self._complete(old, fields)
        if old.__inference__ if self._inference is None else self._inference:
            fields["__inference__"] = True
        new = _new(type(old))
        _set(new, "__dict__", fields)
        return self._made.setdefault(id(old), new)  # type: ignore[no-any-return]

    def _complete(self, source: Any, fields: dict[str, Any]) -> None:
        """Add the fields of a subclass whose own method called a base's through `super()`."""
        raise NotImplementedError


class Rebuild(Builder):
    """The walk of `__rebuild__`, which puts `change(leaf)` in place of each leaf."""

    __slots__ = ("_change",)

    def __init__(self, change: Callable[[Any], Any], inference: bool | None = None) -> None:
        super().__init__(inference)
        self._change = change

    def leaf(self, old: object) -> Any:
        """The replacement of a running state or bare tensor. A tie is changed once."""
        made, key = self._made, id(old)
        if key not in made:
            made[key] = self._change(old)
        return made[key]
