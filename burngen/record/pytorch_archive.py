"""The two containers of `torch.save`.

Both hold a pickle of views, and the storages that those look into: a zip archive since
PyTorch 1.6, and before that a few pickles followed by the storages.
"""

import io
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from burngen.record import pytorch_pickle
from burngen.record.faults import Unreadable, plain
from burngen.record.limits import Limits, check, check_decompressed
from burngen.record.pytorch_objects import (
    SAVE_STATE_DICT,
    Storage,
    TorchVocabulary,
    View,
    named_views,
)

_CHUNK = 1 << 20
_BEST_DEFLATE_RATIO = 1032


class Archive:
    """An open PyTorch file. `views` has each tensor's shape and dtype, and `read` its values.

    `lacking` has the problem of each tensor that cannot be read.
    """

    def __init__(self, file: IO[bytes], limits: Limits, key: str | None = None) -> None:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        with _decoding():
            kind = _Zip if is_zip else _Legacy
            self._container = kind(file, size, limits, TorchVocabulary(partial=key is not None))
            found = named_views(self._container.root, limits, key)
        self.views = {path: view for path, view in found.items() if isinstance(view, View)}
        self.lacking = {path: x.reason for path, x in found.items() if not isinstance(x, View)}
        # A stride of zero lets a few bytes stand for any amount of data.
        if (unfolded := sum(view.nbytes for view in self.views.values())) > size:
            check_decompressed(limits, unfolded, size)
        self._alive: weakref.WeakValueDictionary[object, NDArray[np.uint8]]
        self._alive = weakref.WeakValueDictionary()
        # Held so that neighbours in one flat storage don't each read all of it.
        self._latest: NDArray[np.uint8] | None = None

    def read(self, path: str) -> NDArray[Any]:
        """The values of one tensor."""
        view = self.views[path]
        with _decoding():
            if 0 in view.shape:
                return np.empty(view.shape, view.dtype)
            width = view.dtype.itemsize
            strides = [
                stride * width if size > 1 else 0
                for size, stride in zip(view.shape, view.strides, strict=True)
            ]
            array: NDArray[Any] = np.ndarray(
                view.shape, view.dtype, self._bytes(view), view.offset * width, strides
            )
            if view.conjugated:
                array = np.asarray(np.conjugate(array))
            return np.asarray(np.negative(array)) if view.negated else array

    def _bytes(self, view: View) -> NDArray[np.uint8]:
        identity = (view.storage.key, view.dtype)
        data = self._alive.get(identity)
        if data is None:
            self._latest = None
            data = self._alive[identity] = np.empty(view.storage.nbytes, np.uint8)
            try:
                self._container.fill(view.storage, data.data)
            except BaseException:
                del self._alive[identity]
                raise
            if view.dtype == np.bool_:
                np.minimum(data, 1, out=data)
            if self._container.big_endian:
                width = view.dtype.itemsize // (2 if view.dtype.kind == "c" else 1)
                data.view(f"u{width}").byteswap(inplace=True)
        self._latest = data
        return data


@contextmanager
def _decoding() -> Iterator[None]:
    """Give one kind of error for the many that `zipfile` and NumPy raise on bad bytes."""
    try:
        yield
    except RecursionError:
        raise Unreadable("it is nested too deeply for Python") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError) as e:
        raise Unreadable(f"it is cut short or corrupt ({plain(str(e))})") from e


def _fill(stream: IO[bytes], buffer: memoryview) -> None:
    for start in range(0, len(buffer), _CHUNK):
        part = buffer[start : start + _CHUNK]
        chunk = stream.read(len(part))
        if len(chunk) != len(part):
            raise Unreadable("it is cut short")
        part[:] = chunk


