"""The command line. A command imports libcst, Jinja or rich only when it runs.

Each command is a file with `add_arguments` and `run`, whose docstring is the command's help.
"""

import argparse
import os
import sys
from collections.abc import Sequence

from burngen._version import __version__
from burngen.cli import check, convert, diff, export, gen, inspect, port, scaffold, show
from burngen.errors import BurngenError

_BAD_INPUT, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = _parser().parse_args(argv)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader has left, as `head` does. Python flushes once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except BurngenError as error:
        print(error, file=sys.stderr)
    except OSError as error:
        print(f"{error.filename or 'burngen'}: {error.strerror or error}", file=sys.stderr)
    return _BAD_INPUT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="burngen",
        description="Generate the methods of @module classes, work with weights, port and export.",
        epilog="Exit status: 0 on success, 1 for stale output, mistakes or differences, "
        "2 for bad input.",
    )
    parser.add_argument("--version", action="version", version=f"burngen {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (gen, show, check, port, scaffold, inspect, diff, convert, export):
        name = command.__name__.rpartition(".")[2]
        heading, _, description = (command.__doc__ or "").partition(".\n\n")
        own = subparsers.add_parser(name, help=heading.partition(": ")[2], description=description)
        own.set_defaults(run=command.run)
        command.add_arguments(own)
    return parser
