"""Walking and rebuilding a module by dotted path, for everything that is not generated."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeAlias, TypeVar

from burngen.core.assignment import assign
from burngen.core.foreign import ATOMS
from burngen.core.param import Param
from burngen.core.schema import Kind, is_module, schema_of
from burngen.core.state import RunningState
from burngen.core.undeclared import check_undeclared
from burngen.core.validation import (
    check_constant,
    check_container,
    check_field,
    check_foreign,
    check_module,
    cycle_error,
    entries,
    is_child,
)
from burngen.core.visitors import Builder
from burngen.errors import ArgumentError, FieldError
from burngen.tensor import Tensor

M = TypeVar("M")
Leaf: TypeAlias = Tensor | RunningState[Any]
"""A Param, a running state or a bare tensor."""


def join(prefix: str, key: object) -> str:
    return f"{prefix}.{key}" if prefix else str(key)


def is_leaf(value: object) -> bool:
    return isinstance(value, Tensor | RunningState)


def tensor_of(leaf: Leaf) -> Tensor:
    """The value of a leaf, with a state's held updates included."""
    if isinstance(leaf, RunningState):
        return leaf._peek()
    return leaf.val() if isinstance(leaf, Param) else leaf


def like(container: Any, items: Iterable[Any]) -> Any:
    """A container of the same type and keys as `container`, holding `items`."""
    kind = type(container)
    if kind is list or kind is tuple:
        return kind(items)
    if isinstance(container, tuple):
        return tuple.__new__(kind, items)
    if kind is dict:
        return dict(zip(container, items, strict=True))
    new = copy.copy(container)
    for (key, _), item in zip(entries(container) or (), items, strict=True):
        new[key] = item
    return new


def copy_constant(value: Any) -> Any:
    """`value` with containers of its own, so that changing one module's spares the others."""
    if type(value) in ATOMS:
        return value
    if (found := entries(value)) is not None:
        return like(value, [copy_constant(item) for _, item in found])
    return set(value) if type(value) is set else value


def children(value: Any, place: str) -> list[tuple[Any, Any]]:
    """What a module or container holds that may lead to tensors, after checking it.

    `place` names the value in errors.
    """
    if is_module(value):
        check_undeclared(value)
        schema = schema_of(value)
        setter: object = type(value).__setattr__
        if setter is not assign:  # Such as a frozen dataclass's, which checked nothing.
            check_module(value)
        for name in schema.constants:
            if type(held := getattr(value, name, None)) not in ATOMS:
                check_constant(f"{schema.name}.{name}", held)
        for field in schema.fields:
            if field.kind is Kind.LIST and not all(map(is_child, getattr(value, field.name))):
                check_field(value, field, getattr(value, field.name))
        return [(name, getattr(value, name)) for name in schema.holders]
    if (found := entries(value)) is not None:
        check_container(place, value)
        return found
    if not is_leaf(value):
        check_foreign(place, value)
    return []


def walk(root: Any) -> list[tuple[str, Any, bool]]:
    """Every `(path, value, persistent)` below `root` and `root` itself, parents first.

    A tied object appears once for each of its paths.
    """
    found: list[tuple[str, Any, bool]] = []
    _walk(type(root).__name__, "", root, False, set(), found)
    return found


# The recursive helpers are not closures, whose reference cycles would keep old weights alive.
def _walk(
    name: str, path: str, value: Any, persistent: bool, ancestors: set[int], found: list[Any]
) -> None:
    found.append((path, value, persistent))
    if value is None or isinstance(value, Tensor):
        return
    if id(value) in ancestors:
        raise cycle_error(join(name, path), value)
    ancestors.add(id(value))
    fields = schema_of(value).by_name if is_module(value) else None
    for key, item in children(value, join(name, path)):
        stays = fields[key].options.persistent if fields else persistent
        _walk(name, join(path, key), item, stays, ancestors, found)
    ancestors.remove(id(value))


def leaves(root: Any) -> list[tuple[str, Leaf]]:
    """Every Param, state and bare tensor by path. A tie appears at each of its paths."""
    return [(path, value) for path, value, _ in walk(root) if is_leaf(value)]


def stored(root: Any) -> dict[str, Leaf]:
    """The leaves that records hold: Params, states and persistent tensors, ties at each path."""
    found: dict[str, Leaf] = {}
    for path, value, persistent in walk(root):
        if isinstance(value, Param | RunningState) or (persistent and isinstance(value, Tensor)):
            if path in found:
                raise FieldError(
                    f"{type(root).__name__} has two tensors with the path {path!r}, because a "
                    "dict key holds a dot or prints like another key. Rename the key."
                )
            found[path] = value
    return found


def unique(named: Iterable[tuple[str, M]]) -> list[tuple[str, M]]:
    """Each object once, under the first of its paths."""
    first: dict[int, tuple[str, M]] = {}
    for path, value in named:
        first.setdefault(id(value), (path, value))
    return list(first.values())


def matches(path: str, glob: str) -> bool:
    """Whether `glob` matches `path` or one of its ancestors."""
    return fnmatchcase(path, glob) or fnmatchcase(path, f"{glob}.*")


def select(named: list[tuple[str, M]], glob: str, place: str) -> list[M]:
    """The values whose paths `glob` matches. No match is an error, since it is mostly a typo."""
    if not isinstance(glob, str):
        raise ArgumentError(f"{place} takes a glob such as 'blocks.*', got {glob!r}.")
    if chosen := [value for path, value in named if matches(path, glob)]:
        return chosen
    raise ArgumentError(f"{place}: no path matches {glob!r}. {suggest(glob, dict(named))}")


def suggest(wanted: str, paths: Iterable[str]) -> str:
    """A sentence that offers the paths closest to `wanted`."""
    import difflib

    known = [path for path in paths if path]
    close = difflib.get_close_matches(wanted, known, n=3, cutoff=0.4) or known[:3]
    return f"The module has paths such as {', '.join(close)}." if close else "The module is empty."


def rebuild(
    root: M,
    change: Callable[[str, Any], Any],
    *,
    inference: bool | None = None,
    builder: Builder | None = None,
) -> M:
    """A copy of `root` with `change(path, leaf)` in place of each leaf.

    A tied leaf is changed once, at its first path. `inference` sets the mode of every module.
    """
    rebuilder = _Rebuilder(type(root).__name__, change, inference, builder or Builder())
    result: M = rebuilder.descend("", root)
    return result


@dataclass
class _Rebuilder:
    name: str
    change: Callable[[str, Any], Any]
    inference: bool | None
    builder: Builder
    ancestors: set[int] = dataclasses.field(default_factory=set)

    def descend(self, path: str, value: Any) -> Any:
        key, made = id(value), self.builder._made
        if key in made:
            return made[key]
        if is_leaf(value):
            return made.setdefault(key, self.change(path, value))
        place = join(self.name, path)
        if key in self.ancestors:
            raise cycle_error(place, value)
        self.ancestors.add(key)
        inner = {k: self.descend(join(path, k), item) for k, item in children(value, place)}
        self.ancestors.remove(key)
        if not is_module(value):
            return value if entries(value) is None else like(value, inner.values())
        fields = {
            k: inner[k] if k in inner else copy_constant(getattr(value, k))
            for k in schema_of(value).by_name
        }
        new = self.builder.build(value, **fields)
        if self.inference:
            vars(new)["__inference__"] = True
        elif self.inference is not None:
            vars(new).pop("__inference__", None)
        return new
