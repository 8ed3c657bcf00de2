"""`burngen convert`: convert a checkpoint between formats that carry names.

Copy a checkpoint's tensors into another format, such as .mpk to .bpk. Names, ids and weight layouts
stay as they are.

A .mpk or .json file is still for the Burn that wrote it. One made from .bpk or .safetensors lacks
constants that Burn needs. A file in PyTorch's layout with a square weight converts only to
.safetensors, since Burn would misread it. For those, use load_file and save_file.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from burngen.errors import ArgumentError
from burngen.record.convert import convert
from burngen.record.faults import plain
from burngen.record.formats import extensions

_LARGE_BYTES = 64_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("src", metavar="SRC", help="a file of weights, or a model's folder")
    parser.add_argument("dst", metavar="DST", help="the file to write; its extension is the format")
    parser.add_argument(
        "--precision",
        choices=["full", "half", "double"],
        help="cast the tensors, as Burn's precision settings do (default: lossless)",
    )
    parser.add_argument(
        "--key", help="take one module of a checkpoint, or what a PyTorch file has under this key"
    )


def run(args: argparse.Namespace) -> int:
    source, target = os.path.expanduser(args.src), os.path.expanduser(args.dst)
    if not target.lower().endswith(tuple(extensions())):
        *some, last = extensions(lambda x: x.has_names and (x.write_tree or x.write_tensors))
        raise ArgumentError(
            f"cannot write {plain(target)}: its extension names no format. End it with "
            f"{', '.join(some)} or {last}."
        )
    with _progress_bar() as progress:
        convert(source, target, precision=args.precision, key=args.key, progress=progress)
    return 0


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """Gives `progress(done, total)`, which shows a bar once it learns that the file is large."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Converting", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("")

    def progress(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if total >= _LARGE_BYTES and not bar.live.is_started:
            shown.enter_context(bar)

    with ExitStack() as shown:
        yield progress
