"""Taking lists, tuples, dicts and dataclasses apart, and putting them together again.

`entries` opens what a module's field may nest, and `children` opens dataclasses as well, as
arguments and results need. A caller with containers of its own passes its opener as `inside`.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

Entries: TypeAlias = list[tuple[Any, Any]]
Opener: TypeAlias = Callable[[Any], Entries | None]
"""Gives the keys and items of a container, and None for a leaf."""

_SEQUENCES = (list, tuple)


def join(prefix: str, key: object) -> str:
    """The dotted path of the item `key` in the container at `prefix`."""
    return f"{prefix}.{key}" if prefix else str(key)


def entries(value: object) -> Entries | None:
    """The keys and items of a list, tuple or dict; None for anything else."""
    if isinstance(value, _SEQUENCES):
        return list(enumerate(value))
    return list(value.items()) if isinstance(value, dict) else None


def fields(value: Any) -> Entries | None:
    """The names and values of the fields of a dataclass or a named tuple; None for the rest."""
    if hasattr(type(value), "__dataclass_fields__"):
        names = [field.name for field in dataclasses.fields(value)]
        # A field with `init=False` may never have been set.
        return [(name, getattr(value, name)) for name in names if hasattr(value, name)]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(zip(value._fields, value, strict=True))
    return None


def children(value: object) -> Entries | None:
    """The `fields` of what has any, and else its `entries`."""
    return entries(value) if (found := fields(value)) is None else found


def like(container: Any, items: Iterable[Any], inside: Opener = children) -> Any:
    """A container of the same type and keys as `container`, holding `items`.

    No `__init__` runs, because a subclass's may take other arguments or check the items.
    """
    kind = type(container)
    if kind is list or kind is tuple:
        return kind(items)
    if isinstance(container, tuple):
        return tuple.__new__(kind, items)
    if kind is dict:
        return dict(zip(container, items, strict=True))
    pairs = zip((key for key, _ in inside(container) or ()), items, strict=True)
    if isinstance(container, list | dict) and fields(container) is None:
        new = copy.copy(container)
        for key, item in pairs:
            new[key] = item
        return new
    new = copy.copy(container) if isinstance(container, list | dict) else object.__new__(kind)
    for name, item in (*getattr(container, "__dict__", {}).items(), *pairs):
        object.__setattr__(new, name, item)
    return new


def leaves(value: object, inside: Opener = children) -> Iterator[Any]:
    """Everything in `value` that `inside` does not open, in order."""
    if (found := inside(value)) is None:
        yield value
    else:
        for _, item in found:
            yield from leaves(item, inside)


def mapped(
    value: Any, change: Callable[[str, Any], Any], inside: Opener = children, path: str = ""
) -> Any:
    """`value` with `change(path, leaf)` in place of each leaf. What does not change is shared."""
    if (found := inside(value)) is None:
        return change(path, value)
    items = [mapped(item, change, inside, join(path, key)) for key, item in found]
    if all(new is old for new, (_, old) in zip(items, found, strict=True)):
        return value
    return like(value, items, inside)
