"""Arithmetic on a NumPy argument, which NumPy does in 64 bits and a compiled function in 32.

Moving values gives the same in both. Some arithmetic does while the values stay within bounds, so
each call works out how large they can get. Anything else is refused. Importing this imports JAX.
"""

from __future__ import annotations

import math
import os
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from burngen.errors import TraceError
from burngen.transforms.call import JitCall, number_dtype

_JAX = os.path.dirname(jax.__file__) + os.sep
_OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep

_MOVES = {"broadcast_in_dim", "concatenate", "convert_element_type", "copy", "dynamic_slice"}
_MOVES |= {"gather", "pad", "reshape", "rev", "select_n", "slice", "split", "squeeze", "stack"}
_MOVES |= {"transpose", "max", "min", "reduce_max", "reduce_min", "sign"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_PRODUCTS = {"abs", "neg", "mul", "div", "square", "integer_pow", "sqrt"}
_SUMS = {"add", "sub", "or", "reduce_sum"}

Span = tuple[float, float]
"""The least and the greatest magnitude among some values, leaving out 0, infinity and nan."""
_ANY: Span = (0, math.inf)
_FLOAT32: Span = (float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max))
_INT32: Span = (0, np.iinfo(np.int32).max)
_EXACT: Span = (0, 2**24)
"""The integers that float32 holds."""
_SMALL: Span = (0, 2**10)
"""A sum of floats is off by a share of its terms, not of itself. Below this, that is rounding."""


@dataclass(frozen=True, eq=False)
class _Step:
    """An operation on values that stem from the arguments."""

    name: str
    operands: list[_Step | Span]
    """Each is an earlier step, or the span of a constant."""
    limits: Span
    """What the operands and the result must stay within."""
    amount: int
    """The exponent of a power, or the number of terms in a sum."""
    is_wide: bool
    """Whether NumPy would have the result in 64 bits."""
    label: str
    place: str


