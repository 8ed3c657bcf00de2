"""A config's fields to and from JSON. Generated `to_dict` and `from_dict` call this."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from burngen.configs.forms import Form, Misfit, Nested, gathered, misfit
from burngen.core.classes import declared
from burngen.errors import DefinitionError, FieldError

C = TypeVar("C")


def is_config_class(cls: object) -> bool:
    """Whether `cls` is decorated with `@config`, or inherits from a class that is."""
    return isinstance(cls, type) and hasattr(cls, "__burngen_forms__")


def forms_of(cls: type) -> Mapping[str, Form]:
    """The type of each field. The annotations are read when they are first needed."""
    for base in cls.__mro__[:-1]:
        if "__burngen_forms__" in vars(base):
            forms: Callable[[], Mapping[str, Form]] = vars(base)["__burngen_forms__"]
            return forms()
        if declared(base) and is_config_class(base):
            break
    raise DefinitionError(
        f"{cls.__name__} is declared without @config, so its fields would never be saved. "
        f"Put @config above class {cls.__name__}."
    )


def checked_fields(config: object, values: Mapping[str, Any]) -> dict[str, Any]:
    """Each field as its type stores it. A field that `values` lacks is taken from `config`."""
    forms = forms_of(type(config))
    given = {name: values[name] if name in values else getattr(config, name) for name in forms}
    try:
        taken = gathered((name, partial(form.take, given[name])) for name, form in forms.items())
    except Misfit as error:
        name = type(config).__name__
        raise FieldError("\n".join(f"{name}.{line}." for line in error.lines())) from None
    return dict(zip(forms, taken, strict=True))


def config_to_dict(config: object, /, **values: Any) -> dict[str, Any]:
    """The JSON of a config. A subclass's further fields are added, so `super()` loses none."""
    forms = forms_of(type(config))
    return {name: forms[name].dump(x) for name, x in checked_fields(config, values).items()}


class ConfigReader(Generic[C]):
    """The values that some JSON gives to the fields of a config class, defaults included."""

    def __init__(self, cls: type[C], data: Mapping[str, Any], strict: bool) -> None:
        self._cls, self._data, self._strict = cls, data, strict
        self._forms = forms_of(cls)
        try:
            if not isinstance(data, Mapping):
                raise Nested(cls).refuse(data)
            keys = [*self._forms, *(key for key in data if strict and key not in self._forms)]
            values = gathered((key, partial(self._read, key)) for key in keys)
        except Misfit as error:
            raise reported(error, "this dict", cls) from None
        self._values = dict(zip(keys, values, strict=True))

    def __call__(self, name: str) -> Any:
        return self._values[name]

    def build(self, /, **values: Any) -> C:
        """The config. A subclass's further fields are added, so `super()` loses none."""
        return self._cls(**self._values | values)

    def _read(self, key: str) -> Any:
        if key not in self._forms:
            close = difflib.get_close_matches(str(key), self._forms, n=1)
            hint = f"did you mean {close[0]}?" if close else "pass strict=False to ignore it"
            raise misfit(f"unknown key; {hint}")
        if key in self._data:
            return self._forms[key].load(self._data[key], self._strict)
        field = self._cls.__dataclass_fields__[key]  # type: ignore[attr-defined]
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
        if field.default is dataclasses.MISSING:
            raise misfit("missing, and the field has no default")
        return getattr(self._cls, key)  # IPython's autoreload may have given it a newer default.


def reported(error: Misfit, source: str, cls: type) -> Misfit:
    """`error` with a message that lists its problems."""
    lines = error.lines()
    shown = [*lines[:20], *([f"and {len(lines) - 20} more"] if len(lines) > 20 else [])]
    listing = "".join(f"\n  {line}" for line in shown)
    return Misfit(f"{source} does not fit {cls.__name__}.{listing}", error.problems)


def hash_of(config: Any) -> int:
    """The hash of a config, whose lists and dicts count by their content."""
    return hash(tuple(_frozen(getattr(config, name)) for name in forms_of(type(config))))


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
