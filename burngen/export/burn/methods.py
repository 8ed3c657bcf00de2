"""From the nodes of one call to the statements of its method."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from burngen import nn
from burngen.backend.formulas import OPPOSITES, formula_of
from burngen.export.burn import guards, lists, loops, passing, source, statements
from burngen.export.burn.arithmetic import NUMBERS
from burngen.export.burn.body import Body
from burngen.export.burn.branches import Run
from burngen.export.burn.layers import LAYERS, Unfit
from burngen.export.burn.operations import RULES
from burngen.export.burn.parameters import Signature, arguments
from burngen.export.burn.parts import Part, is_builtin
from burngen.export.burn.scope import NeedsStruct, type_of
from burngen.export.burn.syntax import (
    NONE,
    SELF,
    TEST,
    Expr,
    bound,
    call,
    held_by,
    items,
    let,
    literal,
    string,
    unwrapped,
    variables,
)
from burngen.export.graph import NOTES, Call, Node, Value, values_in, walk
from burngen.export.nesting import fields_of
from burngen.tensor.dtypes import is_float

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


class Writer:
    """Writes the call `node` into `body`.

    `enter` writes the call of a struct's method, and gives False if there is none to call.
    """

    def __init__(
        self, body: Body, node: Call, signature: Signature, enter: Callable[[Writer, Call], bool]
    ) -> None:
        self.body, self.node, self.signature, self._enter = body, node, signature, enter
        self.codes = [] if is_builtin(type(node.module)) else source.codes_of(node)
        self._state: dict[Expr, bool] = {}
        self._pauses = node.pauses
        self._spread: dict[object, Iterator[str]] = {}
        """For each `a, b = (f(x) for x in xs)`, the names that are left."""

    def take(self) -> dict[str, Any]:
        """Make the parameters. Gives what this call has for them."""
        body, params, given = self.body, self.signature.params, arguments(self.node.received)
        for name, kind in params.items():
            tree, inner = given.get(name), held_by(kind)
            if kind.startswith("("):
                body.params.append(passing.receive(body, tree, name, body.opening))
                self._name_members(tree, name)
                continue
            body.params.append(place := body.variable(kind, name))
            if inner != kind:
                self._state[place] = is_given = not passing.is_absent(tree)
                if not is_given:
                    continue
                place = unwrapped(place).typed(inner, name)
            if passing.holds(tree):
                passing.hold(body, tree, place)
            elif formula := formula_of(tree):
                body.numbers.known[formula] = place
            else:
                self._state[place] = bool(tree)
        for value in values_in(given):
            if value in body.values and body.values[value].kind == "var":
                body.numbers.read_first(value)
        return {name: given[name] for name in params if passing.holds(given.get(name))}

    def _name_members(self, tree: Any, name: str) -> None:
        wanted = source.unpacked(self.codes[0], name) if self.codes else []
        for at, part in passing.entries(tree):
            written = wanted[at] if isinstance(at, int) and len(wanted) == len(tree) else ""
            self.body.name(passing.key(part), written or f"{name}_{at}")

    def write(self) -> None:
        """The nodes of the call, named as the source names them."""
        body, call = self.body, self.node
        is_chain = getattr(type(call.module), call.method, None) in _CHAINS
        chain = (source.Loop((), 0, {"layers": "layer"}),) * is_chain
        for _, group in itertools.groupby(call.body, _origin):
            nodes = list(group)
            places = nodes[0].places
            body.loops, wanted = chain + source.loops(places), source.targets(places)
            for node in nodes:
                body.enter(places)
                body.operation = node.op
                self._node(node, wanted)
                if (spread := source.spread_targets(places)) and node.op not in NOTES:
                    left = self._spread.setdefault(places, iter(spread))
                    body.name(passing.key(node.result), next(left, ""))
            made = [_result(node) for node in nodes if node.op not in NOTES and node.result]
            if is_chain:
                for value in values_in(made):
                    body.name(value, "target" if "target" in call.args else "x")
            elif len(wanted) == len(made) > 1 and all(isinstance(one, Value) for one in made):
                _name(body, made, wanted)
            else:
                # The rounds of a loop with one instruction are all in this group.
                is_repeated = body.loops and len({node.op for node in nodes}) == 1
                for result in made if is_repeated else made[-1:]:
                    _name(body, result, wanted)
        body.loops = ()

    def _node(self, node: Node, wanted: Sequence[str] = ()) -> None:
        if node.body == []:
            self._note(node, wanted)
            return
        if isinstance(node.result, Value) and 0 in node.result.shape:
            return  # Burn has no such tensor, and only `concat` may use it.
        outer, self._pauses = self._pauses, node.pauses
        is_written = self._enter(self, node) if isinstance(node, Call) else self._operation(node)
        if not is_written:
            for inner in node.body or ():
                self._node(inner)
        self._pauses = outer
        if node.pauses > outer:
            self._detach(node)

    def _note(self, node: Node, wanted: Sequence[str]) -> None:
        body = self.body
        match node.op:
            case "shape":
                body.numbers.note_shape(node)
            case "number" if node.args:
                body.numbers.note_field(node.result, node.args["name"])
            case "number":
                guards.check_arithmetic(body, node.result)
                body.numbers.note_number(node.result, wanted)
            case "position" if formula := formula_of(node.result):
                read = body.values[node.args["cache"]].method("position")
                body.numbers.known[formula] = body.kept(read, "usize", "position")
                body.name_variable(body.numbers.known[formula], "".join(wanted[:1]))
            case "require_range":
                guards.check_range(body, **node.args)
            case "test" if node.result:
                guards.check_test(body, node)
            case "test" if not body.loops:
                # Both answers to one question must look alike.
                held = node.args["relation"]
                asked = held if held in ("!=", ">", ">=") else OPPOSITES[held]
                if condition := body.numbers.comparison(node.args["a"], asked, node.args["b"]):
                    body.steps.append(let(TEST, items("(", [condition, asked == held])))

    def _operation(self, node: Node) -> bool:
        """Write an operation, if a rule fits. A public one has a body to fall back on."""
        body, rule = self.body, RULES.get(node.op)
        if rule is None and node.body is None:
            body.refuse(f"Burn 0.22 has no `{node.op}`. Write it with other operations.")
        if (expr := rule and rule(body, node, **node.args)) is None:
            return False
        self.check_inside(node)
        assign(body, node.result, expr, _NOUNS.get(node.op, ""))
        while body.wanted:
            body.name(*body.wanted.popitem())
        return True

    def check_inside(self, node: Node) -> None:
        """Make the checks of values in the body of `node`, for which Burn's own code stands."""
        body, given = self.body, set(values_in(node.args))
        sources = {
            one.result: one.args["x"]
            for one in walk(node.body or ())
            if one.op in ("identity", "reshape", "cast", "broadcast_to") and one.body is None
        }
        for check in (one for one in walk(node.body or ()) if one.op == "require_range"):
            x = check.args["x"]
            while x not in given and x in sources:
                x = sources[x]
            if x in given:
                guards.check_range(body, **check.args | {"x": x})

    def layer(self, node: Call, part: Part) -> None:
        """Write the call of one of Burn's layers."""
        body, entry, hint = self.body, LAYERS[type(node.module)], part.name_or("")
        try:
            expr = entry.called(body, node, body.part(part))
        except Unfit:
            raise NeedsStruct(part) from None
        self.check_inside(node)
        if entry.state is None:
            assign(body, node.result, expr, hint)
            return
        (output, last), (kind, opened) = node.result, entry.state
        state = body.variable(kind, "state")
        body.bind(items("(", [passing.pattern(body, output, hint, []), state]), expr)
        assign(body, last, opened(state), hint)

    def argument(self, tree: Any, name: str, kind: str) -> Expr:
        """What to pass for a parameter of the type `kind`."""
        if kind.startswith("Option<"):
            if passing.is_absent(tree):
                return NONE
            given = self.argument(tree, name, held_by(kind))
            is_passed_on = given.kind == "unwrap" and given.parts[0].type == kind
            return given.parts[0] if is_passed_on else call("Some", given).typed(kind, name)
        if kind in NUMBERS:
            return self.body.numbers.typed(tree, kind)
        return literal(tree).typed(kind) if kind == "bool" else passing.lent(self.body, tree)

    def _detach(self, node: Node) -> None:
        """What ran under `no_grad` passes no gradient to what did not."""
        body = self.body
        later = (one.args for one in walk(self.node.body) if one.pauses < node.pauses)
        needed = set(values_in([*later, self.node.result]))
        cut = [x for x in values_in(node.result) if x in needed and is_float(x.dtype)]
        for value in cut:
            detached = body.tensor(value).method("detach")
            body.values[value] = body.kept(detached, type_of(value), body.hint(value))
        stale = [key for key in body.values if type(key) is tuple and {*values_in(key)} & {*cut}]
        for key in stale:
            del body.values[key]

    def finish(self, result: Expr) -> tuple[list[Expr], list[Any], Run]:
        """The parameters, the extras that follow the arguments, and the code with its switches."""
        body = self.body
        first = {size for sizes in body.numbers.opening.values() for size in sizes}
        steps = statements.pruned([*body.opening, *body.steps, result], first)
        used = set(variables(*steps))
        extras = {key: one for key, one in body.extras.items() if one in used}
        for at, sizes in enumerate(body.numbers.opening.values()):
            for axis, size in enumerate(sizes):
                hint = body.hints[size.text]
                hint += "_len" * (hint in (body.hints[one.text] for one in body.params))
                body.hints[size.text] = self.signature.hints.setdefault((at, axis), hint)
        params = [*body.params, *extras.values()]
        listed = lists.gathered(body, steps)
        found = self._written(listed, params) if len(listed) > len(steps) else None
        if found is None or not lists.is_rolled(found[1].statements):
            found = self._written(steps, params)
        return found[0], list(extras), found[1]

    def _written(self, steps: list[Expr], params: list[Expr]) -> tuple[list[Expr], Run]:
        """The parameters and the statements, with the names and loops of the source."""
        body = self.body
        steps = statements.nested(lists.without_idle_loops(steps), body.named)
        for code in self.codes:
            steps = statements.with_aliases(body, steps, source.aliases(code))
        rename = statements.naming(params, steps, body.hints, body.named)
        params, steps = list(map(rename, params)), list(map(rename, steps))
        state = {rename(one): on for one, on in self._state.items()}
        state |= self._fields() | _tests(params, steps)
        steps = [one for one in steps if one.parts[:1] != (TEST,)]
        lengths = dict(_lengths(body.owner, body.owner))
        for place, count in body.lengths.items():
            if lengths.setdefault(rename(place), count) != count:
                lengths[rename(place)] = sys.maxsize  # Two lists of one name: spell the bounds.
        rolled = loops.rolled(steps, lengths, set(), {one.text for one in variables(*steps)})
        return params, Run(tuple(loops.from_end(rolled, lengths)), tuple(state.items()))

    def _fields(self) -> dict[Expr, bool]:
        """The state of the module's options, flags and strings that the source mentions."""
        held = fields_of(self.node.module) or {}
        owner, mentioned, state = self.body.owner, self.signature.mentioned, {}
        for key, part in owner.struct.switches.items():
            if key in mentioned and part.optional:
                state[SELF.dot(part.name)] = held[key] is not None
            elif key in mentioned:
                state[SELF.dot(part.name).typed("bool")] = bool(held[key])
        for key, part in owner.children.items():
            if key in mentioned and str(part.field_type) == "String":
                for other in owner.struct.column(part.name):
                    test = SELF.dot(part.name).op("==", string(other.value)).typed("bool")
                    state[test] = other.value == part.value
        return state


