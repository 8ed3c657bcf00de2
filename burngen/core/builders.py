"""Making the modules of a new tree, one for each old one, so that ties survive."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

from burngen.core.guard import guard
from burngen.core.nested import transform
from burngen.core.param import Param

M = TypeVar("M")
_new, _set, _plain_hash = object.__new__, object.__setattr__, object.__hash__


def identity(part: object) -> object:
    """A key that equals only that of the same object, whatever its class takes for equal.

    Unlike `id`, it keeps the object alive, so a temporary module cannot pass for the next one.
    """
    # Bound methods compare the objects that they are bound to by identity.
    return part if type(part).__hash__ is _plain_hash else MethodType(id, part)


def like(module: M, fields: dict[str, Any], inference: bool | None = None, /) -> M:
    """A module of the same class that takes over `fields`. No constructor runs.

    It is in the mode of `module`, unless `inference` gives another.
    """
    if module.__inference__ if inference is None else inference:  # type: ignore[attr-defined]
        fields["__inference__"] = True
    new = _new(type(module))
    _set(new, "__dict__", fields)
    return new


class Rebuild:
    """A walk that copies modules, with `change(leaf)` in place of each leaf.

    Unlike `map`, it reaches bare tensors too, and runs no hand-written method.
    """

    def __init__(self, change: Callable[[Any], Any], inference: bool | None = None) -> None:
        self._change = change
        self._inference = inference
        """The mode of every new module. With None, each keeps its own."""
        self.made: dict[object, Any] = {}
        """The replacement of each module and leaf, by the `identity` of the original."""

    def replaced(self, old: object) -> Any:
        """The replacement of a module or leaf. That of a tie is made once."""
        is_param = type(old) is Param  # This is the common case, and its own key.
        key = old if is_param else identity(old)
        if (new := self.made.get(key)) is None:
            is_leaf = is_param or not hasattr(type(old), "__burngen__")
            new = self.made[key] = self._change(old) if is_leaf else self._module(old)
        return new

    def _module(self, old: Any) -> Any:
        own, schema, fields = old.__dict__, old.__burngen__, {}
        if len(own) != schema.sound_size:
            guard(old)
        for name, is_direct, is_constant in schema.steps:
            value = own[name] if name in own else getattr(old, name)  # `value_of`, without a call.
            if is_constant or value is None:
                fields[name] = value
            elif is_direct:
                fields[name] = self.replaced(value)
            else:
                fields[name] = transform(old, name, self.replaced, self.replaced)
        return like(old, fields, self._inference)
