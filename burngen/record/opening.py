"""Opening a file of any format: finding it, telling the format by content, listing its tensors."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TypeAlias

from burngen.errors import RecorderError
from burngen.record import checksum, folders, formats, json, layouts, named, safetensors
from burngen.record.choices import Choices, PathLike, full_path
from burngen.record.faults import Unreadable, plain
from burngen.record.formats import HEAD, Format, named_by, sniffed
from burngen.record.limits import Limits, check
from burngen.record.source import Source, without_module
from burngen.record.stored import Stored
from burngen.record.streams import binary_file, gunzipped, gunzipped_start
from burngen.record.tree import Flat, Template, Tree

Readable: TypeAlias = PathLike | BinaryIO | bytes

CHECKPOINT_KEY = "burngen.checkpoint"
CONFIG_KEY = "burngen.config"

_GZIP = b"\x1f\x8b"
_PEEK = 4096


@dataclass
class Contents:
    """What a file holds. Its tensors can be read for as long as it is open.

    Attributes:
        tree: The record as a tree, in the formats that store one.
        variants: The variant of each enum by path, in those formats.
        encoded: In a snapshot of a file that has no names, its bytes, in place of all the above.
        sealed: The file, if it ends with a checksum.
        paths: The files that were opened by path, shards included.
    """

    name: str
    format: Format
    size: int
    metadata: dict[str, str]
    layout: layouts.Stated
    tensors: dict[str, Stored]
    tree: Tree = None
    variants: dict[str, str] = field(default_factory=dict)
    encoded: bytes | None = None
    sealed: Source | None = None
    is_gzipped: bool = False
    paths: tuple[Path, ...] = ()

    def below(self, key: object) -> "Contents":
        """The part whose names start with `key` and a dot, which they lose."""
        prefix = f"{key}."

        def part(named: dict[str, Any]) -> dict[str, Any]:
            return {k.removeprefix(prefix): x for k, x in named.items() if k.startswith(prefix)}

        layout = self.layout.renamed(lambda k: k[len(prefix) :] if k.startswith(prefix) else None)
        return replace(
            self, tensors=part(self.tensors), variants=part(self.variants), layout=layout
        )

    def verify(self) -> None:
        """Refuse the file if it has a checksum that its bytes do not match."""
        if self.sealed is not None:
            checksum.verify(self.sealed)

    def require_readable(self) -> None:
        """Refuse the file if any of its tensors has a dtype that burngen lacks."""
        for name, tensor in self.tensors.items():
            if tensor.problem:
                raise Unreadable(f"{plain(name)} {tensor.problem}")


@contextmanager
def open_record(
    origin: Readable,
    choices: Choices | None = None,
    template: Template | None = without_module,
    *,
    exact: bool = False,
    verify: bool = True,
    name: str = "the given bytes",
) -> Iterator[Contents]:
    """Open a path, a binary file or bytes. `template` is called if the format has no names.

    If that is None, such a file stays `encoded`.
    Unless it is `exact`, a path may lack its extension, or be a folder's.
    `name` is what errors call bytes.
    `verify=False` leaves a checksum to the caller, since it takes a pass over all the data.
    """
    choices = choices or Choices(named_by(origin))
    if isinstance(origin, str | os.PathLike):
        origin = os.path.expanduser(origin)
        origin = Path(origin) if exact else _find(origin, choices.format)
    name = plain(origin, 1000) if isinstance(origin, Path) else name
    with blaming(name), ExitStack() as files:
        opener = _Opener(files, choices, template)
        contents = opener.open(origin, name)
        contents.paths = tuple(opener.paths)
        if verify:
            contents.verify()
        if all(tensor.problem for tensor in contents.tensors.values()):
            contents.require_readable()
        yield contents


def read_json(origin: Path | bytes, name: str) -> Any:
    """The content of a plain JSON file. None if the file is a record, in whichever format."""
    with (
        blaming(name),
        origin.open("rb") if isinstance(origin, Path) else io.BytesIO(origin) as file,
    ):
        head = file.read(HEAD)
        if not head or safetensors.sniff(head) or not json.sniff(head):
            return None
        match json.parse(head + file.read(), Limits(), named.unique):
            case {"metadata": {"format": str(), "settings": str()}, "item": _}:
                return None
            case document:
                return document


def peek(path: Path) -> tuple[Format | None, bytes]:
    """The format of a file, if it has a known one, and its first bytes, unpacked."""
    with path.open("rb") as file:
        head = file.read(_PEEK)
    try:
        head = gunzipped_start(head, _PEEK) if _is_gzipped(head) else head
        return sniffed(head), head
    except Unreadable:
        return None, head


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the file's name before the cause of a fault."""
    try:
        yield
    except Unreadable as error:
        raise RecorderError(f"cannot read {name}: {error}.") from None
    except OSError as error:
        raise RecorderError(f"cannot read {name}: {error.strerror or error}.") from error
    except RecursionError:
        raise RecorderError(f"cannot read {name}: it nests deeper than Python can.") from None


