"""Lays a model out as Rust holds it: a `Part` for each place, and a `Struct` for each class.

Modules of one class share a struct if their fields have the same types. A tied weight or module
is held in one place, its home, since two fields of Burn drift apart in training.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from burngen.base import Module
from burngen.containers import entries, join
from burngen.core import tree
from burngen.core.param import Param
from burngen.core.schema import Leaf, ModuleType, alternatives, is_module, schema_of
from burngen.core.state import RunningState
from burngen.errors import ExportError
from burngen.export.burn import names
from burngen.export.burn.arithmetic import widest
from burngen.export.burn.configs import Configs
from burngen.export.burn.layers import LAYERS, Unfit, require
from burngen.export.burn.parts import Member, Part, Struct, Type, is_builtin, is_frozen, tensor_type
from burngen.export.burn.syntax import Expr, atom, held_by, literal, string
from burngen.export.nesting import fields_of
from burngen.tensor import Tensor
from burngen.tensor.dtypes import is_float

_LONGEST_TUPLE = 10  # Burn implements Module for no longer one.
_READABLE = re.compile(r"(Vec<|\[)?(usize|i64|f64|bool|String)(>|; \d+\])?")
"""The types of a config's fields that are settings, as they are in a module."""
_NUMBER = re.compile(r"\b(?:usize|i64|f64)\b")
_POSITION = re.compile(r"\b\d+\b")
_GAP = Type("burn::nn::Identity")
"""Keeps the position of a function or a tie in a tuple."""


def _unified(a: Type | None, b: Type | None) -> Type | None:
    """The type that holds values of both. Numbers and their arrays widen."""
    if a is None or b is None:
        return a or b
    if isinstance(a.head, str) and isinstance(b.head, str) and a.head != b.head:
        require(_NUMBER.sub("usize", a.head) == _NUMBER.sub("usize", b.head))
        return Type(_NUMBER.sub(widest(_NUMBER.findall(f"{a} {b}")), a.head))
    require(a.head == b.head and len(a.args) == len(b.args))
    return Type(a.head, tuple(map(_unified, a.args, b.args)))


def setting(value: Any, *, as_float: bool = False) -> Expr | None:
    """The literal of a constant, with its type, if Rust has one."""
    value = value.item() if isinstance(value, np.generic) else value
    value = float(value) if as_float and type(value) is int else value
    if type(value) is str:
        return string(value).method("into").typed("String")
    if type(value) in (bool, float):
        return literal(value).typed("bool" if type(value) is bool else "f64")
    if type(value) is int and abs(value) < 2**63:
        return atom(str(value)).typed("usize" if value >= 0 else "i64")
    if type(value) in (tuple, list) and value and set(map(type, value)) <= {int, float}:
        as_float = as_float or float in map(type, value)
        found = list(filter(None, (setting(one, as_float=as_float) for one in value)))
        if len(found) == len(value):
            array = literal([one.typed("") for one in found])
            return array.typed(f"[{widest(one.type for one in found)}; {len(value)}]")
    return None


