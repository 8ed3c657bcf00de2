"""Classes that are hard to read from source, each with the kinds that its fields must get.

A case is the body of `model.py`, which defines `Net`. `LIBRARY` lies beside it.
"""

PRELUDE = """\
import collections.abc
import dataclasses
import enum
import sys
import typing as t
from typing import *

import burngen as bg
from burngen import Module, Param, RunningState, Tensor, module, nn

@module
class Leaf(Module):
    w: Param

class Mode(enum.IntEnum):
    A = 1

T = TypeVar("T")
"""

LIBRARY = {
    "lib/__init__.py": """
        from . import blocks
        from .blocks import Block as Renamed, Stack
        from .listed import *
        from .deep.tools import *
    """,
    "lib/blocks.py": """
        from typing import TYPE_CHECKING
        from burngen import Param, module
        if TYPE_CHECKING:
            from .listed import Shown
        @module
        class Block:
            first: Param
            shown: "Shown"
        Stack = list[Block]
    """,
    "lib/listed.py": """
        from .blocks import Block
        __all__ = ["Shown"]
        __all__ += ["Size"]
        Size = tuple[int, int]
        class Shown(Block):
            pass
        class Leaf:
            pass
    """,
    "lib/deep/tools.py": """
        import burngen
        from ..blocks import Block as _Block
        derive = burngen.module
        static = burngen.field(constant=True, default=None)
        @derive
        class Deep(_Block):
            second: list[_Block]
    """,
    "lib/ping.py": """
        from __future__ import annotations
        from burngen import module
        @module
        class Ping:
            size: int
        from lib.pong import Pong
    """,
    "lib/pong.py": """
        from burngen import module
        from lib.ping import Ping
        @module
        class Pong(Ping):
            ping: Ping
    """,
    "lib/lazy.py": """
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from .blocks import Block
        def __getattr__(name):
            from . import blocks
            return getattr(blocks, name)
    """,
}

