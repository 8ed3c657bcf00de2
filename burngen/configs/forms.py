"""The types that a config's fields can have, and how each is spelled in JSON."""

from __future__ import annotations

import abc
import enum
import json
import numbers
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from burngen.errors import LoadingError
from burngen.record.faults import plain


class Misfit(LoadingError):
    """Values do not fit their types. Each problem is the keys that lead to one, and the cause."""

    def __init__(self, message: str = "", problems: Iterable[tuple[tuple[Any, ...], str]] = ()):
        super().__init__(message)
        self.problems = list(problems)

    def lines(self) -> list[str]:
        return [
            f"{'.'.join(map(plain, keys))}: {cause}" if keys else cause
            for keys, cause in self.problems
        ]


def misfit(cause: str) -> Misfit:
    return Misfit(cause, [((), cause)])


def gathered(steps: Iterable[tuple[Any, Callable[[], Any]]]) -> list[Any]:
    """The result of each step, or one `Misfit` with all their problems, each under its key."""
    results, problems = [], []
    for key, step in steps:
        try:
            results.append(step())
        except Misfit as error:
            problems += [((key, *keys), cause) for keys, cause in error.problems]
    if problems:
        raise Misfit(problems=problems)
    return results


class Form(abc.ABC):
    """One type. Each method raises `Misfit` for a value that is not of it."""

    @property
    @abc.abstractmethod
    def spellings(self) -> frozenset[type]:
        """The Python types of its JSON, by which a union tells its members apart."""

    @abc.abstractmethod
    def take(self, value: Any) -> Any:
        """A constructor's argument, as the value that saving and loading would give back."""

    def dump(self, value: Any) -> Any:
        """The JSON for a value that `take` returned."""
        return value

    def load(self, data: Any, strict: bool) -> Any:
        return self.take(data)

    def refuse(self, value: Any) -> Misfit:
        is_json = value is None or type(value) in (bool, int, float, str, list, dict)
        shown = plain(repr(value[:60]) if type(value) is str else value, 60)
        return misfit(f"expected {self}, got {shown if is_json else _a(type(value))}")


def _a(cls: type) -> str:
    return f"{'an' if cls.__name__[0].lower() in 'aeiou' else 'a'} {cls.__name__}"


@dataclass(frozen=True)
class Scalar(Form):
    """`bool`, `int`, `float`, `str` or `None`. An integer counts as a float; a bool does not."""

    cls: type

    def __str__(self) -> str:
        return "None" if self.cls is type(None) else _a(self.cls)

    @property
    def spellings(self) -> frozenset[type]:
        return frozenset([self.cls])

    def take(self, value: Any) -> Any:
        if type(value) is self.cls:
            return value
        if isinstance(value, np.bool_) and self.cls is bool:
            return bool(value)
        wanted = {int: numbers.Integral, float: numbers.Real, str: np.str_}.get(self.cls, ())
        if isinstance(value, wanted) and not isinstance(value, bool | enum.Enum):
            with suppress(OverflowError):
                return self.cls(value)
        raise self.refuse(value)

    def load(self, data: Any, strict: bool) -> Any:
        return self.take(_untagged(data) if self.cls is float else data)


def _untagged(data: Any) -> Any:
    """The float that `data` stands for, if it is one that JSON lacks as transformers writes it."""
    match data:
        case {"__float__": "Infinity" | "-Infinity" | "NaN" as text} if len(data) == 1:
            return float(text)
    return data


@dataclass(frozen=True)
class Choice(Form):
    """An enum, whose members are spelled by name, or the values of a `Literal`."""

    values: tuple[Any, ...]

    def __str__(self) -> str:
        return "one of " + ", ".join(json.dumps(self.dump(one)) for one in self.values)

    @property
    def spellings(self) -> frozenset[type]:
        return frozenset(type(self.dump(one)) for one in self.values)

    def take(self, value: Any) -> Any:
        if any(type(one) is type(value) and one == value for one in self.values):
            return value
        if any(isinstance(one, enum.Enum) for one in self.values):
            names = (one.name if isinstance(one, enum.Enum) else repr(one) for one in self.values)
            owner = next(type(one) for one in self.values if isinstance(one, enum.Enum))
            raise misfit(
                f"expected a member of {owner.__name__} ({', '.join(names)}), "
                f"got {plain(repr(value), 60)}"
            )
        raise self.refuse(value)

    def dump(self, value: Any) -> Any:
        return value.name if isinstance(value, enum.Enum) else value

    def load(self, data: Any, strict: bool) -> Any:
        for one in self.values:
            if type(self.dump(one)) is type(data) and self.dump(one) == data:
                return one
        raise self.refuse(data)


