"""Putting an export in place: all of it or nothing, and never over somebody else's file."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from burngen.atomic import Batch
from burngen.derive import fingerprints
from burngen.errors import ExportError

MANIFEST = ".burngen-export.json"
_TEXTS = (".md", ".rs", ".toml")


class Manifest:
    """The checksum of each file that the last export wrote to a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bytes: dict[str, str]
        try:
            found = json.loads((folder / MANIFEST).read_bytes())
            self._bytes, self._words = dict(found["sha256"]), dict(found.get("words", ()))
        except (OSError, ValueError, KeyError, TypeError):
            self._bytes, self._words = {}, {}

    def lists(self, file: Path) -> bool:
        """Whether `file` is as it was written, but for the work of git and of formatters."""
        name = file.relative_to(self._folder).as_posix()
        if name not in self._bytes:
            return name == MANIFEST and bool(self._bytes)
        if file.suffix not in _TEXTS:
            return self._bytes[name] == _checksum(file)
        is_same = self._bytes[name] in fingerprints.checkouts(file.read_bytes())
        return is_same or self._words.get(name) == _words(file)


def write_manifest(folder: Path, names: Sequence[str]) -> None:
    """List these files of `folder`, so that the next export may replace them."""
    listing = {
        "sha256": {name: _checksum(folder / name) for name in names},
        "words": {name: _words(folder / name) for name in names if name.endswith(_TEXTS)},
    }
    (folder / MANIFEST).write_bytes(json.dumps(listing, indent=2).encode() + b"\n")


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _words(file: Path) -> str:
    text = file.read_text(encoding="utf-8", errors="replace")
    # Formatters reach the Python in a README, and change its quotes.
    return fingerprints.of_words(re.sub("['\"]", "`", text) if file.suffix == ".md" else text)


def check_free(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Raise if `path` exists, unless it is a file that `is_ours` knows from an earlier export."""
    if os.path.lexists(path) and not (path.is_file() and is_ours(path)):
        raise ExportError(
            f"{path} exists, and is not as an export wrote it. Move it, or choose another path."
        )


@contextmanager
def staging(
    folder: Path, is_ours: Callable[[Path], bool], earlier: Sequence[Path]
) -> Iterator[Path]:
    """Give an empty folder, whose files move into `folder` if the block ends without an error.

    `is_ours` is asked about each file that would be replaced, before any is. Other files stay,
    except those among `earlier` that are ours and that the new export does not have.
    """
    try:
        # The system's temporary folder may be too small for the weights.
        near = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        with tempfile.TemporaryDirectory(prefix=".burngen-export-", dir=near) as name:
            yield Path(name)
            made = sorted(each for each in Path(name).rglob("*") if each.is_file())
            targets = {folder / file.relative_to(name): file for file in made}
            with Batch() as batch:
                for target, file in targets.items():
                    check_free(target, is_ours)
                    batch.move(file, target)
        for file in earlier:
            if file not in targets and file.is_file() and is_ours(file):
                file.unlink()
    except OSError as error:
        raise ExportError(f"Cannot write to {folder}: {error.strerror or error}.") from error
