"""Placing a module on a mesh of JAX devices. The rest is `jax.sharding` and `jax.distributed`."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from burngen.backend import Array, backend_of, is_tracer
from burngen.backend.context import context
from burngen.backend.registry import load_jax
from burngen.core import Param, tree
from burngen.core.schema import is_module
from burngen.core.surgery import with_value
from burngen.errors import ArgumentError, ShapeError
from burngen.optim import Optimizer
from burngen.optim.optimizer import arrange, take_apart
from burngen.optim.targets import Group
from burngen.tensor import Tensor, wrap
from burngen.tensor.tape import Relay, way_back

M = TypeVar("M")


def shard(target: M, mesh: Any, rules: Any = None, *, optimizer: Optimizer | None = None) -> M:
    """A module, or a batch of tensors, placed on a `jax.sharding.Mesh`.

    Every process passes the same whole values, and modules or copies that differ are an error. The
    mesh's axes are used in JAX's automatic mode, in which XLA works out the communication.
    Gradients flow back to `target`, as they do through `to_device`.

    Args:
        target: A module, a tensor, or lists, tuples and dicts of these.
        mesh: The mesh.
        rules: A dict from globs on dotted paths, or tuples of them, to `PartitionSpec`s, in which
            the first match wins and the rest is replicated; or one spec for every tensor.
        optimizer: Its state is placed like the parameters, in place. Left out, the state follows
            at the next step.
    """
    load_jax()
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    from burngen.backend.jax_modes import automatic_twin

    if not isinstance(mesh, Mesh):
        raise ArgumentError(f"bg.shard: expected a jax.sharding.Mesh, got {type(mesh).__name__}.")
    mesh = automatic_twin(mesh)
    named = tree.leaves(target)
    if not named:
        raise ArgumentError(
            f"bg.shard: expected a module or tensors, got {type(target).__name__} with none. "
            "Wrap arrays in Tensor."
        )
    specs: dict[int, Any] = {}
    for glob, spec in (rules if isinstance(rules, Mapping) else {"*": rules or ()}).items():
        if not isinstance(spec, PartitionSpec | tuple):
            raise ArgumentError(f"bg.shard: the rule for {glob!r} is no PartitionSpec: {spec!r}.")
        for leaf in tree.select(named, glob, "bg.shard"):
            specs.setdefault(id(leaf), PartitionSpec(*spec))  # type: ignore[no-untyped-call]

    digests: dict[str, int] = {}
    paths = {id(leaf): path or "the tensor" for path, leaf in tree.unique(named)}

    def place(leaf: Any) -> Any:
        path, tensor = paths[id(leaf)], tree.tensor_of(leaf)
        spec = specs.get(id(leaf), PartitionSpec())  # type: ignore[no-untyped-call]
        _check(path, tensor, spec, mesh)
        sharding = NamedSharding(mesh, spec)
        if mesh.is_multi_process and (is_module(target) or _has_copies(tensor, sharding)):
            digests[path] = _digest(tensor)
        if (quantized := tensor._quantized) is None:
            return _linked(with_value(leaf, wrap(_put(tensor._array, sharding))), tensor)
        values, scale = (
            _put(array, _where_it_divides(array, sharding))
            for array in (quantized.values, quantized.scale)
        )
        return with_value(leaf, quantized.with_values(values, scale))

    placed = tree.rebuild(target, place)
    if digests:
        _check_same(digests, mesh)
    if optimizer is not None:
        params = [leaf for _, leaf in tree.leaves(placed) if isinstance(leaf, Param)]
        packs = take_apart(optimizer).store.packs
        known = {p.id: p.val() for p in params if p.id in packs}
        arrange(optimizer, None, known, dict.fromkeys(known, Group()))
    return placed


def _linked(leaf: Any, source: Tensor) -> Any:
    """`leaf`, made to hand its gradient on to the tensor that it was placed from."""
    if source._node is not None and (isinstance(leaf, Param) or not context.paused):
        back = way_back(source._array)
        # One program cannot span two meshes, so a traced gradient stays where it is.
        relay = Relay(source._node, lambda grad: grad if is_tracer(grad) else back(grad))
        tree.tensor_of(leaf)._node = relay
    return leaf


def _where_it_divides(array: Array, sharding: Any) -> Any:
    """`sharding` for a quantized tensor's scales or packed values, which are shorter than it."""
    axes = zip(array.shape, sharding.spec, strict=False)
    spec = [None if size % _ways(entry, sharding.mesh) else entry for size, entry in axes]
    return sharding.update(spec=spec)


def _ways(entry: Any, mesh: Any) -> int:
    """Among how many devices an entry of a spec splits its axis."""
    return math.prod(mesh.shape[name] for name in _names(entry))


def _names(entry: Any) -> tuple[str, ...]:
    return (entry,) if isinstance(entry, str) else entry or ()


def _put(array: Array, sharding: Any) -> Array:
    import jax

    backend_of(array).check_operands("bg.shard", [array])
    load_jax().JAX.check_dtype(array.dtype)
    if sharding.is_fully_addressable and not backend_of(array).spans_processes(array):
        return jax.device_put(array, sharding)
    whole = backend_of(array).to_numpy(array)
    return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)


def _has_copies(tensor: Tensor, sharding: Any) -> bool:
    """Whether two processes hold the same piece. If not, a batch is spared the comparison."""
    pieces = sharding.devices_indices_map(tensor.shape)
    held = {(device.process_index, str(index)) for device, index in pieces.items()}
    return len(held) > len({index for _, index in held})


def _digest(tensor: Tensor) -> int:
    array = tensor._array if tensor._quantized is None else tensor._quantized.values
    backend = backend_of(array)
    if backend.spans_processes(array):
        return 0  # Already one array for all.
    return zlib.crc32(np.ascontiguousarray(backend.to_numpy(array)).reshape(-1).view(np.uint8).data)


def _check_same(digests: dict[str, int], mesh: Any) -> None:
    """JAX takes copies for equal without looking, so replicas that start apart would stay apart."""
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    line, mine = Mesh(mesh.devices.reshape(-1), ("all",)), np.array([[*digests.values()]], "uint32")
    sharding = NamedSharding(line, PartitionSpec("all"))  # type: ignore[no-untyped-call]
    rows = jax.make_array_from_callback((line.size, len(digests)), sharding, lambda _: mine)
    for path, same in zip(digests, np.asarray((rows == rows[:1]).all(axis=0)), strict=True):
        if not same:
            raise ArgumentError(
                f"bg.shard: the processes passed different values for {path}. Call bg.seed with "
                "one seed in all of them before building the model, or load one file, and give "
                "each the same whole batch."
            )


def _check(path: str, tensor: Tensor, spec: Any, mesh: Any) -> None:
    if len(spec) > tensor.ndim:
        raise ShapeError(
            f"bg.shard: {path} has shape {tensor.shape}, too few axes for {spec}. "
            "Narrow the glob, or give it a rule of its own first."
        )
    for size, entry in zip(tensor.shape, spec, strict=False):
        for name in _names(entry):
            if name not in mesh.shape:
                raise ArgumentError(
                    f"bg.shard: {path} is split along {name!r}, but the mesh has {mesh.axis_names}."
                )
        if size % (ways := _ways(entry, mesh)):
            raise ShapeError(
                f"bg.shard: {path} has shape {tensor.shape}, and {size} does not divide among "
                f"{ways} devices. Replicate it, or split another axis."
            )
