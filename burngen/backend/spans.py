"""What an export knows of the integers in a stand-in, from the operations that made it.

An index that comes from `arange`, `argsort` or `%` then needs no check of its values, and a tensor
that only holds a size, such as a cache's position, can serve as that size.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from burngen.backend.graph_backend import Scalar, StandIn
from burngen.backend.lengths import at_least, equal, is_dynamic, least, most
from burngen.backend.recording import current


class Span(NamedTuple):
    """No value lies below `first` or above `last`. None stands for no bound."""

    first: Any = None
    last: Any = None
    reached: bool = False
    """Whether both bounds are among the values, if there are any."""

    @property
    def only(self) -> int | None:
        """The number that every value is, if there is one."""
        return self.first if self.first is not None and equal(self.first, self.last) else None

    def inside(self, low: int, high: int | None) -> bool:
        """Whether `low <= value < high` is sure to hold."""
        ends_well = high is None or _both(at_least, high - 1, self.last)
        return bool(ends_well and _both(at_least, self.first, low))


_known: weakref.WeakKeyDictionary[object, Span] = weakref.WeakKeyDictionary()


def span_of(x: Any) -> Span:
    """The span of a number, an array or a stand-in."""
    if type(x) is Scalar:
        x = x.number
    if isinstance(x, int):
        return Span(x, x, True)
    if type(x) is StandIn and x.value in _known:
        return _known[x.value]
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu" and x.size:
        return Span(x.min().item(), x.max().item(), True)
    return Span(0, 1) if isinstance(x, StandIn) and x.dtype.kind == "b" else Span()


def size_in(x: Any) -> int | None:
    """The size that a stand-in with no axes is known to hold, if it is known."""
    is_one_integer = isinstance(x, StandIn) and x.dtype.kind in "iu" and not x.ndim
    return span_of(x).only if is_one_integer else None


def note(result: StandIn, op: str, args: Mapping[str, Any]) -> None:
    """Remember the span of what a core operation gives. `args` holds arrays for tensors."""
    # Narrower integers wrap around too easily.
    if result.dtype.name in ("int32", "int64") and op in _RULES:
        span, limits = _RULES[op](**args), np.iinfo(result.dtype)
        ends = (end for end in span[:2] if end is not None and not is_dynamic(end))
        if all(limits.min <= end <= limits.max for end in ends):  # Otherwise these wrap too.
            _known[result.value] = span


def require(x: Any, low: int, high: int | None, error: Exception) -> None:
    """Have the export demand `low <= x < high`, as cheaply as the span of `x` allows."""
    first, last, reached = span = span_of(x)
    if span.inside(low, high) or (type(x) is np.ndarray and not x.size):
        return
    if not reached:
        high = np.iinfo(x.dtype).max + 1 if high is None else high
        current().require_range(x, low, high, str(error))
        return
    excesses = [low - first] if high is None else [low - first, last - high + 1]
    count = math.prod(x.shape)  # Where there are no values, none is outside.
    if any(not at_least(0, excess) and least(excess, count) > 0 for excess in excesses):
        raise error


def narrow(x: StandIn, low: int, high: int) -> None:
    """Remember that a check has found `low <= x < high`."""
    _known[x.value] = Span(low, high - 1)


def _either(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """A bound that one operand is enough for."""
    return b if a is None else a if b is None else function(a, b)


def _both(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """A bound that needs both operands."""
    return None if a is None or b is None else function(a, b)


def _sum(a: Span, b: Span) -> Span:
    reached = a.reached and b.reached and (a.only is not None or b.only is not None)
    return Span(_both(operator.add, a.first, b.first), _both(operator.add, a.last, b.last), reached)


def _scaled(function: Callable[[Any, Any], Any], x: Span, number: int | None) -> Span:
    """`x` times a number or divided by it, which keeps the order if that is positive."""
    if number is None or not at_least(number, 1):
        return Span()
    return Span(_both(function, x.first, number), _both(function, x.last, number), x.reached)


def _negative(x: Any) -> Span:
    first, last, reached = span_of(x)
    return Span(_both(operator.sub, 0, last), _both(operator.sub, 0, first), reached)


def _remainder(a: Any, b: Any) -> Span:
    first, last, _ = span_of(b)
    return Span(0, _both(operator.sub, last, 1)) if _both(at_least, first, 0) else Span()


def _maximum(a: Any, b: Any) -> Span:
    a, b = span_of(a), span_of(b)
    return Span(_either(most, a.first, b.first), _both(most, a.last, b.last))


def _minimum(a: Any, b: Any) -> Span:
    a, b = span_of(a), span_of(b)
    return Span(_both(least, a.first, b.first), _either(least, a.last, b.last))


def _where(condition: Any, a: Any, b: Any) -> Span:
    a, b = span_of(a), span_of(b)
    return Span(_both(least, a.first, b.first), _both(most, a.last, b.last))


def _arange(start: int, stop: int, step: int) -> Span:
    return Span(start, stop - 1, step == 1) if step > 0 else Span(stop + 1, start, step == -1)


_RULES: dict[str, Callable[..., Span]] = {
    **dict.fromkeys(
        ("identity", "cast", "reshape", "transpose", "flip", "broadcast_to"),
        lambda x, **others: span_of(x),
    ),
    **dict.fromkeys(
        ("slice", "take", "gather", "max", "min"),
        lambda x, **others: span_of(x)._replace(reached=False),
    ),
    **dict.fromkeys(
        ("argsort", "argmax", "argmin"), lambda x, axis, **others: Span(0, x.shape[axis] - 1)
    ),
    "full": lambda value: span_of(value),
    "arange": _arange,
    "negative": _negative,
    "add": lambda a, b: _sum(span_of(a), span_of(b)),
    "subtract": lambda a, b: _sum(span_of(a), _negative(b)),
    "multiply": lambda a, b: _scaled(operator.mul, span_of(a), span_of(b).only),
    "floor_divide": lambda a, b: _scaled(operator.floordiv, span_of(a), span_of(b).only),
    "remainder": _remainder,
    "maximum": _maximum,
    "minimum": _minimum,
    "where": _where,
}
