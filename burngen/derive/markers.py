"""The comments around the generated members in a file, and the text between them."""

from __future__ import annotations

import re
import textwrap

PREFIX = "# burngen:"
BEGIN, END = PREFIX + " generated for {name}", PREFIX + " end"
OVERRIDES = "  # type: ignore[override, unused-ignore]"
"""A subclass's record replaces its base's, which type checkers would object to."""

_BLOCK = re.compile(rf"[ \t]*# fmt: off\n(.*?\n)[ \t]*# fmt: on\n[ \t]*{END}\b", re.S)
_RECORD_TYPE = re.compile(r"^([ \t]+\w+: _bg\.\w+)\[(?:.*|\n.*\n[ \t]+)\]$", re.M)


def between_markers(text: str, name: str) -> str | None:
    """The generated members of the class `name`, without what is only there for type checkers."""
    _, _, rest = text.partition(BEGIN.format(name=name) + "\n")
    found = _BLOCK.match(rest)
    if found is None:
        return None
    return _RECORD_TYPE.sub(r"\1", textwrap.dedent(found[1]).replace(OVERRIDES, ""))
