"""A module's record as the tree that Burn would store, and the tensors in it by path."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from burngen.backend import Device, backend_of
from burngen.containers import entries, join, like
from burngen.core.ids import ParamId
from burngen.core.records import ParamRecord, Record
from burngen.core.schema import (
    Annotation,
    DictOf,
    Leaf,
    ListOf,
    ModuleType,
    TupleOf,
    alternatives,
    is_module,
    parts,
    schema_of,
    union,
    value_of,
)
from burngen.core.tree import is_leaf
from burngen.errors import FieldError
from burngen.record import burn_history
from burngen.record.stored import Scale, Stored
from burngen.record.tree import BURN_0_18, UNKNOWN, Map, Option, Tree, Variant, Version
from burngen.tensor import Tensor, schemes
from burngen.tensor.quantized import QuantizedTensor

_ANY_PARAMETER = Stored.of(np.empty(0), id=0)


@dataclass(slots=True, eq=False)
class Slot:
    """A place in a module whose tensor files hold.

    Attributes:
        burn_name: The path as Burn spells it, with the name of each enum's variant.
        owner: The same object at every path of a tie.
    """

    path: str
    burn_name: str
    tensor: Tensor
    id: ParamId | None
    owner: object


def as_stored(tensor: Tensor, id: int | None = None) -> Stored:
    """Describe `tensor`, without making a lazy value or leaving its device until it is read."""
    if (quantized := tensor._quantized) is None:
        return Stored.deferred(tensor.shape, tensor.dtype, lambda: _on_host(tensor._array), id)
    scheme = quantized.scheme
    scale = Scale(_on_host(quantized.scale), scheme.extents(quantized.ndim), scheme.bits)

    def integers() -> Any:
        return schemes.unpack(_on_host(quantized.values), scheme)

    return Stored.deferred(quantized.shape, np.dtype(np.int8), integers, id, scale)


def as_tensor(stored: Stored, device: Device | None = None) -> Tensor:
    """Read `stored` as it is, quantized or not."""
    if stored.scale is None:
        return Tensor(stored.load(), dtype=stored.dtype, device=device)
    small = as_quantized(stored.load(), stored.scale, np.dtype(np.float32))
    values, scale = (
        Tensor(x, dtype=x.dtype, device=device)._array for x in (small.values, small.scale)
    )
    return small.with_values(values, scale)


def as_quantized(integers: Any, scale: Scale, dtype: np.dtype[Any]) -> QuantizedTensor:
    """A tensor on NumPy from a file's integers, which are packed if they have 4 bits."""
    values, scheme = schemes.pack(integers, scale.bits, scale.block)
    return QuantizedTensor.of(values, np.array(scale.factors, order="C"), dtype, scheme)


def _on_host(array: Any) -> Any:
    return backend_of(array).to_numpy(array)


