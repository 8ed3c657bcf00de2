"""The walk of `load_record`, and the report when a record does not fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from burngen.backend.context import context, override, restores_context
from burngen.containers import entries, join, like
from burngen.core.builders import identity
from burngen.core.foreign import is_child
from burngen.core.nested import carried, constant_field, contents
from burngen.core.param import Param
from burngen.core.records import MISFIT, ParamRecord, Record, first_loaded, fitted, same_values
from burngen.core.schema import is_module, schema_of, value_of
from burngen.core.state import RunningState
from burngen.core.tensors import twin
from burngen.core.tree import stored, tensor_of
from burngen.core.walks import F, left_out, wraps
from burngen.errors import DTypeError, LoadingError
from burngen.record.file_record import FileRecord, opened
from burngen.saving.files import Options, decoded
from burngen.tensor import Tensor

R = TypeVar("R")


def loading(method: F) -> F:
    """Make a `load_record` keep ties, check the record's class, and report all that differs."""

    @wraps(method)
    def load_record(self: Any, record: Any) -> Any:
        if type(record) is not self.Record:
            record = _accepted(self, record)
        if (made := context.loaded) is None:
            return in_one_pass(partial(load_record, self, record), self, record)
        new = load_record.__wrapped__(self, record)
        is_whole = len(self.__dict__) == len(new.__dict__) == self.__burngen__.plain_size
        if not is_whole and (names := left_out(self, new)):
            raise LoadingError(
                f"{type(self).__name__}.load_record calls a base's method, which does not know "
                f"the fields {sorted(names)}. Call bg.Module.load_record(self, record), which "
                "loads every field."
            )
        return made.setdefault(identity(self), new)

    return load_record  # type: ignore[no-any-return]


@restores_context
def in_one_pass(load: Callable[[], R], root: object, record: object) -> R:
    """Run `load`, which takes `record` into `root` and stops at the first thing that does not fit.

    Only then are the two compared in full, so that the report is complete and success pays nothing.
    """
    try:
        with override(loaded={}):
            return load()
    except Exception:
        _report(root, record)
        raise


def _accepted(module: Any, record: Any) -> Any:
    """The record to load, given something that is no instance of the module's own `Record`."""
    if isinstance(record, FileRecord):
        return decoded(module, partial(opened, record), None, Options())[0]
    if _class_problem(module, record):
        if context.loaded is None:
            _report(module, record)
        raise LoadingError(MISFIT)
    return record


def load_child(child: Any, record: Any) -> Any:
    """`load_record` for a field with several possible types. None has None as its record."""
    if child is not None:
        return child.load_record(record)
    if record is not None:
        raise LoadingError(MISFIT)
    return None


def load_list(items: list[Any], saved: Any) -> list[Any]:
    """`load_record` for each item of a list. The lengths must agree."""
    return [item.load_record(record) for item, record in zip(items, saved, strict=True)]


def load_field(owner: object, name: str, record: Any) -> Any:
    """`load_record` for one field, decided from its value."""
    schema, value = schema_of(owner), value_of(owner, name)
    if name in schema.constants:
        return constant_field(owner, name)
    return _load_value(value, record, name in schema.persistent)


def _load_value(value: Any, record: Any, persistent: bool) -> Any:
    if is_child(value):
        return value.load_record(record)
    if isinstance(value, Tensor) and persistent:
        return first_loaded(value, twin(fitted(record, value)), twin)
    # If this raises, the report finds the same fault and names its place.
    found, surplus = None if isinstance(value, Tensor) else contents("", value), record
    if found is None:
        loaded = carried(context.loaded, value) if isinstance(value, Tensor) else value
    else:
        given = dict(entries(record) or ())
        items = [_load_value(item, given.pop(key, None), persistent) for key, item in found]
        loaded, surplus = like(value, items), record if entries(record) is None else given
    if surplus is not None and any(_paths(surplus, "")):
        raise LoadingError(MISFIT)
    return loaded


def _class_problem(module: Any, record: Any) -> str | None:
    """Why `record` belongs to another class. A generated copy or a redefinition is the same one."""
    name = type(module).__name__
    if not isinstance(record, Record):
        return f"expected {name}.Record, got {type(record).__name__}"
    owner = type(record).__qualname__.removesuffix(".Record").rpartition(".")[2]
    if all(owner != base.__name__ for base in type(module).__mro__):
        return f"the module is a {name}, the record is of a {owner}"
    if surplus := sorted(vars(record).keys() - schema_of(module).by_name.keys()):
        return f"{name} has no fields {surplus}"
    return None


def _paths(record: Any, path: str) -> Iterator[tuple[str, Any]]:
    """The stored values in a record."""
    if isinstance(record, ParamRecord | Tensor | FileRecord):
        yield path, record
    else:
        inner = vars(record).items() if isinstance(record, Record) else entries(record) or ()
        for key, item in inner:
            yield from _paths(item, join(path, key))


def _shape_problems(value: Any, record: Any, path: str) -> Iterator[str]:
    """Classes and list lengths that differ, which the tensors' paths may not show."""
    if is_module(value):
        if problem := _class_problem(value, record):
            yield f"{path or type(value).__name__}: {problem}"
        if isinstance(record, Record):
            for name in schema_of(value).holders:
                inner = getattr(record, name, None)
                yield from _shape_problems(value_of(value, name), inner, join(path, name))
    elif (found := entries(value)) is not None:
        given = dict(entries(record) or ())
        if isinstance(record, list) and len(given) != len(found):
            yield f"{path}: the module has {len(found)} items, the record has {len(given)}"
        for key, item in found:
            if key in given:
                yield from _shape_problems(item, given[key], join(path, key))
    elif value is None and record is not None and not any(_paths(record, path)):
        yield f"{path}: the module has None, the record does not"


def _report(module: Any, record: Any) -> None:
    """Raise a LoadingError that lists every difference, if there is any."""
    wanted, given = stored(module), dict(_paths(record, ""))
    if any(isinstance(entry, FileRecord) for entry in given.values()):
        return  # Such a part makes its own report.
    problems = list(_shape_problems(module, record, ""))
    ties: dict[object, tuple[str, Tensor]] = {}
    for path, leaf in wanted.items():
        if path not in given:
            problems.append(f"{path}: missing from the record")
            continue
        entry = given[path]
        value = getattr(entry, "_tensor", entry)
        if value is entry and isinstance(leaf, Param | RunningState):
            problems.append(f"{path}: expected the record of a parameter, got a bare Tensor")
        try:
            fitted(value, tensor_of(leaf))
        except (LoadingError, DTypeError) as error:
            problems.append(f"{path}: {error}")
        first, known = ties.setdefault(identity(leaf), (path, value))
        if not same_values(known, value):
            problems.append(f"{path}: tied to {first} in the module, but their values differ")
    problems += [f"{path}: unexpected, not in the module" for path in given if path not in wanted]
    if problems:
        raise LoadingError(
            "\n  ".join([f"this record does not fit {type(module).__name__}.", *problems])
            + "\nBuild the module as it was when the record was taken. To load a part, or into "
            "another class, use load_state_dict or load_file with strict=False."
        ) from None
