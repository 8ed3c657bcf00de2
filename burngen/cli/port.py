"""`burngen port`: write a PyTorch model as @module classes (runs your code).

Import MODULE, call its FACTORY for a torch.nn.Module, and write its classes, with its weights in a
.bpk file beside them. Then compare the two. Like `export`, this command runs your code.

--check runs the comparison alone, so it cannot tell whether you have written in a hook or a
decorator that changes nothing in the trials.
"""

import argparse
import sys

from burngen import port
from burngen.cli import models
from burngen.cli.paths import user_path
from burngen.cli.text import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Example: burngen port net.py:build -o model.py --input 'tokens=int64[batch, length=16]'"
    )
    parser.add_argument(
        "factory",
        metavar="MODULE:FACTORY",
        help="a module's name or file, and a class or function in it that takes no arguments",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE.py", type=user_path, help="the port"
    )
    models.add_input(parser)
    parser.add_argument("--method", action="append", help="a method to port, if not forward")
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing, and compare the file, as you have edited it, with PyTorch",
    )


def run(args: argparse.Namespace) -> int:
    inputs, dynamic = models.examples(args.input)
    port.require_torch()
    from burngen.port import draft

    step = draft.check if args.check else draft.write
    module = models.made(args.factory)
    outcome = step(module, args.output, inputs, dynamic, args.method or "forward")
    if outcome.faults:
        print(outcome.report(args.output), file=sys.stderr)
        return 1
    show(outcome.report(args.output))
    return 0
