"""Which blocks share a class, and what the classes are called."""

from __future__ import annotations

import builtins
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from burngen.scaffold.expressions import Brackets, InitCall, around
from burngen.scaffold.parts import Block, Numbered, Part
from burngen.scaffold.renames import Keys, unused

GAP = InitCall(
    "nn.Identity", notes=("An Identity stands for a layer without weights, as a Relu is.",)
)
_LONGEST_TUPLE = 4


@dataclass(eq=False)
class Class:
    """The class of some blocks. A field that only some of them have is optional."""

    blocks: list[Block] = field(default_factory=list)
    fields: dict[str, Type] = field(default_factory=dict)
    name: str = ""


@dataclass(frozen=True)
class Container:
    """A list of any of these types, or a tuple of each in turn."""

    members: tuple[Type, ...]
    is_tuple: bool


Type: TypeAlias = str | Class | Container


def classes_of(root: Block) -> list[Class]:
    """The named classes, each after those that it uses. The last is the root's."""
    model = _Sorter().type_of(root)
    ordered = list(_used(model, set()))
    ordered[-1].name = "Model"
    _name(ordered)
    return ordered


def annotation(kind: Type) -> Brackets | str:
    match kind:
        case Class(name=name) | (str() as name):
            return name
        case Container(members, True):
            return Brackets("tuple[", [annotation(member) for member in members], "]")
    return around("list[", " | ".join(str(annotation(one)) for one in kind.members), "]")


def pattern(path: Keys) -> str:
    """A glob for `path` and its like at other positions of its lists."""
    return ".".join("*" if key.isdigit() else key for key in path)


def _used(kind: Type, seen: set[Class]) -> Iterator[Class]:
    if isinstance(kind, Container):
        for member in kind.members:
            yield from _used(member, seen)
    elif isinstance(kind, Class) and kind not in seen:
        seen.add(kind)
        for member in kind.fields.values():
            yield from _used(member, seen)
        yield kind


class _Sorter:
    """Gives each block a class, innermost first."""

    def __init__(self) -> None:
        self._by_place: dict[str, list[Class]] = defaultdict(list)
        self._by_likeness: dict[object, Class] = {}

    def type_of(self, part: Part) -> Type:
        if isinstance(part, InitCall):
            return part.callee.removesuffix(".zeros")
        if isinstance(part, Numbered):
            members = tuple(self.type_of(item or GAP) for item in part.items)
            distinct = tuple(dict.fromkeys(members))
            # A union of modules is an enum to Burn, whose variants must be named as the file's are.
            is_short = len(members) <= _LONGEST_TUPLE and None not in part.items
            part.is_tuple = len(distinct) > 1 and (is_short or part.has_variants)
            return Container(members if part.is_tuple else distinct, part.is_tuple)
        fields = {name: self.type_of(member) for name, member in part.fields.items()}
        place = re.sub(r"\d+", "", ".".join(part.path))
        # Small blocks are often alike by chance, so they need a further sign of one purpose.
        signs: list[object] = [*_words(_role(part.path))[-1:]]
        # With two fields the same parent is one, and with three none is needed.
        signs += [part.path[:-1], None][: len(fields) - 1]
        likenesses = [(frozenset(fields.items()), sign) for sign in signs]
        variants = (cls for cls in self._by_place[place] if _can_join(cls, fields))
        twins = (self._by_likeness[key] for key in likenesses if key in self._by_likeness)
        cls = next(variants, None) or next(twins, None) or Class()
        cls.blocks.append(part)
        cls.fields |= fields
        if cls not in self._by_place[place]:
            self._by_place[place].append(cls)
        for key in likenesses:
            self._by_likeness.setdefault(key, cls)
        return cls


def _can_join(cls: Class, fields: dict[str, Type]) -> bool:
    """Whether a block has some of the fields of `cls`, or all of them and more."""
    if fields.items() <= cls.fields.items():
        return True
    inside = (used for kind in fields.values() for used in _used(kind, set()))
    return cls.fields.items() <= fields.items() and cls not in inside


def _words(name: str) -> list[str]:
    return [word.capitalize() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _role(path: Keys) -> str:
    """What the block at `path` is to its parent, spelled as a class."""
    key = next((key for key in reversed(path) if not key.isdigit()), "")
    name = "".join(_words(key))
    if path and path[-1].isdigit():
        if key[-1].isdigit():  # A stage, such as ResNet's `layer1`, is a list of blocks.
            return "Block"
        name = re.sub("(?<=[^su])s$", "", name)
        return name if len(name) > 1 else "Block"
    return name if len(name) > 1 else f"{name}Block"


def _names(cls: Class, neighbours: Counter[str]) -> list[str]:
    """Names for `cls`, from the plainest to the most particular.

    `neighbours` counts the fields of all the classes in its place, its own included.
    """
    paths = [block.path for block in cls.blocks]
    endings = zip(*(reversed(_words(_role(path))) for path in paths), strict=False)
    shared = [words[0] for words in itertools.takewhile(lambda w: len(set(w)) == 1, endings)]
    role = "".join(reversed(shared)) or "Block"
    if role in paths[0] or role in ("Conv", "Linear", "Norm", "Fc"):
        role += "Block"
    above = list(paths[0])
    while above.pop().isdigit():
        pass
    parent = _role(tuple(above)) if above else ""
    names = [role, ("Inner" if parent == role else parent) + role]
    if paths[0][-1].isdigit() and neighbours.total() > len(cls.fields):
        # The members of a mixed list go by the field that sets them apart.
        own = (name for name in cls.fields if neighbours[name] == 1)
        names.insert(1, "".join(_words(next(own, ""))) + role)
    return names


def _name(classes: list[Class]) -> None:
    fields = {name for cls in classes for name in cls.fields}
    taken = {"Model", "Path", "Self", *dir(builtins), *fields}
    places = {cls: pattern(cls.blocks[0].path) for cls in classes[:-1]}
    neighbours: dict[str, Counter[str]] = defaultdict(Counter)
    for cls, place in places.items():
        neighbours[place].update(cls.fields.keys())
    choices = {cls: _names(cls, neighbours[place]) for cls, place in places.items()}
    wanted = Counter(name for names in choices.values() for name in set(names))
    for cls, names in choices.items():
        free = (name for name in names if wanted[name] == 1 and name not in taken)
        cls.name = next(free, None) or unused(names[-1], taken, "")
        taken.add(cls.name)
