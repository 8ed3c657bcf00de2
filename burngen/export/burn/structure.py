"""The model as Rust holds it: a `Part` for each place, and a `Struct` for each class.

Modules of one class share a struct if their fields have the same types. A tied weight or module
is held in one place, its home, since two fields of Burn drift apart in training.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from burngen import nn
from burngen.base import Module
from burngen.containers import join
from burngen.core import tree
from burngen.core.param import FROZEN, Param
from burngen.core.schema import Annotation, Leaf, ModuleType, alternatives, is_module, schema_of
from burngen.core.state import RunningState
from burngen.errors import ExportError
from burngen.export.burn import names
from burngen.export.burn.layers import LAYERS, Unfit, require
from burngen.export.burn.syntax import Expr, literal
from burngen.export.nesting import fields_of
from burngen.tensor.dtypes import DType, is_float

_LONGEST_TUPLE = 10  # Burn implements Module for no longer one.


def tensor_type(dtype: DType, rank: int) -> str:
    """Burn has no rank 0, so a scalar has the shape [1]."""
    kind = "" if is_float(dtype) else ", Bool" if dtype.kind == "b" else ", Int"
    return f"Tensor<{max(rank, 1)}{kind}>"


@dataclass(frozen=True)
class Type:
    """A Rust type. A None among `args` is not known yet, as in the `Option` of an absent child."""

    head: str | Struct
    args: tuple[Type | None, ...] = ()

    def __str__(self) -> str:
        if isinstance(self.head, Struct):
            return self.head.name
        inside = ", ".join(map(str, self.args))
        if not self.args:
            return self.head
        return f"({inside})" if self.head == "()" else f"{self.head}<{inside}>"

    @property
    def is_known(self) -> bool:
        return all(arg is not None and arg.is_known for arg in self.args)

    def structs(self) -> Iterator[Struct]:
        """Every struct that a value of this type contains, inner ones first."""
        inner = self.head.fields.values() if isinstance(self.head, Struct) else self.args
        for one in filter(None, inner):
            yield from one.structs()
        if isinstance(self.head, Struct):
            yield self.head


_GAP = Type("burn::nn::Identity")
"""Keeps the position of a function or a tie in a tuple."""


def _unified(a: Type | None, b: Type | None) -> Type | None:
    if a is None or b is None:
        return a or b
    require(a.head == b.head and len(a.args) == len(b.args))
    return Type(a.head, tuple(map(_unified, a.args, b.args)))


@dataclass(eq=False)
class Struct:
    """A struct of the crate. `cls` is None for that of a dict or of a long, mixed list."""

    cls: type | None
    fields: dict[str, Type]
    instances: list[Part] = field(default_factory=list)
    name: str = ""


@dataclass(eq=False)
class Part:
    """What is at one path of the model.

    A `"layer"` is one of `burn::nn`. What is `"absent"` is None, or has no form in Rust. A
    `"tie"` has its home elsewhere.
    """

    path: str
    value: Any
    parent: Part | None
    name: str
    """The Rust field, or the position."""
    kind: Literal["weight", "setting", "layer", "struct", "vec", "tuple", "absent", "tie"] = (
        "absent"
    )
    type: Type | None = None
    children: dict[Any, Part] = field(default_factory=dict)
    optional: bool = False
    annotation: Annotation = Leaf.UNKNOWN
    persistent: bool = True
    is_pooled: bool = False
    """Whether several modules of one class share it under this field, as layers do a table.

    The field is then an `Option`, which only the home fills, so that they have one struct.
    """
    scope: str = ""
    """For such a home, the path above all who share it. Those below take it as an argument."""

    @property
    def struct(self) -> Struct:
        assert self.type is not None
        assert isinstance(self.type.head, Struct)
        return self.type.head

    @property
    def is_held(self) -> bool:
        return self.kind not in ("absent", "tie")

    @property
    def field_type(self) -> Type | None:
        return Type("Option", (self.type,)) if self.optional else self.type

    def lineage(self) -> list[Part]:
        """The parts from the root down to this one."""
        return [*(self.parent.lineage() if self.parent else ()), self]

    def reach(self, owner: Part, start: Expr) -> Expr | None:
        """The way here from `owner`, which `start` stands for. None if it does not lead here."""
        lineage = self.lineage()
        if owner not in lineage:
            return None
        for part in lineage[lineage.index(owner) + 1 :]:
            if part.is_pooled and owner.path and not f"{part.scope}.".startswith(f"{owner.path}."):
                return None
            in_vec = part.parent is not None and part.parent.kind == "vec"
            start = start.at(int(part.name)) if in_vec else start.dot(part.name)
            start = Expr("unwrap", "", (start,)) if part.optional else start
        return start


def is_frozen(leaf: Any) -> bool:
    if isinstance(leaf, RunningState):
        return leaf.is_frozen
    return not isinstance(leaf, Param) or bool(leaf._off & FROZEN)


def is_builtin(cls: type | None) -> bool:
    return cls is not None and cls.__module__.startswith("burngen.nn.")


def setting(value: Any) -> tuple[Type, Expr] | None:
    """The type and the literal of a constant, if Rust has them."""
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) is str:
        return Type("String"), Expr("string", names.quoted(value)).method("into")
    if type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63):
        kind = {bool: "bool", float: "f64"}.get(type(value), "usize" if value >= 0 else "i64")
        text = Expr("atom", str(value)) if type(value) is int else literal(value)
        return Type(kind), text
    if type(value) in (tuple, list) and {type(item) for item in value} in ({int}, {float}):
        found = [one for one in map(setting, value) if one is not None]
        if len(found) == len(value) and len({kind for kind, _ in found}) == 1:
            return Type(f"[{found[0][0]}; {len(value)}]"), literal([text for _, text in found])
    return None


class Structure:
    """The parts and structs of `model`. The layers at the paths in `local` become structs."""

    def __init__(self, model: Module, local: Collection[str] = ()) -> None:
        self.parts: dict[str, Part] = {}
        self._local = {"", *local}
        self._structs: list[Struct] = []
        self._homes = _homes(model)
        self._places: dict[tuple[type, str, int], list[str]] = {}
        for path, module in tree.unique((p, m) for p, m, _ in tree.walk(model) if is_module(m)):
            for key, held in module.__children__().items():
                place = type(module), key, id(held)
                self._places.setdefault(place, []).append(join(path, key))
        self.root = self._part("", model, None, "")
        for struct in self._structs:
            _settle(struct)
        self.structs = list(dict.fromkeys(Type(self.root.struct).structs()))
        _name(self.structs)

    def home(self, tie: Part) -> Part:
        return self.parts[self._homes[id(tie.value)]]

    def _part(self, path: str, value: Any, parent: Part | None, name: str) -> Part:
        if path in self.parts:
            raise ExportError(
                f"Two places of the model have the path {path!r}, because a dict key holds a dot "
                "or prints like another key. Rename the key."
            )
        part = self.parts[path] = Part(path, value, parent, name)
        if self._homes.get(id(value), path) != path:
            part.kind = "tie"
        elif tree.is_leaf(value):
            _weight(part)
        elif is_module(value):
            self._module(part)
        elif isinstance(value, list | tuple | dict) and not (value and setting(value)):
            self._container(part)
        elif parent is not None and is_module(parent.value) and not is_builtin(type(parent.value)):
            part.type, _ = setting(value) or (None, None)
            part.kind = "setting" if part.type else "absent"
        return part

    def _module(self, part: Part) -> None:
        module, cls = part.value, type(part.value)
        if is_builtin(cls) and getattr(module, "quiet_softmax", False):
            raise ExportError(
                f"{part.path or cls.__name__} has quiet_softmax=True, for which Burn 0.22 has "
                "another formula. Build it with quiet_softmax=False, or export it to ONNX."
            )
        is_native = self._is_native(part)
        part.kind = "layer" if is_native else "struct"
        fields, values = schema_of(module).fields, fields_of(module) or {}
        taken = {
            one.name for one in fields if one.name == names.identifier(one.name, names.DERIVED)
        }
        for one in fields:
            name = one.name
            if name not in taken:
                taken.add(name := names.identifier(name, taken | names.DERIVED))
            value = values[one.name]
            if one.kind.is_constant and not setting(value) and value is not None:
                value = _Opaque()
            child = self._part(join(part.path, one.name), value, part, name)
            part.children[one.name] = child
            child.annotation = one.annotation
            may_be_none = value is None or Leaf.NONE in alternatives(one.annotation)
            if is_native:
                child.optional = may_be_none or one.name in LAYERS[cls].optional
            else:
                child.optional = may_be_none and (child.is_held or value is None)
                self._pool(child, cls, one.name)
            for below in self._below(child):
                below.persistent &= one.options.persistent or not _is_bare(below, child)
        if is_native:
            part.type = Type(LAYERS[cls].type)
        else:
            self._join(part, cls)

    def _pool(self, part: Part, cls: type, key: str) -> None:
        paths = self._places.get((cls, key, id(part.value)), [])
        if len(paths) > 1 and self._homes.get(id(part.value)) in paths and not is_builtin(cls):
            part.is_pooled = part.optional = True
            columns = zip(*(path.split(".") for path in paths), strict=False)
            common = itertools.takewhile(lambda column: len(set(column)) == 1, columns)
            part.scope = ".".join(column[0] for column in common)

    def _below(self, part: Part) -> Iterator[Part]:
        yield part
        for child in part.children.values():
            yield from self._below(child)

    def _is_native(self, part: Part) -> bool:
        """Whether Burn's own layer can stand for this one."""
        if part.parent is not None and any(one.kind == "layer" for one in part.parent.lineage()):
            return type(part.value) in LAYERS
        if type(part.value) not in LAYERS or part.path in self._local:
            return False
        leaves = [(join(part.path, path), leaf) for path, leaf in tree.leaves(part.value)]
        frozen = {is_frozen(leaf) for _, leaf in leaves if isinstance(leaf, Param | RunningState)}
        with contextlib.suppress(Unfit):
            LAYERS[type(part.value)].build(part.value)
            return len(frozen) < 2 and all(self._homes[id(leaf)] == at for at, leaf in leaves)
        return False

    def _container(self, part: Part) -> None:
        is_dict = isinstance(part.value, dict)
        taken = set(names.DERIVED)
        for key, item in part.value.items() if is_dict else enumerate(part.value):
            taken.add(name := names.identifier(key, taken) if is_dict else str(key))
            part.children[key] = self._part(join(part.path, key), item, part, name)
        held = [child for child in part.children.values() if child.is_held]
        if not is_dict:
            last = int(held[-1].name) + 1 if held else 0
            types = [child.type or _GAP for child in part.children.values()][:last]
            with contextlib.suppress(Unfit):
                item = None
                for one in types:
                    item = _unified(item, one)
                part.kind, part.type = "vec", Type("Vec", (item,))
                return
            if len(types) <= _LONGEST_TUPLE and all(one.is_known for one in types):
                part.kind, part.type = "tuple", Type("()", tuple(types))
                return
            for child in held:
                child.name = f"{names.snake(type(child.value).__name__)}_{child.name}"
        if held:
            part.kind = "struct"
            self._join(part, None)

    def _join(self, part: Part, cls: type | None) -> None:
        """Give `part` the first struct of its class that can hold it, or a new one."""
        fields = {one.name: kind for one in part.children.values() if (kind := one.field_type)}
        inside = {struct for kind in fields.values() for struct in kind.structs()}
        for struct in self._structs:
            if struct.cls is cls and struct not in inside and list(struct.fields) == list(fields):
                with contextlib.suppress(Unfit):
                    kinds = {name: _unified(struct.fields[name], fields[name]) for name in fields}
                    struct.fields = {name: kind for name, kind in kinds.items() if kind}
                    break
        else:
            self._structs.append(struct := Struct(cls, fields))
        struct.instances.append(part)
        part.type = Type(struct)

    def stored(self) -> Iterator[tuple[str, Part]]:
        """The weights that Burn loads, by their paths there."""
        for part in self.parts.values():
            if part.kind == "weight" and not is_hidden(part):
                yield ".".join(one.name for one in part.lineage()[1:]), part


