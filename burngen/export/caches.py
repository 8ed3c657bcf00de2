"""An `AttentionCache` among an export's inputs: its filled slots go in, and more come out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar, cast

from burngen import containers
from burngen.backend.formulas import bare
from burngen.backend.graph_backend import Scalar
from burngen.backend.lengths import dim, length
from burngen.backend.recording import current, refuse
from burngen.errors import ArgumentError, IndexingError, ShapeError
from burngen.export.graph import Cache
from burngen.export.nesting import outside_modules
from burngen.nn.attention_cache import AttentionCache
from burngen.tensor import Tensor, wrap
from burngen.tensor.dtypes import INT32
from burngen.tensor.nodes import same
from burngen.tensor.ops.shapes import concat

_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Slots:
    """What an example holds in place of a cache."""

    keys: Tensor
    values: Tensor
    capacity: int
    follows_keys: bool = False
    """Whether the dtype is still open, as that of an empty cache may be."""

    @staticmethod
    def of(name: str, cache: AttentionCache) -> Slots:
        if type(cache) is not AttentionCache:
            raise ArgumentError(
                f"{name} is a {type(cache).__name__}, whose own code cannot be exported. "
                "Pass a plain nn.AttentionCache."
            )
        keys, values = (x[:, :, : int(cache.position)] for x in (cache.keys, cache.values))
        return Slots(keys, values, cache.capacity, cache.follows_keys and not keys.shape[2])

    def cache(self, capacity: int) -> AttentionCache:
        batch, heads, past, width = self.keys.shape
        made = AttentionCache(batch, heads, capacity, width, dtype=self.keys.dtype)
        made.follows_keys = self.follows_keys
        if past:
            made.append(self.keys, self.values)
        return made


def with_caches(
    arguments: Any, make: Callable[[str, Slots], _Made]
) -> tuple[Any, dict[str, _Made]]:
    """`arguments` with `make(name, slots)` for each of its caches, and those by name."""
    made: dict[str, _Made] = {}

    def change(name: str, item: Any) -> Any:
        return made.setdefault(name, make(name, item)) if type(item) is Slots else item

    def inside(item: Any) -> containers.Entries | None:
        return None if type(item) is Slots else outside_modules(item)

    return containers.mapped(arguments, change, inside), made


def present(caches: Mapping[str, Any]) -> dict[str, Tensor]:
    """The filled slots of real caches or of stand-ins, by the names of those outputs."""
    found: dict[str, Tensor] = {}
    for name, cache in caches.items():
        slots = cache._slots if type(cache) is CacheStandIn else Slots.of(name, cache)
        found |= {f"present.{name}.keys": slots.keys, f"present.{name}.values": slots.values}
    return found


class CacheStandIn:
    """What the model gets for a cache. It has no capacity, unless the model asks for that."""

    __slots__ = ("_is_bounded", "_name", "_slots")
    _is_bounded: bool
    _name: str
    _slots: Slots

    def __init__(self, name: str, slots: Slots) -> None:
        self._name, self._slots, self._is_bounded = name, slots, False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return AttentionCache

    def __repr__(self) -> str:
        return f"<the cache {self._name}>"

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self.__slots__:
            self._refuse(f"Assigning to a cache's `{name}`")
        object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(AttentionCache, name):
            raise AttributeError(name)
        self._refuse(f"A cache's `{name}`")

    def _refuse(self, what: str) -> NoReturn:
        refuse(
            f"{what} cannot be exported. An exported cache only grows, by attention or `append`."
        )

    def described(self) -> Cache:
        keys = self._slots.keys
        return Cache(self._name, keys.dtype, bare(dim(keys.shape[2])))

    @property
    def keys(self) -> Tensor:
        return self._read("keys")

    @property
    def values(self) -> Tensor:
        return self._read("values")

    def _read(self, name: str) -> Tensor:
        held = getattr(self._slots, name)
        return cast(Tensor, current().call(f"cache_{name}", {"cache": self}, lambda: same(held)))

    @property
    def position(self) -> Tensor:
        return wrap(Scalar(length(cast(Any, current()).read_position(self.described())), INT32))

    @property
    def capacity(self) -> int:
        self._is_bounded = True
        return self._slots.capacity

    def append(self, key: Tensor, value: Tensor) -> None:
        self.extended("AttentionCache.append", key, value)

    def contents(self) -> tuple[Tensor, Tensor]:
        return self.keys, self.values

    def extended(self, place: str, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Append, and give all the keys and values."""
        old = self._slots
        if key.shape[0] != old.keys.shape[0]:
            raise ShapeError(f"{place}: the cache has another batch size than the keys.")
        if self._is_bounded and old.keys.shape[2] + key.shape[2] > old.capacity:
            raise IndexingError(
                f"{place}: the cache has no room past its capacity, {old.capacity}."
            )
        keys, values = current().call(
            "cache_append",
            {"cache": self, "key": key, "value": value},
            lambda: (concat([old.keys, key], 2), concat([old.values, value], 2)),
        )
        self._slots = Slots(keys, values, old.capacity)
        return keys, values
