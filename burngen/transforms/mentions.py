"""The names that a function's bytecode uses."""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import types
from typing import NamedTuple

from burngen.transforms.paths import Path, taken_by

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
    taken: frozenset[Path] = frozenset()
    """What it reads for more than an update, such as a `+=`."""
    direct: frozenset[tuple[str, str]] = frozenset()
    """Each `variable.attribute`."""
    escaping: frozenset[str] = frozenset()
    """Variables that it uses in any other way, after which any code may read their attributes."""

    def attributes_of(self, variable: str) -> frozenset[str] | None:
        """All the attributes of a variable that the code can use, or None if that is unknown."""
        if variable in self.escaping:
            return None
        return frozenset(attribute for name, attribute in self.direct if name == variable)

    def paths_from(self, variable: str) -> frozenset[Path]:
        """What the code takes of a variable. The empty path is its whole value."""
        return frozenset(path[1:] for path in self.taken if path[0] == variable)

    def joined(self, other: Mentions) -> Mentions:
        return Mentions._make(map(operator.or_, self, other))


@functools.lru_cache(maxsize=1024)
def mentions_of(code: types.CodeType) -> Mentions:
    """What `code` and the functions inside it mention."""
    uses: dict[str, set[str]] = {kind: set() for kind in ("LOAD", "STORE", "CALL")}
    globals_: set[str] = set()
    for step in dis.get_instructions(code):
        verb, _, place = step.opname.partition("_")
        if verb not in ("LOAD", "STORE"):
            continue
        if place == "METHOD" or (place == "ATTR" and "NULL" in step.argrepr):
            uses["CALL"].add(step.argval)
        elif place in ("ATTR", "SUPER_ATTR"):
            uses[verb].add(step.argval)
        elif place in ("GLOBAL", "NAME"):
            globals_.add(step.argval)
    strings = frozenset(text for text in code.co_consts if isinstance(text, str))
    found = Mentions(
        frozenset(globals_),
        frozenset(uses["LOAD"]).union(strings if "getattr" in globals_ else ()),
        frozenset(uses["CALL"]),
        frozenset(uses["STORE"]),
        taken_by(code),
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
