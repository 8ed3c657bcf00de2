"""Importing each file of layers when a program first names one, which keeps start-up short."""

import dis
import importlib
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

from burngen.tensor.advice import NN_HABITS


def serve(package: str) -> Callable[[str], Any]:
    """Set the `__all__` of the calling package from its imports, and give its `__getattr__`."""
    homes = _exports(sys._getframe(1).f_code)
    namespace = vars(sys.modules[package])
    namespace["__all__"] = sorted(homes)

    def load(name: str) -> Any:
        if f"{package}.{name}" in homes.values():
            return importlib.import_module(f"{package}.{name}")
        if name not in homes:
            advice = f". Use {NN_HABITS[name]}." if name in NN_HABITS else ""
            raise AttributeError(f"module {package!r} has no attribute {name!r}{advice}")
        return namespace.setdefault(name, getattr(importlib.import_module(homes[name]), name))

    class Package(types.ModuleType):
        @property
        def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
            """So that `vars`, `dir` and Python's "Did you mean" see every name."""
            for name in sorted(homes.keys() - namespace.keys()):
                load(name)
            return namespace

        def __reduce__(self) -> tuple[Any, ...]:
            """By name. cloudpickle does that only for a module of the plain class."""
            return importlib.import_module, (package,)

    sys.modules[package].__class__ = Package
    return load


def _exports(code: types.CodeType) -> dict[str, str]:
    """The `file` of each `from file import name as name` in `code`, whether or not it runs.

    This reads the compiled code, because a frozen program has no source.
    """
    homes, file = {}, ""
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for step, following in itertools.pairwise(steps):
        if step.opname == "IMPORT_NAME":
            file = step.argval
        elif step.opname == "IMPORT_FROM" and following.argval == step.argval:
            homes[step.argval] = file
    return homes
