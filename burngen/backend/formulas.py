"""Numbers that remember how they were computed, so that an export can write the arithmetic out.

A traced number is a real int or float, or a `Size`, with a `formula`. Code that drops the formula,
as `range` and `math.log` do, still gets the right number, and the export writes that number.
"""

from __future__ import annotations

import dataclasses
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from burngen.backend.context import context
from burngen.backend.sizes import Size

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


@dataclass(frozen=True, eq=False)
class Formula:
    """An operator, `"neg"`, `"min"`, `"max"` or `"sqrt"` of some numbers, or else a source.

    The sources are `("axis", value, axis)`, `("field", path, keys)`, `("argument", number)` for
    what a method was given, and `("position", cache)`.
    """

    op: str
    operands: tuple[Any, ...]


def formula_of(number: Any) -> Formula | None:
    return number.formula if type(number) in _TRACEABLE else None


def is_traced(number: Any) -> bool:
    """Whether `number` is an int or a float with a formula."""
    return type(number) is TracedInt or type(number) is TracedFloat


def bare(number: Any) -> Any:
    """`number` without its formula."""
    if formula_of(number) is None:
        return number
    return Size(number.terms) if type(number) is Size else number.real


def traced(number: Any, op: str, *operands: Any) -> Any:
    """`number` with this formula. What is no int, float or `Size` stays as it is."""
    number, formula = bare(number), Formula(op, operands)
    if type(number) is Size:
        return dataclasses.replace(number, formula=formula)
    if type(number) in (int, float):
        number = (TracedInt if type(number) is int else TracedFloat)(number)
        number.formula = formula
    return number


def computed(result: Any, op: str, a: Any, b: Any) -> Any:
    """`result`, which is `a op b`, with a formula if either has one."""
    if formula_of(a) is None and formula_of(b) is None:
        return result
    if op == "*" and (is_plain(a, 0) or is_plain(b, 0)):
        return result
    if is_plain(b, 0 if op in ("+", "-") else 1) and op in ("+", "-", "*", "//"):
        return a
    if op in ("+", "*") and is_plain(a, 0 if op == "+" else 1):
        return b
    return traced(result, op, a, b)


def is_plain(number: Any, value: int) -> bool:
    """Whether `number` is the int `value` whatever the fields and sizes are."""
    return type(number) is int and number == value


def _listener() -> Any:
    return context.watcher or context.recording


def _arithmetic(op: str, *, reflected: bool = False) -> Any:
    def method(self: Any, other: Any) -> Any:
        if type(other) not in (int, float, bool, TracedInt, TracedFloat):
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        result = computed(OPERATORS[op](bare(a), bare(b)), op, a, b)
        if (listener := _listener()) is not None:
            listener.note_number(result, sys._getframe(1))
        return result

    return method


def _comparison(relation: str) -> Any:
    def method(self: Any, other: Any) -> Any:
        if type(other) not in (int, float, bool, TracedInt, TracedFloat):
            return NotImplemented
        return _answer(self, relation, other)

    return method


def _answer(a: Any, relation: str, b: Any) -> bool:
    answer = RELATIONS[relation](bare(a), bare(b))
    if (listener := _listener()) is not None:
        listener.note_test(a, relation, b, answer, sys._getframe(2))
    return answer


class _Traced:
    formula: Formula

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", reflected=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", reflected=True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", reflected=True)
    __pow__, __rpow__ = _arithmetic("**"), _arithmetic("**", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", reflected=True)
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")

    def __neg__(self) -> Any:
        return traced(-bare(self), "neg", self)

    def __bool__(self) -> bool:
        return _answer(self, "!=", 0)

    def __hash__(self) -> int:
        return hash(bare(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(bare(self)), (bare(self),)


class TracedInt(_Traced, int):
    def __float__(self) -> float:
        """`math.sqrt` calls this, so the export can tell what a square root was taken of."""
        if (listener := _listener()) is not None:
            listener.note_float(self, sys._getframe(1))
        return float(bare(self))


class TracedFloat(_Traced, float):
    def __int__(self) -> int:
        if context.watcher is not None:
            context.watcher.note_int(self)
        return int(bare(self))


_TRACEABLE = (TracedInt, TracedFloat, Size)
