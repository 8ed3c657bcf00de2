"""JAX's stricter modes, and what burngen's operations do under them. Importing this imports JAX.

The operations have promotion and broadcasting rules of their own, which are the same on NumPy, and
they leave the layout of their results to XLA.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, get_abstract_mesh

from burngen.backend.protocol import Array


def run(function: Callable[..., Any], arrays: list[Array], options: dict[str, Any]) -> Any:
    """`function(*arrays, **options)`, with JAX's standard promotion and one mode of sharding."""
    is_mixed = mixes_modes(arrays)
    if not is_mixed and (
        (jax.numpy_dtype_promotion.value, jax.numpy_rank_promotion.value) == ("standard", "allow")
    ):
        return function(*arrays, **options)
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        made_automatic(arrays) if is_mixed else nullcontext(),
    ):
        return function(*arrays, **options)


def _mesh_of(array: Array) -> Mesh | None:
    sharding = None if isinstance(array, jax.core.Tracer) else getattr(array, "sharding", None)
    return sharding.mesh if isinstance(sharding, NamedSharding) else None  # type: ignore[return-value]


def mixes_modes(arrays: list[Array], *, automatic: bool = False) -> bool:
    """Whether explicit axes, of an array or of `set_mesh`, meet automatic ones. JAX refuses that.

    `automatic` counts as an array with automatic axes.
    """
    meshes: list[Any] = [mesh for mesh in map(_mesh_of, arrays) if mesh is not None]
    if not meshes or any(isinstance(array, jax.core.Tracer) for array in arrays):
        return False
    explicit = [bool(mesh.explicit_axes) for mesh in meshes]
    return (automatic or not all(explicit)) and any([*explicit, get_abstract_mesh().explicit_axes])


@functools.lru_cache(maxsize=16)
def automatic_twin(mesh: Mesh) -> Mesh:
    """The same devices and names, with every axis in automatic mode."""
    return Mesh(mesh.devices, mesh.axis_names)


def make_automatic(arrays: list[Array]) -> None:
    """Replace each array that has explicit axes by the same data on the mesh's automatic twin."""
    for position, array in enumerate(arrays):
        if (mesh := _mesh_of(array)) is not None and mesh.explicit_axes:
            twin = array.sharding.update(mesh=automatic_twin(mesh))
            pieces = [shard.data for shard in array.addressable_shards]
            arrays[position] = jax.make_array_from_single_device_arrays(array.shape, twin, pieces)


def made_automatic(arrays: list[Array]) -> AbstractContextManager[Any]:
    """`make_automatic`, and for a `with` block the same for the mesh of `set_mesh`."""
    make_automatic(arrays)
    mesh = get_abstract_mesh()
    if not mesh.explicit_axes:
        return nullcontext()
    automatic = dict.fromkeys(mesh.explicit_axes, jax.sharding.AxisType.Auto)
    return jax.sharding.use_abstract_mesh(mesh.update_axis_types(automatic))


def varying_like(array: Array, *others: Array) -> Array:
    """Under `shard_map`, `array` with the type of one that differs wherever `others` do."""
    if get_abstract_mesh().manual_axes:
        for other in others:
            array = array + jnp.zeros_like(other, array.dtype, ())
    return array
