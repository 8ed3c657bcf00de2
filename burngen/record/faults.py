"""How codecs report a fault. They state the cause; whoever opened the file adds its name."""

from burngen.errors import RecorderError


class Unreadable(RecorderError):
    """The bytes are not a sound file. The message is the cause alone."""


class PastLimit(Unreadable):
    """The file may be sound, but it asks for more than the limits allow."""


class Unwritable(RecorderError):
    """The format cannot hold a value. The message is the cause alone."""


def plain(text: object, longest: int = 200) -> str:
    """Make text from a file safe to print: one short line, with no control characters."""
    whole = str(text)
    shown = whole[:longest]
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)
    return shown + ("..." if len(whole) > longest else "")
