"""The table of formats. A new one is a codec beside this file, and a row here."""

import enum
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

from burngen.record import bincode, burnpack, json, mpk, pytorch, safetensors
from burngen.record.faults import Unreadable
from burngen.record.layouts import LayoutName
from burngen.record.limits import Limits
from burngen.record.source import Source
from burngen.record.stored import Stored
from burngen.record.tree import Tree

HEAD = 512
"""How many bytes of a file tell its format."""
INDEX = ".safetensors.index.json"
"""A save to a path with this ending writes shards."""


class Kind(enum.StrEnum):
    """What a file holds, as an error names it."""

    CONFIG = "a config"
    WEIGHTS = "a model's weights"
    OPTIMIZER = "an optimizer's state"
    CHECKPOINT = "a checkpoint"
    NOTHING = "a record without tensors"
    INDEX = "an index of shards"
    ARCHIVE = "PyTorch's weights or another archive"
    DAMAGED = "a record that cannot be read"
    BINARY = "binary data"


@dataclass(frozen=True, kw_only=True, eq=False)
class Format:
    """One format: its names, its codec, and what it can hold.

    Attributes:
        extensions: A save appends the first, unless the path ends in one of them.
        label: What the metadata calls the format. Burn's tree formats go by their recorder's name.
        sniff: Whether a file that starts with these bytes is in this format.
        read: Gives the metadata, and a tree or the tensors by name, as the writer takes them.
        write_tree: The writer of a format that stores a whole record, with its constants.
        write_tensors: The writer of a format that stores only tensors, by name.
        refusal: What a save says if the format has no writer.
        glance: What a file holds, by its first bytes, if a save cannot open it to find out.
        layout: That of a file that states none. None if libraries of either layout write it.
        has_names: Without them, a file holds one whole record and is read against a template.
        has_keys: Whether the weights may lie under a key, beside other things.
        has_scalars: Whether its writers know rank 0. Otherwise a scalar may have one axis.
        has_checksum: Whether a file ends in one if its metadata says so.
        is_text: Whether tensors are spelled out, so that a reader cannot pass over them.
    """

    extensions: tuple[str, ...]
    label: str = ""
    sniff: Callable[[bytes], bool]
    read: Callable[[Source], tuple[dict[str, str], Tree]]
    write_tree: Callable[[BinaryIO, Mapping[str, str], Tree], None] | None = None
    write_tensors: (
        Callable[[BinaryIO, Mapping[str, str], Mapping[str, Stored], Limits], None] | None
    ) = None
    refusal: str = "burngen only reads this format"
    glance: Callable[[bytes], Kind] | None = None
    layout: LayoutName | None = "burn"
    has_names: bool = True
    has_keys: bool = False
    has_scalars: bool = True
    has_checksum: bool = False
    is_text: bool = False

    @property
    def name(self) -> str:
        return self.extensions[0][1:]

    @property
    def is_tree(self) -> bool:
        return self.write_tree is not None


def _glance_at_bincode(head: bytes) -> Kind:
    entries = bincode.optimizer_entries(head)
    return Kind.WEIGHTS if entries is None else Kind.OPTIMIZER if entries else Kind.NOTHING


# A file is in the first format that knows its start. A tree's .gz extension compresses it.
FORMATS = (
    Format(
        extensions=(".safetensors", INDEX),
        label="safetensors",
        sniff=safetensors.sniff,
        read=safetensors.read,
        write_tensors=safetensors.write,
        layout=None,
    ),
    BURNPACK := Format(
        extensions=(".bpk",),
        label="burnpack",
        sniff=burnpack.sniff,
        read=burnpack.read,
        write_tensors=burnpack.write,
        has_scalars=False,
        has_checksum=True,
    ),
    MPK := Format(
        extensions=(".mpk",),
        label="NamedMpkFileRecorder",
        sniff=mpk.sniff,
        read=mpk.read,
        write_tree=mpk.write,
    ),
    BINCODE := Format(
        extensions=(".bin",),
        label="BinFileRecorder",
        sniff=bincode.sniff,
        read=bincode.read,
        write_tree=bincode.write,
        glance=_glance_at_bincode,
        has_names=False,
    ),
    JSON := Format(
        extensions=(".json",),
        label="PrettyJsonFileRecorder",
        sniff=json.sniff,
        read=json.read,
        write_tree=partial(json.write, pretty=True),
        is_text=True,
    ),
    PYTORCH := Format(
        extensions=(".pt", ".pth"),
        sniff=pytorch.sniff,
        read=pytorch.read,
        refusal="burngen only reads PyTorch's own format. Save as .safetensors with "
        'layout="pytorch", which PyTorch loads',
        glance=lambda head: Kind.ARCHIVE,
        layout="pytorch",
        has_keys=True,
    ),
    replace(MPK, extensions=(".mpk.gz",), label="NamedMpkGzFileRecorder"),
    replace(BINCODE, extensions=(".bin.gz",), label="BinGzFileRecorder"),
    replace(JSON, extensions=(".json.gz",), label="JsonGzFileRecorder", write_tree=json.write),
)


def extensions(chosen: Callable[[Format], object] = bool) -> list[str]:
    """The extensions of all the formats, or of those that are `chosen`."""
    return [extension for one in FORMATS if chosen(one) for extension in one.extensions]


def named_by(path: object) -> Format:
    """The format that the extension of a path names, or else the default one."""
    name = os.fspath(path).lower() if isinstance(path, str | os.PathLike) else ""
    return next((one for one in FORMATS if name.endswith(one.extensions)), MPK)


def sniffed(head: bytes) -> Format:
    """The format of a file that starts with `head`, once it is unpacked."""
    if not (head := head[:HEAD]):
        raise Unreadable("it is empty")
    for format in FORMATS:
        if format.sniff(head):
            return format
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith(b"version http") and b"git-lfs" in text:
        raise Unreadable("it is a Git LFS pointer, not the weights. Run `git lfs pull`")
    if text.startswith(b"<"):
        raise Unreadable("it is an HTML or XML page, as a failed download leaves. Fetch it again")
    if text.startswith((b"//", b"/*", b"#")):
        raise Unreadable("it is text that starts with a comment, and JSON has no comments")
    raise Unreadable(
        f"it is truncated, or in no format that burngen knows: it starts with {head[:16]!r}"
    )
