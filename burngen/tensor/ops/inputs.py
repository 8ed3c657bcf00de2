"""Checks of the tensors that the layers' functions take. `place` names the caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from burngen.backend import backend_of
from burngen.backend.lengths import Length
from burngen.errors import ArgumentError, DTypeError, ShapeError
from burngen.tensor.convert import host_copy
from burngen.tensor.dtypes import FLOAT32, is_float, promote
from burngen.tensor.operands import FLOAT32_MAX, Operand, as_tensor, mixed_backends
from burngen.tensor.tensor import Tensor


def floats(place: str, x: Operand, like: Tensor | None = None, what: str = "input") -> Tensor:
    """`x` as a tensor, which must hold floats. An array goes to the backend of `like`."""
    if not isinstance(x, Tensor):
        x = as_tensor(x, like)
    if x.dtype is FLOAT32 or is_float(x.dtype):
        return x
    raise DTypeError(f"{place}: expected float {what}, got {x.dtype}. Use astype(float).")


def integers(place: str, x: Operand, like: Tensor | None, what: str) -> Tensor:
    """As `floats`, for integers."""
    x = as_tensor(x, like)
    if x.dtype.kind in "iu":
        return x
    raise DTypeError(f"{place}: expected integer {what}, got {x.dtype}. Use astype(int).")


def check_settings_fit(x: Operand, *values: Any) -> None:
    """Raise for a setting that would become infinite in an operation on `x`, as an operand does."""
    for value in values:
        if type(value) is not Length and abs(value) > FLOAT32_MAX:
            host_copy(value, promote("float", as_tensor(x).dtype))


def misshapen(
    place: str, what: str, axes: Sequence[object], got: Tensor, repair: str = ""
) -> ShapeError:
    """The error for a tensor whose shape is not `axes`."""
    expected = ", ".join(map(str, axes))
    return ShapeError(f"{place}: expected {what} of shape [{expected}], got {got.shape}.{repair}")


def vectors(place: str, size: int, **named: Tensor | None) -> None:
    """Each of these that is given must have the shape `[size]`."""
    for name, vector in named.items():
        if vector is None:
            continue
        if not hasattr(vector, "shape"):
            raise ArgumentError(
                f"{place}: {name} must be a tensor of {size} values, got {vector!r}."
            )
        if vector.shape != (size,):
            raise misshapen(place, name, [size], vector)


def channels(place: str, x: Tensor, count: int | None = None) -> int:
    """The number of channels in `[batch, channels, ...]`, which must be `count` if given."""
    shape = x.shape
    if len(shape) < 2 or count not in (None, shape[1]):
        raise misshapen(place, "an input", ["batch", count or "channels", "..."], x)
    return shape[1]


def same_backend(place: str, first: Tensor, second: Tensor) -> None:
    """For a function made of other operations, whose complaints would not name it."""
    if backend_of(first._array).xp is not backend_of(second._array).xp:
        raise mixed_backends(place, first._array, second._array)
