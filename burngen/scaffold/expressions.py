"""The few kinds of expression that the constructors hold, and their text."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

WIDTH = 88
"""What formatters allow by default."""

ABSENT = object()
"""No value, where None is one."""

TUPLE, LIST, DICT = "tuple", "list", "dict"
"""Callees that are written as brackets. A list has two arguments for each run of equal items: the
item and their count. An item's argument has no name, but in a dict, where that is its key."""

Expression: TypeAlias = Any
"""One of the classes below, or a literal."""


@dataclass(frozen=True)
class Argument:
    """One argument of a call. It is left out of the text where it equals its `default`."""

    name: str
    value: Expression
    keyword: bool = False
    default: object = ABSENT


@dataclass(frozen=True)
class InitCall:
    """A constructor's call. Its `notes` tell the reader what was guessed."""

    callee: str
    arguments: tuple[Argument, ...] = ()
    notes: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Variable:
    name: str


def list_of(items: Iterable[Expression]) -> InitCall:
    arguments: list[Argument] = []
    for item, run in itertools.groupby(items):
        arguments += Argument("", item), Argument("count", len(list(run)))
    return InitCall(LIST, tuple(arguments))


def union(annotations: Iterable[str]) -> str:
    return " | ".join(sorted(dict.fromkeys(annotations), key="None".__eq__))


def literal_type(value: Expression) -> str:
    """The annotation for a literal."""
    if isinstance(value, tuple | list):
        inside = union(map(literal_type, value)) or "int"
        return f"tuple[{inside}, ...]" if isinstance(value, tuple) else f"list[{inside}]"
    if isinstance(value, Variable | dict):
        return "dict[Any, Any]" if isinstance(value, dict) else "Any"
    return "None" if value is None else type(value).__name__


def notes_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, InitCall):
        yield from expression.notes
        for argument in expression.arguments:
            yield from notes_in(argument.value)


@dataclass(frozen=True)
class Brackets:
    """Text that is one line if it fits, and else one line for each item.

    A broken one ends in a comma, so that a formatter with any wider limit leaves it as it is.

    Attributes:
        tail: What follows the only item in place of that comma, such as a `for` clause.
    """

    opening: str
    items: Sequence[Brackets | str]
    closing: str
    tail: Sequence[str] = ()

    def __str__(self) -> str:
        inside = " ".join([", ".join(map(str, self.items)), *self.tail])
        return self.opening + inside + self.closing


def around(before: str, text: Brackets | str, after: str = "") -> Brackets | str:
    if isinstance(text, str):
        return before + text + after
    return Brackets(before + text.opening, text.items, text.closing + after, text.tail)


def lines(text: Brackets | str, indent: int, *, broken: bool = False) -> list[str]:
    margin = " " * indent
    if isinstance(text, str) or not text.items or (indent + len(str(text)) <= WIDTH and not broken):
        return [f"{margin}{text}"]
    if text.tail:
        inside = lines(text.items[0], indent + 4, broken=True)
        inside += [f"{margin}    {clause}" for clause in text.tail]
    else:
        inside = [line for item in text.items for line in lines(around("", item, ","), indent + 4)]
    return [margin + text.opening, *inside, margin + text.closing]


def spelled(expression: Expression) -> Brackets | str:
    match expression:
        case InitCall("tuple", arguments):
            return Brackets("(", [spelled(one.value) for one in arguments], ")")
        case InitCall("list", arguments):
            return _list(arguments)
        case InitCall("dict", arguments):
            items = [around(f"{quoted(one.name)}: ", spelled(one.value)) for one in arguments]
            return Brackets("{", items, "}")
        case InitCall("nn.Sequential", [Argument(value=InitCall("list", runs))]) if len(runs) != 2:
            return Brackets("nn.Sequential(", _list(runs).items, ")")
        case InitCall(callee, arguments):
            given = [
                around(f"{one.name}=" * one.keyword, spelled(one.value))
                for one in arguments
                if one.value is not one.default
            ]
            return Brackets(f"{callee}(", given, ")")
        case Variable(name):
            return name
        case dict():
            pairs = [f"{spelled(key)}: {spelled(value)}" for key, value in expression.items()]
            return Brackets("{", pairs, "}")
        case list():
            return Brackets("[", [*map(spelled, expression)], "]")
        case tuple():
            inside = ", ".join(str(spelled(item)) for item in expression)
            return f"({inside},)" if len(expression) == 1 else f"({inside})"
        case float() if not math.isfinite(expression):
            return f'float("{expression}")'
        case str():
            return quoted(expression)
    return repr(expression).replace("e-0", "e-")


def _list(arguments: Sequence[Argument]) -> Brackets:
    values = [one.value for one in arguments]
    runs = list(zip(values[::2], values[1::2], strict=True))
    items: list[Brackets | str] = []
    for item, count in runs:
        if len(runs) == 1 and count != 1:
            return _repeated("[", item, count, "]")
        items += [spelled(item)] * count if count in (1, 2) else [_repeated("*(", item, count, ")")]
    return Brackets("[", items, "]")


def _repeated(opening: str, item: Expression, count: Expression, closing: str) -> Brackets:
    return Brackets(opening, [spelled(item)], closing, [f"for _ in range({spelled(count)})"])


def quoted(text: str) -> str:
    """A literal for any text, in printable ASCII."""
    if "\\" in text and re.fullmatch(r"[ !#-~]*(?<!\\)", text):
        return f'r"{text}"'
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + text.encode("unicode_escape").decode().replace(quote, f"\\{quote}") + quote
