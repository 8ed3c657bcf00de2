"""Opening a file of any format: finding it, telling the format by content, listing its tensors."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TypeAlias

from burngen.errors import BurngenWarning, RecorderError
from burngen.record import bincode, burnpack, checksum, json, layouts, mpk, named, safetensors
from burngen.record.arrays import NDArray
from burngen.record.faults import Unreadable, plain
from burngen.record.limits import Limits, check
from burngen.record.recorders import (
    PathLike,
    PyTorchFileRecorder,
    Recorder,
    checked,
    full_path,
    recorder_for,
    siblings,
)
from burngen.record.source import Source
from burngen.record.state_dict import remembering
from burngen.record.stored import Stored
from burngen.record.streams import binary_file, gunzipped, gunzipped_start
from burngen.record.tree import UNKNOWN, Flat, Tree

Readable: TypeAlias = PathLike | BinaryIO | bytes
Template: TypeAlias = Callable[[], Tree]

CHECKPOINT_KEY = "burngen.checkpoint"

_GZIP = b"\x1f\x8b"
_HEAD = 512
_PEEK = 4096
_SNIFFERS: dict[str, Callable[[bytes], bool]] = {
    "safetensors": safetensors.sniff,
    "bpk": burnpack.sniff,
    "mpk": mpk.sniff,
    "bin": bincode.sniff,
    "json": json.sniff,
}


@dataclass
class Contents:
    """What a file holds. Its tensors can be read for as long as it is open.

    Attributes:
        tree: The record as a tree, in the formats that store one.
        variants: The variant of each enum by path, in those formats.
        encoded: In a snapshot of a file that has no names, its bytes, in place of all the above.
        sealed: The file, if it ends with a checksum.
    """

    name: str
    format: str
    size: int
    metadata: dict[str, str]
    layout: layouts.Stated
    tensors: dict[str, Stored]
    tree: Tree = None
    variants: dict[str, str] = field(default_factory=dict)
    encoded: bytes | None = None
    sealed: Source | None = None

    def verify(self) -> None:
        """Refuse the file if it has a checksum that its bytes do not match."""
        if self.sealed is not None:
            checksum.verify(self.sealed)

    def require_readable(self) -> None:
        """Refuse the file if any of its tensors has a dtype that burngen lacks."""
        for name, tensor in self.tensors.items():
            if tensor.problem:
                raise Unreadable(f"{plain(name)} {tensor.problem}")


def load_tensors(path: Readable, recorder: Recorder | None = None) -> dict[str, NDArray]:
    """Read a file of any format that has names, as a dict from dotted path to NumPy array.

    Names, layouts and dtypes are as stored, and the arrays remember the file's layout and settings
    for `load_state_dict`. A quantized tensor gives the floats it stands for.
    A tensor of a dtype that burngen lacks is left out, with a warning.
    """
    with open_record(path, recorder) as contents:
        tensors = contents.tensors.items()
        if lacking := [f"{plain(name)} {one.problem}" for name, one in tensors if one.problem]:
            message = f"Leaving out what cannot be read of {contents.name}."
            warnings.warn("\n  ".join([message, *lacking]), BurngenWarning, stacklevel=2)
        arrays = {name: tensor.values() for name, tensor in tensors if not tensor.problem}
        return remembering(arrays, contents.layout)


def snapshot(origin: Readable, recorder: Recorder) -> Contents:
    """A file's contents in memory, where they stay whatever becomes of the file."""
    with open_record(origin, recorder, lambda: UNKNOWN) as contents:
        tensors = {name: tensor.in_memory() for name, tensor in contents.tensors.items()}
        return replace(contents, tensors=tensors, tree=None, sealed=None)


