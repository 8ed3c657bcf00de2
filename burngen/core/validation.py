"""Checking that a field holds what it declares, so that no parameter is left out."""

from __future__ import annotations

from types import GeneratorType
from typing import Any

from burngen.containers import entries
from burngen.core.foreign import ATOMS, find_holder, is_child, is_holder
from burngen.core.param import Param
from burngen.core.schema import (
    Annotation,
    DictOf,
    Field,
    Kind,
    Leaf,
    ListOf,
    ModuleType,
    TupleOf,
    UnionOf,
    is_module,
    schema_of,
    value_of,
)
from burngen.core.state import RunningState
from burngen.errors import FieldError
from burngen.tensor import Tensor


def check_field(owner: object, field: Field, value: object) -> None:
    """Raise if `field` of `owner` may not hold `value`."""
    if type(value) is Param and field.takes_param:
        return
    place = f"{type(owner).__name__}.{field.name}"
    if field.kind.is_constant:
        check_constant(place, value)
    elif not fits(value, field):
        raise FieldError(_misfit(place, value, field.annotation))
    else:
        _check_inside(place, value, {id(owner)})
        if field.options.persistent:
            check_persistent(place, value)


def check_persistent(place: str, value: object, *, inside: bool = False) -> None:
    """Raise for data that is no Tensor. A number beside tensors may well be a setting."""
    is_array = hasattr(value, "__array__") and not is_holder(value)
    if is_array or (isinstance(value, int | float) and not inside):
        raise FieldError(
            f"{place} is persistent, but it holds {_named(value)}, and only tensors are saved. "
            "Store Tensor(value)."
        )
    for key, item in entries(value) or ():
        check_persistent(f"{place}.{key}", item, inside=True)


def check_constant(place: str, value: object) -> None:
    if (found := find_holder(value)) is not None:
        raise FieldError(
            f"{place} is a constant, but it holds {_named(found)}, which would never be trained, "
            "moved or saved. Annotate the field with what it holds, such as Param, Tensor, a "
            "module class or a list of these, and do not mark it constant."
        )


def check_foreign(place: str, value: object, where: str = "") -> None:
    """Raise if an object that burngen cannot look into hides a module or tensor."""
    if (found := find_holder(value)) is not None:
        raise FieldError(
            f"{place} holds {_named(found)} inside {where or _named(value)}, where it would never "
            "be trained, moved or saved. Keep it in a field of its own, a list, a tuple, a dict, "
            "or a class decorated with @module."
        )


def check_container(place: str, value: object) -> None:
    """Raise if a dict's keys, or the attributes of a container's subclass, hide anything."""
    if isinstance(value, dict):
        for key in value:
            if type(key) not in ATOMS:
                check_foreign(place, key, "a dict's key")
    if extra := getattr(value, "__dict__", None):
        check_foreign(place, extra)


def _check_inside(place: str, value: object, ancestors: set[int]) -> int:
    """Look for hidden parameters and cycles, in sub-modules too. Gives the depth of `value`."""
    if id(value) in ancestors:
        raise FieldError(
            f"{place} leads back to the {type(value).__name__} that contains it, and a module "
            "cannot hold a cycle. Pass the outer module to forward as an argument instead of "
            "storing it."
        )
    if is_module(value):
        fields = vars(value)
        inner = [(name, fields.get(name)) for name in schema_of(value).holders]
    elif (found := entries(value)) is not None:
        check_container(place, value)
        inner = found
    elif isinstance(value, GeneratorType | map | filter | zip):
        raise FieldError(
            f"{place} holds {_named(value)}, so any layers that it yields would never be trained, "
            "moved or saved. Store list(...) of it, or, if it yields none, declare the field with "
            "bg.field(constant=True)."
        )
    else:
        if not is_holder(value):
            check_foreign(place, value)
        return 0
    ancestors.add(id(value))
    depth = 0
    for key, item in inner:
        if item is not None and not isinstance(item, Tensor):
            depth = max(depth, _check_inside(f"{place}.{key}", item, ancestors))
    ancestors.remove(id(value))
    return depth + 1


def fits(value: object, field: Field) -> bool:
    """Whether `value` has the type that `field` declares. Nothing inside a sub-module is read."""
    kind = field.kind
    return kind.is_constant or (_fits(value, field.annotation) and _fits_kind(value, kind))


