"""`burngen gen`: drop-in copies of source files, with the generated methods in their classes."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path


def register(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "gen",
        help="write copies of source files with the generated methods in their classes",
        description="Write a drop-in copy of each file or package, with the generated methods in "
        "its @module classes. None of the code is run, and no file is overwritten that this "
        "command did not write.",
    )
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a file or a folder")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FOLDER",
        type=Path,
        default=Path("generated"),
        help="where the copies go (default: generated)",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing; exit 1 if a copy is stale, missing or orphaned",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from burngen.derive.static.copies import make_copies
    from burngen.derive.static.output import Plan

    plan = Plan(args.output, make_copies(args.paths, args.output))
    if args.check:
        for change in plan.changes:
            print(f"{change.path}:1: {change.state.value}", file=sys.stderr)
        if plan.changes:
            print("Run the same command without --check to update the copies.", file=sys.stderr)
            return 1
    else:
        for path, backup in plan.apply():
            print(f"{path}:1: warning: edited by hand; kept as {backup.name}", file=sys.stderr)
    print(plan.summary())
    return 0
