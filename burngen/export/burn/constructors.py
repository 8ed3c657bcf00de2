"""Writes each struct's `new`. What differs between the modules of a struct becomes a parameter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from burngen.core import tree
from burngen.core.param import Param
from burngen.core.state import RunningState
from burngen.export.burn import names
from burngen.export.burn.configs import Configs
from burngen.export.burn.layers import DEVICE, LAYERS, Unfit, named, require
from burngen.export.burn.parts import Part, Struct, Type, is_frozen
from burngen.export.burn.structure import setting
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


def constructors(structs: Sequence[Struct], configs: Configs) -> dict[Struct, Constructor]:
    """`structs` has inner ones first."""
    made: dict[Struct, Constructor] = {}
    for one in structs:
        new = made[one] = Constructor()
        columns = {
            name: [_field(part, kind, made, configs) for part in one.column(name)]
            for name, kind in one.fields.items()
        }
        # Settings go first, so that a parameter gets the name of the field that holds it.
        order = sorted(columns, key=lambda name: str(one.fields[name]) not in _COPY)
        values = {name: _common(columns[name], new, name) for name in order}
        new.body = struct("Self", {name: values[name] for name in columns})
    return made


def _field(part: Part, kind: Type, made: dict[Struct, Constructor], configs: Configs) -> Expr:
    if part.kind == "config":
        value = configs.written(part.value)
        value = some(value) if part.optional else value
    elif part.optional:
        value = some(_value(part, kind.args[0], made) if part.is_held else None)
    else:
        value = _value(part, kind, made)
    return value.typed(str(kind), part.name)


def _value(part: Part, kind: Type | None, made: dict[Struct, Constructor]) -> Expr:
    assert kind is not None
    match part.kind:
        case "setting" if value := setting(part.value):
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
            pairs = zip(part.members, kind.args, strict=True)
            return items("(", (_value(*pair, made) for pair in pairs))
        case "vec":
            return _vector([_value(one, kind.args[0], made) for one in part.members], part.name)
    return call("burn::nn::Identity::new")


def _vector(values: Sequence[Expr], name: str) -> Expr:
    """A `Vec` of `values`. Those that are alike come from a range, whose end may be a parameter."""

    def repeated(start: int) -> Expr:
        indices = literal(start).op("..", named(f"n_{name}", len(values)))
        return indices.method("map", prefix("|_| ", values[start]))

    if len(values) > 2 and len(set(values)) == 1:
        return repeated(0).method("collect")
    if len(values) > 4 and len(set(values[1:])) == 1:
        return call("core::iter::once", values[0]).method("chain", repeated(1)).method("collect")
    return items("vec![", values)


def _weight(part: Part) -> Expr:
    tensor = tree.tensor_of(part.value)
    shape = named(f"{part.name_or('weight')}_size", list(tensor.shape or (1,)))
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
    if len({value.head for value in values}) == 1:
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
