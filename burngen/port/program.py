"""What the translations of all functions share: names, and the definitions that they need."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from burngen.port.names import RESERVED, field_name
from burngen.port.observe import Observer
from burngen.port.structure import Structure
from burngen.port.units import Target, Unit, is_helper
from burngen.port.values import Sure, Value, is_data, is_live
from burngen.scaffold.expressions import union
from burngen.scaffold.renames import unused

N = TypeVar("N", bound=ast.AST)


@dataclasses.dataclass(eq=False)
class Record:
    """A named tuple or a dataclass that the code makes, and what its fields get."""

    cls: type
    name: str
    given: dict[str, Value] = dataclasses.field(default_factory=dict)

    @property
    def skips_none(self) -> bool:
        """transformers' outputs are tuples of the fields that are not None."""
        return any(base.__name__ == "ModelOutput" for base in self.cls.__mro__)

    def fields(self) -> list[inspect.Parameter]:
        found = parameters_of(self.cls).parameters.values()
        is_set = {name for name, value in self.given.items() if not value.is_none}
        return [one for one in found if one.name in is_set or not self.skips_none]


@dataclasses.dataclass(frozen=True, eq=False)
class Passed:
    """A function that is passed around. If that line stays, it may be given anything."""

    target: Target


@dataclasses.dataclass(frozen=True)
class Constant:
    name: str
    text: str


class Program:
    """The port as a whole.

    Attributes:
        has_changed: Whether a round of translation learnt something that needs another.
        functions: The translation of each unit.
        scratch: The attributes that calls assign, and whose first value is None or is never read.
        spelled: The text for each function or dtype that a field holds, by its `id`.
    """

    def __init__(self, observer: Observer, translator: Callable[[Program, Unit], Any]) -> None:
        self.units, self.read, self.written = observer.units, observer.read, observer.written
        self.scratch = observer.written - observer.read_early
        self.structure = Structure(observer.model, observer.read - observer.written)
        self.has_changed = False
        self.functions: dict[Unit, ast.FunctionDef] = {}
        self.records: dict[type, Record] = {}
        self.spelled: dict[int, str] = {}
        self._translator = translator
        self._current: set[Unit] = set()
        self._active: set[Unit] = set()
        self._names: dict[object, str] = {}

    def settle(self, roots: list[Unit]) -> None:
        """Translate until each function has been translated for all that its callers pass."""
        self.has_changed = True
        while self.has_changed:
            self.has_changed = False
            self._current.clear()
            for unit in roots:
                self.translate(unit)

    def translate(self, unit: Unit) -> None:
        if unit in self._current or unit in self._active:
            return
        before = _summary(unit)
        self._current.add(unit)
        self._active.add(unit)
        self.functions[unit] = self._translator(self, unit).function()
        self._active.remove(unit)
        self.has_changed |= before != _summary(unit)

    def give(self, taker: Unit | Record, name: str, value: Value) -> None:
        old = taker.given.get(name)
        taker.given[name] = value if old is None else old.joined(value)
        if old is None or gist(old) != gist(taker.given[name]):
            self._outdate(taker)

    def keep(self, unit: Unit, name: str) -> None:
        if name not in unit.kept:
            unit.kept.add(name)
            self._outdate(unit)

    def function_name(self, unit: Unit, hint: str = "") -> str:
        own = unit.function.__name__.replace("<lambda>", hint or "function")
        if unit.owner is None:
            own = unit.function.__qualname__.split(".")[-2:][0].lower() if own == "forward" else own
            return self.global_name(unit, own)
        if is_helper(cls := unit.owner[0]):
            return own
        found = inspect.getattr_static(cls, own, None)
        found = inspect.unwrap(getattr(found, "fget", found)) if found else unit.function
        definer = unit.function.__qualname__.split(".")[-2:][0].strip("_").lower()
        if found is not unit.function and not unit.function.__module__.endswith("stand_ins"):
            return f"_{definer}_{own.strip('_')}"  # It is overridden, and reached by super().
        return "forward" if own in ("forward", "__call__") else field_name(own)

    def global_name(self, key: object, name: str) -> str:
        if key not in self._names:
            taken = {*RESERVED, *vars(builtins), *self._names.values()}
            taken.update(self.structure.names.values())
            taken.update(one for unit in self.units.all.values() for one in unit.source.locals)
            self._names[key] = name if name not in taken else unused(f"{name}_", taken, "")
        return self._names[key]

    def record(self, cls: type) -> Record:
        return self.records.setdefault(cls, Record(cls, self.global_name(cls, cls.__name__)))

    def annotation(self, value: Value) -> str:
        """What was never seen as anything but None is most likely an optional tensor."""
        if value.sure is Sure.OPEN and value.samples and not value.present:
            return "Tensor | None"
        return self._union(list(value.samples)) or "Any"

    def _union(self, samples: list[Any]) -> str:
        names = list(self._types(samples))
        return "Any" if "Any" in names else union(names)

    def _types(self, samples: list[Any]) -> Iterator[str]:
        for one in samples:
            alike = [other for other in samples if type(other) is type(one)]
            if isinstance(one, torch.Tensor):
                yield "Tensor"
            elif isinstance(one, torch.nn.Module):
                yield self.structure.type_name(one)
            elif type(one) in self._names:
                yield self._names[type(one)]
            elif isinstance(one, dict):
                keys, items = [k for x in alike for k in x], [v for x in alike for v in x.values()]
                yield f"dict[{self._union(keys) or 'str'}, {self._union(items) or 'Any'}]"
            elif isinstance(one, tuple) and _have_one_form(alike):
                yield f"tuple[{', '.join(self._union([*at]) for at in zip(*alike, strict=True))}]"
            elif isinstance(one, list | tuple):
                inside = self._union([item for each in alike for item in each]) or "Any"
                yield f"list[{inside}]" if isinstance(one, list) else f"tuple[{inside}, ...]"
            elif isinstance(one, torch.device):
                yield "bg.Device"
            elif type(one) in (bool, int, float, str, slice, type(None)):
                yield "None" if one is None else type(one).__name__
            else:
                yield "Callable[..., Any]" if callable(one) else "Any"

    def _outdate(self, taker: Unit | Record) -> None:
        self._current.discard(taker)
        self.has_changed = True


