"""The hook through which `bg.capture`, `bg.summary` and export see the calls of modules.

A module class gets its hooks when it is made. A hook is a descriptor and no wrapper: unless this
thread has a listener it gives the plain method, so tracebacks, `inspect` and IPython's autoreload
find the function that the user wrote.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

from burngen.backend.context import context
from burngen.core.schema import is_built_in, schema_of

Method = Callable[..., Any]
Listener = Callable[[Any, str, Method], Method]
"""Given a module, the name of a method and that method, it gives what to call instead."""
_WALKS = ("visit", "map", "collect_devices", "into_record", "load_record")


class Hook:
    """What the class `owner` holds in place of its method `name`.

    It passes for the function, since `mock`'s autospec and class decorators read the class's dict.
    """

    __slots__ = ("__dict__", "__func__", "function", "name", "owner")

    def __init__(self, owner: type, name: str, method: Any) -> None:
        functools.update_wrapper(self, method)
        self.owner, self.name = owner, name
        self.__func__ = method if hasattr(method, "__get__") else staticmethod(method)
        self.function = method if type(method) is FunctionType else None
        """What `Module.__call__` may call directly while nobody listens."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # IPython edits `__func__` in place only for a staticmethod, and else reloads the file.
        if "IPython.extensions.autoreload" in sys.modules:
            return staticmethod
        return Hook if self.function is None else FunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self.function, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return unhooked(self)(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, (self.owner, self.name, self.__wrapped__)

    def __get__(self, module: Any, cls: type | None = None) -> Any:
        if not context.listeners or module is None or _member(type(module), self.name) is not self:
            return self.__func__.__get__(module, cls)  # A call through `super()` is not reported.

        @functools.wraps(self.__get__(None, cls), updated=())
        def reported(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            method = self.__func__.__get__(module, cls)
            for listener in context.listeners:
                method = listener(module, self.name, method)
            return method(*args, **kwargs)

        return MethodType(reported, module)


class _Inherited:
    """Stands for the method of a base that has no hooks, such as a mixin."""

    def __init__(self, owner: type, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, module: Any, cls: type | None = None) -> Any:
        return getattr(super(self.owner, cls if module is None else module), self.name)


def hook(cls: type) -> None:
    """Hook `forward` and the methods that the user wrote, where `cls` has no hook for them."""
    fields, entry = schema_of(cls).by_name, entry_of(cls)
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__[:-1]):
        members |= vars(base)
    for name, member in members.items():
        is_wanted = name == entry or (type(member) is FunctionType and _is_users(name, member))
        if is_wanted and type(member) is not Hook and name not in fields:
            method = member if name in vars(cls) else _Inherited(cls, name)
            setattr(cls, name, Hook(cls, name, method))


def entry_of(cls: type) -> str | None:
    """The method that gives a module's output. A bidirectional layer has a field `forward`."""
    if "forward" in schema_of(cls).by_name:
        return "__call__"
    if hasattr(cls, "forward"):
        return "forward"
    return None if is_built_in(cls.__call__) else "__call__"


def unhooked(member: Any) -> Any:
    """The method behind a hook. Any other member of a class is given back."""
    return member.__get__(None, member.owner) if type(member) is Hook else member


@contextmanager
def listening(listener: Listener, modules: Iterable[Any]) -> Iterator[None]:
    """Within a `with` block, show `listener` the calls in this thread, those of `modules` too."""
    for cls in set(map(type, modules)):
        hook(cls)  # This does nothing unless the user has replaced a method, and its hook with it.
    context.listeners += (listener,)
    try:
        yield
    finally:
        context.listeners = tuple(one for one in context.listeners if one is not listener)


def _member(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def _is_users(name: str, method: FunctionType) -> bool:
    """Whether the user wrote this method, and a call of it runs its body."""
    is_special = name in _WALKS or (name != "__call__" and name.startswith(("__", "_bg_")))
    return not (is_special or is_built_in(method) or inspect.isgeneratorfunction(method))
