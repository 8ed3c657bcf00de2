"""A small syntax tree for Rust, in which equal code compares equal.

Paths into Burn are written in full, as `burn::nn::Linear`. The printer shortens and imports them.
"""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from burngen.export.burn.names import quoted
from burngen.export.burn.source import Loop

Kind: TypeAlias = Literal[
    "atom",  # A literal or a path.
    "string",  # A string literal, with its quotes.
    "var",  # A local variable.
    "call",  # text(parts)
    "method",  # parts[0].text(parts[1:])
    "field",  # parts[0].text
    "index",  # parts[0][parts[1]]
    "unwrap",  # parts[0].as_ref().unwrap()
    "binary",  # parts[0] text parts[1], which includes `as` and `..`
    "prefix",  # text parts[0], which includes the head of a closure and a key in a struct
    "list",  # An array, tuple or macro, whose text is its opening.
    "struct",  # text { parts }
    "block",  # Statements, and then perhaps a value.
    "let",  # let parts[0] = parts[1]; or just parts[1]; if the pattern is UNIT.
    "assign",  # parts[0] = parts[1]; or, if its text is "push", parts[1] changes parts[0].
    "for",  # for parts[0] in parts[1] parts[2]
    "if",  # if parts[0] parts[1] else parts[2]
    "match",  # match &parts[0] { Some(text) => parts[1], None => parts[2] }, or no & for a var
]


class Note(NamedTuple):
    """A line of a comment in the user's source."""

    file: str
    line: int
    text: str
    about: Literal["statement", "for", "if"]


@dataclass(frozen=True)
class Expr:
    """An expression, a pattern or a statement."""

    kind: Kind
    text: str = ""
    parts: tuple[Expr, ...] = ()
    type: str = ""
    """Set where the expression may be given a name of its own, or be swapped for another."""
    hint: str = field(default="", compare=False)
    """What to call it then."""
    default: bool = field(default=False, compare=False)
    """Marks a `with_` method that sets what is set anyway."""
    loops: tuple[Loop, ...] = field(default=(), compare=False)
    """For a statement, the loops of the source that it stands in."""
    origin: tuple[int, ...] = field(default=(), compare=False)
    """Equal for the statements that one instruction of the source made, in any round."""
    notes: tuple[Note, ...] = field(default=(), compare=False)
    """The comments above a statement."""
    acts: bool = field(default=False, compare=False)
    """Marks a call that changes a cache, and so must keep its place."""

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.kind, self.text, self.parts, self.type))

    def method(self, name: str, *args: Any) -> Expr:
        return Expr("method", name, (self, *map(literal, args)))

    def dot(self, name: str) -> Expr:
        return Expr("field", name, (self,))

    def at(self, index: Any) -> Expr:
        return Expr("index", "", (self, literal(index)))

    def op(self, operator: str, other: Any) -> Expr:
        return Expr("binary", operator, (self, literal(other)))

    def typed(self, type: str, hint: str = "") -> Expr:
        return replace(self, type=type, hint=hint or self.hint)

    def having(self, parts: Iterable[Expr]) -> Expr:
        parts = tuple(parts)
        return replace(self, parts=parts) if parts or self.parts else self

    def walk(self) -> Iterator[Expr]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def rewrite(self, change: Callable[[Expr], Expr | None]) -> Expr:
        """Apply `change` from the top down. Where it gives None, go on into the parts."""
        return change(self) or self.having(part.rewrite(change) for part in self.parts)

    def in_blocks(self, change: Callable[[Sequence[Expr]], Iterable[Expr]]) -> Expr:
        """Apply `change` to the statements of each outermost block."""
        return self.rewrite(lambda one: block(change(one.parts)) if one.kind == "block" else None)

    def swap(self, old: Expr, new: Expr) -> Expr:
        return self.rewrite(lambda part: new if part == old else None)

    @property
    def is_tensor(self) -> bool:
        return self.type.startswith("Tensor<")

    @property
    def does_act(self) -> bool:
        return any(one.acts for one in self.walk())

    @property
    def head(self) -> tuple[Kind, str, int]:
        """Equal for expressions that differ at most in their parts."""
        return self.kind, self.text, len(self.parts)


