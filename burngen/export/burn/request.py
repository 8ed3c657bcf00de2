"""The methods that the user asks for, each with the inputs that it takes."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from burngen.base import Module
from burngen.errors import ArgumentError
from burngen.export.capture import capture, sketch
from burngen.export.dynamic import Dynamic
from burngen.export.examples import FixedSize, method_of
from burngen.export.graph import Graph


@dataclass(frozen=True)
class Request:
    inputs: Any
    dynamic: Dynamic | None = None
    method: str | Sequence[str] = "forward"

    def graphs(self, model: Module) -> list[Graph]:
        return [capture(model, **one, traces=True) for one in self._each(model)]

    def sketches(self, model: Module, sizes: Mapping[FixedSize, int]) -> list[Graph]:
        return [sketch(model, sizes=sizes, **one) for one in self._each(model)]

    def giving(self, name: str, value: Any) -> Request:
        return replace(self, inputs={**self.inputs, name: value})

    def _each(self, model: Module) -> list[dict[str, Any]]:
        """The arguments of a capture for each method."""
        if isinstance(self.method, str):
            return [vars(self)]
        is_names = isinstance(self.method, Sequence) and all(type(x) is str for x in self.method)
        if not is_names or not self.method:
            raise ArgumentError(f"method must be a name or a list of names, got {self.method!r}.")
        methods = {
            name: inspect.signature(method_of(model, name)).parameters for name in self.method
        }
        if not isinstance(self.inputs, Mapping):
            first = {name: list(known)[:1] for name, known in methods.items()}
            shares = {name: dict.fromkeys(names, self.inputs) for name, names in first.items()}
        else:
            shares = {name: _taken(self.inputs, known) for name, known in methods.items()}
        taken = {name for share in shares.values() for name in share}
        keys = [*(self.inputs if isinstance(self.inputs, Mapping) else ()), *(self.dynamic or ())]
        if stray := [key for key in keys if _parameter(key) not in taken]:
            raise ArgumentError(
                f"None of {list(methods)} takes {stray[0]!r}. They take {sorted(taken)}."
            )
        return [
            {"inputs": share, "dynamic": self._dynamic(share), "method": name}
            for name, share in shares.items()
        ]

    def _dynamic(self, inputs: Mapping[str, Any]) -> Dynamic | None:
        if not isinstance(self.dynamic, Mapping):
            return self.dynamic
        return {key: axes for key, axes in self.dynamic.items() if _parameter(key) in inputs}


def _taken(inputs: Mapping[str, Any], known: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    takes_all = any(one.kind is one.VAR_KEYWORD for one in known.values())
    return {name: value for name, value in inputs.items() if takes_all or name in known}


def _parameter(key: object) -> str:
    return str(key).partition(".")[0]
