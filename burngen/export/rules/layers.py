"""Rules for the layers' own operations: windows, norms, attention and recurrences."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from burngen.backend.kernels import Window
from burngen.backend.kernels.attention import LOWEST, grouped, ungrouped
from burngen.export.recording import emit, is_symbolic, refuse
from burngen.export.registry import lowers
from burngen.export.rules.extents import equal, most, whole
from burngen.tensor import Tensor, concat, where
from burngen.tensor.operands import widened
from burngen.tensor.ops import attention, conv, interpolation, norm, pool, recurrence, settings

Shape = tuple[int, ...]


@lowers(conv.fit_window)
def _fit_window(
    place: str, shape: Shape, size: Shape, stride: Shape, padding: Any, dilation: Shape
) -> Window:
    window, amounts = (
        Window(size, stride, (), dilation),
        settings.padding(place, padding, len(size)),
    )
    if amounts != "same":
        return window._replace(padding=settings.sides(amounts))
    axes = zip(shape[2:], stride, window.span, strict=True)
    totals = [most((n - 1) // step * step + span - n, 0) for n, step, span in axes]
    return window._replace(padding=tuple((total // 2, total - total // 2) for total in totals))


def _slide(op: str, x: Tensor, channels: int, window: Window, fill: float, **args: Any) -> Tensor:
    if is_symbolic(window.padding):  # The targets take padding as a setting, which is fixed.
        x = x.pad([(0, 0), (0, 0), *window.padding], fill)
        window = window._replace(padding=((0, 0),) * len(window.size))
    shape = (x.shape[0], channels, *window.positions(x.shape[2:]))
    return emit(op, x.dtype, shape, x=x, stride=window.stride, padding=window.padding, **args)


@lowers(conv._conv)
def _conv(x: Tensor, weight: Tensor, bias: Tensor | None, *, window: Window, groups: int) -> Tensor:
    args = {"weight": weight, "bias": bias, "dilation": window.dilation, "groups": groups}
    return _slide("conv", x, weight.shape[0], window, 0, **args)


@lowers(conv._conv_transpose)
def _conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, shape: Shape, window: Window, groups: int
) -> Tensor:
    return emit(
        "conv_transpose",
        x.dtype,
        shape,
        x=x,
        weight=weight,
        bias=bias,
        stride=window.stride,
        padding=tuple((before, before) for before, _ in window.padding),
        padding_out=tuple(before - after for before, after in window.padding),
        dilation=window.dilation,
        groups=groups,
    )


@lowers(pool._max_pool)
def _max_pool(x: Tensor, *, window: Window) -> Tensor:
    args = {"kernel_size": window.size, "dilation": window.dilation}
    return _slide("max_pool", x, x.shape[1], window, -math.inf, **args)


@lowers(pool._average)
def _average(x: Tensor, window: Window, counted: pool.Sides) -> Tensor:
    def average(x: Tensor, window: Window, with_padding: bool) -> Tensor:
        args = {"kernel_size": window.size, "count_include_pad": with_padding}
        return _slide("avg_pool", x, x.shape[1], window, 0, **args)

    rest = pool.uncounted(window, counted)
    if all(equal(pair, (0, 0)) for pair in rest.padding):
        return average(x, window, True)
    if not is_symbolic(window.padding) and not any(map(any, counted)):
        return average(x, window, False)
    ones = Tensor.ones((1, 1, *window._replace(padding=counted).padded(x.shape[2:])), x.dtype)
    return average(x, window, True) / average(ones, rest, True)


@lowers(settings.position)
def _position(place: str, name: str, value: Any) -> int:
    return whole(value)


@lowers(settings.extents)
def _extents(place: str, name: str, value: Any, axes: int) -> Shape:
    return tuple(map(whole, value if isinstance(value, list | tuple) else [value] * axes))


@lowers(interpolation.scaled_size)
def _scaled_size(place: str, size: int, factor: float) -> int:
    numerator, denominator = factor.as_integer_ratio()
    if denominator > 1024:
        refuse(
            f"A dynamic axis can be scaled only by a multiple of 1/1024, such as 1.5, and not by "
            f"{factor}. Give F.interpolate a size, such as x.shape[2] * 2 // 3."
        )
    return size * numerator // denominator


@lowers(norm._normalize)
def _normalize(
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    *,
    axes: Shape,
    epsilon: float,
    centre: bool,
) -> Tensor:
    out = widened(x)
    out = out - out.mean(axes, keepdims=True) if centre else out
    out = out / ((out * out).mean(axes, keepdims=True) + epsilon).sqrt()
    out = out if gamma is None else out * gamma
    return (out if beta is None else out + beta).astype(x.dtype)


@lowers(norm._stored_batch_norm)
def _batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float
) -> Tensor:
    scale, shape = gamma / (widened(variance) + epsilon).sqrt(), (-1,) + (1,) * (x.ndim - 2)
    return (x * scale.reshape(shape) + (beta - mean * scale).reshape(shape)).astype(x.dtype)


@lowers(attention.attend_heads)
def _attend_heads(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    kept: Tensor | None,
    length: Tensor | None,
    *,
    causal: bool,
    dropout: float,
    min_float: float,
    quiet: bool,
    scale: float | None,
) -> Tensor:
    if length is not None or kept is not None:
        refuse("Attention cannot be exported with a cache or with dropout. Leave them out.")
    queries, keys = query.shape[2], key.shape[2]
    wide, width = widened(query), query.shape[3]
    root = Tensor.full((), width, wide.dtype).sqrt() if is_symbolic(width) else math.sqrt(width)
    scaled = wide * (1 / root if scale is None else scale)
    scores = ungrouped(grouped(scaled, key) @ key.mT, query)
    if bias is not None:
        scores = (scores + bias.astype(scores.dtype)).clip(min=LOWEST)
    if mask is not None:
        scores = where(mask, max(min_float, float(np.finfo(scores.dtype).min)), scores)
    if causal and not equal(queries, 1):
        later = Tensor.arange(keys) > Tensor.arange(keys - queries, keys).unsqueeze(1)
        scores = where(later, -math.inf, scores)
    if quiet:
        exps = (scores - scores.max(-1, keepdims=True)).exp()
    weights = exps / (exps.sum(-1, keepdims=True) + 1) if quiet else scores.softmax()
    out: Tensor = ungrouped(grouped(weights, key) @ value, query)
    return out.astype(query.dtype)


@lowers(attention.rotate)
def _rotate(x: Tensor, turns: Tensor, *, halves: bool) -> Tensor:
    if halves:
        half = x.shape[-1] // 2
        partners = concat([x[..., half:], x[..., :half]], -1)
    else:
        partners = x.reshape(x.size // 2, 2).flip(1).reshape(x.shape)
    return x * turns[0] + partners * turns[1]


@lowers(recurrence.lstm)
def _lstm(projected: Tensor, weight: Tensor, cell: Tensor, hidden: Tensor) -> Tensor:
    shape = (projected.shape[0] + 1, projected.shape[1], weight.shape[0])
    args = {"projected": projected, "weight": weight, "cell": cell, "hidden": hidden}
    return emit("lstm", projected.dtype, shape, **args)


@lowers(recurrence.gru)
def _gru(
    projected: Tensor,
    gate_weight: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    hidden: Tensor,
    *,
    after: bool,
) -> Tensor:
    shape = (*projected.shape[:2], weight.shape[0])
    args = {"gate_weight": gate_weight, "weight": weight, "bias": bias, "hidden": hidden}
    return emit("gru", projected.dtype, shape, projected=projected, after=after, **args)


@lowers(recurrence.rnn)
def _rnn(
    projected: Tensor, weight: Tensor, hidden: Tensor, *, relu: bool, clip: float | None
) -> Tensor:
    args = {"weight": weight, "hidden": hidden, "relu": relu, "clip": clip}
    return emit("rnn", projected.dtype, projected.shape, projected=projected, **args)
