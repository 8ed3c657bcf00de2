"""Attention: one operator from operator set 23 on, and before that two products and a softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from burngen.backend.sizes import Dim, Size, at_least
from burngen.export.graph import Value
from burngen.export.onnx.builder import INT64
from burngen.export.onnx.operation import Operation
from burngen.tensor.dtypes import FLOAT32

# Far enough below any score to absorb it in a sum, and still no mark for "leave this key out".
_MASKED = -1e30


def attend_heads(
    o: Operation,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    mask: Value | None,
    kept: None,
    length: Value | None,
    causal: bool,
    dropout: float,
    min_float: float,
    quiet: bool,
    scale: float | None,
) -> str | None:
    """Both forms add the mask to the scores, which replaces them only if it is low enough."""
    if quiet or length is not None or (mask is not None and min_float > _MASKED):
        return None
    parts, (_, heads, queries, width), keys = (query, key, value), query.shape, key.shape[2]
    if isinstance(heads, Size) or isinstance(key.shape[1], Size) or isinstance(width, Size):
        return None
    scale = 1 / math.sqrt(width) if scale is None else scale
    # The operator takes the scale's square root, and onnxruntime's fails on an empty tensor.
    fits = o.builder.opset >= 23 and scale > 0
    fits = fits and all(size == keys or at_least(size, 1) for size in (*query.shape, *value.shape))
    plain = mask is None and bias is None
    if o.dtype != FLOAT32 and not (fits and plain):
        return None
    if fits and plain and (not causal or queries == keys):
        return _operator(o, parts, is_causal=int(causal), scale=float(scale))
    added = None if bias is None else o("Max", bias, _MASKED)
    if mask is not None:
        added = o("Where", o.builder.value(mask), _MASKED, added or 0)
    if causal and queries != 1:  # The last query lines up with the last key.
        later = o("Expand", -math.inf, o.builder.shape([queries, keys]))
        later = o("Trilu", later, o.builder.operand(keys - queries + 1, INT64))
        added = o("Add", added, later) if added else later
    if not fits:
        return _products(o, query, key, value, added, scale)
    masks = [o("Expand", added, o.builder.shape([1, 1, queries, keys]))] if added else []
    return _operator(o, parts, *masks, scale=float(scale))


def _products(
    o: Operation, query: Value, key: Value, value: Value, added: str | None, scale: float
) -> str:
    """Queries that share a key head become one longer head, so that no key is copied."""
    (batch, heads, queries, _), (_, shared, keys, _) = query.shape, key.shape

    def with_heads(x: Value | str, count: Dim, last: Dim) -> str:
        shape = [batch, count, heads // count * queries, last]
        return o.operand(x) if heads == shared else o.builder.reshape(o.operand(x), shape)

    turned = o("Transpose", key, perm=(0, 1, 3, 2))
    scores = o("MatMul", with_heads(query, shared, query.shape[3]), turned)
    scores = scores if scale == 1 else o("Mul", scores, scale)
    if added:
        scores = with_heads(o("Add", with_heads(scores, heads, keys), added), shared, keys)
    return with_heads(o("MatMul", o("Softmax", scores, axis=-1), value), heads, value.shape[3])


def _operator(o: Operation, parts: Sequence[Value], *mask: str, **settings: float) -> str:
    """Where the heads were only just moved to the front, let the operator split them itself."""
    swap, (heads, shared) = (0, 2, 1, 3), (part.shape[1] for part in parts[:2])
    assert isinstance(heads, int) and isinstance(shared, int)
    if heads != shared:
        # onnxruntime 1.23 pairs shared heads with the wrong queries, so each query gets its own.
        owners = o.constant(np.arange(shared).repeat(heads // shared))
        repeated = (o("Gather", part, owners, axis=1) for part in parts[1:])
        return o("Attention", parts[0], *repeated, *mask, **settings)
    unmoved = [o.builder.input_of(o.operand(part), "Transpose", perm=swap) for part in parts]
    if None in unmoved:
        return o("Attention", *parts, *mask, **settings)
    merged = (o("Reshape", each, o.constant([0, 0, -1])) for each in unmoved)
    out = o("Attention", *merged, *mask, q_num_heads=heads, kv_num_heads=heads, **settings)
    return o("Transpose", o("Reshape", out, o.constant([0, 0, heads, -1])), perm=swap)
