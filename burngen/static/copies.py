"""The copies that `burngen gen` makes of its inputs, in memory."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from burngen.static.inputs import checked_path, each_file, files_in
from burngen.static.reader import Reader
from burngen.static.source import fault, read_bytes
from burngen.static.splice import spliced


def make_copies(paths: Sequence[Path], output: Path) -> dict[Path, dict[Path, bytes]]:
    """For each input, the copy of each of its files. Or one error with all the faults."""
    reader = Reader(paths)
    inputs = {top: list(files_in(top, skip=output.resolve())) for top in _distinct(paths, output)}
    files = [path for found in inputs.values() for path in found]
    data = dict(zip(files, each_file(files, lambda path: _copy(reader, path)), strict=True))
    return {top: {path: data[path] for path in found} for top, found in inputs.items()}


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
