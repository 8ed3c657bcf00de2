"""`burngen inspect`: what a checkpoint holds, without reading its data."""

from __future__ import annotations

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from burngen.record.stored import Stored


def register(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "inspect",
        help="list a checkpoint's paths, shapes, dtypes and size",
        description="List a checkpoint's tensors. The format is recognised by content.",
    )
    parser.add_argument(
        "file", metavar="FILE", help="a .mpk, .json, .bpk, .safetensors or .pt file"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    summary = summarize(args.file)
    text = json.dumps(summary, indent=2) if args.json else render(summary)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0


def summarize(path: str) -> dict[str, Any]:
    """The object that `--json` prints."""
    from burngen.record.reading import open_record

    with open_record(path) as contents:
        return {
            "file": contents.name,
            "format": contents.format,
            "layout": contents.layout.name,
            "file_bytes": contents.size,
            "values": sum(stored.size for stored in contents.tensors.values()),
            "metadata": contents.metadata,
            "tensors": [_describe(name, stored) for name, stored in contents.tensors.items()],
        }


def _describe(path: str, stored: Stored) -> dict[str, Any]:
    return {
        "path": path,
        "shape": list(stored.shape),
        "dtype": stored.dtype.name,
        "quantized": stored.scale is not None,
        "bytes": stored.nbytes,
    }


def render(summary: dict[str, Any]) -> str:
    """One aligned line for each tensor, then the totals."""
    from burngen.record.faults import plain

    rows = [("path", "shape", "dtype", "size")] + [
        (
            plain(tensor["path"], longest=len(tensor["path"])),
            str(tuple(tensor["shape"])),
            tensor["dtype"] + (" (quantized)" if tensor["quantized"] else ""),
            _size(tensor["bytes"]),
        )
        for tensor in summary["tensors"]
    ]
    # One enormous name must not pad every other line to its length.
    widths = [min(max(map(len, column)), 100) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    totals = (
        f"{plain(summary['file'])}: {summary['format']}, {summary['layout']} layout, "
        f"{_count(len(summary['tensors']), 'tensor')}, {_count(summary['values'], 'value')}, "
        f"{_size(summary['file_bytes'])}"
    )
    return "\n".join([*lines, "", totals])


def _count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def _size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"
