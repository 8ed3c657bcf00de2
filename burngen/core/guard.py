"""The guard, which finds parameters that were put where a module's methods do not look.

Assignment checks a field, but `vars(module)[name] = ...`, `append` and `cached_property` go around
it. So the guard runs wherever such a parameter would be lost: in records, files, flattening,
surgery and `from_grads`. `map` and `load_record` run it only if they would drop an attribute.
"""

from __future__ import annotations

from typing import Any

from burngen.core.assignment import assign
from burngen.core.foreign import ATOMS, is_child
from burngen.core.undeclared import check_undeclared
from burngen.core.validation import check_constant, check_field, fits


def guard(module: Any) -> None:
    """Raise if the module holds parameters where its generated code would not find them."""
    schema, attributes = module.__burngen__, module.__dict__
    if len(attributes) != schema.plain_size and not schema.attributes.issuperset(attributes):
        check_undeclared(module)
    if schema.has_only_children:
        return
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
