"""Bounds on what a file may make a reader do."""

import os
import re
from dataclasses import dataclass, field, fields

from burngen.errors import ArgumentError
from burngen.record.faults import PastLimit

_COUNTED = {
    "header_bytes": "bytes of names and structure",
    "depth": "levels of nesting",
    "tensors": "tensors",
    "decompressed_bytes": "bytes once decompressed",
    "expansion": "bytes for each compressed byte",
}
# Small files may compress as well as they like: a fresh model can be mostly zeros.
_FREE_EXPANSION = 256 << 20


def _variable(limit: str) -> str:
    return f"BURNGEN_MAX_{limit.upper()}"


def _setting(limit: str, default: int) -> int:
    text = os.environ.get(_variable(limit))
    try:
        return int(text) if text else default
    except ValueError:
        raise ArgumentError(f"{_variable(limit)} must be a whole number, got {text!r}.") from None


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The most that a file may ask of a reader. Pass it to a recorder as `limits=`.

    Each default can also be set in the environment, as `BURNGEN_MAX_TENSORS` and so on.

    A `.pt` file's pickle counts as structure, at 64 bytes an object and fewer for the numbers of a
    long list.

    Attributes:
        header_bytes: Size of the names and structure, tensor data aside. 100 MiB.
        depth: Levels of nesting. 128.
        tensors: Number of tensors. One million.
        decompressed_bytes: Size of a compressed file's contents. 64 GiB.
        expansion: Decompressed over compressed size, once past 256 MiB. 200.
    """

    header_bytes: int = field(default_factory=lambda: _setting("header_bytes", 100 << 20))
    depth: int = field(default_factory=lambda: _setting("depth", 128))
    tensors: int = field(default_factory=lambda: _setting("tensors", 1_000_000))
    decompressed_bytes: int = field(
        default_factory=lambda: _setting("decompressed_bytes", 64 << 30)
    )
    expansion: int = field(default_factory=lambda: _setting("expansion", 200))

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if not isinstance(value, int) or value < 1:
                raise ArgumentError(
                    f"Limits: {limit.name} must be a positive whole number, got {value!r}."
                )


def check(limits: Limits, limit: str, amount: int) -> None:
    """Refuse a file that needs `amount` of what the field named `limit` bounds."""
    allowed = getattr(limits, limit)
    if amount > allowed:
        raise PastLimit(
            f"it has at least {amount:,} {_COUNTED[limit]}, and the limit is {allowed:,}. If you "
            f"trust the file, raise the limit: set {_variable(limit)} in the environment, or pass "
            f"a recorder made with limits=Limits({limit}=...)"
        )


def check_count(limits: Limits, header: bytes, mark: bytes) -> None:
    """Refuse too many tensors without parsing their entries, each of which matches `mark` once."""
    if len(header) > limits.tensors:
        check(limits, "tensors", sum(1 for _ in re.finditer(mark, header)))


def check_decompressed(limits: Limits, size: int, compressed_size: int) -> None:
    """Refuse `compressed_size` bytes that unpack to `size`, if that is past either limit."""
    check(limits, "decompressed_bytes", size)
    if size > _FREE_EXPANSION:
        check(limits, "expansion", size // max(compressed_size, 1))