@contextmanager
def open_record(
    origin: Readable,
    recorder: Recorder | None = None,
    template: Template | None = None,
    *,
    exact: bool = False,
    verify: bool = True,
    name: str = "the given bytes",
) -> Iterator[Contents]:
    """Open a path, a binary file or bytes. `template` is called if the format has no names.

    Unless it is `exact`, a path may lack its extension. `name` is what errors call bytes.
    `verify=False` leaves a checksum to the caller, since it takes a pass over all the data.
    """
    if recorder is not None:
        checked(recorder)
    if isinstance(origin, str | os.PathLike):
        origin = os.path.expanduser(origin)
        origin = Path(origin) if exact else _find(origin, recorder or recorder_for(origin))
    name = plain(origin, 1000) if isinstance(origin, Path) else name
    with _blaming(name), ExitStack() as files:
        contents = _Opener(files, recorder or Recorder(), template).open(origin, name)
        if verify:
            contents.verify()
        if all(tensor.problem for tensor in contents.tensors.values()):
            contents.require_readable()
        yield contents


def read_json(origin: Path | bytes, name: str) -> Any:
    """The content of a plain JSON file. None if the file is a record, in whichever format."""
    with (
        _blaming(name),
        origin.open("rb") if isinstance(origin, Path) else io.BytesIO(origin) as file,
    ):
        head = file.read(_HEAD)
        if not head or safetensors.sniff(head) or not json.sniff(head):
            return None
        match json.parse(head + file.read(), Limits(), named.unique):
            case {"metadata": {"format": str(), "settings": str()}, "item": _}:
                return None
            case document:
                return document


def peek(path: Path) -> tuple[str | None, bytes]:
    """The format of a file, if it has a known one, and its first bytes, unpacked."""
    with path.open("rb") as file:
        head = file.read(_PEEK)
    try:
        head = gunzipped_start(head, _PEEK) if _is_gzipped(head) else head
        return _format(head[:_HEAD]), head
    except Unreadable:
        return None, head


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise RecorderError(f"cannot read {name}: {error}.") from None
    except OSError as error:
        raise RecorderError(f"cannot read {name}: {error.strerror or error}.") from error
    except RecursionError:
        raise RecorderError(f"cannot read {name}: it nests deeper than Python can.") from None


def _find(path: PathLike, recorder: Recorder) -> Path:
    """The file that saving to `path` would have made, or else `path` itself, or a shard index."""
    saved = full_path(path, recorder)
    if saved != Path(path) and os.path.isfile(saved) and os.path.isfile(path):
        raise RecorderError(
            f"cannot read {plain(path)}: that may mean {plain(saved)}, which saving to it writes, "
            "or the file itself. Name the first in full, or pass the second as an open file."
        )
    for candidate in (saved, Path(path), Path(f"{saved}.index.json")):
        if os.path.exists(candidate) and not os.path.isdir(candidate):
            return candidate
    if os.path.isdir(path):
        raise RecorderError(f"cannot read {plain(path)}: it is a folder. Name a file in it.")
    hint = "".join(f" Did you mean {plain(other)}?" for other in siblings(path)[:1])
    also = "" if saved == Path(path) else f", nor {plain(saved)}"
    raise RecorderError(f"cannot read {plain(path, 1000)}: there is no such file{also}.{hint}")


