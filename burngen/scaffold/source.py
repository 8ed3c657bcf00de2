"""The text of a scaffold. This file decides, and `templates/scaffold/` lays out."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from burngen.core.tree import matches
from burngen.derive.resources import template_environment
from burngen.record.choices import Choices
from burngen.record.faults import Unreadable
from burngen.record.formats import PYTORCH
from burngen.record.layouts import LayoutName
from burngen.record.opening import CHECKPOINT_KEY, Contents, open_record
from burngen.record.tree import is_optimizer_state
from burngen.scaffold.classes import classes_of, pattern
from burngen.scaffold.expressions import WIDTH, Argument, InitCall, Variable, around, lines, spelled
from burngen.scaffold.layers import is_float
from burngen.scaffold.parts import Parts
from burngen.scaffold.renames import Keys
from burngen.scaffold.writer import attribute, comment, views_of


def scaffold(path: str, key: str | None = None) -> str:
    """Python source whose `load` reads this file; with `key`, that part of a PyTorch file."""

    with open_record(path, None if key is None else Choices(PYTORCH, key=key)) as contents:
        if CHECKPOINT_KEY in contents.metadata:
            raise Unreadable("it is a checkpoint. Take its model out with `burngen convert --key`")
        if any(map(is_optimizer_state, contents.tensors)):
            raise Unreadable("it holds an optimizer's state, not a model")
        contents.require_readable()
        parts = Parts(contents)
        ties = [f"{attribute(later)} = {attribute(first)}" for later, first in parts.ties()]
        copies = [line for pair in parts.copies() for line in _copy_note(*pair)]

    views = views_of(classes_of(parts.root), lambda cls: _places(one.path for one in cls.blocks))
    template = template_environment().get_template("scaffold/model.py.jinja")
    text = template.render(
        file=_harmless(os.path.basename(os.path.abspath(path)), 48),
        uses_layers=any(re.search(r"[ \[]nn\.", line) for view in views for line in view.fields),
        classes=views,
        ties=ties,
        copies=copies,
        guessed=contents.layout.guessed,
        narrow=_narrow_floats(contents),
        load=lines(around("return ", spelled(_load(parts, key, contents.layout.guessed))), 4),
    )
    # A long name in the file makes a line that cannot be broken.
    is_wide = any(len(line) > 100 and " " in line.strip() for line in text.splitlines())
    return "# ruff: noqa: E501\n" * is_wide + text


def _places(paths: Iterable[Keys]) -> list[str]:
    """Where a class's blocks are, in one line. The root has no place."""
    first, *others = dict.fromkeys(map(pattern, paths))
    if not first:
        return []
    room = WIDTH - len('    """At ."""')
    if len(text := ", ".join([first, *others])) > room:
        text = f"{first} and {len(others)} more" if others else first
    return [f'    """At {_harmless(text, room)}."""']


def _harmless(text: str, longest: int) -> str:
    """Text for a docstring, which no name can end."""
    text = re.sub(r"[^\w .,*+-]", "?", text, flags=re.ASCII)
    return text if len(text) <= longest else f"...{text[3 - longest :]}"


def _copy_note(later: Keys, first: Keys) -> list[str]:
    copy, original = (_harmless(".".join(path), 76) for path in (later, first))
    return comment(
        f"{copy} equals {original}, so they were probably tied. Here they train apart.", 8
    )


def _narrow_floats(contents: Contents) -> str:
    floats = (one.dtype for one in contents.tensors.values() if is_float(one) and not one.scale)
    return " and ".join(sorted({dtype.name for dtype in floats if dtype.itemsize < 4}))


def _load(parts: Parts, key: str | None, guessed: bool) -> InitCall:
    layout: object = _exceptions(parts) or None
    if guessed:
        layout = {"*": parts.usual} | _exceptions(parts) if layout else parts.usual
    recorder = InitCall("bg.record.PyTorchFileRecorder", (Argument("key", key, keyword=True),))
    arguments = (
        Argument("path", Variable("path")),
        Argument("recorder", None if key is None else recorder, default=None),
        Argument("layout", layout, keyword=True, default=None),
        Argument("rename", parts.rename or None, keyword=True, default=None),
    )
    return InitCall("Model().load_file", arguments)


def _exceptions(parts: Parts) -> dict[str, LayoutName]:
    """Globs for the Linear layers that lie the other way than the file's others."""
    paths = defaultdict(list)
    for path, layout in parts.layouts.items():
        if layout != parts.usual:
            paths[pattern(path), layout].append(".".join(path))
    usual = [".".join(path) for path, layout in parts.layouts.items() if layout == parts.usual]
    return {
        exact: layout
        for (glob, layout), found in paths.items()
        for exact in (found if any(matches(path, glob) for path in usual) else [glob])
    }
