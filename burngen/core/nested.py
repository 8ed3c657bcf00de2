"""The generated methods for one field, decided from its value.

This is the one reflective fallback. Generated code calls it for deep containers, unknown types and
bare tensors, and for every field when the visitor or mapper wants paths.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller
from typing import Any

from burngen.backend import Device
from burngen.containers import entries, like
from burngen.core.foreign import ATOMS, is_child
from burngen.core.guard import guard
from burngen.core.schema import Kind, is_module, schema_of, value_of
from burngen.core.tensors import add_devices, devices_of, tracked_twin, twin
from burngen.core.trail import Trail
from burngen.core.validation import check_constant, check_container, check_foreign, check_persistent
from burngen.core.visitors import Map, Mapper, ModuleVisitor
from burngen.tensor import Tensor

_Change = Callable[[Any], Any]


def _copied(value: Any) -> Any:
    """`value` with containers of its own, so that no two modules share a list or a dict."""
    if type(value) in ATOMS:
        return value
    if (found := entries(value)) is not None:
        return like(value, [_copied(item) for _, item in found])
    return set(value) if type(value) is set else value


def contents(place: str, value: Any) -> list[tuple[Any, Any]] | None:
    """The keys and items of a container, or None for anything else that is no module or tensor.

    Raises:
        FieldError: `value` hides a module or tensor. `place` names it.
    """
    if (found := entries(value)) is None:
        check_foreign(place, value)
    elif type(value) is not list:
        check_container(place, value)
    return found


def descend(place: str, value: Any, child: _Change, tensor: _Change) -> Any:
    """`value` with `child` applied to each module, Param and state, and `tensor` to the rest."""
    if type(value) is list:  # Lists of layers are common, so this saves a call for each item.
        return [child(x) if is_module(x) else descend(place, x, child, tensor) for x in value]
    if is_child(value):
        return child(value)
    if isinstance(value, Tensor):
        return tensor(value)
    if (found := contents(place, value)) is None:
        return value
    return like(value, [descend(place, item, child, tensor) for _, item in found])


def transform(owner: Any, name: str, child: _Change, tensor: _Change) -> Any:
    """The field with `child` applied to each module, Param and state, and `tensor` to the rest."""
    value, schema = value_of(owner, name), owner.__burngen__
    if name in schema.constants:
        return constant_field(owner, name)
    if is_child(value):  # An activation usually is, so this saves spelling its place.
        return child(value)
    return descend(f"{schema.name}.{name}", value, child, tensor)


def constant_field(owner: Any, name: str) -> Any:
    """A constant for a new module. It is checked, since `append` may have given it a parameter."""
    value = value_of(owner, name)
    check_constant(f"{owner.__burngen__.name}.{name}", value)
    return _copied(value)


def visit_field(owner: object, name: str, visitor: ModuleVisitor) -> None:
    transform(owner, name, methodcaller("visit", visitor), id)


def map_field(owner: object, name: str, mapper: Mapper) -> Any:
    walk = Map.of(mapper)
    return transform(owner, name, methodcaller("map", walk), partial(carried, walk._made))


def collect_field(owner: object, name: str, found: list[Device]) -> None:
    child = methodcaller("collect_devices", found)
    transform(owner, name, child, lambda tensor: add_devices(devices_of(tensor), found))


def record_field(owner: object, name: str) -> Any:
    field, value = schema_of(owner).by_name[name], value_of(owner, name)
    if field.kind.is_constant:
        return None
    place = f"{type(owner).__name__}.{name}"
    record = _recorded(place, value, field.options.persistent)
    if field.options.persistent:
        check_persistent(place, value)
    return record


def _recorded(place: str, value: Any, persistent: bool) -> Any:
    if is_child(value):
        return value.into_record()
    if isinstance(value, Tensor):
        return twin(value) if persistent else None
    if (found := contents(place, value)) is None:
        return None
    items = [_recorded(place, item, persistent) for _, item in found]
    only_constants = all(x is None for x in items) and any(x is not None for _, x in found)
    return None if only_constants else like(value, items)


def carried(made: dict[Any, Tensor], tensor: Tensor) -> Tensor:
    """A bare tensor for the new module: an object of its own, since `inplace` changes objects."""
    return made.setdefault(tensor, tracked_twin(tensor))


def along(
    trail: Trail, module: object, names: Iterable[str], child: _Change, tensor: _Change
) -> dict[str, Any]:
    """`transform` for these fields, telling `trail` of each step that may lead to a parameter."""
    trail.arrive(module)
    guard(module)
    schema, fields = schema_of(module), {}
    struct = f"Struct:{type(module).__name__}"
    for name in names:
        if name in schema.constants or schema.by_name[name].kind is Kind.TENSOR:
            fields[name] = transform(module, name, child, tensor)
        else:
            step = (trail, f"{schema.name}.{name}", child, tensor)
            fields[name] = _entered(name, struct, value_of(module, name), *step)
    return fields


def _entered(
    name: str, holder: str, value: Any, trail: Trail, place: str, child: _Change, tensor: _Change
) -> Any:
    trail.enter(name, holder, value)
    if isinstance(value, list | tuple | dict):
        kind = "Vec" if isinstance(value, list) else "Dict" if isinstance(value, dict) else "Tuple"
        inner, step = contents(place, value) or (), (trail, place, child, tensor)
        new = like(value, [_entered(str(key), kind, item, *step) for key, item in inner])
    else:
        new = descend(place, value, child, tensor)
    trail.exit(name, holder)
    return new
