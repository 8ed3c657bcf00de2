"""Burn's bincode, which stores no names: it is read against a template of what to expect."""

import functools
import io
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

from burngen.containers import join
from burngen.errors import LoadingError
from burngen.record import burn_quantized, burn_tensors, named
from burngen.record.faults import PastLimit, Unreadable, plain
from burngen.record.ids import id_text, parse_id
from burngen.record.limits import Limits
from burngen.record.source import Source
from burngen.record.stored import Scale, Stored
from burngen.record.tree import UNKNOWN, Map, Option, Tree, Variant, Version

METADATA = ("float", "int", "format", "version", "settings")

_OWN_SCHEME = "QFloat in blocks or in 4 bits"
"""A dtype after Burn's last, which Burn refuses. The block's rank, bits and extents follow it."""
_DTYPES = (
    *("F64", "F32", "Flex32", "F16", "BF16", "I64", "I32", "I16", "I8"),
    *("U64", "U32", "U16", "U8", "Bool", "QFloat", _OWN_SCHEME),
)
_DTYPE_SINCE = {"U16": (0, 16), "Flex32": (0, 17)}
_VALUE_TYPES = ("Q8F", "E5M2", "E4M3", "Q4F", "E2M1", "Q2F", "Q8S", "Q4S", "Q2S")
_SCALE_TYPES = ("F32", "F16", "BF16", "UE8M0", "UE4M3")
_INT8_0_18 = bytes([0, 0, 0, 0, 1])
_INT8_0_19 = bytes([_VALUE_TYPES.index("Q8S"), 0, 0, 0, 0])
_AFTER_A_TENSOR = re.compile(rb"[\0\1]{0,16}([\2-\x7f]?\r[0-9a-v]{13}|\Z)")
_VARINT_WIDTHS = {0xFB: 2, 0xFC: 4, 0xFD: 8}


def sniff(head: bytes) -> bool:
    """Whether a file starts with the name of one of Burn's float types."""
    return head[1 : 1 + head[0]] in (b"f32", b"f64", b"half::binary16::f16", b"half::bfloat::bf16")


@functools.cache
def _dtypes(version: Version) -> list[str]:
    return [name for name in _DTYPES if _DTYPE_SINCE.get(name, version) <= version]


def _version(metadata: Mapping[str, str]) -> Version:
    if not (version := named.version_in(metadata)):
        raise Unreadable(f"it is corrupt: '{plain(metadata['version'])}' is not a version")
    if version < (0, 14):
        raise Unreadable(named.TOO_OLD)
    return version


class Misfit(LoadingError):
    """The file holds something else than the template. The message is one line of a report."""


def read(source: Source) -> tuple[dict[str, str], Tree]:
    """The metadata and the item, which has the shape of the source's template or raises."""
    reader = _Reader(source)
    template = source.template(reader.version)
    try:
        item = reader.node(template, "")
        source.finish()
    except PastLimit:
        raise
    except Unreadable as error:
        raise Unreadable(
            f"{error}. This happened at {plain(reader.path) or 'the start'}. Bincode stores no "
            "names, so a sound file fails in the same way unless the module has exactly the "
            "fields it was saved with, in order and constants included"
        ) from None
    return reader.metadata, item


