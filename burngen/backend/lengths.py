"""`Length`, the size of a dynamic axis as a model's code sees it, and arithmetic on sizes.

Comparing a `Length` may put a question to the export, which then runs the model again with the
other answer. The functions here take ints and lengths alike and ask nothing, so code that uses
them is written once for both.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from burngen.backend import sizes
from burngen.backend.recording import current, refuse
from burngen.backend.sizes import Dim, Size

_NUMBERS = (int, float, np.generic, np.ndarray)


def length(size: Dim) -> Any:
    """A size as Python code sees it."""
    return Length(size) if isinstance(size, Size) else size


def dim(size: Any) -> Any:
    """A size as the graph holds it."""
    return size.size if type(size) is Length else size


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Length, other: Any) -> Any:
        if isinstance(other, float | np.floating | np.ndarray):
            self._refuse()
        if not isinstance(other, int | np.integer):
            return NotImplemented
        pair = self.size, int(other) if isinstance(other, np.integer) else dim(other)
        return length(function(*(reversed(pair) if reflected else pair)))

    return method


def _comparison(answer: Callable[[Dim], bool]) -> Any:
    def method(self: Length, other: Any) -> Any:
        difference = self.__sub__(other)
        return difference if difference is NotImplemented else answer(dim(difference))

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

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __divmod__ = lambda self, other: (self // other, self % other)  # noqa: E731
    __eq__, __ne__ = _comparison(_is_zero), _comparison(lambda gap: not _is_zero(gap))
    __ge__, __lt__ = _comparison(_not_negative), _comparison(lambda gap: not _not_negative(gap))
    __gt__ = _comparison(lambda gap: _not_negative(gap - 1))
    __le__ = _comparison(lambda gap: not _not_negative(gap - 1))

    def __neg__(self) -> Any:
        return length(-self.size)

    def __bool__(self) -> bool:
        return not _is_zero(self.size)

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
    if isinstance(a, Sequence):
        return list(map(dim, a)) == list(map(dim, b))
    return bool(dim(a) == dim(b))


def at_least(a: Any, b: Any) -> bool:
    """Whether `a >= b` is sure to hold."""
    if type(a) is Length or type(b) is Length:
        return sizes.at_least(dim(a), dim(b))
    return bool(a >= b)


def least(a: int, b: int) -> int:
    """`min(a, b)`."""
    return cast(int, length(sizes.minimum(dim(a), dim(b)))) if is_dynamic(a, b) else min(a, b)


def most(a: int, b: int) -> int:
    """`max(a, b)`."""
    return cast(int, length(sizes.maximum(dim(a), dim(b)))) if is_dynamic(a, b) else max(a, b)


def from_front(position: Any, size: int) -> Any:
    """`position`, plus `size` if it is negative."""
    if type(position) is Length:
        return position + size * least(1, most(0, -position))
    return position + size if position < 0 else position


def agreed(a: int, b: int) -> int:
    """The simpler of two sizes that an operation needs to be equal."""
    return min(a, b, key=lambda size: (type(size) is not int, len(str(size))))


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that these shapes broadcast to."""
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(functools.reduce(_stretched, column) for column in columns)[::-1]


def _stretched(a: int, b: int) -> int:
    if equal(a, b) or equal(b, 1):
        return a
    if equal(a, 1):
        return b
    if type(a) is int or type(b) is int:
        return agreed(a, b)
    return most(a, b) * least(1, least(a, b))  # Either may turn out to be 1, and the other 0.


def replaced(shape: Sequence[int], axis: int, *new: int) -> tuple[int, ...]:
    """`shape` with the sizes `new` in place of that of `axis`."""
    return (*shape[:axis], *new, *shape[axis + 1 :])
