"""Text that several commands print."""

from collections.abc import Sequence

from burngen.core.display import for_stdout


def show(text: str) -> None:
    """Print, with escapes for what the terminal cannot spell."""
    print(for_stdout(text))


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    # One enormous name must not pad every other line to its length.
    widths = [min(max(map(len, column)), 100) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