class _Zip:
    """One folder with `data.pkl`, `byteorder`, and each storage under `data/`."""

    def __init__(
        self, file: IO[bytes], size: int, limits: Limits, vocabulary: TorchVocabulary
    ) -> None:
        self._zip = zipfile.ZipFile(file)
        self._members = {m.filename.partition("/")[2]: m for m in self._zip.infolist()}
        if "constants.pkl" in self._members:
            raise Unreadable(
                "it is a TorchScript program, not a set of weights. In PyTorch, save those alone: "
                "torch.save(torch.jit.load(path).state_dict(), new_path)"
            )
        if "data.pkl" not in self._members:
            raise Unreadable(f"it is a zip archive with no data.pkl. {SAVE_STATE_DICT}")
        self._check_members(size, limits)
        self.big_endian = self._byte_order() == b"big"

        length = self._members["data.pkl"].file_size
        check(limits, "header_bytes", length)
        pickled = self._start("data.pkl", length)
        self.root = pytorch_pickle.load(io.BytesIO(pickled), len(pickled), vocabulary, limits)
        for storage in vocabulary.storages.values():
            member = self._members.get(f"data/{storage.key}")
            if member is None or member.file_size != storage.nbytes:
                raise Unreadable(
                    f"storage {plain(storage.key)} should have {storage.nbytes:,} bytes, and the "
                    f"archive has {member.file_size if member else 0:,}"
                )

    def _check_members(self, size: int, limits: Limits) -> None:
        members = self._members.values()
        ratios = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _BEST_DEFLATE_RATIO}
        for member in members:
            if member.compress_type not in ratios:
                raise Unreadable("it is compressed in a way that PyTorch does not read either")
            room = member.compress_size * ratios[member.compress_type]
            if member.file_size > room or not 0 <= member.header_offset < size:
                raise Unreadable(f"the archive's entry for {plain(member.filename)} is corrupt")
        if sum(member.compress_size for member in members) > size:
            raise Unreadable(f"the archive declares more than its {size:,} bytes")
        if (unpacked := sum(member.file_size for member in members)) > size:
            check_decompressed(limits, unpacked, size)
        # torch.serialization.set_crc32_options(False) leaves every checksum zero.
        if self._members["data.pkl"].CRC == 0:
            for member in members:
                del member.CRC

    def _byte_order(self) -> bytes:
        order = self._start("byteorder", 16) if "byteorder" in self._members else b"little"
        if order not in (b"little", b"big"):
            raise Unreadable(f"its byte order is {order!r}, neither little nor big")
        return order

    def _start(self, name: str, length: int) -> bytes:
        with self._zip.open(self._members[name]) as stream:
            return stream.read(length)

    def fill(self, storage: Storage, buffer: memoryview) -> None:
        with self._zip.open(self._members[f"data/{storage.key}"]) as stream:
            _fill(stream, buffer)


class _Legacy:
    """Five pickles (magic, version, system, content, storage keys), then the counted storages."""

    big_endian = False  # Whatever the system's pickle says, storages were written little-endian.

    def __init__(
        self, file: IO[bytes], size: int, limits: Limits, vocabulary: TorchVocabulary
    ) -> None:
        self._file = file
        _, version, _, self.root, keys = (
            pytorch_pickle.load(file, size - file.tell(), vocabulary, limits) for _ in range(5)
        )
        if version != 1001:
            raise Unreadable("its format version is not PyTorch's 1001")
        listed = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
        if not listed or set(keys) != set(vocabulary.storages):
            raise Unreadable("its list of storages does not match its tensors")
        self._starts = {}
        for key in keys:
            storage = vocabulary.storages[key]
            count = int.from_bytes(file.read(8), "little")
            self._starts[key] = start = file.tell()
            if start + storage.nbytes > size:
                raise Unreadable(
                    f"it is cut short: storage {plain(key)} ends at byte "
                    f"{start + storage.nbytes:,} of {size:,}"
                )
            if count * storage.dtype.itemsize != storage.nbytes:
                raise Unreadable(f"it gives two sizes for storage {plain(key)}")
            file.seek(start + storage.nbytes)

    def fill(self, storage: Storage, buffer: memoryview) -> None:
        self._file.seek(self._starts[storage.key])
        _fill(self._file, buffer)
