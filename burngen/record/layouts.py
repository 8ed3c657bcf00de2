"""Whose names and weight layouts a file uses, and how its metadata says so."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from burngen.errors import ArgumentError
from burngen.record.faults import Unreadable, plain

LayoutName: TypeAlias = Literal["burn", "pytorch"]
Layout: TypeAlias = LayoutName | Mapping[str, LayoutName]

LAYOUT_KEY = "burngen.layout"
_PARTS_KEY = "burngen.part_ids"
_BURN_KEY = "burngen.burn_names"
_GUESSED_KEY = "burngen.layout_guessed"
_NAMES = ("burn", "pytorch")
# The values of `format` in a safetensors file whose frameworks store a Linear weight as Burn does.
_IN_BY_OUT = ("flax", "jax", "tf")


def checked_layout(layout: Any) -> Layout:
    if isinstance(layout, Mapping):
        globs = {
            glob: name
            for key, name in layout.items()
            for glob in (key if isinstance(key, tuple) else [key])
        }
        if globs and all(isinstance(glob, str) and n in _NAMES for glob, n in globs.items()):
            return globs
    elif layout in _NAMES:
        return "burn" if layout == "burn" else "pytorch"
    raise ArgumentError(
        f'layout must be "burn", "pytorch" or a dict from globs to those, got {layout!r}.'
    )


@dataclass(frozen=True)
class Stated:
    """What the metadata says of a file's layout. It goes by the file's own names.

    Attributes:
        usual: None for a file that is taken for PyTorch's, and that burngen did not write.
        burn_names: The tensors that lie Burn's way, in a file that is otherwise PyTorch's.
        part_ids: The ids of the parameters that each of PyTorch's fused tensors is made of.
        guessed: Whether `usual` is only the likeliest layout for a file that does not say.
    """

    usual: LayoutName | None = None
    burn_names: tuple[str, ...] = ()
    part_ids: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    guessed: bool = False

    @property
    def name(self) -> str:
        return "mixed" if self.burn_names else self.usual or "pytorch"

    def notes(self) -> dict[str, str]:
        """The metadata that says this. Burn's own layout goes without saying."""
        found = {
            LAYOUT_KEY: self.usual != "burn" and "pytorch",
            _BURN_KEY: self.burn_names,
            _PARTS_KEY: self.part_ids,
            _GUESSED_KEY: self.guessed,
        }
        return {key: json.dumps(value) for key, value in found.items() if value}

    def joined(self, shard: "Stated") -> "Stated":
        if (self.usual or "pytorch") != (shard.usual or "pytorch"):
            raise Unreadable("its shards are in different layouts")
        burn_names, part_ids = (
            self.burn_names + shard.burn_names,
            {**self.part_ids, **shard.part_ids},
        )
        return Stated(self.usual, burn_names, part_ids, self.guessed or shard.guessed)


def stated(format: str, metadata: Mapping[str, str]) -> Stated:
    guessed, framework = _GUESSED_KEY in metadata, metadata.get("format")
    if LAYOUT_KEY not in metadata:
        if format == "pt" or (format, framework) == ("safetensors", "pt"):
            return Stated(None)
        producer = metadata.get("producer")
        if format != "safetensors" or framework in _IN_BY_OUT or producer == "burngen":
            return Stated("burn", guessed=guessed)
        # Burn writes the same metadata whether or not it adapts the weights for PyTorch.
        return Stated("burn" if producer == "burn" else None, guessed=True)
    if metadata[LAYOUT_KEY] != '"pytorch"':
        raise Unreadable(f"it has the unknown layout {plain(metadata[LAYOUT_KEY])}")
    try:
        part_ids = {
            name: [None if id is None else _checked_id(id) for id in ids]
            for name, ids in json.loads(metadata.get(_PARTS_KEY, "{}")).items()
        }
        burn_names = tuple(map(str, json.loads(metadata.get(_BURN_KEY, "[]"))))
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise Unreadable("it is corrupt: its notes on the layout make no sense") from None
    return Stated("pytorch", burn_names, part_ids, guessed)


def _checked_id(id: int) -> int:
    if type(id) is not int or not 0 <= id < 1 << 64:
        raise ValueError(id)
    return id
