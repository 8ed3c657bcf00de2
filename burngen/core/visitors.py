"""Visitors and mappers, and the walks that take one over a module exactly once per tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from burngen.core.builders import Builder
from burngen.core.ids import ParamId
from burngen.core.tensors import category
from burngen.core.trail import PathHooks, Trail
from burngen.errors import ArgumentError
from burngen.tensor import Tensor

_set = object.__setattr__
_SUFFIXES = ("float", "int", "bool", "state")
STATE = 3
"""The place of the state hook, after the three of `tensors.category`."""


class ModuleVisitor(PathHooks):
    """Reads each tensor of a module, in field order. Override the methods that you need."""

    __slots__ = ()

    def visit_float(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take a float parameter."""

    def visit_int(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take an integer parameter."""

    def visit_bool(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take a bool parameter."""

    def visit_state(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take a running state. By default it goes to the method for its dtype."""
        if hook := getattr(self, f"visit_{_SUFFIXES[category(tensor)]}", None):
            hook(id, tensor)


class ModuleMapper(PathHooks):
    """Gives a new value for each tensor of a module. By default it gives the old one."""

    __slots__ = ()

    def map_float(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        """Map a float parameter."""
        return tensor

    def map_int(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        """Map an integer parameter."""
        return tensor

    def map_bool(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        """Map a bool parameter."""
        return tensor

    def map_state(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        """Map a running state. By default it goes to the method for its dtype."""
        hook = getattr(self, f"map_{_SUFFIXES[category(tensor)]}", None)
        return hook(id, tensor) if hook else tensor


class ModuleVisitorMut(PathHooks):
    """Changes the tensors of a module in place."""

    __slots__ = ()

    def visit_mut(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take a parameter or running state, which `tensor.inplace(args, fn)` changes."""


Mapper: TypeAlias = ModuleMapper | Callable[[Tensor], Tensor]
_Hooks: TypeAlias = tuple[Callable[..., Any], ...]


def _hooks(user: object, base: type, verb: str) -> _Hooks:
    """The four methods of a visitor or mapper, which need not subclass `base`."""
    names = [f"{verb}_{suffix}" for suffix in _SUFFIXES]
    if isinstance(user, type) or not any(hasattr(user, name) for name in names):
        raise ArgumentError(
            f"{verb}() takes an instance of a bg.{base.__name__} subclass, got {user!r}."
        )
    if hasattr(user, verb) and all(
        getattr(type(user), name, None) is getattr(base, name) for name in names
    ):
        raise ArgumentError(
            f"{type(user).__name__}.{verb} would never be called. Name it {names[0]}."
        )
    return tuple(getattr(user, name, None) or getattr(base, name).__get__(user) for name in names)


class _StandIn:
    """Lets a walk pass for the user's visitor or mapper, which a hand-written method expects.

    The walk is handed down the tree in place of that object, so it forwards what it lacks itself.
    """

    __slots__ = ()
    _user: Any
    _hooks: _Hooks
    _trail: Trail | None
    """What calls `enter_module` and `exit_module`, if the user's object has either."""

    __class__ = property(lambda self: type(self._user))  # For isinstance.

    def _start(self, user: object, verb: str, hooks: _Hooks, root: object) -> None:
        trail = Trail(user, verb, root) if Trail.is_wanted(user) else None
        _set(self, "_user", user)
        _set(self, "_trail", trail)
        _set(self, "_hooks", tuple(map(trail.checking, hooks)) if trail else hooks)

    def enter_module(self, name: str, container_type: str, /) -> None:
        if self._trail:
            self._trail.enter(name, container_type)

    def exit_module(self, name: str, container_type: str, /) -> None:
        if self._trail:
            self._trail.exit(name, container_type)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            return getattr(object.__getattribute__(self, "_user"), name)

        def __setattr__(self, name, value):
            if hasattr(type(self), name):
                _set(self, name, value)
            else:
                setattr(self._user, name, value)


class Visit(_StandIn, ModuleVisitor):
    """One pass of a visitor over a module. It remembers what it met, so a tie is met once.

    With `guards`, or for a visitor that wants paths, each module goes through the guard.
    """

    __slots__ = ("_hooks", "_is_careful", "_seen", "_trail", "_user")

    def __init__(self, visitor: ModuleVisitor, guards: bool = False, root: object = None) -> None:
        self._start(visitor, "visit", _hooks(visitor, ModuleVisitor, "visit"), root)
        self._is_careful = guards or self._trail is not None
        self._seen: set[object] = set()

    def visit_float(self, id: ParamId, tensor: Tensor, /) -> None:
        self._hooks[0](id, tensor)

    def visit_int(self, id: ParamId, tensor: Tensor, /) -> None:
        self._hooks[1](id, tensor)

    def visit_bool(self, id: ParamId, tensor: Tensor, /) -> None:
        self._hooks[2](id, tensor)

    def visit_state(self, id: ParamId, tensor: Tensor, /) -> None:
        self._hooks[STATE](id, tensor)


class Map(_StandIn, Builder, ModuleMapper):
    """One pass of a mapper, or of a plain function, over a module."""

    __slots__ = ("_function", "_hooks", "_trail", "_user")

    def __init__(self, mapper: Mapper, root: object = None) -> None:
        super().__init__()
        self._function: Callable[[Tensor], Tensor] | None = None
        if callable(mapper) and not isinstance(mapper, type) and not hasattr(mapper, "map_float"):
            self._function = function = mapper
            keep = ModuleMapper().map_float
            hooks: _Hooks = (lambda _, tensor: function(tensor), keep, keep, keep)
        else:
            hooks = _hooks(mapper, ModuleMapper, "map")
        self._start(mapper, "map", hooks, root)

    def _checked(self, result: object, old: Tensor) -> Tensor:
        """What the mapper returned, if it is a tensor."""
        if isinstance(result, Tensor):
            return result
        if hasattr(result, "shape") and hasattr(result, "dtype"):
            return Tensor(result, device=old.device)
        raise ArgumentError(
            f"The mapper {self._user!r} returned {type(result).__name__} for a tensor of shape "
            f"{old.shape}. Return a Tensor: the argument itself leaves it unchanged."
        )

    def map_float(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        return self._checked(self._hooks[0](id, tensor), tensor)

    def map_int(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        return self._checked(self._hooks[1](id, tensor), tensor)

    def map_bool(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        return self._checked(self._hooks[2](id, tensor), tensor)

    def map_state(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        return self._checked(self._hooks[STATE](id, tensor), tensor)


def visit_walk(visitor: ModuleVisitor) -> Visit:
    """The walk that is under way, or a new one if `visitor` is the user's own."""
    return visitor if type(visitor) is Visit else Visit(visitor)


def map_walk(mapper: Mapper) -> Map:
    """The walk that is under way, or a new one if `mapper` is the user's own."""
    return mapper if type(mapper) is Map else Map(mapper)
