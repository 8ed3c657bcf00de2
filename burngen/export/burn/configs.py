"""The Rust types of `@config` classes, which read and write the same JSON as Python's."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from burngen.configs import forms
from burngen.configs.fields import forms_of, is_config_class
from burngen.containers import entries
from burngen.export.burn import names
from burngen.export.burn.layers import Unfit, require
from burngen.export.burn.syntax import NONE, Expr, atom, call, items, literal, some, string

_NULL = forms.Scalar(type(None))
_SCALARS = {bool: "bool", float: "f64", str: "String"}
_JSON = "serde_json::Value"
"""For `Any`, and for a union whose members JSON does not name."""
_LONGEST_TUPLE = 12  # Rust compares and prints no longer one.


@dataclass
class Definition:
    """A struct or an enum that derives Burn's `Config`."""

    name: str
    doc: list[str] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)
    """The type of each field of a struct."""
    defaults: dict[str, Expr] = field(default_factory=dict)
    variants: list[str] = field(default_factory=list)


class Configs:
    """The types of the configs among `values`, and of all that they contain."""

    def __init__(self, values: Iterable[Any], root: str, taken: Iterable[str]) -> None:
        self.definitions: dict[Any, Definition] = {}
        """By a config's class or an enum's form, inner ones first."""
        self._root, self._taken = root, set(taken)
        self._signed: set[tuple[type, str]] = set()
        self._open: set[type] = set()
        configs = [value for value in values if is_config_class(type(value))]
        for config in (inner for outer in configs for inner in _contents(outer)):
            for key in forms_of(type(config)) if is_config_class(type(config)) else ():
                if _has_negative(getattr(config, key)):
                    self._signed.add((type(config), key))
        for config in configs:
            before = dict(self.definitions)
            try:
                self._struct(type(config))
            except Unfit:
                self.definitions, self._open = before, set()

    def __contains__(self, value: object) -> bool:
        """Whether `value` is a config that has a form in Rust."""
        return type(value) in self.definitions

    def __getitem__(self, config: object) -> Definition:
        return self.definitions[type(config)]

    @property
    def names(self) -> set[str]:
        return {definition.name for definition in self.definitions.values()}

    def written(self, config: Any) -> Expr:
        """The call of `new`, and of each `with_` method, that gives `config`."""
        cls, definition, given = type(config), self[config], {}
        for key, form in forms_of(cls).items():
            given[key] = self._value(form, getattr(config, key), (cls, key))
        required = (value for key, value in given.items() if key not in definition.defaults)
        made = call(f"{definition.name}::new", *required)
        for key, default in definition.defaults.items():
            if given[key] != default:
                made = made.method(f"with_{key}", given[key])
        return made.typed(definition.name, "config")

    def _struct(self, cls: Any) -> str:
        if cls in self.definitions:
            return self.definitions[cls].name
        require(cls not in self._open)  # It contains itself.
        # Burn's derive cannot rename a field, and the file's keys are Python's.
        require(all(key == names.identifier(key) for key in forms_of(cls)))
        require("to_dict" not in cls.__burngen_written__)
        self._open.add(cls)
        wanted = self._root * (cls.__name__ == "Config") + cls.__name__
        # A dataclass without a docstring gets its signature for one.
        doc = "" if (cls.__doc__ or "").startswith(f"{cls.__name__}(") else cls.__doc__
        made = Definition(self._name(wanted), names.doc_lines(doc))
        for key, form in forms_of(cls).items():
            default = _default(cls, key)
            if _has_negative(default):
                self._signed.add((cls, key))
            made.fields[key] = self._type(form, (cls, key))
            if default is not dataclasses.MISSING:
                made.defaults[key] = self._value(form, form.take(default), (cls, key))
            elif made.fields[key].startswith("Option<"):
                made.defaults[key] = NONE  # Burn's `new` takes no option.
        self.definitions[cls] = made
        return made.name

    def _name(self, wanted: str) -> str:
        self._taken.add(name := names.unused(names.identifier(wanted), self._taken, ""))
        return name

    def _type(self, form: forms.Form, place: tuple[type, str]) -> str:
        """The type for `form`, which is that of the field at `place`, or a part of it."""
        match form:
            case forms.Scalar(cls) if cls is int:
                return "i64" if place in self._signed else "usize"
            case forms.Scalar(cls) if cls in _SCALARS:
                return _SCALARS[cls]
            case forms.Nested(cls, tagged=False):
                return self._struct(cls)
            case forms.Items(_, (item,), fixed=False):
                return f"Vec<{self._type(item, place)}>"
            case forms.Items(_, members) if 0 < len(members) <= _LONGEST_TUPLE:
                kinds = [self._type(member, place) for member in members]
                is_array = len(set(members)) == 1
                return f"[{kinds[0]}; {len(kinds)}]" if is_array else f"({', '.join(kinds)})"
            case forms.Entries(key, item):
                return f"BTreeMap<{self._type(key, place)}, {self._type(item, place)}>"
            case forms.Union(members) if _NULL in members:
                return f"Option<{self._type(_without_null(form), place)}>"
            case _ if variants := _variants(form):
                return self._enum(form, variants, place)
            case forms.Choice() if len(form.spellings) == 1:
                return self._type(forms.Scalar(*form.spellings), place)
        return _JSON

    def _enum(self, form: forms.Form, variants: dict[str, Any], place: tuple[type, str]) -> str:
        if form not in self.definitions:
            first = next(iter(variants.values()))
            wanted = type(first).__name__ if isinstance(first, enum.Enum) else names.camel(place[1])
            listed = [
                f"{name}({self._struct(held)})" if is_config_class(held) else name
                for name, held in variants.items()
            ]
            self.definitions[form] = Definition(self._name(wanted), variants=listed)
        return self.definitions[form].name

    def _value(self, form: forms.Form, value: Any, place: tuple[type, str]) -> Expr:
        kind = self._type(form, place)
        match form:
            case _ if kind == _JSON:
                text = json.dumps(form.dump(value))
                made = call("serde_json::from_str", string(text)).method("unwrap")
            case forms.Nested(tagged=False):
                made = self.written(value)
            case forms.Items(_, members, fixed):
                pairs = zip(members if fixed else members * len(value), value, strict=True)
                opening = kind[0] if fixed else "vec!["
                made = items(opening, (self._value(*pair, place) for pair in pairs))
            case forms.Entries(key, item):
                rows = (
                    items("(", [self._value(key, name, place), self._value(item, held, place)])
                    for name, held in value.items()
                )
                made = call("BTreeMap::from", items("[", rows))
            case forms.Union(members) if _NULL in members:
                inner = _without_null(form)
                made = some(None if value is None else self._value(inner, value, place))
            case _ if is_config_class(type(value)):
                made = call(f"{kind}::{forms.Nested(type(value)).variant}", self.written(value))
            case _ if form in self.definitions:
                made = atom(f"{kind}::{form.dump(value)}")
            case _ if kind == "String":
                made = string(form.dump(value)).method("into")
            case _:
                made = atom(str(value)) if type(value) is int else literal(value)
        return made.typed(kind, place[1])


