"""Module classes of every shape. The behavioural tests run on these and on their generated copy."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    Optional,
    Protocol,
    TypeAlias,
    TypeVar,
)

import burngen as bg
from burngen import Module, Param, RunningState, Tensor, module

if TYPE_CHECKING:
    from tests.core.zoo import Leaf as HiddenLeaf

T = TypeVar("T")


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@module
class Leaf(Module):
    weight: Param
    bias: Param[Tensor] | None = None

    def forward(self, x):
        return x * self.weight if self.bias is None else x * self.weight + self.bias


@module
class Other(Module):
    weight: Param


@module
class Pair(Module):
    left: Leaf
    right: Leaf

    def forward(self, x):
        return self.right(self.left(x))


@module
class Stack(Module):
    blocks: list[Module]
    sizes: list[int] = bg.field(default_factory=list)


@module
class Mixed(Module):
    weight: Param
    steps: Param
    mask: Param
    mean: RunningState
    table: Tensor
    kept: Tensor = bg.field(persistent=True)
    repeat: int = 1
    mode: Literal["a", "b"] = "a"
    colour: Colour = Colour.RED
    shape: tuple[int, int] = (2, 3)
    config: Any = bg.field(default=None, constant=True)
    count: ClassVar[int] = 7


class Two(NamedTuple):
    first: Leaf
    second: int


Alias: TypeAlias = Leaf
Deep = dict[str, list[tuple[Leaf, int] | None]]


class Callee(Protocol):
    def __call__(self, x): ...


@module
class Disguised(Module, Generic[T]):
    alias: Alias
    hidden: HiddenLeaf
    later: Later
    annotated: Annotated[Leaf, "note"]
    optional: Optional[Leaf]  # noqa: UP045
    deep: Deep
    sequence: Sequence[Leaf]
    named: Two
    either: Leaf | Other
    old_style: Param[Leaf]
    old_list: Param[list[Leaf]]
    generic: T
    protocol: Callee
    function: Callable[..., Any]
    anything: Any


@module
class Later(Module):
    weight: Param


@module
class Chain(Module):
    weight: Param
    next: Chain | None = None


@module
class Top(Module):
    top: Param


@module
class Left(Top):
    left: Last


@module
class Right(Top):
    right: Param


@module
class Diamond(Left, Right):
    own: Param


@module
class Last(Module):
    weight: Param


@module
class Plain:
    """No base class."""

    inner: Leaf
    scale: float = 2.0

    def forward(self, x):
        return self.inner(x) * self.scale


@module
class Awkward(Module):
    state: Param
    inner: Param
    record: Param
    visitor: Param
    mapper: Param
    device: Param
    id: Param
    walk: Param
    found: Param
    item: list[Param]
    saved: list[Leaf]
    self: Param


@module
class Anything(Module):
    value: Any = None


@module
class Custom(Module):
    """Its own constructor, property and visit."""

    leaf: Leaf
    extras: list[Leaf] = bg.field(default_factory=list)
    activation: Callable[..., Any] = lambda x: x
    visits: ClassVar[list[str]] = []

    def __init__(self, value):
        self.leaf = Leaf(Param(value))

    @property
    def weight(self):
        return self.leaf.weight

    @weight.setter
    def weight(self, value):
        self.leaf.weight = value

    def visit(self, visitor):
        self.visits.append("custom")
        super().visit(visitor)


@module
class Extended(Leaf):
    extra: Param | None = None

    def __post_init__(self):
        self.extra = Param(self.weight * 10)

    def map(self, mapper):
        return super().map(mapper)

    def forward(self, x):
        return super().forward(x) + self.extra


def local_classes():
    @module
    class Inner(Module):
        weight: Param

    @module
    class Outer(Module):
        inner: Inner
        more: list[Inner]

    return Inner, Outer
