"""Finding and replacing the tensors in arguments and results, however they are nested."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from burngen import containers
from burngen.core.schema import is_module, schema_of
from burngen.core.tree import holders
from burngen.tensor import Tensor


def fields_of(item: Any) -> dict[str, Any] | None:
    """The fields of a module, a dataclass or a named tuple."""
    if isinstance(item, type) or not is_module(item):
        return None if (found := containers.fields(item)) is None else dict(found)
    # What a module holds may differ from its attribute: a LoRA layer's `weight` is computed.
    held, names = holders(item), schema_of(item).by_name
    return {name: held[name] if name in held else getattr(item, name, None) for name in names}


def outside_modules(item: Any) -> containers.Entries | None:
    """Opens any container but a module, since an array in a module is one of its constants."""
    return None if is_module(item) else containers.children(item)


def map_tensors(
    item: Any, change: Callable[[str, Tensor], Any], path: str = "", skip: Mapping[int, Any] = {}
) -> Any:
    """A copy of `item` with `change(path, tensor)` in place of each tensor."""

    def inside(one: Any) -> containers.Entries | None:
        return None if id(one) in skip else containers.entries(fields_of(one) or one)

    return containers.mapped(
        item, lambda at, leaf: change(at, leaf) if isinstance(leaf, Tensor) else leaf, inside, path
    )
