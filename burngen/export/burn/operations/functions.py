"""The functions behind layers, for which Burn has its own."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from burngen.export.burn.body import Body
from burngen.export.burn.numbers import axes
from burngen.export.burn.operations.common import MODULE, OPS, plain_floats, rule, width_pairs
from burngen.export.burn.parts import tensor_type
from burngen.export.burn.syntax import NONE, Expr, call, literal, prefix, some
from burngen.export.graph import Cache, Node, Value
from burngen.tensor.dtypes import is_float

_MASKED = -1e30  # The score that `attention_inputs` gives a masked key.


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
    """Burn's own function, or a helper around it. A mask with a `min_float` is spelled out."""
    causal, scale, mask = rest["causal"], rest["scale"], rest["mask"]
    for name, one in {"queries": query, "keys": key, "values": value}.items():
        if not body.places:  # In a layer of burngen's, no source names them.
            body.values[one] = body.kept(body.tensor(one), "Tensor<4>", name)
            body.name(one, name)
    if rest["quiet"] or (mask and rest["min_float"] > _MASKED) or not plain_floats(node, mask):
        return None
    options = call("Default::default")
    # A flag may stand here once the runs of the method are merged.
    flags = (*body.params, *body.owner.struct.fields.values())
    may_vary = any(getattr(one, "type", str(one)) == "bool" for one in flags)
    fields = [prefix("is_causal: ", literal(bool(causal)).typed("bool"))] * (causal or may_vary)
    if scale is not None:
        fields.append(prefix("scale: ", call("Some", body.number(scale, query.dtype))))
    if fields:
        options = Expr("struct", f"{OPS}::AttentionModuleOptions", (*fields, prefix("..", options)))
        options = body.kept(options, "Options", "options")
    tensors = list(map(body.tensor, (query, key, value)))
    dropout = body.attention_dropout()
    is_dropping = dropout is not None and dropout.value.prob > 0
    has_options = any(one.type.startswith("Option<Tensor") for one in body.params)
    needs_guard = body.may_leak and (causal or may_vary)
    needs_helper = mask or bias or is_dropping or has_options or needs_guard
    if not needs_helper and query.shape[1] == key.shape[1]:
        return call(f"{MODULE}::attention", *tensors, NONE, NONE, options)
    given = tensors, _pairwise(body, mask, "mask"), _pairwise(body, bias, "bias"), options
    if dropout and is_dropping:
        return call("attend_dropping", *given, prefix("&", body.part(dropout)))
    return call("attend", *given)


def _pairwise(body: Body, x: Value | None, name: str) -> Expr:
    """A mask or a bias, as the helpers take it."""
    if x is None:
        return NONE
    given = body.aligned(body.uncut.get(x, x), 4)
    return some(given).typed(f"Option<{tensor_type(x.dtype, 4)}>", name)


@rule("filled_slots")
def _filled_slots(body: Body, node: Node, x: Value) -> None:
    body.uncut[node.result] = x  # `attend` cuts a mask or a bias itself.


@rule("cache_append")
def _append(body: Body, node: Node, cache: Cache, key: Value, value: Value) -> Expr:
    """The results take the names of what was appended, as they do in Python."""
    for one, whole, name in zip((key, value), node.result, ("keys", "values"), strict=True):
        body.name(one, name)
        body.wanted[whole] = body.hint(one) or name
    appended = body.values[cache].method("append", body.tensor(key), body.tensor(value))
    return replace(appended, acts=True)


@rule("cache_keys", "cache_values")
def _cached(body: Body, node: Node, cache: Cache) -> Expr:
    body.wanted[node.result] = name = node.op.removeprefix("cache_")
    return body.values[cache].method(name)


@rule("conv")
def _conv(
    body: Body, node: Node, x: Value, weight: Value, bias: Value | None, padding: Any, **rest: Any
) -> Expr:
    tensor, settings = body.tensor(x), (rest["dilation"], rest["groups"])
    if x.ndim == 5 and any(before != after for before, after in padding):  # conv3d would panic.
        tensor, padding = tensor.method("pad", width_pairs(body, padding), 0.0), [(0, 0)] * 3
    if all(before == after for before, after in padding):
        new, amounts = "new", literal([before for before, _ in padding])
    else:
        new, amounts = "new_with_padding", width_pairs(body, padding)
    options = call(f"{OPS}::ConvOptions::{new}", rest["stride"], amounts, *settings)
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
    return call(f"{MODULE}::adaptive_avg_pool2d", body.tensor(x), body.shape(axes(node.result)[2:]))


@rule("lstm", "gru", "rnn")
def _recurrent(body: Body, node: Node, **args: Any) -> Expr:
    body.refuse(
        f"Burn has this recurrence only as its own nn.{node.op.title()}, which this layer cannot "
        "be: it is the root, a subclass, partly frozen, tied, adapted by LoRA, or given another "
        "dtype or `lengths`. Make it a field that holds a plain layer, and leave out `lengths`."
    )
