"""The decorators of the generated methods, which do what is the same for every class.

The body of a method only hands its argument to each field. Its decorator starts the walk at the
root, keeps ties, and explains a failure. That of `load_record` is in `saving/loading.py`.

Each wrapper finds its method in `__wrapped__`, since IPython's autoreload cannot renew a closure.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from operator import methodcaller
from types import FunctionType
from typing import Any, TypeVar

from burngen.core import nested
from burngen.core.builders import identity, like
from burngen.core.guard import guard
from burngen.core.schema import schema_of
from burngen.core.trail import Trail
from burngen.core.undeclared import check_undeclared
from burngen.core.validation import explain
from burngen.core.visitors import Map, Mapper, ModuleVisitor, Visit

F = TypeVar("F", bound=Callable[..., Any])


def wraps(method: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """`functools.wraps`, which also marks the result as a generated method."""

    def mark(wrapper: Any) -> Any:
        wrapper.__generated__ = True
        return functools.update_wrapper(wrapper, method)

    return mark


def visiting(method: F) -> F:
    """Make a `visit` meet each tie once, and tell the visitor its paths if it asks for them."""

    @wraps(method)
    def visit(self: Any, visitor: ModuleVisitor) -> None:
        walk = visitor if type(visitor) is Visit else Visit(visitor)
        try:
            if care := walk._care:
                if care == "paths" and walk._trail:
                    child = methodcaller("visit", walk)
                    nested.along(walk._trail, self, _covered(self, visit), child, id)
                    return
                if len(self.__dict__) != self.__burngen__.sound_size:
                    guard(self)
            visit.__wrapped__(self, walk)
        except (AttributeError, RecursionError) as error:
            explain(self, error)
            raise

    return visit  # type: ignore[no-any-return]


def _covered(module: Any, visit: object) -> tuple[str, ...]:
    """The fields that a `visit` covers. Through `super()`, those are only the base's."""
    owners = (base for base in type(module).__mro__ if "__burngen_body__" in vars(base))
    return schema_of(next((x for x in owners if vars(x).get("visit") is visit), module)).holders


def mapping(method: F) -> F:
    """Make a `map` keep ties, and tell the mapper its paths if it asks for them."""

    @wraps(method)
    def map(self: Any, mapper: Mapper) -> Any:
        walk = mapper if type(mapper) is Map else Map(mapper)
        try:
            if walk._trail is None:
                new = map.__wrapped__(self, walk)
            else:
                names, child = self.__burngen__.by_name, methodcaller("map", walk)
                carry = functools.partial(nested.carried, walk._made)
                new = like(self, nested.along(walk._trail, self, names, child, carry))
        except (AttributeError, RecursionError) as error:
            explain(self, error)
            raise
        if not len(self.__dict__) == len(new.__dict__) == self.__burngen__.plain_size:
            for name in left_out(self, new):
                vars(new)[name] = nested.map_field(self, name, walk)
        return walk._made.setdefault(identity(self), new)

    return map  # type: ignore[no-any-return]


def left_out(old: Any, new: object) -> list[str]:
    """The fields that a base's method, called through `super()`, did not give to `new`.

    Raises:
        FieldError: `new` lacks an attribute that is no field, but holds parameters.
    """
    schema, given = old.__burngen__, new.__dict__
    if not schema.attributes.issuperset(old.__dict__):
        check_undeclared(old)
    if len(given) - ("__inference__" in given) == len(schema.fields):
        return []
    return [name for name in schema.by_name if name not in given]


def recording(method: F) -> F:
    """Make an `into_record` refuse a module that holds parameters outside its fields."""

    @wraps(method)
    def into_record(self: Any) -> Any:
        if len(self.__dict__) != self.__burngen__.sound_size:
            guard(self)
        try:
            return into_record.__wrapped__(self)
        except (AttributeError, RecursionError) as error:
            explain(self, error)
            raise

    return into_record  # type: ignore[no-any-return]


def watch_hand_written(cls: type) -> None:
    """Have a hand-written `visit` or `map` of `cls` start the walk, if the argument wants paths.

    Otherwise the walk would start in each field, and nothing could tell that its paths are short.
    """
    for verb, start in (("visit", Visit), ("map", Map)):
        method = vars(cls).get(verb)
        is_wrapped = hasattr(method, "__generated__") or hasattr(method, "_starts_walk")
        if type(method) is FunctionType and not is_wrapped:
            setattr(cls, verb, _starting(method, start))


def _starting(method: Callable[..., Any], start: type[Visit | Map]) -> Any:
    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        def walk(user: Any) -> Any:
            is_new = type(user) is not start and Trail.is_wanted(user)
            return start(user, root=self) if is_new else user

        named = {name: walk(value) for name, value in kwargs.items()}
        return known.__wrapped__(self, *map(walk, args), **named)

    known: Any = call
    known._starts_walk = True
    return call
