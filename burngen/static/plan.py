"""What `burngen gen` would do, in either destination. `--check` only looks at it."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass, field
from pathlib import Path

from burngen.atomic import Batch
from burngen.static.source import SourceError, fault


@dataclass
class Plan:
    """The changes to files, and what there is to say of them.

    Attributes:
        writes: The data of each file, and its mode unless it is to keep its own.
        removals: Each file to remove, with the folder that stays even if this leaves it empty.
        findings: What is out of date.
        refusals: The reasons to change nothing.
        warnings: What the user must know once the changes are made.
    """

    writes: dict[Path, tuple[bytes, int | None]] = field(default_factory=dict)
    removals: dict[Path, Path] = field(default_factory=dict)
    findings: list[SourceError] = field(default_factory=list)
    refusals: list[SourceError] = field(default_factory=list)
    warnings: list[SourceError] = field(default_factory=list)
    summary: str = ""

    def refuse(self, path: Path, reason: str) -> None:
        self.refusals.append(fault(path, reason))

    def report(self, path: Path, finding: str, line: int = 1) -> None:
        self.findings.append(fault(path, finding, line))

    def apply(self) -> None:
        """Make every change or none."""
        if self.refusals:
            raise SourceError("\n".join(map(str, self.refusals)))
        with Batch() as batch:
            for path, (data, mode) in self.writes.items():
                try:
                    with batch.open(path, mode) as file:
                        file.write(data)
                except OSError as error:
                    raise fault(path, f"cannot write this file: {error.strerror}.") from None
        for path, top in self.removals.items():
            path.unlink()
            with contextlib.suppress(OSError):
                for folder in itertools.takewhile(top.__ne__, path.parents):
                    folder.rmdir()
