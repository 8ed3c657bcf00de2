"""Visitors and mappers, and the walks that take one over a module exactly once per tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from burngen.core.classes import watch_classes
from burngen.core.held import category
from burngen.core.ids import ParamId
from burngen.errors import ArgumentError
from burngen.tensor import Tensor

M = TypeVar("M")

_SUFFIXES = ("float", "int", "bool", "state")
STATE = 3
"""The place of the state hook, after the three of `held.category`."""


class ModuleVisitor:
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


class ModuleMapper:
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


class ModuleVisitorMut:
    """Changes the tensors of a module in place."""

    __slots__ = ()

    def visit_mut(self, id: ParamId, tensor: Tensor, /) -> None:
        """Take a parameter or running state, which `tensor.inplace(args, fn)` changes."""


Mapper: TypeAlias = ModuleMapper | Callable[[Tensor], Tensor]


def _hooks(user: object, base: type, verb: str) -> tuple[Callable[..., Any], ...]:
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


class Visit(ModuleVisitor):
    """One pass of a visitor over a module. It remembers what it met, so a tie is met once."""

    __slots__ = ("_hooks", "_seen", "_user")

    def __init__(self, visitor: ModuleVisitor) -> None:
        self._user = visitor
        self._hooks = _hooks(visitor, ModuleVisitor, "visit")
        self._seen: set[object] = set()

    # A `visit` method that the user wrote receives the walk in place of their visitor.
    __class__ = property(lambda self: type(self._user))  # For isinstance.

    def visit_float(self, id: ParamId, tensor: Tensor, /) -> None:
        self._hooks[0](id, tensor)

    def visit_int(self, id: ParamId, tensor: Tensor, /) -> None:
        self._hooks[1](id, tensor)

    def visit_bool(self, id: ParamId, tensor: Tensor, /) -> None:
        self._hooks[2](id, tensor)

    def visit_state(self, id: ParamId, tensor: Tensor, /) -> None:
        self._hooks[STATE](id, tensor)


class Builder:
    """Makes the copies of one pass over a module, one for each object, so that ties survive."""

    __slots__ = ("_made",)

    def __init__(self) -> None:
        self._made: dict[int, Any] = {}

    def build(self, source: M, /, **fields: Any) -> M:
        """The copy of the module `source` that has these fields. No constructor runs."""
        cls: Any = type(source)
        if len(fields) != cls.__burngen__.size:
            self._complete(source, fields)
        if source.__inference__:  # type: ignore[attr-defined]
            fields["__inference__"] = True
        new = _new(cls)
        _set(new, "__dict__", fields)
        return self._made.setdefault(id(source), new)  # type: ignore[no-any-return]

    def _complete(self, source: Any, fields: dict[str, Any]) -> None:
        """Add the fields of a subclass whose own method called a base's through `super()`."""
        raise NotImplementedError


_new, _set = object.__new__, object.__setattr__


class Map(Builder, ModuleMapper):
    """One pass of a mapper, or of a plain function, over a module."""

    __slots__ = ("_function", "_hooks", "_user")
    __class__ = property(lambda self: type(self._user))  # For isinstance.

    def __init__(self, mapper: Mapper) -> None:
        super().__init__()
        self._user = mapper
        self._function: Callable[[Tensor], Tensor] | None = None
        if callable(mapper) and not isinstance(mapper, type) and not hasattr(mapper, "map_float"):
            self._function = function = mapper
            keep = ModuleMapper().map_float
            self._hooks: tuple[Callable[..., Any], ...] = (
                lambda _, tensor: function(tensor),
                *[keep] * 3,
            )
        else:
            self._hooks = _hooks(mapper, ModuleMapper, "map")

    def _complete(self, source: Any, fields: dict[str, Any]) -> None:
        for name in source.__burngen__.by_name:
            if name not in fields:
                fields[name] = source._bg_map_field(name, self)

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


def visiting(visitor: ModuleVisitor) -> Visit:
    """The walk that is under way, or a new one if `visitor` is the user's own."""
    return visitor if type(visitor) is Visit else Visit(visitor)


def mapping(mapper: Mapper) -> Map:
    """The walk that is under way, or a new one if `mapper` is the user's own."""
    return mapper if type(mapper) is Map else Map(mapper)


def _stand_in_for_user(cls: type) -> None:
    """Let the walk pass for the user's own object, once a class has a method that may expect it.

    That is a `visit` or `map` that the user wrote. It waits until then because `__getattr__` slows
    every attribute of a class. The walks' own attributes are private, so that they hide none.
    """
    for name, helper, walk in (("visit", "visiting", Visit), ("map", "mapping", Map)):
        code = getattr(getattr(cls, name, None), "__code__", None)
        is_ours = helper in getattr(code, "co_names", ())
        if not is_ours and "__getattr__" not in vars(walk):
            for member, value in _FORWARDING.items():
                setattr(walk, member, value)


def _forward_set(walk: Visit | Map, name: str, value: object) -> None:
    if hasattr(type(walk), name):
        _set(walk, name, value)
    else:
        setattr(walk._user, name, value)


_FORWARDING = {
    "__getattr__": lambda walk, name: getattr(object.__getattribute__(walk, "_user"), name),
    "__setattr__": _forward_set,
}
watch_classes(_stand_in_for_user)
