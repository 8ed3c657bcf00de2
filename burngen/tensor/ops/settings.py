"""Checks of the settings that layers and their functions take. `place` names the caller."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from burngen.backend.lengths import Length, dim, is_dynamic
from burngen.errors import ArgumentError
from burngen.tensor.checks import is_symbol

Sizes: TypeAlias = int | Sequence[int]
"""One integer for each spatial axis, or one for all."""
Padding: TypeAlias = int | Sequence[int | Sequence[int]] | Literal["same", "valid"]
"""As `Sizes`, where an axis may also have a (before, after) pair."""
Amount: TypeAlias = int | tuple[int, int]

# Functions check their settings at each call, where making a union would take most of the time.
_INTEGER = (int, np.integer)
_REAL = (float, numbers.Real)
_BOOL = (bool, np.bool_)


def count(place: str, name: str, value: object, least: int = 1) -> int:
    """An integer of at least `least`."""
    if isinstance(value, _INTEGER) and not isinstance(value, bool) and value >= least:
        return value if type(value) is int else _whole(value)
    raise ArgumentError(f"{place}: {name} must be an integer of at least {least}, got {value!r}.")


def _whole(value: Any) -> int:
    whole: int = value if is_symbol(value) else int(value)
    return whole


def divisor(place: str, name: str, value: object, whole_name: str, whole: int) -> int:
    """A `count` that divides `whole`, which is the setting `whole_name`."""
    if whole % (part := count(place, name, value)):
        raise ArgumentError(f"{place}: {name} must divide {whole_name}, got {part} and {whole}.")
    return part


def counts(place: str, name: str, value: object, axes: int, least: int = 1) -> tuple[int, ...]:
    """One `count` per axis, from as many or from one for all."""
    if not isinstance(value, Sequence) or isinstance(value, str):
        return (count(place, name, value, least),) * axes
    if len(value) != axes:
        raise ArgumentError(
            f"{place}: {name} must be an integer or a sequence of {axes}, got {value!r}."
        )
    return tuple(count(place, name, item, least) for item in value)


def pair(place: str, name: str, value: object, least: int = 1) -> tuple[int, int]:
    """`counts` for height and width."""
    height, width = counts(place, name, value, 2, least)
    return height, width


def number(
    place: str,
    name: str,
    value: object,
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    most: float = math.inf,
) -> float:
    """A finite real number within the given bounds."""
    if isinstance(value, _REAL) and not isinstance(value, bool):
        real: Any = value if type(value) is float or is_symbol(value) else float(value)
        if type(real) is Length or type(least) is Length:  # type: ignore[comparison-overlap]
            fits = _ordered(least, real) and _ordered(real, most) and not _ordered(real, above)
        else:
            fits = math.isfinite(real) and least <= real <= most and real > above
        if fits:
            return real  # type: ignore[no-any-return]
    bounds = {"at least": least, "above": above, "at most": most}
    words = [
        f"{word} {bound if is_dynamic(bound) else format(bound, 'g')}"
        for word, bound in bounds.items()
        if is_dynamic(bound) or math.isfinite(bound)
    ]
    expected = f"a number that is {' and '.join(words) or 'finite'}"
    raise ArgumentError(f"{place}: {name} must be {expected}, got {value!r}.")


def _ordered(low: Any, high: Any) -> bool:
    """`low <= high`, where either may be a dynamic size, which compares only with integers."""
    if is_dynamic(low) == is_dynamic(high):
        return bool(low <= high)
    if is_dynamic(low):
        return bool(high > 0 if math.isinf(high) else low <= math.floor(high))
    return bool(low < 0 if math.isinf(low) else math.ceil(low) <= high)


def flag(place: str, name: str, value: object) -> bool:
    """True or False, and nothing that is merely truthy."""
    if isinstance(value, _BOOL):
        return bool(value)
    raise ArgumentError(f"{place}: {name} must be True or False, got {value!r}.")


def integer(place: str, name: str, value: object) -> int:
    """An integer of either sign."""
    if isinstance(value, _INTEGER) and not isinstance(value, bool):
        return value if type(value) is int else _whole(value)
    raise ArgumentError(f"{place}: {name} must be an integer, got {value!r}.")


def choice(place: str, name: str, value: object, options: Iterable[str]) -> str:
    """One of `options`."""
    if isinstance(value, str) and value in options:
        return value
    listed = ", ".join(f'"{option}"' for option in options)
    raise ArgumentError(f"{place}: {name} must be one of {listed}, got {value!r}.")


def padding(place: str, value: object, axes: int) -> tuple[Amount, ...] | Literal["same"]:
    """The padding of each axis, which is a pair only where its sides differ; or "same"."""
    if isinstance(value, str):
        if value == "same":
            return "same"
        if value == "valid":
            return (0,) * axes
        raise ArgumentError(f'{place}: padding must be "same", "valid" or integers, got {value!r}.')
    if isinstance(value, Sequence) and axes == 1 and len(value) == 2:
        value = [value]
    if not isinstance(value, Sequence) or len(value) != axes:
        return counts(place, "padding", value, axes, least=0)
    pairs = (pair(place, "padding", amount, least=0) for amount in value)
    return tuple(
        before if dim(before) == dim(after) else (before, after) for before, after in pairs
    )


def sides(amounts: Iterable[Amount]) -> tuple[tuple[int, int], ...]:
    """Checked padding as (before, after) for each axis."""
    return tuple(each if isinstance(each, tuple) else (each, each) for each in amounts)
