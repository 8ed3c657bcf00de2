"""Burn's initializers. Pass one to a layer as `initializer=`, or call its `param`.

Values are drawn on the host at first use, so one seed gives the same weights on every backend.
"""

from __future__ import annotations

import abc
import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from burngen.core import Param
from burngen.errors import ArgumentError
from burngen.tensor.ops import settings

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.random import Generator
    from numpy.typing import NDArray

    from burngen.backend import DeviceLike
    from burngen.tensor.dtypes import DTypeLike

Shape = tuple[int, ...]


class Initializer(abc.ABC):
    """A rule for a parameter's first value. For one of your own, subclass this and write `draw`."""

    @abc.abstractmethod
    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        """An array of this shape, with all its randomness taken from `rng`."""

    def param(
        self,
        shape: Shape,
        *,
        fan_in: int | None = None,
        fan_out: int | None = None,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> Param:
        """A lazy parameter.

        The fans default to those of a weight laid out as `[..., input, output]`, as Linear's is.
        """
        fan_in = math.prod(shape[:-1] or shape) if fan_in is None else fan_in
        fan_out = math.prod(shape[-1:]) if fan_out is None else fan_out
        return Param.lazy(shape, _Draw(self, max(fan_in, 1), max(fan_out, 1)), dtype, device)


@dataclass(slots=True, eq=False)
class _Draw:
    """An initializer with its fans. `Param.lazy` would be slow to find a `partial`'s signature."""

    initializer: Initializer
    fan_in: int
    fan_out: int

    def __call__(self, shape: Shape, rng: Generator) -> NDArray[Any]:
        return self.initializer.draw(shape, rng, fan_in=self.fan_in, fan_out=self.fan_out)


@dataclass(frozen=True)
class Constant(Initializer):
    """`value` everywhere."""

    value: float

    def __post_init__(self) -> None:
        settings.number("Constant", "value", self.value)

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        return np.full(shape, float(self.value))


@dataclass(frozen=True)
class Zeros(Initializer):
    """0 everywhere."""

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        return np.zeros(shape, np.float32)


@dataclass(frozen=True)
class Ones(Initializer):
    """1 everywhere."""

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        return np.ones(shape, np.float32)


@dataclass(frozen=True)
class Uniform(Initializer):
    """Uniform between `min` and `max`."""

    min: float = 0.0
    max: float = 1.0

    def __post_init__(self) -> None:
        low = settings.number("Uniform", "min", self.min)
        settings.number("Uniform", "max", self.max, least=low)

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        return _uniform(shape, rng, self.min, self.max)


@dataclass(frozen=True)
class Normal(Initializer):
    """Normal, with this mean and standard deviation."""

    mean: float = 0.0
    std: float = 1.0

    def __post_init__(self) -> None:
        settings.number("Normal", "mean", self.mean)
        settings.number("Normal", "std", self.std, least=0)

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        return _normal(shape, rng, self.mean, self.std)


@dataclass(frozen=True)
class TruncatedNormal(Initializer):
    """`Normal(mean, std)`, drawn again wherever it falls outside [`min`, `max`].

    The bounds are values, as in PyTorch's `trunc_normal_`, and not multiples of `std`: to cut at
    two deviations, write `TruncatedNormal(0, 0.02, -0.04, 0.04)`. They must keep 1% of the draws.
    """

    mean: float = 0.0
    std: float = 1.0
    min: float = -2.0
    max: float = 2.0

    def __post_init__(self) -> None:
        place = "TruncatedNormal"
        mean = settings.number(place, "mean", self.mean)
        scale = settings.number(place, "std", self.std, above=0) * math.sqrt(2)
        low = settings.number(place, "min", self.min)
        high = settings.number(place, "max", self.max, above=low)
        if math.erf((high - mean) / scale) - math.erf((low - mean) / scale) < 2 * 0.01:
            raise ArgumentError(
                f"{place}: less than 1% of Normal({self.mean}, {self.std}) lies between {low} and "
                f"{high}. Widen the bounds, or use Uniform."
            )

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        values = np.empty(math.prod(shape), np.float32)
        filled = 0
        while missing := values.size - filled:
            drawn = _normal((missing,), rng, self.mean, self.std)
            kept = drawn[(drawn >= self.min) & (drawn <= self.max)]
            values[filled : filled + kept.size] = kept
            filled += kept.size
        return values.reshape(shape)


@dataclass(frozen=True)
class _Scaled(Initializer):
    gain: float = 1.0

    def __post_init__(self) -> None:
        settings.number(type(self).__name__, "gain", self.gain, least=0)


@dataclass(frozen=True)
class KaimingUniform(_Scaled):
    """Uniform within ±gain * sqrt(3 / fan), where the fan is `fan_in` unless `fan_out_only`.

    The default gain is the paper's, for Relu. Layers default to a gain of 1 / sqrt(3).
    """

    gain: float = math.sqrt(2)
    fan_out_only: bool = False

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        bound = self.gain * math.sqrt(3 / (fan_out if self.fan_out_only else fan_in))
        return _uniform(shape, rng, -bound, bound)


@dataclass(frozen=True)
class KaimingNormal(_Scaled):
    """Normal with deviation gain / sqrt(fan), where the fan is `fan_in` unless `fan_out_only`."""

    gain: float = math.sqrt(2)
    fan_out_only: bool = False

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        fan = fan_out if self.fan_out_only else fan_in
        return _normal(shape, rng, 0, self.gain / math.sqrt(fan))


@dataclass(frozen=True)
class XavierUniform(_Scaled):
    """Uniform within ±gain * sqrt(6 / (fan_in + fan_out))."""

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        bound = self.gain * math.sqrt(6 / (fan_in + fan_out))
        return _uniform(shape, rng, -bound, bound)


@dataclass(frozen=True)
class XavierNormal(_Scaled):
    """Normal with deviation gain * sqrt(2 / (fan_in + fan_out))."""

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        return _normal(shape, rng, 0, self.gain * math.sqrt(2 / (fan_in + fan_out)))


@dataclass(frozen=True)
class Orthogonal(_Scaled):
    """`gain` times a random matrix with orthonormal rows or columns, whichever are fewer.

    Axes after the first count as one. A vector, such as a layer's bias, starts at zero.
    """

    def draw(self, shape: Shape, rng: Generator, fan_in: int, fan_out: int) -> NDArray[Any]:
        if len(shape) < 2:
            return np.zeros(shape, np.float32)
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        # Without the signs of r's diagonal, q would not be uniformly distributed.
        q *= self.gain * np.sign(np.diagonal(r))
        return np.ascontiguousarray(q if rows >= columns else q.T).reshape(shape)


_KINDS: list[type] = [Initializer, *Initializer.__subclasses__(), *_Scaled.__subclasses__()]
__all__ = sorted(kind.__name__ for kind in _KINDS if kind is not _Scaled)

# Uniform within ±1 / sqrt(fan_in), as in Burn and PyTorch.
DEFAULT = KaimingUniform(gain=1 / math.sqrt(3))


def maker(
    place: str,
    initializer: Initializer,
    dtype: DTypeLike | None,
    device: DeviceLike | None,
    fan_in: int | None = None,
    fan_out: int | None = None,
) -> Callable[[Shape], Param]:
    """Check a layer's arguments, and give the function from a shape to one of its parameters."""
    param = checked(place, initializer).param
    return functools.partial(param, fan_in=fan_in, fan_out=fan_out, dtype=dtype, device=device)


def checked(place: str, initializer: object) -> Initializer:
    """A layer's argument `initializer`, which must be one."""
    if not isinstance(initializer, Initializer):
        raise ArgumentError(
            f"{place}: initializer must be an instance such as nn.init.Normal(0, 0.02), "
            f"got {initializer!r}."
        )
    return initializer


def _uniform(shape: Shape, rng: Generator, low: float, high: float) -> NDArray[Any]:
    values = rng.random(shape, np.float32)
    values *= high - low
    values += low
    return values


def _normal(shape: Shape, rng: Generator, mean: float, std: float) -> NDArray[Any]:
    values = rng.standard_normal(shape, np.float32)
    values *= std
    values += mean
    return values
