"""A module as a tree, in text and in a notebook."""

from __future__ import annotations

import html
import math
import reprlib
from dataclasses import dataclass, field
from typing import Any

from burngen.core import tree
from burngen.core.foreign import find_holder
from burngen.core.held import FLOAT, category
from burngen.core.param import Param, describe
from burngen.core.schema import is_module, schema_of
from burngen.core.state import RunningState
from burngen.core.validation import entries
from burngen.tensor import Tensor


@dataclass
class _Row:
    label: str
    text: str
    count: int = 0
    rows: list[_Row] = field(default_factory=list)

    @property
    def note(self) -> str:
        return (
            f"{self.count:,} parameter{'s' * (self.count != 1)}" if self.rows and self.count else ""
        )


def _row(label: str, path: str, value: Any, seen: dict[int, str]) -> _Row:
    if is_module(value) or isinstance(value, Param | RunningState):
        if id(value) in seen:
            return _Row(label, f"tied to {seen[id(value)] or 'the root'}")
        seen[id(value)] = path
    if isinstance(value, Param | RunningState):
        return _Row(label, repr(value), _count(value))
    if isinstance(value, Tensor):
        return _Row(label, f"Tensor({describe(value)})")
    if is_module(value):
        # Only what is assigned, so that a debugger can show a module that is half built.
        fields = {k: getattr(value, k) for k in schema_of(value).by_name if hasattr(value, k)}
        inner = [(k, x) for k, x in fields.items() if find_holder(x) is not None]
        settings = [f"{k}={_short(x)}" for k, x in fields.items() if k not in dict(inner)]
        text = type(value).__name__ + (f"({', '.join(settings)})" if settings else "")
        text += "" if value.training else " [inference]"
    elif (found := entries(value)) is not None and find_holder(value) is not None:
        inner, text = found, type(value).__name__
    else:
        return _Row(label, _short(value))
    rows = [_row(str(key), tree.join(path, key), item, seen) for key, item in inner]
    return _Row(label, text, sum(row.count for row in rows), rows)


def _count(leaf: Param | RunningState) -> int:
    tensor = leaf._tensor if isinstance(leaf, Param) else leaf._cell.value
    try:
        return math.prod(tensor.shape) if category(tensor) == FLOAT else 0
    except AttributeError:  # JAX's tree functions put any object in a leaf.
        return 0


def _short(value: object) -> str:
    return getattr(value, "__name__", None) or reprlib.repr(value)


def as_text(module: object) -> str:
    lines: list[str] = []

    def write(row: _Row, first: str, rest: str) -> None:
        head = f"{row.label}: {row.text}" if row.label else row.text
        lines.append(f"{first}{head}  # {row.note}" if row.note else first + head)
        for inner in row.rows:
            last = inner is row.rows[-1]
            write(inner, rest + ("└─ " if last else "├─ "), rest + ("   " if last else "│  "))

    write(_row("", "", module, {}), "", "")
    return "\n".join(lines)


def as_html(module: object) -> str:
    def write(row: _Row, depth: int) -> str:
        label = f"<b>{html.escape(row.label)}</b>: " if row.label else ""
        head = f'{label}{html.escape(row.text)} <span style="opacity:.6">{row.note}</span>'
        if not row.rows:
            return f'<div style="padding-left:1.1em">{head}</div>'
        body = "".join(write(inner, depth + 1) for inner in row.rows)
        return (
            f"<details{' open' if depth < 2 else ''}><summary>{head}</summary>"
            f'<div style="margin-left:.3em;padding-left:1em;border-left:1px solid #8886">{body}'
            "</div></details>"
        )

    body = write(_row("", "", module, {}), 0)
    return f'<div style="font-family:monospace;line-height:1.5">{body}</div>'
