"""`Length`, the size of a dynamic axis as a model's code sees it, and arithmetic on sizes.

Comparing a `Length` may put a question to the export, which then runs the model again with the
other answer. The functions here take ints and lengths alike and ask nothing, so code that uses
them is written once for both.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from burngen.backend import sizes
from burngen.backend.context import context
from burngen.backend.formulas import OPERATORS, bare, computed, formula_of, traced
from burngen.backend.recording import current, refuse
from burngen.backend.sizes import Dim, Size

_NUMBERS = (int, float, np.generic, np.ndarray)


def length(size: Dim) -> Any:
    """A size as Python code sees it."""
    return Length(size) if isinstance(size, Size) else size


def dim(size: Any) -> Any:
    """A size as the graph holds it."""
    return size.size if type(size) is Length else size


def _arithmetic(op: str, reflected: bool = False) -> Any:
    def method(self: Length, other: Any) -> Any:
        if (other := self._operand(other)) is NotImplemented:
            return other
        a, b = (other, self.size) if reflected else (self.size, other)
        if op in ("//", "%") and isinstance(b, Size) and _is_zero(bare(b)):
            raise ZeroDivisionError(f"integer division by `{b}`, which is 0")
        result = computed(OPERATORS[op](bare(a), bare(b)), op, a, b)
        if context.recording is not None:
            context.recording.note_number(result, sys._getframe(1))
        return length(result)

    return method


def _comparison(relation: str, decide: Callable[[Dim], bool]) -> Any:
    def method(self: Length, other: Any = 0) -> Any:
        if (other := self._operand(other)) is NotImplemented:
            return other
        answer = decide(bare(self.size) - bare(other))
        if context.recording is not None:
            context.recording.note_test(self.size, relation, other, answer, sys._getframe(1))
        return answer

    return method


def _not_negative(size: Dim) -> bool:
    if isinstance(size, int) or sizes.at_least(size, 0) or sizes.at_least(-1, size):
        return sizes.at_least(size, 0)
    if size.terms[0][0] < 0:  # One question has one spelling, so that its answers agree.
        return not _not_negative(-size - 1)
    return current().decide((">=", size))


def _is_zero(size: Dim) -> bool:
    if isinstance(size, int) or sizes.at_least(size, 1) or sizes.at_least(-1, size):
        return size == 0
    return _is_zero(-size) if size.terms[0][0] < 0 else current().decide(("==", size))


class Length:
    """The size of a dynamic axis, or one computed from it. It works as an int where it safely can.

    It is no subclass of int, since `range` and `math.sqrt` would read one without asking.
    """

    __slots__ = ("size",)
    __array_ufunc__ = None

    def __init__(self, size: Size) -> None:
        self.size = size

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int  # `isinstance(size, int)` must take the branch that it takes in plain Python.

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __divmod__ = lambda self, other: (self // other, self % other)  # noqa: E731
    __eq__ = _comparison("==", _is_zero)
    __ne__ = __bool__ = _comparison("!=", lambda gap: not _is_zero(gap))
    __ge__ = _comparison(">=", _not_negative)
    __lt__ = _comparison("<", lambda gap: not _not_negative(gap))
    __gt__ = _comparison(">", lambda gap: _not_negative(gap - 1))
    __le__ = _comparison("<=", lambda gap: not _not_negative(gap - 1))

    def _operand(self, other: Any) -> Any:
        if isinstance(other, float | np.floating | np.ndarray):
            self._refuse()
        if isinstance(other, np.integer):
            return int(other)
        return dim(other) if isinstance(other, int) else NotImplemented

    def __neg__(self) -> Any:
        negated = -self.size
        return length(traced(negated, "neg", self.size) if self.size.formula else negated)

    def __truediv__(self, other: Any) -> Any:
        return self._refuse() if isinstance(other, _NUMBERS) else NotImplemented

    def __pow__(self, other: Any) -> Any:
        if type(other) is int and other >= 0:
            return self * self ** (other - 1) if other else 1
        return self.__truediv__(other)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(
            f"This needs the dynamic size `{self.size}` as a plain number, so the example's would "
            "be baked in. A dynamic size can be a shape, a bound or a tensor's operand, and takes "
            "+, -, *, // and %. Write x.shape[0] for len(x), Tensor.arange(n) for range(n) and "
            "Tensor.full((), n, float) for float(n), or leave the axis out of `dynamic`."
        )

    __index__ = __int__ = __float__ = __hash__ = __array__ = __round__ = __abs__ = _refuse
    __rtruediv__ = __rpow__ = _refuse

    def __repr__(self) -> str:
        return str(self.size)


def is_dynamic(*given: Any) -> bool:
    """Whether any of these sizes is a `Length`."""
    return Length in map(type, given)


def equal(a: Any, b: Any) -> bool:
    """Whether two sizes or shapes are sure to be equal."""
    if type(a) is int and type(b) is int:  # As in every eager operation.
        return a == b
    if isinstance(a, Sequence):
        return list(map(dim, a)) == list(map(dim, b))
    return bool(dim(a) == dim(b))


def _any_equal(*pairs: tuple[Any, Any]) -> bool:
    """As one question, since an export would try every combination of the answers to several."""
    gaps = []
    for a, b in pairs:
        if not is_dynamic(a, b):
            if a == b:
                return True
        elif at_least(a, b) and at_least(b, a):
            return True
        elif not (at_least(a, b + 1) or at_least(b, a + 1)):
            gap = bare(dim(a - b))
            gaps.append(-gap if gap.terms[0][0] < 0 else gap)
    return bool(gaps) and current().decide(("==", *sorted(set(gaps), key=str)))


def at_least(a: Any, b: Any) -> bool:
    """Whether `a >= b` is sure to hold."""
    if type(a) is Length or type(b) is Length:
        return sizes.at_least(bare(dim(a)), bare(dim(b)))
    return bool(a >= b)


def least(a: int, b: int) -> int:
    """`min(a, b)`."""
    return _extreme("min", sizes.minimum, a, b) if is_dynamic(a, b) else min(a, b)


def most(a: int, b: int) -> int:
    """`max(a, b)`."""
    return _extreme("max", sizes.maximum, a, b) if is_dynamic(a, b) else max(a, b)


def _extreme(name: str, choose: Callable[[Dim, Dim], Dim], *given: int) -> int:
    a, b = map(dim, given)
    chosen = choose(bare(a), bare(b))
    if chosen in (a, b):
        chosen = a if chosen == a else b
    elif formula_of(a) or formula_of(b):
        chosen = traced(chosen, name, a, b)
    return cast(int, length(chosen))


def from_front(position: Any, size: int) -> Any:
    """`position`, plus `size` if it is negative."""
    if type(position) is Length:
        return position + size * least(1, most(0, -position))
    return position + size if position < 0 else position


def agreed(a: int, b: int) -> int:
    """The simpler of two sizes that an operation needs to be equal."""
    return min(a, b, key=lambda size: (is_dynamic(size), len(str(size))))


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that these shapes broadcast to."""
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(functools.reduce(_stretched, column) for column in columns)[::-1]


