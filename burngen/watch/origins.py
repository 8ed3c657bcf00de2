"""Telling the user's code, which the watch reads, from a library's, which it does not."""

import dataclasses
import inspect
import sys
import sysconfig
import threading
import types
from typing import Any

from burngen.core.foreign import ATOMS, OPAQUE
from burngen.watch.snapshots import BUFFERS, has_tensors

KNOWN = ("burngen", "jax", "jaxlib", "numpy", "builtins", "functools", "itertools", "math")
"""Packages that neither keep the user's settings nor read attributes which no code names."""
CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_NOT_RUN = (*CONSTRUCTORS, "__init_subclass__", "__del__", "__repr__", "__annotate_func__")
_OPEN = (types.ModuleType, types.MappingProxyType, tuple, *BUFFERS)
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


class Users:
    """The user's code: all that is not installed, and the compiled function's own package."""

    def __init__(self, function: Any) -> None:
        self._package = package_of(getattr(inspect.unwrap(function), "__module__", ""))

    def wrote(self, value: Any) -> bool:
        """Whether `value` is a function, class or Python module of the user's."""
        if isinstance(value, types.FunctionType):
            # Not `__module__`, which a wrapper copies from what it wraps.
            module, file = value.__globals__.get("__name__"), value.__code__.co_filename
        elif isinstance(value, types.ModuleType | type):
            module = value.__module__ if isinstance(value, type) else value.__name__
            home = sys.modules.get(value.__module__) if isinstance(value, type) else value
            names = vars(home) if home else {}
            # A notebook has no file, and a built-in module has no Python code.
            built_in = "<frozen" if names.get("__spec__") else ""
            file = names.get("__file__") or next(iter(names.get("__path__", ())), built_in)
        else:
            return False
        if package_of(module) in KNOWN or file.startswith(("<burngen", "<frozen")):
            return False
        return package_of(module) == self._package or not file.startswith(_INSTALLED)

    def own(self, value: Any) -> bool:
        """Whether only the user's code decides what attributes an object has."""
        kind, package = type(value), package_of(type(value).__module__)
        if issubclass(kind, types.SimpleNamespace | threading.local) or package == "argparse":
            return True
        return self.wrote(kind) or (dataclasses.is_dataclass(kind) and package not in KNOWN)

    def implicit_methods(self, cls: type) -> list[str]:
        """The user's methods that Python or a library may call, although no code names them."""
        mine = [base for base in cls.__mro__ if self.wrote(base)]
        # Generated methods, a module's or a dataclass's, would count as reading every field.
        others = [x for x in cls.__mro__ if x not in mine and not hasattr(cls, "__burngen__")]
        return [
            key
            for base in mine
            for key, member in vars(base).items()
            if key[:2] == "__" or key in ("forward", "get") or any(hasattr(x, key) for x in others)
            if key not in _NOT_RUN and hasattr(type(member), "__get__")
            if key in ("forward", "__call__") or self._is_written(inspect.unwrap(member))
        ]

    def _is_written(self, member: Any) -> bool:
        is_function = isinstance(member, types.FunctionType) and self.wrote(member)
        return is_function and "__create_fn__" not in member.__code__.co_qualname

    def has_hooks(self, cls: type) -> bool:
        """Whether the user's code runs on any use of an attribute."""
        hooks = ("__getattr__", "__getattribute__", "__setattr__")
        return any(self._is_written(getattr(cls, hook, None)) for hook in hooks)

    def data_names(self, value: Any) -> list[str]:
        """The attributes of an object that are no methods."""
        is_class = isinstance(value, type)
        names = [*vars(value)] if type(value).__dictoffset__ and not is_class else []
        for cls in value.__mro__ if is_class else type(value).__mro__:
            for key, member in vars(cls).items():
                is_data = key[0] != "_" and not hasattr(type(member), "__get__") and self.wrote(cls)
                names += [key] if is_data or key in vars(cls).get("__slots__", ()) else []
        return [key for key in names if not key.startswith("__")]


def is_fixed(value: Any) -> bool:
    """Whether a value holds nothing that could change a result, as a number, path or dtype."""
    kind, package = type(value), package_of(type(value).__module__)
    if kind in ATOMS or kind is object or value is sys.stdout or value is sys.stderr:
        return True
    if kind is tuple or kind is frozenset:
        return all(map(is_fixed, value))
    if callable(value) or has_tensors(value) or issubclass(kind, _OPEN):
        return False
    is_value = kind.__hash__ is not None and any("__eq__" in vars(x) for x in kind.__mro__[:-1])
    is_value &= not dataclasses.is_dataclass(kind)  # A frozen one may hold a list.
    is_standard = is_value and (package in sys.stdlib_module_names or package == "numpy")
    return is_standard or package in ("burngen", "jax", "jaxlib") or issubclass(kind, OPAQUE)


def is_wrapper(kind: type) -> bool:
    """Whether a class looks up items in attributes that are in sight, as UserDict does."""
    is_native = any(inspect.isbuiltin(vars(cls).get("__new__")) for cls in kind.__mro__[:-1])
    lookups = (getattr(kind, name, None) for name in ("__getitem__", "__getattr__"))
    return not is_native and any(map(inspect.isfunction, lookups))
