"""`burngen gen --in-place`: keeping the generated blocks inside the user's own files."""

from __future__ import annotations

import itertools
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from burngen.derive import fingerprints
from burngen.derive.markers import PREFIX
from burngen.static.additions import restored
from burngen.static.inputs import each_file, python_files
from burngen.static.reader import Reader
from burngen.static.source import Source, SourceError, fault, read_bytes, write_all
from burngen.static.splice import spliced


@dataclass(frozen=True)
class Rewrite:
    """What one file should hold."""

    source: Source
    data: bytes
    losses: list[SourceError]
    """An error for each block that was edited by hand, and that writing `data` would lose."""

    @property
    def changes(self) -> bool:
        return self.data != self.source.data

    def staleness(self) -> SourceError:
        """The report of `--check`, at the first line that would change."""
        pairs = itertools.zip_longest(self.source.data.splitlines(), self.data.splitlines())
        line = next((n for n, (old, new) in enumerate(pairs, 1) if old != new), 1)
        return fault(self.source.path, "stale: the generated code is missing or out of date.", line)


def plan_rewrites(paths: Sequence[Path], *, remove: bool) -> list[Rewrite]:
    """Generate every file in memory, or raise one error that lists the faults of all of them."""
    reader = Reader(paths)

    def rewrite(path: Path) -> Rewrite:
        source = reader.open(path)
        if source.is_copy or (remove and PREFIX.encode() not in source.data):
            return Rewrite(source, source.data, [])
        if remove:
            with source.deep():
                source.tree  # noqa: B018  # Markers cannot be found in a file with a syntax error.
        text = None if remove else spliced(reader, source, in_place=True)
        if text is None and PREFIX.encode() not in source.data:
            return Rewrite(source, source.data, [])
        return _checked(source, restored(source.lines) if text is None else text)

    return each_file(python_files(paths), rewrite)


def apply_rewrites(rewrites: Sequence[Rewrite]) -> None:
    """Write every file that changes, or none."""
    changed = [one for one in rewrites if one.changes]
    faults = [loss for one in changed for loss in one.losses]
    for path, old in ((one.source.path, one.source.data) for one in changed):
        if not path.stat().st_mode & stat.S_IWUSR or not os.access(path, os.W_OK):
            faults.append(fault(path, "this file is read-only."))
        elif read_bytes(path) != old:
            faults.append(fault(path, "this file changed while it was read. Run this again."))
    if faults:
        raise SourceError("\n".join(map(str, faults)))
    write_all({one.source.path: (one.data, None) for one in changed})


def _checked(source: Source, text: str) -> Rewrite:
    old = source.data.decode(source.encoding)
    # Undoing a formatter's work would only make it do that again, at every commit.
    if text == old or (_has_sound_blocks(source) and fingerprints.same_python(old, text)):
        return Rewrite(source, source.data, [])
    if source.encode(old) != source.data:
        raise source.error(
            f"writing this file as {source.encoding} would change your own bytes. Save it as UTF-8."
        )
    return Rewrite(source, source.encode(text), [*map(source.edited, source.edited_blocks(text))])


def _has_sound_blocks(source: Source) -> bool:
    return bool(source.blocks) and all(block.is_intact for block in source.blocks)
