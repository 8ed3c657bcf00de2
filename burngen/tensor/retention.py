"""Which of an operation's arrays the tape retains: only those whose values its rule reads.

The others are replaced by stand-ins of the same shape and dtype, so that they can be freed. This
is for NumPy. In a compiled program, XLA finds out the same by itself.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from burngen.backend import Array
from burngen.backend.protocol import Shape
from burngen.tensor.dtypes import DType

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

LARGE = 2**13
"""With fewer elements in its result and its first input, an operation is not worth the time."""

Reads: TypeAlias = dict[int, int | None]
"""By position, with -1 for the result: the input for whose gradient it is read, or None for all."""


class Trimmed(tuple[list[Array], Array, dict[str, Any]]):
    """A rule's values with stand-ins among them, from which the operation cannot run again."""

    __slots__ = ()


def reads(*always: str, **for_gradient_of: str) -> Callable[[_Rule], _Rule]:
    """Name the arguments whose values a rule reads. Of the others it gets only shape and dtype.

    `@reads("out", a="b")` says that it reads `out`, and `a` only where `b` needs a gradient. It
    goes below `@operation.vjp`. For a rule without it, the tape retains everything.
    """

    def mark(rule: _Rule) -> _Rule:
        at = {name: place for place, name in enumerate(inspect.signature(rule).parameters, -2)}
        found: Reads = {at[name]: None for name in always}
        found |= {at[name]: at[other] for name, other in for_gradient_of.items()}
        rule.reads = found  # type: ignore[attr-defined]
        return rule

    return mark


def is_read(read: Reads | None, position: int, parents: Sequence[object]) -> bool:
    """Whether a rule reads this value, given which inputs are on the tape."""
    if read is None:
        return True
    return position in read and ((other := read[position]) is None or bool(parents[other]))


def trimmed(
    read: Reads, parents: Sequence[object], arrays: list[Array], out: Array, options: dict[str, Any]
) -> Trimmed:
    """The values for a rule, without those that it does not read."""
    inputs = [x if is_read(read, at, parents) else stand_in(x) for at, x in enumerate(arrays)]
    return Trimmed((inputs, out if is_read(read, -1, parents) else stand_in(out), options))


def stand_in(array: Array) -> Array:
    """An array of this shape and dtype that takes no memory."""
    return None if array is None else _filled(array.shape, array.dtype)


@functools.lru_cache(256)
def _filled(shape: Shape, dtype: DType) -> Array:
    # If a rule does read it, nan shows the mistake.
    return np.broadcast_to(np.array(0 if dtype.kind in "biu" else np.nan, dtype), shape)
