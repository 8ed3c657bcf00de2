"""Facts about module classes that the core needs without the generator."""

from __future__ import annotations

import re
import sys
import typing
import weakref
from collections.abc import Callable
from typing import Any

from burngen.errors import DefinitionError

_known: weakref.WeakSet[type] = weakref.WeakSet()
_sound: weakref.WeakSet[type] = weakref.WeakSet()
_watchers: list[Callable[[type], None]] = []


def announce(cls: type) -> None:
    """Tell the watchers about a module class, once."""
    if cls not in _known:
        _known.add(cls)
        for watcher in _watchers:
            watcher(cls)


def watch_classes(watcher: Callable[[type], None]) -> None:
    """Call `watcher` with every module class, present and future."""
    _watchers.append(watcher)
    for cls in list(_known):
        watcher(cls)


def declared(cls: type) -> dict[str, Any]:
    """The annotations of the fields in the body of `cls`, unevaluated where they must be."""
    if sys.version_info >= (3, 14):
        import annotationlib

        annotations = annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    else:
        annotations = vars(cls).get("__annotations__", {})
    return {name: hint for name, hint in annotations.items() if not _is_class_var(hint)}


def _is_class_var(hint: Any) -> bool:
    text = getattr(hint, "__forward_arg__", hint)
    if isinstance(text, str):
        return re.match(r"""["'\s]*(\w+\.)?(ClassVar|TypeAlias)\b""", text) is not None
    return (typing.get_origin(hint) or hint) in (typing.ClassVar, typing.TypeAlias)


def check_decorated(cls: type) -> None:
    """Raise if `cls` or a base adds fields to a module without `@module`."""
    if cls in _sound:
        return
    for base in cls.__mro__:
        if hasattr(base, "__burngen__") and "__burngen__" not in vars(base):
            check_no_fields(base)
    _sound.add(cls)
    announce(cls)


def check_no_fields(cls: type) -> None:
    """Raise if an undecorated subclass of a module declares a field."""
    for name in declared(cls):
        raise DefinitionError(
            f"{cls.__name__}.{name} is declared without @module, so it would never be visited "
            f"or saved. Put @module above class {cls.__name__}."
        )
