"""Bringing an operation's inputs to one backend and, where it asks for that, to one dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from burngen.backend import NUMPY, Array, Backend, backend_named, backend_of, default_device
from burngen.backend.formulas import TracedFloat, TracedInt
from burngen.backend.graph_backend import GRAPH, Scalar, StandIn
from burngen.backend.lengths import Length, is_dynamic
from burngen.backend.registry import is_jax_array, is_symbolic
from burngen.errors import DeviceError
from burngen.tensor.convert import check_finite, check_size_fits, host_copy, read_host
from burngen.tensor.dtypes import (
    FLOAT16,
    FLOAT32,
    DType,
    Promotion,
    default_for,
    is_half,
    largest,
    overflows,
    promote,
)
from burngen.tensor.guards import require_finite
from burngen.tensor.tensor import Tensor, holds_tensors, wrap

if TYPE_CHECKING:
    import jax


Operand: TypeAlias = (
    "Tensor | float | np.ndarray[Any, Any] | np.generic | jax.Array | Sequence[Any]"
)
"""What can stand beside a tensor in an operation."""

FLOAT32_MAX = largest(FLOAT32)
NUMBERS = frozenset({int, float, TracedInt, TracedFloat})
"""The types of the Python numbers that have a value."""
WEAK: dict[type, str] = {
    bool: "py:bool",
    **dict.fromkeys((int, TracedInt, Length), "py:int"),
    **dict.fromkeys((float, TracedFloat), "py:float"),
}
"""By its type, what a Python number counts as in promotion."""


def as_tensor(value: Operand, like: Tensor | None = None, dtype: DType | None = None) -> Tensor:
    """`value` itself if it is a tensor, else a new one, on the backend of `like` if given."""
    if isinstance(value, Tensor):
        return value
    if like is None or is_jax_array(value) or holds_tensors(value):
        return Tensor(value, dtype)
    return wrap(backend_named(like.device.backend).xp.asarray(host_copy(value, dtype)))


def namespace(x: Array | Tensor) -> Any:
    """NumPy's functions for `x`. For second derivatives, a gradient rule is given tensors."""
    return x.__array_namespace__() if isinstance(x, Tensor) else backend_of(x).xp


def promoted(*values: Operand, promotion: Promotion = "common") -> list[Tensor]:
    """The operands as tensors of one dtype. Host data goes straight to it, and keeps its digits."""
    tensors = [x for x in values if isinstance(x, Tensor)]
    if len(tensors) == len(values):
        dtype = promote(promotion, *[x.dtype for x in tensors])
        return [+x if x.dtype == dtype else held(x, dtype) for x in tensors]
    like = tensors[0] if tensors else None
    given: list[Any] = [
        Tensor(x) if is_jax_array(x) or (holds_tensors(x) and not is_dynamic(x)) else x
        for x in values
    ]
    kinds = [
        x.dtype if isinstance(x, Tensor) else WEAK.get(type(x)) or default_for(read_host(x).dtype)
        for x in given
    ]
    dtype = promote(promotion, *kinds)
    return [held(x, dtype) if isinstance(x, Tensor) else as_tensor(x, like, dtype) for x in given]


def held(x: Tensor, dtype: DType) -> Tensor:
    """`x` in a dtype that its user has not asked for, and that must therefore hold its values."""
    cast = x.astype(dtype)
    if overflows(x.dtype, dtype):
        check_finite(x._array, cast._array)
        if isinstance(cast._array, StandIn):
            require_finite(x, dtype)
    return cast


def mixed_backends(name: str, first: Array, second: Array) -> DeviceError:
    """The error for two arrays that belong to different backends."""
    one, other = (backend_of(array).device_of(array) for array in (first, second))
    return DeviceError(
        f"{name}: expected tensors on one device, got {one} and {other}. Move one with to_device()."
    )


def unify(
    name: str,
    inputs: Sequence[Any],
    arrays: list[Any],
    promotion: Promotion | None,
    keep: Container[int],
    recast: Callable[[DType], DType] | None,
    backend: Backend | None,
) -> tuple[Backend, DType | None]:
    """Replace the scalars and host data in `arrays` by arrays on the tensors' backend.

    Returns that backend and the dtype to compute in, which `recast` may change. The tensors' own
    arrays are left as they are, because casting them belongs on the tape. If `backend` is an
    export's, it takes any array as a constant, and keeps numbers as numbers.
    """
    first = None
    kinds: list[DType | str] = []
    loose, symbolic = [], []
    for position, array in enumerate(arrays):
        if array is None:
            continue
        if array is inputs[position] and type(array) not in WEAK and is_symbolic(array):
            kinds.append("py:int")
            symbolic.append(position)
            continue
        kind: DType | str | None = WEAK.get(type(array))
        if kind is not None:
            loose.append((position, kind))
        elif array is not inputs[position] or is_jax_array(array):
            kind = array.dtype
            if first is None:
                backend, first = backend or backend_of(array), array
            elif backend is not GRAPH and backend_of(array) is not backend:
                raise mixed_backends(name, first, array)
        else:
            arrays[position] = read_host(array)
            kind = default_for(arrays[position].dtype)
            loose.append((position, kind))
        if position not in keep:
            kinds.append(kind)

    if backend is None:
        backend = backend_named(default_device().backend)
    dtype = None if promotion is None else promote(promotion, *kinds)
    if dtype is not None and recast is not None:
        dtype = recast(dtype)
    for position, kind in loose:
        if dtype is not None and position not in keep:
            target = dtype
        elif first is not None and isinstance(kind, str) and position not in keep:
            target = promote("common", first.dtype, kind)
        else:
            target = promote("common", kind)
        if target == FLOAT16 and needs_float32(arrays[position]):
            target = FLOAT32
        if backend is GRAPH and not getattr(arrays[position], "ndim", 0):
            if is_dynamic(arrays[position]):
                check_size_fits(arrays[position], target)
            arrays[position] = Scalar(arrays[position], target)
        else:
            # Even an operand is copied: the tape may read it after its owner has changed it.
            array = host_copy(arrays[position], target)
            arrays[position] = array if backend is NUMPY else backend.xp.asarray(array)
    for position in symbolic:
        arrays[position] = backend.xp.asarray(arrays[position], dtype)
    return backend, dtype


def _beyond_float16(value: Any) -> bool:
    """Whether `value` is a Python number that float16 would turn into inf, 0 or a subnormal."""
    return type(value) in NUMBERS and (0 < abs(value) < 2**-14 or 65504 < abs(value) < math.inf)


def exceeds_float16(value: Any) -> bool:
    """Whether an operand may be finite and yet too large for float16."""
    if type(value) in NUMBERS:
        return bool(65504 < abs(value) < math.inf)
    if isinstance(value, list | tuple | range | Length):
        return True
    dtype = getattr(value, "dtype", None)
    return dtype is not None and dtype.kind in "iu" and overflows(dtype, FLOAT16)


def needs_float32(value: object) -> bool:
    """Whether an operation on float16 must take this operand in float32."""
    return _beyond_float16(value) or exceeds_float16(value)


def widened(x: Tensor) -> Tensor:
    """`x` in float32 if it is in half precision, and otherwise as it is."""
    return x.astype(FLOAT32) if is_half(x.dtype) else x
