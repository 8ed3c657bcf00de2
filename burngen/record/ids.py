"""Parameter ids as Burn's recorders spell them."""

import re

from burngen.record.faults import Unreadable, plain

_DIGITS = "0123456789abcdefghijklmnopqrstuv"
_BASE32 = re.compile(r"[0-9a-v]{13}|[0-9a-v]{10}", re.IGNORECASE | re.ASCII)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE | re.ASCII)


class _OldId(int):
    """An id from before Burn 0.15, which remembers its spelling."""

    text: str


def id_text(id: int) -> str:
    """The 8 little-endian bytes of `id` in base32."""
    if isinstance(id, _OldId):
        return id.text
    bits = int.from_bytes(id.to_bytes(8, "little"), "big") << 1
    return "".join([_DIGITS[bits >> shift & 31] for shift in range(60, -1, -5)])


def parse_id(text: str) -> int:
    """The id that any version of Burn meant by `text`."""
    if _BASE32.fullmatch(text):
        size, padding = divmod(5 * len(text), 8)
        data = (int(text, 32) >> padding).to_bytes(size, "big")
        if size == 8:
            return int.from_bytes(data, "little")
    elif _UUID.fullmatch(text):
        import hashlib

        # Burn's own hash of a UUID differs from machine to machine, so any stable one will do.
        data = hashlib.blake2b(text.encode(), digest_size=8).digest()
    else:
        raise Unreadable(f"it is corrupt: '{plain(text)}' is not a parameter id")
    id = _OldId.from_bytes(data, "little")
    id.text = text
    return id
