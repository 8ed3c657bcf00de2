"""The functions behind layers, for which Burn has its own."""

from __future__ import annotations

from typing import Any

from burngen.export.burn.body import Body
from burngen.export.burn.operations.common import (
    MODULE,
    OPS,
    plain_floats,
    rule,
    spread,
    width_pairs,
)
from burngen.export.burn.syntax import NONE, Expr, call, literal, prefix, some
from burngen.export.graph import Node, Value
from burngen.tensor.dtypes import is_float


@rule("linear")
def _linear(body: Body, node: Node, x: Any, weight: Value, bias: Value | None) -> Expr | None:
    if not plain_floats(node) or (bias and bias.ndim != 1):
        return None
    return call(f"{MODULE}::linear", body.tensor(x), body.tensor(weight), body.optional(bias))


@rule("embedding")
def _embedding(
    body: Body, node: Node, indices: Any, weight: Value, padding_idx: int | None
) -> Expr | None:
    is_plain = isinstance(indices, Value) and not node.has_raw_operand and is_float(weight.dtype)
    if padding_idx is not None or not is_plain:
        return None
    table = body.tensor(weight)
    return body.lookup(indices, node.result, lambda rows: call(f"{MODULE}::embedding", table, rows))


@rule("layer_norm")
def _layer_norm(body: Body, node: Node, x: Any, gamma: Any, beta: Any, epsilon: Any) -> Expr | None:
    if not plain_floats(node) or gamma is None or gamma.ndim != 1:
        return None
    settings = body.optional(beta), body.number(epsilon, x.dtype)
    return call(f"{MODULE}::layer_norm", body.tensor(x), body.tensor(gamma), *settings)


@rule("attention")
def _attention(body: Body, node: Node, quiet_softmax: bool, **others: Any) -> None:
    if quiet_softmax:
        body.refuse("Burn 0.22 has another formula for quiet_softmax. Leave it out, or use ONNX.")


@rule("attend_heads")
def _attend_heads(
    body: Body, node: Node, query: Value, key: Value, value: Value, bias: Value | None, **rest: Any
) -> Expr | None:
    """Burn's has no dropout, and gives 0 for a row that is wholly masked. Those are spelled out."""
    causal, scale = rest["causal"], rest["scale"]
    for name, one in {"queries": query, "keys": key, "values": value}.items():
        if not body.places:  # In a layer of burngen's, no source names them.
            body.name(one, name)
    dropout = body.attention_dropout()
    if rest["mask"] or rest["quiet"] or bias in body.unbounded or (dropout and dropout.value.prob):
        return None
    if not plain_floats(node) or not isinstance(times := query.shape[1] // key.shape[1], int):
        return None
    added = None
    if bias is not None:
        scores = (*query.shape[:3], key.shape[2])
        added = spread(body, bias, Value(bias.dtype, scores)).typed("Tensor<4>", "bias")
    options = call("Default::default")
    fields = [prefix("is_causal: ", literal(True))] if causal else []
    if scale is not None:
        fields.append(prefix("scale: ", call("Some", body.number(scale, query.dtype))))
    if fields:
        options = Expr("struct", f"{OPS}::AttentionModuleOptions", (*fields, prefix("..", options)))
        options = body.kept(options, "Options", "options")
    shared = [
        call("repeat_heads", body.tensor(one), times).typed("Tensor<4>")
        if times > 1
        else body.tensor(one)
        for one in (key, value)
    ]
    return call(f"{MODULE}::attention", body.tensor(query), *shared, NONE, some(added), options)


@rule("conv")
def _conv(
    body: Body, node: Node, x: Value, weight: Value, bias: Value | None, padding: Any, **rest: Any
) -> Expr:
    stride, dilation, groups = list(rest["stride"]), list(rest["dilation"]), rest["groups"]
    tensor = body.tensor(x)
    if x.ndim == 5 and any(before != after for before, after in padding):  # conv3d would panic.
        tensor, padding = tensor.method("pad", width_pairs(body, padding), 0.0), [(0, 0)] * 3
    if all(before == after for before, after in padding):
        options = call(
            f"{OPS}::ConvOptions::new", stride, [n for n, _ in padding], dilation, groups
        )
    else:
        pairs = width_pairs(body, padding)
        options = call(f"{OPS}::ConvOptions::new_with_padding", stride, pairs, dilation, groups)
    tensors = tensor, body.tensor(weight), body.optional(bias)
    return call(f"{MODULE}::conv{x.ndim - 2}d", *tensors, options.typed("Options", "options"))


@rule("conv_transpose")
def _conv_transpose(
    body: Body, node: Node, x: Value, weight: Value, bias: Value | None, padding: Any, **rest: Any
) -> Expr:
    settings = rest["stride"], [n for n, _ in padding], rest["padding_out"], rest["dilation"]
    options = call(f"{OPS}::ConvTransposeOptions::new", *settings, rest["groups"])
    tensors = body.tensor(x), body.tensor(weight), body.optional(bias)
    name = f"{MODULE}::conv_transpose{x.ndim - 2}d"
    return call(name, *tensors, options.typed("Options", "options"))


@rule("max_pool", "avg_pool")
def _pool(
    body: Body, node: Node, x: Value, kernel_size: Any, stride: Any, padding: Any, **rest: Any
) -> Expr:
    if x.ndim > 4:
        body.refuse("Burn 0.22 pools over one or two axes. Pool the third by a reshape.")
    options = call(f"{OPS}::{node.op[:3].title()}PoolOptions::new", kernel_size)
    if tuple(stride) != tuple(kernel_size):
        options = options.method("with_stride", stride)
    if any(before != after for before, after in padding):
        options = options.method("with_padding_pairs", width_pairs(body, padding))
    elif any(before for before, _ in padding):
        options = options.method("with_padding", [before for before, _ in padding])
    if set(rest.get("dilation", [1])) != {1}:
        options = options.method("with_dilation", rest["dilation"])
    if not rest.get("count_include_pad", True):
        options = options.method("with_count_include_pad", False)
    name = f"{MODULE}::{node.op}{x.ndim - 2}d"
    return call(name, body.tensor(x), options.typed("Options", "options"))


@rule("adaptive_avg_pool2d")
def _adaptive_pool(body: Body, node: Node, x: Any, output_size: Any) -> Expr | None:
    if not plain_floats(node):
        return None
    return call(f"{MODULE}::adaptive_avg_pool2d", body.tensor(x), body.shape(node.result.shape[2:]))


@rule("lstm", "gru", "rnn")
def _recurrent(body: Body, node: Node, **args: Any) -> Expr:
    body.refuse(
        f"Burn has this recurrence only as its own nn.{node.op.title()}, which this layer cannot "
        "be: it is the root, a subclass, partly frozen, tied, adapted by LoRA, or given another "
        "dtype or `lengths`. Make it a field that holds a plain layer, and leave out `lengths`."
    )
