"""The classes that the argument of `burngen show` names, found without importing anything."""

from __future__ import annotations

import os
from pathlib import Path

from burngen.static.finder import Location
from burngen.static.inputs import each_file, python_files
from burngen.static.reader import Reader
from burngen.static.scopes import Class
from burngen.static.source import fault
from burngen.static.values import alternatives


def find_classes(target: str) -> tuple[Reader, list[Class]]:
    """The decorated classes of `FILE`, `FOLDER` or `dotted.name`, or only the one after a colon."""
    place, name = _split(target)
    path = Path(place)
    is_dotted = all(map(str.isidentifier, place.split("."))) and path.suffix != ".py"
    if path.exists() or not is_dotted:
        reader = Reader([path])
        files = python_files([path]) if path.is_dir() else [path]
        return reader, _select(reader, path, files, name)

    reader = Reader([Path.cwd()])
    for dotted in (f"{place}.{name}", place) if name else (place,):
        for value in alternatives(reader.resolve(dotted)):
            if isinstance(value, Class):
                only = value.qualname if dotted != place or not name else f"{value.qualname}.{name}"
                return reader, _select(reader, value.source.path, [value.source.path], only)
            if isinstance(value, Location) and dotted == place and not value.is_compiled:
                files = python_files(value.folders or filter(None, [value.file]))
                return reader, _select(reader, path, files, name)
    raise fault(path, "there is no such file or folder, and no such module or class to import.")


def _split(target: str) -> tuple[str, str]:
    place, _, name = target.rpartition(":")
    if not place or "/" in name or "\\" in name or os.path.exists(target):
        return target, ""
    return place, name


def _select(reader: Reader, target: Path, files: list[Path], name: str) -> list[Class]:
    found = each_file(files, lambda path: reader.derived_in(reader.open(path)))
    classes = [cls for in_file in found for cls in in_file]
    noun = "file" if len(files) == 1 and not target.is_dir() else "folder"
    if not classes:
        raise fault(target, f"no class in this {noun} is decorated with @module or @config.")
    exact = [cls for cls in classes if name in ("", cls.qualname)]
    chosen = exact or [cls for cls in classes if cls.name == name]
    if not chosen:
        present = ", ".join(dict.fromkeys(cls.qualname for cls in classes))
        raise fault(target, f"there is no @module class named {name}. The {noun} has: {present}.")
    return chosen
