"""From the calls of a graph to the methods of the structs."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from burngen import nn
from burngen.core import tree
from burngen.export.burn import branches, lists, loops, names, source, statements
from burngen.export.burn.body import Body, NeedsStruct, type_of
from burngen.export.burn.infinities import unbounded
from burngen.export.burn.layers import LAYERS, Unfit
from burngen.export.burn.operations import RULES
from burngen.export.burn.parts import Part, Struct, is_builtin
from burngen.export.burn.results import Results, entries, parameters
from burngen.export.burn.structure import Structure
from burngen.export.burn.syntax import SELF, Expr, items, variables
from burngen.export.graph import Call, CodePlace, Graph, Node, Value, refusal, values_in
from burngen.export.nesting import fields_of

_CHAINS = (nn.Sequential.forward, nn.TransformerEncoder.forward, nn.TransformerDecoder.forward)
"""burngen's methods that pass one tensor through their `layers`. Only users' source is read."""
_NOUNS = {
    **{name: name for name in ("sum", "mean", "max", "min", "var", "std")},
    "softmax": "weights",
    "attend_heads": "heads",
    "arange": "range",
    "matmul": "product",
}
"""What to call the result of an operation that needs a variable, if the source has none."""


class Contradiction(Exception):
    """The switches of `cls` do not explain how its calls differ, whatever they seemed to."""

    def __init__(self, cls: type | None) -> None:
        self.cls = cls


@dataclass(eq=False)
class Method:
    """A method of a struct. Calls that no one body can serve get a method each."""

    name: str
    original: str
    """Its name in Python."""
    params: list[Expr]
    result: str
    paths: list[str]
    """Those of the modules that run it."""
    runs: list[branches.Run]
    body: tuple[Expr, ...]
    mentioned: Counter[str] = field(default_factory=Counter)
    """How often its source names each attribute."""


class Translation:
    """The methods of every struct that `graph` runs."""

    def __init__(self, structure: Structure, graph: Graph, apart: Container[type | None]) -> None:
        """The modules of a class in `apart` share a method only if they ran the same code."""
        self.structure, self._apart = structure, apart
        taken = {*names.PRELUDE, *(one.name for one in structure.structs)}
        self.results = Results(structure.root.struct.name, taken)
        self.methods: dict[Struct, list[Method]] = {one: [] for one in structure.structs}
        self.files: list[bytes] = []
        """The contents of the constants that are too long to write out."""
        self.modal: dict[str, tuple[CodePlace, ...]] = {}
        """What reads `self.training` for something that the Rust lacks, and where."""
        self._may_add = True
        self._learned: list[Method] = []
        """The methods that only a branch calls which the example did not take."""
        self.root = self._translate(graph)

    def learn(self, graph: Graph) -> None:
        """Add the branches that the same model takes with other optional children or flags.

        Raises:
            Contradiction: A method would need more than a branch.
        """
        self._may_add = False
        self._translate(graph)

    def _translate(self, graph: Graph) -> Method:
        self._root, self._unbounded = graph.root, unbounded(graph)
        self._paths: dict[int, list[str]] = {}
        for path, value, _ in tree.walk(graph.root.module):
            self._paths.setdefault(id(value), []).append(path)
        method, extras = self._method(graph.root, self.structure.root, ())
        if extras:
            raise refusal(
                "A tensor leaves a module other than as its result, such as through a list that "
                "it appends to. Return the tensor.",
                next((node.places for node in graph.root.body if node.places), ()),
            )
        return method

    def _method(
        self, node: Call, owner: Part, outer: tuple[CodePlace, ...]
    ) -> tuple[Method, list[Any]]:
        """The method for a call, and the extras to pass after its arguments."""
        body = Body(self.structure.parts, owner, self.files, self._unbounded, outer)
        for value, name in parameters(node.args).items():
            body.add_param(value, name.removeprefix("kwargs_"))
        self._block(body, node)
        body.loops = ()
        result, kind = self.results.pack(node.result, body.tensor, named=node is self._root)
        steps = statements.pruned([*body.opening, *body.steps, result])
        used = set(variables(*steps))
        extras = {key: one for key, one in body.extras.items() if one in used}
        if isinstance(node.module, nn.BatchNorm) and not node.module.running_mean.is_frozen:
            self.modal.setdefault(f"The BatchNorm at {owner.path or 'the root'}", outer)
        codes = [] if is_builtin(type(node.module)) else _codes(node)
        for code in filter(source.reads_mode, codes):
            self.modal.setdefault(type(node.module).__name__, (CodePlace(code, 0, 0),))
        params, rolled = _written(body, steps, [*body.params, *extras.values()], codes)
        held = fields_of(node.module) or {}
        on = (
            part.name
            for key, part in owner.struct.switches.items()
            if (held[key] is not None if part.optional else held[key])
        )
        run = branches.Run(tuple(rolled), frozenset(on))
        return self._method_for(node, owner, params, kind, run), list(extras)

    def _method_for(
        self, node: Call, owner: Part, params: list[Expr], result: str, run: branches.Run
    ) -> Method:
        """The method that does `run`: one that the struct has, if need be with another branch."""
        codes = _codes(node)
        mentioned = functools.reduce(operator.or_, map(source.mentions, codes), Counter[str]())
        known = self.methods[owner.struct]
        for method in known:
            if (method.original, method.params, method.result) != (node.method, params, result):
                continue
            seen = method.mentioned | mentioned
            switches = [part for key, part in owner.struct.switches.items() if key in seen]
            runs = list(dict.fromkeys([*method.runs, run]))
            if owner.struct.cls in self._apart and self._may_add:
                switches = []
            is_open = self._may_add or owner.path in method.paths or method in self._learned
            if is_open and (body := branches.merged(runs, switches)):
                method.runs, method.body, method.mentioned = runs, body, seen
                method.paths += [owner.path] * (owner.path not in method.paths)
                return method
        if not self._may_add and any(one.original == node.method for one in known):
            raise Contradiction(owner.struct.cls)
        has_forward = inspect.isfunction(getattr(type(node.module), "forward", None))
        is_forward = node.method == "__call__" and not has_forward
        name = "forward" if is_forward else names.snake(node.method)
        name = names.unused(name, {*names.METHODS, *(one.name for one in known)})
        method = Method(
            name, node.method, params, result, [owner.path], [run], run.statements, mentioned
        )
        known.append(method)
        self._learned += [method] * (not self._may_add)
        return method

    def _block(self, body: Body, call: Call) -> None:
        """The nodes of a call, named as the source names them."""
        is_chain = getattr(type(call.module), call.method, None) in _CHAINS
        for _, group in itertools.groupby(call.body, _origin):
            nodes = list(group)
            places = nodes[0].places
            body.loops = (source.Loop((), 0, {"layers": "layer"}),) * is_chain + source.loops(
                places
            )
            for node in nodes:
                body.enter(places)
                body.operation = node.op
                self._node(body, node)
            made = [list(values_in(node.result)) for node in nodes if node.body != []]
            wanted = source.targets(places)
            if is_chain:
                for value in itertools.chain(*made):
                    _name(body, [value], ["target" if "target" in call.args else "x"])
            elif len(wanted) == len(made) > 1 and all(len(values) == 1 for values in made):
                _name(body, [*itertools.chain(*made)], wanted)
            else:
                # The rounds of a loop with one instruction are all in this group.
                is_repeated = body.loops and len({node.op for node in nodes}) == 1
                for values in made if is_repeated else made[-1:]:
                    _name(body, values, wanted)

    def _node(self, body: Body, node: Node) -> None:
        if node.op == "shape":
            body.note_shape(node.args["x"])
        if node.body == []:
            return
        if isinstance(node.result, Value) and 0 in node.result.shape:
            return  # Burn has no such tensor, and only `concat` may use it.
        is_written = self._call(body, node) if isinstance(node, Call) else _operation(body, node)
        if not is_written:
            for inner in node.body or ():
                self._node(body, inner)

    def _call(self, body: Body, node: Call) -> bool:
        """Write a call of a module, if the model holds that module."""
        places = map(self.structure.parts.get, self._paths.get(id(node.module), ()))
        held = [part for part in places if part is not None and part.kind in ("layer", "struct")]
        if not held:
            return False
        part = next((one for one in held if body.owner in one.lineage()), held[0])
        hint, receiver = node.method if part is body.owner else part.name_or(""), body.part(part)
        if part.kind == "struct":
            method, extras = self._method(node, part, body.outer + node.places)
            given = [*map(body.tensor, parameters(node.args)), *map(body.supply, extras)]
            _assign(body, node.result, receiver.method(method.name, *given), hint)
            return True
        entry = LAYERS[type(node.module)]
        try:
            expr = entry.called(body, node, receiver)
        except Unfit:
            raise NeedsStruct(part) from None
        if entry.state is None:
            _assign(body, node.result, expr, hint)
        else:
            (output, last), (kind, opened) = node.result, entry.state
            state = body.variable(kind, "state")
            body.bind(items("(", [_pattern(body, output, hint), state]), expr)
            body.bind(_pattern(body, last, hint), opened(state))
        return True


def _operation(body: Body, node: Node) -> bool:
    """Write an operation, if a rule fits. A public one has a body to fall back on."""
    rule = RULES.get(node.op)
    if rule is None and node.body is None:
        body.refuse(f"Burn 0.22 has no `{node.op}`. Write it with other operations.")
    if expr := rule and rule(body, node, **node.args):
        _assign(body, node.result, expr, _NOUNS.get(node.op, ""))
    return expr is not None


def _assign(body: Body, result: Any, expr: Expr, hint: str) -> None:
    """Give each tensor of `result`, which `expr` computes, a variable."""
    if isinstance(result, Value):
        body.values[result] = body.kept(expr, type_of(result), expr.hint or hint)
    else:
        body.bind(_pattern(body, result, hint), expr)


def _written(
    body: Body, steps: list[Expr], params: list[Expr], codes: Sequence[CodeType]
) -> tuple[list[Expr], list[Expr]]:
    """A method's parameters and statements, with the names and loops of its source."""

    def written(steps: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        steps = statements.nested(lists.without_idle_loops(steps), body.named)
        for code in codes:
            steps = statements.with_aliases(body, steps, source.aliases(code))
        named, steps = statements.with_names(params, steps, body.hints, body.named)
        taken = {one.text for one in variables(*steps)}
        return named, loops.rolled(steps, dict(_lengths(body.owner, body.owner)), set(), taken)

    listed = lists.gathered(body, steps)
    if len(listed) > len(steps) and lists.is_rolled((found := written(listed))[1]):
        return found
    return written(steps)


def _codes(node: Call) -> list[CodeType]:
    """The code of a call's method, and of the user's helper functions that it ran."""
    function = inspect.unwrap(getattr(type(node.module), node.method, None) or (lambda: None))
    own = [function.__code__] if inspect.isfunction(function) else []
    return list(dict.fromkeys(own + [one.code for inner in node.body for one in inner.places]))


def _origin(node: Node) -> object:
    """Equal for the nodes that one instruction made, as in `a, b = x`."""
    return node.places if node.places and not isinstance(node, Call) else node


def _name(body: Body, values: Sequence[Value], wanted: Sequence[str]) -> None:
    """Give `values` the names of the variables that received them, if it is clear which did."""
    if not 0 < len(wanted) <= len(values):
        return
    *first, last = wanted
    rest = [body.values[one].text for one in values[len(first) :] if one in body.values]
    if len(wanted) < len(values):  # As in `out, state = lstm(x)`, whose last target holds several.
        wanted = [*first, *(last and f"{last}_{body.hints[one]}" for one in rest)]
    for value, name in zip(values, wanted, strict=False):
        body.name(value, name)


def _pattern(body: Body, result: Any, hint: str) -> Expr:
    """What takes a result apart, with a new variable for each tensor."""
    if isinstance(result, Value):
        body.values[result] = body.variable(type_of(result), hint)
        return body.values[result]
    parts = {
        key: _pattern(body, part, key if isinstance(key, str) else hint)
        for key, part in entries(result)
    }
    return next(iter(parts.values())) if len(parts) == 1 else items("(", parts.values())


def _lengths(owner: Part, part: Part) -> Iterator[tuple[Expr, int]]:
    """Each `Vec` below `owner` with its length, and each field that may count rounds."""
    if part.parent is owner and str(part.field_type) == "usize":
        yield SELF.dot(part.name).typed("usize"), part.value
    if part.kind == "vec" and (place := part.reach(owner, SELF)):
        yield place, len(part.members)
    for child in part.children.values():
        yield from _lengths(owner, child)