class _Opaque:
    """Stands for a constant that has no form in Rust."""


def is_hidden(part: Part) -> bool:
    """Whether a part inside one of Burn's layers has no field of the same meaning there."""
    parent = part.parent
    if parent is None or parent.kind != "layer":
        return False
    is_table = part.kind == "weight" and not isinstance(part.value, Param | RunningState)
    is_enum = isinstance(parent.value, nn.PositionWiseFeedForward) and part.name == "gelu"
    is_private = isinstance(parent.value, nn.CrossAttention)
    return is_table or is_enum or is_private


def _is_bare(part: Part, owner: Part) -> bool:
    """Whether `part` is a bare tensor that the field `owner` holds, with no module between."""
    lineage = part.lineage()
    between = lineage[lineage.index(owner) : -1]
    is_plain = part.kind == "weight" and not isinstance(part.value, Param | RunningState)
    return is_plain and not any(is_module(one.value) for one in between)


def _homes(model: Module) -> dict[int, str]:
    """The path at which Rust holds each tensor, and each module that has one."""
    everything = {path: value for path, value, _ in tree.walk(model)}
    homes: dict[int, str] = {}
    leaves = [(path, value) for path, value in everything.items() if tree.is_leaf(value)]
    # A layer of Burn's cannot do without its weight, so it goes before a field of the user's.
    for path, leaf in sorted(leaves, key=lambda pair: not _in_layer(everything, pair[0])):
        homes.setdefault(id(leaf), path)
    for path, value in everything.items():
        if is_module(value) and id(value) not in homes and tree.leaves(value):
            homes[id(value)] = path
    return homes