def _find(path: PathLike, format: Format) -> Path:
    """The file that saving to `path` would have made, or else `path` itself, or a shard index."""
    if os.path.isdir(path):
        with blaming(plain(path, 1000)):
            return _in_folder(path, format)
    saved = full_path(path, format)
    if saved != Path(path) and os.path.isfile(saved) and os.path.isfile(path):
        raise RecorderError(
            f"cannot read {plain(path)}: that may mean {plain(saved)}, which saving to it writes, "
            "or the file itself. Name the first in full, or pass the second as an open file."
        )
    for candidate in (saved, Path(path), Path(f"{saved}.index.json")):
        if os.path.exists(candidate) and not os.path.isdir(candidate):
            return candidate
    others = filter(os.path.isfile, (f"{path}{extension}" for extension in formats.extensions()))
    hint = next((f" Did you mean {plain(other)}?" for other in others), "")
    also = "" if saved == Path(path) else f", nor {plain(saved)}"
    raise RecorderError(f"cannot read {plain(path, 1000)}: there is no such file{also}.{hint}")


def _in_folder(path: PathLike, format: Format) -> Path:
    """A folder's weights. If it has none, the file that saving to the same name would have made."""
    saved = Path(f"{os.fspath(path)}{format.extensions[0]}")
    if not saved.is_file():
        return folders.weights_in(Path(path))
    if found := folders.candidates(Path(path)):
        raise Unreadable(
            f"that may mean {plain(saved)}, which saving to it writes, or the folder's "
            f"{plain(found[0])}. Name the file in full"
        )
    return saved


@dataclass
class _Opener:
    files: ExitStack
    choices: Choices
    template: Template | None
    paths: list[Path] = field(default_factory=list)

    def open(self, origin: Path | BinaryIO | bytes, name: str, *, shard: bool = False) -> Contents:
        limits, key = self.choices.limits, self.choices.key
        source = Source(self._seekable(origin), limits, key)
        size = source.size
        if is_gzipped := _is_gzipped(source.head(HEAD)):
            source = Source(gunzipped(source.file, limits, sniffed), limits, key)
        format = sniffed(source.head(HEAD))
        contents = Contents(name, format, size, {}, layouts.Stated(), {}, is_gzipped=is_gzipped)
        if self.template is not None:
            source.template = self.template
        elif not format.has_names:
            return replace(contents, encoded=source.file.read())

        contents.metadata, item = format.read(source)
        if isinstance(item, json.ShardIndex):
            if shard:
                raise Unreadable("it is not a Burn record, but another index of shards")
            return self._shards(origin, name, item.weight_map)
        if key is not None and not format.has_keys:
            raise Unreadable(
                f"it is {format.name}, and only PyTorch's files nest weights under a key"
            )
        flat = Flat().add(item) if format.is_tree else Flat(item)
        contents.tensors, contents.variants = flat.tensors, flat.variants
        contents.tree = item if format.is_tree else None
        contents.layout = layouts.stated(contents.metadata, format.layout)
        if format.has_checksum and checksum.KEY in contents.metadata:
            contents.sealed = source
        return contents

    def _seekable(self, origin: Path | BinaryIO | bytes) -> BinaryIO:
        if isinstance(origin, bytes | bytearray | memoryview):
            return io.BytesIO(origin)
        if isinstance(origin, Path):
            self.paths.append(origin)
            origin = self.files.enter_context(origin.open("rb"))
        file = binary_file(origin, "rb")
        start = file.tell() if file.seekable() else None
        if isinstance(file, io.BufferedIOBase) and start == 0:
            return file
        if not (rest := file.read()) and start:
            raise Unreadable("the file is at its end. Call seek(0) on it first")
        return io.BytesIO(rest)

    def _shards(self, index: object, name: str, weight_map: object) -> Contents:
        """The tensors of all the files that a Hugging Face index lists."""
        if not isinstance(index, Path):
            raise Unreadable("it is an index of shards, which must be loaded by its path")
        if not isinstance(weight_map, dict) or not weight_map:
            raise Unreadable("it is an index of shards that lists none")
        check(self.choices.limits, "tensors", len(weight_map))
        shards: dict[str, Contents] = {}
        for file in weight_map.values():
            if not is_below(file):
                raise Unreadable(f"its shard {plain(file)} is not a file in the index's folder")
            if file not in shards:
                with blaming(shard_name := f"{plain(file)}, a shard of {name}"):
                    shards[file] = self.open(index.parent / file, shard_name, shard=True)

        whole, *others = shards.values()
        for path, file in weight_map.items():
            if path not in shards[file].tensors:
                raise Unreadable(f"its shard {plain(file)} lacks {plain(path)}")
        for other in others:
            if twice := other.tensors.keys() & whole.tensors.keys():
                raise Unreadable(f"two of its shards hold {plain(min(twice))}")
            whole.layout = whole.layout.joined(other.layout)
            whole.tensors |= other.tensors
            whole.size += other.size
        check(self.choices.limits, "tensors", len(whole.tensors))
        whole.name, whole.tree = name, None
        return whole


def is_below(file: object) -> bool:
    """Whether an index may list this as a shard: a relative path that stays in its folder."""
    if not isinstance(file, str) or not file.isprintable() or "\\" in file or ":" in file:
        return False
    return not file.startswith("/") and ".." not in PurePosixPath(file).parts


def _is_gzipped(head: bytes) -> bool:
    return head.startswith(_GZIP) and not safetensors.sniff(head)
