"""Arithmetic on a 64-bit NumPy argument, which a compiled function gets in 32 bits.

Eagerly NumPy does that arithmetic in 64 bits, and only `Tensor` narrows the result. Moving values
gives the same in 32 bits. So do products, and sums of integers, while they stay in range, which
each call makes sure of. Anything else is refused. Importing this imports JAX.
"""

from __future__ import annotations

import math
import os
from collections.abc import Container
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

import burngen.errors
from burngen.errors import TraceError

_JAX, _OWN = (os.path.dirname(x.__file__ or "") + os.sep for x in (jax, burngen.errors))

_MOVES = {"broadcast_in_dim", "concatenate", "convert_element_type", "copy", "dynamic_slice"}
_MOVES |= {"gather", "pad", "reshape", "rev", "select_n", "slice", "split", "squeeze", "stack"}
_MOVES |= {"transpose", "max", "min", "reduce_max", "reduce_min", "sign"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_FOR_FLOATS = {"abs", "neg", "mul", "div", "square", "integer_pow", "sqrt"}
_FOR_INTEGERS = {"abs", "neg", "mul", "div", "square", "integer_pow", "add", "sub", "reduce_sum"}
_FOR_INTEGERS |= {"rem", "and", "or", *_COMPARISONS}

Span = tuple[float, float]
"""The least and the greatest magnitude among some values, leaving out 0, infinity and nan."""


class _Step(NamedTuple):
    """An operation on values that stem from the arguments."""

    name: str
    operands: list[int | Span]
    """Each is the number of an earlier value, or the span of a constant."""
    amount: int
    """The exponent of a power, or the number of terms in a sum."""
    limits: Span | None
    """What the operands and the result must stay within. None if it only moves values."""
    label: str
    place: str


class Narrowing:
    """What a program computes with such arguments, before they meet a tensor.

    Args:
        name: The function's.
        jaxpr: Its program.
        labels: For the position of each such array, the name of its argument.
        arrays: All arrays of the arguments.

    Raises:
        TraceError: No values would make some of that arithmetic safe.
    """

    def __init__(self, name: str, jaxpr: Any, labels: dict[int, str], arrays: list[Any]) -> None:
        self._name, self._positions = name, list(labels)
        self._labels, self._steps = list(labels.values()), list[_Step]()
        if labels:
            pairs = zip(jaxpr.invars, arrays, strict=True)
            self._of_jax = {var for var, array in pairs if isinstance(array, jax.Array)}
            """The variables that are JAX's arrays eagerly too, and so are 32-bit either way."""
            self._follow(jaxpr, {jaxpr.invars[at]: number for number, at in enumerate(labels)})
        self._computes = any(step.limits for step in self._steps)

    def _follow(self, jaxpr: Any, numbers: dict[Any, int], caller: Any = None) -> None:
        """`numbers` has each variable that stems from an argument, and gains the later ones."""
        for eqn in jaxpr.eqns:
            if any(_is_in(x, self._of_jax) for x in eqn.invars):
                self._of_jax.update(eqn.outvars)
                continue
            known = [None if isinstance(x, Literal) else numbers.get(x) for x in eqn.invars]
            if (first := next((x for x in known if x is not None), None)) is None:
                continue
            frames = eqn.source_info.traceback.frames
            frame = caller or next(one for one in frames if not one.file_name.startswith(_JAX))
            if frame.file_name.startswith(_OWN):
                self._of_jax.update(eqn.outvars)
                continue
            if eqn.primitive.name == "jit":
                inner = eqn.params["jaxpr"].jaxpr
                pairs = zip(inner.invars, zip(eqn.invars, known, strict=True), strict=True)
                given = {var: self._number(*pair, first) for var, pair in pairs}
                inside = {var: number for var, number in given.items() if number is not None}
                self._follow(inner, inside, frame)
                results = zip(eqn.outvars, inner.outvars, strict=True)
                numbers |= {var: inside[x] for var, x in results if _is_in(x, inside)}
                continue
            place = f"{frame.file_name}:{frame.line_num}"
            number = self._add(self._step(eqn, known, self._labels[first], place))
            numbers |= {x: number for x in eqn.outvars if x.aval.dtype != np.bool_}

    def _number(self, var: Any, known: int | None, first: int) -> int | None:
        """The number under which an inner function finds an operand. A constant gets one too."""
        if not isinstance(var, Literal):
            return known
        return self._add(_Step("copy", [_span(var.val)], 1, None, self._labels[first], ""))

    def _add(self, step: _Step) -> int:
        self._steps.append(step)
        self._labels.append(step.label)
        return len(self._labels) - 1

    def _step(self, eqn: Any, known: list[int | None], label: str, place: str) -> _Step:
        name, source, result = eqn.primitive.name, eqn.invars[0].aval, eqn.outvars[0].aval
        operands = [
            _span(var.val) if isinstance(var, Literal) else number
            for var, number in zip(eqn.invars, known, strict=True)
        ]
        is_float = jax.numpy.issubdtype(source.dtype, np.floating)
        # 0.99999999999 is 1 in float32, and 1e-50 is 0.
        rounds = is_float and not jax.numpy.issubdtype(result.dtype, np.floating)
        limits: Span | None = None
        if name in _MOVES and not rounds:
            pass
        elif is_float and name in _FOR_FLOATS and not any(map(_is_lost, eqn.invars)):
            limits = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
        elif not is_float and name in _FOR_INTEGERS:
            limits = None if name in _COMPARISONS else (0, np.iinfo(np.int32).max)
        else:
            raise self._error(label, place)
        # One product of floats with any other array rounds as it does eagerly. Integers may wrap.
        other = (1, math.inf) if limits and not is_float else (1, 1)
        present = [other if operand is None else operand for operand in operands]
        amount = eqn.params.get("y", source.size // max(result.size, 1))
        return _Step(name, present, amount, limits, label, place)

    def check(self, arrays: dict[int, Any]) -> None:
        """Raise if the arithmetic could leave 32 bits for these 64-bit arrays, by position."""
        if not self._computes:
            return
        spans = [_span(arrays[position]) for position in self._positions]
        for step in self._steps:
            operands = [spans[x] if isinstance(x, int) else x for x in step.operands]
            spans.append(_result(step, operands))
            low, high = step.limits or (0, math.inf)
            if any(least < low or most > high for least, most in (*operands, spans[-1])):
                raise self._error(step.label, step.place)

    def _error(self, label: str, place: str) -> TraceError:
        return TraceError(
            f"bg.jit({self._name}) would compute with the 64-bit NumPy argument `{label}` in 32 "
            f"bits, at {place}, so the result could differ from the eager one. Do this arithmetic "
            "before the call. Where 32 bits will do, make a Tensor of the argument first."
        )


def _is_in(var: Any, variables: Container[Any]) -> bool:
    return not isinstance(var, Literal) and var in variables


def _is_lost(var: Any) -> bool:
    """Whether a constant may have been too small or too large for 32 bits."""
    return isinstance(var, Literal) and abs(float(var.val)) in (0, math.inf)


def _span(values: Any) -> Span:
    sizes = np.abs(np.asarray(values, np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return (float(sizes.min()), float(sizes.max())) if sizes.size else (1.0, 1.0)


def _result(step: _Step, operands: list[Span]) -> Span:
    """A span that holds the result of a step."""
    lows, highs = np.array(operands, np.float64).T
    with np.errstate(all="ignore"):
        if step.name == "mul":
            return lows.prod(), highs.prod()
        if step.name == "div":
            return lows[0] / highs[1], highs[0] / lows[1]
        if step.name in ("add", "sub", "or", "reduce_sum"):
            return 1, highs.sum() * (step.amount if step.name == "reduce_sum" else 1)
        power = {"integer_pow": step.amount, "square": 2, "sqrt": 0.5}.get(step.name, 1)
        ends = np.array([lows.min(), highs.max()]) ** power
    return ends.min(), ends.max()
