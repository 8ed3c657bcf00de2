"""Which members of a class or a Python module a function may come to use.

A method that no reached code names cannot run, unless Python or a library calls it unasked. So a
model may have a `save` that writes files, and its `forward` is still pure.
"""

import inspect
import types
from typing import Any

import numpy as np

from burngen.core.calls import unhooked

_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_NOT_RUN = {*_CONSTRUCTORS, "__annotate_func__", "__del__", "__init_subclass__", "__subclasshook__"}
_CONSTRUCTING = {"__class__", "replace", "type"}
"""With these names, code can make an object without naming its class."""
_REFLECTIVE = {"__dict__", "__getattribute__", "attrgetter", "methodcaller"}
_REFLECTIVE |= {"dir", "getattr", "hasattr", "vars"}
"""With these, it can use any member without naming it."""
_PROTOCOLS = {*dir(dict), *(set(dir(np.ndarray)) & set(dir(np)))}
_PROTOCOLS |= {"_missing_", "tree_flatten", "tree_flatten_with_keys", "tree_unflatten"}
"""The methods that pure libraries call on what they are given."""


class Members:
    """What the code that has been reached so far says about the members that it may use."""

    def __init__(self) -> None:
        self.names = {"__call__", "forward"}
        """Every global, attribute and module that it names."""
        self.classes: set[type] = set()
        """The classes that it holds as values, and so may call."""
        self._protocols = set(_PROTOCOLS)

    @property
    def is_reflective(self) -> bool:
        return not self.names.isdisjoint(_REFLECTIVE)

    def add_layer(self, cls: type) -> None:
        """A built-in layer calls its children, for which a module of the user's may stand in."""
        for method in filter(inspect.isfunction, map(unhooked, vars(cls).values())):
            self._protocols.update(inspect.unwrap(method).__code__.co_names)

    def wanted(self, space: Any, libraries: list[type]) -> set[str]:
        """The names that count in a space that is not a pure library's.

        `libraries` has its bases that are, whose code may call what the class overrides.
        """
        table, wanted = vars(space), set(self.names)
        if self.is_reflective:
            wanted |= set(filter(_is_ordinary, table))
        if isinstance(space, types.ModuleType):
            return wanted | {"__getattr__"}
        unasked = self._protocols.union(*map(dir, libraries))
        for key, member in table.items():
            if not hasattr(type(member), "__get__"):
                counts = _is_ordinary(key)
            else:  # A pattern of `match` reads a property without naming it.
                counts = key.startswith("__") or key in unasked or isinstance(member, property)
            if counts and key not in _NOT_RUN:
                wanted.add(key)
        makes_itself = any(isinstance(table.get(key), classmethod) for key in self.names)
        is_made = makes_itself or any(space in cls.__mro__ for cls in self.classes)
        return wanted | _CONSTRUCTORS if is_made or self.names & _CONSTRUCTING else wanted


def _is_ordinary(name: str) -> bool:
    """Whether a member is the user's, and not what Python or burngen keeps about a class."""
    return not name.startswith(("__", "_abc_", "_bg_"))