class Outline:
    """What files hold of a module.

    Tensors come from `into_record`, which the user may have written. The annotations say what a
    record cannot: which places are options, enums, arrays or constants.

    Attributes:
        tree: The record as the given version of Burn has it.
        variants: The variant that a file must have at each enum, by Burn's path.
    """

    def __init__(
        self, module: Any, record: Record | None = None, burn: Version = BURN_0_18
    ) -> None:
        self.slots: dict[str, Slot] = {}
        self.variants: dict[str, str] = {}
        self._name, self._burn = type(module).__name__, burn
        try:
            self.record = module.into_record() if record is None else record
            self.tree = self._node(module, Leaf.UNKNOWN, self.record, "", "")
        except RecursionError:
            raise FieldError(
                f"{self._name} nests deeper than Python's recursion limit lets a file hold. Keep "
                "its layers in a list, or raise the limit with sys.setrecursionlimit."
            ) from None

    def tensors(self) -> list[Tensor]:
        return [slot.tensor for slot in self.slots.values()]

    def record_with(self, values: Mapping[str, tuple[ParamId | None, Tensor]]) -> Any:
        """The record with other ids and tensors at some paths."""
        return _refilled(self.record, "", values)

    def _node(self, value: Any, annotation: Annotation, record: Any, path: str, name: str) -> Tree:
        members = [one for one in alternatives(annotation) if one is not Leaf.NONE]
        if members and Leaf.NONE in alternatives(annotation):
            if value is None and record is None:
                return Option(_blank(union(members)), present=False)
            return Option(self._node(value, union(members), record, path, name))
        if len(members) > 1:
            classes = [one for one in members if isinstance(one, ModuleType)]
            if classes == members and is_module(value):
                return self._enum(value, classes, record, path, name)
            annotation = Leaf.CONSTANT if _is_constant(annotation) else Leaf.UNKNOWN

        if isinstance(record, ParamRecord | Tensor):
            return self._tensor(value, record, path, name)
        if isinstance(record, Record):
            return self._struct(value, record, path, name)
        if entries(record) is not None or (record is None and entries(value) is not None):
            if record is None and annotation is Leaf.CONSTANT:
                return None
            return self._container(value, annotation, record, path, name)
        if record is not None:
            raise FieldError(
                f"The record of {self._name} holds {type(record).__name__} at {path or 'its root'}"
                ", and files hold only parameters and tensors. Have into_record give a Tensor or "
                "None there."
            )
        return None

    def _tensor(self, value: Any, record: ParamRecord | Tensor, path: str, name: str) -> Stored:
        id, tensor = (None, record) if isinstance(record, Tensor) else (record.id, record._tensor)
        if path in self.slots:
            raise FieldError(
                f"{self._name} has two tensors with the path {path!r}, because a dict key holds a "
                "dot or prints like another key. Rename the key."
            )
        self.slots[path] = Slot(path, name, tensor, id, value if is_leaf(value) else record)
        return as_stored(tensor, id)

    def _struct(self, module: Any, record: Record, path: str, name: str) -> Tree:
        stored, fields, before = vars(record), {}, len(self.slots)
        declared = schema_of(module).by_name if is_module(module) else {}
        annotation: Annotation
        for key in declared | stored:
            field, annotation, value = declared.get(key), Leaf.UNKNOWN, None
            if field and not field.options.burn and stored.get(key) is None:
                continue
            if field and not field.options.constant:
                annotation, value = schema_of(module).annotations[key], value_of(module, key)
            node = self._node(value, annotation, stored.get(key), join(path, key), join(name, key))
            if self._burn >= (0, 21) and node is not None and _is_constant(annotation, node):
                node = None  # From 0.21, a container of constants is just one.
            fields[key] = node

        if len(self.slots) == before and is_module(module) and _is_constant_class(type(module)):
            return None
        struct, variants = burn_history.in_version(self._burn, module, fields)
        self.variants |= {join(name, key): variant for key, variant in variants.items()}
        return struct

    def _enum(
        self, module: Any, classes: list[ModuleType], record: Any, path: str, name: str
    ) -> Tree:
        names = [one.cls.__name__ if one.cls else one.name.rpartition(".")[2] for one in classes]
        bases = [base.__name__ for base in type(module).__mro__]
        chosen = self.variants[name] = next((base for base in bases if base in names), bases[0])
        payload = self._node(module, Leaf.UNKNOWN, record, path, join(name, chosen))
        if payload is None and all(map(_is_constant, classes)):
            return None  # In Rust, such an enum has no backend, which makes it a constant.
        variants = list(zip(names, map(_blank, classes), strict=True))
        index = [*names, chosen].index(chosen)
        variants[index : index + 1] = [(chosen, payload)]
        return Variant(variants, index)

    def _container(
        self, value: Any, annotation: Annotation, record: Any, path: str, name: str
    ) -> Tree:
        values = dict(entries(value) or ())
        records = dict.fromkeys(values) if record is None else dict(entries(record) or ())
        nodes = {
            str(key): self._node(
                values.get(key), _item(annotation, key), item, join(path, key), join(name, key)
            )
            for key, item in records.items()
        }
        container = value if record is None else record
        if isinstance(container, dict):
            return Map(nodes, _blank(_item(annotation, None)))
        declared = isinstance(annotation, ListOf | TupleOf)
        is_array = isinstance(annotation, TupleOf) if declared else isinstance(container, tuple)
        return tuple(nodes.values()) if is_array else list(nodes.values())


def _refilled(record: Any, path: str, values: Mapping[str, tuple[ParamId | None, Tensor]]) -> Any:
    if isinstance(record, ParamRecord | Tensor) and path in values:
        id, tensor = values[path]
        if isinstance(record, Tensor):
            return tensor
        return ParamRecord(record.id if id is None else id, tensor)
    if isinstance(record, Record):
        new = copy.copy(record)
        vars(new).update(_refilled(vars(record), path, values))
        return new
    if (found := entries(record)) is None:
        return record
    return like(record, [_refilled(item, join(path, key), values) for key, item in found])


def _item(container: Annotation, key: object) -> Annotation:
    match container, key:
        case ListOf(item) | DictOf(item) | TupleOf((item,), True), _:
            return item
        case TupleOf(items), int(index) if index < len(items):
            return items[index]
    return Leaf.UNKNOWN


def _blank(annotation: Annotation) -> Tree:
    """The template for a place that the module leaves empty, and a file may fill."""
    if annotation in (Leaf.PARAM, Leaf.STATE):
        return _ANY_PARAMETER
    if isinstance(annotation, TupleOf) and not annotation.repeated:
        return tuple(map(_blank, annotation.items))
    if isinstance(annotation, ListOf):
        return [_blank(annotation.item)]
    single = isinstance(annotation, Leaf | ModuleType)
    return None if single and _is_constant(annotation) else UNKNOWN


def _is_constant(
    annotation: Annotation, node: Tree = UNKNOWN, enclosing: tuple[type, ...] = ()
) -> bool:
    """Whether the Rust type would have no backend. `node` settles what the type leaves open."""
    for part in parts(annotation):
        if part in (Leaf.PARAM, Leaf.STATE, Leaf.TENSOR):
            return False
        if isinstance(part, ModuleType) and not _is_constant_class(part.cls, enclosing):
            return False
    return Leaf.UNKNOWN not in parts(annotation) if node is UNKNOWN else _only_constants(node)


def _is_constant_class(cls: type | None, enclosing: tuple[type, ...] = ()) -> bool:
    if cls is None or cls in enclosing or not hasattr(cls, "__burngen__"):
        return False
    schema = schema_of(cls)
    return all(
        _is_constant(schema.annotations[name], enclosing=(*enclosing, cls))
        for name in schema.holders
    )


def _only_constants(node: Tree) -> bool:
    match node:
        case list() | tuple():
            return all(map(_only_constants, node))
        case Option(value, present):
            return not present or _only_constants(value)
        case Map(members):
            return all(map(_only_constants, members.values()))
    return node is None
