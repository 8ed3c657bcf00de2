"""Letting host data stand for the tensor that a function takes first."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from burngen.tensor.operands import Operand, as_tensor
from burngen.tensor.tensor import Tensor

_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")


def converting(
    function: Callable[Concatenate[Tensor, _Rest], _Result],
) -> Callable[Concatenate[Operand, _Rest], _Result]:
    """Without this, a NumPy array's own methods of the same names would run."""

    @functools.wraps(function)
    def converted(x: Operand, /, *args: _Rest.args, **kwargs: _Rest.kwargs) -> _Result:
        return function(as_tensor(x), *args, **kwargs)

    converted.__module__ = "burngen.xp"  # Where pickle finds it.
    return converted