CASES = {
    "leaves": (
        """
        @module
        class Net(Module):
            a: Param
            b: Param[Tensor]
            c: RunningState[Tensor]
            d: Tensor
            e: Tensor | None
            f: nn.Linear
            g: bg.nn.Linear | None
            h: Param[Leaf]
            i: Param[list[Leaf]]
            j: Module
        """,
        "CHILD CHILD CHILD TENSOR TENSOR CHILD OPTIONAL CHILD LIST CHILD",
    ),
    "constants": (
        """
        Colour = enum.Enum("Colour", "red green")
        Width = NewType("Width", int)
        @module
        class Net:
            a: int
            b: Mode
            c: Literal["x", 3, Mode.A, None]
            d: tuple[int, ...]
            e: list[float]
            f: dict[str, Colour]
            g: Width | None
            h: Final[bytes] = b""
            i: Annotated[complex, "Leaf", print] = 0j
        """,
        "CONSTANT CONSTANT CONSTANT CONSTANT MUTABLE MUTABLE CONSTANT CONSTANT CONSTANT",
    ),
    "containers": (
        """
        @module
        class Net:
            a: List[Leaf]
            b: t.Optional[Leaf]
            c: Union[Leaf, nn.Linear]
            d: list[Leaf | Param]
            e: list[Leaf] | None
            f: collections.abc.Sequence[Leaf]
            g: Dict[str, list[Leaf]]
            h: tuple[Leaf, int]
            i: list
            j: tuple[()]
            k: None | Leaf
        """,
        "LIST OPTIONAL CHILD LIST NESTED NESTED NESTED NESTED NESTED NESTED OPTIONAL",
    ),
    "arguments that are no fields": (
        """
        from dataclasses import KW_ONLY, InitVar
        @module
        class Base:
            width: InitVar[int]
            depth: "dataclasses.InitVar[int]" = 1
        @module
        class Net(Base):
            a: int = 0
            _: KW_ONLY
            b: Leaf
        """,
        "CONSTANT CHILD",
    ),
    "unknown types": (
        """
        import numpy as np
        from pathlib import Path
        class Shape(Protocol): ...
        class Special(Tensor): ...
        @module
        class Net(Generic[T]):
            a: Any
            b: T
            c: Callable[[Tensor], Tensor]
            d: Shape
            e: np.ndarray
            f: Path | None
            g: Special
            h: set[int]
            i: type[Leaf]
            j: Self
            k: bg.Forward[Tensor, Tensor]
            l: "1 +"
        """,
        "NESTED " * 12,
    ),
    "aliases": (
        """
        Plain = Leaf
        Declared: TypeAlias = list[Plain]
        Quoted: TypeAlias = "Leaf | None"
        Many = list[T]
        Inside = list["Late"]
        Tree = Union[Leaf, list["Tree"]]
        Late = Leaf
        @module
        class Net:
            Own = Optional[Leaf]
            a: Plain
            b: Declared
            c: Quoted
            d: Many[Leaf]
            e: Inside
            f: Tree
            g: Own
            h: "Own"
        """,
        "CHILD LIST OPTIONAL LIST LIST NESTED OPTIONAL OPTIONAL",
    ),
    "names that are not bound yet": (
        """
        if t.TYPE_CHECKING:
            from lib import Renamed
        Gone = Leaf
        del Gone
        @module
        class Net:
            a: "Renamed"
            b: "Later | None"
            c: "Net | None"
            d: list["Net"]
            e: "Gone"
        @module
        class Later:
            pass
        """,
        "NESTED NESTED OPTIONAL LIST NESTED",
    ),
    "rebound names": (
        """
        Size = Leaf
        Size = int
        float = Leaf
        if TYPE_CHECKING:
            Number = int
        else:
            Number = Param
        @module
        class Net:
            a: Size
            b: float
            c: Number
        Size = Leaf
        """,
        "CONSTANT CHILD CHILD",
    ),
    "class variables and options": (
        """
        from burngen import field as option
        YES = True
        @module
        class Net:
            shared: ClassVar[int] = 1
            quoted: "t.ClassVar[list[int]]" = []
            a: Callable = option(constant=YES)
            b: Tensor = bg.field(persistent=True)
            c: list[Leaf] = dataclasses.field(default_factory=list, repr=False)
            d: int = bg.field(kw_only=True)
            e: float = bg.field(init=False, burn=False)
        """,
        "MUTABLE TENSOR LIST CONSTANT CONSTANT",
    ),
    "private names": (
        """
        @module
        class Net:
            __hidden: Param
            _plain: Leaf
            größe: int
            __size: int = 3
        """,
        "CHILD CHILD CONSTANT CONSTANT",
    ),
    "stacked on a dataclass": (
        """
        @final
        @module
        @dataclasses.dataclass(eq=False)
        class Net:
            a: Leaf
            b: list[Leaf] = dataclasses.field(default_factory=list)
        """,
        "CHILD LIST",
    ),
    "a diamond": (
        """
        class Mixin:
            ignored: int
        @module
        class Top(Module, Generic[T]):
            a: Param
            b: int
        @module
        class Left(Top[int]):
            c: list[Leaf]
        @module
        class Right(Top):
            b: Leaf
            d: Tensor
        class Between(Left):
            pass
        @module
        class Net(Mixin, Between, Right):
            e: int = 1
        """,
        "CHILD CHILD TENSOR LIST CONSTANT",
    ),
    "a built-in base": (
        """
        @module
        class Net(nn.Linear):
            extra: Param
        """,
        "CHILD OPTIONAL CHILD",
    ),
    "written members": (
        """
        @module
        class Base(Module):
            a: Param
            def map(self, mapper):
                return self
        @module
        class Net(Base):
            def visit(self, visitor):
                pass
            collect_devices = Module.collect_devices
        """,
        "CHILD",
    ),
    "imports": (
        """
        import lib.blocks
        import lib.deep.tools as tools
        from lib import *
        from lib.lazy import Block
        from lib.ping import Pong
        @tools.derive
        class Net(Deep):
            a: Renamed
            b: lib.Stack
            c: Shown
            d: Size
            e: Leaf
            f: lib.blocks.Block
            g: Block
            h: Pong
            i: Any = static
        """,
        "CHILD NESTED LIST CHILD LIST CHILD CONSTANT CHILD CHILD CHILD CHILD MUTABLE",
    ),
    "in a function": (
        """
        def make(Given):
            Local = list[Leaf]
            @module
            class Net:
                a: Local
                b: "Below"
                c: Given
            return Net
        class Below(Leaf):
            pass
        Net = make(object)
        """,
        "LIST CHILD NESTED",
    ),
    "in a class": (
        """
        class Outer:
            @module
            class Net:
                @module
                class Inner:
                    w: Param
                a: Inner
                b: "Leaf"
        Net = Outer.Net
        """,
        "CHILD CHILD",
    ),
    "under if and try": (
        """
        try:
            from lib import Renamed as Layer
        except ImportError:
            Layer = Leaf
        if sys.maxsize > 1:
            Item = Leaf
            try:
                @module
                class Net:
                    a: Layer
                    b: Item
                    # The last line of the body.
            finally:
                pass
        else:
            Item = int
        """,
        "CHILD CHILD",
    ),
    "on one line": (
        """
        @bg.module
        class Net(Module) : a: Param; b: int = 1  # a comment
        """,
        "CHILD CONSTANT",
    ),
    "empty": ("@module\nclass Net: ...", ""),
}

NEW_SYNTAX = """
    type Layers = list[Later]
    type Tree = Leaf | list[Tree]
    type Pair[A] = tuple[A, A]
    Later = Leaf
    @module
    class Box[Item](Module):
        a: Item
    @module
    class Net[Leaf](Box[Leaf]):
        b: Layers
        c: Tree
        d: Pair[int]
        e: Leaf
        f: Box[int]
"""
NEW_SYNTAX_KINDS = "NESTED LIST NESTED NESTED NESTED CHILD"
