"""The copies that `burngen gen` makes of its inputs, in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from burngen.static.inputs import checked_path, each_file, files_in
from burngen.static.reader import Reader
from burngen.static.source import fault, read_bytes
from burngen.static.splice import spliced


@dataclass(frozen=True)
class Copy:
    """What one file of the output should hold."""

    original: Path
    data: bytes


@dataclass(frozen=True)
class Input:
    """A file or folder from the command line, with its copies by their path in the output."""

    path: Path
    copies: dict[str, Copy]


def generate_source(path: Path) -> str:
    """The text of the copy that `burngen gen` makes of one Python file."""
    reader = Reader([path])
    source = reader.open(path)
    return spliced(reader, source) or source.data.decode(source.encoding)


def make_copies(paths: Sequence[Path], output: Path) -> list[Input]:
    """Generate every copy, or raise one error that lists the faults of all the files."""
    reader = Reader(paths)
    inputs = [Input(path, {}) for path in _distinct(paths, output)]
    files = [(one, path) for one in inputs for path in files_in(one.path, skip=output.resolve())]
    copies = each_file((path for _, path in files), lambda path: Copy(path, _copy(reader, path)))
    for (one, path), copy in zip(files, copies, strict=True):
        one.copies[path.relative_to(one.path.parent).as_posix()] = copy
    return inputs


def _distinct(paths: Sequence[Path], output: Path) -> list[Path]:
    by_name: dict[str, Path] = {}
    for given in paths:
        path = checked_path(given)
        if path.resolve() == output.resolve():
            raise fault(given, "this input is also the output folder. Name another with -o.")
        other = by_name.setdefault(path.name, path)
        if other != path:
            message = f"its copy and that of {other} would both be {output / path.name}."
            raise fault(given, f"{message} Generate them into separate folders.")
    return list(by_name.values())


def _copy(reader: Reader, path: Path) -> bytes:
    if path.suffix != ".py":
        return read_bytes(path)
    source = reader.open(path)
    text = spliced(reader, source)
    for block in source.edited_blocks(text or ""):
        if block.stated:  # The copy would not do what its original does.
            raise source.edited(block)
    return source.data if text is None else source.encode(text)
