"""Finding and replacing the tensors in arguments and results, however they are nested."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from burngen.core import tree
from burngen.core.schema import is_module, schema_of
from burngen.tensor import Tensor


def fields_of(item: Any) -> dict[str, Any] | None:
    """The fields of a module, a dataclass or a named tuple."""
    if isinstance(item, type):
        return None
    if is_module(item):
        # What a module holds may differ from its attribute: a LoRA layer's `weight` is computed.
        held = item.__children__()
        names = list(schema_of(item).by_name)
        return {name: held[name] if name in held else getattr(item, name, None) for name in names}
    if dataclasses.is_dataclass(item):
        names = [field.name for field in dataclasses.fields(item)]
    elif isinstance(item, tuple) and hasattr(item, "_fields"):
        names = list(item._fields)
    else:
        return None
    return {name: getattr(item, name) for name in names}


def map_tensors(
    item: Any, change: Callable[[str, Tensor], Any], path: str = "", skip: Mapping[int, Any] = {}
) -> Any:
    """A copy of `item` with `change(path, tensor)` in place of each tensor."""
    if isinstance(item, Tensor):
        return change(path, item)
    parts: Mapping[Any, Any] | None = fields_of(item)
    if parts is None and isinstance(item, dict | list | tuple):
        parts = item if isinstance(item, dict) else dict(enumerate(item))
    if parts is None or id(item) in skip:
        return item
    new = {
        key: map_tensors(each, change, tree.join(path, key), skip) for key, each in parts.items()
    }
    if all(new[key] is each for key, each in parts.items()):
        return item
    if isinstance(item, dict | list | tuple):
        return tree.like(item, new.values())
    made = object.__new__(type(item))
    for name, each in {**getattr(item, "__dict__", {}), **new}.items():
        object.__setattr__(made, name, each)
    return made