def _in_layer(everything: dict[str, Any], path: str) -> bool:
    return type(everything.get(path.rpartition(".")[0])) in LAYERS


def _weight(part: Part) -> None:
    tensor = tree.tensor_of(part.value)
    is_state = isinstance(part.value, RunningState) and is_float(tensor.dtype)
    holder = "burn::module::RunningState" if is_state else "burn::module::Param"
    part.kind, part.type = "weight", Type(holder, (Type(tensor_type(tensor.dtype, tensor.ndim)),))


def _settle(struct: Struct) -> None:
    """Give a field that is None or empty in every module its declared type, or leave it out."""
    for part in struct.instances[0].children.values():
        kind = struct.fields.get(part.name)
        if kind is None or kind.is_known:
            continue
        declared = [one for one in alternatives(part.annotation) if one is not Leaf.NONE]
        match declared if kind.head == "Option" and not is_builtin(struct.cls) else None:
            case [Leaf.PARAM | Leaf.TENSOR] if kind.args == (None,):
                known = Type("burn::module::Param", (Type("Tensor<1>"),))
            case [ModuleType(cls=cls)] if cls in LAYERS and kind.args == (None,):
                known = Type(LAYERS[cls].type)
            case _:
                del struct.fields[part.name]
                continue
        struct.fields[part.name] = Type("Option", (known,))


def _name(structs: list[Struct]) -> None:
    """The user's classes choose first, the root before all."""
    taken = set(names.PRELUDE)
    for struct in sorted([structs[-1], *structs[:-1]], key=lambda one: not _is_users(one, structs)):
        wanted = struct.cls.__name__ if struct.cls else "Items"
        if not _is_users(struct, structs):
            places = {names.camel(one.name.rstrip("0123456789")) for one in struct.instances}
            is_ambiguous = struct.cls is None or sum(s.cls is struct.cls for s in structs) > 1
            if any(child.kind == "tie" for child in struct.instances[0].children.values()):
                wanted = f"Tied{wanted}"
            elif is_ambiguous and len(places) == 1 and places != {""}:
                (wanted,) = places
        struct.name = names.unused(names.identifier(wanted, names.PRELUDE), taken, "")
        taken.add(struct.name)


def _is_users(struct: Struct, structs: list[Struct]) -> bool:
    return struct is structs[-1] or (struct.cls is not None and not is_builtin(struct.cls))
