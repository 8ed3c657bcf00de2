"""A module as a tree, in text and in a notebook.

The lines are drawn in ASCII, since a text cannot know which stream or log it will be written to.
"""

from __future__ import annotations

import dataclasses
import html
import itertools
import math
import reprlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from burngen.containers import entries, join
from burngen.core.foreign import find_holder, is_child
from burngen.core.param import Param, describe
from burngen.core.schema import is_module, schema_of, value_of
from burngen.core.state import RunningState
from burngen.core.tensors import FLOAT, category
from burngen.core.tree import holders
from burngen.errors import BurngenError
from burngen.tensor import Tensor


@dataclass
class Row:
    """A value and what is below it. With `times` above 1, it stands for so many alike."""

    label: str
    text: str
    count: int = 0
    rows: list[Row] = field(default_factory=list)
    module: str = ""
    """For a module, its class, or where it was first met."""
    output: str = ""
    times: int = 1

    def repeated(self, text: str) -> str:
        return text if self.times == 1 else f"{self.times} x {text}"

    @property
    def note(self) -> str:
        return (
            parameters(self.count) + " each" * (self.times > 1) if self.rows and self.count else ""
        )


def parameters(count: int) -> str:
    return f"{count:,} parameter{'s' * (count != 1)}"


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(one if one.isprintable() else repr(one)[1:-1] for one in text)


def for_stdout(text: str) -> str:
    """`text` with escapes for what standard output cannot spell, such as a Greek name in cp1252."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def rows(module: object, outputs: Mapping[int, str] | None = None) -> Row:
    """The root's row. `outputs` has a text for some modules, by `id`."""
    return _row("", "", module, {}, outputs or {})


def _row(
    label: str, path: str, value: Any, seen: dict[int, str], outputs: Mapping[int, str]
) -> Row:
    if is_child(value):
        if id(value) in seen:
            text = f"tied to {seen[id(value)] or 'the root'}"
            return Row(label, text, module=text * is_module(value))
        seen[id(value)] = path
    if isinstance(value, Param | RunningState):
        return Row(label, repr(value), _count(value))
    if isinstance(value, Tensor):
        return Row(label, f"Tensor({describe(value)})")
    row = Row(label, type(value).__name__)
    if is_module(value):
        inner, settings = _fields(value)
        row.module, row.output = row.text, outputs.get(id(value), "")
        row.text += f"({settings})" * bool(settings) + " [inference]" * value.__inference__
    elif (found := entries(value)) is not None and find_holder(value) is not None:
        inner = found
    else:
        return Row(label, _short(value))
    labelled = [(printable(str(key)), item) for key, item in inner]
    row.rows = [_row(key, join(path, key), item, seen, outputs) for key, item in labelled]
    row.count = sum(one.count for one in row.rows)
    if isinstance(value, list | tuple):
        row.rows = _folded(row.rows)
    return row


def _fields(module: Any) -> tuple[list[tuple[str, Any]], str]:
    """The fields that hold tensors, and the others as text."""
    assigned = [k for k in schema_of(module).by_name if k in vars(module) or hasattr(module, k)]
    fields = {name: value_of(module, name) for name in assigned}
    try:
        children = holders(module)
    except (BurngenError, AttributeError):
        children = fields  # A debugger must be able to show a module that is half built or unsound.
    inner = {name: value for name, value in children.items() if find_holder(value) is not None}
    settings = [f"{name}={_short(value)}" for name, value in fields.items() if name not in inner]
    return list(inner.items()), ", ".join(settings)


def _folded(items: list[Row]) -> list[Row]:
    """One row for each run of items that differ only in their position."""
    folded = []
    for _, group in itertools.groupby(items, lambda row: dataclasses.replace(row, label="")):
        first, *rest = group
        if rest:
            first.label, first.times = f"{first.label}-{rest[-1].label}", 1 + len(rest)
        folded.append(first)
    return folded


def _count(leaf: Param | RunningState) -> int:
    tensor = leaf._tensor if isinstance(leaf, Param) else leaf._cell.value
    try:
        return math.prod(tensor.shape) if category(tensor) == FLOAT else 0
    except AttributeError:  # JAX's tree functions put any object in a leaf.
        return 0


def _short(value: object) -> str:
    return printable(str(getattr(value, "__name__", None) or reprlib.repr(value)))


def as_text(module: object) -> str:
    lines: list[str] = []

    def write(row: Row, first: str, rest: str) -> None:
        head = f"{row.label}: {row.repeated(row.text)}" if first else row.text
        lines.append(f"{first}{head}  # {row.note}" if row.note else first + head)
        for inner in row.rows:
            last = inner is row.rows[-1]
            write(inner, rest + ("`- " if last else "|- "), rest + ("   " if last else "|  "))

    write(rows(module), "", "")
    return for_stdout("\n".join(lines))


def as_html(module: object) -> str:
    def write(row: Row, depth: int) -> str:
        label = f"<b>{html.escape(row.label)}</b>: " if row.label else ""
        text = html.escape(row.repeated(row.text))
        head = f'{label}{text} <span style="opacity:.6">{row.note}</span>'
        if not row.rows:
            return f'<div style="padding-left:1.1em">{head}</div>'
        body = "".join(write(inner, depth + 1) for inner in row.rows)
        return (
            f"<details{' open' if depth < 2 else ''}><summary>{head}</summary>"
            f'<div style="margin-left:.3em;padding-left:1em;border-left:1px solid #8886">{body}'
            "</div></details>"
        )

    return f'<div style="font-family:monospace;line-height:1.5">{write(rows(module), 0)}</div>'
