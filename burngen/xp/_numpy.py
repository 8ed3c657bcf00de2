"""NumPy's functions on the tape: their arguments, as NumPy spells them, led to ours.

Each takes only the arguments that it honours. A call with others is refused, as are the functions
that are not here.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from burngen import xp
from burngen.tensor.operands import Operand, promoted
from burngen.tensor.ops.einsum import einsum
from burngen.tensor.public import ELEMENTWISE
from burngen.tensor.tensor import Tensor, on_a_graph


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None, *, keepdims=False: function(a, axis=axis, keepdims=keepdims)


def _spread(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None, *, ddof=0, keepdims=False: function(
        a, axis=axis, correction=ddof, keepdims=keepdims
    )


def _running(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, axis=None: function(a.flatten() if axis is None else a, axis=axis)


def _dot(a: Operand, b: Operand) -> Tensor:
    a, b = promoted(a, b)
    return xp.tensordot(a, b, axes=([-1], [-min(b.ndim, 2)])) if a.ndim and b.ndim else a * b


def _outer(a: Operand, b: Operand) -> Tensor:
    a, b = promoted(a, b)
    return a.reshape(a.size, 1) * b.flatten()


def _clip(a: Any, a_min: Any = None, a_max: Any = None) -> Tensor | None:
    return xp.clip(a, a_min, a_max) if isinstance(a, Tensor) else None


def _where(condition: Any, x: Any, y: Any) -> Tensor | None:
    if not on_a_graph([x, y]):
        return None  # Only the condition is on the tape, so the result need not be floats.
    mask = condition.astype(bool) if isinstance(condition, Tensor) else np.asarray(condition, bool)
    return xp.where(mask, x, y)


def _norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor | None:
    of_vectors = isinstance(axis, int) or x.ndim == 1
    if ord is None or (of_vectors and not isinstance(ord, str) and ord >= 1):
        return x.norm(axis, ord=ord or 2, keepdims=keepdims)
    return None  # A norm of matrices.


def _pad(
    array: Tensor, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Tensor | None:
    known = mode in ("constant", "reflect", "edge") and np.isscalar(constant_values)
    return array.pad(pad_width, constant_values, mode=mode) if known else None


# These have NumPy's arguments as they are.
_SAME = [
    *(name for name, function in ELEMENTWISE.items() if function.row.rule.function is not None),
    *("positive", "reciprocal", "square", "trunc"),
    *("broadcast_to", "cumulative_prod", "cumulative_sum", "matrix_transpose", "unstack"),
]
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, x): getattr(xp, x) for x in _SAME if hasattr(np, x) and hasattr(xp, x)},
    **{getattr(np, x): _reduction(getattr(xp, x)) for x in ("sum", "prod", "mean", "max", "min")},
    np.amax: _reduction(xp.max),
    np.amin: _reduction(xp.min),
    np.var: _spread(xp.var),
    np.std: _spread(xp.std),
    np.cumsum: _running(xp.cumulative_sum),
    np.cumprod: _running(xp.cumulative_prod),
    np.clip: _clip,
    np.concatenate: lambda arrays, /, axis=0: xp.concat(arrays, axis=axis),
    np.diff: lambda a, n=1, axis=-1: xp.diff(a, n=n, axis=axis),
    np.dot: _dot,
    np.einsum: lambda subscripts, *operands, optimize=False: einsum(subscripts, *operands),
    np.expand_dims: lambda a, axis: a.unsqueeze(axis),
    np.flip: lambda m, axis=None: m.flip(axis),
    np.linalg.norm: _norm,
    np.moveaxis: lambda a, source, destination: xp.moveaxis(a, source, destination),
    np.outer: _outer,
    np.pad: _pad,
    np.ravel: lambda a: a.flatten(),
    np.repeat: lambda a, repeats, axis=None: xp.repeat(a, repeats, axis=axis),
    np.reshape: lambda a, shape: a.reshape(shape),
    np.roll: lambda a, shift, axis=None: xp.roll(a, shift, axis=axis),
    np.round: lambda a: a.round(),
    np.sort: lambda a, axis=-1: a.flatten().sort() if axis is None else a.sort(axis),
    np.split: lambda ary, indices_or_sections, axis=0: ary.split(indices_or_sections, axis),
    np.squeeze: lambda a, axis=None: a.squeeze(axis),
    np.stack: lambda arrays, axis=0: xp.stack(arrays, axis=axis),
    np.swapaxes: lambda a, axis1, axis2: a.swapaxes(axis1, axis2),
    np.take: lambda a, indices, axis=None: xp.take(a, indices, axis=axis),
    np.take_along_axis: lambda arr, indices, axis=-1: (
        arr.flatten()[indices] if axis is None else arr.gather(axis, indices)
    ),
    np.tensordot: lambda a, b, axes=2: xp.tensordot(a, b, axes=axes),
    np.tile: lambda A, reps: xp.tile(A, reps),
    np.transpose: lambda a, axes=None: a.T if axes is None else a.transpose(axes),
    np.tril: lambda m, k=0: m.tril(k),
    np.triu: lambda m, k=0: m.triu(k),
    np.vecdot: lambda x1, x2, /, *, axis=-1: xp.vecdot(x1, x2, axis=axis),
    np.where: _where,
}
_signature = functools.cache(inspect.signature)


def on_tape(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """What NumPy's `function` gives, as tensors, or None if there is no counterpart."""
    if (ours := _FUNCTIONS.get(function)) is None:
        return None
    options = {k: v for k, v in options.items() if v is not None or k not in ("dtype", "out")}
    try:
        _signature(ours).bind(*args, **options)
    except TypeError:
        return None
    return ours(*args, **options)
