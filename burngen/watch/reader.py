"""Reading from a function's bytecode what it uses, as paths such as `config.sizes[0]`.

The reader follows values on the stack through the few instructions that it knows. At any other
instruction it takes all that is on the stack for read. So a construct that it has never seen, or a
new Python, can cost a compilation but cannot hide a read.
"""

import dis
import functools
import itertools
import types
from typing import Any, NamedTuple, TypeAlias

Path: TypeAlias = tuple[Any, ...]
"""Steps to a value that is read: an attribute's name, `(key,)` for an item, or one of the marks."""
ANY_KEY = 1
"""The step to an item whose key is computed."""
UNUSED, CALLED, WHOLE = 2, 3, 4
"""Ends of a path: only assigned or printed; called for its effect; compared or formatted."""
_Value: TypeAlias = list[Path]
"""On the stack: a value's own path from a variable, and then those that it was computed from."""

_NO_EFFECT = ("EXTENDED_ARG", "KW_NAMES", "MAKE_CELL", "NOP", "PRECALL", "PUSH_NULL")
_VARIABLE = ("CLOSURE", "DEREF", "FAST", "FAST_BORROW", "FAST_CHECK", "GLOBAL", "NAME")
_FORMATS = {"CONVERT_VALUE": 1, "FORMAT_SIMPLE": 1, "FORMAT_VALUE": 0, "FORMAT_WITH_SPEC": 2}


class Uses(NamedTuple):
    paths: list[Path]
    """Each starts with a variable's name, or with None for a value that was computed."""
    globals: set[str]
    imports: set[str]


@functools.lru_cache(maxsize=1024)
def uses_of(code: types.CodeType) -> Uses:
    """What some code, and the functions inside it, use."""
    paths, names, imports = _Reader(code).uses
    for inner in (uses_of(x) for x in code.co_consts if isinstance(x, types.CodeType)):
        paths, names, imports = paths + inner.paths, names | inner.globals, imports | inner.imports
    return Uses([*dict.fromkeys(paths)], names, imports)


