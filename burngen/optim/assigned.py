"""The settings of an optimizer that were assigned after its construction, such as a lowered rate.

What the constructor was given belongs to the program, which builds the optimizer again when it
resumes. What was assigned belongs to the run, so a record holds it, as JSON: for each such setting,
the values that the run's programs started from, and then its last. A load changes no other setting.
"""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any, NamedTuple, TypeVar

from burngen.errors import BurngenError, LoadingError
from burngen.optim import schedules
from burngen.record.faults import Unreadable, plain
from burngen.record.json import parse
from burngen.record.limits import Limits

T = TypeVar("T")

_SCHEDULES: dict[str, Any] = {
    name: kind for name, kind in vars(schedules).items() if dataclasses.is_dataclass(kind)
}
_MAX_DEPTH = 8


class First(NamedTuple):
    """A setting as the constructor left it."""

    form: Any
    """Its JSON form, in which what JSON cannot hold is a position in `code`."""
    code: list[Any]


@dataclasses.dataclass
class History:
    """What an optimizer remembers of its settings."""

    built: dict[str, First] = dataclasses.field(default_factory=dict)
    """The settings as the constructor left them."""
    starts: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    """For each setting that a load has stated, what the run's earlier programs started from."""
    rate_given_at: int = 0
    """How many steps had been taken when `lr` was assigned."""


def firsts(optimizer: object) -> dict[str, First]:
    """The settings as they are now: the rate, the public attributes and the class's defaults."""
    names = ["lr", *vars(optimizer)]
    for cls in type(optimizer).__mro__:
        names += [name for name, x in vars(cls).items() if isinstance(x, int | float | str | tuple)]
    found = {}
    for name in names:
        if not name.startswith("_"):
            code: list[Any] = []
            found[name] = First(_form(_read(optimizer, name), code, collect=True), code)
    return found


def attributes(optimizer: object) -> dict[str, Any]:
    """All that an optimizer holds, in a subclass's `__slots__` too."""
    state: Any = object.__getstate__(optimizer)
    return dict(state[0] | state[1] if isinstance(state, tuple) else state)


def fill(optimizer: object, values: dict[str, Any]) -> None:
    """Set what `attributes` gave."""
    for name, value in values.items():
        object.__setattr__(optimizer, name, value)


def copy_with(optimizer: T, changed: dict[str, Any]) -> T:
    """A shallow copy with these attributes changed. `copy.copy` would copy the state too."""
    copy = object.__new__(type(optimizer))
    fill(copy, attributes(optimizer) | changed)
    return copy


def without_unused_code(optimizer: object, history: History) -> dict[str, First]:
    """The first settings for a pickle, which a function that has been replaced must not fail."""
    used = {id(x) for first in firsts(optimizer).values() for x in first.code}
    return {
        name: First(form, [x if id(x) in used else None for x in code])
        for name, (form, code) in history.built.items()
    }


def describe(optimizer: object, history: History) -> str:
    """The assigned settings as JSON, or "" for none. It has no space, which bincode forbids."""
    changes = {}
    for name, first in history.built.items():
        now = _form(value := _read(optimizer, name), first.code)
        # An attribute in which a subclass keeps tensors or other objects is no setting.
        is_setting = name == "lr" or callable(value) or not _has_new_code(now)
        starts = history.starts.get(name, [])
        if (starts or now != first.form) and is_setting:
            changes[name] = [*starts, now] if first.form in starts else [*starts, first.form, now]
    return json.dumps(changes, separators=(",", ":")).replace(" ", r"\u0020") if changes else ""


