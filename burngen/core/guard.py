"""The check with which every traversal of a module starts.

Assignment checks a field, but `vars(module)[name] = ...`, `append` and `cached_property` go around
it. For most modules, one comparison shows that nothing was added that way.
"""

from __future__ import annotations

from typing import Any

from burngen.core.assignment import assign
from burngen.core.foreign import ATOMS, is_child
from burngen.core.undeclared import check_undeclared
from burngen.core.validation import check_constant, check_field, fits
from burngen.core.visitors import Map, Mapper, ModuleVisitor, Visit


def guard(module: Any) -> None:
    """Raise if the module holds parameters where its generated code would not find them."""
    if len(module.__dict__) != module.__burngen__.plain_size:
        look_closer(module)


def visit_walk(module: Any, visitor: ModuleVisitor) -> Visit:
    """Guard `module`, and give the walk that is under way, or a new one for the user's visitor."""
    if len(module.__dict__) != module.__burngen__.plain_size:
        look_closer(module)
    return visitor if type(visitor) is Visit else Visit(visitor)


def map_walk(module: Any, mapper: Mapper) -> Map:
    """Guard `module`, and give the walk that is under way, or a new one for the user's mapper."""
    if len(module.__dict__) != module.__burngen__.plain_size:
        look_closer(module)
    return mapper if type(mapper) is Map else Map(mapper)


def look_closer(module: Any) -> None:
    """The rest of the guard, for a module whose number of attributes does not settle it."""
    schema = module.__burngen__
    if not module.__dict__.keys() <= schema.attributes:
        check_undeclared(module)
    for name in schema.constants:
        if type(value := getattr(module, name, None)) not in ATOMS:
            check_constant(f"{schema.name}.{name}", value)
    for name in schema.lists:
        items = getattr(module, name)
        one_of_each_class = dict(zip(map(type, items), items, strict=True)).values()
        if not all(map(is_child, one_of_each_class)):
            check_field(module, schema.by_name[name], items)
    setter: object = type(module).__setattr__
    if setter is not assign:  # Such as a frozen dataclass's, which checks nothing.
        for field in schema.fields:
            if not fits(value := getattr(module, field.name), field):
                check_field(module, field, value)
