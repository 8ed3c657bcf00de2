"""Making the modules of a new tree, one for each old one, so that ties survive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

M = TypeVar("M")
_new, _set = object.__new__, object.__setattr__
identity = object.__hash__
"""A number that no other live object has. `id` is several times slower once a library has installed
an audit hook, as `filelock` does when JAX imports it."""


def like(module: M, fields: dict[str, Any], inference: bool | None = None, /) -> M:
    """A module of the same class that takes over `fields`. No constructor runs.

    It is in the mode of `module`, unless `inference` gives another.
    """
    if module.__inference__ if inference is None else inference:  # type: ignore[attr-defined]
        fields["__inference__"] = True
    new = _new(type(module))
    _set(new, "__dict__", fields)
    return new


class Builder:
    """The base of each walk that returns a module."""

    __slots__ = ("_made", "_params")

    def __init__(self) -> None:
        self._made: dict[int, Any] = {}
        """The copy of each module, state and bare tensor, by the `identity` of the original."""
        self._params: dict[Any, Any] = {}
        """The copy of each Param, by the original, which is a faster key still."""


class Rebuild(Builder):
    """The walk of `__rebuild__`, which puts `change(leaf)` in place of each leaf."""

    __slots__ = ("_change", "_inference")

    def __init__(self, change: Callable[[Any], Any], inference: bool | None = None) -> None:
        super().__init__()
        self._change = change
        self._inference = inference
        """The mode of every new module. With None, each keeps its own."""

    def make(self, source: M, fields: dict[str, Any], /) -> M:
        """The copy of the module `source` that has these fields."""
        new: M = self._made.setdefault(identity(source), like(source, fields, self._inference))
        return new

    def leaf(self, old: object) -> Any:
        """The replacement of a running state or bare tensor. A tie is changed once."""
        made, key = self._made, identity(old)
        if key not in made:
            made[key] = self._change(old)
        return made[key]
