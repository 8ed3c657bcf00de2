"""What the caller chooses for one file: its format, its precision, its limits and its name."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from burngen.errors import ArgumentError
from burngen.record.formats import Format
from burngen.record.limits import Limits
from burngen.record.tree import BURN_0_18, Version

Precision: TypeAlias = Literal["full", "half", "double"]
PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Choices:
    """The settings of a recorder. A load takes only the extension from `format`."""

    format: Format
    precision: Precision | None = None
    limits: Limits = field(default_factory=Limits)
    burn: Version = BURN_0_18
    key: str | None = None
    shard_bytes: int = 5_000_000_000


def file_path(path: object) -> Path:
    """`path`, once it is known to be able to name a file. A leading `~` is the home folder."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or os.path.basename(text) in ("", ".", "..") or "\0" in text:
        raise ArgumentError(f"Expected the path of a file, such as 'runs/model', got {text!r}.")
    return Path(os.path.expanduser(text))


def full_path(path: PathLike, format: Format) -> Path:
    """`path`, with the format's extension appended unless it is there."""
    given = file_path(path)
    if given.name.lower().endswith(format.extensions):
        return given
    return given.with_name(given.name + format.extensions[0])
