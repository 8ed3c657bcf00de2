"""The values that a function's bytecode takes, as opposed to those that it only updates.

`x * s["step"]` takes `s["step"]`, and `s["step"] += 1` takes nothing. What is in doubt is taken.
"""

from __future__ import annotations

import dis
import types
from typing import Any, TypeAlias

Step: TypeAlias = str | tuple[Any] | None
"""An attribute's name, `(key,)` for an item, or None for any item."""
Path: TypeAlias = tuple[Step, ...]
"""A variable and the steps from it. On the stack, a constant is its step alone."""

_UNKNOWN: Path = (None,)
_PRINT: Path = ("print",)


def taken_by(code: types.CodeType) -> frozenset[Path]:
    """The paths whose values `code` itself uses for more than printing or their own update."""
    machine, previous = _Machine({*code.co_cellvars, *code.co_freevars}), ""
    for step in dis.get_instructions(code):
        if step.opname != "EXTENDED_ARG":
            machine.run(step, is_copied=previous == "COPY")
            previous = step.opname
    machine.end_statement()
    return frozenset(machine.taken)


class _Machine:
    """Runs instructions from top to bottom, with a path in the place of each value."""

    def __init__(self, cells: set[str]) -> None:
        self.taken: set[Path] = set()
        self._cells = cells
        self._stack: list[Path] = []
        self._operands: list[Path] = []
        """What the present statement has used so far."""

    def run(self, step: dis.Instruction, *, is_copied: bool) -> None:
        name, value, stack = step.opname, step.argval, self._stack
        effect = dis.stack_effect(step.opcode, step.arg, jump=False)
        if "FAST" in name:
            # From Python 3.13 on, one instruction may serve two variables, or load a cell itself.
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]
            variables = value if isinstance(value, tuple) else [value]
            for verb, variable in zip(verbs, variables, strict=False):
                if verb == "STORE":
                    self._store(None)
                else:
                    stack.append(_UNKNOWN if variable in self._cells else (variable,))
        elif name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            stack += [_UNKNOWN] * (effect - 1) + [(value,)]
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            is_key = isinstance(value, str) or (isinstance(value, int) and value >= 0)
            stack.append(((value,),) if is_key else _UNKNOWN)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack += [_UNKNOWN] * effect + [(*self._pop(), value)]
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and step.argrepr == "[]"):
            stack.append(self._item())
        elif name in ("STORE_GLOBAL", "STORE_NAME", "STORE_DEREF"):
            self._store(None if is_copied else (value,))
        elif name == "STORE_ATTR":
            self._store((*self._pop(), value))
        elif name == "STORE_SUBSCR":
            self._store(self._item())
        elif name == "COPY" and value <= len(stack):
            stack.append(stack[-value])
        elif name == "SWAP" and value <= len(stack):
            stack[-1], stack[-value] = stack[-value], stack[-1]
        elif name == "POP_TOP":
            self.end_statement()
        else:
            for _ in range(1 - effect if effect <= 0 else 0):
                self._use(self._pop())
            stack += [_UNKNOWN] * max(effect, 1)

    def _pop(self) -> Path:
        return self._stack.pop() if self._stack else _UNKNOWN

    def _use(self, path: Path) -> None:
        if _PRINT not in self._stack:
            self._operands.append(path)

    def _item(self) -> Path:
        self._use(key := self._pop())
        return (*self._pop(), key[0] if len(key) == 1 and isinstance(key[0], tuple) else None)

    def _store(self, target: Path | None) -> None:
        """`n = n + 1` and `d[k] = d.get(k, 0) + 1` read their target only to update it."""
        self._use(self._pop())
        if target is not None and target[0] is not None:
            for own in (target, (*target[:-1], "get")):
                if own in self._operands:
                    self._operands.remove(own)
                    break
        self.taken.update(self._operands)
        self._operands.clear()

    def end_statement(self) -> None:
        self.taken.update(self._operands, self._stack)
        self._operands.clear()
        self._stack.clear()
