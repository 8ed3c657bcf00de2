"""Attention: one operator from operator set 23 on, and before that two products and a softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from burngen.backend.sizes import Dim, Size, maximum
from burngen.export.graph import Value
from burngen.export.onnx.builder import INT64
from burngen.export.onnx.operation import Operation
from burngen.tensor.dtypes import FLOAT32

# Far enough below any score to absorb it in a sum, and still no mark for "leave this key out".
_MASKED = -1e30
# Moves the heads before the positions, or back.
_SWAP = (0, 2, 1, 3)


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
    (_, heads, queries, width), keys = query.shape, key.shape[2]
    if isinstance(heads, Size) or isinstance(key.shape[1], Size) or isinstance(width, Size):
        return None
    scale = 1 / math.sqrt(width) if scale is None else scale
    plain = mask is None and bias is None
    if o.dtype != FLOAT32 and not (_has_operator(o, scale) and plain):
        return None
    is_exposed = not o.builder.exposed.isdisjoint((key, value, bias))
    hiding = (x for x in (mask, bias if bias in o.builder.exposed else None) if x is not None)
    if is_exposed and any(size != 1 for x in hiding for size in x.shape[-3:-1]):
        return None  # Each query has keys of its own to be kept from, which the body does.
    if not plain:
        hidden = _added(o, bias, mask, causal, queries, keys) or ""
        by_key = o("Expand", hidden, o.shape([1, 1, 1, keys]))
        unseen = o("LessOrEqual", o("ReduceMax", by_key, o.constant([1, 2]), keepdims=0), _MASKED)
        key, value = _without_junk(o, key, unseen), _without_junk(o, value, unseen)
    if not (is_exposed and causal and queries != 1):
        return _attended(o, (query, key, value), bias, mask, causal, scale)
    parts = query, _finite(o, key), _finite(o, value)
    return o("Add", _attended(o, parts, bias, mask, causal, scale), _junk_so_far(o, key, value))


def _has_operator(o: Operation, scale: float) -> bool:
    return o.builder.opset >= 23 and scale > 0  # The operator takes its square root.


def _attended(
    o: Operation,
    parts: Sequence[Value],
    bias: Value | None,
    mask: Value | None,
    causal: bool,
    scale: float,
) -> str:
    query, fits = parts[0], _has_operator(o, scale)
    queries, keys = query.shape[2], parts[1].shape[2]
    if fits and mask is None and bias is None and (not causal or queries == keys):
        return _operator(o, parts, is_causal=int(causal), scale=float(scale))
    added = _added(o, bias, mask, causal, queries, keys)
    # The least shape that has all of the mask's elements, and a row for each query.
    leading = [(1, 1, 1, 1, *x.shape)[-4:-2] for x in (bias, mask) if x is not None]
    spans = [
        n if any(each[at] != 1 for each in leading) else 1 for at, n in enumerate(query.shape[:2])
    ]
    shape = (*spans, queries, keys)
    if not fits:
        return _products(o, parts, added, shape, scale)
    masks = [o.filled(o("Expand", added, o.shape(shape)), shape)] if added else []
    return _operator(o, parts, *masks, scale=float(scale))


def _without_junk(o: Operation, x: Value, unseen: str) -> Value:
    """Keys or values, with zeros at each position that no query sees and that is not finite.

    Adding a mask does not hide a nan, and neither does a weight of 0.
    """
    unmoved = o.builder.input_of(o.operand(x), "Transpose", perm=_SWAP)
    name, others = unmoved or o.operand(x), o.constant([2, 3] if unmoved else [1, 3])
    is_junk = o("IsNaN", o("Mul", o("ReduceSum", name, others, keepdims=0), 0))
    name = o("Where", o("Unsqueeze", o("And", unseen, is_junk), others), 0, name)
    return o.named(o("Transpose", name, perm=_SWAP) if unmoved else name, x)


def _finite(o: Operation, x: Value) -> Value:
    """`x` with 0 for each inf and nan."""
    return o.named(o("Where", o("IsNaN", o("Mul", x, 0)), 0, x), x)


def _junk_so_far(o: Operation, key: Value, value: Value) -> str:
    """For each causal query, what `_finite` took out up to its position. It is 0 if nothing."""
    (_, heads, queries, _), (_, shared, keys, _) = o.result.shape, key.shape
    assert isinstance(heads, int) and isinstance(shared, int)
    from_keys = o("ReduceSum", o("Mul", key, 0), o.constant([3]))
    junk = o("Add", o("Sub", value, _finite(o, value)), from_keys)
    junk = o("CumSum", junk, o.constant(2))
    if queries != keys:
        junk = o("Slice", junk, *map(o.builder.size, (keys - queries, keys, 2)))
    owners = o.constant(np.arange(shared).repeat(heads // shared))
    return junk if heads == shared else o("Gather", junk, owners, axis=1)


def _added(
    o: Operation, bias: Value | None, mask: Value | None, causal: bool, queries: Dim, keys: Dim
) -> str | None:
    """What the scores get, as one tensor that layers with the same mask share."""
    added = None if bias is None else o("Max", bias, _MASKED)
    if mask is not None:
        added = o("Where", o.builder.value(mask), _MASKED, added or 0)
    if not causal or queries == 1:
        return added
    later = o("Expand", -math.inf, o.shape([queries, keys]))
    # The last query lines up with the last key.
    later = o("Trilu", later, o.builder.operand(keys - queries + 1, INT64))
    return o("Where", o("IsInf", later), later, added) if added else later


def _products(
    o: Operation, parts: Sequence[Value], added: str | None, shape: Sequence[Dim], scale: float
) -> str:
    """Queries that share a key head become one longer head, so that no key is copied."""
    (query, key, value), builder = parts, o.builder
    group = query.shape[1] // key.shape[1]

    def grouped(x: str, batch: Dim, heads: Dim, queries: Dim, last: Dim) -> str:
        return builder.reshape(x, (batch, heads // group, group * queries, last))

    rows = o.operand(query)
    if group != 1:
        rows = grouped(rows, *query.shape)
    if group != 1 and added:
        shape = shape[0], maximum(shape[1], group), *shape[2:]
        added = grouped(o("Expand", added, builder.shape(shape)), *shape)
    scores = o("MatMul", rows, o("Transpose", key, perm=(0, 1, 3, 2)))
    scores = scores if scale == 1 else o("Mul", scores, scale)
    out = o("MatMul", o("Softmax", o("Add", scores, added) if added else scores, axis=-1), value)
    return out if group == 1 else builder.reshape(out, o.result.shape)


def _operator(o: Operation, parts: Sequence[Value], *mask: str, **settings: float) -> str:
    """Where the heads were only just moved to the front, let the operator split them itself."""
    heads, shared = (part.shape[1] for part in parts[:2])
    assert isinstance(heads, int) and isinstance(shared, int)
    unmoved = [o.builder.input_of(o.operand(part), "Transpose", perm=_SWAP) or "" for part in parts]
    if heads != shared or not all(unmoved):
        query, *others = map(o.filled, parts)
        if heads != shared:
            # onnxruntime 1.23 pairs shared heads with the wrong queries, so each gets its own.
            owners = o.constant(np.arange(shared).repeat(heads // shared))
            others = [o("Gather", part, owners, axis=1) for part in others]
        return o.cut(o("Attention", query, *others, *mask, **settings))
    merged = []
    for name, (batch, _, length, width) in zip(unmoved, (x.shape for x in parts), strict=True):
        shape = batch, length, heads * width
        merged.append(o.filled(o.builder.reshape(name, shape, shape[:2]), shape))
    out = o("Attention", *merged, *mask, q_num_heads=heads, kv_num_heads=heads, **settings)
    batch, _, queries, width = o.result.shape
    out = o("Reshape", out, o.constant([0, 0, heads, -1]))
    return o("Transpose", o.cut(out, (batch, queries, heads, width)), perm=_SWAP)