def _stretched(a: int, b: int) -> int:
    if (pair := _by_role(a, b)) is not None:
        return pair[1]
    return most(a, b) * least(1, least(a, b))  # Either may turn out to be 1, and the other 0.


def _by_role(a: int, b: int) -> tuple[int, int] | None:
    """The size that has to stretch and then the other, unless only a run can tell."""
    if equal(a, b) or equal(b, 1):
        return b, a
    if equal(a, 1):
        return a, b
    if not (is_dynamic(a) and is_dynamic(b)):
        return (b, a) if agreed(a, b) is a else (a, b)
    # This rejects a 1 beside a 0, where Python gives nothing, and keeps all later sizes simple.
    return (b, a) if at_least(a, b) else (a, b) if at_least(b, a) else None


def stretches(size: int, wanted: int) -> bool:
    """Whether `size` is `wanted` or 1. It asks an export at most one question."""
    if is_dynamic(size) and at_least(1, size) and at_least(size, least(wanted, 1)):
        return True  # As that of `x[:, :1]`, which is empty only where `x` is.
    if is_dynamic(size) and at_least(wanted, size) and at_least(size, least(wanted, 2)):
        return _any_equal((size, wanted))
    return _any_equal((size, wanted), (size, 1))


def meet(a: int, b: int) -> bool:
    """Whether two sizes broadcast. It asks an export at most one question."""
    if not is_dynamic(a, b):
        return a == b or 1 in (a, b)
    pair = _by_role(a, b)
    return _any_equal((a, b), (a, 1), (b, 1)) if pair is None else stretches(*pair)


def replaced(shape: Sequence[int], axis: int, *new: int) -> tuple[int, ...]:
    """`shape` with the sizes `new` in place of that of `axis`."""
    return (*shape[:axis], *new, *shape[axis + 1 :])
