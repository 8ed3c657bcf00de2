"""The copies that `burngen gen` makes of its inputs, in memory."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from burngen.derive.static.reader import Reader
from burngen.derive.static.source import Source, SourceError, fault, read_bytes
from burngen.derive.static.splice import splice

MANIFEST = ".burngen.json"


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
    return _spliced(reader, source) or source.data.decode(source.encoding)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Syntax trees are kept to the end, so the garbage collector would only scan them again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def make_copies(paths: Sequence[Path], output: Path) -> list[Input]:
    """Generate every copy, or raise one error that lists the faults of all the files."""
    reader = Reader(paths)
    inputs = [Input(path, {}) for path in _distinct(paths, output)]
    faults: dict[str, None] = {}
    for one in inputs:
        for path in files_in(one.path, skip=output.resolve()):
            try:
                data = _copy(reader, path) if path.suffix == ".py" else read_bytes(path)
            except SourceError as error:
                faults[str(error)] = None
            else:
                one.copies[path.relative_to(one.path.parent).as_posix()] = Copy(path, data)
    if faults:
        raise SourceError("\n".join(faults))
    return inputs


def files_in(path: Path, skip: Path | None = None, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """A file, or the files below a folder, in order, without caches and hidden folders."""
    if not path.is_dir():
        yield path
        return
    above = (*above, path.resolve())
    for child in sorted(path.iterdir()):
        if child.is_dir():
            if not _is_for_tools(child) and child.resolve() not in (skip, *above):
                yield from files_in(child, skip, above)
        elif child.is_file() and child.suffix != ".pyc" and child.name != MANIFEST:
            yield child


def _is_for_tools(folder: Path) -> bool:
    marked = any((folder / name).exists() for name in (MANIFEST, "pyvenv.cfg"))
    return marked or folder.name.startswith(".") or folder.name == "__pycache__"


def _distinct(paths: Sequence[Path], output: Path) -> list[Path]:
    by_name: dict[str, Path] = {}
    for given in paths:
        path = Path(os.path.abspath(given))
        path = path.parent.resolve() / path.name
        if not path.exists():
            raise fault(given, "no such file or folder.")
        if not path.is_dir() and (path.suffix != ".py" or not path.is_file()):
            raise fault(given, "expected a Python file (.py) or a folder.")
        if path.resolve() == output.resolve():
            raise fault(given, "this input is also the output folder. Name another with -o.")
        other = by_name.setdefault(path.name, path)
        if other != path:
            message = f"its copy and that of {other} would both be {output / path.name}."
            raise fault(given, f"{message} Generate them into separate folders.")
    return list(by_name.values())


def _copy(reader: Reader, path: Path) -> bytes:
    source = reader.open(path)
    text = _spliced(reader, source)
    try:
        return source.data if text is None else text.encode(source.encoding)
    except UnicodeEncodeError as error:
        raise source.error(
            f"the generated code needs {error.object[error.start]!r}, which {source.encoding} "
            "cannot spell. Save the file as UTF-8."
        ) from None


def _spliced(reader: Reader, source: Source) -> str | None:
    with source.deep():
        schemas = {cls: reader.schema(cls) for cls in reader.modules_in(source)}
        return splice(source, schemas) if schemas else None
