"""How Burn's layers are called. One that takes any one tensor needs no entry here."""

from collections.abc import Callable
from typing import Any

from burngen import nn
from burngen.core import tree
from burngen.export.burn.body import Body
from burngen.export.burn.layers import Unfit, require
from burngen.export.burn.syntax import Expr, call, some
from burngen.export.graph import Call, Struct, Value, values_in
from burngen.tensor.dtypes import is_float


def call_layer(body: Body, layer: Expr, node: Call) -> Expr:
    """The call of Burn's `layer` that does what `node` does.

    Raises:
        Unfit: There is none. For one thing, Burn's layers take floats, and promote nothing.
    """
    x = next(iter(node.args.values()))
    require(isinstance(x, Value) and (is_float(x.dtype) or isinstance(node.module, nn.Embedding)))
    weights = (tree.tensor_of(leaf) for _, leaf in tree.leaves(node.module))
    dtypes = {x.dtype for x in values_in([node.args, node.result])} | {x.dtype for x in weights}
    require(sum(map(is_float, dtypes)) == 1)
    return _CALLS.get(type(node.module), _plain)(body, layer, node)


def _plain(body: Body, layer: Expr, node: Call) -> Expr:
    (x,) = node.args.values()
    return layer.method("forward", body.tensor(x))


def _call_response_norm(body: Body, layer: Expr, node: Call) -> Expr:
    require(node.result.ndim > 2)
    return _plain(body, layer, node)


def _call_positional(body: Body, layer: Expr, node: Call) -> Expr:
    x, *rest = node.args.values()
    require(x.ndim == 3 and rest in ([], [0]))
    return layer.method("forward", body.tensor(x))


def _call_rotary(body: Body, layer: Expr, node: Call) -> Expr:
    x, offset = node.args.values()
    require(not isinstance(offset, Value))
    if offset != 0:
        return layer.method("apply", body.tensor(x), body.size(offset))
    return layer.method("forward", body.tensor(x))


def _call_embedding(body: Body, layer: Expr, node: Call) -> Expr:
    return body.lookup(node.args["x"], node.result, lambda rows: layer.method("forward", rows))


def _masks(body: Body, node: Call, x: Any, keys: Any, prefix: str = "") -> dict[str, Expr | None]:
    """The masks of an attention layer, as Burn takes them."""
    args, (batch, length, _) = node.args, x.shape
    require(all(args.get(name) is None for name in ("cache", "bias", "projected")))
    pad, attn = f"{prefix}mask_pad", f"{prefix}mask_attn"
    padding, pairs = args[pad], None
    if args["causal"] and prefix != "memory_":
        # Burn lowers a later key's score as it does a masked one's, where we leave the key out.
        require(padding is None and args[attn] is None and keys.shape[1] == length)
        require(getattr(node.module, "min_float", -1e4) <= -1e4)
        sizes = body.size(batch), body.size(length)
        pairs = call("burn::nn::attention::generate_autoregressive_mask", *sizes, body.device())
        pairs = pairs.typed("Tensor<3, Bool>", "mask")
    elif args[attn] is not None:
        pairs = body.aligned(args[attn], 3)
    return {pad: None if padding is None else body.tensor(padding), attn: pairs}


def _masked(inputs: Expr, masks: dict[str, Expr | None]) -> Expr:
    for name, mask in masks.items():
        inputs = inputs if mask is None else inputs.method(name, mask)
    return inputs.typed("Input", "input")


def _call_attention(body: Body, layer: Expr, node: Call) -> Expr:
    query = node.args["query"]
    key = node.args["key"] or query
    value = node.args["value"] or key
    kind = "burn::nn::attention::MhaInput"
    if query is key is value:
        inputs = call(f"{kind}::self_attn", body.tensor(query))
    else:
        inputs = call(f"{kind}::new", *map(body.tensor, (query, key, value)))
    return layer.method("forward", _masked(inputs, _masks(body, node, query, key))).dot("context")


