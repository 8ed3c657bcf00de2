"""Safetensors: a JSON table of tensors, then their data.

The safetensors package wants every tensor in memory and contiguous before it writes, and maps the
file to read. Going one tensor at a time needs neither.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, BinaryIO

from burngen.record import named
from burngen.record.arrays import NUMBER_TYPES, checked_shape, dtype_named, raw_bytes
from burngen.record.faults import Unreadable, Unwritable, plain
from burngen.record.ids import id_text, parse_id
from burngen.record.json import parse
from burngen.record.layouts import LAYOUT_KEY
from burngen.record.limits import Limits, check, check_count
from burngen.record.source import Source, Span, check_disjoint
from burngen.record.stored import Stored

_DTYPES = {
    "BOOL": "bool",
    **NUMBER_TYPES,
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "C64": "complex64",
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_METADATA = "__metadata__"
_IDS = "burngen.ids"


def sniff(head: bytes) -> bool:
    """Whether a file starts with a plausible length and then an object."""
    return head[4:8] == bytes(4) and head[8:].lstrip().startswith(b"{")


def read(source: Source) -> tuple[dict[str, str], dict[str, Stored]]:
    """The metadata, and the tensors in the order of the table."""
    length = int.from_bytes(source.take(8), "little")
    header = source.text(length)
    check_count(source.limits, header.encode(), rb'"data_offsets"\s*:\s*\[')
    table = parse(header, source.limits, named.unique)
    found = table.pop(_METADATA, None) or {}
    if not isinstance(found, dict) or not all(isinstance(text, str) for text in found.values()):
        raise Unreadable("it is corrupt: its metadata is not text")
    ids = parse(found.pop(_IDS, "{}"), source.limits)
    if not isinstance(ids, dict):
        raise Unreadable("it is corrupt: its ids are not listed by name")

    tensors, spans = {}, []
    for name, entry in table.items():
        span, tensor = _entry(source, name, entry)
        spans.append(span)
        tensors[name] = replace(tensor, id=parse_id(str(ids[name]))) if name in ids else tensor
    check_disjoint(spans)
    if sum(span.size for span in spans) != source.remaining:
        raise Unreadable("it is corrupt: some of its bytes belong to no tensor")
    return found, tensors


def _entry(source: Source, name: str, entry: Any) -> tuple[Span, Stored]:
    match entry:
        case {"dtype": str(dtype), "shape": shape, "data_offsets": [int(first), int(end)]}:
            if 0 <= first <= end < 1 << 64:
                span = source.span(source.position + first, end - first)
                if dtype not in _DTYPES:
                    problem = f"has the unknown dtype {plain(dtype)}"
                    return span, Stored.unreadable(checked_shape(shape), problem)
                return span, span.tensor(checked_shape(shape), dtype_named(_DTYPES[dtype]))
    raise Unreadable(f"it is corrupt: the entry for {plain(name)} makes no sense")


def write(
    file: BinaryIO, metadata: Mapping[str, str], tensors: Mapping[str, Stored], limits: Limits
) -> None:
    # The format allows no gaps, so only this order aligns every tensor to its elements.
    by_width = sorted(tensors.items(), key=lambda pair: -pair[1].dtype.itemsize)
    entries, end = {}, 0
    for name, tensor in by_width:
        offsets = end, (end := end + tensor.nbytes)
        entries[name] = {
            "dtype": _dtype(name, tensor),
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    if _METADATA in entries:
        raise Unwritable(f"safetensors reserves the name {_METADATA}")

    if LAYOUT_KEY in metadata:  # Hugging Face's loaders insist on the name of a framework.
        metadata = {**metadata, "format": "pt"}
    ids = {name: id_text(tensor.id) for name, tensor in tensors.items() if tensor.id is not None}
    table = {
        _METADATA: {**metadata, _IDS: _compact(ids)},
        **{name: entries[name] for name in tensors},
    }
    encoded = _compact(table).encode()
    encoded += b" " * (-len(encoded) % 8)
    check(limits, "header_bytes", 8 + len(encoded))
    check(limits, "depth", 3)  # The table, an entry and its shape.
    file.write(len(encoded).to_bytes(8, "little") + encoded)
    for _, tensor in by_width:
        file.write(raw_bytes(tensor.read()))


def _dtype(name: str, tensor: Stored) -> str:
    if tensor.scale is not None:
        # Other readers would take the int8 values for the weights themselves.
        raise Unwritable(
            f"{plain(name)} is quantized, and safetensors has no place for its scale. "
            "Use .bpk or .mpk"
        )
    if tensor.dtype.name not in _NAMES:
        raise Unwritable(f"{plain(name)} is {tensor.dtype.name}, which safetensors does not hold")
    return _NAMES[tensor.dtype.name]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
