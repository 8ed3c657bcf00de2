"""What a module class declares: its fields, their annotations, and how each is traversed."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterable
from dataclasses import MISSING, dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

from burngen.errors import DefinitionError


class Leaf(enum.Enum):
    """An annotation with nothing inside it."""

    PARAM = "a Param"
    STATE = "a RunningState"
    TENSOR = "a Tensor"
    CONSTANT = "a constant"
    NONE = "None"
    UNKNOWN = "anything"


@dataclass(frozen=True)
class ModuleType:
    """A module class. `cls` is None when the annotation was read from source."""

    name: str
    cls: type | None = None


@dataclass(frozen=True)
class ListOf:
    """`list[item]`, or with `exact=False` a `Sequence[item]`."""

    item: Annotation
    exact: bool = True


@dataclass(frozen=True)
class TupleOf:
    """`tuple[a, b]`, or with `repeated=True` a `tuple[a, ...]`."""

    items: tuple[Annotation, ...]
    repeated: bool = False


@dataclass(frozen=True)
class DictOf:
    """`dict[key, item]` or `Mapping[key, item]`."""

    item: Annotation


@dataclass(frozen=True)
class UnionOf:
    """Two or more alternatives in declaration order, none of them a union."""

    members: tuple[Annotation, ...]


Annotation: TypeAlias = Leaf | ModuleType | ListOf | TupleOf | DictOf | UnionOf


class Kind(enum.Enum):
    """How generated code treats a field. The value is the field's type in the record class."""

    CHILD = "Child"
    OPTIONAL = "OptionalChild"
    LIST = "ChildList"
    NESTED = "Nested"
    """Deeper containers and unknown types, which helpers traverse by value."""
    TENSOR = "BareTensor"
    CONSTANT = "Constant"
    MUTABLE = "MutableConstant"
    """A constant that a parameter could be put into later, so it is checked and copied."""

    def __init__(self, record_type: str) -> None:
        self.is_constant = record_type in ("Constant", "MutableConstant")


_DIRECT = (Kind.CHILD, Kind.OPTIONAL)


@dataclass(frozen=True)
class Options:
    """The arguments of `field`."""

    default: Any = dataclasses.field(default_factory=lambda: MISSING)
    default_factory: Any = dataclasses.field(default_factory=lambda: MISSING)
    constant: bool = False
    persistent: bool = False
    init: bool = True
    kw_only: bool = False
    burn: bool = True

    @property
    def has_default(self) -> bool:
        return self.default is not MISSING or self.default_factory is not MISSING

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled MISSING would come back as another object, and pass for a default.
        given = {name: value for name, value in vars(self).items() if value is not MISSING}
        return partial(Options, **given), ()


def field(
    *,
    default: Any = MISSING,
    default_factory: Any = MISSING,
    constant: bool = False,
    persistent: bool = False,
    init: bool = True,
    kw_only: bool = False,
    burn: bool = True,
) -> Any:
    """Set the options of a module's field.

    Args:
        default: The value when the constructor is given none.
        default_factory: Called with no arguments to make that value.
        constant: Treat the field as a constant, whatever its annotation.
        persistent: Store the field's bare tensors in records and files.
        init: Whether the generated constructor takes the field.
        kw_only: Whether it takes the field by keyword only.
        burn: False for a constant that the matching Rust struct lacks, so that Burn's
            formats leave it out.
    """
    return Options(default, default_factory, constant, persistent, init, kw_only, burn)


@dataclass(frozen=True)
class Field:
    """One declared field."""

    name: str
    annotation: Annotation
    kind: Kind
    options: Options

    @cached_property
    def takes_param(self) -> bool:
        """Whether it may hold any `Param`. Constructors assign many, so this is worked out once."""
        return self.kind in _DIRECT and Leaf.PARAM in alternatives(self.annotation)


@dataclass
class Schema:
    """A module class's fields in declaration order, inherited ones first."""

    name: str
    fields: tuple[Field, ...]
    custom: frozenset[str] = frozenset()
    """The members that are not generated, because the user wrote them."""
    reread: Callable[[], dict[str, Annotation]] = dict
    """Reads the annotations again, for the names that were undefined at decoration."""
    has_own_setattr: bool = False
    """Whether assignment goes unchecked, as in a frozen dataclass."""

    def __post_init__(self) -> None:
        # Traversals read these for every module, and a plain attribute is the fastest to read.
        fields = self.fields
        self.by_name = {field.name: field for field in fields}
        self.attributes = frozenset([*self.by_name, "__inference__"])
        self.constants = tuple(field.name for field in fields if field.kind.is_constant)
        self.holders = tuple(name for name in self.by_name if name not in self.constants)
        """The names of the fields that can hold tensors."""
        self.lists = tuple(field.name for field in fields if field.kind is Kind.LIST)
        self.persistent = frozenset(field.name for field in fields if field.options.persistent)
        self.steps = tuple((x.name, x.kind in _DIRECT, x.kind is Kind.CONSTANT) for x in fields)
        """Each field's name, whether it holds one child or None, and whether it is immutable."""
        has_defaults = any(field.options.has_default for field in fields)
        self.plain_size = -1 if has_defaults else len(fields)
        """The number of attributes that shows all of them to be fields, or -1 if none does."""
        self.has_only_children = not (self.constants or self.lists or self.has_own_setattr)
        """Whether assignment has checked all that the fields can hold."""
        self.sound_size = self.plain_size if self.has_only_children else -1
        """The number of attributes at which a walk can save itself the call of the guard."""

    @cached_property
    def annotations(self) -> dict[str, Annotation]:
        """Each field's annotation, with the forward references that resolve by now."""
        return {field.name: field.annotation for field in self.fields} | self.reread()


