"""What a traced function did to its arguments, and doing the same to the caller's.

Importing this imports JAX.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

from burngen.backend.context import on_failure
from burngen.backend.registry import is_jax_array
from burngen.containers import entries, fields
from burngen.core import Param, ParamId, RunningState, param, state
from burngen.core.schema import is_module, schema_of, value_of
from burngen.errors import TraceError
from burngen.optim import GradientsParams, Optimizer
from burngen.optim.optimizer import take_apart
from burngen.tensor import Tensor
from burngen.transforms.call import JitCall
from burngen.transforms.flat import flattened
from burngen.transforms.statics import Identity, static_key


class Change(NamedTuple):
    """Part `key` of object number `position` becomes a value that the program computes."""

    position: int
    key: Any


class Nth(NamedTuple):
    """Stands for a key that is an id, since each call has its own ids."""

    place: int


def _parts(owner: Any) -> dict[Any, Any]:
    """The parts of an argument that can be changed in place."""
    if isinstance(owner, Param):
        id, _, value = param.take_apart(owner)
        return {"id": id, "value": value}
    if isinstance(owner, RunningState):
        parts = state.take_apart(owner)
        return {"id": parts.id, "value": parts.value, "held": parts.update}
    if isinstance(owner, Tensor):
        return {"array": None if owner._quantized is not None else owner._array}
    if isinstance(owner, GradientsParams):
        return dict([("consumed", owner._consumed), *owner.items()])
    if isinstance(owner, Optimizer):
        return take_apart(owner).settings
    if is_module(owner):
        return {name: value_of(owner, name) for name in schema_of(owner).by_name}
    if dataclasses.is_dataclass(owner):
        return getattr(owner, "__dict__", {}) | dict(fields(owner) or ())
    return dict(entries(owner) or ())


class _Successor(Identity):
    """Equal for a module and for what a step or a map makes of it: one structure, the same ids."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Successor):
            return False
        return other.value is self.value or other._structure() == self._structure()

    def __hash__(self) -> int:
        return hash(type(self.value))

    def _structure(self) -> Any:
        flat = flattened(self.value, everything=False)
        return flat.skeletons, flat.ids


def _form(value: Any) -> Hashable:
    """All of a value that must stay as it is: everything but the arrays in bare tensors."""
    if is_module(value) or isinstance(value, Param | RunningState):
        return _Successor(value)
    if isinstance(value, Optimizer | GradientsParams):
        return Identity(value)
    if isinstance(value, Tensor):
        return Tensor
    if is_jax_array(value):
        return "array"
    if (found := entries(value)) is not None:
        items = tuple((static_key(key), _form(item)) for key, item in found)
        return Identity(type(value)), items
    if fields(value) is not None:
        return Identity(type(value)), _form(_parts(value))
    return static_key(value)


class Snapshot:
    """The traced copies of the arguments, as they were before the function ran."""

    def __init__(self, objects: list[Any], call: JitCall) -> None:
        self._objects, self._call = objects, call
        self._parts = [_parts(owner) for owner in objects]
        self._forms = [{key: _form(x) for key, x in parts.items()} for parts in self._parts]

    def changes(self) -> tuple[list[Change], list[tuple[Any, Any]]]:
        """The changes, and for each the old and the new value.

        Raises:
            TraceError: The function changed a constant or the structure.
        """
        changes: list[Change] = []
        values: list[tuple[Any, Any]] = []
        # Modules first, since their errors name a field.
        for position, owner in sorted(enumerate(self._objects), key=lambda x: not is_module(x[1])):
            before, forms, after = self._parts[position], self._forms[position], _parts(owner)
            if isinstance(owner, GradientsParams) and owner._consumed and not before["consumed"]:
                changes.append(Change(position, "consumed"))
                values.append((None, None))
                continue
            for key in before | after:
                is_update = key == "held" and isinstance(owner, RunningState)
                same_form = key in before and key in after and _form(after[key]) == forms[key]
                if not (same_form or is_update):
                    raise self._error(position, key)
                if after[key] is not before[key] and not (is_update and after[key] is None):
                    is_id = isinstance(key, ParamId)
                    changes.append(Change(position, Nth(list(before).index(key)) if is_id else key))
                    values.append((before["value" if is_update else key], after[key]))
        return changes, values

    def _error(self, position: int, key: Any) -> TraceError:
        owner, argument = self._objects[position], self._call.argument_of_object(position)
        kind = type(owner).__name__
        part = f"item {key!r} of a {kind}" if entries(owner) is not None else f"{kind}.{key}"
        return TraceError(
            f"bg.jit({self._call.name}) changes {part} in the argument `{argument}`. "
            "A compiled function can give a tensor a new value, but it cannot change a constant "
            "or the structure. Keep what changes in a Tensor or RunningState that exists before "
            "the call (zeros in place of None), or change it outside."
        )


def apply(owner: Any, key: Any, value: Any) -> None:
    """Make one change to the caller's own object, which `all_or_nothing` can take back."""
    if isinstance(key, Nth):
        key = list(_parts(owner))[key.place]
    if isinstance(owner, RunningState) and key == "held":
        owner.update(value)
    elif isinstance(owner, Param | RunningState):
        owner._assign(value)
    elif isinstance(owner, Tensor):
        _set_attribute(owner, "_array", value)
        _set_attribute(owner, "_node", None)
    elif isinstance(owner, GradientsParams) and key == "consumed":
        owner._consume()
    elif isinstance(owner, list | dict | GradientsParams):
        items: Any = owner._tensors if isinstance(owner, GradientsParams) else owner
        on_failure(items.__setitem__, key, items[key])
        items[key] = value
    else:
        _set_attribute(owner, key, value)


def _set_attribute(owner: object, name: str, value: Any) -> None:
    on_failure(object.__setattr__, owner, name, getattr(owner, name))
    object.__setattr__(owner, name, value)