def _default(cls: Any, key: str) -> Any:
    one = cls.__dataclass_fields__[key]
    return one.default if one.default_factory is dataclasses.MISSING else one.default_factory()


def _contents(value: Any) -> Iterator[Any]:
    """`value` and everything in it, through containers and configs."""
    yield value
    fields = forms_of(type(value)) if is_config_class(type(value)) else ()
    for _, inner in entries(value) or [(key, getattr(value, key)) for key in fields]:
        yield from _contents(inner)


def _has_negative(value: Any) -> bool:
    inner = (item for _, item in entries(value) or ())
    return value < 0 if type(value) is int else any(map(_has_negative, inner))


def _without_null(form: forms.Union) -> forms.Form:
    rest = tuple(member for member in form.members if member != _NULL)
    return rest[0] if len(rest) == 1 else forms.Union(rest)


def _variants(form: forms.Form) -> dict[str, Any]:
    """The value or the config class of each variant, if `form` can be an enum."""
    found: dict[Any, Any] = {}
    for member in form.members if isinstance(form, forms.Union) else [form]:
        if isinstance(member, forms.Nested):
            found[member.variant] = member.cls
        elif isinstance(member, forms.Choice):
            found |= {member.dump(value): value for value in member.values}
        else:
            return {}
    is_named = all(name == names.camel(name) == names.identifier(name) for name in found)
    return found if is_named else {}
