"""`burngen show`: the generated source for the classes in one file."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from burngen.derive.render import MEMBERS, render_members

if TYPE_CHECKING:
    from burngen.derive.static.scopes import Class
    from burngen.derive.static.source import Source


def register(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "show",
        help="print the source that is generated for a file's classes",
        description="Print what @module generates, as bg.source gives it, without running the "
        "file.",
    )
    parser.add_argument("target", metavar="FILE[:Class]", help="a Python file, or one class in it")
    parser.add_argument(
        "--method", metavar="NAME", choices=MEMBERS, help=f"only one of: {', '.join(MEMBERS)}"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from burngen.derive.static.reader import Reader

    path, name = _split(args.target)
    reader = Reader([path])
    source = reader.open(path)
    with source.deep():
        classes = _select(source, reader.modules_in(source), name)
        members = {cls: render_members(reader.schema(cls)) for cls in classes}
    texts = {
        cls: "\n".join(text for member, text in found.items() if args.method in (None, member))
        for cls, found in members.items()
        if args.method is None or args.method in found
    }
    if not texts:
        raise classes[0].error(
            f"{classes[0].name}.{args.method} is not generated, because it is written by hand."
        )
    titled = len(classes) > 1
    _print("\n\n".join(f"# class {cls.qualname}\n" * titled + text for cls, text in texts.items()))
    return 0


def _split(target: str) -> tuple[Path, str]:
    path, _, name = target.rpartition(":")
    if not path or "/" in name or "\\" in name or os.path.exists(target):
        return Path(target), ""
    return Path(path), name


def _select(source: Source, classes: list[Class], name: str) -> list[Class]:
    if not classes:
        raise source.error("no class in this file is decorated with @module.")
    exact = [cls for cls in classes if name in ("", cls.qualname)]
    chosen = exact or [cls for cls in classes if cls.name == name]
    if not chosen:
        present = ", ".join(dict.fromkeys(cls.qualname for cls in classes))
        raise source.error(f"there is no @module class named {name}. The file has: {present}.")
    return chosen


def _print(text: str) -> None:
    if sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        from rich.console import Console
        from rich.syntax import Syntax

        highlighted = Syntax("", "python", theme="ansi_dark").highlight(text)
        Console().print(highlighted, end="", soft_wrap=True)
    else:
        encoding = sys.stdout.encoding or "utf-8"
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
