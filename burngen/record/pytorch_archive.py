"""The two containers of `torch.save`.

Both hold a pickle of views, and the storages that those look into: a zip archive since
PyTorch 1.6, and before that a few pickles followed by the storages.
"""

import io
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import IO, Any, TypeAlias

import numpy as np

from burngen.record import pytorch_pickle
from burngen.record.arrays import NDArray
from burngen.record.faults import Unreadable, plain
from burngen.record.limits import check, check_decompressed
from burngen.record.pytorch_objects import SAVE_STATE_DICT, View, Vocabulary, named_views
from burngen.record.source import Source
from burngen.record.stored import Stored

_Opener: TypeAlias = Callable[[str], AbstractContextManager[IO[bytes]]]

_CHUNK = 1 << 20
_BEST_DEFLATE_RATIO = 1032


def tensors_in(source: Source) -> dict[str, Stored]:
    """The tensors below the source's key, by dotted path."""
    container = _zip if source.head(2) == b"PK" else _legacy
    with _decoding():
        root, storages = container(source, Vocabulary(partial=source.key is not None))
        views = named_views(root, source.limits, source.key)
    # A stride of zero lets a few bytes stand for any amount of data.
    _check_unpacked(source, sum(view.nbytes for view in views.values() if isinstance(view, View)))
    return {
        path: Stored.deferred(view.shape, view.dtype, partial(storages.read, view))
        if isinstance(view, View)
        else Stored.unreadable((), view.reason)
        for path, view in views.items()
    }


def _check_unpacked(source: Source, size: int) -> None:
    if size > source.size:
        check_decompressed(source.limits, size, source.size)


@contextmanager
def _decoding() -> Iterator[None]:
    """Give one kind of error for the many that `zipfile` and NumPy raise on bad bytes."""
    try:
        yield
    except RecursionError:
        raise Unreadable("it is nested too deeply for Python") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError) as e:
        raise Unreadable(f"it is cut short or corrupt ({plain(str(e))})") from e


class _Storages:
    """Reads a storage once for all its tensors, while any is alive. `stream` opens one by key."""

    def __init__(self, stream: _Opener, big_endian: bool) -> None:
        self.stream, self.big_endian = stream, big_endian
        self.alive: MutableMapping[object, NDArray] = weakref.WeakValueDictionary()
        # Held so that neighbours in one flat storage don't each read all of it.
        self.latest: NDArray | None = None

    @_decoding()
    def read(self, view: View) -> NDArray:
        """The values of one tensor."""
        if 0 in view.shape:
            return np.empty(view.shape, view.dtype)
        self.latest = self.alive.get(identity := (view.storage.key, view.dtype))
        if self.latest is None:
            self.latest = self.alive[identity] = self._bytes(view)
        width = view.dtype.itemsize
        strides = [
            stride * width if size > 1 else 0
            for size, stride in zip(view.shape, view.strides, strict=True)
        ]
        array = np.ndarray(view.shape, view.dtype, self.latest, view.offset * width, strides)
        if view.conjugated:
            array = np.asarray(np.conjugate(array))
        return np.asarray(np.negative(array)) if view.negated else array

    def _bytes(self, view: View) -> NDArray:
        data = np.empty(view.storage.nbytes, np.uint8)
        with self.stream(view.storage.key) as stream:
            for start in range(0, data.size, _CHUNK):
                part = data.data[start : start + _CHUNK]
                if len(chunk := stream.read(len(part))) != len(part):
                    raise Unreadable("it is cut short")
                part[:] = chunk
        if view.dtype == np.bool_:
            np.minimum(data, 1, out=data)
        if self.big_endian:
            width = view.dtype.itemsize // (2 if view.dtype.kind == "c" else 1)
            data.view(f"u{width}").byteswap(inplace=True)
        return data


def _zip(source: Source, vocabulary: Vocabulary) -> tuple[Any, _Storages]:
    """One folder with `data.pkl`, `byteorder`, and each storage under `data/`."""
    archive = zipfile.ZipFile(source.file)
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    _check_members(members, source)

    def start(name: str, length: int) -> bytes:
        with archive.open(members[name]) as stream:
            return stream.read(length)

    order = start("byteorder", 16) if "byteorder" in members else b"little"
    if order not in (b"little", b"big"):
        raise Unreadable(f"its byte order is {order!r}, neither little nor big")
    check(source.limits, "header_bytes", length := members["data.pkl"].file_size)
    pickled = start("data.pkl", length)
    root = pytorch_pickle.load(io.BytesIO(pickled), len(pickled), vocabulary, source.limits)
    for storage in vocabulary.storages.values():
        member = members.get(f"data/{storage.key}")
        if member is None or member.file_size != storage.nbytes:
            raise Unreadable(
                f"storage {plain(storage.key)} should have {storage.nbytes:,} bytes, and the "
                f"archive has {member.file_size if member else 0:,}"
            )
    return root, _Storages(lambda key: archive.open(members[f"data/{key}"]), order == b"big")


def _check_members(members: dict[str, zipfile.ZipInfo], source: Source) -> None:
    if "constants.pkl" in members:
        raise Unreadable(
            "it is a TorchScript program, not a set of weights. In PyTorch, save those alone: "
            "torch.save(torch.jit.load(path).state_dict(), new_path)"
        )
    if "data.pkl" not in members:
        raise Unreadable(f"it is a zip archive with no data.pkl. {SAVE_STATE_DICT}")
    ratios = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _BEST_DEFLATE_RATIO}
    for member in members.values():
        if member.compress_type not in ratios:
            raise Unreadable("it is compressed in a way that PyTorch does not read either")
        room = member.compress_size * ratios[member.compress_type]
        if member.file_size > room or not 0 <= member.header_offset < source.size:
            raise Unreadable(f"the archive's entry for {plain(member.filename)} is corrupt")
    if sum(member.compress_size for member in members.values()) > source.size:
        raise Unreadable(f"the archive declares more than its {source.size:,} bytes")
    _check_unpacked(source, sum(member.file_size for member in members.values()))
    # torch.serialization.set_crc32_options(False) leaves every checksum zero.
    if members["data.pkl"].CRC == 0:
        for member in members.values():
            del member.CRC


def _legacy(source: Source, vocabulary: Vocabulary) -> tuple[Any, _Storages]:
    """Five pickles (magic, version, system, content, storage keys), then the counted storages."""
    file, size = source.file, source.size
    _, version, _, root, keys = (
        pytorch_pickle.load(file, size - file.tell(), vocabulary, source.limits) for _ in range(5)
    )
    if version != 1001:
        raise Unreadable("its format version is not PyTorch's 1001")
    listed = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
    if not listed or set(keys) != set(vocabulary.storages):
        raise Unreadable("its list of storages does not match its tensors")
    starts = {}
    for key in keys:
        storage = vocabulary.storages[key]
        count = int.from_bytes(file.read(8), "little")
        starts[key] = file.tell()
        if (end := starts[key] + storage.nbytes) > size:
            raise Unreadable(
                f"it is cut short: storage {plain(key)} ends at byte {end:,} of {size:,}"
            )
        if count * storage.dtype.itemsize != storage.nbytes:
            raise Unreadable(f"it gives two sizes for storage {plain(key)}")
        file.seek(end)

    def stream(key: str) -> AbstractContextManager[IO[bytes]]:
        file.seek(starts[key])
        return nullcontext(file)

    # Whatever the system's pickle says, storages were written little-endian.
    return root, _Storages(stream, big_endian=False)
