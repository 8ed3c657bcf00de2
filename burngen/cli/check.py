"""`burngen check`: the mistakes in module classes that the source alone shows."""

from __future__ import annotations

import argparse
import sys

from burngen.cli.paths import user_path
from burngen.cli.text import count, show


def register(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "check",
        help="find mistakes in @module classes without running them",
        description="Report lost layers, unset fields, missing decorators and discarded results, "
        "as file:line: message. None of the code is run. Exit 1 if there is a mistake.",
    )
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", type=user_path, help="a file or a folder"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from burngen.record.faults import plain
    from burngen.static.check.findings import check

    files, mistakes = check(args.paths)
    for mistake in mistakes:
        show(plain(mistake, len(mistake)))
    if mistakes:
        sys.stdout.flush()
        print(f"{count(len(mistakes), 'mistake')} in {count(files, 'file')}.", file=sys.stderr)
    return 1 if mistakes else 0
