"""`burngen gen --in-place`: keeping the generated blocks inside the user's own files."""

from __future__ import annotations

import itertools
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from burngen.derive import fingerprints
from burngen.derive.markers import PREFIX
from burngen.static.additions import restored
from burngen.static.inputs import each_file, python_files
from burngen.static.plan import Plan
from burngen.static.reader import Reader
from burngen.static.source import Source, read_bytes
from burngen.static.splice import spliced


def plan_rewrites(paths: Sequence[Path], *, remove: bool) -> Plan:
    """Generate every file in memory, or raise one error that lists the faults of all of them."""
    reader, files, plan = Reader(paths), python_files(paths), Plan()

    def rewrite(path: Path) -> None:
        source = reader.open(path)
        if source.is_copy:
            return
        text = None if remove else spliced(reader, source, in_place=True)
        if text is None and PREFIX.encode() in source.data:
            source.tree  # noqa: B018  # Markers cannot be found in a file with a syntax error.
            text = restored(source.lines)
        if text is not None:
            _add(plan, source, text)

    each_file(files, rewrite)
    for path in plan.writes:
        if not path.stat().st_mode & stat.S_IWUSR or not os.access(path, os.W_OK):
            plan.refuse(path, "this file is read-only.")
        elif read_bytes(path) != reader.open(path).data:
            plan.refuse(path, "this file changed while it was read. Run this again.")
    plan.summary = f"{len(plan.writes)} changed, {len(files) - len(plan.writes)} unchanged"
    return plan


def _add(plan: Plan, source: Source, text: str) -> None:
    old = source.data.decode(source.encoding)
    is_sound = source.blocks and all(block.is_intact for block in source.blocks)
    # Undoing a formatter's work would only make it do that again, at every commit.
    if text == old or (is_sound and fingerprints.same_python(old, text)):
        return
    if source.encode(old) != source.data:
        raise source.error(
            f"writing this file as {source.encoding} would change your own bytes. Save it as UTF-8."
        )
    data = source.encode(text)
    losses = [source.edited(block) for block in source.edited_blocks(text)]
    plan.writes[source.path] = data, None
    plan.refusals += losses
    plan.findings += losses
    if not losses:
        pairs = itertools.zip_longest(source.data.splitlines(), data.splitlines())
        line = next((n for n, (old, new) in enumerate(pairs, 1) if old != new), 1)
        plan.report(source.path, "stale: the generated code is missing or out of date.", line)
