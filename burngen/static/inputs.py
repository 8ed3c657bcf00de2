"""The files that the paths on a command line stand for."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from burngen.static.scopes import Class
from burngen.static.source import SourceError, fault

MANIFEST = ".burngen.json"
_RECURSION_LIMIT = 10_000

T = TypeVar("T", Path, Class)
R = TypeVar("R")


def checked_path(given: Path) -> Path:
    """The absolute path of a Python file or a folder."""
    path = Path(os.path.abspath(given))
    path = path.parent.resolve() / path.name
    if not path.exists():
        raise fault(given, "no such file or folder.")
    if not path.is_dir() and (path.suffix != ".py" or not path.is_file()):
        raise fault(given, "expected a Python file (.py) or a folder.")
    return path


def python_files(paths: Iterable[Path]) -> list[Path]:
    """The Python files among `paths` and below them, each once."""
    found = (file for path in paths for file in files_in(checked_path(path)))
    return list({file.resolve(): file for file in found if file.suffix == ".py"}.values())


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


def each_file(files: Iterable[T], work: Callable[[T], R]) -> list[R]:
    """The result of `work` for each file or class, or one error that lists the faults of all."""
    results, faults = [], []
    was_enabled, limit = gc.isenabled(), sys.getrecursionlimit()
    # Syntax trees are kept to the end, so the garbage collector would only scan them again.
    gc.disable()
    # Long expressions and chains of bases are read recursively.
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        for file in files:
            try:
                results.append(work(file))
            except SourceError as error:
                faults.append(error)
            except RecursionError:
                path = file.source.path if isinstance(file, Class) else file
                faults.append(fault(path, "this file is nested too deeply to read. Split it up."))
    finally:
        sys.setrecursionlimit(limit)
        if was_enabled:
            gc.enable()
    if faults:
        raise SourceError("\n".join(dict.fromkeys(map(str, faults))))
    return results


def _is_for_tools(folder: Path) -> bool:
    marked = any((folder / name).exists() for name in (MANIFEST, "pyvenv.cfg"))
    return marked or folder.name.startswith(".") or folder.name == "__pycache__"
