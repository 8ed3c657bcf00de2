"""Classes that the first release's `burngen gen` wrote, which are known by their `__flatten__`.

They lack `__children__` and `__rebuild__`, and their methods neither guard nor report paths.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from burngen.base import Module
from burngen.core import nested
from burngen.core.classes import ENGINE, declared
from burngen.core.guard import guard, map_walk, visit_walk
from burngen.core.schema import Kind, Schema, schema_of
from burngen.derive.ahead import is_generated_record, kind_of


def drop_if_outgrown(cls: type) -> None:
    """Remove the generated members if `cls` extends a layer that has since gained a setting.

    They would leave that setting out, or miss that a parameter has become optional. The class is
    then generated afresh, as its original is.
    """
    names = list(vars(cls))
    layers = [base for base in cls.__mro__[1:] if base.__module__.startswith("burngen.nn.")]
    if "Record" not in names or not layers or not is_generated_record(vars(cls)["Record"]):
        return
    known = {name: kind_of(hint) for name, hint in declared(vars(cls)["Record"]).items()}
    if any(
        field.name not in known or (known[field.name], field.kind) == (Kind.CHILD, Kind.OPTIONAL)
        for field in schema_of(layers[0]).fields
    ):
        for name in names[names.index("Record") : names.index("__flatten__") + 1]:
            delattr(cls, name)


def bring_up_to_date(cls: type, schema: Schema) -> None:
    """Give `cls` what is generated today, by reflection."""
    # On the class itself, because a base's generated members would leave out this one's fields.
    for name in (*ENGINE, "__flatten__"):
        setattr(cls, name, vars(Module)[name])
    old = dict(vars(cls))

    def visit(self: Any, visitor: Any) -> None:
        if (walk := visit_walk(self, visitor)).wants_paths:
            return nested.visit_with_paths(self, walk, *schema.holders)
        old["visit"](self, walk)

    def map(self: Any, mapper: Any) -> Any:
        walk = map_walk(self, mapper)
        return nested.map_with_paths(self, walk) if walk.wants_paths else old["map"](self, walk)

    for name, helper, new in (("visit", "visiting", visit), ("map", "mapping", map)):
        code = getattr(old.get(name), "__code__", None)
        if code and {"_bg", helper} <= set(code.co_names):  # Or else the user wrote it.
            setattr(cls, name, functools.wraps(old[name])(new))
    for name in old.keys() & {"collect_devices", "into_record"}:
        setattr(cls, name, _guarded(old[name]))


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def guarded(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        guard(self)
        return method(self, *args, **kwargs)

    return guarded
