"""Products of a few rows with a matrix of few bits, on JAX's CPU.

Left to itself, XLA writes out a float32 copy of such a matrix, which takes ten times as long as
the product.
"""

import functools
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp

Array = jax.Array

_SLAB = 1 << 17
"""How many values of a float16 matrix become float32 at a time: they stay in a core's cache."""


def on_one_cpu(array: Array) -> bool:
    """False under a mesh too, where slicing a matrix would gather it."""
    return jax.default_backend() == "cpu" and jax.typeof(array).sharding.mesh.empty


def times_half(x: Array, matrix: Array) -> Array:
    """`x @ matrix` for a matrix of 16-bit floats, in forms that need no float32 copy of it."""
    # A tracer without a parent is an argument of the program. Any other may be a transpose.
    is_stored = not isinstance(matrix, jax.core.Tracer) or getattr(matrix, "parent", True) is None
    return _times_half(x, matrix, is_stored)  # type: ignore[no-any-return]


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _times_half(x: Array, matrix: Array, is_stored: bool) -> Array:
    rows = x.reshape(-1, len(matrix))
    if is_stored and matrix.dtype == jnp.float16:
        length = min(len(matrix), _SLAB // matrix.shape[1] or 1)
        out = times_slabs(
            rows,
            (matrix,),
            convert=_as_it_is,
            how=None,
            step=(length,),
            length=length,
            flipped=False,
        )
    elif len(rows) > 1:
        out = _product(rows, matrix)
    elif not is_stored:  # XLA fuses a transposition into this, and into no product.
        out = (rows.T.astype(jnp.float32) * matrix.astype(jnp.float32)).sum(0)
    elif rows.dtype == jnp.float32:
        out = _wide_row_times(rows, matrix)
    else:  # XLA has a kernel for bfloat16, but uses it only from two rows on.
        out = _product(jnp.concatenate([rows, rows]), matrix)[:1]
    return out.astype(x.dtype).reshape(*x.shape[:-1], -1)  # type: ignore[no-any-return]


def _as_it_is(_: None, part: Array) -> Array:
    return part


def _product(rows: Array, matrix: Array) -> Array:
    return jnp.matmul(rows, matrix, preferred_element_type=jnp.float32)


@jax.custom_jvp
def _wide_row_times(row: Array, matrix: Array) -> Array:
    """A float32 row is exactly the sum of three in bfloat16, each with a third of its digits."""
    parts = []
    for _ in range(3):
        parts.append((row.view(jnp.uint32) >> 16 << 16).view(jnp.float32))
        row = row - parts[-1]
    out = _product(jnp.concatenate(parts).astype(matrix.dtype), matrix)
    # An infinity in either operand makes nan of the two smaller parts.
    return jnp.where(jnp.isfinite(out[0]), out.sum(0), out[0])[None]


_wide_row_times.defjvps(
    lambda tangent, out, row, matrix: _product(tangent, matrix),
    lambda tangent, out, row, matrix: _product(row, tangent),
)


@jax.custom_jvp
@functools.partial(jax.jit, inline=True)
def rows_of_half(table: Array, indices: Array) -> Array:
    """`table[indices]`, taken as bits.

    XLA looks up 16-bit floats in a conversion to float32. If a product with the same table needs
    that conversion too, as a tied head does, XLA writes all of it out.
    """
    return table.view(jnp.uint16)[indices].view(table.dtype)


rows_of_half.defjvps(lambda tangent, out, table, indices: tangent[indices], None)


@functools.partial(jax.jit, static_argnames=("convert", "how", "step", "length", "flipped"))
def times_slabs(
    rows: Array,
    arrays: tuple[Array, ...],
    *,
    convert: Callable[..., Array],
    how: Hashable,
    step: tuple[int, ...],
    length: int,
    flipped: bool,
) -> Array:
    """`rows @ matrix`, or `rows @ matrix.T` if `flipped`, for `length` of its rows at a time.

    `convert(how, *parts)` gives those rows as floats, from the next `step` rows of each of
    `arrays`. An array whose step is 0 is passed whole.
    """
    wide = rows.astype(jnp.promote_types(rows.dtype, jnp.float32))
    count = len(arrays[0]) // step[0]

    def times(x: Array, parts: list[Array]) -> Array:
        floats = convert(how, *parts).astype(x.dtype)
        return x @ (floats.T if flipped else floats)

    def slab(at: Array) -> Array:
        cut = functools.partial(jax.lax.dynamic_slice_in_dim, allow_negative_indices=False)
        parts = [cut(x, at * n, n) if n else x for x, n in zip(arrays, step, strict=True)]
        return times(wide if flipped else cut(wide, at * length, length, 1), parts)

    products = jax.lax.map(slab, jnp.arange(count))
    out = products.swapaxes(0, 1).reshape(len(rows), -1) if flipped else products.sum(0)
    if len(arrays[0]) > count * step[0]:
        rest = [x[count * n :] if n else x for x, n in zip(arrays, step, strict=True)]
        last = times(wide if flipped else wide[:, count * length :], rest)
        out = jnp.concatenate([out, last], 1) if flipped else out + last
    return out.astype(rows.dtype)  # type: ignore[no-any-return]
