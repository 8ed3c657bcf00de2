"""How Burn's own layers differ, in other versions, from the fields that they have in 0.18."""

from __future__ import annotations

from typing import Any

from burngen.record.tree import UNKNOWN, Changed, Option, Tree, Variant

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


def burn_layer(cls: type, fields: dict[str, Tree]) -> str | None:
    """Which of the layers that have changed `cls` is, if any."""
    name = _LAYERS.get(tuple(fields))
    return name if any(base.__name__ == name for base in cls.__mro__) else None


def assumed_variants(layer: str, module: Any) -> dict[str, str]:
    """The variant that each of the layer's later enum fields must have."""
    if layer == "Rnn":
        return {"hidden_activation": type(module.hidden_activation).__name__}
    return _ACTIVATIONS.get(layer, {})


def through_versions(layer: str, fields: dict[str, Tree], assumed: dict[str, str]) -> Tree:
    """The struct of a layer in each version of Burn."""

    def activations(names: tuple[str, ...]) -> dict[str, Tree]:
        variants = [(name, UNKNOWN if name in ("PRelu", "SwiGlu") else None) for name in names]
        return {
            field: Variant(variants, names.index(default))
            for field, default in assumed.items()
            if default in names
        }

    if layer == "LayerNorm":
        beta = fields["beta"] if isinstance(fields["beta"], Option) else Option(fields["beta"])
        return fields | {"beta": Changed(beta.value if beta.present else beta, {(0, 20): beta})}
    if layer == "Rnn":  # It came with 0.21.
        return fields | {"clip": None} | activations(_ACTIVATIONS_0_21)
    if layer == "BiLstm":
        return Changed(fields, {(0, 20): fields | {"batch_first": None}})
    if layer == "Lstm":
        added = fields | dict.fromkeys(["batch_first", "reverse", "clip", "input_forget"])
        since = {
            (0, 20): added | {"clip": Option(None, present=False)} | activations(_ACTIVATIONS_0_20),
            (0, 21): added | activations(_ACTIVATIONS_0_21),
        }
    else:
        since = {
            (0, 14): {name: node for name, node in fields.items() if name != "reset_after"},
            (0, 17): fields,
            (0, 21): fields | activations(_ACTIVATIONS_0_21) | {"clip": None},
        }
    return Changed(fields, since)
