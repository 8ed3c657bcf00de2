"""Finds the tensors that may hold an inf or a nan, for the targets to guard only those."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from burngen.export.graph import Call, Constant, Graph, Node, Value, Weight, values_in, walk
from burngen.tensor.dtypes import is_float

_PARTIAL = {"log", "log1p", "sqrt", "asin", "acos", "acosh", "atanh"}
_DIVISIONS = {"divide", "floor_divide", "remainder"}
# What comes out of these is finite, or is a nan in Python too.
_FINITE = {"matmul", "conv", "conv_transpose", "exp", "tanh", "sigmoid", "softmax", "lstm", "gru"}


def exposed(graph: Graph) -> set[Value]:
    """The keys, values and biases that may hold either, of each attention that may hide a key.

    Python keeps one at a hidden key from its query. The attention of ONNX and of Burn does not,
    since 0 times a nan is nan.

    It may come from a float input, a stored tensor, or arithmetic that is not defined everywhere.
    A cache holds only what the model put there. Overflow is not foreseen.
    """
    calls = [node.args for node in graph.nodes() if node.op == "attend_heads"]
    if not any(args["causal"] or args["mask"] or args["bias"] for args in calls):
        return set()
    reached = {
        value
        for name, value in graph.inputs.items()
        if is_float(value.dtype) and f"present.{name}" not in graph.outputs
    }
    _spread([graph.root], reached, is_inner=False)
    found: set[Value] = set()
    for args in calls:
        operands = values_in([args["key"], args["value"], args["bias"]])
        odd = {x for x in operands if x in reached or _holds_one(x)}
        if args["causal"] or args["mask"] or args["bias"] in odd:
            found |= odd
    return found


def _spread(nodes: Iterable[Node], reached: set[Value], *, is_inner: bool) -> None:
    """The steps inside an operation, such as the root in a norm, make no nan of their own."""
    for node in nodes:
        makes_one = not is_inner and _makes_one(node)
        if node.body is not None:
            _spread(node.body, reached, is_inner=is_inner or not isinstance(node, Call))
        elif any(x in reached or _holds_one(x) for x in values_in(node.args)):
            makes_one = True
        if makes_one:
            reached.update(x for x in values_in(node.result) if is_float(x.dtype))


def _makes_one(node: Node) -> bool:
    if node.op in _DIVISIONS:
        return isinstance(node.args["b"], Value) or node.args["b"] == 0
    if node.op == "power":
        exponent = node.args["b"]
        return not (isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0)
    numbers = (one for one in node.args.values() if isinstance(one, float))
    return node.op in _PARTIAL or not all(map(math.isfinite, numbers))


def _holds_one(x: Value) -> bool:
    return not np.isfinite(_stored_floats(x)).all()


def _stored_floats(x: Value) -> Any:
    if not is_float(x.dtype) or not isinstance(x, Constant | Weight):
        return ()
    return x.data if isinstance(x, Constant) else x.tensor.numpy()


def unbounded(graph: Graph) -> set[Value]:
    """What an infinity may reach, from the model or from an input such as an additive mask.

    Burn's softmax gives nan for a row of minus infinity.
    """
    found = {value for value in graph.inputs.values() if is_float(value.dtype)}
    # Attention's own infinities hide later keys, and never a whole row.
    attending = set(walk(node for node in graph.nodes() if node.op == "attend_heads"))
    for node in graph.core():
        if node.op not in _FINITE and is_float(node.result.dtype):
            operands = set(values_in(node.args))
            found |= {x for x in operands - found if np.isinf(_stored_floats(x)).any()}
            numbers = (one for one in node.args.values() if isinstance(one, float))
            has_number = node not in attending and any(map(math.isinf, numbers))
            if has_number or node.op in ("log", "log1p") or operands & found:
                found.add(node.result)
    return found
