"""A method's statements while they are written: one variable for each value, each set once."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NoReturn

from burngen.backend.sizes import Size
from burngen.core.state import RunningState
from burngen.export.burn import comments, source
from burngen.export.burn.members import Members
from burngen.export.burn.parts import Part, dtype_name, is_default, tensor_type
from burngen.export.burn.syntax import NONE, SELF, Expr, Note, atom, call, items, let, prefix, var
from burngen.export.graph import CodePlace, Constant, Value, Weight, refusal
from burngen.tensor.dtypes import is_float


class NeedsStruct(Exception):
    """The layer around `part` is used in a way that Burn's own does not allow."""

    def __init__(self, part: Part) -> None:
        self.path = (part.layer or part).path


def type_of(value: Value) -> str:
    return tensor_type(value.dtype, value.ndim)


def ranked(expr: Expr, name: str, rank: int, *args: Any) -> Expr:
    """A method that changes the rank, which Rust must be told."""
    return expr.method(f"{name}::<{max(rank, 1)}>", *args)


class Scope:
    """What a method of `owner` cannot reach by itself becomes one of its `extras`.

    The caller passes those: a tied weight, a shared module, a size, or the device.
    """

    def __init__(
        self,
        parts: Mapping[str, Part],
        owner: Part,
        members: Members,
        unbounded: set[Value],
        outer: tuple[CodePlace, ...],
        *,
        may_leak: bool,
    ) -> None:
        self.parts, self.owner, self.members, self.outer = parts, owner, members, outer
        self.unbounded, self.may_leak = unbounded, may_leak
        self.params: list[Expr] = []
        self.extras: dict[Value | Part | Size | None, Expr] = {}
        self.values: dict[Any, Expr] = {}
        """What holds each value and each cache, and each container by its `passing.key`."""
        self.uncut: dict[Value, Value] = {}
        """For a bias that was cut to the filled slots of a cache, the whole."""
        self.wanted: dict[Value, str] = {}
        """The results that must have a variable, and what to call it."""
        self.lengths: dict[Expr, int] = {}
        """The length of each list among those."""
        self.opening: list[Expr] = []
        self.steps: list[Expr] = []
        self.hints: dict[str, str] = {}
        self.named: set[str] = set()
        """The variables that the user gave a name."""
        self.places: tuple[CodePlace, ...] = ()
        self.loops: tuple[source.Loop, ...] = ()
        self.operation = ""
        """The operation that the user called, whose body may be what is being lowered."""
        self.natural: set[Value] = set()
        """Integer tensors that hold no negative number."""
        self.instruction = 0
        """Counts the instructions of the source so far."""
        self._notes: tuple[Note, ...] = ()
        self._unwritten: tuple[Note, ...] = ()
        self._fetched: dict[Expr, Expr] = {}

    def refuse(self, message: str) -> NoReturn:
        raise refusal(message, self.outer + self.places)

    def variable(self, type: str, hint: str) -> Expr:
        name = f"%{len(self.hints)}"
        self.hints[name] = hint
        return var(name, type)

    def enter(self, places: tuple[CodePlace, ...]) -> None:
        """Go on to the next instruction. Comments wait for a statement to stand above."""
        self.places, self._notes = places, comments.around(places)
        self._unwritten += self._notes
        self.instruction += 1

    def bind(self, pattern: Expr, value: Expr) -> None:
        origin = tuple(place.offset for place in self.places)
        notes, self._unwritten = tuple(dict.fromkeys(self._unwritten + self._notes)), ()
        step = let(pattern, value, self.loops)
        self.steps.append(dataclasses.replace(step, origin=origin, notes=notes))

    def kept(self, expr: Expr, type: str, hint: str) -> Expr:
        """`expr` in a variable, to be used more than once."""
        if expr.kind == "var":
            return expr
        self.bind(name := self.variable(type, hint), expr.typed(type, hint))
        return name

    def name(self, key: Any, name: str) -> None:
        """Give the variable of a value a name and a line of its own, unless it has those."""
        variable = self.values.get(key)
        if variable and variable.kind == "var" and variable not in self.params:
            self.name_variable(variable, name)

    def name_variable(self, variable: Expr, name: str) -> None:
        if name and variable.text not in self.named:
            self.hints[variable.text] = name
            self.named.add(variable.text)

    def hint(self, value: Value) -> str:
        return self.hints.get(self.tensor(value).text, "")

    def extra(self, key: Value | Part | Size | None, type: str, hint: str) -> Expr:
        if key not in self.extras:
            self.extras[key] = self.variable(type, hint)
        return self.extras[key]

    def once(self, expr: Expr, type: str, hint: str) -> Expr:
        """A variable that gets `expr` as the method starts."""
        if expr not in self._fetched:
            self._fetched[expr] = self.variable(type, hint)
            self.opening.append(let(self._fetched[expr], expr))
        return self._fetched[expr]

    # Modules and tensors

    def reach(self, part: Part) -> Expr | None:
        if any(one.is_hidden for one in part.lineage()):
            raise NeedsStruct(part)
        return part.reach(self.owner, SELF)

    def part(self, part: Part) -> Expr:
        return self.reach(part) or self.extra(part, f"&{part.type}", part.name_or("shared"))

    def attention_dropout(self) -> Part | None:
        """In a local MultiHeadAttention, the layer that drops some weights while it trains."""
        dropout = self.owner.children.get("dropout")
        is_own = self.operation in ("attend_heads", "attention") and not self.places
        return dropout if is_own and dropout is not None and dropout.kind == "layer" else None

    def tensor(self, value: Value) -> Expr:
        if value in self.values:
            return self.values[value]
        if 0 in value.shape:
            self.refuse("This tensor has no elements, and Burn has no such tensors. Leave it out.")
        if isinstance(value, Constant):
            held = self.members.constant(self.owner, value)
            return held.method("clone").typed(type_of(value), held.text)
        if not isinstance(value, Weight):
            return self.extra(value, type_of(value), "outer")
        home = self._home(value)
        if home is None:  # In a capture without the optional child that holds a tied weight.
            self.refuse(f"{value.paths[0]} has no field in Rust.")
        hint = home.name_or("weight")
        if (place := self.reach(home)) is None:
            return self.extra(value, type_of(value), hint)
        is_state = isinstance(home.value, RunningState) and is_float(value.dtype)
        return place.method("value" if is_state else "val").typed(type_of(value), hint)

    def _home(self, weight: Weight) -> Part | None:
        parts = map(self.parts.get, weight.paths)
        return next((part for part in parts if part is not None and part.kind == "weight"), None)

    def has(self, weight: Weight) -> bool:
        """Whether the method can read `weight` by itself."""
        home = self._home(weight)
        is_open = home is not None and not any(one.is_hidden for one in home.lineage())
        return bool(is_open and home and home.reach(self.owner, SELF))

    def optional(self, value: Value | None) -> Expr:
        """An `Option` of a tensor, such as a bias."""
        if value is None:
            return NONE
        tensor = self.tensor(value)
        if isinstance(value, Weight) and tensor.parts and tensor.parts[0].kind == "unwrap":
            read = prefix("|param| ", atom("param").method(tensor.text))
            return tensor.parts[0].parts[0].method("as_ref").method("map", read)
        return call("Some", tensor)

    def aligned(self, value: Value, rank: int, *, leads: bool = False) -> Expr:
        """`value` with leading axes up to `rank`. Rust infers it unless the tensor `leads`."""
        tensor = self.tensor(value)
        if max(value.ndim, 1) == max(rank, 1):
            return tensor
        tensor = ranked(tensor, "unsqueeze", rank) if leads else tensor.method("unsqueeze")
        return tensor.typed(tensor_type(value.dtype, rank), tensor.parts[0].hint)

    def device(self) -> Expr:
        tensor = next((one for one in self.params if one.is_tensor), None)
        if tensor is None:
            return self.extra(None, "&Device", "device")
        return prefix("&", self.once(tensor.method("device"), "Device", "device"))

    def create(self, value: Value, function: str, *args: Any) -> Expr:
        """A call of one of the functions that make a tensor, for the dtype of `value`."""
        options = self.device()
        if not is_default(value.dtype):
            options = items("(", [options, atom(f"burn::tensor::DType::{dtype_name(value.dtype)}")])
        return call(f"{type_of(value).replace('<', '::<')}::{function}", *args, options)
