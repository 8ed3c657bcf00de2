"""Reads a pickle as data: nothing that it names is imported or called.

The standard unpickler is unfit even with `find_class` overridden: a few bytes make it allocate
gigabytes for its memo, hash a tuple of exponential size, or set attributes on what is allowed.
"""

import io
import pickletools
import re
from collections.abc import Callable
from typing import IO, Any

from burngen.record.faults import Unreadable
from burngen.record.limits import Limits, check
from burngen.record.pytorch_objects import Pairs, Refused, Vocabulary

# One byte can ask for a whole Python object, so each instruction counts as this many. The default
# limit then admits some 45,000 tensors, and stops a pickle of anything else within seconds.
_INSTRUCTION_BYTES = 64
_LITERALS = (
    *("BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "BINSTRING", "SHORT_BINSTRING"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
)
# Python pickles a list a thousand items at a time. So many numbers are never part of a tensor.
_BATCH = 1000
_NUMBERS = re.compile(rb"(?:G.{8}|J.{4}|M.{2}|K.){%d}e" % _BATCH, re.DOTALL)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}


def load(file: IO[bytes], size: int, vocabulary: Vocabulary, limits: Limits) -> Any:
    """Read one pickle from the next `size` bytes, and stop right after it.

    Dicts come back as `Pairs` and sets as lists. An object's state is dropped.
    """
    try:
        return _Machine(_Source(file, size, limits), vocabulary).run()
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Unreadable("its pickle is corrupt") from error


class _Source(io.RawIOBase):
    """A file that checks each length against its size and the limit before reading."""

    def __init__(self, file: IO[bytes], size: int, limits: Limits) -> None:
        self._file, self._left, self._limits, self._spent = file, size, limits, 0

    def spend(self, amount: int) -> None:
        self._spent += amount
        if self._spent > self._limits.header_bytes:
            check(self._limits, "header_bytes", self._spent)

    def read(self, size: int = -1) -> bytes:
        if not 0 <= size <= self._left:
            raise Unreadable("its pickle is cut short")
        self._left -= size
        self.spend(size)
        return self._file.read(size)

    def readline(self, size: int | None = -1) -> bytes:
        line = self._file.readline(min(self._left, 1024))
        self._left -= len(line)
        self.spend(len(line))
        return line

    def skip_numbers(self) -> bool:
        """Pass over a batch of numbers, if one comes next, as in a long list of losses."""
        ahead = self._file.read(min(self._left, 9 * _BATCH + 1))  # A float takes 9 bytes.
        self._file.seek(-len(ahead), io.SEEK_CUR)
        return bool((found := _NUMBERS.match(ahead)) and self.read(found.end()))


class _Machine:
    """Pickle's stack machine, for the binary instructions of protocols 2 to 5."""

    def __init__(self, source: _Source, vocabulary: Vocabulary) -> None:
        self.source = source
        self.vocabulary = vocabulary
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def run(self) -> Any:
        source: Any = self.source
        while (opcode := _OPCODES[source.read(1)]).name != "STOP":
            source.spend(_INSTRUCTION_BYTES)
            if opcode.name == "GLOBAL":
                module, name = (source.readline().decode().rstrip("\n") for _ in range(2))
                self.stack.append(self.vocabulary.find(f"{module}.{name}"))
            elif opcode.proto == 0 and opcode.arg is not None:
                raise Unreadable("its pickle is corrupt, or in a text protocol that PyTorch lacks")
            else:
                self.step(opcode.name, opcode.arg and opcode.arg.reader(source))
        return self.stack.pop()

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "MEMOIZE":
                self.memo[len(self.memo)] = stack[-1]
            case "MARK" if stack and type(stack[-1]) is list and self.source.skip_numbers():
                stack[-1].extend([None] * _BATCH)
                self.source.spend(8 * _BATCH)  # Each item of the list takes a pointer.
            case "MARK":
                self.marked.append(stack)
                self.stack = []
            case _ if name in _LITERALS:
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if name in _TUPLES:
                stack.append(tuple(self.pop(_TUPLES[name])))
            case "TUPLE" | "FROZENSET":
                items = self.pop_marked()
                self.stack.append(tuple(items))
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append(Pairs())
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self.pop(1) if name == "APPEND" else self.pop_marked()
                if not isinstance(self.stack[-1], Refused | None):
                    self.stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self.pop(2) if name == "SETITEM" else self.pop_marked()
                if not isinstance(self.stack[-1], Refused | None):
                    self.stack[-1].items.extend(zip(items[::2], items[1::2], strict=True))
            case "STACK_GLOBAL":
                stack.append(self.vocabulary.find(".".join(self.pop(2))))
            case "BINPERSID":
                stack.append(self.vocabulary.persistent(stack.pop()))
            case "REDUCE" | "NEWOBJ":
                stack.append(self.call(*self.pop(2)))
            case "NEWOBJ_EX":
                stack.append(self.call(*self.pop(3)[:2]))
            case "BUILD" | "POP":
                stack.pop()
            case "POP_MARK":
                self.pop_marked()
            case "PROTO" | "FRAME":
                pass
            case _:
                raise Unreadable(f"its pickle is corrupt, or uses the unsupported {name}")

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        # Arguments can be shared between any number of calls, so each use is paid for.
        self.source.spend(len(arguments))
        for part in (function, *arguments):
            if isinstance(part, Refused):
                return part
        result = function(*arguments)
        if isinstance(result, Pairs):
            self.source.spend(_INSTRUCTION_BYTES * len(result.items))
        return result

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def pop_marked(self) -> list[Any]:
        items, self.stack = self.stack, self.marked.pop()
        return items
