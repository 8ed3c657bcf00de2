"""`burngen show`: print the source that is generated for a class, a file or a folder.

Print what @module and @config generate, as bg.source gives it, without running any of the code.
"""

import argparse
import os
import sys

from burngen.core.display import for_stdout
from burngen.record.faults import plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TARGET[:Class]",
        help="a Python file, a folder, or a dotted name such as app.model or burngen.nn.Linear",
    )
    parser.add_argument("--method", metavar="NAME", help="only this member, such as visit")


def run(args: argparse.Namespace) -> int:
    from burngen.static.inputs import each_file
    from burngen.static.source import shown
    from burngen.static.targets import find_classes

    reader, classes = find_classes(os.path.expanduser(args.target))
    members = dict(zip(classes, each_file(classes, reader.members), strict=True))
    if args.method is not None:
        choices = dict.fromkeys(name for found in members.values() for name in found)
        if args.method not in choices:
            first = classes[0]
            raise first.error(
                f"{first.name}.{args.method} is not generated, because it is written by hand."
                if args.method in first.body.bindings
                else f"invalid choice: {args.method!r}. The members are: {', '.join(choices)}."
            )
        members = {
            cls: {args.method: one[args.method]}
            for cls, one in members.items()
            if args.method in one
        }

    several_files = len({cls.source for cls in classes}) > 1
    texts = []
    for cls, found in members.items():
        place = f" in {plain(shown(cls.source.path))}" if several_files else ""
        title = f"# class {cls.qualname}{place}\n" if len(classes) > 1 else ""
        texts.append(title + "\n".join(found.values()))
    _print(for_stdout("\n\n".join(texts)))
    return 0


def _print(text: str) -> None:
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        from rich.console import Console
        from rich.syntax import Syntax

        highlighted = Syntax("", "python", theme="ansi_dark").highlight(text)
        Console().print(highlighted, end="", soft_wrap=True)
    else:
        sys.stdout.write(text)
