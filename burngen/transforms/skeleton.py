"""Skeletons: all of a value but its arrays and ids, so equal for all modules of one architecture.

A skeleton is nested tuples, each starting with a tag.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from burngen import containers
from burngen.core.foreign import ATOMS
from burngen.transforms.statics import atom_of

Skeleton: TypeAlias = tuple[Any, ...]

# Pickles of `bg.split`'s rest hold these numbers.
ATOM, REF, MODULE, PARAM, STATE, TENSOR, QUANTIZED, ARRAY = range(8)
SEQUENCE, DICT, DATACLASS, PYTREE, GRADS, OPTIMIZER, FOREIGN, ID = range(8, 16)
PLAIN_TENSOR = (TENSOR,)


@functools.lru_cache(maxsize=64)
def array_paths(skeleton: Skeleton) -> tuple[str, ...]:
    """The dotted path of each array in a module's skeleton."""
    return tuple(_paths(skeleton, ""))


def _paths(skeleton: Skeleton, path: str) -> Iterator[str]:
    tag = skeleton[0]
    inner: Iterable[tuple[Any, Skeleton]] = ()
    if tag == TENSOR:
        yield path
    elif tag == QUANTIZED:
        inner = ("values", PLAIN_TENSOR), ("scale", PLAIN_TENSOR)
    elif tag in (PARAM, STATE):
        yield from _paths(skeleton[-1], path)
    elif tag == MODULE:
        inner = zip(skeleton[1].__burngen__.holders, skeleton[3], strict=True)
    elif tag == SEQUENCE:
        inner = enumerate(skeleton[2])
    elif tag == DICT:
        keys = [atom_of(key[1]) if key[0] == ATOM else _key_of(key[1]) for key in skeleton[1]]
        inner = zip(keys, skeleton[2], strict=True)
    for key, item in inner:
        yield from _paths(item, containers.join(path, str(key)))


def _key_of(static: Any) -> Any:
    """A dict's key from its `static_key`."""
    kind = static[0]
    if isinstance(kind, type) and issubclass(kind, tuple):
        return tuple.__new__(kind, map(_key_of, static[1]))
    return atom_of(static) if kind in ATOMS else static[-1]
