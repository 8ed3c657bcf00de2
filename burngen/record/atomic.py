"""Replacing a file so that a reader, or a crash, finds either all of the old or all of the new."""

import errno
import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

_SYNC_FILE_RANGE_WRITE = 2


class _EagerFile(io.FileIO):
    """Sends each large write on to the disk at once, so that the final sync has little left."""

    def write(self, data: Any, /) -> int:
        count = super().write(data)
        if count >= 1 << 20 and sys.platform == "linux":
            # Only a hint, so its result does not matter. `os` has no such function.
            with suppress(ImportError):  # A Python that was built without libffi has no ctypes.
                from ctypes import CDLL, c_int64

                start, size = c_int64(self.tell() - count), c_int64(count)
                CDLL(None).sync_file_range(self.fileno(), start, size, _SYNC_FILE_RANGE_WRITE)
        return count


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Give a file that takes the place of `path` once the block has ended without an error."""
    target = Path(os.path.realpath(path))  # A symbolic link stays, and its target changes.
    target.parent.mkdir(parents=True, exist_ok=True)
    mode = _mode_to_keep(target)
    # Cut short, so that the longest name that a folder allows can be saved too.
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with io.BufferedWriter(_EagerFile(temporary, "x")) as file:
            if mode is not None:
                os.chmod(temporary, mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    _sync_folder(target.parent)


def _mode_to_keep(target: Path) -> int | None:
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise OSError(errno.EEXIST, "Something that is not a regular file has that name")
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only")
    return stat.S_IMODE(mode)


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot do this, and the file is whole regardless.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
