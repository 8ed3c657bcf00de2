"""Which file stands for the weights in a folder that is laid out as Hugging Face's are."""

import os
import re
from pathlib import Path

from burngen.record.faults import Unreadable, plain

# A published model often has its weights in both formats, and under other names besides. The
# order is that of transformers.
_CHOICES = (
    r"model\.safetensors(\.index\.json)?",
    r"pytorch_model\.bin(\.index\.json)?",
    r"[^.].*\.safetensors(\.index\.json)?",
    r"adapter_model\.bin",
)
SHARD_NUMBER = r"-\d{5,}-of-\d{5,}\."


def candidates(folder: Path) -> list[str]:
    """The files that each stand for a whole set of weights, of the best kind that there is."""
    names = sorted(name for name in os.listdir(folder) if not re.search(SHARD_NUMBER, name))
    kinds = ([name for name in names if re.fullmatch(choice, name)] for choice in _CHOICES)
    found = next(filter(None, kinds), [])
    if "adapter_config.json" in names and not any(name.startswith("adapter_") for name in found):
        # transformers would add the adapter to the weights, so the two are no single set.
        found += [name for name in names if name.startswith("adapter_model.")][:1]
    return found


def weights_in(folder: Path) -> Path:
    """The folder's file of weights, or its index of shards."""
    if len(found := candidates(folder)) > 1:
        raise Unreadable(
            f"it has {len(found)} sets of weights: {plain(', '.join(found))}. Name the file that "
            "you mean, or delete the stale one"
        )
    if found:
        return folder / found[0]
    if shards := [name for name in os.listdir(folder) if re.search(SHARD_NUMBER, name)]:
        raise Unreadable(
            f"it has shards such as {plain(min(shards))}, but not their .index.json. Copy or "
            "download that too"
        )
    raise Unreadable(
        "it is a folder with no weights: no model.safetensors, pytorch_model.bin or index of "
        "shards. Download them into it, or name a file"
    )
