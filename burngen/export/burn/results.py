"""The containers in which tensors go into a method and come out of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from burngen import nn
from burngen.export.burn import names
from burngen.export.burn.body import type_of
from burngen.export.burn.syntax import Expr, call, items, struct
from burngen.export.graph import Struct, Value, parts_of, values_in


def entries(tree: Any) -> list[tuple[Any, Any]]:
    """The parts of a container that hold values."""
    return [(key, part) for key, part in parts_of(tree) or () if any(values_in(part))]


def parameters(args: Any, name: str = "") -> dict[Value, str]:
    """Each tensor among a call's arguments, once, with a name such as `state_cell`."""
    if isinstance(args, Value):
        return {args: name}
    found: dict[Value, str] = {}
    for key, part in entries(args):
        inner = parameters(part, f"{name}_{key}" if name else str(key))
        found |= {value: label for value, label in inner.items() if value not in found}
    return found


@dataclass
class Results:
    """Packs what methods return. Any container is a tuple, or its one tensor.

    For the exported method itself, a dict, dataclass or named tuple is a struct.
    """

    root: str
    taken: set[str]
    structs: dict[tuple[str, tuple[tuple[str, str], ...]], str] = field(default_factory=dict)
    """The name of each, by the name that it asked for and its fields with their types."""

    def pack(
        self, result: Any, tensor: Callable[[Value], Expr], *, named: bool
    ) -> tuple[Expr, str]:
        """The expression for `result`, and its type."""
        if isinstance(result, Value):
            return tensor(result), type_of(result)
        packed = [self.pack(part, tensor, named=named) for _, part in entries(result)]
        values, types = [value for value, _ in packed], [kind for _, kind in packed]
        if not (named and isinstance(result, Struct | Mapping)):
            return packed[0] if len(packed) == 1 else (items("(", values), f"({', '.join(types)})")
        if isinstance(result, Struct) and result.kind is nn.LstmState and _is_burns(result):
            kind = "burn::nn::LstmState"
            return call(f"{kind}::new", *values), types[0].replace("Tensor", kind)
        wanted = result.kind.__name__ if isinstance(result, Struct) else f"{self.root}Output"
        key = wanted, tuple(zip(_fields(result), types, strict=True))
        if key not in self.structs:
            self.structs[key] = names.unused(names.camel(wanted) or "Output", self.taken, "")
            self.taken.add(self.structs[key])
        return struct(
            self.structs[key], dict(zip(_fields(result), values, strict=True))
        ), self.structs[key]


def _is_burns(state: Struct) -> bool:
    cell, hidden = state.fields.values()
    return bool(cell.shape == hidden.shape and "," not in type_of(cell) + type_of(hidden))


def _fields(result: Any) -> list[str]:
    found: list[str] = []
    for key, _ in entries(result):
        found.append(names.unused(names.snake(str(key)), found))
    return found


def accessors(result: Any, start: Expr) -> list[Expr]:
    """The way to each tensor of the exported method's result, which `start` holds."""
    if isinstance(result, Value):
        return [start]
    parts = [part for _, part in entries(result)]
    if isinstance(result, Struct | Mapping):
        places = [start.dot(name) for name in _fields(result)]
    else:
        places = [start.dot(str(at)) for at in range(len(parts))] if len(parts) > 1 else [start]
    return [way for pair in zip(parts, places, strict=True) for way in accessors(*pair)]
