"""The model as Rust holds it: its types, its structs, and what is at each path."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

from burngen.core.param import FROZEN, Param
from burngen.core.state import RunningState
from burngen.export.burn.syntax import Expr, unwrapped
from burngen.tensor.dtypes import DType, is_float

Role: TypeAlias = Literal[
    "weight", "setting", "config", "member", "layer", "struct", "vec", "tuple", "absent", "tie"
]


def tensor_type(dtype: DType, rank: int) -> str:
    """Burn has no rank 0, so a scalar has the shape [1]."""
    kind = "" if is_float(dtype) else ", Bool" if dtype.kind == "b" else ", Int"
    return f"Tensor<{max(rank, 1)}{kind}>"


def dtype_name(dtype: DType) -> str:
    """Its variant in Burn's enums."""
    return "BF16" if dtype.name == "bfloat16" else f"{dtype.kind.upper()}{dtype.itemsize * 8}"


def is_default(dtype: DType) -> bool:
    return dtype.name in ("float32", "int32", "bool")


@dataclass(frozen=True)
class Type:
    """A Rust type. A None among `args` is not known yet, as in the `Option` of an absent child."""

    head: str | Struct
    args: tuple[Type | None, ...] = ()

    def __str__(self) -> str:
        if isinstance(self.head, Struct):
            return self.head.name
        inside = ", ".join(map(str, self.args))
        if not self.args:
            return self.head
        return f"({inside})" if self.head == "()" else f"{self.head}<{inside}>"

    @property
    def is_known(self) -> bool:
        return all(arg is not None and arg.is_known for arg in self.args)

    def structs(self) -> Iterator[Struct]:
        """Every struct that a value of this type contains, inner ones first."""
        inner = self.head.fields.values() if isinstance(self.head, Struct) else self.args
        for one in filter(None, inner):
            yield from one.structs()
        if isinstance(self.head, Struct):
            yield self.head


@dataclass(eq=False)
class Struct:
    """A struct of the crate. `cls` is None for that of a dict or of a long, mixed list."""

    cls: type | None
    fields: dict[str, Type]
    instances: list[Part] = field(default_factory=list)
    name: str = ""

    def column(self, name: str) -> list[Part]:
        """The field `name` of each instance."""
        parts = (part for one in self.instances for part in one.children.values())
        return [part for part in parts if part.name == name]

    @property
    def ties(self) -> list[Part]:
        return [part for part in self.instances[0].children.values() if part.kind == "tie"]

    @cached_property
    def switches(self) -> dict[str, Part]:
        """The options and flags on which a method may branch, by their names in Python."""
        return {
            key: part
            for key, part in self.instances[0].children.items()
            if part.name in self.fields and (part.optional or str(part.type) == "bool")
            if not any(one.is_pooled for one in self.column(part.name))
        }


@dataclass(eq=False)
class Part:
    """What is at one path of the model.

    A `"layer"` is one of `burn::nn`. What is `"absent"` is None, or has no form in Rust. A
    `"tie"` has its home elsewhere. A `"config"` has a child for each of its fields, of which
    those that methods can read are settings and configs. A `"member"` is Rust's alone, and its
    value is the `Expr` that makes it.
    """

    path: str
    value: Any
    parent: Part | None
    name: str
    """The Rust field, or the position."""
    kind: Role = "absent"
    type: Type | None = None
    children: dict[Any, Part] = field(default_factory=dict)
    optional: bool = False
    is_hidden: bool = False
    """Whether it is inside one of Burn's layers, which has no field of the same meaning."""
    is_pooled: bool = False
    """Whether several modules of one class share it under this field, as layers do a table.

    The field is then an `Option`, which only the home fills, so that they have one struct.
    """
    scope: str = ""
    """For such a home, the path above all who share it. Those below take it as an argument."""

    @property
    def struct(self) -> Struct:
        assert self.type is not None
        assert isinstance(self.type.head, Struct)
        return self.type.head

    @property
    def is_held(self) -> bool:
        return self.kind not in ("absent", "tie")

    @property
    def field_type(self) -> Type | None:
        return Type("Option", (self.type,)) if self.optional else self.type

    @property
    def members(self) -> list[Part]:
        """The items of a list up to the last one that Rust holds."""
        children = list(self.children.values())
        while children and not children[-1].is_held:
            children.pop()
        return children

    @property
    def layer(self) -> Part | None:
        """The outermost of Burn's layers that this part is, or is inside."""
        return next((one for one in self.lineage() if one.kind == "layer"), None)

    def name_or(self, other: str) -> str:
        """What to call a variable for it: a position in a list makes no name."""
        return self.name if self.name.isidentifier() else other

    def lineage(self) -> list[Part]:
        """The parts from the root down to this one."""
        return [*(self.parent.lineage() if self.parent else ()), self]

    def reach(self, owner: Part, start: Expr) -> Expr | None:
        """The way here from `owner`, which `start` stands for. None if it does not lead here."""
        lineage = self.lineage()
        if owner not in lineage:
            return None
        for part in lineage[lineage.index(owner) + 1 :]:
            if part.is_pooled and owner.path and not f"{part.scope}.".startswith(f"{owner.path}."):
                return None
            in_vec = part.parent is not None and part.parent.kind == "vec"
            start = start.at(int(part.name)) if in_vec else start.dot(part.name)
            start = unwrapped(start) if part.optional else start
        return start


@dataclass(frozen=True)
class Member:
    """A private field that methods need. Without a `default`, it is an `Option`."""

    type: str
    values: dict[str, Expr]
    """What makes it, by the path of the module."""
    default: Expr | None


def is_frozen(leaf: Any) -> bool:
    if isinstance(leaf, RunningState):
        return leaf.is_frozen
    return not isinstance(leaf, Param) or bool(leaf._off & FROZEN)


def is_builtin(cls: type | None) -> bool:
    return cls is not None and cls.__module__.startswith("burngen.nn.")
