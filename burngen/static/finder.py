"""Finding the source of a module without importing it, or any package above it."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", ".git")


@dataclass(frozen=True)
class Location:
    """A module on disk. A namespace package has no `file`, and only a package has `folders`."""

    file: Path | None
    folders: tuple[Path, ...] = ()

    @property
    def is_compiled(self) -> bool:
        return self.file is not None and self.file.suffix != ".py"


class Finder:
    """Looks beside the importing file, in its project, beside the inputs, then in `sys.path`."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        given = [path.resolve() for path in inputs]
        folders = dict.fromkeys(path if path.is_dir() else path.parent for path in given)
        self._shared = tuple(dict.fromkeys(root for one in folders for root in _roots(one)))
        self.search = functools.cache(_search)
        self._roots = functools.cache(_roots)
        self._installed = functools.cache(self._find_installed)

    def absolute(self, name: str, importer: Path) -> Location | None:
        """The top-level module `name`. None if there is none outside the standard library."""
        nearby = self.search(name, self._roots(importer.parent))
        if nearby and nearby.file:
            return nearby
        if name in sys.stdlib_module_names:
            return None
        further = self._installed(name)
        if further and further.file:
            return further
        # A package without __init__.py does not show where its root is.
        folders = [folder for folder in importer.parents if folder.name == name]
        folders += [path for one in (nearby, further) if one for path in one.folders]
        return Location(None, tuple(dict.fromkeys(folders))) if folders else None

    def relative(self, level: int, importer: Path) -> Location | None:
        """The package that `level` leading dots mean."""
        if level > len(importer.parents):
            return None
        folder = importer.parents[level - 1]
        init = folder / "__init__.py"
        return Location(init if init.is_file() else None, (folder,))

    def _find_installed(self, name: str) -> Location | None:
        entries = (Path(entry).resolve() for entry in (*sys.path, "."))
        found = self.search(name, (*self._shared, *entries))
        if found is not None:
            return found
        try:  # An editable install may have an import hook in place of a path.
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return None
        if spec is None or not spec.has_location or spec.origin is None:
            return None
        return Location(Path(spec.origin), tuple(map(Path, spec.submodule_search_locations or ())))


def is_local(name: str, importer: Path) -> bool:
    """Whether the top-level module `name` belongs to the project of `importer`."""
    return _search(name, _roots(importer.parent)) is not None


def _roots(folder: Path) -> tuple[Path, ...]:
    """The folders that are likely to be in `sys.path` when a file in `folder` runs."""
    chain = (folder, *folder.parents)
    root = next((one for one in chain if not (one / "__init__.py").is_file()), folder)
    projects = (one for one in chain if any((one / file).exists() for file in _PROJECT_FILES))
    project = next(projects, None)
    return (root,) if project is None else (root, project / "src", project)


def _search(name: str, folders: Sequence[Path]) -> Location | None:
    """The first module called `name` in `folders`, by the rules of the import system."""
    portions = []
    for folder in folders:
        package = folder / name
        if (package / "__init__.py").is_file():
            return Location(package / "__init__.py", (package,))
        for suffix in (".py", *importlib.machinery.EXTENSION_SUFFIXES):
            if (folder / f"{name}{suffix}").is_file():
                return Location(folder / f"{name}{suffix}")
        if package.is_dir():
            portions.append(package)
    return Location(None, tuple(portions)) if portions else None
