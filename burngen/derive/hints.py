"""Reading the annotations of a live class."""

from __future__ import annotations

import builtins
import collections
import collections.abc
import enum
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

from burngen.configs.fields import is_config_class
from burngen.core.param import Param
from burngen.core.schema import (
    Annotation,
    DictOf,
    Leaf,
    ListOf,
    ModuleType,
    TupleOf,
    param_of,
    union,
)
from burngen.core.state import RunningState
from burngen.errors import DefinitionError
from burngen.tensor import Tensor

MOST_PARTS = 10_000
"""The size of the largest type, with its aliases written out."""
CONSTANTS = (int, float, bool, complex, str, bytes)
SEQUENCES = (collections.abc.Sequence, collections.abc.MutableSequence)
MAPPINGS = (
    dict,
    collections.OrderedDict,
    collections.defaultdict,
    collections.abc.Mapping,
    collections.abc.MutableMapping,
)


class _UndefinedMeta(type):
    """Lets an undefined name take part in an annotation, so that the rest of it is still read."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, item: object) -> Any:
        return cls


class Undefined(metaclass=_UndefinedMeta):
    """The value of a name that has none."""


class Huge:
    """What the reader of source files puts in the place of a type with too many parts."""


def too_many_parts(place: str) -> DefinitionError:
    return DefinitionError(
        f"{place} has a type of more than {MOST_PARTS:,} parts, once its aliases are written out. "
        "Annotate it with Any, which takes everything."
    )


class Namespace(dict[str, Any]):
    """The names that the annotations of a class can see. Holds only the locals that they use."""

    def __init__(self, cls: type, fields: Mapping[str, Any], frame: types.FrameType | None) -> None:
        super().__init__()
        module = sys.modules.get(cls.__module__)
        self._globals = frame.f_globals if frame else vars(module) if module else {}
        self._nearby = {
            **(frame.f_locals if frame and frame.f_locals is not frame.f_globals else {}),
            cls.__name__: cls,
            **{param.__name__: param for param in getattr(cls, "__type_params__", ())},
            **{name: value for name, value in vars(cls).items() if _is_type(name, value, fields)},
        }
        self._asked: set[str] = set()
        self.cls = cls

    def __getstate__(self) -> dict[str, Any]:
        """A pickled class takes along only the globals that its annotations name."""
        named = {name: self._globals[name] for name in sorted(self._asked & self._globals.keys())}
        return vars(self) | {"_globals": named}

    def __missing__(self, name: str) -> Any:
        if name in self._nearby:
            return self.setdefault(name, self._nearby[name])
        self._asked.add(name)
        return self._globals.get(name, vars(builtins).get(name, Undefined))

    def release(self) -> None:
        """Let go of the locals that no annotation named."""
        self._nearby = {}

    def value_of(self, reference: Any) -> Any:
        """What a string or the alias of a `type` statement stands for, or else `Undefined`."""
        try:
            is_text = isinstance(reference, str)
            return eval(reference.strip(), {}, self) if is_text else reference.__value__
        except Exception:  # An annotation can raise whatever its expression does.
            return Undefined

    def read(self, name: str, hint: Any) -> Annotation:
        """Classify the annotation of a field. Whatever cannot be understood is `Leaf.UNKNOWN`."""
        return _HintReader(self, name).read(hint, ())


class _HintReader:
    def __init__(self, namespace: Namespace, field: str) -> None:
        self._namespace, self._field = namespace, field
        self._parts = 0

    def read(self, hint: Any, inside: tuple[Any, ...]) -> Annotation:
        """`inside` has the aliases and strings that are being read around `hint`."""
        self._parts += 1
        if hint is Huge or self._parts > MOST_PARTS:
            raise too_many_parts(f"{self._namespace.cls.__name__}.{self._field}")
        if not is_reference(hint := unwrapped(hint)):
            return self._read_type(hint, inside)
        if hint in inside:
            return Leaf.UNKNOWN  # A recursive alias.
        return self.read(self._namespace.value_of(hint), (*inside, hint))

    def _read_type(self, hint: Any, inside: tuple[Any, ...]) -> Annotation:
        origin: Any = typing.get_origin(hint) or hint
        raw = typing.get_args(hint)
        if origin is typing.Literal:
            return union(Leaf.NONE if value is None else Leaf.CONSTANT for value in raw)
        if origin is None or origin is types.NoneType:
            return Leaf.NONE
        args = [self.read(arg, inside) for arg in raw if arg is not ...]
        first = args[0] if args else Leaf.UNKNOWN
        if origin is typing.Union or origin is types.UnionType:
            return union(args) if args else Leaf.UNKNOWN
        if not isinstance(origin, type):
            return Leaf.UNKNOWN
        if origin is Param:
            return param_of(first) if args else Leaf.PARAM
        if origin is RunningState:
            return Leaf.STATE
        if origin is Tensor:
            return Leaf.TENSOR
        if origin is self._namespace.cls or hasattr(origin, "__burngen__"):
            return ModuleType(origin.__name__, origin)
        if origin in CONSTANTS or issubclass(origin, enum.Enum) or is_config_class(origin):
            return Leaf.CONSTANT
        if origin is list or origin in SEQUENCES:
            return ListOf(first, exact=origin is list)
        if origin is tuple:
            repeated = not args or raw[-1] is ...
            return TupleOf((first,), True) if repeated else TupleOf(tuple(args))
        if origin in MAPPINGS:
            return DictOf(args[1] if len(args) == 2 else Leaf.UNKNOWN)
        return Leaf.UNKNOWN


def unwrapped(hint: Any) -> Any:
    """`hint` without the forms around it that make no difference to a value."""
    if typing.get_origin(hint) in (typing.Annotated, typing.Final):
        return unwrapped(typing.get_args(hint)[0])
    if isinstance(hint, typing.NewType):
        return unwrapped(hint.__supertype__)
    return hint.__forward_arg__ if isinstance(hint, typing.ForwardRef) else hint


def is_reference(hint: Any) -> bool:
    return isinstance(hint, str) or type(hint).__name__ == "TypeAliasType"


def defining_frame(cls: type) -> types.FrameType | None:
    """The frame that ran the class statement, whose names the annotations mean."""
    scope = cls.__qualname__.rpartition(".")[0].removesuffix(".<locals>") or "<module>"
    frame: types.FrameType | None = sys._getframe(2)
    while frame is not None:
        same_file = frame.f_globals.get("__name__", "builtins") == cls.__module__
        if same_file and frame.f_code.co_qualname == scope:
            return frame
        frame = frame.f_back
    return None


def _is_type(name: str, value: object, fields: Mapping[str, Any]) -> bool:
    """Whether a class attribute may be what an annotation means by its name."""
    is_method = isinstance(value, types.FunctionType | property | classmethod | staticmethod)
    return name not in fields and not is_method
