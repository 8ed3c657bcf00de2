"""The names that some code uses, and the attributes and items that it goes straight on to.

`config.sizes[0]` is the path `("sizes", (0,))` from `config`. Any other use of a name has the empty
path, which stands for the whole value. Paths only spare traces: where the bytecode is unknown,
every path is empty, and nothing is missed.
"""

import dis
import functools
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

Path: TypeAlias = tuple[Any, ...]
"""Steps from a value: an attribute's name, or `(key,)` for an item."""
LENGTH = "__len__"
"""The last step of a path whose value only goes to the global `len`."""

KNOWN_PYTHON = sys.implementation.name == "cpython" and sys.version_info < (3, 16)
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_NO_VARIABLE = (*_ATTRIBUTE, "DELETE_ATTR", "IMPORT_FROM", "LOAD_SUPER_ATTR", "STORE_ATTR")
_LOADS = ("LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_GLOBAL")
_SEE_VARIABLES = frozenset({"locals", "super", "vars"})


class Uses(NamedTuple):
    globals: list[tuple[str, Path]]
    variables: list[tuple[str, Path]]
    """Of its parameters and closed-over variables."""
    imports: list[str]
    names: list[str]
    """Every global, attribute and module that it names, also in a string for `getattr`."""


@functools.lru_cache(maxsize=1024)
def uses_of(code: types.CodeType) -> Uses:
    """What some code, and the functions inside it, use."""
    uses = Uses([], [], [], [*code.co_names])
    if "getattr" in code.co_names:
        uses.names.extend(x for x in code.co_consts if isinstance(x, str))
    if KNOWN_PYTHON:
        _read(code, uses)
    else:
        uses.globals.extend((name, ()) for name in code.co_names)
        if any("IMPORT" in step.opname for step in dis.get_instructions(code)):
            uses.imports.extend(("", *code.co_names))
    if not KNOWN_PYTHON or not _SEE_VARIABLES.isdisjoint(code.co_names):
        uses.variables.extend((name, ()) for name in (*code.co_varnames, *code.co_freevars))
    for inner in (uses_of(x) for x in code.co_consts if isinstance(x, types.CodeType)):
        for own, more in zip(uses, inner, strict=True):
            own.extend(more)  # type: ignore[attr-defined]
    return uses


def _read(code: types.CodeType, uses: Uses) -> None:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    cells = {*code.co_cellvars, *code.co_freevars}
    for at, step in enumerate(steps):
        name = step.opname
        # From Python 3.13 on, one instruction may stand for two, such as LOAD_FAST_LOAD_FAST.
        path = _path(steps, at) if name.endswith(_LOADS) else ()
        if name == "IMPORT_NAME":
            uses.imports.append(step.argval)
        elif step.opcode in dis.hasname and name not in _NO_VARIABLE:
            uses.globals.append((step.argval, path))
        elif step.opcode in (*dis.haslocal, *dis.hasfree):
            *others, last = step.argval if isinstance(step.argval, tuple) else [step.argval]
            for variable, rest in [*((other, ()) for other in others), (last, path)]:
                # Handing a cell to an inner function is no use of it. That function is read too.
                if "DEREF" in name or variable not in cells:
                    uses.variables.append((variable, rest))


def _path(steps: Sequence[dis.Instruction], start: int) -> Path:
    """The steps that follow the instruction which loads a variable."""
    path, at, before = list[Any](), start + 1, steps[start - 1]
    while at + 1 < len(steps):
        step, after = steps[at : at + 2]
        is_item = after.opname == "BINARY_SUBSCR" or after.argrepr == "[]"
        if step.opname in _ATTRIBUTE:
            path.append(step.argval)
            at += 1
        elif step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and is_item:
            path.append((step.argval,))
            at += 2
        else:
            break
    follows_len = (before.opname, before.argval) == ("LOAD_GLOBAL", "len")
    is_only_argument = steps[at].opname in ("CALL", "PRECALL") and steps[at].arg == 1
    is_straight = not any(step.is_jump_target for step in steps[start : at + 1])
    return (*path, LENGTH) if follows_len and is_only_argument and is_straight else (*path,)
