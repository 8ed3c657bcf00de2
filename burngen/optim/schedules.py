"""Learning-rate schedules: functions of the number of steps taken so far, which starts at 0."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from burngen.errors import ArgumentError

Schedule: TypeAlias = Callable[[int], float]


def check_settings(owner: object, *names: str, low: float = 0, below: float = math.inf) -> None:
    """Raise unless these attributes are numbers from `low` up to, but excluding, `below`."""
    for name in names:
        check_number(f"{type(owner).__name__}: {name}", getattr(owner, name), low, below)


def check_rate(place: str, lr: object) -> None:
    """Raise unless `lr` is a number of at least 0, a schedule, or a dict of these."""
    for rate in lr.values() if isinstance(lr, Mapping) else [lr]:
        if not callable(rate):
            check_number(place, rate)


def check_number(place: str, value: Any, low: float = 0, below: float = math.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not low <= float(value) < below
    ):
        limit = f" and below {below}" if below < math.inf else ""
        raise ArgumentError(f"{place} must be a number of at least {low}{limit}, got {value!r}.")


@dataclass(frozen=True)
class Constant:
    """`lr` at every step, as a plain number gives."""

    lr: float

    def __post_init__(self) -> None:
        check_settings(self, "lr")

    def __call__(self, step: int) -> float:
        return self.lr


@dataclass(frozen=True)
class LinearWarmup:
    """A straight line from `start` over `steps` steps, and then `lr`.

    `lr` is a number, or a schedule that begins its own count where the warm-up ends.
    """

    lr: float | Schedule
    steps: int
    start: float = 0.0

    def __post_init__(self) -> None:
        if not callable(self.lr):
            check_settings(self, "lr")
        check_settings(self, "steps", "start")

    def __call__(self, step: int) -> float:
        peak = self.lr(max(step - self.steps, 0)) if callable(self.lr) else self.lr
        return peak if step >= self.steps else self.start + (peak - self.start) * step / self.steps


@dataclass(frozen=True)
class CosineDecay:
    """Half a cosine from `lr` down to `final` over `steps` steps, and then `final`."""

    lr: float
    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        check_settings(self, "lr", "final")
        check_settings(self, "steps", low=1)

    def __call__(self, step: int) -> float:
        remaining = (1 + math.cos(math.pi * min(step / self.steps, 1))) / 2
        return self.final + (self.lr - self.final) * remaining


@dataclass(frozen=True)
class ExponentialDecay:
    """`lr * gamma ** step`."""

    lr: float
    gamma: float

    def __post_init__(self) -> None:
        check_settings(self, "lr", "gamma")

    def __call__(self, step: int) -> float:
        return self.lr * self.gamma**step


@dataclass(frozen=True)
class StepDecay:
    """`lr`, multiplied by `gamma` after every `step_size` steps."""

    lr: float
    step_size: int
    gamma: float = 0.1

    def __post_init__(self) -> None:
        check_settings(self, "lr", "gamma")
        check_settings(self, "step_size", low=1)

    def __call__(self, step: int) -> float:
        return self.lr * self.gamma ** (step // self.step_size)


@dataclass(frozen=True)
class Noam:
    """The Transformer paper's rate: it rises for `warmup_steps`, and then falls as 1 / sqrt(t).

    With `t = step + 1`: `factor / sqrt(model_size) * min(t ** -0.5, t / warmup_steps ** 1.5)`.
    """

    factor: float
    warmup_steps: int = 4000
    model_size: int = 512

    def __post_init__(self) -> None:
        check_settings(self, "factor")
        check_settings(self, "warmup_steps", "model_size", low=1)

    def __call__(self, step: int) -> float:
        t = step + 1
        return self.factor * math.sqrt(min(1 / t, t * t / self.warmup_steps**3) / self.model_size)
