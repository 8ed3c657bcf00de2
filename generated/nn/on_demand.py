"""Importing each file of layers when a program first names one, which keeps start-up short."""

import importlib
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

from burngen.tensor.advice import NN_HABITS


def serve(package: str, files: Mapping[str, str]) -> Callable[[str], Any]:
    """The `__getattr__` of `package`, given the names in each file, with spaces between them."""
    homes = {name: file for file, names in files.items() for name in names.split()}
    namespace = vars(sys.modules[package])

    def load(name: str) -> Any:
        if name in files:
            return importlib.import_module(f"{package}.{name}")
        if name not in homes:
            advice = f". Use {NN_HABITS[name]}." if name in NN_HABITS else ""
            raise AttributeError(f"module {package!r} has no attribute {name!r}{advice}")
        return namespace.setdefault(name, getattr(load(homes[name]), name))

    class Package(types.ModuleType):
        @property
        def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
            """So that `vars`, `dir` and Python's "Did you mean" see every name."""
            for name in homes.keys() - namespace.keys():
                load(name)
            return namespace

        def __reduce__(self) -> tuple[Any, ...]:
            """By name. cloudpickle does that only for a module of the plain class."""
            return importlib.import_module, (package,)

    sys.modules[package].__class__ = Package
    return load
