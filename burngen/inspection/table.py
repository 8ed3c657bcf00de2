"""`bg.summary`: a model as a table."""

from __future__ import annotations

import copy
import functools
import html
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from burngen.backend.context import restores_context
from burngen.containers import entries, join
from burngen.core import display, tensors, tree
from burngen.core.schema import is_module
from burngen.inspection.outputs import recording
from burngen.tensor import Tensor, no_grad, random


@dataclass(frozen=True, repr=False)
class Summary:
    """Rows of text, the heading first, which show as a table in a terminal and in a notebook."""

    rows: list[tuple[str, ...]]
    footer: str

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = [
            "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]).rstrip()
            for row in self.rows
        ]
        rule = "-" * (sum(widths) + 2 * len(widths) - 2)
        return display.for_stdout("\n".join([lines[0], rule, *lines[1:], rule, self.footer]))

    def _repr_html_(self) -> str:
        def line(row: tuple[str, ...], tag: str) -> str:
            sides = ["left"] * (len(row) - 1) + ["right"]
            cells = zip(sides, map(html.escape, row), strict=True)
            return "".join(f'<{tag} style="text-align:{s}">{text}</{tag}>' for s, text in cells)

        body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in self.rows[1:])
        return (
            f'<table style="font-family:monospace"><thead><tr>{line(self.rows[0], "th")}</tr>'
            f"</thead><tbody>{body}</tbody></table><p>{self.footer}</p>"
        )


def summary(model: Any, /, *args: Any, **kwargs: Any) -> Summary:
    """A table of each module's path, class, output shapes and number of parameters.

    Repeated blocks are folded, and a tie counts once. The shapes are those of
    `model.valid()(*args, **kwargs)`, and are left out if there are no arguments. The model, the
    arguments and the random state stay as they were.
    """
    tree.check_is_module(model, "bg.summary")
    has_shapes = bool(args or kwargs)
    shapes = _output_shapes(model, args, kwargs) if has_shapes else {}
    heading = "Path", "Class", "Output", "Parameters"
    rows: list[tuple[str, ...]] = [heading, *_lines(display.rows(model, shapes), "")]
    total, trainable = model.num_params(), model.num_params(trainable=True)
    return Summary(
        rows if has_shapes else [(path, cls, count) for path, cls, _, count in rows],
        f"{display.parameters(total)}, of which {trainable:,} train",
    )


def _lines(row: display.Row, path: str) -> Iterator[tuple[str, str, str, str]]:
    if row.module:
        count = f"{row.count:,}" if row.count else ""
        yield path or "(root)", row.repeated(row.module), row.output, count
    for inner in row.rows:
        yield from _lines(inner, join(path, inner.label))


@restores_context
def _output_shapes(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int, str]:
    """The shapes that each module gave, by its `id`."""
    twin = model.valid()
    modules = [module for _, module in tree.named_modules(twin)]
    lists: dict[int, list[Any]] = {id(module): [] for module in modules}
    with no_grad(), random.private_stream(0, 0), recording(modules, lists):
        own = functools.partial(_own, memo={})
        twin(*map(own, args), **{name: own(value) for name, value in kwargs.items()})
    originals = (id(module) for _, module in tree.named_modules(model))
    return dict(zip(originals, map(_calls, lists.values()), strict=True))


def _own(argument: Any, memo: dict[int, Any]) -> Any:
    """A copy of an argument, since `forward` could write to it, as it does to a cache."""
    if type(argument) is Tensor:
        return memo.setdefault(id(argument), tensors.twin(argument))
    try:
        return copy.deepcopy(argument, memo)
    except TypeError:  # An open file or a lock has no copy.
        return argument


def _calls(outputs: list[Any]) -> str:
    runs = [(text, len(list(run))) for text, run in itertools.groupby(map(_shape, outputs))]
    texts = [text if count == 1 else f"{text} in {count} calls" for text, count in runs]
    return "; ".join(texts if len(texts) <= 3 else [texts[0], "...", texts[-1]])


def _shape(output: Any) -> str:
    if is_module(output):
        output = tree.holders(output)
    if (found := entries(output)) is not None:
        return f"({', '.join(_shape(item) for _, item in found)})"
    if isinstance(shape := getattr(output, "shape", None), tuple):
        return str(list(shape))
    return "None" if output is None else type(output).__name__
