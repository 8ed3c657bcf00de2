"""Writes each struct's `new`, as one expression that builds every module of the struct.

A number that differs between the modules becomes arithmetic on the config or on the parameters of
Python's `__init__`, if some gives it for all of them. Anything else that differs is a parameter.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from burngen.core import tree
from burngen.core.param import Param
from burngen.core.state import RunningState
from burngen.export.burn import inits, names, terms
from burngen.export.burn.layers import LAYERS, Unfit, named, require
from burngen.export.burn.parts import Part, Struct, Type, is_frozen
from burngen.export.burn.structure import Structure, setting
from burngen.export.burn.syntax import (
    DEVICE,
    Expr,
    atom,
    call,
    items,
    literal,
    prefix,
    some,
    struct,
)
from burngen.export.burn.terms import CONFIG, Scope, Term
from burngen.tensor.dtypes import is_float

_COPY = (*terms.NUMBERS, "f32")
_MOST_PARAMS = 6  # With the device, that is Clippy's limit.
_INDEX = "i"
_MULTIPLES = range(2, 9)


@dataclass
class Constructor:
    params: dict[str, str]
    """The type of each, by name."""
    body: Expr

    @property
    def takes_device(self) -> bool:
        """Whether the device follows them. A public `new`, which has no others, always takes it."""
        return not self.params or DEVICE in self.body.walk()


def constructors(
    structure: Structure,
    others: Sequence[Structure] = (),
    arithmetic: Sequence[tuple[type, Term]] = (),
) -> dict[Struct, Constructor]:
    """The `new` of each struct, but for those with so many parameters that a literal reads better.

    Args:
        others: The same model, built from other configs. The root reads what differs from `config`.
        arithmetic: Pairs of a config's class and a `Term` that Python computed from such a config.

    Raises:
        Unfit: No one root builds all of them.
    """
    require(all(_layout(other) == _layout(structure) for other in others))
    made, values = {}, _Values(structure)
    models = [structure, *others]
    for position, one in enumerate(structure.structs):
        found = [(part, model) for model in models for part in model.structs[position].instances]
        modules = [part for part, _ in found]
        fields = [values.fields(part, one) for part in modules]
        fit = _Fit(one, modules, values)
        fit.offer([_config_of(*pair) for pair in found], arithmetic)
        new = fit.constructor(fields)
        require(one is not structure.root.struct or set(new.params) <= {CONFIG.text})
        if len(new.params) <= _MOST_PARAMS:
            made[one] = new
        for at, part in enumerate(modules):
            given = (fit.arguments[name][at].typed(kind, name) for name, kind in new.params.items())
            built = call(f"{one.name}::new", *given, *[DEVICE] * new.takes_device)
            values.built[part] = built if one in made else struct(one.name, fields[at])
    return made


def _layout(structure: Structure) -> list[Any]:
    return [(one.name, {k: str(v) for k, v in one.fields.items()}) for one in structure.structs]


@dataclass
class _Values:
    """The expression that builds each part of a model, with every number written out."""

    structure: Structure
    built: dict[Part, Expr] = field(default_factory=dict)
    """For the modules of the structs that have their constructors."""
    configs: dict[Expr, Any] = field(default_factory=dict)

    def fields(self, module: Part, owner: Struct) -> dict[str, Expr]:
        parts = {part.name: part for part in module.children.values()}
        return {name: self._field(parts[name], kind) for name, kind in owner.fields.items()}

    def config(self, config: Any) -> Expr:
        self.configs[written := self.structure.configs.written(config)] = config
        return written

    def _field(self, part: Part, kind: Type) -> Expr:
        if part.optional:
            value = some(self._value(part, kind.args[0]) if part.is_held else None)
        else:
            value = self._value(part, kind)
        return value.typed(str(kind), part.name)

    def _value(self, part: Part, kind: Type | None) -> Expr:
        assert kind is not None
        match part.kind:
            case "setting" if value := setting(part.value, as_float="f64" in str(kind)):
                return value.typed(str(kind), part.name)
            case "member":
                return cast(Expr, part.value)
            case "config":
                return self.config(part.value)
            case "weight":
                return _weight(part)
            case "layer":
                return _layer(part.value)
            case "struct":
                return self.built[part]
            case "tuple":
                pairs = zip(part.members, kind.args, strict=True)
                return items("(", (self._value(*pair) for pair in pairs))
            case "vec":
                members = items("vec![", (self._value(one, kind.args[0]) for one in part.members))
                return replace(members, hint=part.name)
        return call("burn::nn::Identity::new")


def _layer(module: Any) -> Expr:
    layer = LAYERS[type(module)].build(module)
    held = [x for _, x in tree.leaves(module) if isinstance(x, Param | RunningState)]
    if not held or not all(map(is_frozen, held)):
        return layer
    has_state = any(isinstance(leaf, RunningState) for leaf in held)
    return layer.method("freeze" if has_state else "no_grad")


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


@dataclass(frozen=True)
class _Case:
    """What one place of a constructor must be for one module, in one round of a loop."""

    value: Expr
    module: int
    scope: Scope

    def having(self, value: Expr) -> _Case:
        return _Case(value, self.module, self.scope)


class _Fit:
    """Finds the constructor of one struct, given all its `modules`."""

    def __init__(self, owner: Struct, modules: Sequence[Part], values: _Values) -> None:
        self._owner, self._values = owner, values
        self.arguments: dict[str, list[Expr]] = {}
        """For each possible parameter, what each module passes."""
        found = [inits.arguments(part.value) if owner.cls else {} for part in modules]
        self._scopes: list[dict[str, Any]] = [{} for _ in modules]
        known = {}
        for key in found[0] if modules[0].parent else ():
            kinds = {terms.type_of(one.get(key)) for one in found}
            if len(kinds) == 1 and (name := names.snake(key)) not in self._taken:
                known[key] = terms.parameter(name, kinds.pop())
                self.arguments[name] = [literal(one[key]).typed(known[key].type) for one in found]
                for scope, one in zip(self._scopes, found, strict=True):
                    scope[name] = one[key]
        self._terms = [*known.values(), *inits.formulas(owner.cls, known)]
        self._named = [CONFIG.text, *self.arguments]

    @property
    def _taken(self) -> set[str]:
        return {*self.arguments, DEVICE.text, _INDEX}

    def offer(self, configs: Sequence[Any], arithmetic: Sequence[tuple[type, Term]]) -> None:
        """Let the constructor read a config, which is one of these for each module."""
        first, types = configs[0], self._values.structure.configs
        if first is None or len({type(one) for one in configs}) > 1:
            return
        written = (prefix("&", self._values.config(one)) for one in configs)
        self.arguments[CONFIG.text] = [one.typed(f"&{types[first].name}") for one in written]
        for scope, config in zip(self._scopes, configs, strict=True):
            scope[CONFIG.text] = config
        self._terms += [term for _, term in terms.places(types, first)]
        self._terms += [term for cls, term in arithmetic if cls is type(first)]

    def constructor(self, fields: Sequence[dict[str, Expr]]) -> Constructor:
        kinds, written = self._owner.fields, {}
        # Settings go first, so that a parameter gets the name of the field that holds it.
        for name in sorted(kinds, key=lambda name: str(kinds[name]) not in _COPY):
            cases = [_Case(one[name], at, self._scopes[at]) for at, one in enumerate(fields)]
            written[name] = self._common(cases, name)
        body = self._with_multiples(struct("Self", {name: written[name] for name in kinds}))
        read = [one.text for one in body.walk() if one.kind == "atom"]
        order = [name for name in [*self._named, *read] if name in read and name in self.arguments]
        return Constructor({name: self.arguments[name][0].type for name in order}, body)

    def _common(self, cases: Sequence[_Case], owner: str) -> Expr:
        """One expression that is the value of each case, given the right arguments.

        Raises:
            Unfit: They differ in a place that has no type, so the caller must make a parameter.
        """
        if all(case.value.default for case in cases):
            return self._common([case.having(case.value.parts[0]) for case in cases], owner)
        before = dict(self.arguments)
        for way in (self._config, self._repeated, self._alike, self._computed):
            try:
                return way(cases, owner)
            except Unfit:
                self.arguments = dict(before)
        return self._parameter(cases, owner)

    def _config(self, cases: Sequence[_Case], owner: str) -> Expr:
        """The config in scope, or one inside it."""
        is_borrowed = cases[0].value.type.startswith("&")
        written = [case.value.parts[0] if is_borrowed else case.value for case in cases]
        require(written[0].type in self._values.structure.configs.names)
        require(all(one in self._values.configs for one in written))
        found = self._term(cases, [self._values.configs[one] for one in written], self._terms).expr
        if not is_borrowed:
            return found.method("clone")
        return found if found == CONFIG else prefix("&", found)

    def _repeated(self, cases: Sequence[_Case], owner: str) -> Expr:
        """A `Vec` whose members come from a range, all of them or all but the first."""
        require(all(case.value.text == "vec![" and case.value.parts for case in cases))
        counts = [len(case.value.parts) for case in cases]
        require(cases[0].value.parts[0].kind not in ("atom", "string"))
        require(len(set(counts)) > 1 or counts[0] > 2)
        name, before = f"n_{cases[0].value.hint or owner}", dict(self.arguments)

        def members(start: int) -> Expr:
            ends = [case.having(named(name, len(case.value.parts))) for case in cases]
            rounds = [
                _Case(member, case.module, {**case.scope, _INDEX: at})
                for case in cases
                for at, member in list(enumerate(case.value.parts))[start:]
            ]
            member = self._common(rounds, owner)
            head = f"|{_INDEX}| " if atom(_INDEX) in member.walk() else "|_| "
            indices = literal(start).op("..", self._common(ends, owner))
            is_direct = member.kind == "call" and [x.text for x in member.parts] == [_INDEX]
            return indices.method("map", atom(member.text) if is_direct else prefix(head, member))

        with contextlib.suppress(Unfit):
            return members(0).method("collect")
        require(min(counts) > 1 and (len(set(counts)) > 1 or counts[0] > 4))
        self.arguments = before
        first = self._common([case.having(case.value.parts[0]) for case in cases], owner)
        return call("core::iter::once", first).method("chain", members(1)).method("collect")

    def _alike(self, cases: Sequence[_Case], owner: str) -> Expr:
        """An expression that differs between the cases at most in its parts."""
        first = cases[0].value
        require(all(case.value.head == first.head for case in cases))
        # One parameter for the whole of a long `Vec` is better than one for each like member.
        is_long = first.text == "vec![" and len(first.parts) > 2 and first.parts[0].kind != "atom"
        require(not is_long or len(cases) == 1 or any(len(set(x.value.parts)) > 1 for x in cases))
        rows = ([case.having(part) for part in case.value.parts] for case in cases)
        columns = zip(*rows, strict=True)
        return first.having([self._common(column, owner) for column in columns])

    def _computed(self, cases: Sequence[_Case], owner: str) -> Expr:
        """Arithmetic that gives the number of each case."""
        numbers = [_number(case.value) for case in cases]
        wanted = cases[0].value.type or terms.type_of(numbers[0])
        known = list(self._terms)
        if _INDEX in cases[0].scope:
            index = terms.parameter(_INDEX, "usize")
            known += [index, terms.combined("+", index, terms.constant(1))]
        if wanted in ("f32", "f64"):
            known = [terms.as_float(term) for term in known if term.type in ("usize", "f64")]
        fitting = [term for term in known if term.type == wanted.replace("f32", "f64")]
        multiples = (
            terms.combined("*", terms.constant(k), term)
            for k in _MULTIPLES
            for term in fitting
            if wanted == "usize"
        )
        found = self._term(cases, numbers, itertools.chain(fitting, multiples)).expr
        return found.op("as", atom(wanted)) if wanted == "f32" else found

    def _term(self, cases: Sequence[_Case], values: Sequence[Any], known: Iterable[Term]) -> Term:
        scopes = [case.scope for case in cases]
        for term in known:
            if term.gives(scopes, values):
                return term
        raise Unfit

    def _parameter(self, cases: Sequence[_Case], owner: str) -> Expr:
        kind = cases[0].value.type
        is_copied = kind in _COPY or kind.startswith("&")
        require(kind not in ("", "Option") and (is_copied or _INDEX not in cases[0].scope))
        by_module = {case.module: case.value.typed(kind) for case in cases}
        require(all(case.value.typed(kind) == by_module[case.module] for case in cases))
        given = list(by_module.values())
        known = (name for name, others in self.arguments.items() if others == given)
        if not (name := next(known, "") if is_copied else ""):
            wanted = names.snake(cases[0].value.hint or owner)
            wanted = names.snake(f"{owner}_{wanted}") if wanted in self._taken else wanted
            self.arguments[name := names.unused(wanted, self._taken)] = given
        return atom(name)

    def _with_multiples(self, body: Expr) -> Expr:
        """`body`, where a size that is a small multiple of another is no parameter of its own."""
        sizes = {
            name: [_number(one) for one in given]
            for name, given in self.arguments.items()
            if given[0].type == "usize" and name not in self._named
        }
        bases: list[str] = []
        for name in sorted(sizes, key=sizes.__getitem__):
            products = (
                literal(k).op("*", atom(base))
                for base, k in itertools.product(bases, _MULTIPLES)
                if [k * size for size in sizes[base]] == sizes[name]
            )
            if product := next(products, None):
                body = body.swap(atom(name), product)
            elif min(sizes[name]) > 2:  # A stride of 1 or 2 is no size, and divides by chance.
                bases.append(name)
        return body


def _number(expr: Expr) -> Any:
    """The value of a literal."""
    require(expr.kind == "atom")
    if expr.text in ("true", "false"):
        return expr.text == "true"
    text = expr.text.removesuffix("_i64")
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        raise Unfit from None


def _config_of(module: Part, structure: Structure) -> Any:
    """The config that a module was probably given: its own, or one from above. Or else None."""
    lineage = module.lineage()
    if module is lineage[0]:
        return structure.config
    own = list(_held(module))
    annotation = inits.config_annotation(module.struct.cls)
    if own or annotation is None:
        return next(iter(own), None)
    above = [config for part in reversed(lineage[1:-1]) for config in _held(part)]
    above += [structure.config] * (structure.config is not None)
    inside = (
        term.compute({CONFIG.text: config})
        for config in above
        for _, term in terms.places(structure.configs, config)
    )
    named = (one for one in inside if one in structure.configs and type(one).__name__ in annotation)
    return next(itertools.chain(named, above), None)


def _held(module: Part) -> Iterator[Any]:
    return (part.value for part in module.children.values() if part.kind == "config")
