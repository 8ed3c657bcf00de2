"""Listing what a module holds by dotted path, choosing paths by glob, and replacing leaves."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from typing import Any, TypeAlias, TypeVar

from burngen.core.builders import Rebuild
from burngen.core.guard import guard
from burngen.core.nested import contents, descend
from burngen.core.param import Param
from burngen.core.schema import is_module
from burngen.core.state import RunningState
from burngen.core.validation import explain
from burngen.errors import ArgumentError, FieldError
from burngen.tensor import Tensor

M = TypeVar("M")
Leaf: TypeAlias = Tensor | RunningState[Any]
"""A Param, a running state or a bare tensor."""
Globs: TypeAlias = str | Iterable[str]
_LEAVES = (Tensor, RunningState)


def is_leaf(value: object) -> bool:
    return isinstance(value, _LEAVES)


def tensor_of(leaf: Leaf) -> Tensor:
    """The value of a leaf. That of a running state includes the updates that it holds."""
    if isinstance(leaf, RunningState):
        return leaf._peek()
    return leaf.val() if isinstance(leaf, Param) else leaf


def holders(module: Any) -> dict[str, Any]:
    """The fields of `module` that can hold tensors, by name.

    It runs for each module in each `bg.jit` call, so it avoids calls.
    """
    own, schema, found = module.__dict__, module.__burngen__, {}
    if len(own) != schema.sound_size:
        guard(module)
    for name in schema.holders:
        found[name] = own[name] if name in own else getattr(module, name)
    return found


def walk(root: Any) -> list[tuple[str, Any, bool]]:
    """Every `(path, value, persistent)` in `root`, parents first, starting with `root` itself.

    A tied object appears once for each of its paths.
    """
    found = [("", root, False)]
    if not is_leaf(root):
        try:
            _below(type(root).__name__, "", root, False, found)
        except (AttributeError, RecursionError) as error:
            explain(root, error)
            raise
    return found


def _below(root: str, prefix: str, value: Any, persistent: bool, found: list[Any]) -> None:
    """Append what `value` holds to `found`.

    This is not nested in `walk`, because a recursive closure is a reference cycle, which would keep
    old weights in memory until the garbage collector runs.
    """
    schema = getattr(type(value), "__burngen__", None)
    inner: Iterable[tuple[Any, Any]]
    if schema is not None:
        inner, kept, persistent = holders(value).items(), schema.persistent, False
    else:
        inner, kept = contents(f"{root}.{prefix}"[:-1], value) or (), ()
    for key, item in inner:
        path, stays = f"{prefix}{key}", persistent or key in kept
        found.append((path, item, stays))
        if type(item) is not Param and item is not None and not isinstance(item, _LEAVES):
            _below(root, path + ".", item, stays, found)


def leaves(root: Any) -> list[tuple[str, Leaf]]:
    """Every Param, state and bare tensor by path. A tie appears at each of its paths."""
    return [(path, value) for path, value, _ in walk(root) if isinstance(value, _LEAVES)]


def named_params(root: Any) -> list[tuple[str, Param]]:
    """Each Param under the first of its paths."""
    return unique([(path, value) for path, value, _ in walk(root) if type(value) is Param])


def named_modules(model: Any) -> list[tuple[str, Any]]:
    """Each module in `model` with its dotted path, parents first. The root's path is "".

    A tied module appears once, at its first path.
    """
    check_is_module(model, "bg.named_modules")
    return unique([(path, value) for path, value, _ in walk(model) if is_module(value)])


def check_is_module(value: object, place: str) -> None:
    if not is_module(value):
        raise ArgumentError(f"{place}: expected a module, got {type(value).__name__}.")


def stored(root: Any) -> dict[str, Leaf]:
    """The leaves that records hold: Params, states and persistent tensors, ties at each path."""
    found: dict[str, Leaf] = {}
    for path, value, persistent in walk(root):
        if type(value) in (Param, RunningState) or (persistent and isinstance(value, Tensor)):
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
    for pair in named:
        first.setdefault(id(pair[1]), pair)
    return list(first.values())


def globs_of(glob: Globs, place: str) -> list[str]:
    """One glob or several, as a list. `place` names the caller in errors."""
    globs = list(glob) if isinstance(glob, Iterable) and not isinstance(glob, str) else [glob]
    if not all(isinstance(one, str) for one in globs):
        raise ArgumentError(
            f"{place} takes globs such as 'blocks.*', got {glob!r}. It takes a glob or a list."
        )
    return globs


def matches(path: str, glob: Globs) -> bool:
    """Whether a glob matches `path` or one of its ancestors."""
    if isinstance(glob, str):
        return bool(_pattern(glob)(path))
    return any(_pattern(one)(path) for one in glob)


@functools.lru_cache(maxsize=1024)
def _pattern(glob: str) -> Callable[[str], object]:
    return re.compile(f"{translate(glob)}|{translate(f'{glob}.*')}").match


def select(named: list[tuple[str, M]], glob: Globs, place: str) -> list[M]:
    """The values whose paths match. A glob that matches nothing raises, as a likely typo."""
    chosen: set[str] = set()
    paths = [path for path, _ in named]
    for one in globs_of(glob, place):
        if not (found := paths if one == "*" else list(filter(_pattern(one), paths))):
            raise ArgumentError(f"{place}: no path matches {one!r}. {suggest(one, dict(named))}")
        chosen.update(found)
    return [value for path, value in named if path in chosen]


def suggest(wanted: str, paths: Iterable[str]) -> str:
    """A sentence that offers the paths closest to `wanted`."""
    import difflib

    known = [path for path in paths if path]
    close = difflib.get_close_matches(wanted, known, n=3, cutoff=0.4) or known[:3]
    return f"The module has paths such as {', '.join(close)}." if close else "The module is empty."


def rebuild(root: M, change: Callable[[Any], Any] | Rebuild) -> M:
    """A copy of `root` with `change(leaf)` in place of each leaf. A tied leaf is changed once."""
    walk = change if isinstance(change, Rebuild) else Rebuild(change)
    try:
        new: M = descend(type(root).__name__, root, walk.replaced, walk.replaced)
    except (AttributeError, RecursionError) as error:
        explain(root, error)
        raise
    return new
