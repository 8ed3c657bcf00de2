"""Adding values at indices that may repeat, on JAX.

XLA adds the values of one position one after another, so a float32 total drifts. Where a position
may get many, they are dealt out to spare rows first, and those rows are then added up.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from burngen.backend.jax_modes import varying_like
from burngen.backend.protocol import FEW_TERMS, Array, Shape

Key = tuple[Any, ...]

_SHORT = 256
"""About this many values go to each spare row."""


def scatter_add(shape: Shape, key: Key, values: Array) -> Array:
    """Zeros of `shape` with the floats `values` added at index `key`."""
    if values.dtype.itemsize < 4 and any(getattr(entry, "ndim", 0) for entry in key):
        # In 16 bits, a sum stops growing after a few hundred repeats.
        return scatter_add(shape, key, values.astype(np.float32)).astype(values.dtype)
    if may_drift(shape, key, values.dtype):
        return _by_rows(shape, key, values)
    # JAX's own transpose pads for a plain slice, and scatters only where it must.
    source = jax.ShapeDtypeStruct(shape, values.dtype)  # type: ignore[no-untyped-call]
    if jax.sharding.get_abstract_mesh().manual_axes:
        # Under shard_map, JAX would sum over the devices unless the source differs on them.
        values = varying_like(values, *[x for x in key if isinstance(x, jax.core.Tracer)])
        source = varying_like(jnp.zeros(shape, values.dtype), values)
    return jax.linear_transpose(lambda array: array[key], source)(values)[0]


def look_up(array: Array, key: Key, read: Callable[[Array, Key], Array]) -> Array:
    """`read(array, key)`, which is `array[key]`, in a form that `jax.grad` does not let drift."""
    is_half = array.dtype in (jnp.float16, jnp.bfloat16)
    if not isinstance(array, jax.core.Tracer) or not (
        any(getattr(entry, "ndim", 0) for entry in key)
        and (is_half or may_drift(array.shape, key, array.dtype))
    ):
        return read(array, key)
    shape, given = array.shape, {at: x for at, x in enumerate(key) if isinstance(x, jax.Array)}
    fixed = [None if at in given else entry for at, entry in enumerate(key)]

    def whole(indices: dict[int, Array]) -> Key:
        return tuple(indices.get(at, entry) for at, entry in enumerate(fixed))

    @jax.custom_jvp
    def taken(array: Array, indices: dict[int, Array]) -> Array:
        return read(array, whole(indices))

    @taken.defjvp
    def _taken_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        # JAX transposes this once more for a gradient, which gives `scatter_add` back.
        out, indices = taken(*primals), primals[1]
        spread = jax.linear_transpose(functools.partial(scatter_add, shape, whole(indices)), out)
        return out, spread(varying_like(tangents[0], *indices.values()))[0]

    return taken(array, given)


def may_drift(shape: Shape, key: Key, dtype: np.dtype[Any]) -> bool:
    """Whether one position may get more than `FEW_TERMS` values, as far as is known yet."""
    indices = [entry for entry in key if getattr(entry, "ndim", 0)]
    if not indices or dtype != np.float32:
        return False
    sizes = itertools.chain(shape, *(index.shape for index in indices))
    if not all(type(size) is int and size for size in sizes):  # Symbolic, or empty.
        return False
    if len(indices) > 1 and math.prod(shape) >= 2**31:  # Rows are numbered in int32.
        return False
    count = math.prod(np.broadcast_shapes(*(index.shape for index in indices)))
    if count > FEW_TERMS:
        # Indices from the host tell positions apart, as those of `gather`'s other axes do.
        known = np.broadcast_arrays(*[x for x in indices if type(x) is np.ndarray and x.min() >= 0])
        if known:
            flat = np.ravel_multi_index(known, [int(index.max()) + 1 for index in known])
            count = count // flat.size * np.unique(flat, return_counts=True)[1].max()
    return bool(count > FEW_TERMS)


def _by_rows(shape: Shape, key: Key, values: Array) -> Array:
    """`scatter_add`, with the axes that arrays index moved to the front and made one."""
    # Beside an array, an integer counts as one too.
    places = [at for at, x in enumerate(key) if type(x) is int or hasattr(x, "ndim")]
    plain = tuple(slice(None) if at in places else entry for at, entry in enumerate(key))
    view = np.broadcast_to(False, shape)[plain].shape
    gap = next((at for at, entry in enumerate(key) if entry is Ellipsis), len(key))
    axes = [at if at < gap else at + len(view) - len(key) for at in places]
    sizes = [view[axis] for axis in axes]
    indices = jnp.broadcast_arrays(*(key[at] for at in places))
    rows = jnp.ravel_multi_index(tuple(indices), sizes, mode="wrap")
    # The axes of the indices replace those that they index if these are adjacent, and else lead.
    first = axes[0] if places[-1] - places[0] < len(places) else 0
    values = jnp.moveaxis(values, range(first, first + rows.ndim), range(rows.ndim))
    totals = _add_rows(rows.ravel(), values.reshape(rows.size, -1), math.prod(sizes))
    totals = totals.reshape(*sizes, *values.shape[rows.ndim :])
    totals = jnp.moveaxis(totals, range(len(axes)), axes)
    is_whole = all(entry in (slice(None), Ellipsis) for entry in plain)
    return totals if is_whole else scatter_add(shape, plain, totals)


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _add_rows(rows: Array, values: Array, count: int) -> Array:
    """The sum of `values` for each of `count` rows. A row past the last is left out."""
    if len(rows) <= FEW_TERMS:
        return jax.ops.segment_sum(values, rows, count)
    names, kinds = rows, count + 1
    if count > 16 * len(rows):  # Sorting a few indices costs less than a pass over a huge table.
        names, kinds = jnp.searchsorted(jnp.sort(rows), rows), len(rows)
    # A row has one spare row for each `_SHORT` of its values, so that a rare row has none.
    shares = jax.ops.segment_sum(jnp.ones_like(rows), names, kinds) // _SHORT
    share, end, spare = shares[names], jnp.cumsum(shares)[names], len(rows) // _SHORT
    dealt = jnp.where(share > 0, end - 1 - _scrambled(len(rows)) % jnp.maximum(share, 1), spare)
    partial = jax.ops.segment_sum(values, dealt, spare)
    owners = jnp.full(spare, count, rows.dtype).at[dealt].set(rows, mode="drop")
    totals = _add_rows(owners, partial, count)
    return totals.at[jnp.where(share > 0, count, rows)].add(values, mode="drop")


def _scrambled(count: int) -> Array:
    """A number for each position, which shares no period with any pattern of indices."""
    mixed = jnp.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0x85EBCA6B)
    return (mixed >> 8).astype(np.int32)
