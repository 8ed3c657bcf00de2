"""Visitors and mappers, and the walks that take one over a module exactly once per tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from burngen.core.ids import ParamId
from burngen.core.tensors import category
from burngen.core.trail import PathHooks, Trail
from burngen.errors import ArgumentError
from burngen.tensor import Tensor

_NAMES = {
    "visit": ("visit_float", "visit_int", "visit_bool", "visit_state"),
    "map": ("map_float", "map_int", "map_bool", "map_state"),
}
STATE = 3
"""The place of the state hook, after the three of `tensors.category`."""


class ModuleVisitor(PathHooks):
    """Reads each tensor of a module, in field order. Override the methods that you need."""

    def visit_float(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take a float parameter."""

    def visit_int(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take an integer parameter."""

    def visit_bool(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take a bool parameter."""

    def visit_state(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take a running state. By default it goes to the method for its dtype."""
        if hook := getattr(self, _NAMES["visit"][category(tensor)], None):
            hook(id, tensor)


class ModuleMapper(PathHooks):
    """Gives a new value for each tensor of a module. By default it gives the old one."""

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
        hook = getattr(self, _NAMES["map"][category(tensor)], None)
        return hook(id, tensor) if hook else tensor


class ModuleVisitorMut(PathHooks):
    """Changes the tensors of a module in place."""

    def visit_mut(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take a parameter or running state, which `tensor.inplace(args, fn)` changes."""


Mapper: TypeAlias = ModuleMapper | Callable[[Tensor], Tensor]
_Hooks: TypeAlias = list[Any]


def _hooks(user: object, base: type, verb: str) -> _Hooks:
    """The four methods of a visitor or mapper, which need not subclass `base`."""
    names = _NAMES[verb]
    found = {name: getattr(user, name, None) for name in names}
    if isinstance(user, type) or not any(found.values()):
        raise ArgumentError(
            f"{verb}() takes an instance of a bg.{base.__name__} subclass, got {user!r}."
        )
    if hasattr(user, verb) and all(
        getattr(type(user), name, None) is getattr(base, name) for name in names
    ):
        raise ArgumentError(
            f"{type(user).__name__}.{verb} would never be called. Name it {names[0]}."
        )
    return [own or getattr(base, name).__get__(user) for name, own in found.items()]


class _Walk:
    """One pass of the user's visitor or mapper over a module.

    It is handed down the tree in place of that object, which a hand-written method expects. So it
    forwards each attribute that it lacks and each assignment, and sets its own through `vars`.
    """

    _user: Any
    _hooks: _Hooks
    _trail: Trail | None
    """What calls `enter_module` and `exit_module`, if the user's object has either."""

    __class__ = property(lambda self: type(self._user))  # For isinstance.

    def __init__(self, user: object, verb: str, hooks: _Hooks, root: object) -> None:
        if trail := Trail(user, verb, root) if Trail.is_wanted(user) else None:
            hooks = list(map(trail.checking, hooks))
            vars(self).update(enter_module=trail.enter, exit_module=trail.exit)
        vars(self).update(_user=user, _hooks=hooks, _trail=trail)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            return getattr(object.__getattribute__(self, "_user"), name)

        def __setattr__(self, name, value):
            setattr(self._user, name, value)


class Visit(_Walk, ModuleVisitor):
    """One pass of a visitor. It remembers what it met, so a tie is met once.

    With `guards`, or for a visitor that wants paths, each module goes through the guard.
    """

    _seen: set[object]
    # `__getattr__` slows the read of every attribute, so each module and each Param reads just one.
    _care: Literal["paths", "guard"] | None
    _for_leaves: tuple[set[object], _Hooks]

    def __init__(self, visitor: ModuleVisitor, guards: bool = False, root: object = None) -> None:
        super().__init__(visitor, "visit", _hooks(visitor, ModuleVisitor, "visit"), root)
        care = "paths" if self._trail else "guard" if guards else None
        vars(self).update(zip(_NAMES["visit"], self._hooks, strict=True), _care=care, _seen=set())
        vars(self).update(_for_leaves=(self._seen, self._hooks))


class Map(_Walk, ModuleMapper):
    """One pass of a mapper, or of a plain function."""

    _function: Callable[[Tensor], Tensor] | None
    _made: dict[Any, Any]
    """The copy of each leaf by the original, and of each module by the original's `identity`."""

    def __init__(self, mapper: Mapper, root: object = None) -> None:
        function = None
        if callable(mapper) and not isinstance(mapper, type) and not hasattr(mapper, "map_float"):
            function, keep = mapper, ModuleMapper().map_float
            hooks: _Hooks = [lambda _, tensor: mapper(tensor), keep, keep, keep]
        else:
            hooks = _hooks(mapper, ModuleMapper, "map")
        super().__init__(mapper, "map", hooks, root)
        methods = [partial(_mapped, mapper, hook) for hook in self._hooks]
        vars(self).update(zip(_NAMES["map"], methods, strict=True), _function=function, _made={})

    @staticmethod
    def of(mapper: Mapper) -> Map:
        """The walk that is under way, or a new one if `mapper` is the user's own."""
        return mapper if type(mapper) is Map else Map(mapper)


def _mapped(mapper: Mapper, hook: Callable[..., Any], id: ParamId, tensor: Tensor) -> Tensor:
    return checked(mapper, hook(id, tensor), tensor)


def checked(mapper: Mapper, result: object, old: Tensor) -> Tensor:
    """What `mapper` returned for `old`, if it is a tensor."""
    if isinstance(result, Tensor):
        return result
    if hasattr(result, "shape") and hasattr(result, "dtype"):
        return Tensor(result, device=old.device)
    raise ArgumentError(
        f"The mapper {mapper!r} returned {type(result).__name__} for a tensor of shape "
        f"{old.shape}. Return a Tensor: the argument itself leaves it unchanged."
    )
