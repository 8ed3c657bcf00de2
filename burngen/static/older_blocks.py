"""The blocks of earlier releases, whose checksum is that of their text."""

from __future__ import annotations

import re
import textwrap
import zlib
from collections.abc import Iterable

# What linters and hooks do to such a block, each as the replacement that undoes it.
_UNDO = [
    ("'", '"'),
    (r'(: _bg\.\w+\[(?:\n\s+)?)(?!_bg\.\w+\])([^"\s].*)(\n\s+\]|\])(?=\n)', r'\1"\2"\3'),
    (r"((?<!names)\(\n[^()=:]*),(\n\s*\))", r"\1\2"),
]


def text_checksums(lines: Iterable[str]) -> set[str]:
    """The checksums of a block as it is, and as it was before any of those tools ran."""
    texts = {textwrap.dedent("".join(line.rstrip() + "\n" for line in lines))}
    for pattern, replacement in _UNDO:
        texts |= {re.sub(pattern, replacement, text) for text in texts}
    return {f"{zlib.crc32(text.encode()):08x}" for text in texts}
