"""What an expression can turn out to be when it is read and not run.

Besides the kinds here, a value is a `Class`, a module's `Location`, a literal, or the real object
from a trusted module: `typing`, burngen itself and a few more.
"""

from __future__ import annotations

import enum
import importlib
import importlib.util
import sys
import types
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from burngen.derive.hints import MOST_PARTS, Huge
from burngen.static.finder import Location

MOST_ALTERNATIVES = 32
"""A name or an expression with more possible values is unknown."""

_TRUSTED = {"builtins", "collections", "collections.abc", "dataclasses", "enum", "types", "typing"}
# These are slow to parse, and none of their classes is a module.
_LARGE = {"equinox", "flax", "jax", "jaxlib", "jaxtyping", "matplotlib", "ml_dtypes", "numpy"}
_LARGE |= {"optax", "pandas", "pytest", "scipy", "sklearn", "tensorflow", "torch", "transformers"}


class Opaque(enum.Enum):
    """A value about which little is known."""

    UNKNOWN = "anything at all"
    FOREIGN = "something from a library that has nothing to do with burngen"
    UNBOUND = "a name without a value"


@dataclass(frozen=True)
class Either:
    """One of several values, depending on the path that the program takes."""

    values: tuple[object, ...]


@dataclass(frozen=True)
class Trusted:
    """A module that is safe to import, because it is not the user's."""

    name: str

    def attribute(self, name: str) -> object:
        if self.name.startswith("burngen.port."):  # These import PyTorch, and hold no layers.
            return Opaque.FOREIGN
        module = importlib.import_module(self.name)
        if name.startswith("_"):
            return Opaque.UNBOUND
        value = getattr(module, name, Opaque.UNBOUND)
        if value is Opaque.UNBOUND or isinstance(value, types.ModuleType):
            return self.submodule(name)
        return value

    def submodule(self, name: str) -> object:
        inner = f"{self.name}.{name}"
        if inner == "burngen.nn":  # The layers are read like anybody's code.
            folder = Path(__file__).resolve().parents[1] / "nn"
            return Location(folder / "__init__.py", (folder,))
        if inner in _TRUSTED:
            return Trusted(inner)
        is_package = hasattr(importlib.import_module(self.name), "__path__")
        return Trusted(inner) if is_package and importlib.util.find_spec(inner) else Opaque.UNBOUND

    def exports(self) -> list[str]:
        module = importlib.import_module(self.name)
        return list(getattr(module, "__all__", None) or vars(module))


def library(module: str) -> Trusted | Opaque | None:
    """A top-level module whose source is never read, or None for any other."""
    if module in _LARGE:
        return Opaque.FOREIGN
    if module == "typing_extensions":
        return Trusted("typing")
    return Trusted(module) if module in _TRUSTED or module == "burngen" else None


def is_standard(module: str) -> bool:
    return module in sys.stdlib_module_names


def alternatives(value: object) -> tuple[object, ...]:
    return value.values if isinstance(value, Either) else (value,)


def is_huge(value: object) -> bool:
    """Whether a type or a list has too many parts. Each alias can double their number."""
    pending = [value]
    for _ in range(MOST_PARTS):
        if not pending:
            return False
        if (one := pending.pop()) is Huge:
            break
        if isinstance(one, Either):
            pending += one.values
        else:
            pending += one if isinstance(one, list | tuple) else typing.get_args(one)
    return True


def either(values: Iterable[object]) -> object:
    """The value that is one of `values`. Where a name is unbound, using it fails anyway."""
    distinct: list[object] = []
    for value in values:
        for one in alternatives(value):
            if one is not Opaque.UNBOUND and one not in distinct:
                distinct.append(one)
        if len(distinct) > MOST_ALTERNATIVES:
            return Opaque.UNKNOWN
    if len(distinct) > 1:
        return Either(tuple(distinct))
    return distinct[0] if distinct else Opaque.UNBOUND