def to_restore(
    optimizer: object, history: History, steps: int, text: str, source: str
) -> dict[str, Any]:
    """The values that a load gives the settings of `optimizer`, where `describe` gave `text`.

    Raises:
        LoadingError: The run and the program ask for different values, or the run's is a function.
    """
    wanted = {}
    for name, (*starts, last) in _parsed(text).items():
        place = f"{source} is from a run that assigned {type(optimizer).__name__}.{plain(name)}"
        if name not in history.built:
            raise LoadingError(f"{place}, which this optimizer lacks. Build it as it was then.")
        now = _form(_read(optimizer, name), history.built[name].code)
        # If no step has used the present value, the program meant it for the resumed run.
        is_unused = steps == 0 or (name == "lr" and steps == history.rate_given_at)
        if now == last:
            continue
        if _has_new_code(last):
            raise LoadingError(
                f"{place} a function, which no file can hold. Assign it again before the load."
            )
        if is_unused and now not in starts:
            raise LoadingError(
                f"{place} {_shown(last)} in place of {_shown(starts[0])}, but this optimizer was "
                f"given {_shown(now)}. To go on as the run did, give it one of those two. For "
                "another value, assign that after the load."
            )
        wanted[name] = last
    try:
        values = {name: _value(form, history.built[name].code) for name, form in wanted.items()}
        if "lr" in values:
            schedules.check_rate("lr", values["lr"])
        if "weight_decay" in values:
            copy_with(optimizer, {"weight_decay": values["weight_decay"]})  # Its setter checks it.
    except (BurngenError, LookupError, TypeError, ValueError):
        raise LoadingError(
            f"{source} has settings that this optimizer cannot take: {plain(wanted)}. Build it as "
            "it was when its state was saved."
        ) from None
    return values


def first_values(text: str) -> dict[str, Any]:
    """The numbers and flags that the assignments in `text` replaced."""
    return {name: x for name, (x, *_) in _parsed(text).items() if isinstance(x, int | float)}


def starts_in(text: str) -> dict[str, list[Any]]:
    """For each setting that `text` states, the forms of the values that its run started from."""
    return {name: forms[:-1] for name, forms in _parsed(text).items()}


def _read(optimizer: object, name: str) -> Any:
    return getattr(optimizer, "_lr" if name == "lr" else name, None)


def _form(value: Any, code: list[Any], *, collect: bool = False, depth: int = 0) -> Any:
    """The JSON form of `value`. With `collect`, what JSON cannot hold is added to `code`."""

    def forms(items: Any) -> list[Any]:
        return [_form(item, code, collect=collect, depth=depth + 1) for item in items]

    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if depth < _MAX_DEPTH:
        if type(value) in (list, tuple):
            return {type(value).__name__: forms(value)}
        if type(value) is dict:
            return {"keys": forms(value), "values": forms(value.values())}
        if type(value) in _SCHEDULES.values():
            return {"schedule": type(value).__name__, "fields": forms(vars(value).values())}
    if collect:
        code.append(value)
    return {"code": next((at for at, known in enumerate(code) if known is value), None)}


def _value(form: Any, code: list[Any]) -> Any:
    """The inverse of `_form`."""

    def values(items: list[Any]) -> list[Any]:
        return [_value(item, code) for item in items]

    match form:
        case None | bool() | int() | float() | str():
            return form
        case {"float": str(text)}:
            return float(text)
        case {"list": list(items)}:
            return values(items)
        case {"tuple": list(items)}:
            return tuple(values(items))
        case {"keys": list(keys), "values": list(items)}:
            return dict(zip(values(keys), values(items), strict=True))
        case {"schedule": str(name), "fields": list(items)}:
            return _SCHEDULES[name](*values(items))
        case {"code": int(at)} if code[at] is not None:
            return code[at]
    raise ValueError(form)


def _has_new_code(form: Any) -> bool:
    """Whether `form` stands for anything that neither JSON nor the constructor can give."""
    if isinstance(form, dict):
        return form == {"code": None} or _has_new_code(list(form.values()))
    return isinstance(form, list) and any(map(_has_new_code, form))


def _shown(form: Any) -> str:
    try:
        return plain(repr(_value(form, [])), 200)
    except (LookupError, TypeError, ValueError):
        return "a function"


def _parsed(text: str) -> dict[str, list[Any]]:
    try:
        saved = parse(text or "{}", Limits())
    except Unreadable:
        saved = None
    if not isinstance(saved, dict) or any(
        not isinstance(forms, list) or len(forms) < 2 for forms in saved.values()
    ):
        raise LoadingError("The optimizer's stored settings are corrupt. Load an earlier file.")
    return saved
