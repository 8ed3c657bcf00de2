"""The keys and values that attention keeps while decoding."""

from burngen.backend import DeviceLike
from burngen.backend.tracing import insist_range
from burngen.core import Module
from burngen.derive import module
from burngen.errors import DTypeError, IndexingError
from burngen.nn.expect import expect, expect_backend
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import settings
from burngen.tensor.ops.attention import append


@module
class AttentionCache(Module):
    """Room for one attention layer's keys and values at `capacity` positions.

    Attention appends to it in place, and `position` counts what it holds. That is a tensor, so
    `bg.jit` compiles one program for all positions; pass the cache as an argument. Going past
    `capacity` is an error, also when compiled. `clone()` forks a cache, and assigning a smaller
    `position` rewinds it.

    `keys` and `values` are `[batch, n_heads, slots, d_k]`, and only slots before `position` count.
    JAX keeps all `capacity` slots. NumPy keeps the filled ones, and appends without copying them.
    """

    keys: Tensor
    values: Tensor
    position: Tensor
    capacity: int

    def __init__(
        self,
        batch: int,
        n_heads: int,
        capacity: int,
        d_k: int,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        sizes = {"batch": batch, "n_heads": n_heads, "capacity": capacity, "d_k": d_k}
        shape = [settings.count("AttentionCache", name, size) for name, size in sizes.items()]
        self.keys = Tensor.zeros(shape, dtype, device)
        self.values = Tensor.zeros(shape, dtype, device)
        self.position = Tensor.zeros((), "int32", device)
        self.capacity = shape[2]


def extended(
    place: str, cache: AttentionCache, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The cache's keys, values and position once these are appended. It is left as it was."""
    batch, heads, added, _ = key.shape
    for name, stored, new in (("keys", cache.keys, key), ("values", cache.values, value)):
        expect(place, f"cached {name}", stored, batch, heads, "slots", new.shape[3])
        expect_backend(place, "the cache", stored, new)
        if stored.dtype != new.dtype:
            raise DTypeError(f"{place}: expected a cache of {new.dtype}, got {stored.dtype}.")
    position, capacity = cache.position, cache.capacity
    if position.shape or position.dtype.kind not in "iu":
        raise DTypeError(
            f"{place}: expected the cache's position to be one integer, got {position.dtype} of "
            f"shape {position.shape}."
        )
    overflow = (
        f"{place}: a cache of capacity {capacity} at position {{}} has no room for {added} more. "
        "Make it with a larger capacity."
    )
    if added > capacity:
        raise IndexingError(overflow.format("0 or later"))
    insist_range(position._array, 0, capacity - added + 1, overflow)
    return (
        append(cache.keys, key, position, capacity=capacity),
        append(cache.values, value, position, capacity=capacity),
        position + added,
    )
