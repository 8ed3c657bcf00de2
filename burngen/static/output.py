"""Bringing the output folder up to date, without harming a file that somebody else wrote.

The folder's manifest lists what was written for each input, with a hash. A file is the command's
own if it still has that hash, whatever git and formatters have done to it, or if it carries the
notice that heads every spliced file.
"""

from __future__ import annotations

import contextlib
import enum
import importlib.util
import itertools
import json
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from burngen.derive import fingerprints
from burngen.static.additions import NOTICE
from burngen.static.copies import Copy, Input
from burngen.static.inputs import MANIFEST, files_in
from burngen.static.source import SourceError, fault, read_bytes, write_all


class State(enum.Enum):
    MISSING = "missing: this copy has not been generated."
    STALE = "stale: this copy is not what its original generates."
    ORPHANED = "orphaned: the original of this copy is gone."


@dataclass(frozen=True)
class Change:
    """A file to write or, without a `copy`, to remove."""

    path: Path
    state: State
    copy: Copy | None = None
    edited: bool = False
    refusal: str | None = None


@dataclass(frozen=True)
class _Entry:
    """What the manifest says of one input. `source` is relative to the output folder."""

    source: str
    files: dict[str, str]
    """The hash of each file's bytes."""
    programs: dict[str, str] = field(default_factory=dict)
    """The digest of each Python file's code."""

    def is_intact(self, relative: str, data: bytes) -> bool:
        """Whether `data` is what was written to a file, but for the work of tools."""
        if self.files.get(relative) in fingerprints.checkouts(data):
            return True
        return relative in self.programs and self.programs[relative] == _program(relative, data)

    def is_current(self, relative: str, data: bytes, wanted: bytes) -> bool:
        """Whether `data` is `wanted`, or what tools make of it and would make of it again."""
        written = self.files.get(relative)
        if data == wanted or fingerprints.sha256(data) == written:
            return data == wanted
        hashes = fingerprints.checkouts(wanted)
        if fingerprints.sha256(data) in hashes:
            return True
        if written in hashes and self.is_intact(relative, data):
            return True
        return relative.endswith(".py") and fingerprints.same_python(_text(data), _text(wanted))


class Plan:
    """The differences between an output folder and the copies that it should hold."""

    def __init__(self, folder: Path, inputs: Sequence[Input]) -> None:
        self._folder = folder
        self._entries = _read_manifest(folder / MANIFEST)
        self._originals = {
            copy.original.resolve() for one in inputs for copy in one.copies.values()
        }
        self._total = sum(len(one.copies) for one in inputs)
        self.changes: list[Change] = []
        for name in self._vanished(inputs):
            self.changes += self._orphans(self._entries.pop(name), (), {})
        for one in inputs:
            self._add(one)

    def apply(self) -> list[tuple[Path, Path]]:
        """Make every change or none. Returns each hand-edited copy with the file that keeps it."""
        refusals = [str(fault(one.path, one.refusal)) for one in self.changes if one.refusal]
        if refusals:
            raise SourceError("\n".join(refusals))
        writes: dict[Path, tuple[bytes, int | None]]
        writes = {one.path: (one.copy.data, _mode(one.copy)) for one in self.changes if one.copy}
        backups = [(one.path, _backup_name(one.path)) for one in self.changes if one.edited]
        writes |= {backup: (read_bytes(path), None) for path, backup in backups}
        if self._entries != _read_manifest(self._folder / MANIFEST):
            writes[self._folder / MANIFEST] = (_manifest_text(self._entries), None)
        write_all(writes)
        for change in self.changes:
            if change.copy is None:
                _remove(change.path, self._folder)
        return backups

    def summary(self) -> str:
        written = sum(change.copy is not None for change in self.changes)
        counts = {
            "written": written,
            "removed": len(self.changes) - written,
            "up to date": self._total - written,
        }
        parts = [f"{count} {word}" for word, count in counts.items() if count]
        return f"{self._folder}: {', '.join(parts) or 'no files'}"

    def _source_of(self, entry: _Entry) -> Path:
        return Path(os.path.normpath(self._folder.resolve() / entry.source))

    def _vanished(self, inputs: Sequence[Input]) -> list[str]:
        """Earlier inputs that lay beside one of today's and are gone. Others are left alone."""
        folders, names = {one.path.parent for one in inputs}, {one.path.name for one in inputs}
        sources = {name: self._source_of(entry) for name, entry in self._entries.items()}
        return [
            name
            for name, source in sources.items()
            if name not in names and source.parent in folders and not source.exists()
        ]

    def _add(self, one: Input) -> None:
        name = one.path.name
        source = Path(os.path.relpath(one.path, self._folder.resolve())).as_posix()
        entry = self._entries.get(name, _Entry(source, {}))
        earlier = self._source_of(entry)
        rival = earlier if earlier.exists() and not earlier.samefile(one.path) else None
        updated = _Entry(source, {})
        for relative, copy in one.copies.items():
            self.changes += (changes := list(self._compare(relative, copy, entry, rival)))
            # What is noted stays while it holds, so that each checkout has the same manifest.
            holds = not changes and entry.files.get(relative) in fingerprints.checkouts(copy.data)
            written = entry.files[relative] if holds else fingerprints.sha256(copy.data)
            updated.files[relative] = written
            if program := _program(relative, copy.data):
                updated.programs[relative] = program
        if (self._folder / name).resolve() == one.path.resolve():
            return  # A copy given as input is not its own original.
        found = files_in(self._folder / name) if (self._folder / name).is_dir() else ()
        unlisted = [path.relative_to(self._folder).as_posix() for path in found]
        self.changes += self._orphans(entry, unlisted, one.copies, rival)
        self._entries[name] = updated

    def _compare(
        self, relative: str, copy: Copy, entry: _Entry, rival: Path | None
    ) -> Iterator[Change]:
        path = self._folder / relative
        if not os.path.lexists(path):
            yield Change(path, State.MISSING, copy)
            return
        data = read_bytes(path) if path.is_file() else None
        if data is not None and entry.is_current(relative, data, copy.data):
            return
        intact = data is not None and entry.is_intact(relative, data)
        refusal = None
        if path.resolve() in self._originals:
            refusal = (
                "this file is an input, and is never overwritten. Name another folder with -o."
            )
        elif data is None or not (intact or _has_notice(path, data)):
            refusal = (
                "burngen did not write what is here, and will not overwrite it. Move it away, or "
                "name another folder with -o."
            )
        yield Change(path, State.STALE, copy, not intact, refusal or _taken(rival))

    def _orphans(
        self,
        entry: _Entry,
        unlisted: Sequence[str],
        wanted: dict[str, Copy],
        rival: Path | None = None,
    ) -> Iterator[Change]:
        for relative in dict.fromkeys([*unlisted, *entry.files]):
            path = self._folder / relative
            if relative in wanted or not path.is_file() or path.resolve() in self._originals:
                continue
            if relative in entry.files or path.suffix == ".py":
                data = read_bytes(path)
                intact = entry.is_intact(relative, data)
                if intact or _has_notice(path, data):
                    yield Change(path, State.ORPHANED, None, not intact, _taken(rival))


