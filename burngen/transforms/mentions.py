"""The names that a function's bytecode uses."""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import types
from collections import Counter
from typing import NamedTuple

_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")


class Mentions(NamedTuple):
    """The names in some code, by how it uses them."""

    globals: frozenset[str] = frozenset()
    read: frozenset[str] = frozenset()
    """Attributes whose value it takes."""
    called: frozenset[str] = frozenset()
    """Attributes that it calls."""
    stored: frozenset[str] = frozenset()
    """Attributes that it assigns."""
    strings: frozenset[str] = frozenset()
    fed_back: frozenset[str] = frozenset()
    """Variables and attributes that it assigns, and reads for more than a `+=`."""
    direct: frozenset[tuple[str, str]] = frozenset()
    """Each `variable.attribute`."""
    escaping: frozenset[str] = frozenset()
    """Variables that it uses in any other way, after which any code may read their attributes."""

    def attributes_of(self, variable: str) -> frozenset[str] | None:
        """All the attributes of a variable that the code can use, or None if that is unknown."""
        if variable in self.escaping:
            return None
        return frozenset(attribute for name, attribute in self.direct if name == variable)

    def joined(self, other: Mentions) -> Mentions:
        return Mentions._make(map(operator.or_, self, other))


@functools.lru_cache(maxsize=1024)
def mentions_of(code: types.CodeType) -> Mentions:
    """What `code` and the functions inside it mention."""
    uses: dict[str, Counter[str]] = {kind: Counter() for kind in ("LOAD", "STORE", "CALL")}
    globals_: set[str] = set()
    attributes: set[str] = set()
    for step in dis.get_instructions(code):
        verb, _, place = step.opname.partition("_")
        if verb not in ("LOAD", "STORE"):
            continue
        if place == "METHOD" or (place == "ATTR" and "NULL" in step.argrepr):
            uses["CALL"][step.argval] += 1
        elif place in ("ATTR", "SUPER_ATTR", "GLOBAL", "NAME", "DEREF"):
            uses[verb][step.argval] += 1
            if place != "DEREF":
                (attributes if "ATTR" in place else globals_).add(step.argval)
    loads, stores = uses["LOAD"], uses["STORE"]
    strings = frozenset(text for text in code.co_consts if isinstance(text, str))
    found = Mentions(
        frozenset(globals_),
        frozenset(attributes & loads.keys()).union(strings if "getattr" in globals_ else ()),
        frozenset(uses["CALL"]),
        frozenset(attributes & stores.keys()),
        strings,
        frozenset(name for name in stores if loads[name] > stores[name]) - set(code.co_cellvars),
        *_receivers(code),
    )
    inner = (mentions_of(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return functools.reduce(Mentions.joined, inner, found)


def _receivers(code: types.CodeType) -> tuple[frozenset[tuple[str, str]], frozenset[str]]:
    """The `direct` and `escaping` of `code` itself."""
    direct: set[tuple[str, str]] = set()
    escaping = set(code.co_varnames[:1] if "super" in code.co_names else ())
    steps: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        # `x.n += 1` has a COPY between the variable and its attribute.
        if step.opname == "LOAD_ATTR" and len(steps) > 1 and steps[-1].opname == "COPY":
            steps.pop()
        if step.opname != "EXTENDED_ARG":
            steps.append(step)
    for step, after in itertools.pairwise(steps):
        if any(load in step.opname for load in _VARIABLE_LOADS):
            # From Python 3.13 on, one instruction may load two variables.
            *others, name = step.argval if isinstance(step.argval, tuple) else [step.argval]
            escaping.update(others)
            if after.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"):
                direct.add((name, after.argval))
            else:
                escaping.add(name)
    return frozenset(direct), frozenset(escaping)
