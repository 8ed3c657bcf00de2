"""The generated methods for one field, decided from its value.

This is the one reflective fallback. Generated code calls it for deep containers, unknown types and
bare tensors, and for every field when the visitor or mapper wants paths.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import methodcaller
from typing import Any, TypeVar

from burngen.backend import Device
from burngen.containers import like
from burngen.core import builders
from burngen.core.builders import Builder, Rebuild, identity
from burngen.core.foreign import is_child
from burngen.core.guard import guard
from burngen.core.param import add_devices
from burngen.core.schema import Kind, schema_of, value_of
from burngen.core.tensors import tracked_twin, twin
from burngen.core.trail import Trail
from burngen.core.tree import contents, copy_constant, descend
from burngen.core.validation import check_constant, check_persistent
from burngen.core.visitors import Map, Mapper, ModuleVisitor, Visit, map_walk
from burngen.tensor import Tensor

M = TypeVar("M")
_Change = Callable[[Any], Any]


def _transform(owner: Any, name: str, child: _Change, tensor: _Change) -> Any:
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
    return copy_constant(value)


def visit_field(owner: object, name: str, visitor: ModuleVisitor) -> None:
    _transform(owner, name, methodcaller("visit", visitor), id)


def map_field(owner: object, name: str, mapper: Mapper) -> Any:
    walk = map_walk(mapper)
    return _transform(owner, name, methodcaller("map", walk), lambda tensor: carried(tensor, walk))


def rebuild_field(owner: object, name: str, walk: Rebuild) -> Any:
    return _transform(owner, name, methodcaller("__rebuild__", walk), walk.leaf)


def collect_field(owner: object, name: str, found: list[Device]) -> None:
    child = methodcaller("collect_devices", found)
    _transform(owner, name, child, lambda tensor: add_devices(tensor, found))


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


def carried(tensor: Tensor, walk: Builder) -> Tensor:
    """A bare tensor for the new module: an object of its own, since `inplace` changes objects."""
    new: Tensor = walk._made.setdefault(identity(tensor), tracked_twin(tensor))
    return new


def visit_with_paths(module: object, walk: Visit, names: tuple[str, ...]) -> None:
    """Visit these fields of `module`, each between `enter_module` and `exit_module`."""
    assert walk._trail is not None
    along(walk._trail, module, names, methodcaller("visit", walk), id)


def map_with_paths(module: M, walk: Map) -> M:
    """Map the fields of `module`, each between `enter_module` and `exit_module`."""
    assert walk._trail is not None
    names, child = tuple(schema_of(module).by_name), methodcaller("map", walk)
    fields = along(walk._trail, module, names, child, lambda tensor: carried(tensor, walk))
    return builders.like(module, fields)


def along(
    trail: Trail, module: object, names: tuple[str, ...], child: _Change, tensor: _Change
) -> dict[str, Any]:
    """`_transform` for these fields, telling `trail` of each step that may lead to a parameter."""
    trail.arrive(module)
    guard(module)
    schema, fields = schema_of(module), {}
    struct = f"Struct:{type(module).__name__}"
    for name in names:
        if name in schema.constants or schema.by_name[name].kind is Kind.TENSOR:
            fields[name] = _transform(module, name, child, tensor)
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
