"""Checks on axes and shapes. They sit above the backends, so both give the same words."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

from burngen.backend import Array
from burngen.backend.context import context
from burngen.backend.formulas import is_traced
from burngen.backend.lengths import Length, meet, stretches
from burngen.backend.protocol import Shape
from burngen.backend.recording import refuse
from burngen.backend.registry import is_symbolic
from burngen.errors import ArgumentError, BurngenError, DTypeError, ShapeError
from burngen.tensor.nodes import as_size

Axes: TypeAlias = int | Sequence[int] | None
ShapeLike: TypeAlias = int | Sequence[int]

_SEVERAL = (tuple, list, range)  # Writing `tuple | list` in a check would build it on each call.


def is_symbol(number: object) -> bool:
    """Whether an export follows this number, so that it must not become a plain one."""
    return type(number) is Length or is_traced(number)


def is_known(size: object) -> bool:
    """Whether `size` has a value, which one that an export or `jax.export` leaves open has not."""
    return type(size) is int or not (type(size) is Length or is_symbolic(size))


def fixed(name: str, what: str, why: str, *numbers: Any) -> None:
    """End an export if one of `numbers` is a dynamic size."""
    for number in numbers:
        if type(number) is Length:
            refuse(
                f"{name}: {what} cannot be the dynamic size `{number}`, since {why}. "
                "Make it a fixed number, or leave the axis out of `dynamic`."
            )


def integer(name: str, what: str, value: Any) -> int:
    """`value` as an int, or as it is if it is a size that an export or `jax.export` leaves open."""
    if type(value) is int:
        return value
    if context.recording is not None and isinstance(size := as_size(value), int):
        return size if is_symbol(size) else int(size)
    try:
        return operator.index(value)
    except BurngenError:
        raise
    except TypeError:
        if is_symbolic(value):
            return cast(int, value)
        raise DTypeError(f"{name}: {what} must be an integer, got {value!r}.") from None


def one_axis(name: str, axis: int, shape: Shape, extra: int = 0) -> int:
    """`axis` counted from the front, in `shape` with `extra` new axes."""
    if type(axis) is not int:
        fixed(name, "an axis", "an export has one choice of axes", axis := as_size(axis))
        axis = int(integer(name, "an axis", axis))
    rank = len(shape) + extra
    if not -rank <= axis < rank:
        expected = f"Expected {-rank} to {rank - 1}." if rank else "It has no axes."
        raise ShapeError(f"{name}: axis {axis} is out of range for shape {shape}. {expected}")
    return axis % rank


def many_axes(name: str, axis: Axes, shape: Shape, extra: int = 0) -> tuple[int, ...]:
    """Distinct axes counted from the front. None means all."""
    if axis is None:
        return tuple(range(len(shape)))
    if type(axis) is int or not isinstance(axis, _SEVERAL):
        return (one_axis(name, axis, shape, extra),)  # type: ignore[arg-type]
    axes = tuple([one_axis(name, each, shape, extra) for each in axis])
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"{name}: expected distinct axes, got {tuple(axis)}.")
    return axes


def integers(name: str, values: Any) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if type(values) is int:
        return (values,)
    if not isinstance(values, _SEVERAL) and not getattr(values, "ndim", 0):
        values = (values,)
    return tuple([each if type(each) is int else integer(name, "a size", each) for each in values])


def new_shape(name: str, shape: ShapeLike) -> Shape:
    """A shape for a new tensor."""
    sizes = integers(name, shape)
    for size in sizes:
        if size < 0:
            raise ShapeError(f"{name}: sizes cannot be negative, got {sizes}.")
    return sizes


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether `shape` stretches to exactly `target`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if context.recording is not None:
        return len(shape) <= len(target) and all(itertools.starmap(stretches, pairs))
    return len(shape) <= len(target) and all(size in (wanted, 1) for size, wanted in pairs)


def broadcast_together(*shapes: Shape) -> bool:
    """Whether the shapes broadcast to a common one."""
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return all(meet(a, b) for column in columns for a, b in itertools.combinations(column, 2))


def check_present(name: str, *arrays: Array) -> None:
    """Raise if an operand is None."""
    if any(array is None for array in arrays):
        raise DTypeError(f"{name}: expected a tensor or a number, got None.")


def check_broadcast(name: str, *arrays: Array) -> None:
    """Raise unless the arrays broadcast together."""
    check_present(name, *arrays)
    shapes = [array.shape for array in arrays]
    if not broadcast_together(*shapes):
        raise ShapeError(
            f"{name}: shapes {' and '.join(map(str, shapes))} do not broadcast. Counted from the "
            "last axis, sizes must be equal or 1."
        )
