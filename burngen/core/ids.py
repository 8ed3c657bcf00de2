"""The identity of a parameter over time."""

from __future__ import annotations

import operator
import os
from typing import Self

from burngen.backend.context import context
from burngen.errors import ArgumentError


class ParamId(int):
    """64 bits that name a parameter through training, copies and files.

    `ParamId()` draws them from the operating system, so ids are unique across threads and forked
    processes, and `bg.seed` has no effect on them.
    """

    __slots__ = ()

    def __new__(cls, value: int | None = None) -> Self:
        if value is None:
            drawn = super().__new__(cls, int.from_bytes(os.urandom(8), "little"))
            if (trace := context.trace) is not None:
                trace.new_id(drawn)
            return drawn
        if not 0 <= operator.index(value) < 2**64:
            raise ArgumentError(f"A ParamId is an integer from 0 to 2**64 - 1, got {value}.")
        return super().__new__(cls, value)

    def __repr__(self) -> str:
        return f"ParamId({self:#018x})"
