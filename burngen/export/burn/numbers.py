"""The sizes and numbers of one method: from `dims()`, fields and parameters, by their formulas."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from burngen.backend.formulas import Formula, bare, formula_of, traced
from burngen.backend.sizes import Apply, Dim, Size
from burngen.export.burn import arithmetic, source
from burngen.export.burn.arithmetic import NUMBERS, cast, type_for, widest
from burngen.export.burn.parts import Part, is_builtin
from burngen.export.burn.scope import Scope
from burngen.export.burn.sizes import Expansion, is_natural
from burngen.export.burn.syntax import SELF, Expr, let, literal, prefix, uncloned
from burngen.export.graph import Constant, Node, Value, Weight, is_label

_LONGEST = 12  # A size of more terms and operators gets a line of its own.
_MOST_STEPS = 40  # A formula of more is not followed, since nobody wrote it so.


class _Lost(Exception):
    """The formula leads where this method cannot follow."""


class _Unread(Exception):
    """The size needs the `dims` of a tensor that the method has not read."""


def axes(value: Value) -> list[Dim]:
    """The shape of `value`, as sizes that the Rust reads from it."""
    return [traced(size, "axis", value, axis) for axis, size in enumerate(value.shape)]


class Numbers:
    def __init__(self, body: Scope) -> None:
        self._body = body
        self.known: dict[Formula, Expr] = {}
        """The numbers that have a variable."""
        self.opening: dict[Value, list[Expr]] = {}
        """The sizes of each parameter, which the method reads first."""
        self.positions: dict[Dim, Expr] = {}
        """The first cache that starts with so many slots filled."""
        self._reads: dict[tuple[Value, int], list[Expr]] = {}
        self._named: dict[str, tuple[Dim, Expr]] = {}
        self._roots: dict[float, Any] = {}
        self.spelled: set[tuple[Value, int]] = set()
        """The axes whose sizes the user wrote out, in a `reshape`."""
        self._steps, self._may_read = 0, True
        self._literals: Counter[object] = Counter()
        self._expansion = Expansion(self._held, body.refuse)

    def size(self, size: Dim) -> Expr:
        """A size as a `usize`."""
        expr = self.typed(size, "usize")
        is_long = sum(1 for _ in expr.walk()) > _LONGEST
        return self._body.kept(expr, "usize", "size") if is_long else expr

    def typed(self, number: Any, kind: str) -> Expr:
        """A number in one of the types in `NUMBERS`."""
        self._steps = 0
        return self._typed(self._with_root(number), kind)

    def index(self, number: Any) -> Expr:
        """An integer that may count from the end."""
        return self.typed(number, "usize" if self.type_of(number) == "usize" else "i64")

    def type_of(self, number: Any, *, is_size: bool = False) -> str:
        """As `type_for`, but a field or a parameter may have a wider type than its value needs."""
        kinds = [type_for(number, is_size=is_size)]
        for one in arithmetic.settable(number):
            if one.formula in self.known:
                kinds.append(self.known[one.formula].type)
            elif one.formula.op == "argument":
                kinds.append(self.type_of(*one.formula.operands, is_size=is_size))
            else:
                with contextlib.suppress(_Lost):
                    kinds.append(self._field(bare(one), *one.formula.operands).type)
        return widest(kinds)

    def comparison(self, a: Any, relation: str, b: Any) -> Expr | None:
        kind = widest(map(self.type_of, (a, b)))
        return arithmetic.comparison(self.typed(a, kind), relation, self.typed(b, kind))

    # What the source says

    def read_first(self, value: Value) -> None:
        if value.ndim:
            self.opening[value] = self._read(value, self._body.opening)

    def note_shape(self, node: Node) -> None:
        """The user's code read a shape, and may have named its sizes."""
        body, value = self._body, node.args["x"]
        if value not in body.values or not body.places:
            return
        names = source.size_names(body.places[-1], value.ndim)
        for axis, size in enumerate(node.result):
            name = names.get(axis)
            earlier, found = self._named.get(name or "", (None, None))
            if body.loops or (name and (found is None or earlier != bare(size))):
                found = self.dims(value)[axis]
            elif found is None:
                found = self._from_params(value, axis) or self.dims(value)[axis]
            if name and found.text not in body.named:
                body.name_variable(found, source.size_name(body.places, name))
                self._named[name] = bare(size), found
            if formula := formula_of(size):
                self.known[formula] = found

    def note_number(self, number: Any, names: Sequence[str]) -> None:
        """The user's code computed a number. With a name, it gets a variable."""
        formula = formula_of(number)
        if formula and formula.op == "sqrt":
            self._roots[bare(number)] = number
        elif formula and formula not in self.known and len(names) == 1 and names[0]:
            kind = self.type_of(number)
            if (expr := self.typed(number, kind)).parts:
                self.known[formula] = self._body.kept(expr, kind, "")
                self._body.name_variable(self.known[formula], names[0])

    def note_field(self, number: Any, name: str) -> None:
        """The user's code has a field under another name, which it gets as the method starts."""
        formula, expr = number.formula, self.typed(number, kind := self.type_of(number))
        is_plain = expr.kind == "field" and not any(one.kind == "unwrap" for one in expr.walk())
        if formula not in self.known and is_plain and expr.text != name:
            self.known[formula] = self._body.once(expr, kind, name)

    def at_hand(self, size: Dim) -> Expr | None:
        """A size, unless the method would have to read a tensor's `dims` for it."""
        self._may_read = False
        try:
            return self.typed(size, "usize")
        except _Unread:
            return None
        finally:
            self._may_read = True

    def _with_root(self, number: Any) -> Any:
        """`math.sqrt` gives a plain float, so look for the size that it was just given."""
        if type(number) is not float or not self._roots:
            return number
        if any(number in place.code.co_consts for place in self._body.places):
            return number  # It may be a literal that is only equal to the root.
        inverses = {1 / value: traced(1 / value, "/", 1.0, it) for value, it in self._roots.items()}
        return (inverses | self._roots).get(number, number)

    # Formulas

    def _typed(self, number: Any, kind: str) -> Expr:
        if formula := formula_of(number):
            with contextlib.suppress(_Lost):
                return self._followed(number, formula, kind)
        return self._plain(bare(number), kind)

    def _followed(self, number: Any, formula: Formula, kind: str) -> Expr:
        self._steps += 1
        if formula in self.known:
            return cast(self.known[formula], kind)
        if self._steps > _MOST_STEPS:
            raise _Lost
        match formula.op:
            case "axis":
                return self._axis(*formula.operands, kind=kind)
            case "field":
                return cast(self._field(bare(number), *formula.operands), kind)
            case "argument":
                return self._typed(formula.operands[0], kind)
            case "position":
                raise _Lost
        own = self.type_of(number, is_size=kind == "usize")
        own = kind if own == "usize" and formula.op == "neg" and kind == "f64" else own
        found = arithmetic.operation(formula, own, self._typed, self.type_of)
        if found is None or not any(one.kind in ("var", "field") for one in found.walk()):
            raise _Lost
        return cast(found, kind)

    def _plain(self, number: Any, kind: str) -> Expr:
        if isinstance(number, Size):
            signed = kind != "usize" and not is_natural(number)
            exact = self._expansion.size(number, signed=signed)
            if signed and exact.text == "as":  # The size of an axis, which was at hand after all.
                exact, signed = exact.parts[0], False
            return cast(exact.typed("i64" if signed else "usize"), kind)
        written = literal(float(number) if kind == "f64" else int(number)).typed(kind)
        body = self._body
        self._literals[body.instruction] += 1
        return body.members.number(
            body.owner, body.places, (body.operation, self._literals[body.instruction]), written
        )

    def _field(self, value: Any, path: str, keys: Sequence[Any]) -> Expr:
        body = self._body
        part: Part | None = body.parts.get(path)
        if part is None or part.value is body.owner.value:
            part = body.owner
        if is_builtin(type(part.value)):
            if part is not body.owner or len(keys) > 1:
                raise _Lost
            return body.members.field(part, keys[0], literal(value).typed(type_for(value)))
        keys = list(keys)
        while part and keys and part.kind != "setting":
            part = part.children.get(keys.pop(0))
        place = part and part.kind == "setting" and part.reach(body.owner, SELF)
        kinds = re.findall("|".join(NUMBERS), str(part and part.type))
        if not place or len(kinds) != 1 or len(keys) > 1:
            raise _Lost
        place = place.at(*keys) if keys else prefix("*", place) if place.kind == "unwrap" else place
        return place.typed(kinds[0])

    # Axes

    def _axis(self, value: Value, axis: int, *, kind: str) -> Expr:
        body = self._body
        if found := self._from_params(value, axis):
            return cast(found, kind)
        is_here = value in body.values and not isinstance(value, Constant)
        if is_here and (body.loops or (value, 0) in self._reads):
            return cast(self.dims(value)[axis], kind)
        size = self._origins(value, axis)[-1]
        formula = formula_of(size)
        if not is_here:
            later = (one for one in self._chain(value, axis) if one[0] in body.values)
            if nearest := next(later, None):
                return self._axis(*nearest, kind=kind)
            if isinstance(value, Weight) and body.has(value):
                place = uncloned(body.tensor(value))
                place = place.parts[0] if place.text == "val" else place
                return cast(place.method("dims").at(axis).typed("usize"), kind)
            return self._plain(bare(size), kind) if _is_axis(size) else self._typed(size, kind)
        is_spelled = self._chain(value, axis)[-1] in self.spelled
        if formula in self.known or (formula and formula.op == "field") or is_spelled:
            return self._typed(size, kind)
        return cast(self.dims(value)[axis], kind)

    def _origins(self, value: Value, axis: int) -> list[Dim]:
        """The size of an axis as each operation before it had it, back to where it was made."""
        found = [traced(value.shape[axis], "axis", value, axis)]
        while _is_axis(found[-1]) and (at := found[-1].formula.operands)[0].written:
            found.append(at[0].written[at[1]])
        return found

    def _chain(self, value: Value, axis: int) -> list[tuple[Value, int]]:
        sizes: list[Any] = self._origins(value, axis)
        return [size.formula.operands for size in sizes if _is_axis(size)]

    def _from_params(self, value: Value, axis: int) -> Expr | None:
        """The size of a parameter that an axis is sure to equal, in every round of a loop."""
        for one, at in () if self._body.loops else self._chain(value, axis):
            if one in self.opening:
                return self.opening[one][at]
        size = value.shape[axis]
        holders = (one for one in self.opening if isinstance(size, Size) and size in one.shape)
        return next((self.opening[one][one.shape.index(size)] for one in holders), None)

    def dims(self, value: Value) -> list[Expr]:
        """A variable for each size of `value`. In a loop, each instruction reads its own."""
        body = self._body
        key = value, body.instruction if body.loops else 0
        if key not in self._reads and not self._may_read:
            raise _Unread
        if key not in self._reads:
            outside = None if body.loops else self.opening.get(value)
            self._reads[key] = outside or self._read(value, body.steps)
        return self._reads[key]

    def _read(self, value: Value, steps: list[Expr]) -> list[Expr]:
        body = self._body
        sizes = [body.variable("usize", _label(value, axis)) for axis in range(value.ndim)]
        steps.append(let(literal(sizes), uncloned(body.tensor(value)).method("dims"), body.loops))
        return sizes

    def _held(self, size: Size) -> Expr | None:
        """A variable for an axis of this size, unless it is simple to compute from those read."""
        body = self._body
        read = self.opening | {one: sizes for (one, at), sizes in self._reads.items() if not at}
        for value, sizes in read.items():
            if size in value.shape:
                return sizes[value.shape.index(size)]
        if size in self.positions:
            return body.once(self.positions[size].method("position"), "usize", str(size))
        at_hand = {*self.positions, *(one for value in read for one in value.shape)}
        if not is_label(size) and all(_is_at_hand(f, at_hand) for _, fs in size.terms for f in fs):
            return None
        for value in reversed(body.values):
            if isinstance(value, Value) and size in value.shape:
                return self.dims(value)[value.shape.index(size)]
        return body.extra(size, "usize", str(size)) if is_label(size) else None


def _is_axis(size: Any) -> bool:
    return (formula := formula_of(size)) is not None and formula.op == "axis"


def _is_at_hand(factor: str | Apply, sizes: set[Dim]) -> bool:
    """Whether `factor` is one of `sizes`, or the `min` or `max` of one and a number."""
    if isinstance(factor, str):
        return Size.of(factor) in sizes
    sides = (factor.a, factor.b)
    return factor.function != "//" and all(isinstance(n, int) or n in sizes for n in sides)


def _label(value: Value, axis: int) -> str:
    """What to call a size: a height that was halved is still a height."""
    if not isinstance(size := value.shape[axis], int) and len(size.labels) == 1:
        return str(*size.labels)
    return "width" if axis == value.ndim - 1 > 0 else f"dim_{axis}"
