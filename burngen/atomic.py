"""Writing files so that a failure or an interrupt leaves all of the old ones or all of the new.

A file keeps its mode, a symbolic link stays and its target changes, and a read-only file is
refused. Each file is whole after a kill too, which may yet fall between two files of a batch.
"""

import errno
import io
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, Self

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


class Batch:
    """Files that take their places together, once the `with` block has ended without an error."""

    def __init__(self) -> None:
        self._staged: dict[Path, Path] = {}
        self._leftovers = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        with self._leftovers:
            if kind is None and self._staged:
                self._commit()

    @contextmanager
    def open(self, path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
        """A file for the new content of `path`. A `mode`, less the umask, replaces the old one."""
        target, temporary, kept = self._prepare(path)
        # Nobody may open the file in the moment before it has the mode of a private one.
        opener = partial(os.open, mode=mode or kept or 0o666)
        with io.BufferedWriter(_EagerFile(temporary, "x", opener=opener)) as file:
            if mode is None and kept is not None:
                os.chmod(temporary, kept)
            yield file
            file.flush()
            os.fsync(file.fileno())
        self._staged[target] = temporary

    def move(self, finished: Path, path: Path) -> None:
        """Take a file that was written elsewhere as the new content of `path`."""
        target, temporary, kept = self._prepare(path)
        with open(finished, "r+b") as file:
            if kept is not None:
                os.chmod(finished, kept)
            os.fsync(file.fileno())
        self._staged[target] = Path(shutil.move(finished, temporary))

    def _prepare(self, path: Path) -> tuple[Path, Path, int | None]:
        """The file that `path` leads to, a free name beside it, and its mode if it exists."""
        target = Path(os.path.realpath(path))
        for folder in reversed(list(takewhile(lambda one: not one.exists(), target.parents))):
            folder.mkdir(exist_ok=True)
            self._leftovers.callback(_quietly, os.rmdir, folder)  # It stays unless it is empty.
        return target, self._beside(target), _mode_to_keep(target)

    def _beside(self, target: Path) -> Path:
        # Cut short, so that the longest name that a folder allows can be saved too.
        temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
        self._leftovers.callback(_quietly, os.unlink, temporary)
        return temporary

    def _commit(self) -> None:
        """Rename each file into place. Until the last one is, the others can be put back."""
        *others, last = self._staged
        backups = {target: self._beside(target) for target in others if target.exists()}
        for target, backup in backups.items():
            duplicate(target, backup)
        try:
            for target, temporary in self._staged.items():
                os.replace(temporary, target)
        except BaseException:
            for target in others if self._staged[last].exists() else ():
                if self._staged[target].exists():
                    break
                if target in backups:
                    os.replace(backups[target], target)
                else:
                    target.unlink()
            raise
        for folder in {target.parent for target in self._staged}:
            _sync_folder(folder)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A batch of one file."""
    with Batch() as batch, batch.open(path) as file:
        yield file


def duplicate(path: Path, new: Path) -> None:
    """Give a file's content a second name, which keeps it when `path` is replaced."""
    try:
        os.link(path, new)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(path, new)


def _quietly(remove: Callable[[Path], None], path: Path) -> None:
    with suppress(OSError):
        remove(path)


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
