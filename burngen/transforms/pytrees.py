"""Modules and tensors as JAX pytrees, and `split` and `merge`.

A module is one node with all its arrays as leaves. A node for each sub-module could not see a tie
between two of them, and JAX would silently make two parameters of it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from burngen.backend import Array, on_jax_import, tracing
from burngen.backend.context import context
from burngen.backend.registry import is_jax_array
from burngen.core import Param, ParamId, RunningState, tree
from burngen.core.classes import watch_classes
from burngen.core.lazy import LazyTensor
from burngen.core.schema import is_module
from burngen.errors import ArgumentError, GradientError
from burngen.optim import GradientsParams
from burngen.tensor import QuantizedTensor, Tensor
from burngen.tensor.convert import read_only
from burngen.tensor.dtypes import is_float
from burngen.tensor.second_order import holds_a_gradient
from burngen.tensor.tape import FROM_GRADIENT, Node, barrier, is_mark
from burngen.transforms import treedef_guard
from burngen.transforms.flat import Assembler, Flattener, flattened
from burngen.transforms.route import Routes
from burngen.transforms.skeleton import Skeleton, array_paths
from burngen.transforms.treedef_guard import GRADIENT, PLAIN, TRACKED, Handle

M = TypeVar("M")

_ROUTES: Routes = {}
"""JAX takes the same modules apart on every call of a transformed function."""
_CUT = (
    "backward() reached a tensor that came through a JAX transform (jit, vmap, scan or tree.map), "
    "which the tape cannot see into. Differentiate such code with jax.grad and bg.split, or "
    "detach() the tensor if no gradient is wanted through it."
)


@dataclass(frozen=True, eq=False)
class Structure:
    """All of a value but its arrays. Only the architecture takes part in comparisons."""

    skeleton: Skeleton
    ids: tuple[ParamId, ...]
    opaque: tuple[Any, ...]
    standings: tuple[int, ...]
    """How each bare tensor stood to the tape."""
    is_blind: bool
    """Whether it was made under `no_grad`, which hides what would have been tracked."""
    handle: Handle

    def __eq__(self, other: object) -> bool:
        """Also tells the present call how two equal structures differ: see `treedef_guard`."""
        if not isinstance(other, Structure) or self.skeleton != other.skeleton:
            return False
        call = treedef_guard.present()
        for one, two in ((self, other), (other, self)):
            first, second = one.handle.origin, two.handle.origin
            if second.call is call and first.call is not call:
                call.follow(first.call, one.ids, two.ids)
            # A cache's key hides nothing, since its tracked tensors gave tracked results.
            if not call.looks_up(first, second):
                pairs = zip(one.standings, two.standings, strict=True)
                call.hidden = max((call.hidden, *(mine for mine, its in pairs if mine > its)))
        return True

    def __hash__(self) -> int:
        return hash(self.skeleton)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in ("skeleton", "ids", "opaque", "is_blind")}
        return state | {"tracked": tuple([each == TRACKED for each in self.standings])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        standings = tuple([TRACKED if each else PLAIN for each in state.pop("tracked")])
        vars(self).update(state, standings=standings, handle=Handle())

    def __repr__(self) -> str:
        return f"<{len(array_paths(self.skeleton))} arrays, layout {hash(self) % 16**6:06x}>"


def flatten(value: Any) -> tuple[list[Array], Structure]:
    flat = flattened(value, everything=False, routes=_ROUTES)
    return flat.arrays, _structure(flat, by_jax=True)


def _structure(flat: Flattener, *, by_jax: bool) -> Structure:
    ids, standings = tuple(flat.ids), tuple([_standing(node) for node in flat.graphs])
    handle = treedef_guard.taking(ids, standings) if by_jax else Handle()
    return Structure(flat.skeletons[0], ids, (*flat.opaque,), standings, context.paused > 0, handle)


def _standing(node: Node | None) -> int:
    return PLAIN if node is None else GRADIENT if is_mark(node) else TRACKED


def _node(standing: int) -> Node | None:
    return None if standing == PLAIN else FROM_GRADIENT if standing == GRADIENT else barrier(_CUT)


def unflatten(structure: Structure, arrays: Any) -> Any:
    if not all(map(_is_array, arrays[:1])):  # JAX also builds values around placeholders.
        return _assemble(structure, structure.ids, arrays)
    ids, least = treedef_guard.building(structure.handle.origin, structure.ids)
    value = _assemble(structure, ids, arrays)
    if context.paused:
        return value
    is_derivative = treedef_guard.is_derivative()
    least = TRACKED if structure.is_blind else max(least, GRADIENT if is_derivative else PLAIN)
    if is_derivative or (least != PLAIN and structure.standings):
        for _, leaf in tree.leaves(value):
            if type(leaf) is Tensor and _is_array(leaf._array) and is_float(leaf.dtype):
                leaf._node = _node(max(least, _standing(leaf._node)))
            elif is_derivative and type(leaf) is Param and leaf.is_require_grad:
                leaf._tensor._node = FROM_GRADIENT
    return value


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) or is_jax_array(value)


def _assemble(structure: Structure, ids: tuple[ParamId, ...], arrays: Any) -> Any:
    graphs = map(_node, structure.standings)
    return Assembler(arrays, ids, structure.opaque, graphs, everything=False).build(
        structure.skeleton
    )


def _flatten_grads(grads: GradientsParams) -> tuple[list[Tensor], tuple[ParamId, ...]]:
    # Unlike a module's, these ids are compared: they are all that tells whose gradients these are.
    return list(grads._live.values()), tuple(grads._live)


def _unflatten_grads(ids: tuple[ParamId, ...], tensors: Any) -> GradientsParams:
    return GradientsParams._of(dict(zip(ids, tensors, strict=True)))


@dataclass(frozen=True, eq=False)
class Rest(Generic[M]):
    """What `split` leaves of a module: its structure and the arrays that do not train. A pytree."""

    arrays: dict[str, Array]
    structure: Structure
    paths: tuple[str, ...]


_RestData: TypeAlias = tuple[Structure, tuple[str, ...]]


def _unflatten_rest(data: _RestData, children: Any) -> Rest[Any]:
    (structure, paths), [arrays] = data, children
    ids, _ = treedef_guard.building(structure.handle.origin, structure.ids)
    return Rest(arrays, replace(structure, ids=ids, handle=Handle()), paths)


def split(model: M) -> tuple[dict[str, Array], Rest[M]]:
    """The trainable arrays by dotted path, and all the rest, for `jax.grad` and optax.

    A tied parameter appears once, at its first path. `merge` is the inverse.
    """
    if not is_module(model):
        raise ArgumentError(f"bg.split: expected a module, got {type(model).__name__}.")
    tree.stored(model)  # Raises if a list holds a wrong item, or if two paths collide.
    flat = flattened(model, everything=False, routes=_ROUTES)
    structure = _structure(flat, by_jax=False)
    paths = array_paths(structure.skeleton)
    trains = {at for at, param in flat.params.items() if param.is_require_grad}
    parts: tuple[dict[str, Array], dict[str, Array]] = {}, {}
    for position, (path, array) in enumerate(zip(paths, flat.arrays, strict=True)):
        parts[position not in trains][path] = read_only(array)
    return parts[0], Rest(parts[1], structure, paths)


def merge(trainable: Mapping[str, Array], rest: Rest[M], *, mutable: bool = False) -> M:
    """The module that `split` took apart, with these trainable arrays.

    Under a JAX transform, a change to a module's state would be lost, and raises. `mutable=True`
    allows it, for BatchNorm under `jax.grad`: then return `split(model)[1]` as the next `rest`.
    """
    if not isinstance(rest, Rest) or not isinstance(trainable, Mapping):
        raise ArgumentError("bg.merge takes (trainable, rest), in the order that bg.split gives.")
    wanted = [path for path in rest.paths if path not in rest.arrays]
    problems = [f"{path}: missing" for path in wanted if path not in trainable]
    problems += [f"{path}: not a trainable path" for path in trainable.keys() - set(wanted)]
    if problems:
        raise ArgumentError("\n  ".join(["bg.merge: the arrays do not fit the rest.", *problems]))
    arrays = {**rest.arrays, **{path: _own(array) for path, array in trainable.items()}}
    model: M = _assemble(rest.structure, rest.structure.ids, [arrays[path] for path in rest.paths])
    if mutable:
        tracing.allow_changes(flattened(model, everything=False).objects)
    return model


def _own(array: Any) -> Array:
    """An array that later writes to the caller's do not reach."""
    if isinstance(array, Tensor):
        if holds_a_gradient(array._node):
            raise GradientError(
                "bg.merge takes values alone, so no gradient would flow back through this update. "
                "To learn through it, use model.map. Otherwise, detach() the tensor."
            )
        return array._array
    return array.copy() if type(array) is np.ndarray and array.flags.writeable else array


def _register(jax: Any) -> None:
    keys = jax.tree_util

    def with_keys(value: Any) -> tuple[list[tuple[Any, Array]], Structure]:
        arrays, structure = flatten(value)
        names = [keys.GetAttrKey(path or "array") for path in array_paths(structure.skeleton)]
        return list(zip(names, arrays, strict=True)), structure

    def flatten_rest(rest: Rest[M]) -> tuple[list[tuple[Any, Any]], _RestData]:
        handle = treedef_guard.taking(rest.structure.ids, rest.structure.standings)
        data = replace(rest.structure, handle=handle), rest.paths
        return [(keys.GetAttrKey("arrays"), rest.arrays)], data

    def register(cls: type) -> None:
        keys.register_pytree_with_keys(cls, with_keys, unflatten, flatten)

    for cls in (Tensor, LazyTensor, QuantizedTensor, Param, RunningState):
        register(cls)
    keys.register_pytree_node(GradientsParams, _flatten_grads, _unflatten_grads)
    keys.register_pytree_with_keys(Rest, flatten_rest, _unflatten_rest)
    watch_classes(register)


on_jax_import(_register)
