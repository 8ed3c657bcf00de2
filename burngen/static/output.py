"""Bringing the output folder up to date, without harming a file that somebody else wrote.

The folder's manifest lists what was written for each input, with a hash. A file is the command's
own if it still has that hash, whatever git and formatters have done to it, or if it carries the
notice that heads every spliced file.
"""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import json
import os
import stat
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from burngen.derive import fingerprints
from burngen.static.additions import NOTICE
from burngen.static.copies import make_copies
from burngen.static.inputs import MANIFEST, files_in
from burngen.static.plan import Plan
from burngen.static.source import fault, read_bytes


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


def plan_copies(paths: Sequence[Path], output: Path) -> Plan:
    """The differences between an output folder and the copies that it should hold."""
    inputs = make_copies(paths, output)
    originals = [original.resolve() for copies in inputs.values() for original in copies]
    folder = _Folder(output, set(originals))
    folder.drop_vanished(inputs)
    for path, copies in inputs.items():
        folder.add(path, copies)
    plan = folder.plan
    if folder.entries != _read_manifest(output / MANIFEST):
        plan.writes[output / MANIFEST] = _manifest_text(folder.entries), None
    removed = len(plan.removals)
    written = len(plan.findings) - removed
    counts = {"written": written, "removed": removed, "up to date": len(originals) - written}
    parts = [f"{count} {word}" for word, count in counts.items() if count]
    plan.summary = f"{output}: {', '.join(parts) or 'no files'}"
    return plan


class _Folder:
    """An output folder, with the plan for it so far and the manifest that it will then have."""

    def __init__(self, path: Path, originals: set[Path]) -> None:
        self._path, self._originals = path, originals
        self.entries = _read_manifest(path / MANIFEST)
        self.plan = Plan()

    def drop_vanished(self, inputs: Collection[Path]) -> None:
        """Drop earlier inputs that lay beside one of today's and are gone. Others stay."""
        folders, names = {path.parent for path in inputs}, {path.name for path in inputs}
        for name, entry in list(self.entries.items()):
            source = self._source_of(entry)
            if name not in names and source.parent in folders and not source.exists():
                for relative in self.entries.pop(name).files:
                    self._remove(relative, entry, None)

    def add(self, given: Path, copies: Mapping[Path, bytes]) -> None:
        """Bring the copies of one input up to date."""
        top = self._path / given.name
        source = Path(os.path.relpath(given, self._path.resolve())).as_posix()
        entry, updated = self.entries.get(given.name, _Entry(source, {})), _Entry(source, {})
        earlier = self._source_of(entry)
        rival = earlier if earlier.exists() and not earlier.samefile(given) else None
        for original, wanted in copies.items():
            relative = original.relative_to(given.parent).as_posix()
            is_current = self._write(relative, original, wanted, entry, rival)
            # What is noted stays while it holds, so that each checkout has the same manifest.
            holds = is_current and entry.files.get(relative) in fingerprints.checkouts(wanted)
            written = entry.files[relative] if holds else fingerprints.sha256(wanted)
            updated.files[relative] = written
            if program := _program(relative, wanted):
                updated.programs[relative] = program
        if top.resolve() == given.resolve():
            return  # A copy given as input is not its own original.
        found = files_in(top) if top.is_dir() else ()
        code = (path.relative_to(self._path).as_posix() for path in found if path.suffix == ".py")
        for relative in dict.fromkeys([*code, *entry.files]):
            if relative not in updated.files:
                self._remove(relative, entry, rival)
        self.entries[given.name] = updated

    def _source_of(self, entry: _Entry) -> Path:
        return Path(os.path.normpath(self._path.resolve() / entry.source))

    def _write(
        self, relative: str, original: Path, wanted: bytes, entry: _Entry, rival: Path | None
    ) -> bool:
        """Plan to write a copy, unless it is current. Returns whether it is."""
        path, plan = self._path / relative, self.plan
        data = read_bytes(path) if path.is_file() else None
        if data is not None and entry.is_current(relative, data, wanted):
            return True
        plan.writes[path] = wanted, original.stat().st_mode & 0o777 | stat.S_IWUSR
        if not os.path.lexists(path):
            plan.report(path, "missing: this copy has not been generated.")
            return False
        plan.report(path, "stale: this copy is not what its original generates.")
        if path.resolve() in self._originals:
            problem = "this file is an input, and is never overwritten"
            plan.refuse(path, f"{problem}. Name another folder with -o.")
        elif data is None or not self._claim(relative, data, entry, rival):
            problem = "burngen did not write what is here, and will not overwrite it"
            plan.refuse(path, f"{problem}. Move it away, or name another folder with -o.")
        return False

    def _remove(self, relative: str, entry: _Entry, rival: Path | None) -> None:
        """Plan to remove a file that has no original, if it is a copy."""
        path = self._path / relative
        may_be_copy = path.is_file() and path.resolve() not in self._originals
        if may_be_copy and self._claim(relative, read_bytes(path), entry, rival):
            self.plan.removals[path] = self._path
            self.plan.report(path, "orphaned: the original of this copy is gone.")

    def _claim(self, relative: str, data: bytes, entry: _Entry, rival: Path | None) -> bool:
        """Whether a file is a copy, and so may go. If it was edited, plan to keep the edit.

        Args:
            rival: The input that the copy was made from, if that is another of the same name.
        """
        path = self._path / relative
        if not entry.is_intact(relative, data):
            if not _has_notice(path, data):
                return False
            self.plan.writes[backup := _backup_name(path)] = data, None
            warning = f"warning: edited by hand; kept as {backup.name}"
            self.plan.warnings.append(fault(path, warning))
        if rival is not None:
            repair = "Remove it first, or name another folder with -o."
            self.plan.refuse(path, f"this copy was made from {rival}. {repair}")
        return True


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
