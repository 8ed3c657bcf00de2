"""`burngen scaffold`: write @module classes for a weights file.

Write a class Model with the layers that a file holds, and a function load(path) that loads it
strictly. Comments mark each guess; forward is yours to write.

Shapes do not tell one norm from another, a convolution from a grouped or transposed one, or an
Embedding from a Linear without a bias, so names decide. A file from burngen states its settings and
ties; from any other, attention gets n_heads=1. Integers and masks become persistent tensors, and a
key that cannot be a field gets a rename in load. Add keep_dtype=True there to keep half precision.
Blocks that are alike share a class: copy it if their forward differs.
"""

import argparse
import os
import sys

from burngen.atomic import replacing
from burngen.cli.paths import user_path
from burngen.errors import ArgumentError
from burngen.record.faults import plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file of weights, or a model's folder")
    parser.add_argument(
        "-o", "--output", metavar="FILE.py", type=user_path, help="a new file (default: print)"
    )
    parser.add_argument("--key", help="take only what a PyTorch file has under this key")


def run(args: argparse.Namespace) -> int:
    from burngen.scaffold.source import scaffold

    source = scaffold(args.file, args.key).encode()
    if args.output is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(source)  # Python source is UTF-8, whatever the terminal is.
        return 0
    if os.path.isfile(args.output) and args.output.read_bytes() not in (b"", source):
        raise ArgumentError(
            f"{plain(args.output, 1000)}: the file exists, and may hold your own work. "
            "Name a new file, or delete this one."
        )
    with replacing(args.output) as file:
        file.write(source)
    return 0
