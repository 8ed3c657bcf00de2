"""A method's statements while they are written: one variable for each value, each set once."""

from __future__ import annotations

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from burngen.backend.sizes import Apply, Dim, Size, at_least
from burngen.core.state import RunningState
from burngen.export.burn import source
from burngen.export.burn.parts import Part, tensor_type
from burngen.export.burn.syntax import SELF, Expr, atom, call, items, let, literal, prefix, var
from burngen.export.graph import CodePlace, Constant, Value, Weight, refusal
from burngen.tensor.dtypes import DType, is_float

_LONGEST_LITERAL = 16  # A constant with more elements goes into a file.
_LONGEST_SIZE = 12  # A size of more terms and operators gets a line of its own.
_ARITHMETIC: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Mult: ("*", operator.mul),
    ast.FloorDiv: ("/", operator.floordiv),
}


class NeedsStruct(Exception):
    """The layer around `part` is used in a way that Burn's own does not allow."""

    def __init__(self, part: Part) -> None:
        self.path = (part.layer or part).path


def type_of(value: Value) -> str:
    return tensor_type(value.dtype, value.ndim)


def dtype_name(dtype: DType) -> str:
    """Its variant in Burn's enums."""
    return "BF16" if dtype.name == "bfloat16" else f"{dtype.kind.upper()}{dtype.itemsize * 8}"


def is_default(dtype: DType) -> bool:
    return dtype.name in ("float32", "int32", "bool")


def ranked(expr: Expr, name: str, rank: int, *args: Any) -> Expr:
    """A method that changes the rank, which Rust must be told."""
    return expr.method(f"{name}::<{max(rank, 1)}>", *args)


