"""What MessagePack and JSON records share: the envelope, and the structs that are tensors."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from burngen.record import burn_tensors
from burngen.record.faults import Unreadable, plain
from burngen.record.ids import id_text, parse_id
from burngen.record.source import Span
from burngen.record.stored import Stored
from burngen.record.tree import Tree, Version, unmarked

TOO_OLD = "Burn 0.13 or earlier wrote it. Save it again with Burn 0.14 to 0.16"


def version_in(metadata: Mapping[str, str]) -> Version | None:
    """The version of Burn that a record names."""
    found = re.match(r"([0-9]{1,9})\.([0-9]{1,9})\.", metadata.get("version", ""))
    return (int(found[1]), int(found[2])) if found else None


def spelled(node: Tree, version: Version) -> Any:
    """The top level of `node` as it is written: a container, a scalar or `Encoded`."""
    if not isinstance(node := unmarked(node), Stored):
        return node
    data = burn_tensors.encode(node, version)
    tensor = {"bytes": data, "shape": node.shape, "dtype": data.dtype}
    return tensor if node.id is None else {"id": id_text(node.id), "param": tensor}


def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The pairs as a dict, unless that would lose one."""
    fields = dict(pairs)
    if len(fields) != len(pairs):
        ((twice, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise Unreadable(f"it is corrupt: the key '{plain(twice)}' appears twice in one place")
    return fields


def struct(pairs: list[tuple[str, Any]]) -> Tree:
    """A struct that was just read, or the tensor or parameter that it spells."""
    fields = unique(pairs)
    if isinstance(fields.get("bytes"), Span):
        return burn_tensors.decode(fields["bytes"], fields.get("shape"), fields.get("dtype"))
    match fields:
        case {"id": str(text), "param": Stored() as tensor}:
            return replace(tensor, id=parse_id(text))
        case {"id": str(), "param": {"value": list(), "shape": list()}}:
            raise Unreadable(TOO_OLD)
        case {"id": str(), "param": _} | {"shape": list(), "dtype": str()}:
            raise Unreadable("it is corrupt: a tensor lacks its data")
    return fields


def open_envelope(root: Tree) -> tuple[dict[str, str], Tree]:
    """The metadata and the item of a record."""
    match root:
        case {"metadata": Mapping() as metadata, "item": item}:
            return {key: text for key, text in metadata.items() if isinstance(text, str)}, item
    raise Unreadable("it is not a Burn record: it lacks the keys 'metadata' and 'item'")
