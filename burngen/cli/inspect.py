"""`burngen inspect`: list a checkpoint's paths, shapes, dtypes and size.

List a checkpoint's tensors. The format is recognised by content.
"""

import argparse
import json
from typing import Any

from burngen.cli.text import count, show, table
from burngen.record.faults import plain
from burngen.record.measures import statistics
from burngen.record.opening import open_record
from burngen.record.stored import Stored

_MEASURES = ("min", "max", "mean", "nan", "inf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file of weights, or a model's folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--stats",
        action="store_true",
        help="read the data too: each tensor's range and mean, and its counts of nan and inf",
    )


def run(args: argparse.Namespace) -> int:
    summary = summarize(args.file, stats=args.stats)
    show(json.dumps(summary, indent=2) if args.json else render(summary))
    return 0


def summarize(path: str, *, stats: bool = False) -> dict[str, Any]:
    """The object that `--json` prints."""
    with open_record(path, verify=stats) as contents:
        return {
            "file": contents.name,
            "format": contents.format.name + ".gz" * contents.is_gzipped,
            "layout": contents.layout.name,
            "file_bytes": contents.size,
            "values": sum(stored.size for stored in contents.tensors.values()),
            "metadata": contents.metadata,
            "tensors": [_describe(*named, stats) for named in contents.tensors.items()],
        }


def _describe(path: str, stored: Stored, stats: bool) -> dict[str, Any]:
    scale = stored.scale
    return {
        "path": path,
        "shape": list(stored.shape),
        "dtype": stored.type_name,
        "quantized": scale is not None,
        "bytes": stored.nbytes if scale is None else -(-stored.size * scale.bits // 8),
        **({"block": list(scale.block)} if scale and scale.block else {}),
        **(statistics(stored)._asdict() if stats else {}),
    }


def render(summary: dict[str, Any]) -> str:
    """One aligned line for each tensor, then the totals."""
    measures = [name for name in _MEASURES if any(name in one for one in summary["tensors"])]
    rows = [("path", "shape", "dtype", "size", *measures)] + [
        (
            plain(tensor["path"], longest=len(tensor["path"])),
            str(tuple(tensor["shape"])),
            _type(tensor),
            _size(tensor["bytes"]),
            *(_number(tensor[name]) for name in measures),
        )
        for tensor in summary["tensors"]
    ]
    totals = (
        f"{plain(summary['file'])}: {summary['format']}, {summary['layout']} layout, "
        f"{count(len(summary['tensors']), 'tensor')}, {count(summary['values'], 'value')}, "
        f"{_size(summary['file_bytes'])}"
    )
    for name in ("nan", "inf"):
        if found := sum(bool(tensor.get(name)) for tensor in summary["tensors"]):
            totals += f", {name} in {count(found, 'tensor')}"
    return "\n".join([*table(rows), "", totals])


def _type(tensor: dict[str, Any]) -> str:
    if "block" in tensor:
        return f"{tensor['dtype']} (blocks of {'x'.join(map(str, tensor['block']))})"
    return f"{tensor['dtype']}{' (quantized)' * tensor['quantized']}"


def _number(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.4g}"


def _size(amount: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if amount >= scale:
            return f"{amount / scale:.1f} {unit}"
    return f"{amount} B"