class _Reader:
    """Runs instructions from top to bottom, with paths in the place of values."""

    def __init__(self, code: types.CodeType) -> None:
        self.uses, self._stack = Uses([], set(), set()), list[_Value]()
        self._cells = {*code.co_cellvars, *code.co_freevars}
        steps = list(dis.get_instructions(code))
        # Where errors are caught, even an update can steer the function, by raising one.
        self._catches = any(step.opname == "CHECK_EXC_MATCH" for step in steps)
        for step, after in itertools.pairwise(steps):
            if step.is_jump_target:
                self._read(*self._pop(len(self._stack)))
            self._run(step, is_dropped=after.opname == "POP_TOP")
        self._read(*self._stack, [code.co_varnames[:1] or (None,)] * ("super" in code.co_names))
        if "getattr" in code.co_names:
            self._read([(None, name) for name in code.co_consts if isinstance(name, str)])

    def _run(self, step: dis.Instruction, *, is_dropped: bool) -> None:
        name, value, push, pop = step.opname, step.argval, self._stack.append, self._pop
        if name.endswith(("GLOBAL", "GLOBALS", "LOAD_NAME")):
            self.uses.globals.add(value)
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            push([((value,),)] if isinstance(value, str | int) else _computed())
        elif name.startswith("LOAD_") and name.rpartition("LOAD_")[2] in _VARIABLE:
            # From Python 3.13 on, one instruction may load two variables, or a cell itself.
            for variable in value if isinstance(value, tuple) else [value]:
                is_cell = variable in self._cells and ("FAST" in name or "CLOSURE" in name)
                push(_computed() if is_cell else [(variable,)])
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            push([self._step(pop(1)[0], value)])
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and step.argrepr == "[]"):
            push([self._item(*pop(2))])
        elif name in ("STORE_DEREF", "STORE_GLOBAL"):
            self._store((value,))
        elif name in ("STORE_ATTR", "STORE_SUBSCR"):
            self._store(self._step(pop(1)[0], value) if "ATTR" in name else self._item(*pop(2)))
        elif name in ("COPY", "SWAP"):
            first, *rest = pop(value)
            self._stack += (
                [first, *rest, first] if name == "COPY" else [rest[-1], *rest[:-1], first]
            )
        elif name in ("CALL", "CALL_KW"):
            push(self._call(*pop(value + 1 + (name == "CALL_KW")), is_dropped=is_dropped))
        elif name in ("BINARY_OP", "BUILD_LIST", "BUILD_STRING", "BUILD_TUPLE"):
            push(_computed(*pop(2 if name == "BINARY_OP" else value)))
        elif name in _FORMATS:
            push(_computed(*map(_whole, pop(_FORMATS[name] or 1 + value[1]))))
        elif name in ("COMPARE_OP", "CONTAINS_OP"):
            self._read(*map(_whole, pop(2)))
            push(_computed())
        elif name not in _NO_EFFECT:
            self._give_up(step)

    def _give_up(self, step: dis.Instruction) -> None:
        """Take for read all that an instruction could touch: the stack, and what it names."""
        name, value = step.opname, step.argval
        if name == "IMPORT_NAME":
            self.uses.imports.add("." * self._stack[-2][0][0][0] + value)
        elif name in ("IMPORT_FROM", "MATCH_CLASS") or "ATTR" in name:
            self._read([(None, "__dict__" if name == "MATCH_CLASS" else value)])
        elif step.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree) and name != "STORE_FAST":
            self._read([*zip(value if isinstance(value, tuple) else [value])])
        self._read(*self._pop(len(self._stack)))

    def _call(self, callee: _Value, *arguments: _Value, is_dropped: bool) -> _Value:
        path = callee[0]
        if path in (("getattr",), ("hasattr",)) and arguments[1:] and (key := _key(arguments[1])):
            return _computed([self._step(arguments[0], str(key[0]))], *arguments[2:])
        if path[1:] and path[-1] == "get" and len(arguments) in (1, 2) and not is_dropped:
            return _computed([self._item([path[:-1]], arguments[0])], *arguments[1:])
        self._read([(*path, CALLED), *callee[1:]] if is_dropped else callee)
        if path not in (("print",), ("len",), ("repr",), ("str",)):
            self._read(*arguments)
        elif is_dropped:
            self._read([(*(x for x in one if x != WHOLE), UNUSED) for one in _computed(*arguments)])
        else:
            return _computed(*(arguments if path == ("len",) else map(_whole, arguments)))
        return _computed()

    def _store(self, target: Path) -> None:
        """`n += 1` and `d[k] = d.get(k, 0) + 1` read their target only to update it."""
        self._read([path for path in self._pop(1)[0] if path != target or self._catches])
        self._read([(*target, UNUSED)])

    def _item(self, owner: _Value, key: _Value) -> Path:
        self._read(_whole(key))
        return self._step(owner, _key(key) or key)

    def _step(self, owner: _Value, step: object) -> Path:
        self._read(owner[1:])
        return (*owner[0], step)

    def _pop(self, count: int) -> list[_Value]:
        """The top of the stack. What was taken for read earlier counts as computed."""
        return [self._stack.pop() if self._stack else _computed() for _ in range(count)][::-1]

    def _read(self, *values: _Value) -> None:
        for root, *rest in itertools.chain(*values):
            steps = (ANY_KEY if isinstance(step, list) else step for step in rest)
            self.uses.paths.append((root if isinstance(root, str) else None, *steps))


def _computed(*operands: _Value) -> _Value:
    return [(object(),), *itertools.chain(*operands)]


def _whole(value: _Value) -> _Value:
    return [(*value[0], WHOLE), *value[1:]]


def _key(value: _Value) -> tuple[Any] | None:
    """The step that a constant makes as a key."""
    return value[0][0] if len(value[0]) == 1 and isinstance(value[0][0], tuple) else None
