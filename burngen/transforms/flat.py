"""Taking modules apart into arrays and a hashable skeleton, and putting them together again."""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from burngen import containers
from burngen.backend import Array
from burngen.core import Param, ParamId, RunningState, param, state, tree
from burngen.core.foreign import ATOMS, find_holder
from burngen.core.schema import is_module
from burngen.core.validation import check_foreign
from burngen.errors import FieldError
from burngen.optim import GradientsParams, Optimizer
from burngen.optim.optimizer import take_apart
from burngen.tensor import Gradients, QuantizedTensor, Tensor, wrap
from burngen.tensor.tape import GRADIENT, Node
from burngen.transforms.graphs import Cut
from burngen.transforms.route import Route, Routes
from burngen.transforms.skeleton import (
    ARRAY,
    ATOM,
    DATACLASS,
    DICT,
    FOREIGN,
    GRADS,
    ID,
    MODULE,
    OPTIMIZER,
    PARAM,
    PLAIN_TENSOR,
    PYTREE,
    QUANTIZED,
    REF,
    SEQUENCE,
    STATE,
    TENSOR,
    Skeleton,
)
from burngen.transforms.statics import atom_key, atom_of, static_key

_SOMEWHERE = "A value"
address: Callable[[object], int] = object.__hash__
"""Unique like `id`, which is audited and so takes seven times as long once JAX is imported."""
_new, _set = object.__new__, object.__setattr__


class Parts(NamedTuple):
    """What a `Flattener` has collected, as far as a result may borrow from it."""

    arrays: list[Array]
    ids: list[ParamId]
    opaque: list[Any]
    graphs: list[Node | None]
    objects: list[Any]