@dataclass(frozen=True)
class Items(Form):
    """A list or a tuple. Unless it is `fixed`, its one form is that of every item."""

    cls: type
    forms: tuple[Form, ...]
    fixed: bool = False
    spellings = frozenset([list])

    def __str__(self) -> str:
        return f"a list of {len(self.forms)} items" if self.fixed else "a list"

    def take(self, value: Any) -> Any:
        return self.cls(self._each(value, lambda form, item: form.take(item)))

    def dump(self, value: Any) -> Any:
        return self._each(value, lambda form, item: form.dump(item))

    def load(self, data: Any, strict: bool) -> Any:
        return self.cls(self._each(data, lambda form, item: form.load(item, strict)))

    def _each(self, items: Any, step: Callable[[Form, Any], Any]) -> list[Any]:
        if not isinstance(items, list | tuple) or (self.fixed and len(items) != len(self.forms)):
            raise self.refuse(items)
        forms = self.forms if self.fixed else self.forms * len(items)
        pairs = enumerate(zip(forms, items, strict=True))
        return gathered((at, partial(step, form, item)) for at, (form, item) in pairs)


@dataclass(frozen=True)
class Entries(Form):
    """A dict with `str` or `int` keys. JSON spells both as strings."""

    key: Scalar
    item: Form
    spellings = frozenset([dict])

    def __str__(self) -> str:
        return "a dict"

    def take(self, value: Any) -> Any:
        return self._each(value, self.key.take, self.item.take)

    def dump(self, value: Any) -> Any:
        return self._each(value, str, self.item.dump)

    def load(self, data: Any, strict: bool) -> Any:
        return self._each(data, self._load_key, partial(self.item.load, strict=strict))

    def _load_key(self, key: Any) -> Any:
        with suppress(ValueError):
            # Only the usual spelling, or "1" and "01" would become one key.
            if self.key.cls is int and isinstance(key, str) and str(int(key)) == key:
                return int(key)
        return self.key.take(key)

    def _each(self, entries: Any, key: Callable[[Any], Any], item: Callable[[Any], Any]) -> Any:
        if not isinstance(entries, Mapping):
            raise self.refuse(entries)
        keys = gathered((one, partial(key, one)) for one in entries)
        items = gathered((one, partial(item, entries[one])) for one in entries)
        return dict(zip(keys, items, strict=True))


@dataclass(frozen=True)
class Nested(Form):
    """Another config. As a member of a union it is `tagged`, as serde spells an enum's variant."""

    cls: Any
    tagged: bool = False
    spellings = frozenset([dict])

    def __str__(self) -> str:
        return f'{{"{self.variant}": ...}}' if self.tagged else _a(self.cls)

    @property
    def variant(self) -> str:
        return str(self.cls.__name__.removesuffix("Config") or self.cls.__name__)

    def take(self, value: Any) -> Any:
        if type(value) is self.cls:
            return value
        if vars(type(value)).get("__burngen_forms__") is self.cls.__burngen_forms__:
            return self.cls(**vars(value))  # Of the same class, as it was before an autoreload.
        if isinstance(value, self.cls):
            raise misfit(
                f"{_a(type(value))} would be loaded as {_a(self.cls)}. Annotate the field as a "
                "union of the classes that it can hold"
            )
        raise Nested(self.cls).refuse(value)

    def dump(self, value: Any) -> Any:
        return {self.variant: value.to_dict()} if self.tagged else value.to_dict()

    def load(self, data: Any, strict: bool) -> Any:
        if not isinstance(data, Mapping) or (self.tagged and list(data) != [self.variant]):
            raise self.refuse(data)
        if not self.tagged:
            return self.cls.from_dict(data, strict)
        read = partial(self.cls.from_dict, data[self.variant], strict)
        (config,) = gathered([(self.variant, read)])  # Puts the variant in each problem's path.
        return config


@dataclass(frozen=True)
class Union(Form):
    """Members that JSON can tell apart. A value belongs to the first member that it fits."""

    members: tuple[Form, ...]

    def __str__(self) -> str:
        return " or ".join(map(str, self.members))

    @property
    def spellings(self) -> frozenset[type]:
        return frozenset(spelling for one in self.members for spelling in one.spellings)

    def take(self, value: Any) -> Any:
        return self._first(value, lambda form: form.take(value))

    def dump(self, value: Any) -> Any:
        return self._first(value, lambda form: form.dump(form.take(value)))

    def load(self, data: Any, strict: bool) -> Any:
        return self._first(data, lambda form: form.load(data, strict))

    def _first(self, value: Any, step: Callable[[Form], Any]) -> Any:
        inner = None
        for form in self.members:
            try:
                return step(form)
            except Misfit as error:
                # A problem below the top means that the value was meant as this member.
                is_subclass = isinstance(form, Nested) and isinstance(value, form.cls)
                if is_subclass or any(keys for keys, _ in error.problems):
                    inner = error
        raise inner or self.refuse(value)


class Anything(Form):
    """`Any`: whatever JSON can hold."""

    spellings = frozenset([bool, int, float, str, type(None), list, dict])

    def __str__(self) -> str:
        return "a value that JSON can hold"

    def take(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return Items(list, (self,)).take(value)
        if isinstance(value, Mapping):
            return Entries(Scalar(str), self).take(value)
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) not in self.spellings:
            raise self.refuse(value)
        return value

    def load(self, data: Any, strict: bool) -> Any:
        if isinstance(data := _untagged(data), Mapping):
            return Entries(Scalar(str), self).load(data, strict)
        is_list = isinstance(data, list | tuple)
        return Items(list, (self,)).load(data, strict) if is_list else self.take(data)