class Body:
    """What a method of `owner` cannot reach by itself becomes one of its `extras`.

    The caller passes those: a tied weight, a shared module, a size, or the device.
    """

    def __init__(
        self,
        parts: Mapping[str, Part],
        owner: Part,
        files: list[bytes],
        unbounded: set[Value],
        outer: tuple[CodePlace, ...],
    ) -> None:
        self.parts, self.owner, self.files, self.outer = parts, owner, files, outer
        self.unbounded = unbounded
        self.params: list[Expr] = []
        self.extras: dict[Value | Part | Size | None, Expr] = {}
        self.values: dict[Value, Expr] = {}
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
        self._dims: dict[Value, list[Expr]] = {}
        self._listed: list[Value] = []
        """The last tensor of an earlier loop whose shape was read: it differs in each round."""
        self._locals: dict[str, tuple[Dim, Expr]] = {}
        self._spelled: list[tuple[Any, Expr]] = []
        self._fetched: dict[Expr, Expr] = {}
        self._device: Expr | None = None

    def refuse(self, message: str) -> NoReturn:
        raise refusal(message, self.outer + self.places)

    def variable(self, type: str, hint: str) -> Expr:
        name = f"%{len(self.hints)}"
        self.hints[name] = hint
        return var(name, type)

    def add_param(self, value: Value, name: str) -> None:
        self.values[value] = self.variable(type_of(value), name)
        self.params.append(self.values[value])
        self._read_dims(value, self.opening)

    def bind(self, pattern: Expr, value: Expr) -> None:
        origin = tuple(place.offset for place in self.places)
        self.steps.append(Expr("let", "", (pattern, value), loops=self.loops, origin=origin))

    def kept(self, expr: Expr, type: str, hint: str) -> Expr:
        """`expr` in a variable, to be used more than once."""
        if expr.kind == "var":
            return expr
        self.bind(name := self.variable(type, hint), expr.typed(type, hint))
        return name

    def name(self, value: Value, name: str) -> None:
        """Give the variable of `value` a name and a line of its own, unless it has those."""
        variable = self.values.get(value)
        if name and variable and variable not in self.params and variable.text not in self.named:
            self.hints[variable.text] = name
            self.named.add(variable.text)

    def _extra(self, key: Value | Part | Size | None, type: str, hint: str) -> Expr:
        if key not in self.extras:
            self.extras[key] = self.variable(type, hint)
        return self.extras[key]

    def supply(self, extra: Value | Part | Size | None) -> Expr:
        """The argument for an extra of a method that this one calls."""
        if isinstance(extra, Part):
            place = self.part(extra)
            is_borrowed = place.kind in ("var", "unwrap") or place == SELF
            return self._once(
                place if is_borrowed else prefix("&", place), f"&{extra.type}", extra.name
            )
        if isinstance(extra, Value):
            tensor = self.tensor(extra)
            return self._once(tensor, type_of(extra), tensor.hint)
        return self.device() if extra is None else self.size(extra)

    def _once(self, expr: Expr, type: str, hint: str) -> Expr:
        """What a list's item holds gets a variable at the top, for a loop to pass to all."""
        if not any(part.kind == "index" for part in expr.walk()):
            return expr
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
        return self.reach(part) or self._extra(part, f"&{part.type}", part.name_or("shared"))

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
            self.values[value] = self.kept(self._constant(value), type_of(value), "constant")
            return self.values[value]
        if not isinstance(value, Weight):
            return self._extra(value, type_of(value), "outer")
        parts = map(self.parts.get, value.paths)
        home = next((part for part in parts if part is not None and part.kind == "weight"), None)
        if home is None:  # In a capture without the optional child that holds a tied weight.
            self.refuse(f"{value.paths[0]} has no field in Rust.")
        hint = home.name_or("weight")
        if (place := self.reach(home)) is None:
            return self._extra(value, type_of(value), hint)
        is_state = isinstance(home.value, RunningState) and is_float(value.dtype)
        return place.method("value" if is_state else "val").typed(type_of(value), hint)

    def optional(self, value: Value | None) -> Expr:
        """An `Option` of a tensor, such as a bias."""
        if value is None:
            return atom("None")
        tensor = self.tensor(value)
        if tensor.kind == "method" and tensor.parts[0].kind == "unwrap":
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

    def lookup(self, indices: Value, result: Value, embed: Callable[[Expr], Expr]) -> Expr:
        """An embedding of indices of any rank, by `embed`, which takes rank 2."""
        if indices.ndim > 2:
            rows = embed(ranked(self.tensor(indices), "flatten", 2, 0, indices.ndim - 2))
            return rows.method("reshape", self.shape(result.shape))
        rows = embed(self.aligned(indices, 2)).typed("Tensor<3>")
        if indices.ndim == 0:
            return rows.method("reshape", [-1])
        return rows if indices.ndim == 2 else ranked(rows, "squeeze_dim", 2, 0)

    def device(self) -> Expr:
        if not self.params:
            return self._extra(None, "&Device", "device")
        if self._device is None:
            self._device = self.variable("Device", "device")
            self.opening.append(let(self._device, self.params[0].method("device")))
        return prefix("&", self._device)

    def create(self, value: Value, function: str, *args: Any) -> Expr:
        """A call of one of the functions that make a tensor, for the dtype of `value`."""
        options = self.device()
        if not is_default(value.dtype):
            options = items("(", [options, atom(f"burn::tensor::DType::{dtype_name(value.dtype)}")])
        return call(f"{type_of(value).replace('<', '::<')}::{function}", *args, options)

    def _constant(self, value: Constant) -> Expr:
        data = np.atleast_1d(value.data)
        if data.size <= _LONGEST_LITERAL and data.ndim <= 4 and is_default(data.dtype):
            # NumPy prints a float32 with the fewest digits that give it back.
            numbers = data.astype(str).astype(float) if is_float(data.dtype) else data
            return self.create(value, "from_data", numbers.tolist())
        stored = data.astype(np.uint8) if data.dtype.kind == "b" else data
        if (content := stored.tobytes()) not in self.files:
            self.files.append(content)
        name = Expr("string", f'"constant_{self.files.index(content)}.bin"')
        dtype = atom(f"burn::tensor::DType::{dtype_name(stored.dtype)}")
        raw = call("include_bytes!", name).method("to_vec")
        read = call("TensorData::from_bytes_vec", raw, list(data.shape), dtype).typed(
            "Data", "data"
        )
        if stored is data:
            return self.create(value, "from_data", read)
        return self.create(Value(np.dtype("int32"), data.shape), "from_data", read).method("bool")

    # Sizes and numbers

    def _read_dims(self, value: Value, steps: list[Expr]) -> list[Expr]:
        if value not in self._dims:
            self._dims[value] = [self.variable("usize", _label(size)) for size in value.shape]
            read = let(literal(self._dims[value]), self.tensor(value).method("dims"), self.loops)
            steps += [read] * (value.ndim > 0)
        return self._dims[value]

    def note_shape(self, value: Value) -> None:
        """The user's code read the shape of `value`, and may have named its sizes."""
        if value not in self.values or isinstance(value, Constant) or not self.places:
            return
        makers = (one for one in self.steps if one.parts[0] == self.values[value])
        if self.loops and any(one.loops[:1] not in ((), self.loops[:1]) for one in makers):
            self._listed = [value]
        sizes, place = self._read_dims(value, self.steps), self.places[-1]
        for axis, name in source.size_names(place, value.ndim).items():
            if name:
                self.hints[sizes[axis].text] = name
                self._locals[name] = value.shape[axis], sizes[axis]

    def enter(self, places: tuple[CodePlace, ...]) -> None:
        """Go on to a node of the user's, and note which of its numbers are spelled by name."""
        self.places = places
        spelled = (self._spelling(one) for place in places[-1:] for one in source.operands(place))
        self._spelled = [one for one in spelled if one is not None]

    def _spelling(self, node: ast.expr) -> tuple[Any, Expr] | None:
        match node:
            case ast.Name(id=name):
                return self._locals.get(name)
            case ast.Constant(value=int(number)) if 0 <= number < 2**31:
                return int(number), literal(int(number)).typed("usize")
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                part = self.owner.children.get(name)
                if part and str(part.field_type) in ("usize", "f64"):
                    return part.value, SELF.dot(part.name).typed(str(part.type))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                a, b, (sign, function) = *map(self._spelling, (left, right)), _ARITHMETIC[type(op)]
                if a and b and a[1].type == b[1].type == "usize" and b[0] != 0:
                    return function(a[0], b[0]), a[1].op(sign, b[1]).typed("usize")
        return None

    def _as_spelled(self, number: Any, *types: str) -> Expr | None:
        for at, (value, expr) in enumerate(self._spelled):
            if value == number and expr.type in types:
                return self._spelled.pop(at)[1]
        return None

    def number(self, value: Any, dtype: DType) -> Expr:
        """A Python number or a size, as the operand of a tensor of `dtype`."""
        kind = "f64" if is_float(dtype) else "i64"
        if dtype.kind == "b":
            return literal(bool(value))
        spelled = self._as_spelled(value, "usize", kind)
        if spelled is not None and spelled.kind != "atom":
            return spelled if spelled.type == kind else spelled.op("as", atom(kind))
        if not isinstance(value, Size):
            return literal(float(value) if is_float(dtype) else int(value)).typed(kind)
        exact = self._size(value, signed=not _is_natural(value))
        if exact.text == "as":  # The size of an axis, which was at hand after all.
            return exact.parts[0].op("as", atom(kind))
        return exact if kind == "i64" and not _is_natural(value) else exact.op("as", atom(kind))

    def shape(self, sizes: Sequence[Dim]) -> Expr:
        return literal([self.size(size) for size in sizes] or [1])

    def size(self, size: Dim) -> Expr:
        """A size as a `usize`."""
        expr = self._as_spelled(size, "usize") or self._size(size, signed=False)
        is_long = sum(1 for _ in expr.walk()) > _LONGEST_SIZE
        return self.kept(expr, "usize", "size") if is_long else expr

    def _held(self, size: Size) -> Expr | None:
        """A variable for an axis of this size, if a tensor has one."""
        made = (value for value in reversed(self.values) if not isinstance(value, Constant))
        for value in (*self._listed, *self._dims, *made):
            if size in value.shape:
                return self._read_dims(value, self.steps)[value.shape.index(size)]
        return None

    def _is_at_hand(self, factor: str | Apply) -> bool:
        """Whether `factor` is a size that was read, or the `min` or `max` of one and a number."""
        if isinstance(factor, str):
            return any(Size.of(factor) in one.shape for one in self._dims)
        read = {size for one in self._dims for size in one.shape}
        sides = (factor.a, factor.b)
        return factor.function != "//" and all(isinstance(n, int) or n in read for n in sides)

    def _size(self, size: Dim, *, signed: bool) -> Expr:
        """A `usize`, or an `i64` if `signed`."""
        if isinstance(size, int):
            return literal(size)
        labels = [f for _, factors in size.terms for f in factors]
        is_label = size.terms == ((1, (labels[0],)),) and isinstance(labels[0], str)
        is_simple = all(map(self._is_at_hand, labels))
        if is_label or not is_simple or any(size in one.shape for one in self._dims):
            held = self._held(size) or (is_label and self._extra(size, "usize", str(size)))
            if held:
                return held.op("as", atom("i64")) if signed else held
        if not signed and not _is_natural(size):
            return self._size(size, signed=True).op("as", atom("usize"))
        total: Expr | None = None
        terms = [(n * (-1) ** sum(map(_rounded_up, some)), some) for n, some in size.terms]
        for count, factors in sorted(terms, key=lambda term: term[0] < 0):
            parts = [self._factor(factor, signed) for factor in factors]
            parts += [literal(abs(count))] * (abs(count) != 1 or not factors)
            term = functools.reduce(lambda a, b: a.op("*", b), parts)
            if total is None:
                total = term if count > 0 else prefix("-", term)
            else:
                total = total.op("+" if count > 0 else "-", term)
        assert total is not None
        return total

    def _factor(self, factor: str | Apply, signed: bool) -> Expr:
        """`factor`, or minus that if it is `_rounded_up`."""
        if isinstance(factor, str):
            return self._size(Size.of(factor), signed=signed)
        if _rounded_up(factor):
            a, b = (self._size(side, signed=False) for side in (-factor.a, factor.b))
            up = call("usize::div_ceil", a, b) if a.kind == "atom" else a.method("div_ceil", b)
            return up.op("as", atom("i64")) if signed else up
        if factor.function == "//" and at_least(-1, factor.b):
            factor = Apply("//", -factor.a, -factor.b)
        a, b = (self._size(side, signed=signed) for side in (factor.a, factor.b))
        if factor.function != "//":
            a, b = (b, a) if a.kind == "atom" else (a, b)
            if (a.text, factor.function) == ("max", "min") and a.parts[1] == literal(0):
                return a.parts[0].method("clamp", 0, b) if b.text.isdigit() else a.method("min", b)
            return a.method(factor.function, b)
        if not at_least(factor.b, 0):
            self.refuse(f"The divisor of `{factor}` may be negative. Divide by a positive size.")
        return call("i64::div_euclid", a, b) if signed else a.op("/", b)


def _label(size: Dim) -> str:
    """What to call a size: a height that was halved is still a height."""
    labels = set(re.findall(r"\b[^\W\d]\w*\b(?!\()", str(size)))
    return labels.pop() if len(labels) == 1 else "size"


def _rounded_up(factor: str | Apply) -> bool:
    """Whether `factor` is `-a // b`, which is minus `a.div_ceil(b)`, as padding often needs."""
    return (
        isinstance(factor, Apply)
        and factor.function == "//"
        and not at_least(factor.a, 0)
        and _is_natural(-factor.a)
        and _is_natural(factor.b)
    )


def _is_natural(size: Dim) -> bool:
    """Whether no step of computing `size` can go below zero, which a `usize` cannot."""
    factors = [] if isinstance(size, int) else [f for _, some in size.terms for f in some]
    applied = (f for f in factors if isinstance(f, Apply) and not _rounded_up(f))
    inner = [side for f in applied for side in (f.a, f.b)]
    return at_least(size, 0) and all(map(_is_natural, inner))
