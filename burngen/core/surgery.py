"""Deriving one module from another: modes, freezing, moves, and replacing parts."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from burngen.backend import Device, is_tracer, trace_level
from burngen.core import scope, tree
from burngen.core.held import FLOAT, alias, category, moved, twin
from burngen.core.ids import ParamId
from burngen.core.must_use import warn_if_unused
from burngen.core.param import FROZEN, INFERENCE, Param
from burngen.core.schema import is_module, schema_of
from burngen.core.state import RunningState
from burngen.core.validation import entries
from burngen.core.visitors import Builder, ModuleVisitorMut
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor import Tensor, no_grad

M = TypeVar("M")


def copied(path: str, leaf: Any) -> Any:
    """A leaf for a new module: another object with the same id, value and place in the graph."""
    if isinstance(leaf, Param):
        return leaf.map(lambda tensor: tensor)
    return leaf._with() if isinstance(leaf, RunningState) else alias(leaf)


def _flagged(param: Param, flag: int, on: bool) -> Param:
    off = param._off | flag if on else param._off & ~flag
    if off == param._off:
        same: Param = copied("", param)
        return same
    return param._with(_cut(param) if on else param.val(), off)


def _cut(leaf: Any) -> Tensor:
    """The value of a leaf, which `jax.grad` is to pass no gradient through, as the tape won't."""
    tensor, trace = tree.tensor_of(leaf), scope.current()
    # Directly under bg.jit nothing differentiates, and an untouched array need not be copied out.
    if trace_level() is None or (trace is not None and trace.level == trace_level()):
        return tensor
    return tensor.detach() if type(tensor) is Tensor and is_tracer(tensor._array) else tensor


def in_mode(module: M, *, inference: bool) -> M:
    def change(path: str, leaf: Any) -> Any:
        return (
            _flagged(leaf, INFERENCE, inference) if isinstance(leaf, Param) else copied(path, leaf)
        )

    return tree.rebuild(module, change, inference=inference)


def without_grad(module: M) -> M:
    def change(path: str, leaf: Any) -> Any:
        return _flagged(leaf, FROZEN, True) if isinstance(leaf, Param) else copied(path, leaf)

    return tree.rebuild(module, change)


def with_frozen(module: M, glob: str, *, frozen: bool) -> M:
    named = [(p, x) for p, x in tree.leaves(module) if isinstance(x, Param | RunningState)]
    place = f"{type(module).__name__}.{'freeze' if frozen else 'unfreeze'}"
    chosen = {id(leaf) for leaf in tree.select(named, glob, place)}

    def change(path: str, leaf: Any) -> Any:
        if id(leaf) not in chosen:
            return copied(path, leaf)
        if isinstance(leaf, Param):
            return _flagged(leaf, FROZEN, frozen)
        state = leaf._with()
        state._frozen = frozen
        return state

    return tree.rebuild(module, change)


def with_value(leaf: Any, tensor: Tensor) -> Any:
    """A leaf like `leaf` that holds `tensor`, outside any graph."""
    return leaf._with(tensor) if isinstance(leaf, Param | RunningState) else twin(tensor)


def detached(module: M) -> M:
    return tree.rebuild(module, lambda _, leaf: with_value(leaf, _cut(leaf)))


def on_device(module: M, device: Device) -> M:
    def change(path: str, leaf: Any) -> Any:
        if isinstance(leaf, Param):
            return leaf._moved(device)
        if isinstance(leaf, RunningState):
            return leaf._with(moved(leaf._peek(), device))
        return alias(leaf.to_device(device))

    return tree.rebuild(module, change)


def forked(module: M, device: Device) -> M:
    def change(path: str, leaf: Any) -> Any:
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
    for _, leaf in tree.unique(tree.leaves(module)):
        if isinstance(leaf, Param | RunningState):
            old = tree.tensor_of(leaf)
            tensor = alias(old)
            visitor.visit_mut(leaf.id, tensor)
            if not same_storage(tensor, old):
                changes.append((leaf, tensor))
    for leaf, tensor in changes:
        leaf._assign(tensor)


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
    builder = Builder()
    result = tree.rebuild(model, copied, builder=builder)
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
        value = tree.like(holder, [value if k == key else x for k, x in entries(holder) or ()])


def _outside_path(model: object, path: str, value: Any, builder: Builder) -> Any:
    """A copy of `value` that shares the result's objects, except those that will contain it."""
    own = Builder()
    containing = {id(holder) for holder, _ in _trail(model, path)}
    own._made = {key: new for key, new in builder._made.items() if key not in containing}
    return tree.rebuild(value, copied, builder=own)


def _trail(root: Any, path: str) -> list[tuple[Any, Any]]:
    """Each module or container along `path`, with the key that leads on."""
    trail, value, rest = [], root, f"{path}."
    while rest:
        if is_module(value):
            inner = [(name, getattr(value, name)) for name in schema_of(value).by_name]
        else:
            inner = entries(value) or []
        step = next(((key, item) for key, item in inner if rest.startswith(f"{key}.")), None)
        if step is None:
            hint = tree.suggest(str(path), (known for known, _, _ in tree.walk(root)))
            raise ArgumentError(f"bg.replace: {type(root).__name__} has no path {path!r}. {hint}")
        trail.append((value, step[0]))
        value, rest = step[1], rest.removeprefix(f"{step[0]}.")
    return trail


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
    partners = {id(leaf): right[path] for path, leaf in reversed(left.items())}

    def change(path: str, leaf: Any) -> Any:
        tensor = tree.tensor_of(leaf)
        if id(leaf) not in partners or category(tensor) != FLOAT:
            return with_value(leaf, tensor)
        result = fn(tensor, tree.tensor_of(partners[id(leaf)]))
        if not isinstance(result, Tensor):
            raise ArgumentError(
                f"bg.zip_map: fn returned {type(result).__name__} for {path}. Return a Tensor."
            )
        return with_value(leaf, result)

    with no_grad():
        return tree.rebuild(a, change)
