"""Finding modules and tensors inside objects that burngen cannot traverse."""

from __future__ import annotations

import enum
import gc
import logging
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from burngen.core.param import Param
from burngen.core.state import RunningState
from burngen.tensor import Tensor

ATOMS = frozenset({int, float, bool, str, bytes, complex, type(None)})
# These lead to the whole program, and are nobody's way to hold a parameter.
OPAQUE = (
    type,
    enum.Enum,
    types.ModuleType,
    types.FrameType,
    types.CodeType,
    types.TracebackType,
    logging.Logger,
)
NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_IMMUTABLE_TYPE = 1 << 8


def is_native(cls: type) -> bool:
    """Whether a class is written in C or the like, so that it can keep state out of sight."""
    own = (x for x in vars(cls).values() if type(x) in NATIVE_METHODS and x.__objclass__ is cls)
    return bool(cls.__flags__ & _IMMUTABLE_TYPE) or any(own)


def is_child(value: object) -> bool:
    """Whether `value` has the generated methods: a module, Param or running state."""
    kind = type(value)
    return kind is Param or kind is RunningState or hasattr(kind, "__burngen__")


def is_holder(value: object) -> bool:
    """Whether `value` is a module, Param, running state or tensor."""
    return isinstance(value, Tensor) or is_child(value)


def find_holder(value: object) -> Any:
    """The first module, Param, state or tensor that `value` is or refers to, else None."""
    if type(value) in ATOMS or (type(value) is tuple and ATOMS.issuperset(map(type, value))):
        return None
    return next(filter(is_holder, reachable(value, referents)), None)


def reachable(root: object, inside: Callable[[Any], Iterable[object]]) -> Iterator[Any]:
    """`root` and all that `inside` leads to from it, each once and without the atoms."""
    stack, seen = [root], {id(root): root}
    while stack:
        yield (item := stack.pop())
        for inner in inside(item):
            if type(inner) not in ATOMS and id(inner) not in seen:
                seen[id(inner)] = inner
                stack.append(inner)


def referents(value: object) -> Iterable[object]:
    """What `value` holds directly. A function's globals do not count."""
    if isinstance(value, OPAQUE):
        return ()
    if isinstance(value, types.FunctionType):
        return value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__
    if getattr(getattr(value, "dtype", None), "hasobject", False):
        return list(value.flat)  # type: ignore[attr-defined]
    return gc.get_referents(value)