class Flattener:
    """Collects the arrays, ids and objects of the values that it is given, in one order.

    Args:
        everything: For `bg.jit`. Also take apart raw arrays, dataclasses and other pytrees outside
            modules, and keep the identity of containers and bare tensors, which can change in
            place. Otherwise only modules, Params and states have an identity.
        known: Objects that count as met already, so that they become references.
        routes: A table that a caller keeps, and passes again with values of the same structure.
            Their modules are then taken apart several times as fast.
    """

    def __init__(
        self, *, everything: bool, known: Iterable[Any] = (), routes: Routes | None = None
    ) -> None:
        self.everything, self._routes = everything, routes
        self.skeletons: list[Skeleton] = []
        """One for each value that it was given."""
        self.arrays: list[Array] = []
        self.ids: list[ParamId] = []
        self.objects = list(known)
        """Everything with an identity. A REF is a position in this list."""
        self.opaque: list[Any] = []
        """What the skeleton describes but cannot rebuild."""
        self.graphs: list[Node | None] = []
        """The node of each bare tensor."""
        self.carried: set[int] = set()
        """The positions in `graphs` of the fields that a compiled call has assigned."""
        self.params: dict[int, Param] = {}
        """Each Param that was taken apart, by the position of its array."""
        self._positions = _positions_of(self.objects) if known else {}

    def flatten(self, value: Any, place: Callable[[], str] = lambda: _SOMEWHERE) -> Skeleton:
        """Take one more value apart. `place` names it, if that fails."""
        try:
            self.skeletons.append(skeleton := self._any(value, True))
        except (RecursionError, AttributeError):
            tree.walk(value)  # Names a cycle or a wrong item, if that is the cause.
            raise
        except FieldError as error:
            if not str(error).startswith(_SOMEWHERE):
                raise
            for module in filter(is_module, containers.leaves(value)):
                tree.walk(module)  # Names the field, if the cause lies in a module.
            raise FieldError(place() + str(error).removeprefix(_SOMEWHERE)) from None
        return skeleton

    def _meet(self, value: object) -> None:
        self._positions[address(value)] = len(self.objects)
        self.objects.append(value)

    def _any(self, value: Any, outside: bool) -> Skeleton:
        """`outside` is whether `value` is outside any module."""
        kind = type(value)
        if kind in ATOMS:
            return ATOM, atom_key(value)
        if (position := self._positions.get(address(value))) is not None:
            return REF, position
        if kind is Param:
            return self._param(value)
        if kind is not Tensor and hasattr(kind, "__burngen__"):
            if outside and self._routes is not None:
                return self._usual_module(value, self._routes)
            return self._module(value)
        if isinstance(value, Tensor):
            if self.everything:
                self._meet(value)
            if not outside and isinstance(value._node, Cut):
                self.carried.add(len(self.graphs))
            self.graphs.append(value._node)
            return self._tensor(value)
        if isinstance(value, list | tuple):
            items = tuple([self._any(item, outside) for item in value])
            if self.everything and isinstance(value, list):
                self._meet(value)
            return SEQUENCE, kind, items
        if isinstance(value, dict):
            return self._dict(value, outside)
        if isinstance(value, RunningState):
            self._meet(value)
            inner = self._tensor(value.value() if self.everything else value._peek())
            parts = state.take_apart(value)
            self.ids.append(parts.id)
            return STATE, parts.frozen, self._opaque(parts.reduce), inner
        if outside and (skeleton := self._argument(value)) is not None:
            return skeleton
        if outside and self.everything and (held := find_holder(value)) is not None:
            raise FieldError(
                f"{_SOMEWHERE} holds a {type(held).__name__} inside a {kind.__name__}, which "
                "a compiled function cannot take apart. Pass or return it by itself, or in a list, "
                "tuple, dict, dataclass or class decorated with @module."
            )
        check_foreign(_SOMEWHERE, value)
        return self._static(value)

    def _static(self, value: Any) -> Skeleton:
        if self.everything and isinstance(value, ParamId):
            self.ids.append(value)
            return (ID,)
        return FOREIGN, self._opaque(value)

    def _tensor(self, tensor: Tensor) -> Skeleton:
        if (quantized := tensor._quantized) is not None:
            self.arrays += quantized.values, quantized.scale
            return QUANTIZED, quantized.dtype, quantized.scheme
        self.arrays.append(tensor._array)
        return PLAIN_TENSOR

    def _param(self, value: Param) -> Skeleton:
        name, form, tensor = param.take_apart(value)
        self._meet(value)
        self.ids.append(name)
        self.params[len(self.arrays)] = value
        return PARAM, form, self._tensor(tensor)

    def _module(self, module: Any) -> Skeleton:
        inner = tuple([self._any(value, False) for value in tree.holders(module).values()])
        names = module.__burngen__.constants
        fixed = tuple([self._any(getattr(module, name), False) for name in names]) if names else ()
        self._meet(module)  # Last, or a cycle would pass for a tie.
        return MODULE, type(module), module.__inference__, inner, fixed

    def _usual_module(self, module: Any, routes: Routes) -> Skeleton:
        """`_module`, by the route of the modules that came here before, if it is like them."""
        place = type(module), len(self.objects)
        last, route = routes.get(place, (None, None))
        if route is not None and self._follow(route, module):
            return route.skeleton
        # Planning a route takes longer than a walk, so it waits for a structure to come again.
        if (skeleton := self._module(module)) == last:
            route = Route(skeleton, meets_lists=self.everything)
        routes[place] = skeleton, route
        return skeleton

    def _follow(self, route: Route, module: Any) -> bool:
        """Take `module` apart by `route`. If its skeleton is another, take nothing."""
        if (found := route.values(module)) is None:
            return False
        arrays, objects, positions = self.arrays, self.objects, self._positions
        sizes = len(arrays), len(self.ids), len(objects), len(self.opaque), len(self.graphs)
        for get_objects, get_params, forms, detour, skeleton in route.legs:
            if params := get_params(found):
                # Unpacking an iterator would leave a tuple in Python's free lists at every call.
                parts = [*map(param.take_apart, params)]
                ids, own_forms, tensors = zip(*parts, strict=True)
                if own_forms != forms or {*map(type, tensors)} != {Tensor}:
                    break
                self.ids += ids
                self.params.update(enumerate(params, len(arrays)))
                arrays += [tensor._array for tensor in tensors]
            met = get_objects(found)
            positions.update(zip(map(address, met), itertools.count(len(objects))))
            objects += met
            if len(positions) != len(objects):  # One was met before: a new tie.
                break
            if skeleton is None:
                return True
            if self._any(found[detour], False) != skeleton:
                break
        self._go_back(sizes)
        return False

    def _go_back(self, sizes: tuple[int, ...]) -> None:
        lists = self.arrays, self.ids, self.objects, self.opaque, self.graphs
        for items, size in zip(lists, sizes, strict=True):
            del items[size:]
        self.carried = {at for at in self.carried if at < len(self.graphs)}
        self.params = {at: x for at, x in self.params.items() if at < len(self.arrays)}
        self._positions = _positions_of(self.objects)

    def _dict(self, value: dict[Any, Any], outside: bool) -> Skeleton:
        keys = tuple([self._key(key) for key in value])
        items = tuple([self._any(item, outside) for item in value.values()])
        empty = None
        if type(value) is not dict:
            empty = copy.copy(value)
            empty.clear()
        template = self._opaque(empty)
        if self.everything:
            self._meet(value)
        return DICT, keys, items, template

    def _key(self, key: Any) -> Skeleton:
        return (ATOM, atom_key(key)) if type(key) in ATOMS else self._static(key)

    def _opaque(self, value: Any) -> Any:
        self.opaque.append(value)
        return static_key(value)

    def _argument(self, value: Any) -> Skeleton | None:
        """The things that only occur outside modules."""
        if isinstance(value, GradientsParams):
            self.ids += value._tensors
            inner = (*map(self._tensor, value._tensors.values()), self._any(value._copy, False))
            self._meet(value)
            return GRADS, value._consumed, inner
        if not self.everything:
            return None
        if isinstance(value, Optimizer):
            self._meet(value)
            self.opaque.append(value)
            settings, lr, _ = take_apart(value)
            groups = tuple(lr) if isinstance(lr, dict) else None
            return OPTIMIZER, type(value), static_key(settings), groups
        jax = sys.modules["jax"]
        if isinstance(value, jax.Array) or (
            isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSUTMm"
        ):
            self.arrays.append(value)
            return (ARRAY,)
        if isinstance(value, Gradients):
            raise FieldError(
                f"{_SOMEWHERE} holds Gradients, which belong to one graph and cannot enter or "
                "leave a compiled function. Convert them with GradientsParams.from_grads."
            )
        children, treedef = jax.tree_util.tree_flatten(value, lambda x: x is not value)
        if not (len(children) == 1 and children[0] is value):
            # A treedef compares what it keeps aside with itself, even after a change in place.
            aside = self._opaque(treedef.node_data())
            return PYTREE, treedef, tuple([self._any(child, True) for child in children]), aside
        if (fields := containers.fields(value)) is None:
            return None
        held = getattr(value, "__dict__", None) or dict(fields)
        kind: Any = type(value)
        if kind.__eq__ is object.__eq__ and ATOMS.issuperset(map(type, held.values())):
            return None  # A copy would not equal it, as a key of a dict.
        items = tuple([self._any(item, True) for item in held.values()])
        self._meet(value)
        return DATACLASS, kind, tuple(held), items