def optimizer_entries(head: bytes) -> int | None:
    """How many parameters a file has state for, if `head` starts as an optimizer's record does.

    That is a count and an id, then the variant V1. After a model's id comes its tensor's size.
    If that is 0, like the variant, then the tensor is soon followed by another id or the end.
    """
    try:
        reader = _Reader(source := Source(io.BytesIO(head), Limits()))
        if not (count := reader.varint()):
            return None if source.remaining else 0
        parse_id(reader.text())
        start = source.size - source.remaining
        if reader.varint():
            return None
    except Unreadable:
        return None
    with suppress(Unreadable):
        reader.source = source = Source(io.BytesIO(head[start:]), Limits())
        reader.tensor()
        if _AFTER_A_TENSOR.match(head, len(head) - source.remaining):
            return None
    return count


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.path = ""
        self.metadata = {key: self.text() for key in METADATA}
        self.metadata["settings"], *notes = self.metadata["settings"].split(" ")
        self.metadata |= dict(note.partition("=")[::2] for note in notes)
        self.version = _version(self.metadata)

    def node(self, template: Tree, path: str) -> Tree:
        self.path = path
        match template:
            case None:
                return self.choice([None], "a constant")
            case Stored(id=None):
                return self.tensor()
            case Stored():
                id = parse_id(self.text())
                return replace(self.tensor(), id=id)
            case int():
                return self.varint()
            case dict():
                return {name: self.node(sub, join(path, name)) for name, sub in template.items()}
            case tuple():
                return tuple(self.node(sub, join(path, i)) for i, sub in enumerate(template))
            case list():
                known = template or [UNKNOWN]
                return [
                    self.node(known[min(i, len(known) - 1)], join(path, i))
                    for i in range(self.count())
                ]
            case Option(value):
                present = self.choice([False, True], "an option")
                return Option(self.node(value, path) if present else None, present)
            case Map(entries, other):
                found = {}
                for _ in range(self.count()):
                    if (key := self.text()) in found:
                        raise self.source.corrupt(f"the key '{plain(key)}' appears twice")
                    found[key] = self.node(entries.get(key, other), join(path, key))
                return Map(found)
            case Variant(variants):
                index = self.choice(range(len(variants)), "an enum")
                name, payload = variants[index]
                chosen = name, self.node(payload, join(path, name))
                return Variant([*variants[:index], chosen, *variants[index + 1 :]], index)
        raise Misfit(
            f"{plain(path)}: in the file, but not in the module. Bincode stores no names, so "
            "nothing after it can be read"
        )

    def varint(self) -> int:
        (first,) = self.source.take(1)
        if first < 0xFB:
            return first
        if first not in _VARINT_WIDTHS:
            raise self.source.corrupt("a number is out of range")
        return int.from_bytes(self.source.take(_VARINT_WIDTHS[first]), "little")

    def count(self) -> int:
        count = self.varint()
        self.source.expect(count)
        return count

    def text(self) -> str:
        return self.source.text(self.varint())

    def choice(self, options: Sequence[Any], what: str) -> Any:
        index = self.varint()
        if index >= len(options):
            raise self.source.corrupt(f"expected {what}, found the tag {index}")
        return options[index]

    def tensor(self) -> Stored:
        data = self.source.skip(self.varint())
        shape = [self.varint() for _ in range(self.count())]
        dtype = self.choice(_dtypes(self.version), "a dtype")
        if dtype == _OWN_SCHEME:
            bits, *block = (self.varint() for _ in range(self.count() + 1))
            scheme = burn_quantized.in_0_22(tuple(shape), bits, tuple(block))
            dtype = {"QFloat": scheme}
        elif dtype == "QFloat":
            dtype = {dtype: self.scheme()}
        elif dtype == "Bool" and self.version >= (0, 21):
            dtype = {dtype: self.choice(["Native", "U8", "U32"], "a dtype")}
        return burn_tensors.decode(data, shape, dtype)

    def scheme(self) -> dict[str, Any]:
        """A quantization scheme, spelled as the named formats of this version do."""

        def one_of(*names: str) -> Any:
            return self.choice(names, "a quantization scheme")

        if self.version < (0, 16):
            name = one_of("PerTensorAffineInt8", "PerTensorSymmetricInt8")
            fields = {"scale": struct.unpack("<f", self.source.take(4))[0]}
            if name == "PerTensorAffineInt8":
                (fields["offset"],) = struct.unpack("b", self.source.take(1))
            return {name: fields}
        if self.version == (0, 16):
            return {one_of("PerTensorAffine", "PerTensorSymmetric"): one_of("QInt8")}
        if self.version == (0, 17):
            return {one_of("PerTensor"): [one_of("Symmetric"), one_of("QInt8")]}
        if self.version == (0, 18):
            return {
                "level": one_of("Tensor"),
                "mode": one_of("Symmetric"),
                "q_type": one_of("QInt8"),
                "acc_precision": one_of("Full", "Half"),
                "propagation": one_of("Propagate", "Inhibit"),
            }
        scheme = {"value": one_of(*_VALUE_TYPES), "param": one_of(*_SCALE_TYPES)}
        if self.version == (0, 19):
            scheme["store"] = one_of("Native", "U32")
        else:
            store = one_of("Native", "PackedNative", "PackedU32")
            scheme["store"] = store if store == "Native" else {store: self.varint()}
        scheme["level"] = one_of("Tensor", "Block")
        if scheme["level"] == "Block":
            *storage, rank = self.source.take(6)
            scheme["level"] = {"Block": {"storage": storage, "len": rank}}
        return {**scheme, "mode": one_of("Symmetric")}


def write(file: BinaryIO, metadata: Mapping[str, str], item: Tree) -> None:
    # There is room for five strings only, which Burn does not check. Notes follow the last.
    notes = "".join(f" {key}={text}" for key, text in metadata.items() if key not in METADATA)
    header = (*(metadata[key] for key in METADATA[:-1]), metadata["settings"] + notes)
    _emit(file, (*header, item), _version(metadata))


def _emit(file: BinaryIO, node: Tree, version: Version) -> None:
    match node:
        case None | int():
            file.write(_varint(node or 0))
        case bytes() | memoryview():
            file.write(node)
        case _:
            for part in _parts(node, version):
                _emit(file, part, version)


def _parts(node: Tree, version: Version) -> Iterable[Tree]:
    """What bincode writes for `node`, one after another."""
    match node:
        case Stored():
            id = () if node.id is None else (id_text(node.id),)
            data = burn_tensors.encode(node, version)
            dtype, *details = _dtype_parts(node.scale, data.dtype, version)
            tag = _dtypes(version).index(dtype)
            return *id, data.size, *data.chunks(), list(node.shape), tag, *details
        case str():
            return len(text := node.encode()), text
        case dict():
            return node.values()
        case list():
            return len(node), *node
        case Option(value, present):
            return (1, value) if present else (0,)
        case Map(entries):
            return len(entries), *entries.items()
        case Variant(variants, index):
            return index, variants[index][1]
    return tuple(node)


def _dtype_parts(scale: Scale | None, dtype: Any, version: Version) -> tuple[Any, ...]:
    """The name of a tensor's dtype, and what follows its tag."""
    if scale is None:
        return ("Bool", 0) if dtype == {"Bool": "Native"} else (dtype,)
    if burn_quantized.is_int8(scale):
        return "QFloat", _INT8_0_19 if version >= (0, 19) else _INT8_0_18
    return _OWN_SCHEME, len(scale.block), scale.bits, *scale.block


def _varint(number: int) -> bytes:
    if number < 0xFB:
        return bytes([number])
    tag, width = next(pair for pair in _VARINT_WIDTHS.items() if number < 1 << 8 * pair[1])
    return bytes([tag]) + number.to_bytes(width, "little")
