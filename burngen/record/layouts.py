"""What a file's metadata says of its tensors: their layout, and their layers' settings."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from burngen.errors import ArgumentError
from burngen.record.faults import Unreadable, plain

LayoutName: TypeAlias = Literal["burn", "pytorch"]
Layout: TypeAlias = LayoutName | Mapping[str, LayoutName]
Settings: TypeAlias = Mapping[str, Mapping[str, Mapping[str, Any]]]
"""By a name in the file, then a layer's class, then its field."""

LAYOUT_KEY = "burngen.layout"
SETTINGS_KEY = "burngen.settings"
_PARTS_KEY = "burngen.part_ids"
_BURN_KEY = "burngen.burn_names"
_GUESSED_KEY = "burngen.layout_guessed"
_ADAPTERS_KEY = "burngen.adapters_turned"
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
    """What the metadata says of a file's tensors. It goes by the file's own names.

    Attributes:
        usual: None for a file that is taken for PyTorch's, and that burngen did not write.
        burn_names: The tensors that lie Burn's way, in a file that is otherwise PyTorch's.
        part_ids: The ids of the parameters that each of PyTorch's fused tensors is made of.
        guessed: Whether `usual` is only the likeliest layout for a file that does not say.
        settings: Those of built-in layers, as `saving.settings` lists them.
        turns_adapters: Whether PyTorch's layout covers LoRA's adapters. Earlier releases wrote them
            Burn's way in every layout, and said nothing.
    """

    usual: LayoutName | None = None
    burn_names: tuple[str, ...] = ()
    part_ids: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    guessed: bool = False
    settings: Settings = field(default_factory=dict)
    turns_adapters: bool = False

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
            SETTINGS_KEY: self.settings,
            _ADAPTERS_KEY: self.turns_adapters,
        }
        return {key: json.dumps(value) for key, value in found.items() if value}

    def joined(self, shard: "Stated") -> "Stated":
        if (self.usual or "pytorch") != (shard.usual or "pytorch"):
            raise Unreadable("its shards are in different layouts")
        return Stated(
            self.usual,
            tuple(dict.fromkeys(self.burn_names + shard.burn_names)),
            {**self.part_ids, **shard.part_ids},
            self.guessed or shard.guessed,
            {**self.settings, **shard.settings},
            self.turns_adapters or shard.turns_adapters,
        )

    def renamed(self, new_name: Callable[[str], str | None]) -> "Stated":
        """The same under other names. A name that becomes None is dropped."""

        def moved(named: Mapping[str, Any]) -> dict[str, Any]:
            return {new: x for name, x in named.items() if (new := new_name(name)) is not None}

        return replace(
            self,
            burn_names=tuple(moved(dict.fromkeys(self.burn_names))),
            part_ids=moved(self.part_ids),
            settings=moved(self.settings),
        )


def stated(metadata: Mapping[str, str], unmarked: LayoutName | None = "burn") -> Stated:
    """What `metadata` says. `unmarked` is the layout of its format, if that has one."""
    try:
        found = json.loads(metadata.get(SETTINGS_KEY, "{}"))
    except (ValueError, RecursionError):
        found = None
    if not _is_dicts(found, depth=3):
        raise Unreadable("it is corrupt: its notes on the layers' settings make no sense")
    return replace(_layout(metadata, unmarked), settings=found)


def _is_dicts(value: object, depth: int) -> bool:
    return isinstance(value, dict) and (
        depth == 1 or all(_is_dicts(item, depth - 1) for item in value.values())
    )


def _layout(metadata: Mapping[str, str], unmarked: LayoutName | None) -> Stated:
    guessed, framework = _GUESSED_KEY in metadata, metadata.get("format")
    if LAYOUT_KEY not in metadata:
        if unmarked == "pytorch" or (unmarked is None and framework == "pt"):
            return Stated(None, turns_adapters=True)
        producer = metadata.get("producer")
        if unmarked == "burn" or framework in _IN_BY_OUT or producer == "burngen":
            return Stated("burn", guessed=guessed)
        # Burn writes the same metadata whether or not it adapts the weights for PyTorch.
        if producer == "burn":
            return Stated("burn", guessed=True)
        return Stated(None, guessed=True, turns_adapters=True)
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
    return Stated(
        "pytorch", burn_names, part_ids, guessed, turns_adapters=_ADAPTERS_KEY in metadata
    )


def _checked_id(id: int) -> int:
    if type(id) is not int or not 0 <= id < 1 << 64:
        raise ValueError(id)
    return id
