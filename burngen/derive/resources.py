"""The folders that lie at the top of a checkout, and inside the package in a wheel or a zipapp."""

from __future__ import annotations

import functools
import importlib.resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2


@functools.cache
def folder(name: str) -> Traversable:
    """`templates` or `generated`, wherever this installation has it."""
    installed = importlib.resources.files("burngen") / f"_{name}"
    return installed if installed.is_dir() else Path(__file__).resolve().parents[2] / name


def template_environment() -> jinja2.Environment:
    """A new environment that loads from `templates`, even when the package is in an archive."""
    import jinja2

    def read(name: str) -> tuple[str, str, None] | None:
        file = folder("templates") / name
        return (file.read_text(encoding="utf-8"), str(file), None) if file.is_file() else None

    return jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def pyinstaller_hooks() -> list[str]:
    """The entry point by which PyInstaller finds `hook-burngen.py`."""
    return [str(Path(__file__).parent)]