def _tests(params: Sequence[Expr], steps: Sequence[Expr]) -> dict[Expr, bool]:
    """The comparisons that the call made, if their variables mean the same wherever they stand."""
    made = [name for step in steps for name in bound(step)] + [one.text for one in params]
    tests = (step.parts[1].parts for step in steps if step.parts[:1] == (TEST,))
    return {
        condition: answer.text == "true"
        for condition, answer in tests
        if all(made.count(one.text) == 1 for one in variables(condition))
    }


def assign(body: Body, result: Any, expr: Expr, hint: str) -> None:
    """Give each tensor of `result`, which `expr` computes, a variable."""
    if isinstance(result := passing.essence(passing.without_caches(result)), Value):
        body.values[result] = body.kept(expr, type_of(result), expr.hint or hint)
        return
    later: list[Expr] = []
    if expr.type == "array":
        pattern = literal([passing.receive(body, one, "part", later) for one in result])
    else:
        pattern = passing.pattern(body, result, hint, later)
    body.bind(pattern, expr)
    body.steps += later


def _result(node: Node) -> Any:
    return passing.essence(passing.without_caches(node.result))


def _name(body: Body, result: Any, wanted: Sequence[str]) -> None:
    """Give the parts of `result` the names of the variables that took them, if that is clear."""
    parts, values = passing.members(result), list(values_in(result))
    if len(wanted) == 1 and passing.key(result) in body.values:
        parts = [result]
    if len(wanted) == len(values) or len(wanted) == len(parts):
        for part, name in zip(values if len(wanted) == len(values) else parts, wanted, strict=True):
            body.name(passing.key(part), name)
            for value in () if isinstance(part, Value) else values_in(part):
                body.name(value, name and f"{name}_{body.hint(value)}")
    elif len(wanted) == 1:
        for value in values:
            body.name(value, wanted[0] and f"{wanted[0]}_{body.hint(value)}")


def _origin(node: Node) -> object:
    """Equal for the nodes that one instruction made, as in `a, b = x`."""
    return node.places if node.places and not isinstance(node, Call) else node


def _lengths(owner: Part, part: Part) -> Iterator[tuple[Expr, int]]:
    """Each `Vec` below `owner` with its length, and each field that may count rounds."""
    if part.parent is owner and str(part.field_type) == "usize":
        yield SELF.dot(part.name).typed("usize"), part.value
    if part.kind == "vec" and (place := part.reach(owner, SELF)):
        yield place, len(part.members)
    for child in part.children.values():
        yield from _lengths(owner, child)
