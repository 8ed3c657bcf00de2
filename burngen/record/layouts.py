"""Whose names and weight layouts a file uses, and how its metadata says so."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from burngen.errors import ArgumentError
from burngen.record.faults import Unreadable, plain

LayoutName: TypeAlias = Literal["burn", "pytorch"]
Layout: TypeAlias = LayoutName | Mapping[str, LayoutName]
PartIds: TypeAlias = Mapping[str, Sequence[int | None]]
"""The ids of the parameters that each of PyTorch's fused tensors is made of."""

LAYOUT_KEY = "burngen.layout"
_PARTS_KEY = "burngen.part_ids"
_NAMES = ("burn", "pytorch")


def checked_layout(layout: Any) -> Layout:
    if isinstance(layout, Mapping):
        if layout and all(isinstance(glob, str) and n in _NAMES for glob, n in layout.items()):
            return dict(layout)
    elif layout in _NAMES:
        return "burn" if layout == "burn" else "pytorch"
    raise ArgumentError(
        f'layout must be "burn", "pytorch" or a dict from globs to those, got {layout!r}.'
    )


def notes(layout: Layout, part_ids: PartIds) -> dict[str, str]:
    """The metadata that tells a layout. Burn's own goes without saying."""
    found = {} if layout == "burn" else {LAYOUT_KEY: json.dumps(layout)}
    return found | ({_PARTS_KEY: json.dumps(part_ids)} if part_ids else {})


def stated(format: str, metadata: Mapping[str, str]) -> Layout | None:
    """The layout of a file that Burn or burngen wrote."""
    if LAYOUT_KEY in metadata:
        try:
            return checked_layout(json.loads(metadata[LAYOUT_KEY]))
        except (ValueError, RecursionError):
            raise Unreadable(f"it has the unknown layout {plain(metadata[LAYOUT_KEY])}") from None
    if format.startswith("safetensors"):
        return "burn" if metadata.get("producer") in ("burn", "burngen") else None
    return None if format.startswith("pt") else "burn"


def part_ids(metadata: Mapping[str, str]) -> PartIds:
    try:
        return {
            name: [None if id is None else _checked_id(id) for id in ids]
            for name, ids in json.loads(metadata.get(_PARTS_KEY, "{}")).items()
        }
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise Unreadable("it is corrupt: the ids of its fused tensors make no sense") from None


def _checked_id(id: int) -> int:
    if type(id) is not int or not 0 <= id < 1 << 64:
        raise ValueError(id)
    return id
