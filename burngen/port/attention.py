"""Calls of PyTorch's attention and transformer layers, whose twins take their arguments otherwise.

burngen's are batch first, and take a mask of bools and a mask of floats under different names.
"""

from __future__ import annotations

from typing import Any

from burngen.port import conditions, layers
from burngen.port.spellings import Given

# For each layer: its sequences, then for each attention its prefix in burngen and its two masks.
_ENCODER = [("", "src_mask", "src_key_padding_mask")]
_DECODER = [
    ("target_", "tgt_mask", "tgt_key_padding_mask"),
    ("memory_", "memory_mask", "memory_key_padding_mask"),
]
_CONVENTIONS = {
    "nn.MultiHeadAttention": (["query", "key", "value"], [("", "attn_mask", "key_padding_mask")]),
    "nn.TransformerEncoderLayer": (["src"], _ENCODER),
    "nn.TransformerEncoder": (["src"], [("", "mask", "src_key_padding_mask")]),
    "nn.TransformerDecoderLayer": (["tgt", "memory"], _DECODER),
    "nn.TransformerDecoder": (["tgt", "memory"], _DECODER),
}


def convention(layer: Any) -> Any:
    twin = layers.twin(layer)
    return twin and _CONVENTIONS.get(twin.callee)


def spelling(layer: Any, given: dict[str, Given], repeated: int) -> str:
    """The call of `self`, in the names of `given`.

    Of its sequences, the last `repeated` equal the one before, which burngen takes by default.
    """
    attention = layers.attention_in(layer)
    names, masks = convention(layer)
    if conditions.ranks(given[names[0]].value) == {2}:
        inward, outward = "[None]", "[0]"
    else:
        inward = outward = "" if attention.batch_first else ".swapaxes(0, 1)"
    if layer is attention:
        names = names[: len(names) - repeated]
    sequences = [name + inward for name in names]
    options = []
    for prefix, pairs, padding in masks:
        options += _masks(prefix, pairs, padding, given, attention.num_heads)
    result = f"self({', '.join(sequences + options)}){outward}"
    if layer is not attention:
        return result
    weights = f"self.attention_weights({', '.join(sequences[:2] + options)})"
    weights = f"({weights}.mean(1) if average_attn_weights else {weights})"
    weights += outward if outward == "[0]" else ""
    return f"({result}, {weights} if need_weights else None)"


def _masks(prefix: str, pairs: str, padding: str, given: dict[str, Given], heads: int) -> list[str]:
    """A mask that was never seen counts as one of bools: burngen refuses floats there."""
    options, biases = [], []
    mask, pad = given[pairs].value, given[padding].value
    if conditions.ranks(mask) == {3}:
        each = f"{pairs}.reshape(-1, {heads}, *{pairs}.shape[1:])"
        bias = each if conditions.floats(mask) else f"bg.where({each}, -math.inf, 0.0)"
        biases.append((pairs, bias))
    elif conditions.floats(mask):
        biases.append((pairs, pairs))
    elif not mask.is_none:
        options.append(f"{prefix}mask_attn={pairs}")
    if conditions.floats(pad):
        biases.append((padding, f"{padding}[..., None, None, :]"))
    elif conditions.ranks(pad) == {1}:
        options.append(f"{prefix}mask_pad=None if {padding} is None else {padding}[None]")
    elif not pad.is_none:
        options.append(f"{prefix}mask_pad={padding}")
    absent = "None" if len(biases) == 1 else "0"
    terms = [f"({absent} if {name} is None else {x})" for name, x in biases]
    terms = [pairs] if biases == [(pairs, pairs)] else terms
    return [*options, f"{prefix}bias={' + '.join(terms)}"] if terms else options
