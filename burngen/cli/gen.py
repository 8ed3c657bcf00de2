"""`burngen gen`: write the generated methods into your source files, or into copies of them.

Write the generated methods into each @module and @config class: in a drop-in copy of each file or
package, or with --in-place in the files themselves. None of the code is run, and nothing that you
wrote is overwritten.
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
    if not (args.in_place or args.remove):
        return _copy(args.paths, args.output or Path("generated"), check=args.check)
    if args.output is not None:
        raise ArgumentError(
            "burngen gen: --in-place and --remove change the files themselves. Leave -o out."
        )
    return _rewrite(args.paths, remove=args.remove, check=args.check)


def _copy(paths: list[Path], output: Path, *, check: bool) -> int:
    from burngen.static.copies import make_copies
    from burngen.static.output import Plan

    plan = Plan(output, make_copies(paths, output))
    if check:
        for change in plan.changes:
            print(f"{change.path}:1: {change.state.value}", file=sys.stderr)
        if plan.changes:
            print("Run the same command without --check to update the copies.", file=sys.stderr)
            return 1
    else:
        for path, backup in plan.apply():
            print(f"{path}:1: warning: edited by hand; kept as {backup.name}", file=sys.stderr)
    show(plan.summary())
    return 0


def _rewrite(paths: list[Path], *, remove: bool, check: bool) -> int:
    from burngen.static.in_place import apply_rewrites, plan_rewrites

    rewrites = plan_rewrites(paths, remove=remove)
    changed = [one for one in rewrites if one.changes]
    if check and changed:
        for one in changed:
            print(*(one.losses or [one.staleness()]), sep="\n", file=sys.stderr)
        print("Run the same command without --check to update the files.", file=sys.stderr)
        return 1
    apply_rewrites(rewrites)
    print(f"{len(changed)} changed, {len(rewrites) - len(changed)} unchanged")
    return 0
