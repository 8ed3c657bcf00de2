"""How codecs report a fault. They state the cause; whoever opened the file adds its name."""

import reprlib
from collections.abc import Mapping, Set

from burngen.core.display import printable
from burngen.errors import RecorderError


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # For a number that it cannot spell, `reprlib` raises or describes the object, by version.
        return "an endless number" if x.bit_length() > 1024 else super().repr_int(x, level)


_BRIEF = _Brief()
_BRIEF.maxlevel, _BRIEF.maxdict, _BRIEF.maxlist = 3, 8, 12


class Unreadable(RecorderError):
    """The bytes are not a sound file. The message is the cause alone."""


class PastLimit(Unreadable):
    """The file may be sound, but it asks for more than the limits allow."""


class Unwritable(RecorderError):
    """The format cannot hold a value. The message is the cause alone."""


def plain(text: object, longest: int = 200) -> str:
    """Make text from a file safe to print: one short line, with no control characters."""
    try:
        # A few bytes of a file can describe a container that takes for ever to spell out.
        whole = _BRIEF.repr(text) if isinstance(text, Mapping | list | tuple | Set) else str(text)
    except ValueError:
        whole = "an endless number"
    return printable(whole[:longest]) + ("..." if len(whole) > longest else "")