class Structure:
    """The parts and structs of `model`. The layers at the paths in `local` become structs.

    `config` is the one that built the model, which need not hold it.
    """

    def __init__(self, model: Module, local: Collection[str] = (), config: Any = None) -> None:
        self.parts: dict[str, Part] = {}
        self._local = {"", *local}
        self._members: list[tuple[str, str, Member]] = []
        self._structs: list[Struct] = []
        self._homes = _homes(model)
        self._places: dict[tuple[type, str, int], list[str]] = {}
        modules = dict(tree.named_modules(model))
        values = [value for one in modules.values() for value in (fields_of(one) or {}).values()]
        users = {type(one).__name__ for one in modules.values() if not is_builtin(type(one))}
        self.configs = Configs([config, *values], type(model).__name__, users | names.PRELUDE)
        self.config = config if config in self.configs else None
        for path, module in modules.items():
            for key, held in tree.holders(module).items():
                place = type(module), key, id(held)
                self._places.setdefault(place, []).append(join(path, key))
        self.root = self._part("", model, None, "")
        for struct in self._structs:
            _settle(struct)
        self.structs = list(dict.fromkeys(Type(self.root.struct).structs()))
        _name(self.structs, self.configs.names)

    def of(self, model: Module, config: Any) -> Structure:
        """The like structure of a model that was built from another config, with other lists."""
        patterns = {_POSITION.sub("", path) for path in self._local}
        added = (path for path, _ in tree.named_modules(model) if path not in self.parts)
        local = {path for path in added if _POSITION.sub("", path) in patterns}
        other = Structure(model, self._local | local, config)
        for member in self._members:
            other.add_member(*member)
        return other

    def add_member(self, struct_name: str, name: str, member: Member) -> None:
        """Add a field that is Rust's alone to the struct of this name."""
        self._members.append((struct_name, name, member))
        for struct in (one for one in self.structs if one.name == struct_name):
            for owner in struct.instances:
                value = member.values.get(owner.path, member.default)
                part = Part(join(owner.path, name), value, owner, name, type=Type(member.type))
                part.kind, part.optional = "member" if value else "absent", not member.default
                owner.children["member", name] = part
                struct.fields[name] = part.field_type or Type(member.type)

    @property
    def names(self) -> set[str]:
        """Those of the structs and of the configs' types."""
        return {one.name for one in self.structs} | self.configs.names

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
        elif value in self.configs and parent and parent.kind in ("struct", "config"):
            self._config(part)
        elif isinstance(value, list | tuple | dict) and not setting(value):
            self._container(part)
        elif parent and is_module(parent.value) and not is_builtin(type(parent.value)):
            written = setting(value)
            part.kind, part.type = ("setting", Type(written.type)) if written else ("absent", None)
        return part

    def _config(self, part: Part) -> None:
        definition = self.configs[part.value]
        part.kind, part.type = "config", Type(definition.name)
        for key, declared in definition.fields.items():
            path, value = join(part.path, key), getattr(part.value, key)
            kind = held_by(declared)
            if value in self.configs and kind == self.configs[value].name:
                child = self._part(path, value, part, key)
            else:
                child = self.parts[path] = Part(path, value, part, key)
                if value is not None and _READABLE.fullmatch(kind):
                    child.kind, child.type = "setting", Type(kind)
            child.optional = kind != declared
            part.children[key] = child

    def _module(self, part: Part) -> None:
        module, cls = part.value, type(part.value)
        if is_builtin(cls) and getattr(module, "quiet_softmax", False):
            raise ExportError(
                f"{part.path or cls.__name__} has quiet_softmax=True, for which Burn 0.22 has "
                "another formula. Build it with quiet_softmax=False, or export it to ONNX."
            )
        entry = LAYERS[cls] if self._is_native(part) else None
        part.kind = "layer" if entry else "struct"
        fields, values = schema_of(module).fields, fields_of(module) or {}
        taken = {name for name in values if name == names.identifier(name, names.DERIVED)}
        for one in fields:
            name = one.name
            if name not in taken:
                taken.add(name := names.identifier(name, taken | names.DERIVED))
            value = values[one.name]
            has_form = setting(value) or value is None or value in self.configs
            if one.kind.is_constant and not has_form:
                value = object()  # It has no form in Rust, and neither has what it holds.
            child = self._part(join(part.path, one.name), value, part, name)
            part.children[one.name] = child
            may_be_none = value is None or Leaf.NONE in alternatives(one.annotation)
            if entry:
                child.optional = may_be_none or one.name in entry.optional
                # Burn's layers compute their tables themselves.
                child.is_hidden = one.name in entry.hidden or type(value) is Tensor
            else:
                child.optional = may_be_none and (child.is_held or value is None)
                self._pool(child, cls, one.name)
        if entry:
            part.type = Type(entry.type)
        else:
            self._join(part, cls)

    def _pool(self, part: Part, cls: type, key: str) -> None:
        paths = self._places.get((cls, key, id(part.value)), [])
        if len(paths) > 1 and self._homes.get(id(part.value)) in paths and not is_builtin(cls):
            part.is_pooled = part.optional = True
            columns = zip(*(path.split(".") for path in paths), strict=False)
            common = itertools.takewhile(lambda column: len(set(column)) == 1, columns)
            part.scope = ".".join(column[0] for column in common)

    def _is_native(self, part: Part) -> bool:
        """Whether Burn's own layer can stand for this one."""
        if part.layer is not None:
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
        for key, item in entries(part.value) or ():
            taken.add(name := names.identifier(key, taken) if is_dict else str(key))
            part.children[key] = self._part(join(part.path, key), item, part, name)
        held = [child for child in part.children.values() if child.is_held]
        if not is_dict:
            types = [child.type or _GAP for child in part.members]
            with contextlib.suppress(Unfit):
                item = functools.reduce(_unified, types, None)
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
            if part.kind == "weight" and not part.is_hidden:
                yield ".".join(one.name for one in part.lineage()[1:]), part


