"""Writes each struct's `new`. What differs between the modules of a struct becomes a parameter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from burngen.core import tree
from burngen.core.param import Param
from burngen.core.state import RunningState
from burngen.export.burn import names
from burngen.export.burn.layers import DEVICE, LAYERS, Unfit, named, require
from burngen.export.burn.structure import Part, Struct, Type, is_frozen, setting
from burngen.export.burn.syntax import NONE, Expr, atom, call, items, literal, prefix, some, struct
from burngen.tensor.dtypes import is_float

_COPY = ("usize", "i64", "f32", "f64", "bool")


@dataclass
class Constructor:
    params: dict[str, str] = field(default_factory=dict)
    """The type of each, by name. The device follows them."""
    arguments: dict[str, tuple[Expr, ...]] = field(default_factory=dict)
    """What each module of the struct passes for each parameter."""
    body: Expr = NONE


def constructors(structs: Sequence[Struct]) -> dict[Struct, Constructor]:
    """`structs` has inner ones first."""
    made: dict[Struct, Constructor] = {}
    for one in structs:
        new = made[one] = Constructor()
        columns = {
            name: [_field(part, name, kind, made) for part in one.instances]
            for name, kind in one.fields.items()
        }
        # Settings go first, so that a parameter gets the name of the field that holds it.
        order = sorted(columns, key=lambda name: str(one.fields[name]) not in _COPY)
        values = {name: _common(columns[name], new, name) for name in order}
        new.body = struct("Self", {name: values[name] for name in columns})
    return made


def _field(owner: Part, name: str, kind: Type, made: dict[Struct, Constructor]) -> Expr:
    part = next(child for child in owner.children.values() if child.name == name)
    if not part.optional:
        return _value(part, kind, made).typed(str(kind), name)
    inner = _value(part, kind.args[0], made) if part.is_held else None
    return some(inner).typed(str(kind), name)


def _value(part: Part, kind: Type | None, made: dict[Struct, Constructor]) -> Expr:
    assert kind is not None
    children = list(part.children.values())
    match part.kind:
        case "setting":
            _, value = setting(part.value) or (None, NONE)
            return value.typed(str(kind), part.name)
        case "weight":
            return _weight(part)
        case "layer":
            layer = LAYERS[type(part.value)].build(part.value)
            held = [x for _, x in tree.leaves(part.value) if isinstance(x, Param | RunningState)]
            if not held or not all(map(is_frozen, held)):
                return layer
            has_state = any(isinstance(leaf, RunningState) for leaf in held)
            return layer.method("freeze" if has_state else "no_grad")
        case "struct":
            at, new = part.struct.instances.index(part), made[part.struct]
            given = (values[at].typed(new.params[k], k) for k, values in new.arguments.items())
            return call(f"{part.struct.name}::new", *given, DEVICE)
        case "tuple":
            return items(
                "(", (_value(*pair, made) for pair in zip(children, kind.args, strict=False))
            )
        case "vec":
            while children and not children[-1].is_held:
                children.pop()
            values = [_value(child, kind.args[0], made) for child in children]
            if len(values) > 4 and values[0] != values[1] and len(set(values[1:])) == 1:
                rest = literal(1).op("..", named(f"n_{part.name}", len(values)))
                rest = rest.method("map", prefix("|_| ", values[1]))
                return call("std::iter::once", values[0]).method("chain", rest).method("collect")
            if len(values) < 3 or len(set(values)) > 1:
                return items("vec![", values)
            count = literal(0).op("..", named(f"n_{part.name}", len(values)))
            return count.method("map", prefix("|_| ", values[0])).method("collect")
    return call("burn::nn::Identity::new")


def _weight(part: Part) -> Expr:
    tensor = tree.tensor_of(part.value)
    name = part.name if part.name.isidentifier() else "weight"
    shape = named(f"{name}_size", list(tensor.shape or (1,)))
    zeros = call("Tensor::zeros", shape, DEVICE)
    if not is_float(tensor.dtype):
        return call("burn::module::Param::initialized", call("burn::module::ParamId::new"), zeros)
    if isinstance(part.value, RunningState):
        return call("burn::module::RunningState::new", zeros)
    param = atom("burn::nn::Initializer::Zeros").method("init", shape, DEVICE)
    return param.method("set_require_grad", False) if is_frozen(part.value) else param


def _common(values: Sequence[Expr], new: Constructor, owner: str, repeated: bool = False) -> Expr:
    """One expression that is each of `values`, given the right arguments.

    Raises:
        Unfit: They differ in a place that has no type, so the caller must make a parameter.
    """
    first = values[0]
    if all(value.default for value in values):
        return _common([value.parts[0] for value in values], new, owner, repeated)
    if len({(value.kind, value.text, len(value.parts)) for value in values}) == 1:
        before = dict(new.params), dict(new.arguments)
        columns = zip(*(value.parts for value in values), strict=True)
        inside = repeated or first.text == "|_| "
        try:
            return first.having(_common(column, new, owner, inside) for column in columns)
        except Unfit:
            new.params, new.arguments = before
    require(first.type and (first.type in _COPY or not repeated))
    given = tuple(_common([value], new, owner) for value in values)
    known = (name for name, others in new.arguments.items() if others == given)
    name = next(known, "") if first.type in _COPY else ""
    if not name:
        taken = {*new.params, "device"}
        wanted = names.snake(first.hint or owner)
        name = names.unused(names.snake(f"{owner}_{wanted}") if wanted in taken else wanted, taken)
        new.params[name], new.arguments[name] = first.type, given
    return atom(name).typed(first.type, first.hint)
