"""What an exported method returns. There a dict, a dataclass or a named tuple is a struct."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from burngen import nn
from burngen.export.burn import names
from burngen.export.burn.body import Body
from burngen.export.burn.passing import entries, is_vector, members, owned, rust_type
from burngen.export.burn.scope import type_of
from burngen.export.burn.syntax import Expr, call, items, struct
from burngen.export.graph import Struct, Value


@dataclass
class Results:
    root: str
    taken: set[str]
    structs: dict[tuple[str, tuple[tuple[str, str], ...]], str] = field(default_factory=dict)
    """The name of each, by the name that it asked for and its fields with their types."""

    def type(self, result: Any) -> str:
        if not _has_names(result):
            return rust_type(result)
        types = list(map(self.type, members(result)))
        if self._is_vector(result):
            return f"Vec<{types[0]}>"
        if not isinstance(result, Struct | Mapping):
            return types[0] if len(types) == 1 else f"({', '.join(types)})"
        if isinstance(result, Struct) and result.kind is nn.LstmState and _is_burns(result):
            return types[0].replace("Tensor", "burn::nn::LstmState")
        wanted = result.kind.__name__ if isinstance(result, Struct) else f"{self.root}Output"
        found = wanted, tuple(zip(_fields(result), types, strict=True))
        if found not in self.structs:
            self.structs[found] = names.unused(names.camel(wanted) or "Output", self.taken, "")
            self.taken.add(self.structs[found])
        return self.structs[found]

    def pack(self, body: Body, result: Any) -> Expr:
        if not _has_names(result):
            return owned(body, result)
        values, kind = [self.pack(body, part) for part in members(result)], self.type(result)
        if kind.startswith("burn::nn::LstmState") and isinstance(result, Struct):
            return call("burn::nn::LstmState::new", *values)
        if isinstance(result, Struct | Mapping):
            return struct(kind, dict(zip(_fields(result), values, strict=True)))
        if self._is_vector(result):
            return items("vec![", values)
        return values[0] if len(values) == 1 else items("(", values)

    def _is_vector(self, result: Any) -> bool:
        return is_vector(result) and len(set(map(self.type, result))) == 1

    def places(self, result: Any, start: Expr) -> list[Expr]:
        """The way to each tensor of a result that `start` holds."""
        if isinstance(result, Value):
            return [start]
        count = len(parts := members(result))
        if isinstance(result, Struct | Mapping):
            ways = [start.dot(name) for name in _fields(result)]
        elif self._is_vector(result):
            ways = [start.at(at) for at in range(count)]
        else:
            ways = [start.dot(str(at)) for at in range(count)] if count > 1 else [start]
        return [way for pair in zip(parts, ways, strict=True) for way in self.places(*pair)]


def _has_names(result: Any) -> bool:
    return isinstance(result, Struct | Mapping) or any(map(_has_names, members(result)))


def _is_burns(state: Struct) -> bool:
    cell, hidden = state.fields.values()
    return bool(cell.shape == hidden.shape and "," not in type_of(cell) + type_of(hidden))


def _fields(result: Any) -> list[str]:
    found: list[str] = []
    for key, _ in entries(result):
        found.append(names.unused(names.snake(str(key)), found))
    return found
