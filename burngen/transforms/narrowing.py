"""Noticing arithmetic on a 64-bit NumPy argument, which a compiled function gets in 32 bits.

Eagerly NumPy does that arithmetic in 64 bits, and only `Tensor` narrows the result.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

import burngen.errors
from burngen.errors import BurngenWarning

_JAX, _OWN = (os.path.dirname(x.__file__ or "") + os.sep for x in (jax, burngen.errors))

# The operations whose result is still the 64-bit one, within rounding.
_MOVES = {"broadcast_in_dim", "concatenate", "convert_element_type", "copy", "dynamic_slice"}
_MOVES |= {"gather", "pad", "reshape", "rev", "select_n", "slice", "split", "squeeze", "stack"}
_MOVES |= {"transpose", "abs", "neg", "max", "min", "reduce_max", "reduce_min", "div", "sqrt"}
_SAFE_FOR_FLOATS = _MOVES | {"mul", "integer_pow", "square"}
_SAFE_FOR_INTEGERS = _MOVES | {"eq", "ne", "lt", "le", "gt", "ge", "rem", "sign", "and", "or"}
_SMALL = 1 << 24
"""Adding less than this to an integer, as indexing and `labels - 1` do, is taken for safe."""


def warn_of_arithmetic(name: str, jaxpr: Any, narrowed: dict[int, str]) -> None:
    """Warn at the first such line. `narrowed` names those arguments, by their arrays' positions."""
    sources = {jaxpr.invars[position]: label for position, label in narrowed.items()}
    for label, frame in _risks(jaxpr, sources):
        message = (
            f"bg.jit({name}) computes with the 64-bit NumPy argument `{label}` in 32 bits, so the "
            "result can differ from the eager one. Do this arithmetic before the call, or pass "
            "the argument as a Tensor or with a 32-bit dtype."
        )
        warnings.warn_explicit(message, BurngenWarning, frame.file_name, frame.line_num)
        return


def _risks(jaxpr: Any, sources: dict[Any, str], caller: Any = None) -> Iterator[tuple[str, Any]]:
    """Follows the values in `sources` until they reach a tensor operation, or a risky one."""
    for eqn in jaxpr.eqns:
        labels = [None if isinstance(x, Literal) else sources.get(x) for x in eqn.invars]
        if (label := next(filter(None, labels), None)) is None:
            continue
        frames = eqn.source_info.traceback.frames
        frame = caller or next(one for one in frames if not one.file_name.startswith(_JAX))
        if frame.file_name.startswith(_OWN):
            continue
        if eqn.primitive.name == "jit":
            inner = eqn.params["jaxpr"].jaxpr
            inside = {x: one for x, one in zip(inner.invars, labels, strict=True) if one}
            yield from _risks(inner, inside, frame)
        elif not _is_safe(eqn, labels.index(label)):
            yield label, frame
        sources.update({x: label for x in eqn.outvars if x.aval.dtype != np.bool_})


def _is_safe(eqn: Any, position: int) -> bool:
    operation = eqn.primitive.name
    if eqn.invars[position].aval.dtype.kind not in "iu":
        return operation in _SAFE_FOR_FLOATS
    if operation in ("add", "sub"):
        return any(isinstance(x, Literal) and abs(x.val) < _SMALL for x in eqn.invars)
    return operation in _SAFE_FOR_INTEGERS
