"""Reading a module whose skeleton is probably known, without deciding anew what each part is."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from burngen.core import Param
from burngen.core.guard import guard
from burngen.transforms.skeleton import ATOM, MODULE, PARAM, PLAIN_TENSOR, SEQUENCE, Skeleton

Picker: TypeAlias = Callable[[list[Any]], Sequence[Any]]


class Leg(NamedTuple):
    """Modules, lists and plain Params that come in a row, and then one value of another kind."""

    objects: Picker
    params: Picker
    forms: tuple[int, ...]
    detour: int
    """The position of that value, which is taken apart in the ordinary way."""
    skeleton: Skeleton | None
    """The skeleton that it must have. The last leg has no such value."""


class Route:
    """Where each part lies in a module with this skeleton. It holds no module and no array."""

    def __init__(self, skeleton: Skeleton, *, meets_lists: bool) -> None:
        self.skeleton, self._meets_lists = skeleton, meets_lists
        self.legs: list[Leg] = []
        self._steps: list[tuple[int, Any, Any, Any]] = []
        """For each module its position, class, attributes' names and a getter of its fields. For
        each sequence its position, class, length and None."""
        self._schemas: dict[Any, Any] = {}
        self._objects, self._params, self._atoms = list[int](), dict[int, int](), dict[int, Any]()
        self._kinds: dict[int, type] = {}
        self._count = 1
        self._plan(0, skeleton)
        self._end_leg(0, None)
        self._pick_typed, self._types = _picker([*self._kinds]), [*self._kinds.values()]
        self._pick_atoms = _picker([*self._atoms])
        self._constants = [*self._atoms.values()]

    def values(self, module: Any) -> list[Any] | None:
        """`module` and the values in it, or None if a class, a length or a constant differs."""
        for cls, schema in self._schemas.items():
            if cls.__burngen__ is not schema:  # A notebook has reloaded it.
                return None
        found = [module]
        for at, kind, expected, fields_of in self._steps:
            value: Any = found[at]
            if type(value) is not kind:
                return None
            if fields_of is not None:
                if not expected.issuperset(value.__dict__):
                    guard(value)
                found += fields_of(value)
            elif len(value) == expected:
                found += value
            else:
                return None
        if [*map(type, self._pick_typed(found))] != self._types:
            return None
        return found if [*self._pick_atoms(found)] == self._constants else None

    def _plan(self, at: int, skeleton: Skeleton) -> None:
        tag = skeleton[0]
        if tag == MODULE and _has_stored_fields(skeleton[1]):
            _, cls, inference, inner, fixed = skeleton
            self._schemas[cls] = schema = cls.__burngen__
            names = *schema.holders, *schema.constants, "__inference__"
            # With one name, `attrgetter` would give no tuple.
            fields_of = operator.attrgetter(*names) if names[1:] else lambda x: (x.__inference__,)
            self._steps.append((at, cls, schema.attributes, fields_of))
            self._plan_all((*inner, *fixed, (ATOM, (type(inference), inference))))
            self._objects.append(at)
        elif tag == SEQUENCE:
            self._steps.append((at, skeleton[1], len(skeleton[2]), None))
            self._plan_all(skeleton[2])
            if self._meets_lists and issubclass(skeleton[1], list):
                self._objects.append(at)
        elif tag == PARAM and skeleton[2] == PLAIN_TENSOR:
            self._kinds[at], self._params[at] = Param, skeleton[1]
            self._objects.append(at)
        # The key of a float that `==` cannot judge, a zero or nan, holds a string in its place.
        elif tag == ATOM and type(skeleton[1][1]) is skeleton[1][0]:
            self._kinds[at], self._atoms[at] = skeleton[1]
        else:
            self._end_leg(at, skeleton)

    def _plan_all(self, skeletons: Sequence[Skeleton]) -> None:
        first, self._count = self._count, self._count + len(skeletons)
        for at, skeleton in enumerate(skeletons, first):
            self._plan(at, skeleton)

    def _end_leg(self, at: int, skeleton: Skeleton | None) -> None:
        params, forms = _picker([*self._params]), (*self._params.values(),)
        self.legs.append(Leg(_picker(self._objects), params, forms, at, skeleton))
        self._objects, self._params = [], {}


Routes: TypeAlias = dict[tuple[type, int], tuple[Skeleton, Route | None]]
"""By a module's class and place, the skeleton that was last walked there, and a route to try."""


def _has_stored_fields(cls: Any) -> bool:
    """Whether reading a field gives what the module stores, with no property in between."""
    members = (inspect.getattr_static(cls, name, None) for name in cls.__burngen__.holders)
    is_plain = cls.__getattribute__ is object.__getattribute__
    return is_plain and not any(map(inspect.isdatadescriptor, members))


def _picker(positions: list[int]) -> Picker:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