def _taken(rival: Path | None) -> str | None:
    if rival is None:
        return None
    return f"this copy was made from {rival}. Remove it first, or name another folder with -o."


def _program(relative: str, data: bytes) -> str | None:
    return fingerprints.of_python(_text(data)) if relative.endswith(".py") else None


def _text(data: bytes) -> str:
    """The text of a Python file. Bytes that are none give what Python cannot parse."""
    try:
        return importlib.util.decode_source(data)
    except (SyntaxError, UnicodeDecodeError, LookupError):
        return "\0"


def _has_notice(path: Path, data: bytes) -> bool:
    return path.suffix == ".py" and any(NOTICE.encode() in line for line in data.splitlines()[:3])


def _mode(copy: Copy) -> int:
    return copy.original.stat().st_mode & 0o777 | stat.S_IWUSR


def _backup_name(path: Path) -> Path:
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (path.with_name(f"{path.name}.edited{suffix}") for suffix in suffixes)
    return next(name for name in names if not os.path.lexists(name))


def _read_manifest(path: Path) -> dict[str, _Entry]:
    if not path.exists():
        return {}
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        entries = {name: _Entry(**one) for name, one in json.loads(read_bytes(path)).items()}
        if all(itertools.starmap(_is_sound, entries.items())):
            return entries
    raise fault(path, "this list of generated files is damaged. Delete it.")


def _is_sound(name: str, entry: _Entry) -> bool:
    """Whether an entry has the right types, and names only files below the output folder."""
    paths = [PurePosixPath(relative) for relative in entry.files]
    inside = all(path.parts[:1] == (name,) and ".." not in path.parts for path in paths)
    are_dicts = isinstance(entry.files, dict) and isinstance(entry.programs, dict)
    return inside and name != "/" and isinstance(entry.source, str) and are_dicts


def _manifest_text(entries: dict[str, _Entry]) -> bytes:
    plain = {name: vars(entry) for name, entry in entries.items()}
    return json.dumps(plain, indent=2, sort_keys=True).encode() + b"\n"


def _remove(path: Path, top: Path) -> None:
    """Remove a file, and the folders below `top` that this leaves empty."""
    path.unlink()
    with contextlib.suppress(OSError):
        for folder in itertools.takewhile(lambda one: one != top, path.parents):
            folder.rmdir()
