"""`burngen check`: find mistakes in @module classes without running them.

Report lost layers, unset fields, missing decorators and discarded results, as file:line: message.
None of the code is run. Exit 1 if there is a mistake.

It passes over what is uncertain: a class whose base it cannot find, a constructor that uses setattr
or hands self to other code, a name with over 32 possible values, and the body of pytest.raises or
pytest.warns. A field counts as set if any branch or checked subclass sets it.
"""

import argparse
import sys

from burngen.cli.paths import user_path
from burngen.cli.text import count, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", type=user_path, help="a file or a folder"
    )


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
