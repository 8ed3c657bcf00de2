"""Burnpack: a CBOR table of tensors, then their data. Burn's format from 0.19 on."""

import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from burngen.record import burn_tensors, checksum
from burngen.record.faults import Unreadable, plain
from burngen.record.limits import Limits, check, check_count
from burngen.record.optimizer_names import for_burnpack
from burngen.record.source import Source, check_disjoint
from burngen.record.stored import Stored

_MAGIC = b"NRUB"
_HEADER = struct.Struct("<4sHI")
_VERSION = 1
_ALIGNMENT = 256
_BURN = (0, 21)  # Whose dtypes are written. Burn 0.22 reads them too.
_SCALARS = {"Int": np.int64, "UInt": np.uint64, "Float": np.float64, "Bool": np.bool_}


def sniff(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def read(source: Source) -> tuple[dict[str, str], dict[str, Stored]]:
    """The metadata, and the tensors in the order of their data. A checksum is not among them."""
    _, version, length = _HEADER.unpack(source.take(_HEADER.size))
    if version > _VERSION:
        raise Unreadable(f"it is burnpack version {version}, and this burngen reads up to 1")
    table = _table(source.take(length), source)
    entries = sorted(
        (_entry(name, entry) for name, entry in _section(table, "tensors").items()),
        key=lambda entry: entry[:2],
    )
    data_size = max((end for _, end, *_ in entries), default=0)
    metadata = {k: text for k, text in _section(table, "metadata").items() if isinstance(text, str)}
    start = source.position
    if source.remaining != data_size or _lost_its_end(source, entries, metadata):
        start += -start % _ALIGNMENT  # Only Burn 0.19 pads nothing.
    if source.size > start + data_size:
        raise Unreadable("it is corrupt: bytes follow its last tensor")

    tensors, spans = {}, []
    for first, end, name, entry in entries:
        spans.append(source.span(start + first, end - first))
        tensor = burn_tensors.decode(spans[-1], entry.get("shape"), entry.get("dtype"))
        tensors[name] = replace(tensor, id=entry.get("param_id"))
    check_disjoint(spans)
    if tensors.pop(checksum.TENSOR, None):
        metadata |= checksum.NOTES  # Either mark is enough, since damage may have hit the other.
    for name, scalar in _section(table, "scalars").items():
        tensors.setdefault(name, _scalar(name, scalar))
    return metadata, tensors


def _lost_its_end(
    source: Source, entries: list[tuple[int, int, str, Any]], metadata: Mapping[str, str]
) -> bool:
    """Whether a file of just the size of an unpadded one is a padded one, cut short."""
    if not source.remaining or any(first % _ALIGNMENT for first, *_ in entries):
        return False
    if metadata.get("producer") == "burn" and metadata.get("version", "").startswith("0.19."):
        return False
    has_gaps = sum(end - first for first, end, *_ in entries) < source.remaining
    padding = source.take(min(-source.position % _ALIGNMENT, source.remaining))
    return has_gaps or not any(padding)


def _table(data: bytes, source: Source) -> dict[str, Any]:
    import cbor2

    check_count(source.limits, data, rb"\x6cdata_offsets\x82")
    try:
        table = cbor2.loads(data)
    except Exception as error:  # The decoders of CBOR's tagged values raise what they like.
        raise Unreadable(f"its table of tensors is corrupt: {plain(error)}") from None
    if not isinstance(table, dict) or "tensors" not in table:
        raise Unreadable("it is corrupt: it has no table of tensors")
    check(source.limits, "tensors", len(_section(table, "tensors")))
    return table


def _section(table: dict[str, Any], key: str) -> dict[str, Any]:
    section = table.get(key, {})
    if not isinstance(section, dict) or not all(isinstance(name, str) for name in section):
        raise Unreadable(f"it is corrupt: its '{key}' are not listed by name")
    return section


def _entry(name: str, entry: Any) -> tuple[int, int, str, Any]:
    match entry:
        case {"data_offsets": [int(first), int(end)]} if 0 <= first <= end < 1 << 64:
            id = entry.get("param_id")
            if id is None or (type(id) is int and 0 <= id < 1 << 64):
                return first, end, name, entry
    raise Unreadable(f"it is corrupt: the entry for {plain(name)} makes no sense")


def _scalar(name: str, scalar: Any) -> Stored:
    try:
        ((kind, value),) = scalar.items()
        return Stored.of(np.array(value, _SCALARS[kind]).reshape(()))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise Unreadable(f"it is corrupt: the scalar {plain(name)} makes no sense") from None


def write(
    file: BinaryIO, metadata: Mapping[str, str], tensors: Mapping[str, Stored], limits: Limits
) -> None:
    import cbor2

    tensors, scalars = for_burnpack(tensors)
    if checksum.KEY in metadata:
        file, seal = checksum.sealing(file)
        tensors = {**tensors, checksum.TENSOR: seal}
    data = {name: burn_tensors.encode(tensor, _BURN, name) for name, tensor in tensors.items()}
    entries, end = {}, 0
    for name, tensor in tensors.items():
        first = end + -end % _ALIGNMENT
        end = first + data[name].size
        entries[name] = {
            "dtype": data[name].dtype,
            "shape": tensor.shape,
            "data_offsets": (first, end),
            **({} if tensor.id is None else {"param_id": int(tensor.id)}),
        }
    table: dict[str, Any] = {"tensors": dict(sorted(entries.items()))}
    if metadata:
        table["metadata"] = dict(sorted(metadata.items()))
    if scalars:
        table["scalars"] = {name: {"UInt": value} for name, value in sorted(scalars.items())}
    encoded = cbor2.dumps(table)
    check(limits, "header_bytes", _HEADER.size + len(encoded))
    file.write(_HEADER.pack(_MAGIC, _VERSION, len(encoded)) + encoded)

    padding = -(_HEADER.size + len(encoded)) % _ALIGNMENT
    for one in data.values():
        file.write(bytes(padding))
        for chunk in one.chunks():
            file.write(chunk)
        padding = -one.size % _ALIGNMENT