def _positions_of(objects: list[Any]) -> dict[int, int]:
    return {address(value): at for at, value in enumerate(objects)}


def flattened(value: Any, *, everything: bool = True, routes: Routes | None = None) -> Flattener:
    """One value, taken apart."""
    flat = Flattener(everything=everything, routes=routes)
    flat.flatten(value)
    return flat


class Assembler:
    """The inverse of `Flattener`. It checks nothing: JAX puts any object in an array's place."""

    def __init__(
        self,
        arrays: Iterable[Array],
        ids: Iterable[ParamId],
        opaque: Iterable[Any],
        graphs: Iterable[Node | None],
        *,
        everything: bool,
        objects: Iterable[Any] = (),
    ) -> None:
        self._arrays, self._ids = iter(arrays), iter(ids)
        self._opaque, self._graphs = iter(opaque), iter(graphs)
        self._everything = everything
        self.objects = list(objects)

    def build(self, skeleton: Skeleton) -> Any:
        tag = skeleton[0]
        if tag == PARAM:
            return self._param(skeleton)
        if tag == MODULE:
            return self._module(skeleton)
        if tag == ATOM:
            return atom_of(skeleton[1])
        if tag == REF:
            return self.objects[skeleton[1]]
        if tag == ARRAY:
            return next(self._arrays)
        if tag == FOREIGN:
            return next(self._opaque)
        if tag == ID:
            return next(self._ids)
        if tag == PYTREE:
            next(self._opaque)
            return skeleton[1].unflatten(self._all(skeleton[2]))
        if tag == SEQUENCE and issubclass(skeleton[1], tuple):
            return tuple.__new__(skeleton[1], self._all(skeleton[2]))
        value = self._with_identity(skeleton)
        if self._everything or tag in (STATE, GRADS):
            self.objects.append(value)
        return value

    def _all(self, skeletons: Iterable[Skeleton]) -> list[Any]:
        return [self.build(skeleton) for skeleton in skeletons]

    def _param(self, skeleton: Skeleton) -> Param:
        _, form, inner = skeleton
        if inner is PLAIN_TENSOR:
            tensor = _new(Tensor)
            tensor._array = next(self._arrays)
        else:
            tensor = self._tensor(inner)
        new = param.put_together(next(self._ids), form, tensor)
        self.objects.append(new)
        return new

    def _tensor(self, skeleton: Skeleton) -> Tensor:
        if skeleton[0] == TENSOR:
            return wrap(next(self._arrays))
        return QuantizedTensor.of(next(self._arrays), next(self._arrays), *skeleton[1:])

    def _module(self, skeleton: Skeleton) -> Any:
        _, cls, inference, inner, fixed = skeleton
        schema = cls.__burngen__
        fields = {}
        for position, name in enumerate(schema.holders):  # Twice as fast as dict(zip(...)).
            item = inner[position]
            fields[name] = self._param(item) if item[0] == PARAM else self.build(item)
        if fixed:
            fields.update(zip(schema.constants, map(self.build, fixed), strict=True))
        if inference:
            fields["__inference__"] = True
        module = _new(cls)
        _set(module, "__dict__", fields)
        self.objects.append(module)
        return module

    def _with_identity(self, skeleton: Skeleton) -> Any:
        tag = skeleton[0]
        if tag in (TENSOR, QUANTIZED):
            tensor = self._tensor(skeleton)
            tensor._node = next(self._graphs)
            return tensor
        if tag == SEQUENCE:
            sequence = list.__new__(skeleton[1])
            list.extend(sequence, self._all(skeleton[2]))
            return sequence
        if tag == DICT:
            pairs = list(zip(self._all(skeleton[1]), self._all(skeleton[2]), strict=True))
            template = next(self._opaque)
            mapping = {} if template is None else copy.copy(template)
            mapping.update(pairs)
            return mapping
        if tag == STATE:
            tensor = self._tensor(skeleton[3])
            return state.put_together(next(self._ids), tensor, next(self._opaque), skeleton[1])
        if tag == GRADS:
            tensors = {next(self._ids): self._tensor(x) for x in skeleton[2][:-1]}
            for tensor in tensors.values():
                tensor._node = GRADIENT
            grads = GradientsParams._of(tensors, self.build(skeleton[2][-1]))
            grads._consumed = skeleton[1]
            return grads
        if tag == OPTIMIZER:
            return next(self._opaque)
        instance = object.__new__(skeleton[1])
        for name, item in zip(skeleton[2], self._all(skeleton[3]), strict=True):
            object.__setattr__(instance, name, item)
        return instance
