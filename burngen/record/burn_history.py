"""How Burn's own layers differ, in other versions, from the fields that they have in 0.18."""

from __future__ import annotations

from typing import Any

from burngen.record.tree import UNKNOWN, Option, Tree, Variant, Version

_ACTIVATIONS_0_20 = (
    *("Gelu", "PRelu", "Relu", "LeakyRelu", "SwiGlu"),
    *("Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Softplus"),
)
_ACTIVATIONS_0_21 = (
    *(*_ACTIVATIONS_0_20[:5], "Selu", *_ACTIVATIONS_0_20[5:]),
    *("Softsign", "Elu", "Celu", "ThresholdedRelu", "HardShrink", "SoftShrink", "Shrink"),
)

# A layer is known by its name and fields, so that a generated copy or a user's twin counts too.
_LAYERS = {
    ("gamma", "beta", "epsilon"): "LayerNorm",
    ("input_gate", "forget_gate", "output_gate", "cell_gate", "d_hidden"): "Lstm",
    ("forward", "reverse", "d_hidden"): "BiLstm",
    ("update_gate", "reset_gate", "new_gate", "d_hidden", "reset_after"): "Gru",
    ("gate", "d_hidden", "batch_first", "reverse", "clip", "hidden_activation"): "Rnn",
}

# Fields that later versions added, with the one value under which 0.18's equations hold.
_ACTIVATIONS = {
    "Lstm": {
        "gate_activation": "Sigmoid",
        "cell_activation": "Tanh",
        "hidden_activation": "Tanh",
    },
    "Gru": {"gate_activation": "Sigmoid", "hidden_activation": "Tanh"},
}


def in_version(burn: Version, module: Any, fields: dict[str, Tree]) -> tuple[Tree, dict[str, str]]:
    """A module's struct in that version of Burn, and the variant of each later enum in it."""
    layer = _LAYERS.get(tuple(fields))
    if layer is None or all(base.__name__ != layer for base in type(module).__mro__):
        return fields, {}
    variants = _ACTIVATIONS.get(layer, {})
    if layer == "Rnn":  # It came with 0.21.
        variants = {"hidden_activation": type(module.hidden_activation).__name__}
    names = _ACTIVATIONS_0_20 if layer == "Lstm" and burn < (0, 21) else _ACTIVATIONS_0_21
    enum = [(name, UNKNOWN if name in ("PRelu", "SwiGlu") else None) for name in names]
    activations = {key: Variant(enum, names.index(x)) for key, x in variants.items() if x in names}

    match layer:
        case "LayerNorm":
            beta = fields["beta"] if isinstance(fields["beta"], Option) else Option(fields["beta"])
            fields = fields | {"beta": beta.value if beta.present and burn < (0, 20) else beta}
        case "BiLstm" if burn >= (0, 20):
            fields = fields | {"batch_first": None}
        case "Lstm" if burn >= (0, 20):
            clip = Option(None, present=False) if burn < (0, 21) else None
            added = {"batch_first": None, "reverse": None, "clip": clip, "input_forget": None}
            fields = fields | added | activations
        case "Gru" if burn < (0, 17):
            fields = {name: node for name, node in fields.items() if name != "reset_after"}
        case _ if layer == "Rnn" or (layer == "Gru" and burn >= (0, 21)):
            fields = fields | activations | {"clip": None}
    return fields, variants