def _homes(model: Module) -> dict[int, str]:
    """The path at which Rust holds each tensor, and each module that has one."""
    everything = {path: value for path, value, _ in tree.walk(model)}
    homes: dict[int, str] = {}

    def is_outside_layers(path: str) -> bool:
        return type(everything.get(path.rpartition(".")[0])) not in LAYERS

    # A layer of Burn's cannot do without its weight, so it goes before a field of the user's.
    for path in sorted(everything, key=is_outside_layers):
        if tree.is_leaf(everything[path]):
            homes.setdefault(id(everything[path]), path)
    for path, value in everything.items():
        if is_module(value) and id(value) not in homes and tree.leaves(value):
            homes[id(value)] = path
    return homes


def _weight(part: Part) -> None:
    tensor = tree.tensor_of(part.value)
    is_state = isinstance(part.value, RunningState) and is_float(tensor.dtype)
    holder = "burn::module::RunningState" if is_state else "burn::module::Param"
    part.kind, part.type = "weight", Type(holder, (Type(tensor_type(tensor.dtype, tensor.ndim)),))


def _settle(struct: Struct) -> None:
    """Give a field that is None or empty in every module its declared type, or leave it out.

    A number gets the type that suits those of all the modules.
    """
    for part in (one for owner in struct.instances for one in owner.children.values()):
        if part.kind == "setting":
            held = struct.fields[part.name]
            part.type = held.args[0] if part.optional else held
    for key, part in struct.instances[0].children.items():
        kind = struct.fields.get(part.name)
        if kind is None or kind.is_known:
            continue
        declared = []
        if kind == Type("Option", (None,)) and struct.cls and not is_builtin(struct.cls):
            declared = list(alternatives(schema_of(struct.cls).by_name[key].annotation))
        match [one for one in declared if one is not Leaf.NONE]:
            case [Leaf.PARAM | Leaf.TENSOR]:
                known = Type("burn::module::Param", (Type("Tensor<1>"),))
            case [ModuleType(cls=cls)] if cls in LAYERS:
                known = Type(LAYERS[cls].type)
            case _:
                del struct.fields[part.name]
                continue
        struct.fields[part.name] = Type("Option", (known,))


def _name(structs: list[Struct], configs: set[str]) -> None:
    """The user's classes choose first, the root before all."""
    taken = configs | names.PRELUDE
    users = [structs[-1], *(one for one in structs if one.cls and not is_builtin(one.cls))]
    for struct in dict.fromkeys([*users, *structs]):
        wanted = struct.cls.__name__ if struct.cls else "Items"
        if struct not in users:
            places = {names.camel(one.name.rstrip("0123456789")) for one in struct.instances}
            is_ambiguous = struct.cls is None or sum(s.cls is struct.cls for s in structs) > 1
            if struct.ties:
                wanted = f"Tied{wanted.removeprefix('Tied')}"
            elif is_ambiguous and len(places) == 1 and places != {""}:
                (wanted,) = places
        struct.name = names.unused(names.identifier(wanted, names.PRELUDE), taken, "")
        taken.add(struct.name)
