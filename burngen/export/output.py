"""Putting an export in place: all of it or nothing, and never over somebody else's file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from burngen.errors import ExportError


def check_free(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Raise if `path` exists, unless it is a file that `is_ours` knows from an earlier export."""
    if os.path.lexists(path) and not (path.is_file() and is_ours(path)):
        raise ExportError(
            f"{path} exists, and is not as an export wrote it. Move it, or choose another path."
        )


@contextmanager
def staging(folder: Path, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """Give an empty folder, whose files move into `folder` if the block ends without an error.

    `is_ours` is asked about each file that would be replaced, before any is. Other files stay.
    """
    try:
        # The same file system, so that the moves cannot fail halfway.
        near = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        with tempfile.TemporaryDirectory(prefix=".burngen-export-", dir=near) as name:
            yield Path(name)
            files = sorted(each for each in Path(name).rglob("*") if each.is_file())
            moves = {file: folder / file.relative_to(name) for file in files}
            for target in moves.values():
                check_free(target, is_ours)
            for target in moves.values():
                target.parent.mkdir(parents=True, exist_ok=True)
            for file, target in moves.items():
                file.replace(target)
    except OSError as error:
        raise ExportError(f"Cannot write to {folder}: {error.strerror or error}.") from error