def _have_one_form(tuples: list[Any]) -> bool:
    """Whether an annotation names their members one by one. A shape's rank may vary."""
    length, *others = set(map(len, tuples))
    return not others and 2 <= length <= 6 and not isinstance(tuples[0], torch.Size)


def parameters_of(cls: type) -> inspect.Signature:
    """A dataclass's are its fields, whatever has wrapped its `__init__`."""
    if not dataclasses.is_dataclass(cls):
        return inspect.signature(cls)
    kind, missing = inspect.Parameter.POSITIONAL_OR_KEYWORD, dataclasses.MISSING
    defaults = {x.name: x.default for x in dataclasses.fields(cls)}
    plain = {name: inspect.Parameter.empty if x is missing else x for name, x in defaults.items()}
    found = [inspect.Parameter(name, kind, default=default) for name, default in plain.items()]
    return inspect.Signature(found, __validate_parameters__=False)


def needing(node: N, *needs: object) -> N:
    """Mark a node with the units, records, constants and settings that must be defined for it."""
    vars(node)["needs"] = [*vars(node).get("needs", ()), *filter(None, needs)]
    return node


def needs_of(node: ast.AST) -> list[Any]:
    found = [need for one in ast.walk(node) for need in vars(one).get("needs", ())]
    return [x for need in found for x in (needs_of(need) if isinstance(need, ast.AST) else [need])]


def is_constant(value: Value) -> bool:
    """Whether a parameter that always gets this is left out. Numbers stay, to keep their names."""
    is_empty = value.holds(tuple) and value.truth() is False
    is_plain = value.is_none or value.holds(bool, str) or is_empty
    return value.is_known and (is_plain or is_foreign(value))


def is_foreign(value: Value) -> bool:
    """Whether it is a setting that is no data, as a config or a device is."""
    return value.is_exact and not is_live(value.samples) and not is_data(value.samples)


def gist(value: Value) -> object:
    """All of a value that a translation can depend on."""
    return value.sure, len(value.samples) * value.is_exact, frozenset(map(type, value.samples))


def _summary(unit: Unit) -> object:
    return list(unit.parameters), [gist(value) for value in unit.returns]
