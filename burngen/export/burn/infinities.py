"""Finds the tensors that may hold minus infinity, since Burn's softmax of such a row is NaN."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from burngen.export.graph import Constant, Graph, Node, Value, Weight, values_in
from burngen.tensor.dtypes import is_float

# What comes out of these is finite, or is NaN in Python too.
_FINITE = {"matmul", "conv", "conv_transpose", "exp", "tanh", "sigmoid", "softmax", "lstm", "gru"}


def unbounded(graph: Graph) -> set[Value]:
    """What an infinity may reach, from the model or from an input such as an additive mask."""
    found = {value for value in graph.inputs.values() if is_float(value.dtype)}
    _spread([graph.root], found, is_causal_mask=False)
    return found


def _spread(nodes: Iterable[Node], found: set[Value], *, is_causal_mask: bool) -> None:
    for node in nodes:
        if node.body is not None:
            # Attention's own infinities hide later keys, and never a whole row.
            _spread(node.body, found, is_causal_mask=is_causal_mask or node.op == "attend_heads")
        elif node.op not in _FINITE and is_float(node.result.dtype):
            operands = list(values_in(node.args))
            found.update(one for one in operands if one not in found and _is_infinite(one))
            numbers = (one for one in node.args.values() if isinstance(one, float))
            has_number = not is_causal_mask and any(map(math.isinf, numbers))
            if has_number or node.op in ("log", "log1p") or found.intersection(operands):
                found.add(node.result)


def _is_infinite(value: Value) -> bool:
    if not is_float(value.dtype) or not isinstance(value, Constant | Weight):
        return False
    return bool(np.isinf(value.data if isinstance(value, Constant) else value.tensor.numpy()).any())
