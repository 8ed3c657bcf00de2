"""Jinja's sandbox with a limit on work, so that a runaway template ends in an error.

Work is counted, not timed, so a template is refused on every machine or on none. Each value that an
expression gives costs its size. The few operations that make much from little are weighed first.
"""

from __future__ import annotations

import functools
import heapq
import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError, nodes, pass_context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

_BUDGET = 10_000_000
_STEP = 20
"""The cost of the smallest value."""
_LARGEST = 1_000_000
"""The size of the largest value, and of the output."""
_MULTIPLYING = {"*", "batch", "center", "expandtabs", "indent", "join", "ljust", "replace", "rjust"}
_MULTIPLYING |= {"round", "slice", "to_bytes", "tojson", "translate", "wordwrap", "zfill"}
_FORMATTING = {"%", "format", "format_map"}
_WIDTHS = re.compile(r"%[^a-zA-Z%]*|:[^:}]*\}")
_LINE_TAG = re.compile(r"\0(\d+)\0")


class Runaway(TemplateError):
    """A template does far more work than the members of a class can need."""


class Sandbox(ImmutableSandboxedEnvironment):
    """An environment for one rendering."""

    intercepted_binops = frozenset(["*", "**", "%"])

    def __init__(self) -> None:
        super().__init__(
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            optimized=False,
        )
        self._left = _BUDGET
        del self.globals["lipsum"]
        self.filters = {name: self._metered(name, one) for name, one in self.filters.items()}
        # Jinja would compute a filter while it compiles, unless that takes the context.
        self.filters["<charged>"] = pass_context(lambda context, value: self._charged(value))

    def render(self, text: str | nodes.Template, context: Mapping[str, object]) -> str:
        tree = _Charging().visit(self.parse(text) if isinstance(text, str) else text)
        template: Template = self.from_string(tree.set_environment(self))
        output = template.render(context)
        _check_size(len(output))
        return output

    def line_of(self, text: str, context: Mapping[str, object], output_line: int) -> int:
        """The line of a template that gave a line of its output, found by tagging each line."""
        tree = self.parse(text)
        for node in tree.find_all(nodes.TemplateData):
            lines = enumerate(node.data.split("\n"), node.lineno)
            node.data = "\n".join(line and f"{line}\0{number}\0" for number, line in lines)
        with suppress(Exception):  # The tags can upset a template that examines its own text.
            output = self.render(tree, context)
            below = output.split("\n", output_line - 1)[-1]
            if found := _LINE_TAG.findall(below)[:1] or _LINE_TAG.findall(output)[-1:]:
                return int(found[0])
        return 1

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            _weigh(operator, [left, right])
        elif operator == "**" and isinstance(left, int) and isinstance(right, int):
            _check_size(left.bit_length() * right)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps `str.format`.
        if isinstance(receiver := getattr(method, "__self__", None), str | bytes | int):
            _weigh(method.__name__, [receiver, *args, *kwargs.values()])
        return super().call(context, function, *args, **kwargs)

    def _metered(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def metered(*args: Any, **kwargs: Any) -> Any:
            # The first argument may be Jinja's own context.
            _weigh(name, [*args[hasattr(function, "jinja_pass_arg") :], *kwargs.values()])
            return self._charged(function(*args, **kwargs))

        return metered

    def _charged(self, value: Any) -> Any:
        self._left -= _STEP + _size(value)
        if self._left < 0:
            raise Runaway(
                "this template takes too many steps. Look for a loop or a macro that runs more "
                "often than the fields need"
            )
        return value


class _Charging(NodeTransformer):
    """Passes the value of every expression, and every piece of text, through the charge."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.CallBlock):  # Jinja needs the call itself here.
            node.call = node.call.node  # type: ignore[assignment]
        is_target = getattr(node, "ctx", "load") != "load"
        # A filter charges for itself, and a slice is no value.
        is_exempt = isinstance(node, nodes.Filter | nodes.Slice | nodes.NSRef)
        if not isinstance(node, nodes.Expr) or is_target or is_exempt:
            return node
        return nodes.Filter(node, "<charged>", [], [], None, None, lineno=node.lineno)


def _size(value: object) -> int:
    """The characters, bits and items in a value. An item that is held twice counts twice."""
    size, pending = 0, [value]
    while pending:
        match one := pending.pop():
            case str() | bytes() | range():
                size += len(one)
            case int():
                size += one.bit_length()
            case list() | tuple() | dict():
                size += _STEP * len(one)
                pending += one.items() if isinstance(one, dict) else one
        _check_size(size)
    return size


def _weigh(name: str, operands: Collection[Any]) -> None:
    """Refuse an operation whose result can be as large as the product of two operands."""
    numbers = [abs(one) for one in operands if isinstance(one, int)]
    sizes = [len(one) for one in operands if isinstance(one, str | bytes | list | tuple | range)]
    if name in _MULTIPLYING:
        _check_size(math.prod(heapq.nlargest(2, [*numbers, *sizes])) // 10)
    elif name in _FORMATTING and isinstance(text := next(iter(operands), None), str):
        widths = " ".join(_WIDTHS.findall(text))
        _check_size(sum(int(digits[:20]) for digits in re.findall(r"[1-9]\d*", widths)))
        if re.search(r"[*{]", widths):  # An argument gives the width.
            given = [x for one in operands for x in (one if isinstance(one, tuple) else [one])]
            _check_size(sum(abs(one) for one in given if isinstance(one, int)))


def _check_size(size: int) -> None:
    if size > _LARGEST:
        raise Runaway(
            f"this template makes a value of more than {_LARGEST:,} characters or digits. Let the "
            "generated code compute it instead"
        )