class Narrowing:
    """What a program computes with NumPy's arrays, before they meet a tensor or a JAX function.

    Raises:
        TraceError: No values would make some of that arithmetic safe.
    """

    def __init__(self, call: JitCall, jaxpr: Any) -> None:
        self._name, self._steps = call.name, list[_Step]()
        self._arguments = {
            at: _Step("", [], _ANY, 1, array.dtype.itemsize == 8, call.argument_of_array(at), "")
            for at, array in call.from_numpy.items()
        }
        inner = jaxpr.jaxpr
        constants = zip(inner.constvars, jaxpr.consts, strict=True)
        self._constants = {
            var: value for var, value in constants if not isinstance(value, jax.Array)
        }
        stems = {inner.invars[position]: step for position, step in self._arguments.items()}
        self._of_jax = {*inner.invars, *inner.constvars} - stems.keys() - self._constants.keys()
        """The variables that are JAX's arrays eagerly too, and so have 32 bits either way."""
        self.picks: list[tuple[Any, str]] = []
        """Each operation that indexes such an array, with its place. NumPy would check it."""
        if stems:
            # In x64 mode no arithmetic is narrowed, but XLA would still clamp an index.
            self._follow(inner, stems if number_dtype() == np.float32 else {})
        self._computes = any(step.limits != _ANY for step in self._steps)

    def _follow(self, jaxpr: Any, stems: dict[Any, _Step], place: str | None = None) -> None:
        """`stems` has the step of each variable that stems from an argument, and gains more."""
        for eqn in jaxpr.eqns:
            # What is picked from an array is of that array's kind, whatever the indices are.
            picks = eqn.primitive.name in ("dynamic_slice", "gather")
            inputs = eqn.invars[:1] if picks else eqn.invars
            if any(_is_in(x, self._of_jax) for x in inputs) or not (at := place or _place_of(eqn)):
                self._of_jax.update(eqn.outvars)
                continue
            if picks and place is None:
                self.picks.append((eqn, at))
            if not (known := [stems[x] for x in inputs if _is_in(x, stems)]):
                if eqn.primitive.name in _MOVES and inputs and _is_in(inputs[0], self._constants):
                    self._constants[eqn.outvars[0]] = self._constants[inputs[0]]
            elif eqn.primitive.name == "jit":
                inner = eqn.params["jaxpr"].jaxpr
                operands = [self._as_step(x, stems, known[0].label) for x in eqn.invars]
                inside = dict(zip(inner.invars, operands, strict=True))
                self._follow(inner, inside, at)
                results = zip(eqn.outvars, inner.outvars, strict=True)
                stems |= {var: inside[x] for var, x in results if _is_in(x, inside)}
            elif (step := self._step(eqn, inputs, stems, known, at)) is not None:
                self._steps.append(step)
                stems |= dict.fromkeys(eqn.outvars, step)

    def _as_step(self, var: Any, stems: dict[Any, _Step], label: str) -> _Step:
        """The step under which an inner function finds an operand. A constant gets one too."""
        if not isinstance(operand := self._operand(var, stems), _Step):
            self._steps.append(operand := _Step("copy", [operand], _ANY, 1, False, label, ""))
        return operand

    def _operand(self, var: Any, stems: dict[Any, _Step]) -> _Step | Span:
        if isinstance(var, Literal):
            return _span(var.val)
        if var in self._constants:
            return _span(self._constants[var])
        return stems.get(var, (1, 1) if var.aval.dtype == np.bool_ else (1, math.inf))

    def _step(
        self, eqn: Any, inputs: list[Any], stems: dict[Any, _Step], known: list[_Step], place: str
    ) -> _Step | None:
        """None if NumPy computes this in as few bits as JAX, and it tells nothing of sizes."""
        name, source, result = eqn.primitive.name, inputs[0].aval, eqn.outvars[0].aval
        is_wide = any(step.is_wide for step in known)
        if is_wide:
            limits = _limits(eqn, any(step.limits == _SMALL for step in known))
        elif _is_float(source):
            limits = _ANY if name in _MOVES else None
        elif name == "reduce_sum":  # NumPy adds any integers in 64 bits.
            limits, is_wide = _INT32, True
        elif _is_float(result):  # NumPy holds any int32 exactly as a float.
            limits = _EXACT
        else:
            limits = _ANY if name in _MOVES | _PRODUCTS | _SUMS else None
        if limits is None and is_wide:
            raise self._error(known[0].label, place)
        operands = [self._operand(var, stems) for var in inputs]
        is_wide &= result.dtype != np.bool_
        amount = eqn.params.get("y", source.size // max(result.size, 1))
        return limits and _Step(name, operands, limits, amount, is_wide, known[0].label, place)

    def check(self, arrays: dict[int, Any]) -> None:
        """Raise if the arithmetic could go wrong in 32 bits for these arrays, by position."""
        if not self._computes:
            return
        spans = {step: _span(arrays[position]) for position, step in self._arguments.items()}
        for step in self._steps:
            operands = [spans[x] if isinstance(x, _Step) else x for x in step.operands]
            spans[step] = _result(step, operands)
            low, high = step.limits
            if any(least < low or most > high for least, most in (*operands, spans[step])):
                raise self._error(step.label, step.place)

    def _error(self, label: str, place: str) -> TraceError:
        return TraceError(
            f"bg.jit({self._name}) would compute with the NumPy argument `{label}` in 32 bits, at "
            f"{place}, where NumPy uses 64, so the result could differ. Do this arithmetic before "
            "the call. Where 32 bits will do, make a Tensor of the argument first."
        )


def _place_of(eqn: Any) -> str | None:
    """The user's line, if that used an operator or a method of an array, which NumPy has too."""
    frames = eqn.source_info.traceback.frames
    at = next(at for at, frame in enumerate(frames) if not frame.file_name.startswith(_JAX))
    is_method = frames[at - 1].file_name.endswith(("array_methods.py", "core.py"))
    file, line = frames[at].file_name, frames[at].line_num
    return f"{file}:{line}" if is_method and not file.startswith(_OWN) else None


def _limits(eqn: Any, follows_sum: bool) -> Span | None:
    """The bounds within which an operation on 64-bit values is safe, if there are any."""
    name, result = eqn.primitive.name, eqn.outvars[0].aval
    constants = [abs(float(x.val)) for x in eqn.invars if isinstance(x, Literal)]
    if not _is_float(eqn.invars[-1 if name == "select_n" else 0].aval):
        if name in _MOVES | _COMPARISONS:
            return _SMALL if follows_sum else _ANY
        return _INT32 if name in {*_PRODUCTS, *_SUMS, "and", "argmax", "argmin", "rem"} else None
    if name in _COMPARISONS:  # Rounding cannot carry a value across 0.
        return _FLOAT32 if constants == [0] and not follows_sum else None
    # 0.99999999999 is 1 in float32, and the constant 1e-50 is 0.
    if not _is_float(result) or (name in _PRODUCTS and {0, math.inf} & {*constants}):
        return None
    if name in _SUMS or (follows_sum and name in _MOVES | _PRODUCTS):
        return _SMALL
    return _ANY if name in _MOVES else _FLOAT32 if name in _PRODUCTS else None


def _is_float(aval: Any) -> bool:
    return jax.numpy.issubdtype(aval.dtype, np.floating)


def _is_in(var: Any, variables: Container[Any]) -> bool:
    return not isinstance(var, Literal) and var in variables


def _span(values: Any) -> Span:
    values = np.asarray(values)
    if values.dtype.kind in "biu":
        return 1, max(-int(values.min(initial=0)), int(values.max(initial=1)))
    sizes = np.abs(values)
    counts = np.isfinite(sizes) & (sizes > 0)
    if not counts.any():
        return 1, 1
    return float(sizes.min(initial=np.inf, where=counts)), float(sizes.max(initial=0, where=counts))


def _result(step: _Step, operands: list[Span]) -> Span:
    """A span that holds the result of a step."""
    lows, highs = np.array(operands, np.float64).T
    with np.errstate(all="ignore"):
        if step.name in _COMPARISONS:
            return 1, 1
        if step.name == "mul":
            return lows.prod(), highs.prod()
        if step.name == "div":
            return lows[0] / highs[1], highs[0] / lows[1]
        if step.name in _SUMS:
            least = 0 if step.limits == _SMALL else 1
            return least, highs.sum() * (step.amount if step.name == "reduce_sum" else 1)
        power = {"integer_pow": step.amount, "square": 2, "sqrt": 0.5}.get(step.name, 1)
        ends = np.array([lows.min(), highs.max()]) ** power
    return ends.min(), ends.max()
