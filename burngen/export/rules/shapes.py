"""Rules for the operations that make, rearrange and join tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from burngen.export.recording import Length, Number, emit, is_symbolic, refuse, same
from burngen.export.registry import lowers
from burngen.export.rules.extents import agreed, equal, most, replaced, whole
from burngen.tensor import Tensor, checks, where
from burngen.tensor.convert import host_copy
from burngen.tensor.dtypes import FLOAT32, INT32, DTypeLike, as_dtype
from burngen.tensor.ops import creation, shapes

Shape = tuple[int, ...]


@lowers(checks.integer)
def _integer(name: str, what: str, value: Any) -> int:
    """Let a dynamic size through the library's checks, unless it is to name an axis."""
    return int(value) if what == "an axis" else whole(value)


@lowers(checks.broadcasts_to)
def _broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(equal(a, b) or a == b or a == 1 for a, b in pairs)


@lowers(creation._filled, always=True)
def _filled(name: str, shape: Any, value: Any, dtype: DTypeLike | None, device: object) -> Tensor:
    dynamic = type(value) is Length
    fill = host_copy(0 if dynamic else value, None if dtype is None else as_dtype(dtype))
    number = Number(value if dynamic else fill.item(), fill.dtype).number
    return emit("full", fill.dtype, checks.integers(name, shape), value=number)


@lowers(creation.arange, always=True)
def _arange(start: Any, stop: Any, step: Any, dtype: DTypeLike | None, device: object) -> Tensor:
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if not is_symbolic(bounds):
        values = np.arange(*(at.item() if isinstance(at, Tensor) else at for at in bounds))
        if not all(isinstance(at, int | np.integer) and abs(int(at)) < 2**31 for at in bounds):
            return Tensor(values, dtype)
    if any(isinstance(at, Tensor | float) for at in bounds):
        refuse(
            "arange needs integers here, not floats or tensors. "
            "Write start + step * Tensor.arange(count)."
        )
    start, stop, step = whole(bounds[0]), whole(bounds[1]), int(step)
    count = most((stop - start + step - (1 if step > 0 else -1)) // step, 0)
    out = emit("arange", INT32, [count], start=start, stop=stop, step=step)
    return out if dtype is None else out.astype(dtype)


@lowers(creation.eye, always=True)
def _eye(n: int, dtype: DTypeLike | None, device: object) -> Tensor:
    places = Tensor.arange(n)
    return (places.unsqueeze(1) == places).astype(FLOAT32 if dtype is None else dtype)


@lowers(shapes.reshape)
def _reshape_as_written(x: Tensor, shape: tuple[Any, ...]) -> Tensor:
    sizes = checks.integers("reshape", shape[0] if len(shape) == 1 else shape)
    # For a short input, a size such as `length - 2` is -1, which Python takes for an empty rest.
    sure = [type(n) is int or any(equal(n, each) for each in x.shape) for n in sizes]
    return _reshape(
        x, shape=tuple(n if ok else most(n, 0) for n, ok in zip(sizes, sure, strict=True))
    )


@lowers(shapes._reshape)
def _reshape(x: Tensor, *, shape: Shape) -> Tensor:
    known = math.prod(size for size in shape if not equal(size, -1))
    sizes = [math.prod(x.shape) // known if equal(size, -1) else size for size in shape]
    return emit("reshape", x.dtype, sizes, x=x, shape=shape)


@lowers(shapes.squeeze)
def _squeeze(x: Tensor, axis: checks.Axes) -> Tensor:
    if axis is None and is_symbolic(x.shape):
        refuse(
            f"squeeze() of shape {x.shape} would drop a dynamic axis whenever its size is 1. "
            "Name the axes, as in squeeze(-1)."
        )
    axes = checks.many_axes("squeeze", axis, x.shape)
    kept = [n for at, n in enumerate(x.shape) if at not in axes or (axis is None and n != 1)]
    return _reshape(x, shape=tuple(kept))


@lowers(shapes._transpose)
def _transpose(x: Tensor, *, order: Shape) -> Tensor:
    return emit("transpose", x.dtype, [x.shape[at] for at in order], x=x, axes=order)


@lowers(shapes._broadcast_to)
def _broadcast_to(x: Tensor, *, shape: Shape) -> Tensor:
    return emit("broadcast_to", x.dtype, shape, x=x)


@lowers(shapes._flip)
def _flip(x: Tensor, *, axes: Shape) -> Tensor:
    return emit("flip", x.dtype, x.shape, x=x, axes=axes) if axes else same(x)


@lowers(shapes._triangle)
def _triangle(x: Tensor, *, which: str, k: int) -> Tensor:
    diagonals = Tensor.arange(x.shape[-1]) - Tensor.arange(x.shape[-2]).unsqueeze(1)
    return where(diagonals <= k if which == "tril" else diagonals >= k, x, False)


@lowers(shapes.pad)
def _pad(x: Tensor, widths: Any, value: Any, mode: str = "constant") -> Tensor:
    rows = list(widths) if np.iterable(widths) and all(map(np.iterable, widths)) else [widths]
    pairs = [(checks.integers("pad", row) * 2)[:2] for row in rows] * x.ndim
    if mode != "constant":
        return shapes.continued(x, pairs[: x.ndim], mode)
    if isinstance(value, Tensor) or is_symbolic(value):
        border = _pad(Tensor.zeros(x.shape), widths, 1) > 0
        return where(border, Tensor.full((), value, x.dtype), _pad(x, widths, 0))
    if not x.ndim:
        return same(x)
    shape = [size + sum(pair) for size, pair in zip(x.shape, pairs, strict=False)]
    fill = Number(host_copy(value, x.dtype).item(), x.dtype).number
    return emit("pad", x.dtype, shape, x=x, widths=tuple(pairs[: x.ndim]), value=fill)


@lowers(shapes._concat)
def _concat(*parts: Tensor, axis: int) -> Tensor:
    axis = checks.one_axis("concat", axis, parts[0].shape)
    columns: list[Sequence[int]] = list(zip(*(part.shape for part in parts), strict=True))
    shape = replaced([functools.reduce(agreed, each) for each in columns], axis, sum(columns[axis]))
    return emit("concat", parts[0].dtype, shape, tensors=list(parts), axis=axis)


@lowers(shapes._stack)
def _stack(*parts: Tensor, axis: int) -> Tensor:
    return _concat(*(part.unsqueeze(axis) for part in parts), axis=axis)
