"""Whose names and weight layouts a file uses, and how a file says so."""

import json
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from burngen.errors import ArgumentError
from burngen.record.faults import Unreadable, plain

LayoutName: TypeAlias = Literal["burn", "pytorch"]
Layout: TypeAlias = LayoutName | Mapping[str, LayoutName]

_NAMES = ("burn", "pytorch")
_KEY = "burngen.layout"


def checked_layout(layout: Any) -> Layout:
    if isinstance(layout, Mapping):
        if all(isinstance(glob, str) and name in _NAMES for glob, name in layout.items()):
            return dict(layout)
    elif layout in _NAMES:
        return "burn" if layout == "burn" else "pytorch"
    raise ArgumentError(
        f'layout must be "burn", "pytorch" or a dict from globs to those, got {layout!r}.'
    )


def note(layout: Layout) -> dict[str, str]:
    """The metadata that `noted` will understand. Burn's own layout goes without saying."""
    return {} if layout == "burn" else {_KEY: json.dumps(layout)}


def noted(format: str, metadata: Mapping[str, str]) -> Layout:
    """The layout of a file, going by its metadata and its format."""
    if _KEY in metadata:
        try:
            return checked_layout(json.loads(metadata[_KEY]))
        except (ValueError, RecursionError):
            raise Unreadable(f"it has the unknown layout {plain(metadata[_KEY])}") from None
    foreign = format == "safetensors" and metadata.get("producer") not in ("burn", "burngen")
    return "pytorch" if foreign or format == "pt" else "burn"
