"""Mistakes in the body of a module class."""

from __future__ import annotations

import collections.abc
import dataclasses
import typing
from collections.abc import Iterator
from typing import Any

import libcst as cst

from burngen.core.param import Param
from burngen.core.schema import field
from burngen.core.state import RunningState
from burngen.static.check.inference import Inference, Instance, Many
from burngen.static.check.statements import Finding
from burngen.static.scopes import Class, Point, name_of
from burngen.tensor import Tensor

_OPAQUE_CONTAINERS: dict[object, str] = {
    **dict.fromkeys((set, frozenset, collections.abc.Set, collections.abc.MutableSet), "a set"),
    collections.deque: "a deque",
}


def missing_decorator(reader: Inference, cls: Class) -> Iterator[Finding]:
    if not reader.is_decorated(cls) and (first := next(reader.annotations(cls), None)):
        message = (
            f"{cls.name}.{name_of(first[0])} is declared without @module, so it would never be "
            f"visited or saved. Put @module above class {cls.name}."
        )
        yield Finding(cls.place, cls.node.name, message)


def shared_parameters(reader: Inference, cls: Class) -> Iterator[Finding]:
    """Parameters in a class attribute or a default."""
    fields = reader.fields(cls)
    for name, bindings in cls.body.bindings.items():
        node, place = bindings[-1].meaning, bindings[-1].place
        if not isinstance(node, cst.BaseExpression) or name.startswith("__"):
            continue
        value = _default(reader, node, place)
        if value is None or not reader.holds_params(held := reader.value(value, place)):
            continue
        factory = "bg.field(default_factory=lambda: ...)"
        if name in fields:
            problem = (
                f"has parameters in its default, which every instance would share. Write {factory}"
            )
        else:
            problem = (
                "holds parameters but is a class attribute, so they would never be trained or "
                f"saved. Make it a field: `{name}: {type_name(held)} = {factory}`"
            )
        yield Finding(place, node, f"{cls.name}.{name} {problem}.")


def hidden_by_a_container(reader: Inference, cls: Class) -> Iterator[Finding]:
    for target, hint, place in reader.annotations(cls):
        for container in _hiding(hint):
            yield Finding(
                place,
                target,
                f"{cls.name}.{name_of(target)} is annotated as modules or tensors inside "
                f"{container}, where they would never be trained, moved or saved. Use a list, a "
                "tuple or a dict's values.",
            )


def type_name(value: object) -> str:
    """An annotation for `value`, to suggest."""
    if isinstance(value, Instance):
        return value.cls.name if isinstance(value.cls, Class) else value.cls.__name__
    if isinstance(value, Many) and value.is_sequence and isinstance(value.item, Instance):
        return f"list[{type_name(value.item)}]"
    return "..."


def _default(reader: Inference, node: cst.BaseExpression, at: Point) -> cst.BaseExpression | None:
    if isinstance(node, cst.Call) and reader.evaluate(node.func, at) in (field, dataclasses.field):
        given = (one.value for one in node.args if one.keyword and one.keyword.value == "default")
        return next(given, None)
    return node


def _hiding(hint: Any) -> Iterator[str]:
    origin, inside = typing.get_origin(hint), typing.get_args(hint)
    if origin in _OPAQUE_CONTAINERS and any(map(_is_holder, inside)):
        yield _OPAQUE_CONTAINERS[origin]
    elif origin in (dict, collections.abc.Mapping) and any(map(_is_holder, inside[:1])):
        yield "a dict's keys"
    elif origin not in (type, collections.abc.Callable):
        for one in inside:
            yield from _hiding(one)


def _is_holder(hint: Any) -> bool:
    origin = typing.get_origin(hint)
    if (origin or hint) in (Param, RunningState, Tensor) or hasattr(hint, "__burngen__"):
        return True
    is_code = origin in (type, collections.abc.Callable)
    return not is_code and any(map(_is_holder, typing.get_args(hint)))
