"""Scaled dot-product attention, its cache and its rotary encoding. The layers check the shapes."""

import math
from typing import Any

import numpy as np

from burngen.backend import Array, backend_of
from burngen.backend.context import context
from burngen.backend.kernels import attention_of, sequences
from burngen.backend.kernels.attention import (
    LOWEST,
    Inputs,
    Settings,
    dropped,
    gradients,
    grouped,
    ungrouped,
    weighted,
    weights_of,
)
from burngen.backend.lengths import equal, is_dynamic
from burngen.tensor.operands import namespace, widened
from burngen.tensor.operation import op
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.ops.shapes import concat
from burngen.tensor.public import public
from burngen.tensor.retention import reads
from burngen.tensor.tensor import Tensor

NO_CACHE = (
    "An AttentionCache that the model makes or holds cannot be exported. Take it as an argument, "
    "and pass one among the inputs."
)


@public
@op(promote="float", keep=[3, 4, 5, 6], saves=True, name="attention", autocast="half")
def attend_heads(
    query: Array,
    key: Array,
    value: Array,
    bias: Array,
    mask: Array,
    kept: Array,
    length: Array,
    *,
    causal: bool,
    dropout: float,
    min_float: float,
    quiet: bool,
    scale: float | None,
) -> tuple[Array, Array]:
    """Attend over `[batch, heads, positions, channels]`, to the first `length` keys if given.

    Scores under `mask` become `min_float`. Weights outside `kept` are dropped. Short inputs save
    their weights for the gradient. Long ones never hold them all, and compute them again there.
    """
    inputs = Inputs(query, key, value, bias, mask, kept, length)
    settings = Settings(causal, dropout, min_float, quiet, scale)
    if (kernels := attention_of(query)).is_long(query, key):
        return kernels.in_blocks(inputs, settings), None
    weights = weights_of(inputs, settings)
    return weighted(weights, inputs, settings), weights


@attend_heads.vjp
def _attend_heads_vjp(
    grad: Array, out: Array, *arrays: Array, needs: list[bool], saved: Array, **options: Any
) -> tuple[Array, ...]:
    inputs, settings = Inputs(*arrays), Settings(**options)
    if saved is None:
        found = attention_of(out).gradients_in_blocks(grad, out, inputs, settings, needs[3])
    else:
        found = gradients(grad, out, saved, inputs, settings)
    return *found[:3], found[3] if needs[3] else None, None, None, None


@attend_heads.composed
def _attend_heads_composed(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    kept: Tensor | None,
    length: Tensor | None,
    **options: Any,
) -> Tensor:
    settings = Settings(**options)
    weights = composed_weights(query, key, bias, mask, length, settings)
    weights = grouped(dropped(weights, kept, settings.dropout), key)
    is_causal = settings.causal and not equal(query.shape[2], 1)
    if context.recording is None or (mask is None and bias is None and not is_causal):
        mixed = weights @ value
    elif bias is None and _is_by_key(mask) and not is_causal:
        mixed = weights @ where((weights == 0).all(2).unsqueeze(-1), 0, value)
    else:
        mixed = _product_of_seen(weights, value)
    out: Tensor = ungrouped(mixed, query)
    return out.astype(query.dtype)


def composed_weights(
    query: Tensor,
    key: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    length: Tensor | None,
    settings: Settings,
) -> Tensor:
    """How much each query attends to each key, from other operations, in 32 bits or more."""
    causal, _, min_float, quiet, scale = settings
    queries, keys = query.shape[2], key.shape[2]
    wide, width = widened(query), query.shape[3]
    root = Tensor.full((), width, wide.dtype).sqrt() if is_dynamic(width) else math.sqrt(width)
    scaled = wide * (1 / root if scale is None else scale)
    scores = ungrouped(grouped(scaled, key) @ key.mT, query)
    if bias is not None:
        scores = where(bias == -math.inf, LOWEST, scores + bias.astype(scores.dtype))
    if mask is not None:
        scores = where(mask, max(min_float, float(np.finfo(scores.dtype).min)), scores)
    if length is not None or (causal and not equal(queries, 1)):
        slots = Tensor.arange(keys, device=key.device)
        last = Tensor.arange(keys - queries, keys, device=key.device).unsqueeze(1)
        if length is not None:
            last = (last if causal else keys - 1) + (length - keys)
        scores = where(slots > last, -math.inf, scores)
    if quiet:
        exps = (scores - scores.max(-1, keepdims=True)).exp()
    weights: Tensor = exps / (exps.sum(-1, keepdims=True) + 1) if quiet else scores.softmax()
    return weights


def _is_by_key(mask: Tensor | None) -> bool:
    """Whether the mask is the same for all heads and queries, as one for padding is."""
    return mask is not None and all(equal(size, 1) for size in mask.shape[-3:-1])


def _product_of_seen(weights: Tensor, value: Tensor) -> Tensor:
    """`weights @ value`, in which an inf or a nan reaches only the rows that give it a weight."""
    is_finite = value.isfinite()
    is_reached = weights @ (~is_finite).any(3, keepdims=True).astype(weights.dtype) > 0
    others = where(is_finite, 0, value).sum(2, keepdims=True)
    return weights @ where(is_finite, value, 0) + where(is_reached, others, 0)


@op(name="attention", refusal=NO_CACHE, raw_rule=True)
def append(stored: Array, block: Array, position: Array, *, capacity: int) -> Array:
    """`stored` with `block` from slot `position` of axis 2 on. Later slots may be left off."""
    return sequences(stored).append(stored, block, position, capacity)


@append.vjp
def _append_vjp(
    grad: Array, out: Array, stored: Array, block: Array, position: Array, *, capacity: int
) -> tuple[Array, Array, None]:
    backend, slots = backend_of(grad), stored.shape[2]
    starts = [0, 0, position, 0]
    earlier = backend.write_slice(grad, starts, backend.xp.zeros_like(block))[:, :, :slots]
    for_stored = backend.write_slice(backend.xp.zeros_like(stored), [0, 0, 0, 0], earlier)
    return for_stored, backend.read_slice(grad, starts, block.shape), None


@op(promote="float", name="RotaryEncoding")
def rotate(x: Array, turns: Array, *, halves: bool) -> Array:
    """Turn each pair of channels. `turns` stacks the cosines and the signed sines.

    As seven operations, this would be a tenth of a small language model's decoding step.
    """
    return x * turns[0] + _partners(x, halves) * turns[1]


@rotate.vjp
@reads("turns", x="turns")
def _rotate_vjp(
    grad: Array, out: Array, x: Array, turns: Array, *, halves: bool, needs: list[bool]
) -> tuple[Array, Array]:
    for_x = grad * turns[0] + _partners(grad * turns[1], halves)
    if not needs[1]:
        return for_x, None
    both = namespace(x).stack([grad * x, grad * _partners(x, halves)], -turns.ndim)
    return for_x, both


@rotate.composed
def _rotate_composed(x: Tensor, turns: Tensor, *, halves: bool) -> Tensor:
    if halves:
        half = x.shape[-1] // 2
        partners = concat([x[..., half:], x[..., :half]], -1)
    else:
        partners = x.reshape(x.size // 2, 2).flip(1).reshape(x.shape)
    return x * turns[0] + partners * turns[1]


def _partners(x: Array, halves: bool) -> Array:
    """`x` with the two channels of each pair swapped."""
    *leading, width = x.shape
    if halves:
        return x.reshape(*leading, 2, width // 2)[..., ::-1, :].reshape(x.shape)
    return x.reshape(*leading, width // 2, 2)[..., ::-1].reshape(x.shape)
