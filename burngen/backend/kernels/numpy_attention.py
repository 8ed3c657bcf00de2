"""Attention's weights on NumPy, and long inputs block by block."""

import math
from collections.abc import Iterator

import numpy as np

from burngen.backend.kernels import sums
from burngen.backend.kernels.attention import (
    LOWEST,
    Inputs,
    Settings,
    gradients,
    grouped,
    weighted,
    weights_of,
)
from burngen.backend.protocol import Array

Index = tuple[slice, ...]

_FEW_KEYS = 256
"""NumPy reduces rows up to this long slowly, one at a time."""
_LONG, _LARGE = 1 << 18, 1 << 22
"""Blocks pay off past so many scores in one head, and in all."""
_ROWS = 256
"""How many rows of scores a block has: enough for fast products."""


def softmax_of_scores(
    query: Array,
    key: Array,
    bias: Array | None,
    mask: Array | None,
    length: Array | None,
    causal: bool,
    low: float,
    quiet: bool,
) -> Array:
    """The softmax of `query @ key.mT + bias`, in which scores under `mask` are `low`.

    No query sees the keys from `length` on. If `causal`, each sees one key fewer than the next.
    """
    (batch, heads, queries, _), keys = query.shape, key.shape[2]
    if keys > _FEW_KEYS:
        axis, store = 3, np.empty((batch, heads, queries, keys), query.dtype)
        scores = store
    else:  # With the keys first in memory, each pass below runs along one long contiguous axis.
        axis, store = 0, np.empty((keys, batch, heads, queries), query.dtype)
        scores = store.transpose(1, 2, 3, 0)
    np.matmul(key, grouped(query, key).mT, out=grouped(scores, key).mT)
    if bias is not None:
        scores += bias
        np.copyto(scores, LOWEST, where=bias == -np.inf)
    if mask is not None:
        np.copyto(scores, low, where=mask)
    if length is not None:
        keys = int(length)
        scores[..., keys:] = -np.inf
    if causal:
        order = np.arange(queries)
        np.copyto(scores[..., keys - queries : keys], -np.inf, where=order > order[:, None])
    store -= np.maximum.reduce(store, axis, keepdims=True)
    np.exp(store, out=store)
    total = sums.total(store, (axis,), True)
    store *= np.reciprocal(total + 1 if quiet else total)
    return scores


def is_long(query: Array, key: Array) -> bool:
    """Whether to go block by block."""
    scores: int = query.shape[2] * key.shape[2]
    return scores > _LONG and bool(math.prod(query.shape[:2]) * scores > _LARGE)


def in_blocks(inputs: Inputs, settings: Settings) -> Array:
    """Attention's result, with the weights of only one block in memory at a time."""
    out = np.empty((*inputs.query.shape[:3], inputs.value.shape[3]), inputs.query.dtype)
    for block, rows, _ in _blocks(inputs, settings.causal):
        out[rows] = weighted(weights_of(block, settings), block, settings)
    return out


def gradients_in_blocks(
    grad: Array, out: Array, inputs: Inputs, settings: Settings, of_bias: bool
) -> tuple[Array, ...]:
    """Those of the query, the key, the value and the bias. Each block's weights are recomputed."""
    for_query, for_key, for_value = (np.zeros_like(array) for array in inputs[:3])
    for_bias = np.zeros(inputs.bias.shape, out.dtype) if of_bias else None
    for block, rows, columns in _blocks(inputs, settings.causal):
        parts = gradients(grad[rows], out[rows], weights_of(block, settings), block, settings)
        for_query[rows] = parts[0]
        for_key[columns] += parts[1]
        for_value[columns] += parts[2]
        if for_bias is not None:
            share = _share(for_bias, (*rows, columns[2]))
            spread = tuple(axis for axis in range(4) if share.shape[axis] == 1)
            share += sums.total(parts[3], spread, True)
    return for_query, for_key, for_value, for_bias


def _blocks(inputs: Inputs, causal: bool) -> Iterator[tuple[Inputs, Index, Index]]:
    """The same work as small problems, each with where its queries and its keys lie.

    A block has some queries of the heads that share one key head, and only the keys they can see.
    """
    query, key, value, *pairwise, length = inputs
    (batch, heads, queries, _), kv_heads = query.shape, key.shape[1]
    keys = key.shape[2] if length is None else int(length)
    group = heads // kv_heads
    step = math.ceil(_ROWS / group)
    for row, head, at in np.ndindex(batch, kv_heads, math.ceil(queries / step)):
        stop = min((at + 1) * step, queries)
        seen = slice(keys - queries + stop if causal else keys)
        rows = slice(row, row + 1), slice(head * group, (head + 1) * group), slice(at * step, stop)
        columns = slice(row, row + 1), slice(head, head + 1), seen
        shares = [None if array is None else _share(array, (*rows, seen)) for array in pairwise]
        block = Inputs._make([query[rows], key[columns], value[columns], *shares, None])
        yield block, rows, columns


def _share(array: Array, block: Index) -> Array:
    """The view, for one block of the scores, of an array that broadcasts to them."""
    array = array[(None,) * (4 - array.ndim)]
    return array[*(slice(1) if n == 1 else at for n, at in zip(array.shape, block, strict=True))]
