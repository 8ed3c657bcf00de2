"""Modules and tensors as JAX pytrees, and `split` and `merge`.

A module is one node with all its arrays as leaves. A node for each sub-module could not see a tie
between two of them, and JAX would silently make two parameters of it.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from burngen.backend import Array, on_jax_import
from burngen.backend.registry import is_jax_array
from burngen.core import Param, ParamId, RunningState, scope, tree
from burngen.core.classes import watch_classes
from burngen.core.lazy import LazyTensor
from burngen.core.schema import is_module
from burngen.errors import ArgumentError
from burngen.optim import GradientsParams
from burngen.tensor import QuantizedTensor, Tensor
from burngen.tensor.convert import read_only
from burngen.tensor.dtypes import is_float
from burngen.tensor.tape import barrier, mode, next_id
from burngen.transforms import treedef_guard
from burngen.transforms.flat import Assembler, Flattener, Skeleton, array_paths

M = TypeVar("M")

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
    tracked: tuple[bool, ...]
    is_blind: bool
    """Whether it was made under `no_grad`, which hides what would have been tracked."""
    birth: int = field(default_factory=next_id)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Structure) or self.skeleton != other.skeleton:
            return False
        older, newer = (self, other) if self.birth < other.birth else (other, self)
        if any(map(operator.gt, newer.tracked, older.tracked)):
            treedef_guard.mark_call()
        return True

    def __hash__(self) -> int:
        return hash(self.skeleton)

    def __repr__(self) -> str:
        return f"<{len(array_paths(self.skeleton))} arrays, layout {hash(self) % 16**6:06x}>"


def flatten(value: Any) -> tuple[list[Array], Structure]:
    treedef_guard.before_input()
    flat = Flattener(everything=False)
    return flat.arrays, _structure(flat, flat.flatten(value))


def _structure(flat: Flattener, skeleton: Skeleton) -> Structure:
    tracked = tuple(node is not None for node in flat.graphs)
    return Structure(skeleton, tuple(flat.ids), tuple(flat.opaque), tracked, mode.paused > 0)


def unflatten(structure: Structure, arrays: Any) -> Any:
    value = _assemble(structure, arrays)
    if (
        (treedef_guard.is_marked_result() or structure.is_blind)
        and structure.tracked
        and not mode.paused
    ):
        for _, leaf in tree.leaves(value):
            if type(leaf) is Tensor and is_jax_array(leaf._array) and is_float(leaf.dtype):
                leaf._node = barrier(_CUT)
    return value


def _assemble(structure: Structure, arrays: Any) -> Any:
    graphs = [barrier(_CUT) if tracked else None for tracked in structure.tracked]
    assembler = Assembler(arrays, structure.ids, structure.opaque, graphs, everything=False)
    return assembler.build(structure.skeleton)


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


def split(model: M) -> tuple[dict[str, Array], Rest[M]]:
    """The trainable arrays by dotted path, and all the rest, for `jax.grad` and optax.

    A tied parameter appears once, at its first path. `merge` is the inverse.
    """
    if not is_module(model):
        raise ArgumentError(f"bg.split: expected a module, got {type(model).__name__}.")
    tree.stored(model)  # Raises if a list holds a wrong item, or if two paths collide.
    flat = Flattener(everything=False)
    structure = _structure(flat, flat.flatten(model))
    paths = tuple(".".join(keys) for keys in array_paths(structure.skeleton))
    trains = {at for at, param in flat.params().items() if param.is_require_grad}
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
    model: M = _assemble(rest.structure, [arrays[path] for path in rest.paths])
    if mutable:
        flat = Flattener(everything=False)
        flat.flatten(model)
        scope.allow_changes(flat.objects)
    return model


def _own(array: Any) -> Array:
    """An array that later writes to the caller's do not reach."""
    if isinstance(array, Tensor):
        return array._array
    return array.copy() if type(array) is np.ndarray and array.flags.writeable else array


def _register(jax: Any) -> None:
    keys = jax.tree_util

    @functools.lru_cache(maxsize=64)
    def path_keys(skeleton: Skeleton) -> list[Any]:
        return [keys.GetAttrKey(".".join(path) or "array") for path in array_paths(skeleton)]

    def with_keys(value: Any) -> tuple[list[tuple[Any, Array]], Structure]:
        arrays, structure = flatten(value)
        return list(zip(path_keys(structure.skeleton), arrays, strict=True)), structure

    def register(cls: type) -> None:
        keys.register_pytree_with_keys(cls, with_keys, unflatten, flatten)

    for cls in (Tensor, LazyTensor, QuantizedTensor, Param, RunningState):
        register(cls)
    keys.register_pytree_node(GradientsParams, _flatten_grads, _unflatten_grads)
    keys.register_dataclass(Rest, ["arrays"], ["structure", "paths"])
    watch_classes(register)


on_jax_import(_register)