def _call_encoder(body: Body, layer: Expr, node: Call) -> Expr:
    x = node.args["x"]
    inputs = call("burn::nn::transformer::TransformerEncoderInput::new", body.tensor(x))
    return layer.method("forward", _masked(inputs, _masks(body, node, x, x)))


def _call_encoder_layer(body: Body, layer: Expr, node: Call) -> Expr:
    x = node.args["x"]
    return layer.method("forward", body.tensor(x), *map(some, _masks(body, node, x, x).values()))


def _call_decoder(body: Body, layer: Expr, node: Call) -> Expr:
    target, memory = node.args["target"], node.args["memory"]
    masks = _masks(body, node, target, target, "target_")
    masks |= _masks(body, node, target, memory, "memory_")
    kind = "burn::nn::transformer::TransformerDecoderInput"
    inputs = call(f"{kind}::new", body.tensor(target), body.tensor(memory))
    return layer.method("forward", _masked(inputs, masks))


def _call_decoder_layer(body: Body, layer: Expr, node: Call) -> Expr:
    raise Unfit  # Burn's layer keeps its result in a private field.


def _call_cross_attention(body: Body, layer: Expr, node: Call) -> Expr:
    query, context, mask, projected = node.args.values()
    require(projected is None)
    mask = some(mask and body.tensor(mask))
    return layer.method("forward", body.tensor(query), body.tensor(context), mask)


def _call_gate(body: Body, layer: Expr, node: Call) -> Expr:
    require(all(value.ndim == 2 for value in node.args.values()))
    return layer.method("gate_product", *map(body.tensor, node.args.values()))


def _call_recurrent(body: Body, layer: Expr, node: Call) -> Expr:
    x, state, lengths = node.args.values()
    require(lengths is None)
    if isinstance(state, Struct):
        cell, hidden = (body.tensor(state.fields[name]) for name in ("cell", "hidden"))
        start = call("burn::nn::LstmState::new", cell, hidden).typed("LstmState", "state")
        return layer.method("forward", body.tensor(x), some(start))
    return layer.method("forward", body.tensor(x), some(state and body.tensor(state)))


def _call_rnn(body: Body, layer: Expr, node: Call) -> Expr:
    """Burn wraps this layer's state in a struct."""
    x, state, lengths = node.args.values()
    require(lengths is None)
    start = state and call("burn::nn::RnnState::new", body.tensor(state)).typed("RnnState", "state")
    return layer.method("forward", body.tensor(x), some(start))


_CALLS: dict[type, Callable[[Body, Expr, Call], Expr]] = {
    nn.Embedding: _call_embedding,
    nn.LocalResponseNorm: _call_response_norm,
    nn.PositionalEncoding: _call_positional,
    nn.RotaryEncoding: _call_rotary,
    nn.MultiHeadAttention: _call_attention,
    nn.CrossAttention: _call_cross_attention,
    nn.TransformerEncoderLayer: _call_encoder_layer,
    nn.TransformerEncoder: _call_encoder,
    nn.TransformerDecoderLayer: _call_decoder_layer,
    nn.TransformerDecoder: _call_decoder,
    nn.GateController: _call_gate,
    **dict.fromkeys([nn.Lstm, nn.BiLstm, nn.Gru, nn.BiGru], _call_recurrent),
    **dict.fromkeys([nn.Rnn, nn.BiRnn], _call_rnn),
}

STATES: dict[type, tuple[str, Callable[[Expr], Expr]]] = {
    **dict.fromkeys([nn.Lstm, nn.BiLstm], ("LstmState", lambda state: state.method("unpack"))),
    **dict.fromkeys([nn.Rnn, nn.BiRnn], ("RnnState", lambda state: state.dot("hidden"))),
}
"""For a layer that gives its state in a struct: its type, and how to get its tensors."""