def atom(text: str) -> Expr:
    return Expr("atom", text)


SELF, NONE, DISCARD = atom("self"), atom("None"), atom("_")
DEVICE, UNIT = atom("device"), atom("()")
TEST = atom("test")
"""The pattern of a step that only keeps a condition at hand, until a branch needs it."""
ITEM = "item"
"""The type of the name that a `for` or a `match` binds: an atom, since it is never moved."""


def var(name: str, type: str) -> Expr:
    return Expr("var", name, (), type)


def call(path: str, *args: Any) -> Expr:
    return Expr("call", path, tuple(map(literal, args)))


def prefix(text: str, operand: Expr) -> Expr:
    return Expr("prefix", text, (operand,))


def items(opening: str, values: Iterable[Any]) -> Expr:
    return Expr("list", opening, tuple(map(literal, values)))


def struct(name: str, fields: dict[str, Expr]) -> Expr:
    entries = [prefix(f"{key}: ", value) for key, value in fields.items()]
    return Expr("struct", name, tuple(entries))


def let(pattern: Expr, value: Expr, loops: tuple[Loop, ...] = ()) -> Expr:
    return Expr("let", "", (pattern, value), loops=loops)


def block(statements: Iterable[Expr]) -> Expr:
    return Expr("block", "", tuple(statements))


def some(value: Expr | None) -> Expr:
    return NONE if value is None else call("Some", value)


def unwrapped(option: Expr) -> Expr:
    return Expr("unwrap", "", (option,))


def uncloned(expr: Expr) -> Expr:
    """The place that `expr` clones, to be borrowed. Any other `expr` stays as it is."""
    return expr.parts[0] if (expr.kind, expr.text) == ("method", "clone") else expr


def string(text: str) -> Expr:
    return Expr("string", quoted(text))


def literal(value: Any) -> Expr:
    """A bool, a number or a sequence of them. An `Expr` stays as it is."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, bool):
        return atom(str(value).lower())
    if isinstance(value, list | tuple):
        return items("[", value)
    if isinstance(value, numbers.Integral):
        return atom(f"{value}" if abs(int(value)) < 2**31 else f"{value}_i64")
    if not math.isfinite(value):
        name = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "NEG_INFINITY"
        return atom(f"f64::{name}")
    return atom(repr(float(value)).replace("e-0", "e-").replace("e+", "e"))


def joined(operator: str, operands: Iterable[Expr]) -> Expr:
    """`a * b * c`, for any operator."""
    return functools.reduce(lambda a, b: a.op(operator, b), operands)


def held_by(option: str) -> str:
    """The `T` of the type `Option<T>`. Any other type stays as it is."""
    return option[len("Option<") : -1] if option.startswith("Option<") else option


def variables(*code: Expr) -> list[Expr]:
    return [part for part in block(code).walk() if part.kind == "var"]


def local_names(*code: Expr) -> set[str]:
    """The names of the variables, and of what a `for` or a `match` binds."""
    return {one.text for one in block(code).walk() if one.kind == "var" or one.type == ITEM}


def bound(statement: Expr) -> dict[str, Expr]:
    """The variables to which a statement gives a new value."""
    if statement.kind in ("let", "assign"):
        return {one.text: one for one in variables(statement.parts[0])}
    changes = (part for part in statement.walk() if part.kind == "assign")
    return {name: one for change in changes for name, one in bound(change).items()}


def free(statements: Sequence[Expr], later: Iterable[Expr] = ()) -> set[Expr]:
    """The variables whose values from before are read, by `statements` or `later`."""
    live = set(later)
    for statement in reversed(statements):
        parts = statement.parts
        if statement.kind in ("let", "assign"):
            names = bound(statement)
            live = {one for one in live if one.text not in names} | free(parts[1:])
        elif statement.kind == "var":
            live.add(statement)
        elif statement.kind == "match" and parts[0].kind == "var":  # Its first arm binds that name.
            inside = {one for one in free(parts[1:2]) if one.text != statement.text}
            live |= {parts[0], *inside, *free(parts[2:])}
        elif statement.kind == "block":
            live |= free(parts)
        else:
            live = live.union(*(free([part]) for part in parts))
    return live
