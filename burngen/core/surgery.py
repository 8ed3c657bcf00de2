"""Deriving one module from another: modes, freezing, moves, and replacing parts."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Container
from typing import Any, TypeVar

from burngen.backend import Device, is_tracer, trace_level
from burngen.backend.context import context
from burngen.containers import entries, like
from burngen.core import nested, tree
from burngen.core.builders import Rebuild, identity
from burngen.core.foreign import is_holder
from burngen.core.ids import ParamId
from burngen.core.must_use import warn_if_unused
from burngen.core.param import FROZEN, INFERENCE, Param
from burngen.core.schema import is_module, schema_of, value_of
from burngen.core.state import RunningState
from burngen.core.tensors import FLOAT, category, moved, tracked_twin, twin
from burngen.core.trail import Trail
from burngen.core.visitors import ModuleVisitorMut
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor import Tensor, no_grad

M = TypeVar("M")


def copied(leaf: Any) -> Any:
    """A leaf for a new module: another object with the same id, value and place in the graph."""
    if type(leaf) is Param:
        return leaf._copied()
    return leaf._with() if isinstance(leaf, RunningState) else tracked_twin(leaf)


def _cut(leaf: Any) -> Tensor:
    """A leaf's value, cut off from `jax.grad` as a new leaf is from the tape."""
    tensor = tree.tensor_of(leaf)
    if type(tensor) is not Tensor or not is_tracer(tensor._array):
        return tensor
    # Directly under bg.jit nothing differentiates, and an untouched array need not be copied out.
    is_direct = context.trace is not None and context.trace.level == trace_level()
    return tensor if is_direct else tensor.detach()


def _flagging(flag: int, on: bool) -> Callable[[Any], Any]:
    """The change that sets or clears one of a Param's reasons to take no gradient."""
    value = _cut if on else tree.tensor_of
    is_eager = context.trace is None and trace_level() is None

    def change(leaf: Any) -> Any:
        if type(leaf) is not Param:
            return copied(leaf)
        off = leaf._off | flag if on else leaf._off & ~flag
        if off == leaf._off:
            return leaf._copied()
        return leaf._like(leaf._tensor if is_eager else value(leaf), off)

    return change


def in_mode(module: M, *, inference: bool) -> M:
    return tree.rebuild(module, Rebuild(_flagging(INFERENCE, inference), inference))


def without_grad(module: M) -> M:
    return tree.rebuild(module, _flagging(FROZEN, True))


def with_frozen(module: M, glob: tree.Globs, *, frozen: bool) -> M:
    flagged = _flagging(FROZEN, frozen)

    def change(leaf: Any) -> Any:
        new = flagged(leaf)
        if type(new) is RunningState:
            new._frozen = frozen
        return new

    if glob == "*":  # This needs no paths, but for the error if there is nothing to choose.
        result = tree.rebuild(module, builder := Rebuild(change))
        if any(type(new) is Param for new in builder.made.values()):
            return result
    named = [(p, x) for p, x, _ in tree.walk(module) if type(x) in (Param, RunningState)]
    place = f"{type(module).__name__}.{'freeze' if frozen else 'unfreeze'}"
    chosen = set(map(id, tree.select(named, glob, place)))
    return tree.rebuild(module, lambda leaf: change(leaf) if id(leaf) in chosen else copied(leaf))


def with_value(leaf: Any, tensor: Tensor) -> Any:
    """A leaf like `leaf` that holds `tensor`, outside any graph."""
    return leaf._with(tensor) if isinstance(leaf, Param | RunningState) else twin(tensor)


def detached(module: M) -> M:
    return tree.rebuild(module, lambda leaf: with_value(leaf, _cut(leaf)))


def on_device(module: M, device: Device) -> M:
    def change(leaf: Any) -> Any:
        if type(leaf) is Param:
            return leaf._moved(device)
        if isinstance(leaf, RunningState):
            return leaf._with(moved(leaf._peek(), device))
        return tracked_twin(leaf.to_device(device))

    return tree.rebuild(module, change)