def is_module(value: object) -> bool:
    """Whether `value` is an instance of a module class. Faster than `isinstance`."""
    return hasattr(type(value), "__burngen__")


def is_built_in(source: object) -> bool:
    """Whether burngen itself defines this class or function."""
    return str(getattr(source, "__module__", "")).startswith("burngen.")


def schema_of(module: object) -> Schema:
    """The schema of a module, or of a module class."""
    schema: Schema = module.__burngen__  # type: ignore[attr-defined]
    return schema


def value_of(module: object, name: str) -> Any:
    """What a field holds, even where a property of that name shows something else."""
    fields = module.__dict__
    return fields[name] if name in fields else getattr(module, name)


def union(members: Iterable[Annotation]) -> Annotation:
    """The union of `members`, flattened and without repeats."""
    flat = dict.fromkeys(one for member in members for one in alternatives(member))
    return next(iter(flat)) if len(flat) == 1 else UnionOf(tuple(flat))


def alternatives(annotation: Annotation) -> tuple[Annotation, ...]:
    """The members of a union, or the annotation alone."""
    return annotation.members if isinstance(annotation, UnionOf) else (annotation,)


def parts(annotation: Annotation) -> list[Annotation]:
    """`annotation` and everything inside it."""
    match annotation:
        case ListOf(item) | DictOf(item):
            return [annotation, *parts(item)]
        case TupleOf(inner) | UnionOf(inner):
            return [annotation, *(part for item in inner for part in parts(item))]
    return [annotation]


def param_of(inner: Annotation) -> Annotation:
    """What `Param[inner]` means: a tensor becomes a parameter, and a module stays itself."""
    match inner:
        case Leaf.TENSOR:
            return Leaf.PARAM
        case Leaf.CONSTANT:
            return Leaf.UNKNOWN
        case ListOf(item, exact):
            return ListOf(param_of(item), exact)
        case DictOf(item):
            return DictOf(param_of(item))
        case TupleOf(items, repeated):
            return TupleOf(tuple(map(param_of, items)), repeated)
        case UnionOf(members):
            return union(map(param_of, members))
    return inner


def classify(owner: str, name: str, annotation: Annotation, options: Options) -> Field:
    """Decide how a field is traversed, and reject options that contradict its annotation."""
    leaves = {part for part in parts(annotation) if isinstance(part, Leaf | ModuleType)}
    holders = leaves - {Leaf.CONSTANT, Leaf.NONE, Leaf.UNKNOWN}
    place = f"{owner}.{name}"
    if options.default is not MISSING and options.default_factory is not MISSING:
        raise DefinitionError(f"{place} has both a default and a default_factory. Keep one.")
    if options.constant and holders:
        raise DefinitionError(
            f"{place} is declared constant, but its annotation holds a module, Param or tensor, "
            "which would never be trained, moved or saved. Remove constant=True."
        )
    if options.persistent and (options.constant or not leaves & {Leaf.TENSOR, Leaf.UNKNOWN}):
        raise DefinitionError(
            f"{place} is declared persistent, but it holds no bare Tensor. "
            "Remove persistent=True: parameters are always saved, and constants never."
        )
    if not holders and (options.constant or Leaf.UNKNOWN not in leaves):
        mutable = Leaf.UNKNOWN in leaves or any(
            isinstance(part, ListOf | DictOf) for part in parts(annotation)
        )
        return Field(name, annotation, Kind.MUTABLE if mutable else Kind.CONSTANT, options)
    if not options.burn:
        raise DefinitionError(
            f"{place} is declared burn=False, but it is not a constant, so Burn's formats "
            "would lose its tensors. Remove burn=False, or add constant=True."
        )
    return Field(name, annotation, _holder_kind(annotation), options)


def _holder_kind(annotation: Annotation) -> Kind:
    present = union(one for one in alternatives(annotation) if one is not Leaf.NONE)
    optional = present != annotation
    if present is Leaf.TENSOR:
        return Kind.TENSOR
    if _is_child(present):
        return Kind.OPTIONAL if optional else Kind.CHILD
    if isinstance(annotation, ListOf) and annotation.exact and _is_child(annotation.item):
        return Kind.LIST
    return Kind.NESTED


def _is_child(annotation: Annotation) -> bool:
    """Whether every value of this type has the five generated methods."""
    return all(
        isinstance(one, ModuleType) or one in (Leaf.PARAM, Leaf.STATE)
        for one in alternatives(annotation)
    )