def _fits(value: Any, annotation: Annotation) -> bool:
    match annotation:
        case Leaf.PARAM:
            return isinstance(value, Param)
        case Leaf.STATE:
            return isinstance(value, RunningState)
        case Leaf.TENSOR:
            return isinstance(value, Tensor) and not isinstance(value, Param)
        case Leaf.NONE:
            return value is None
        case Leaf.CONSTANT:
            return not is_holder(value)
        case ModuleType():
            # Any module will do, so that surgery can put an adapter in a layer's place.
            return is_module(value)
        case UnionOf(members):
            return any(_fits(value, member) for member in members)
        case DictOf(item):
            return isinstance(value, dict) and all(_fits(one, item) for one in value.values())
        case ListOf(item) | TupleOf((item,), True):
            return isinstance(value, list | tuple) and all(_fits(one, item) for one in value)
        case TupleOf(items):
            sized = isinstance(value, list | tuple) and len(value) == len(items)
            return sized and all(map(_fits, value, items))
    return True


def _fits_kind(value: object, kind: Kind) -> bool:
    """Whether the generated code can handle `value`, which matters if it was generated ahead."""
    if kind is Kind.LIST:
        return isinstance(value, list) and all(map(is_child, value))
    if kind is Kind.NESTED or (value is None and kind is not Kind.CHILD):
        return True
    return _fits(value, Leaf.TENSOR) if kind is Kind.TENSOR else is_child(value)


def _misfit(place: str, value: Any, annotation: Annotation) -> str:
    """Describe the innermost item that does not fit."""
    if isinstance(annotation, UnionOf) and value is not None:
        present = [member for member in annotation.members if member is not Leaf.NONE]
        if len(present) == 1:
            return _misfit(place, value, present[0])
    expected: tuple[Annotation, ...] = ()
    match annotation, value:
        case (ListOf(item) | TupleOf((item,), True), list() | tuple()) | (DictOf(item), dict()):
            expected = (item,) * len(value)
        case TupleOf(expected, False), list() | tuple():
            if len(value) != len(expected):
                return (
                    f"{place} must hold {len(expected)} items, but got {len(value)}. "
                    "For any number of them, annotate it as tuple[X, ...]."
                )
    for (key, one), item in zip(entries(value) or (), expected, strict=False):
        if not _fits(one, item):
            return _misfit(f"{place}.{key}", one, item)
    repair = "Give it that, or widen the annotation (Any takes everything)."
    if value is None:
        repair = "Add `| None` to the annotation if it may be absent."
    elif annotation is Leaf.TENSOR and isinstance(value, Param):
        repair = "Annotate it as Param to train and save it, or store param.val()."
    elif annotation in (Leaf.PARAM, Leaf.STATE, Leaf.TENSOR) and not is_child(value):
        repair = f"Wrap the value: {_spelled(annotation).removeprefix('a ')}(value)."
    return f"{place} must hold {_spelled(annotation)}, but got {_named(value)}. {repair}"


def _spelled(annotation: Annotation) -> str:
    match annotation:
        case Leaf():
            return annotation.value
        case ModuleType(name):
            return f"a module ({name})"
        case UnionOf(members):
            return " or ".join(map(_spelled, members))
        case TupleOf(items, False):
            return f"a tuple of ({', '.join(map(_spelled, items))})"
    return {ListOf: "a list", TupleOf: "a tuple", DictOf: "a dict"}[type(annotation)]


def _named(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, type):
        return f"the class {value.__name__} itself"
    name = "Tensor" if _fits(value, Leaf.TENSOR) else type(value).__name__
    return f"{'an' if name[0] in 'AEIOUaeio' or name == 'ndarray' else 'a'} {name}"


def explain(root: object, error: Exception) -> None:
    """Raise a FieldError if a traversal of `root` failed on a wrong item or a cycle.

    Assignment checks a field, but `append` cannot.
    """
    try:
        for field in schema_of(root).fields if is_module(root) else ():
            check_field(root, field, value_of(root, field.name))
        depth = _check_inside(type(root).__name__, root, set())
    except FieldError as explanation:
        raise explanation from None
    if isinstance(error, RecursionError) and depth > 100:
        raise FieldError(
            f"{type(root).__name__} nests modules and containers more than 100 deep, and "
            "Python's stack ran out. Keep layers side by side in one list."
        ) from None
