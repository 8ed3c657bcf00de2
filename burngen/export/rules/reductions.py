"""Rules for the operations along axes, and for products."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from burngen.export.graph import REDUCTIONS
from burngen.export.recording import emit, same
from burngen.export.registry import lowers
from burngen.export.rules.extents import broadcast, most, replaced
from burngen.tensor import Tensor, where
from burngen.tensor.checks import Axes, many_axes
from burngen.tensor.dtypes import BOOL, INT32, accumulator, is_half
from burngen.tensor.operands import widened
from burngen.tensor.ops import indexing, linalg, loss, reductions


def _reduced(shape: Sequence[int], axes: Sequence[int], keepdims: bool) -> list[int]:
    return [
        1 if at in axes else size for at, size in enumerate(shape) if keepdims or at not in axes
    ]


def _countable(x: Tensor) -> Tensor:
    return x.astype(INT32) if x.dtype == BOOL else x


def _reduce(op: str, x: Tensor, *, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    if op in ("sum", "prod"):
        x = x.astype(accumulator(x.dtype))
    if not axes:
        return same(x)
    wide, shape = _countable(x), _reduced(x.shape, axes, keepdims)
    return emit(op, wide.dtype, shape, x=wide, axes=axes, keepdims=keepdims).astype(x.dtype)


for _name in REDUCTIONS:
    lowers(getattr(reductions, f"_{_name}"))(functools.partial(_reduce, _name))


@lowers(reductions._any)
def _any(x: Tensor, *, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return x.astype(BOOL).sum(axes, keepdims=keepdims) > 0


@lowers(reductions._all)
def _all(x: Tensor, *, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return (~x.astype(BOOL)).sum(axes, keepdims=keepdims) == 0


@lowers(reductions.var)
def _var(x: Tensor, axis: Axes, ddof: int, keepdims: bool) -> Tensor:
    axes, wide = many_axes("var", axis, x.shape), widened(x)
    squares = (wide - wide.mean(axes, keepdims=True)) ** 2
    count = most(math.prod(x.shape[at] for at in axes) - ddof, 0)
    out = squares.sum(axes, keepdims=keepdims) / count
    return out.astype(x.dtype) if is_half(x.dtype) else out


@lowers(reductions._cumsum)
def _cumsum(x: Tensor, *, axis: int) -> Tensor:
    x = _countable(x)
    return emit("cumsum", x.dtype, x.shape, x=x, axis=axis)


@lowers(reductions._arg_extreme)
def _arg_extreme(x: Tensor, *, which: str, axis: int | None, keepdims: bool) -> Tensor:
    if axis is None:
        found = _arg_extreme(x.flatten(), which=which, axis=0, keepdims=False)
        return found.reshape((1,) * x.ndim) if keepdims else found
    shape = _reduced(x.shape, [axis], keepdims)
    return emit(which, INT32, shape, x=_countable(x), axis=axis, keepdims=keepdims)


def _softmax(op: str, x: Tensor, *, axes: tuple[int, ...]) -> Tensor:
    if len(axes) == 1:
        return emit(op, x.dtype, x.shape, x=x, axis=axes[0])
    total = x.logsumexp(axes, keepdims=True)
    logs = x - where(total == -math.inf, 0, total)
    return logs.exp() if op == "softmax" else logs


for _name in ("softmax", "log_softmax"):
    lowers(getattr(reductions, f"_{_name}"))(functools.partial(_softmax, _name))


@lowers(reductions._logsumexp)
def _logsumexp(x: Tensor, *, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    peak = _reduce("max", x, axes=axes, keepdims=True)
    peak = where(peak.isfinite(), peak, 0)
    out = (x - peak).exp().sum(axes, keepdims=True).log() + peak
    return out if keepdims else out.squeeze(axes)


@lowers(loss._cross_entropy)
def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return -logits.log_softmax().gather(-1, labels.unsqueeze(-1)).squeeze(-1)


@lowers(indexing._argsort)
def _argsort(x: Tensor, *, axis: int, descending: bool) -> Tensor:
    return emit("argsort", INT32, x.shape, x=x, axis=axis, descending=bool(descending))


@lowers(indexing.topk)
def _topk(x: Tensor, k: int, axis: int) -> tuple[Tensor, Tensor]:
    indices = x.argsort(axis, descending=True).narrow(axis, 0, k)
    return x.gather(axis, indices), indices


@lowers(linalg._matmul)
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == BOOL:
        return _matmul(_countable(a), _countable(b)) > 0
    if b.ndim == 1:
        return _matmul(a, b.unsqueeze(1)).squeeze(-1)
    if a.ndim == 1:
        return _matmul(a.unsqueeze(0), b).squeeze(-2)
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), *replaced(a.shape[-2:], 1, b.shape[-1]))
    return emit("matmul", a.dtype, shape, a=a, b=b)


@lowers(linalg._linear)
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x @ weight if bias is None else x @ weight + bias
