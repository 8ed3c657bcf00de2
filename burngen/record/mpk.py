"""Burn's named MessagePack.

The msgpack package copies each binary value whole, so here it only packs the small things, and
the reader passes over tensor data without touching it.
"""

import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

from burngen.record import named
from burngen.record.burn_tensors import Encoded
from burngen.record.faults import Unwritable
from burngen.record.limits import check
from burngen.record.source import Source
from burngen.record.tree import BURN_0_18, Tree, Version

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
# The kinds whose length follows their tag, with the bytes that the length takes.
_SIZED = {
    **{0xC4 + n: ("bin", 1 << n) for n in range(3)},
    **{0xD9 + n: ("str", 1 << n) for n in range(3)},
    **{0xDC + n: ("array", 2 << n) for n in range(2)},
    **{0xDE + n: ("map", 2 << n) for n in range(2)},
}


def sniff(head: bytes) -> bool:
    """Whether a file starts as a small map with one of the envelope's keys."""
    keys = (b"\xa8metadata", b"\xa4item", b"\xa2_b")
    return head[0] & 0xF0 == 0x80 and head[1:].startswith(keys)


def read(source: Source) -> tuple[dict[str, str], Tree]:
    """The metadata and the item."""
    source.tensor_mark = b"\xa5bytes"
    root = _value(source, 0)
    source.finish()
    return named.open_envelope(root)


def _value(source: Source, depth: int) -> Any:
    (tag,) = source.take(1)
    if tag < 0x80:
        return tag
    if tag < 0x90:
        kind, count = "map", tag - 0x80
    elif tag < 0xA0:
        kind, count = "array", tag - 0x90
    elif tag < 0xC0:
        return source.text(tag - 0xA0)
    elif tag >= 0xE0:
        return tag - 0x100
    elif tag in _CONSTANTS:
        return _CONSTANTS[tag]
    elif tag in _NUMBERS:
        code = ">" + _NUMBERS[tag]
        return struct.unpack(code, source.take(struct.calcsize(code)))[0]
    elif tag in _SIZED:
        kind, width = _SIZED[tag]
        count = int.from_bytes(source.take(width), "big")
    else:
        raise source.corrupt(f"no value of a record starts with the byte {tag:#x}")

    if kind == "bin":
        return source.skip(count)
    if kind == "str":
        return source.text(count)
    check(source.limits, "depth", depth + 1)
    source.expect(count)
    if kind == "array":
        return [_value(source, depth + 1) for _ in range(count)]
    return named.struct([(_key(source, depth), _value(source, depth + 1)) for _ in range(count)])


def _key(source: Source, depth: int) -> str:
    key = _value(source, depth + 1)
    if not isinstance(key, str | int):
        raise source.corrupt("a key is not a name")
    return str(key)


def write(file: BinaryIO, metadata: Mapping[str, str], item: Tree) -> None:
    import msgpack

    root = {"metadata": dict(metadata), "item": item, "_b": []}
    _emit(file, msgpack.Packer(), root, named.version_in(metadata) or BURN_0_18)


def _emit(file: BinaryIO, packer: Any, node: Tree, version: Version) -> None:
    node = named.spelled(node, version)
    if isinstance(node, dict):
        file.write(packer.pack_map_header(len(node)))
        for name, member in node.items():
            file.write(packer.pack(name))
            _emit(file, packer, member, version)
    elif isinstance(node, list | tuple):
        file.write(packer.pack_array_header(len(node)))
        for member in node:
            _emit(file, packer, member, version)
    elif isinstance(node, Encoded):
        file.write(_bin_header(node.size))
        for chunk in node.chunks():
            file.write(chunk)
    else:
        file.write(packer.pack(node))


def _bin_header(size: int) -> bytes:
    for tag, (kind, width) in _SIZED.items():
        if kind == "bin" and size < 1 << 8 * width:
            return bytes([tag]) + size.to_bytes(width, "big")
    raise Unwritable(f"MessagePack holds 4 GiB a tensor, and one has {size:,} bytes. Use .bpk")
