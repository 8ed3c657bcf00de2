"""What the port knows of an expression: a few of its values, and how much they prove."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from burngen import containers


class Untranslatable(Exception):
    """Code that is left to the user. The message is the reason alone."""


class Sure(enum.IntEnum):
    EXACT = 0
    """The expression has one of the samples as its value, whatever the inputs are."""
    TYPED = 1
    """It has the type of one of them."""
    OPEN = 2
    """Code that did not run may give it any value."""


@dataclass(frozen=True, eq=False)
class Value:
    sure: Sure
    samples: tuple[Any, ...] = ()

    @staticmethod
    def of(samples: Iterable[Any], sure: Sure = Sure.EXACT) -> Value:
        distinct = tuple({identity(one): one for one in samples}.values())
        if not distinct:
            return Value(Sure.OPEN)
        only_none = sure is Sure.TYPED and all(one is None for one in distinct)
        return Value(Sure.EXACT if only_none else sure, distinct)

    @property
    def is_exact(self) -> bool:
        return self.sure is Sure.EXACT

    @property
    def is_known(self) -> bool:
        return self.is_exact and len(self.samples) == 1

    @property
    def only(self) -> Any:
        """The value of an expression that is known."""
        return self.samples[0]

    @property
    def is_none(self) -> bool:
        return self.is_known and self.only is None

    @property
    def present(self) -> list[Any]:
        return [one for one in self.samples if one is not None]

    def holds(self, *kinds: type) -> bool:
        """Whether there are samples besides None, and all of them are of these classes."""
        return bool(self.present) and all(isinstance(one, kinds) for one in self.present)

    def having(self, name: str) -> Value:
        """Without the samples that lack an attribute, such as the 0 that starts a sum."""
        found = tuple(one for one in self.samples if hasattr(one, name))
        return Value(self.sure, found) if found else self

    def truth(self) -> bool | None:
        """What `if` makes of it, if that is always the same."""
        if not self.is_exact or any(isinstance(x, torch.Tensor | np.ndarray) for x in self.samples):
            return None
        answers = set(map(bool, self.samples))
        return answers.pop() if len(answers) == 1 else None

    def loosened(self, sure: Sure = Sure.TYPED) -> Value:
        return Value(max(self.sure, sure), self.samples)

    def joined(self, other: Value) -> Value:
        return Value.of(self.samples + other.samples, max(self.sure, other.sure))

    def members(self) -> Value:
        """What a loop over it gives."""
        inside: list[Any] = []
        for one in self.present:
            if isinstance(one, torch.Tensor):
                inside.append(torch.empty(one.shape[1:], dtype=one.dtype, device="meta"))
            elif hasattr(one, "__len__") and hasattr(one, "__iter__"):
                inside += one
            else:
                return UNKNOWN
        was_seen = any(isinstance(one, torch.Tensor) and one.is_meta for one in inside)
        return Value.of(inside, Sure.TYPED if self.is_exact and was_seen else self.sure)


UNKNOWN = Value(Sure.OPEN)


def identity(value: Any) -> object:
    """Equal for values that the port need not tell apart."""
    if isinstance(value, torch.Tensor) and value.is_meta:
        return value.shape, value.dtype
    if inspect.ismethod(value):
        return id(value.__self__), value.__func__
    if (inside := containers.children(value)) is not None:
        return type(value), *((key, identity(item)) for key, item in inside)
    by_value = is_data(value) or isinstance(value, torch.device | range | slice)
    return repr(value) if by_value else id(value)


def sample(value: Any) -> Any:
    """A value that was seen, with the shape and dtype of each tensor in place of its data."""
    if isinstance(value, torch.Tensor):
        return torch.empty(value.shape, dtype=value.dtype, device="meta")
    if type(value) in (list, tuple):
        return type(value)(map(sample, value))
    if type(value) is dict:
        return {key: sample(item) for key, item in value.items()}
    return value


def is_data(value: Any) -> bool:
    """Whether a literal can spell it."""
    if type(value) in (list, tuple, torch.Size, dict):
        return all(map(is_data, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str) or isinstance(value, np.number)


def plain_data(value: Any) -> Any:
    """Data in Python's own types."""
    if isinstance(value, dict):
        return {plain_data(key): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain_data, value))
    return value.item() if isinstance(value, np.number) else value


def is_record(cls: Any) -> bool:
    return hasattr(cls, "__dataclass_fields__") or hasattr(cls, "_fields")


def is_live(value: Any) -> bool:
    """Whether it is or holds a module, a tensor or a module's method, which no literal replaces."""
    leaves = (getattr(leaf, "__self__", leaf) for leaf in containers.leaves(value))
    return any(isinstance(leaf, torch.nn.Module | torch.Tensor) for leaf in leaves)