def forked(module: M, device: Device) -> M:
    def change(leaf: Any) -> Any:
        if isinstance(leaf, RunningState):
            return leaf._forked(device)
        return with_value(leaf, moved(_cut(leaf), device))

    return tree.rebuild(module, change)


def cloned(module: M, *, new_ids: bool) -> M:
    named = tree.leaves(module)
    copies = {id(leaf): copy.deepcopy(leaf) for _, leaf in tree.unique(named)}
    for leaf in copies.values():
        if new_ids and isinstance(leaf, Param | RunningState):
            leaf.id = ParamId()
    return copy.deepcopy(module, copies)


def visit_in_place(module: object, visitor: ModuleVisitorMut) -> None:
    """Run a mutating visitor. If it raises, nothing has changed."""
    if isinstance(visitor, type) or not hasattr(visitor, "visit_mut"):
        raise ArgumentError(
            f"visit_mut() takes an instance of a bg.ModuleVisitorMut subclass, got {visitor!r}."
        )
    changes = []

    def show(leaf: Any) -> None:
        old = tree.tensor_of(leaf)
        tensor = tracked_twin(old)
        calls = context.require_grad_calls
        visitor.visit_mut(leaf.id, tensor)
        if context.require_grad_calls != calls and tensor.is_require_grad != old.is_require_grad:
            raise ArgumentError(
                f"{type(visitor).__name__}.visit_mut calls set_require_grad, but visit_mut changes "
                "values only. Call it in a mapper, or use model.freeze(glob)."
            )
        if not same_storage(tensor, old):
            changes.append((leaf, tensor))

    leaves = {id(x): x for _, x in tree.leaves(module) if isinstance(x, Param | RunningState)}
    if Trail.is_wanted(visitor):
        _show_with_paths(Trail(visitor, "visit_mut"), show, leaves, module)
    for leaf in leaves.values():
        show(leaf)
    for leaf, tensor in changes:
        leaf._assign(tensor)


def _show_with_paths(
    trail: Trail, show: Callable[[Any], None], waiting: dict[int, Any], child: Any
) -> None:
    """Show each leaf below `child` at its first path, and take it out of `waiting`."""
    if is_module(child):
        below = functools.partial(_show_with_paths, trail, show, waiting)
        nested.along(trail, child, schema_of(child).holders, below, id)
    elif waiting.pop(id(child), None) is not None:
        show(child)


def same_storage(a: Tensor, b: Tensor) -> bool:
    if a._quantized is not None and b._quantized is not None:
        return a._quantized.values is b._quantized.values
    return a._array is b._array


def replace(model: M, path: str, value: Any) -> M:
    """A copy of `model` that has `value` at the dotted `path`.

    The path may end at a sub-module, a parameter, a container's item or a constant. Whatever
    `value` shares with `model` stays shared in the result, so this also wraps a layer or ties two
    parameters.
    """
    result = tree.rebuild(model, builder := Rebuild(copied))
    containing = {identity(holder) for holder, _ in _trail(model, path)}
    assign(result, path, _tied_to_copies(value, builder, copied, containing))
    warn_if_unused("replace", keep="model = bg.")
    return result


def assign(model: object, path: str, value: Any) -> None:
    """Put `value` at `path` in place. The containers on the way are replaced, not changed."""
    for holder, key in reversed(_trail(model, path)):
        if is_module(holder):
            setattr(holder, key, value)
            break
        value = like(holder, [value if k == key else x for k, x in entries(holder) or ()])


def _tied_to_copies(
    value: M, builder: Rebuild, change: Callable[[Any], Any], apart: Container[object]
) -> M:
    """`value`, with the copy that `builder` made in place of each part of the old model.

    Such a part is meant as a tie, and beside its own copy it would be a second parameter. Other
    leaves go through `change`. The modules whose `identity` is in `apart` get copies of their own.
    """
    if not any(identity(x) in builder.made for _, x, _ in tree.walk(value) if is_holder(x)):
        return value
    own = Rebuild(change)
    own.made = {key: new for key, new in builder.made.items() if key not in apart}
    return tree.rebuild(value, own)


