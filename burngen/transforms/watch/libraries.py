"""Whose code a function or class is: the user's, which the watch reads, or a library's.

A library is pure if its results depend on its arguments alone. Any other may read a clock, a file
or state of its own, so the watch cannot vouch for a function that reaches it.
"""

import collections
import dataclasses
import datetime
import enum
import functools
import inspect
import logging
import operator
import pathlib
import re
import sys
import threading
import types
import typing
from typing import Any

import jax
import numpy as np

from burngen.core.foreign import ATOMS, NATIVE_METHODS, is_native
from burngen.transforms.watch.snapshots import ABSENT, BUFFERS, CACHE, CONTAINERS

_THIRD_PARTY = "burngen einops jax jaxlib ml_dtypes numpy optax"
_STANDARD = """
    abc argparse array bisect builtins cmath collections contextlib copy dataclasses datetime enum
    fnmatch fractions functools heapq itertools json logging math numbers operator pathlib re
    reprlib string struct textwrap types typing warnings
"""
_PURE = frozenset({*_THIRD_PARTY.split(), *_STANDARD.split()})

_EXCEPTIONS = {
    "argparse": {"parse_args", "parse_intermixed_args", "parse_known_args"},
    "burngen": {"load", "load_checkpoint", "load_file", "load_tensors", "read_checkpoint"},
    "datetime": {"astimezone", "fromtimestamp", "now", "today", "utcnow"},
    "jax": {"load"},
    "logging": {"getEffectiveLevel", "isEnabledFor"},
    "numpy": {"datetime64", "fromfile", "fromregex", "genfromtxt", "load", "loadtxt", "memmap"},
    # Much other code has these four names too, and what a function computes hardly needs them.
    "pathlib": {*dir(pathlib.Path)} - {*dir(pathlib.PurePath), "copy", "group", "info", "replace"},
    "thread": {"acquire", "locked"},
}
"""By package, the functions and methods that do look outside their arguments."""

IMPURE_BUILTINS = (eval, exec, globals, id, input, open, __import__)

TRANSPARENT = {*CONTAINERS, *BUFFERS, CACHE, collections.OrderedDict, collections.defaultdict}
TRANSPARENT |= {classmethod, functools.partial, object, property, staticmethod}
TRANSPARENT |= {*ATOMS, range, re.Pattern, slice, threading.local, types.SimpleNamespace}
TRANSPARENT |= {datetime.date, datetime.datetime, datetime.timedelta}
"""The types written in C whose items, attributes and slots are all that can change in them."""

_INERT: tuple[type, ...] = (logging.Logger, np.dtype, pathlib.PurePath)
_INERT += (type(threading.Lock()), type(threading.RLock()), types.UnionType)
_INERT += (types.EllipsisType, type(dataclasses.MISSING))
_INERT += (operator.itemgetter, type(sys.float_info), type(sys.version_info), typing.ForwardRef)


class Origin(enum.Enum):
    USER = enum.auto()
    PURE = enum.auto()
    UNKNOWN = enum.auto()


def package_of(module: object) -> str:
    """The top-level package. `_operator` is a part of `operator`."""
    package = str(module).partition(".")[0]
    return package.lstrip("_") if package in sys.stdlib_module_names else package


def exceptions_of(code: Any) -> set[str]:
    """The impure functions and methods in the package of this function or class."""
    return _EXCEPTIONS.get(package_of(getattr(code, "__module__", None)), set())


def is_exception(value: Any) -> bool:
    """Whether this is one of the impure functions or classes of a pure library."""
    is_code = type(value) in (type, types.BuiltinFunctionType, types.FunctionType)
    return (is_code or is_published(value)) and value.__name__ in exceptions_of(value)


def module_of(value: Any) -> str:
    """The name of the Python module that holds the code of a function or class."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, type) and value.__module__ in ("abc", "builtins", "types"):
        # `exec` and `make_dataclass` leave these names on a class of the user's.
        return value.__module__ if is_native(value) or is_published(value) else ""
    if not isinstance(value, types.FunctionType):
        return str(value.__module__)
    # Not `__module__`, which a wrapper copies from what it wraps.
    if value.__code__.co_filename.startswith("<burngen"):
        return "burngen"
    if "__create_fn__" in value.__code__.co_qualname:
        return "dataclasses"
    return str(value.__globals__.get("__name__"))


def is_published(value: Any) -> bool:
    """Whether a pure library offers this by name. What it makes of a user's function is not."""
    if package_of(type(value).__module__) not in _PURE or not callable(value):
        return False
    module = getattr(value, "__module__", type(value).__module__)
    home = vars(sys.modules.get(module, types)) if package_of(module) in _PURE else {}
    return home.get(getattr(value, "__name__", "")) is value


def is_inert(value: Any) -> bool:
    """Whether a value holds nothing that could change a result."""
    kind = type(value)
    is_number = issubclass(kind, np.generic) and kind is not np.void  # That one is a view.
    if is_number or issubclass(kind, _INERT) or isinstance(value, jax.Array):
        return True
    if value is ABSENT or value is sys.stdout or value is sys.stderr or is_published(value):
        return True
    is_standard = package_of(kind.__module__) in ("builtins", "burngen", "collections")
    if is_standard and hasattr(kind, "__get__") and not (callable(value) or kind in TRANSPARENT):
        return True  # A slot or a field.
    if kind in (types.ClassMethodDescriptorType, *NATIVE_METHODS):
        return package_of(value.__objclass__.__module__) in _PURE
    # A compiled function's cache of programs is no part of what it computes.
    return kind.__module__ == "burngen.transforms.jit"


class Origins:
    """The user's code is all that is not installed, and the packages of the function and models."""

    def __init__(self, function: Any) -> None:
        self._own: set[str] = set()
        self.adopt(inspect.unwrap(function))

    def adopt(self, code: Any) -> None:
        """Read the package of this function or class as the user's, even if it is installed."""
        self._own.add(package_of(getattr(code, "__module__", None)))

    def of(self, module: str) -> Origin:
        package = package_of(module)
        if package in _PURE and not module.startswith("numpy.random"):
            return Origin.PURE
        if package in _PURE or module.partition(".")[0] in sys.stdlib_module_names:
            return Origin.UNKNOWN
        # A notebook has no file.
        home = sys.modules.get(module)
        file = pathlib.PurePath((vars(home).get("__file__") if home else None) or "")
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
        if file.suffix in (".so", ".pyd") or (is_installed and package not in self._own):
            return Origin.UNKNOWN
        return Origin.USER

    def is_open(self, kind: type) -> bool:
        """Whether an object of this class holds nothing but its items and attributes."""
        return all(
            cls in TRANSPARENT
            or cls.__module__ == "typing"
            or not (is_native(cls) or self.of(cls.__module__) is Origin.UNKNOWN)
            for cls in kind.__mro__
        )
