"""`burngen gen`: write the generated methods into your source files, or into copies of them.

Write the generated methods into each @module and @config class: in a drop-in copy of each file or
package, or with --in-place in the files themselves. None of the code is run, and nothing that you
wrote is overwritten.

Caches, hidden folders, virtual environments and output folders are passed over. Several inputs can
share an output folder. Layout, quotes, the order of imports, noqa comments and an idle pass or
return count as no edit. A field or a generated method's name under an if in a class body is an
error, as are a name _bg of your own and a type of over 10,000 parts.
"""

import argparse
import sys
from pathlib import Path

from burngen.cli.paths import user_path
from burngen.cli.text import show
from burngen.errors import ArgumentError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", type=user_path, help="a file or a folder"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FOLDER",
        type=user_path,
        help="where the copies go (default: generated)",
    )
    parser.add_argument(
        "--in-place", action="store_true", help="keep the generated blocks in the files themselves"
    )
    parser.add_argument(
        "--remove", action="store_true", help="take out everything that --in-place has added"
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing; exit 1 if the same command without --check has something to do",
    )


def run(args: argparse.Namespace) -> int:
    from burngen.static.in_place import plan_rewrites
    from burngen.static.output import plan_copies

    if not (args.in_place or args.remove):
        plan, noun = plan_copies(args.paths, args.output or Path("generated")), "copies"
    elif args.output is None:
        plan, noun = plan_rewrites(args.paths, remove=args.remove), "files"
    else:
        raise ArgumentError(
            "burngen gen: --in-place and --remove change the files themselves. Leave -o out."
        )
    if not args.check:
        plan.apply()
        for warning in plan.warnings:
            print(warning, file=sys.stderr)
    elif plan.findings:
        advice = f"Run the same command without --check to update the {noun}."
        print(*plan.findings, advice, sep="\n", file=sys.stderr)
        return 1
    show(plan.summary)
    return 0
