"""The five methods for one field, decided from its value.

Generated code calls these for deep containers, unknown types and bare tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from burngen.backend import Device
from burngen.core.foreign import is_holder
from burngen.core.held import alias, twin
from burngen.core.param import add_devices
from burngen.core.schema import schema_of
from burngen.core.tree import copy_constant, like
from burngen.core.validation import (
    check_constant,
    check_container,
    check_foreign,
    check_persistent,
    checked,
    entries,
    is_child,
)
from burngen.core.visitors import Builder, Map, Visit
from burngen.tensor import Tensor


def _transform(owner: object, name: str, change: Callable[[Any], Any]) -> Any:
    """The field with `change` applied to each module, Param, state and tensor in it."""
    value = getattr(owner, name)
    schema = schema_of(owner)
    place = f"{schema.name}.{name}"
    if schema.by_name[name].kind.is_constant:
        check_constant(place, value)
        return copy_constant(value)
    with checked(owner):
        return _descend(place, value, change)


def _descend(place: str, value: Any, change: Callable[[Any], Any]) -> Any:
    if is_holder(value):
        return change(value)
    if (found := entries(value)) is None:
        check_foreign(place, value)
        return value
    check_container(place, value)
    return like(value, [_descend(place, item, change) for _, item in found])


def visit_field(owner: object, name: str, walk: Visit) -> None:
    _transform(owner, name, lambda item: item.visit(walk) if is_child(item) else None)


def map_field(owner: object, name: str, walk: Map) -> Any:
    return _transform(
        owner, name, lambda item: item.map(walk) if is_child(item) else carried(item, walk)
    )


def carried(tensor: Tensor, walk: Builder) -> Tensor:
    """A bare tensor for the new module: an object of its own, since `inplace` changes objects."""
    if id(tensor) not in walk._made:
        walk._made[id(tensor)] = alias(tensor)
    return walk._made[id(tensor)]  # type: ignore[no-any-return]


def collect_field(owner: object, name: str, found: list[Device]) -> None:
    _transform(
        owner,
        name,
        lambda item: item.collect_devices(found) if is_child(item) else add_devices(item, found),
    )


def record_field(owner: object, name: str) -> Any:
    persistent = schema_of(owner).by_name[name].options.persistent

    def entry(item: Any) -> _Entry:
        if is_child(item):
            return _Entry(item.into_record())
        return _Entry(twin(item) if persistent else None)

    marked = _transform(owner, name, entry)
    if persistent:
        check_persistent(f"{type(owner).__name__}.{name}", getattr(owner, name))
    return None if schema_of(owner).by_name[name].kind.is_constant else _unmarked(marked)


class _Entry:
    """Tells a record from the constants around it."""

    def __init__(self, record: Any) -> None:
        self.record = record


def _unmarked(value: Any) -> Any:
    if isinstance(value, _Entry):
        return value.record
    if (found := entries(value)) is None:
        return None
    items = [_unmarked(item) for _, item in found]
    only_constants = all(x is None for x in items) and any(x is not None for _, x in found)
    return None if only_constants else like(value, items)
