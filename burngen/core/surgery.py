"""Deriving one module from another: modes, freezing, moves, and replacing parts."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from burngen.backend import Device, is_tracer, trace_level
from burngen.backend.context import context
from burngen.containers import entries, like
from burngen.core import nested, tree
from burngen.core.builders import Rebuild, identity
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


def _cutter() -> Callable[[Any], Tensor]:
    """What gives a leaf's value, cut off from `jax.grad` as a new leaf is from the tape."""
    trace, level = context.trace, trace_level()
    # Directly under bg.jit nothing differentiates, and an untouched array need not be copied out.
    if level is None or (trace is not None and trace.level == level):
        return tree.tensor_of
    return _without_jax_grad


def _without_jax_grad(leaf: Any) -> Tensor:
    tensor = tree.tensor_of(leaf)
    return tensor.detach() if type(tensor) is Tensor and is_tracer(tensor._array) else tensor


def _flagging(flag: int, on: bool) -> Callable[[Any], Any]:
    """The change that sets or clears one of a Param's reasons to take no gradient."""
    value = _cutter() if on else tree.tensor_of
    is_eager = context.trace is None and value is tree.tensor_of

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
        if builder._params:
            return result
    named = [(p, x) for p, x, _ in tree.walk(module) if type(x) in (Param, RunningState)]
    place = f"{type(module).__name__}.{'freeze' if frozen else 'unfreeze'}"
    chosen = set(map(id, tree.select(named, glob, place)))
    return tree.rebuild(module, lambda leaf: change(leaf) if id(leaf) in chosen else copied(leaf))


def with_value(leaf: Any, tensor: Tensor) -> Any:
    """A leaf like `leaf` that holds `tensor`, outside any graph."""
    return leaf._with(tensor) if isinstance(leaf, Param | RunningState) else twin(tensor)


def detached(module: M) -> M:
    cut = _cutter()
    return tree.rebuild(module, lambda leaf: with_value(leaf, cut(leaf)))


def on_device(module: M, device: Device) -> M:
    def change(leaf: Any) -> Any:
        if type(leaf) is Param:
            return leaf._moved(device)
        if isinstance(leaf, RunningState):
            return leaf._with(moved(leaf._peek(), device))
        return tracked_twin(leaf.to_device(device))

    return tree.rebuild(module, change)


def forked(module: M, device: Device) -> M:
    cut = _cutter()

    def change(leaf: Any) -> Any:
        if isinstance(leaf, RunningState):
            return leaf._forked(device)
        return with_value(leaf, moved(cut(leaf), device))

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
    inside = {id(x) for _, x, _ in tree.walk(model) if is_module(x) or tree.is_leaf(x)}
    builder = Rebuild(copied)
    result = tree.rebuild(model, builder)
    if any(id(x) in inside for _, x, _ in tree.walk(value)):
        value = _outside_path(model, path, value, builder)
    assign(result, path, value)
    warn_if_unused("replace", keep="model = bg.")
    return result


def assign(model: object, path: str, value: Any) -> None:
    """Put `value` at `path` in place. The containers on the way are replaced, not changed."""
    for holder, key in reversed(_trail(model, path)):
        if is_module(holder):
            setattr(holder, key, value)
            break
        value = like(holder, [value if k == key else x for k, x in entries(holder) or ()])


def _outside_path(model: object, path: str, value: Any, builder: Rebuild) -> Any:
    """A copy of `value` that shares the result's objects, except those that will contain it."""
    own = Rebuild(copied)
    containing = {identity(holder) for holder, _ in _trail(model, path)}
    own._params = builder._params
    own._made = {key: new for key, new in builder._made.items() if key not in containing}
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
        self._paths = {identity(one): path for path, one in tree.named_modules(model)}

    def make(self, source: M, fields: dict[str, Any], /) -> M:
        if (key := identity(source)) not in self._made:
            path = self._paths[key]
            new = self._made[key] = self._fn(path, super().make(source, fields))
            if not is_module(new):
                raise ArgumentError(
                    f"bg.map_modules: fn returned {type(new).__name__} for {path or 'the root'}. "
                    "Return a module: the argument itself leaves it unchanged."
                )
        return self._made[key]  # type: ignore[no-any-return]

    def without_originals(self, result: M) -> M:
        """`result`, with the copy in place of each part that `fn` took from the old model.

        Such a part is meant as a tie, and beside its own copy it would be a second parameter.
        """
        own = Rebuild(lambda leaf: leaf)
        own._params = self._params
        taken = [x for _, x, _ in tree.walk(result)]
        if not any(map(self._is_original, taken)):
            return result
        own._made = {key: new for key, new in self._made.items() if key not in self._paths}
        return tree.rebuild(result, own)

    def _is_original(self, part: object) -> bool:
        return part in self._params if type(part) is Param else identity(part) in self._made


def map_modules(model: M, fn: Callable[[str, Any], Any]) -> M:
    """A new model with `fn(path, module)` in place of each module, children first.

    `fn` gets a copy that already holds its new children, and may change it. The root comes last,
    with the path "". A tied module is given once, at its first path, and stays tied. What `fn`
    takes from `model` itself shares its parameters with that part of the result.
    """
    tree.check_is_module(model, "bg.map_modules")
    if not callable(fn):
        raise ArgumentError(f"bg.map_modules: expected a function (path, module), got {fn!r}.")
    builder = _MapModules(model, fn)
    result = builder.without_originals(tree.rebuild(model, builder))
    warn_if_unused("map_modules", keep="model = bg.")
    return result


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
