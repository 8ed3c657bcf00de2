"""Facts about module classes that the core needs without the generator."""

from __future__ import annotations

import dataclasses
import re
import sys
import typing
import weakref
from collections.abc import Callable
from typing import Any

from burngen.errors import DefinitionError

OF_THE_CLASS = ("ClassVar", "TypeAlias")
_MARKERS: dict[str, object] = {
    "ClassVar": typing.ClassVar,
    "TypeAlias": typing.TypeAlias,
    "InitVar": dataclasses.InitVar,
    "KW_ONLY": dataclasses.KW_ONLY,
}
_known: weakref.WeakSet[type] = weakref.WeakSet()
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
    """The annotations in the body of `cls` that concern instances, unevaluated if they must be."""
    hints = annotations_of(cls)
    return {name: hint for name, hint in hints.items() if marker(hint) not in OF_THE_CLASS}


def annotations_of(cls: type) -> dict[str, Any]:
    """All annotations in the body of `cls`. One that uses a name without a value is its text."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        try:
            return get_annotations(cls)
        except Exception:  # An annotation can raise whatever its expression does.
            hints = get_annotations(cls, format=Format.FORWARDREF)
            # A ForwardRef holds every global of its file, and a pickled class would too.
            texts = get_annotations(cls, format=Format.STRING)
            return {name: texts[name] if _is_open(one) else one for name, one in hints.items()}
    return dict(vars(cls).get("__annotations__", {}))


def _is_open(hint: Any) -> bool:
    inside = hint if isinstance(hint, list) else typing.get_args(hint)
    return isinstance(hint, typing.ForwardRef) or any(map(_is_open, inside))


def marker(hint: Any) -> str | None:
    """ClassVar, TypeAlias, InitVar or KW_ONLY, if `hint` is one and so declares no field."""
    text = getattr(hint, "__forward_arg__", hint)
    if isinstance(text, str):
        found = re.match(rf"""["'\s]*(?:\w+\.)?({"|".join(_MARKERS)})\b""", text)
        return found[1] if found else None
    form = type(hint) if isinstance(hint, dataclasses.InitVar) else typing.get_origin(hint) or hint
    return next((name for name, known in _MARKERS.items() if form is known), None)


def refuse_subclass(cls: type, base: str) -> None:
    raise DefinitionError(
        f"{cls.__name__} cannot subclass {base}: every method of a module makes plain ones, so its "
        f"class and attributes would be lost. Write a @module class with a {base} as a field."
    )


def check_no_fields(cls: type) -> None:
    """Raise if an undecorated subclass of a module declares a field."""
    for name in declared(cls):
        raise DefinitionError(
            f"{cls.__name__}.{name} is declared without @module, so it would never be visited "
            f"or saved. Put @module above class {cls.__name__}."
        )
