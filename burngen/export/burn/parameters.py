"""One signature for all the calls of a method whose tensors have the same ranks.

What some calls leave out is an `Option`, a number is a parameter, and so is a bool that varies.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from burngen.backend.formulas import formula_of
from burngen.export.burn import passing, source
from burngen.export.burn.arithmetic import NUMBERS, type_for
from burngen.export.burn.branches import Run
from burngen.export.burn.parts import Struct
from burngen.export.burn.syntax import Expr
from burngen.export.graph import Call, parts_of
from burngen.export.graph import Struct as Record

Key: TypeAlias = tuple[type | None, str, str]
"""A parameter, by class, method and name."""


def arguments(args: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A call's arguments, with those in a dict, a dataclass or a tuple of numbers spread out."""
    found: dict[str, Any] = {}
    for key, tree in args.items():
        name = f"{prefix}{key}".removeprefix("kwargs_")
        is_numbers = type(tree) is tuple and all(map(_is_number, tree))
        is_spread = isinstance(tree, Record | dict) or is_numbers
        parts = arguments(dict(parts_of(tree) or ()), f"{name}_") if is_spread else {name: tree}
        for label, part in parts.items():
            found[label if label not in found else f"{label}_{len(found)}"] = part
    return found


def _is_number(item: Any) -> bool:
    return formula_of(item) is not None or (type(item) in (int, float))


def _type(tree: Any) -> str | None:
    """None for None, and `""` for what has no form in Rust."""
    if passing.holds(tree):
        return passing.parameter_type(tree)
    if formula := formula_of(tree):  # The caller's arithmetic decides whether it may be negative.
        return type_for(formula.operands[0] if formula.op == "argument" else tree)
    return "bool" if type(tree) is bool else None if passing.is_absent(tree) else ""


@dataclass(eq=False)
class Method:
    """A method of a struct. Calls that no one body can serve get a method each."""

    name: str
    signature: Signature
    params: list[Expr]
    runs: list[Run]
    body: tuple[Expr, ...]
    paths: list[str]
    """Those of the modules that run it."""
    is_exported: bool = False
    is_partial: bool = False
    """Whether it may serve only the options, flags, numbers and lists that its callers pass."""


@dataclass(eq=False)
class Signature:
    struct: Struct
    original: str
    """The method's name in Python."""
    result: str
    dropped: Container[Key]
    """The numbers and bools that are no parameters."""
    calls: list[dict[str, Any]] = field(default_factory=list)
    types: dict[str, set[str | None]] = field(default_factory=dict)
    hints: dict[object, str] = field(default_factory=dict)
    """What its first run called the sizes of its parameters."""
    mentioned: set[str] = field(default_factory=set)
    """The attributes that its source names."""

    def takes(self, given: Mapping[str, Any]) -> bool:
        """Whether each argument has the type that the other calls give it, if any."""
        for name, tree in given.items():
            types = (self.types.get(name, set()) | {_type(tree)}) - {None}
            if len(types) > 1 and not types <= {*NUMBERS, ""}:
                return False
        return True

    def add(self, given: dict[str, Any]) -> None:
        for name in {**self.types, **given}:
            earlier = self.types.setdefault(name, {None} if self.calls else set())
            earlier.add(_type(given.get(name)))
        self.calls.append(given)

    @cached_property
    def params(self) -> dict[str, str]:
        """The type of each parameter, once all the calls are added."""
        found = {}
        for name, types in self.types.items():
            kind = max(
                types - {None}, key=lambda one: one in NUMBERS and NUMBERS.index(one), default=""
            )
            is_constant = kind == "bool" and {one.get(name) for one in self.calls} != {True, False}
            is_dropped = kind in (*NUMBERS, "bool") and self.key(name) in self.dropped
            if kind and "" not in types and not is_constant and not is_dropped:
                found[name] = f"Option<{kind}>" if None in types else kind
        return found

    def is_tied_to_calls(self) -> bool:
        """Whether it takes a list or a fixed number, on which its code may depend out of sight."""
        return any(
            "[" in kind or any(isinstance(one.get(name), int | float) for one in self.calls)
            for name, kind in self.params.items()
            if "bool" not in kind
        )

    def key(self, name: str) -> Key:
        return self.struct.cls, self.original, name


def signatures(
    calls: Iterable[tuple[Call, Struct, str]], dropped: Container[Key]
) -> dict[Call, Signature]:
    """The signature of each call, given its struct and the type of its result."""
    known: dict[tuple[Struct, str, str], list[Signature]] = {}
    found = {}
    for call, struct, result in calls:
        given = arguments(call.received)
        others = known.setdefault((struct, call.method, result), [])
        if (signature := next((one for one in others if one.takes(given)), None)) is None:
            others.append(signature := Signature(struct, call.method, result, dropped))
        signature.add(given)
        signature.mentioned |= source.mentions(call)
        found[call] = signature
    return found
