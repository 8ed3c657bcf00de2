"""Generated methods that IPython's autoreload can bring up to date.

It gives an old function the new one's code and attributes, but cannot give it the new closure, in
which `dataclasses` keeps default factories and more. Where only a literal in a class body has
changed, it just sets that attribute of the class, and runs no decorator.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_LITERALS = (type(None), bool, int, float, complex, str, bytes, tuple)


def reloadable(method: Callable[..., Any], owners: Mapping[str, type]) -> Callable[..., Any]:
    """`method`, behind a function that keeps all it knows in attributes.

    Args:
        owners: The class that declares each argument. Its attribute is that argument's default.
    """

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        for name, position, owner in known.defaults:
            if position >= len(args) and name not in kwargs and name in vars(owner):
                kwargs[name] = vars(owner)[name]
        return known.__wrapped__(self, *args, **kwargs)

    known: Any = call
    known.defaults = [
        (name, position, owners[name])
        for name, position, default in _defaults(inspect.unwrap(method))
        if name in owners and type(default) in _LITERALS
    ]
    return call


def _defaults(method: Any) -> Iterator[tuple[str, int, object]]:
    """Each argument with a default, and its position. A signature would evaluate annotations."""
    names = method.__code__.co_varnames[1 : method.__code__.co_argcount]
    defaults = method.__defaults__ or ()
    for position, default in enumerate(defaults, len(names) - len(defaults)):
        yield names[position], position, default
    for name, default in (method.__kwdefaults__ or {}).items():
        yield name, sys.maxsize, default