def _trail(root: Any, path: str) -> list[tuple[Any, Any]]:
    """Each module or container along `path`, with the key that leads on."""
    trail, value, rest = [], root, f"{path}."
    while rest:
        if is_module(value):
            inner = [(name, value_of(value, name)) for name in schema_of(value).by_name]
        else:
            inner = entries(value) or []
        steps = [(key, item) for key, item in inner if rest.startswith(f"{key}.")]
        step = max(steps, key=lambda step: len(str(step[0])), default=None)  # A key may hold a dot.
        if step is None:
            hint = tree.suggest(str(path), (known for known, _, _ in tree.walk(root)))
            raise ArgumentError(f"bg.replace: {type(root).__name__} has no path {path!r}. {hint}")
        trail.append((value, step[0]))
        value, rest = step[1], rest.removeprefix(f"{step[0]}.")
    return trail


class _MapModules(Rebuild):
    def __init__(self, model: object, fn: Callable[[str, Any], Any]) -> None:
        super().__init__(copied)
        self._fn = fn
        self.paths = {identity(one): path for path, one in tree.named_modules(model)}

    def _module(self, old: Any) -> Any:
        path = self.paths[identity(old)]
        if not is_module(new := self._fn(path, super()._module(old))):
            raise ArgumentError(
                f"bg.map_modules: fn returned {type(new).__name__} for {path or 'the root'}. "
                "Return a module: the argument itself leaves it unchanged."
            )
        return new


def map_modules(model: M, fn: Callable[[str, Any], Any]) -> M:
    """A new model with `fn(path, module)` in place of each module, children first.

    `fn` gets a copy that already holds its new children, and may change it. The root comes last,
    with the path "". A tied module is given once, at its first path, and stays tied. What `fn`
    takes from `model` itself shares its parameters with that part of the result.
    """
    tree.check_is_module(model, "bg.map_modules")
    if not callable(fn):
        raise ArgumentError(f"bg.map_modules: expected a function (path, module), got {fn!r}.")
    result = tree.rebuild(model, builder := _MapModules(model, fn))
    warn_if_unused("map_modules", keep="model = bg.")
    return _tied_to_copies(result, builder, lambda leaf: leaf, builder.paths)


def zip_map(fn: Callable[[Tensor, Tensor], Tensor], a: M, b: M) -> M:
    """A copy of `a` that holds `fn(x, y)` for each float tensor `x` of `a` and `y` of `b`.

    Tensors are paired by path. Running statistics and persistent tensors are included; integers,
    bools, ids, constants and modes are those of `a`.
    """
    left, right = tree.stored(a), tree.stored(b)
    problems = [f"{path}: only in the first" for path in left if path not in right]
    problems += [f"{path}: only in the second" for path in right if path not in left]
    problems += [
        f"{path}: shapes {leaf.shape} and {right[path].shape}"
        for path, leaf in left.items()
        if path in right and leaf.shape != right[path].shape
    ]
    if problems:
        raise ShapeError(
            "\n  ".join(["bg.zip_map needs two modules of one architecture.", *problems])
        )
    paths = {id(leaf): path for path, leaf in reversed(left.items())}

    def change(leaf: Any) -> Any:
        tensor = tree.tensor_of(leaf)
        if (path := paths.get(id(leaf))) is None or category(tensor) != FLOAT:
            return with_value(leaf, tensor)
        result = fn(tensor, tree.tensor_of(right[path]))
        if not isinstance(result, Tensor):
            raise ArgumentError(
                f"bg.zip_map: fn returned {type(result).__name__} for {path}. Return a Tensor."
            )
        return with_value(leaf, result)

    return no_grad()(tree.rebuild)(a, change)
