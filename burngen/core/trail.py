"""Telling a visitor or mapper where it is, through `enter_module` and `exit_module`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from burngen.core.schema import is_module
from burngen.errors import DefinitionError

_HOOKS = ("enter_module", "exit_module")


class PathHooks:
    """The two optional methods that visitors and mappers share."""

    def enter_module(self, name: str, container_type: str, /) -> None:
        """Go into the field, position or key `name`. The names entered so far spell the path.

        `container_type` says what holds it: "Struct:" and a class name, "Vec", "Tuple" or "Dict".
        """

    def exit_module(self, name: str, container_type: str, /) -> None:
        """Come out of what `enter_module` went into with the same arguments."""


class Trail:
    """Calls those two methods, and raises if a hand-written method would spoil the path."""

    def __init__(self, user: object, verb: str, root: object = None) -> None:
        """`verb` names the method, and `root` is the module whose hand-written one was called."""
        self._user, self._verb = user, verb
        self._enter, self._exit = (getattr(user, name, None) for name in _HOOKS)
        self._root = root
        self._inside: list[object] = []

    @staticmethod
    def is_wanted(user: object) -> bool:
        """Whether a visitor or mapper has either method."""
        for name in _HOOKS:
            hook = getattr(user, name, None)
            if hook and getattr(hook, "__func__", None) is not getattr(PathHooks, name):
                return True
        return False

    def enter(self, name: str, container_type: str, value: object = None) -> None:
        """Go into `value`, which is None where a hand-written method keeps the path itself."""
        self._inside.append(value)
        if self._enter:
            self._enter(name, container_type)

    def exit(self, name: str, container_type: str) -> None:
        del self._inside[-1:]
        if self._exit:
            self._exit(name, container_type)

    def arrive(self, module: object = None) -> None:
        """The walk has reached `module`, or a tensor. Raise if nothing entered it."""
        parent = self._inside[-1] if self._inside else self._root
        if parent is not module and is_module(parent):
            name, verb = type(parent).__name__, self._verb
            raise DefinitionError(
                f"{name}.{verb} is hand-written and does not call enter_module, so "
                f"{type(self._user).__name__} would get wrong paths. Have it call "
                f'bg.Module.{verb}(self, ...), or put enter_module(field, "Struct:{name}") and '
                "exit_module(...) around each field."
            )

    def checking(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        """A visitor's or mapper's method for tensors, which first checks the path."""

        def checked(*arguments: Any) -> Any:
            self.arrive()
            return hook(*arguments)

        return checked
