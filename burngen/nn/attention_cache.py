"""The keys and values that attention keeps while decoding."""

from collections.abc import Sequence
from typing import Any

from burngen.backend import DeviceLike
from burngen.backend.recording import refuse, refuse_export
from burngen.backend.tracing import require_range
from burngen.core import field
from burngen.derive import module, typed
from burngen.errors import ArgumentError, DTypeError, IndexingError
from burngen.nn.expect import expect, expect_backend
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.grad_mode import autocast_dtype
from burngen.tensor.ops import settings
from burngen.tensor.ops.attention import NO_CACHE, append


@module
class AttentionCache(typed.AttentionCache):
    """Room for one attention layer's keys and values at `capacity` positions.

    Attention appends to it in place, and `position` counts what it holds. That is a tensor, so
    `bg.jit` compiles one program for all positions; pass the cache as an argument. Going past
    `capacity` is an error, also when compiled. `clone()` forks a cache, and assigning a smaller
    `position` rewinds it.

    `keys` and `values` are `[batch, n_heads, slots, d_k]`, and only slots before `position` count.
    JAX keeps all `capacity` slots. NumPy keeps the filled ones, and appends without copying them.
    `n_heads` counts the heads of the keys, which may be fewer than those of the queries.

    Without a `dtype`, the cache takes that of the first keys that it gets. Until then it is
    float32, or from `new_cache` that of the weights. A change costs `bg.jit` one more program, and
    a carry cannot change, so give a `dtype` to a cache that `bg.scan` carries.
    """

    keys: Tensor
    values: Tensor
    position: Tensor
    capacity: int
    follows_keys: bool = field(default=False, kw_only=True, burn=False)

    _unstated = ("capacity", "follows_keys")  # They only bound the input.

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
        self.capacity, self.follows_keys = shape[2], dtype is None

    def append(self, key: Tensor, value: Tensor) -> None:
        """Add `[batch, n_heads, positions, d_k]` of each, in place.

        `F.attention(query, cache=cache)` then attends to all that the cache holds. Code that reads
        `keys` itself must mask the slots where `Tensor.arange(keys.shape[2]) >= position`.
        """
        place = "AttentionCache.append"
        expect(place, "value", value, *expect(place, "key", key, "batch", "heads", "keys", "d_k"))
        self.keys, self.values, self.position = extended(place, self, key, value)


def one_for_each(
    place: str, cache: Sequence[AttentionCache] | None, count: int
) -> Sequence[AttentionCache | None]:
    """The cache of each of a stack's `count` layers."""
    if cache is None:
        return [None] * count
    if not (isinstance(cache, Sequence) and len(cache) == len(set(map(id, cache))) == count):
        raise ArgumentError(
            f"{place}: cache must be a list of {count} distinct caches, one for each layer. "
            "Make it with new_cache(batch, capacity)."
        )
    return cache


def extended(
    place: str, cache: AttentionCache, key: Tensor, value: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The cache's keys, values and position once these are appended. It is left as it was."""
    refuse_export(NO_CACHE)
    batch, heads, added, _ = key.shape
    if autocast_dtype() is not None:  # The caller has not chosen the dtype of these.
        key, value = key.astype(cache.keys.dtype), value.astype(cache.values.dtype)
    keys, values, position = cache.keys, cache.values, _position(place, cache)
    if cache.follows_keys and keys.dtype != key.dtype:
        message = f"{place}: expected a cache of {key.dtype}, got {{}} positions of {keys.dtype}."
        require_range(position._array, 0, 1, message, always=True, error=DTypeError)
        keys, values = keys.astype(key.dtype), values.astype(key.dtype)
    for name, stored, new in (("keys", keys, key), ("values", values, value)):
        expect(place, f"cached {name}", stored, batch, heads, "slots", new.shape[3])
        expect_backend(place, "the cache", stored, new)
        if stored.dtype != new.dtype:
            raise DTypeError(f"{place}: expected a cache of {new.dtype}, got {stored.dtype}.")
    capacity = cache.capacity
    overflow = (
        f"{place}: a cache of capacity {capacity} at position {{}} has no room for {added} more. "
        "Make it with a larger capacity."
    )
    if added > capacity:
        raise IndexingError(overflow.format("0 or later"))
    require_range(position._array, 0, capacity - added + 1, overflow, always=True)
    return (
        append(keys, key, position, capacity=capacity),
        append(values, value, position, capacity=capacity),
        position + added,
    )


def contents(place: str, cache: AttentionCache, least: int) -> tuple[Tensor, Tensor, Tensor]:
    """The cache's keys, values and position, which must be at least `least`."""
    position, slots = _position(place, cache), cache.keys.shape[2]
    message = f"{place}: expected a cache with {least} or more keys, got one at position {{}}."
    require_range(position._array, least, slots + 1, message, always=True)
    return cache.keys, cache.values, position


def standing_in(cache: AttentionCache) -> Any:
    """During an export, `cache` as the stand-in that it must be: see `export/caches.py`."""
    if issubclass(type(cache), AttentionCache):
        refuse(NO_CACHE)
    return cache


def _position(place: str, cache: AttentionCache) -> Tensor:
    position = cache.position
    if position.shape or position.dtype.kind not in "iu":
        raise DTypeError(
            f"{place}: expected the cache's position to be one integer, got {position.dtype} of "
            f"shape {position.shape}."
        )
    return position
