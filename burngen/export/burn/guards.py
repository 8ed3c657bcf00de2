"""The assertions by which a method rejects what Python does, and inputs unlike the export's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from burngen.backend.formulas import Formula, bare, formula_of, is_plain
from burngen.backend.sizes import Dim, Size, at_least
from burngen.export.burn import passing, source
from burngen.export.burn.arithmetic import settable
from burngen.export.burn.body import Body
from burngen.export.burn.branches import Run, is_option
from burngen.export.burn.input_sizes import fixed
from burngen.export.burn.syntax import (
    UNIT,
    Expr,
    call,
    items,
    joined,
    let,
    literal,
    prefix,
    string,
    uncloned,
)
from burngen.export.examples import LENGTH
from burngen.export.graph import Check, Node, Value, is_label
from burngen.export.source import complaint
from burngen.tensor.dtypes import is_float


def assertion(condition: Expr, message: str) -> Expr:
    return call("assert!", condition, _words(message))


def equality(found: Expr, wanted: Any, message: str) -> Expr:
    return call("assert_eq!", found, wanted, _words(message))


def _words(message: str) -> Expr:
    return string(message.replace("{", "{{").replace("}", "}}"))


def check_inputs(body: Body, given: Mapping[str, Any]) -> None:
    """Demand each fixed size, and that axes with one label are equal."""
    labels: dict[Dim, Expr] = {}
    found = [one for name, tree in given.items() for one in _tensors(body, name, tree, ())]
    for _, value, _ in found:
        for axis, size in enumerate(value.shape):
            if is_label(size) and size not in labels and size not in body.numbers.positions:
                labels[size] = body.numbers.dims(value)[axis]
    for name, value, loops in found:
        body.loops = loops
        sizes = [
            fixed((name.partition(".")[0], axis, size))
            if isinstance(size, int)
            else labels.get(size) or body.size(size)
            for axis, size in enumerate(value.shape)
        ]
        if sizes and sizes != body.numbers.opening.get(value):
            dims = uncloned(body.tensor(value)).method("dims")
            body.bind(UNIT, equality(dims, sizes, f"shape of {name}"))
    body.loops = ()
    for value, sizes in body.numbers.opening.items():  # From here on, one label has one variable.
        sizes[:] = [labels.get(*pair) for pair in zip(value.shape, sizes, strict=True)]


def _tensors(
    body: Body, name: str, tree: Any, loops: tuple[source.Loop, ...]
) -> Iterator[tuple[str, Value, tuple[source.Loop, ...]]]:
    """Each tensor with the loops over its lists. The lengths of those are demanded on the way."""
    if isinstance(tree := passing.essence(tree), Value):
        yield name, tree, loops
    elif passing.is_vector(tree):
        length = body.values[passing.key(tree)].method("len")
        body.bind(UNIT, equality(length, fixed((name, LENGTH, len(tree))), f"length of {name}"))
        loops = (*loops, source.Loop((id(tree),), 0, {"": "item"}))
        for part in tree:
            yield from _tensors(body, name, part, loops)
    else:
        for at, part in enumerate(passing.members(tree)):
            yield from _tensors(body, f"{name}.{at}", part, loops)


def check_sizes(body: Body, checks: Sequence[Check]) -> None:
    """Those that the user's code does not state itself, unless another implies them."""
    labels = [one.forbidden[0][1] for one in checks if _is_filled(one)]
    if labels:
        filled = (body.size(label).op(">", 0) for label in labels)
        message = f"{' or '.join(map(str, labels))} is 0"
        body.bind(UNIT, assertion(joined("&&", filled), message))
    for check in checks:
        if _is_filled(check) or check.is_asserted or any(_implies(one, check) for one in checks):
            continue
        conditions = list(filter(None, (_escape(body, *one) for one in check.forbidden)))
        if len(conditions) == len(check.forbidden):
            body.bind(UNIT, assertion(joined("||", conditions), check.message.partition(". ")[0]))


def _is_filled(check: Check) -> bool:
    match check.forbidden:
        case [("==", size, True)]:
            return is_label(size) and not check.is_asserted
    return False


def _implies(other: Check, check: Check) -> bool:
    match other.forbidden, check.forbidden:
        case [(">=", a, answer)], [(">=", b, same)] if answer == same and a != b:
            return at_least(a, b) if answer else at_least(b, a)
    return False


def _escape(body: Body, relation: str, size: Size, answer: bool) -> Expr | None:
    """The condition under which `size relation 0` does not have this answer."""
    added = (Size(((count, some),)) if some else count for count, some in size.terms if count > 0)
    right = (left := sum(added)) - size
    if relation == "==":
        return body.numbers.comparison(left, "!=" if answer else "==", right)
    if answer and isinstance(right, int):
        return body.numbers.comparison(left, "<=", right - 1)
    return body.numbers.comparison(left, "<" if answer else ">=", right)


def check_test(body: Body, node: Node) -> None:
    """The user's own `assert`."""
    if condition := body.numbers.comparison(**node.args):
        body.bind(UNIT, assertion(condition, complaint(node.places[-1]).removeprefix("assert ")))


def check_arithmetic(body: Body, number: Any) -> None:
    """Python has no real result for these, where Rust's floats give an infinity or a nan."""

    def demand(operand: Any, relation: str, message: str) -> None:
        if settable(operand) and (condition := body.numbers.comparison(operand, relation, 0)):
            body.bind(UNIT, assertion(condition, message))

    match formula_of(number):
        case Formula("/", (_, divisor)):
            demand(divisor, "!=", "division by zero")
        case Formula("**", (base, exponent)):
            if bare(exponent) < 0:
                demand(base, "!=", "division by zero")
            if bare(exponent) % 1:
                demand(base, ">=", "root of a negative number")


def check_range(body: Body, x: Value, low: Dim, high: Dim, message: str) -> None:
    if x not in body.natural and bare(low) == -bare(high) and message.startswith("index"):
        return  # `from_start` checks these.
    if at_least(bare(low), 0):
        body.natural.add(x)
    tensor = body.tensor(x).method("int") if x.dtype.kind == "b" else uncloned(body.tensor(x))
    if is_plain(low, 0) and not is_float(x.dtype) and at_least(2**31 - 1, bare(high)):
        name = string(body.hint(x) or message.partition(":")[0])
        count = body.size(high)
        count = body.kept(count, "usize", "count") if count.kind == "index" else count
        body.bind(UNIT, call("check_indices", name, prefix("&", tensor), count))
        return
    bounds = body.numbers.typed(low, "i64").op("..", body.numbers.typed(high, "i64"))
    body.bind(UNIT, call("check_range", prefix("&", tensor), bounds, string(message)))


def combinations(runs: Sequence[Run]) -> Expr | None:
    """If the parameters were not seen in every combination, an assertion of those that were."""
    states = [dict(run.state) for run in runs]
    switches = [one for one in states[0] if one.kind in ("var", "field")]
    for switch in list(switches):
        others = [one for one in switches if one != switch]
        seen = {(state.get(switch), *map(state.get, others)) for state in states}
        if len({row[0] for row in seen}) == 1 or all((not on, *rest) in seen for on, *rest in seen):
            switches = others
    if not any(one.kind == "var" for one in switches):
        return None
    given = items("(", [one.method("is_some") if is_option(one) else one for one in switches])
    rows = sorted({tuple(bool(state.get(one)) for one in switches) for state in states})
    known = literal([items("(", row) for row in rows]).method("contains", prefix("&", given))
    listed = ", ".join(one.text for one in switches)
    return let(UNIT, assertion(known, f"the export has not seen this combination of {listed}"))