@dataclass
class _Opener:
    files: ExitStack
    recorder: Recorder
    template: Template | None

    def open(self, origin: Path | BinaryIO | bytes, name: str, *, shard: bool = False) -> Contents:
        limits = self.recorder.limits
        source = Source(self._seekable(origin), limits)
        size, suffix = source.size, ""
        if _is_gzipped(_head(source)):
            unpacked = gunzipped(source.file, limits, lambda start: _format(start[:_HEAD]))
            source, suffix = Source(unpacked, limits), ".gz"

        format = _format(_head(source))
        key = self.recorder.key if isinstance(self.recorder, PyTorchFileRecorder) else None
        if key is not None and format not in ("pt", "json"):
            raise Unreadable(f"it is {format}, and only PyTorch's files nest weights under a key")
        metadata: dict[str, str] = {}
        tree, flat = None, Flat()
        match format:
            case "safetensors":
                metadata, flat.tensors = safetensors.read(source)
            case "bpk":
                metadata, flat.tensors = burnpack.read(source)
            case "pt":
                flat.tensors = _pytorch_tensors(source, key)
            case "mpk":
                metadata, tree = mpk.read(source)
            case "bin":
                if (template := self._template()) is UNKNOWN:
                    encoded = source.file.read()
                    return Contents(name, format, size, {}, layouts.Stated(), {}, encoded=encoded)
                metadata, tree = bincode.read(source, template)
            case _:
                root = json.read(source)
                if isinstance(root, dict) and "weight_map" in root and not shard:
                    return self._shards(origin, name, root["weight_map"])
                metadata, tree = named.open_envelope(root)
        flat.add(tree)
        layout = layouts.stated(format, metadata)
        contents = Contents(
            name, format + suffix, size, metadata, layout, flat.tensors, tree, flat.variants
        )
        if format == "bpk" and checksum.KEY in metadata:
            contents.sealed = source
        return contents

    def _seekable(self, origin: Path | BinaryIO | bytes) -> BinaryIO:
        if isinstance(origin, bytes | bytearray | memoryview):
            return io.BytesIO(origin)
        if isinstance(origin, Path):
            origin = self.files.enter_context(origin.open("rb"))
        file = binary_file(origin, "rb")
        start = file.tell() if file.seekable() else None
        if isinstance(file, io.BufferedIOBase) and start == 0:
            return file
        if not (rest := file.read()) and start:
            raise Unreadable("the file is at its end. Call seek(0) on it first")
        return io.BytesIO(rest)

    def _template(self) -> Tree:
        if self.template is None:
            raise Unreadable(
                "it is bincode, which stores no names. Load it into its module with load_file, "
                "and save that in another format"
            )
        return self.template()

    def _shards(self, index: object, name: str, weight_map: object) -> Contents:
        """The tensors of all the files that a Hugging Face index lists."""
        if not isinstance(index, Path):
            raise Unreadable("it is an index of shards, which must be loaded by its path")
        if not isinstance(weight_map, dict) or not weight_map:
            raise Unreadable("it is an index of shards that lists none")
        check(self.recorder.limits, "tensors", len(weight_map))
        shards: dict[str, Contents] = {}
        for file in weight_map.values():
            if not _is_below(file):
                raise Unreadable(f"its shard {plain(file)} is not a file in the index's folder")
            if file not in shards:
                with _blaming(shard_name := f"{plain(file)}, a shard of {name}"):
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
        check(self.recorder.limits, "tensors", len(whole.tensors))
        whole.name, whole.tree = name, None
        return whole


def _pytorch_tensors(source: Source, key: str | None) -> dict[str, Stored]:
    from burngen.record.pytorch import Archive

    archive = Archive(source.file, source.limits, key)
    return {
        path: Stored.deferred(view.shape, view.dtype, partial(archive.read, path))
        for path, view in archive.views.items()
    } | {path: Stored.unreadable((), problem) for path, problem in archive.lacking.items()}


def _is_below(file: object) -> bool:
    if not isinstance(file, str) or not file.isprintable() or "\\" in file or ":" in file:
        return False
    return not file.startswith("/") and ".." not in PurePosixPath(file).parts


def _head(source: Source) -> bytes:
    head = source.file.read(_HEAD)
    source.file.seek(0)
    return head


def _is_gzipped(head: bytes) -> bool:
    return head.startswith(_GZIP) and not safetensors.sniff(head)


def _format(head: bytes) -> str:
    if not head:
        raise Unreadable("it is empty")
    for format, sniff in _SNIFFERS.items():
        if sniff(head):
            return format
    from burngen.record import pytorch  # Its zip and pickle machinery is slow to import.

    if pytorch.sniff(head):
        return "pt"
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
