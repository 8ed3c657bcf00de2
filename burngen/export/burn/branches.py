"""One method for modules that ran different code: a `match` or an `if` on what sets them apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from burngen.export.burn import names
from burngen.export.burn.parts import Part
from burngen.export.burn.syntax import (
    ITEM,
    NONE,
    SELF,
    Expr,
    atom,
    block,
    bound,
    free,
    items,
    let,
    local_names,
    variables,
)


@dataclass(frozen=True)
class Run:
    """The code of one call, and the state of the module's switches."""

    statements: tuple[Expr, ...]
    on: frozenset[str]
    """The options that are `Some`, and the flags that are true."""


def merged(runs: Sequence[Run], fields: Sequence[Part]) -> tuple[Expr, ...] | None:
    """Code that does what each of `runs` did, by branching on some of `fields`."""
    if len({run.statements for run in runs}) == 1:
        return runs[0].statements
    # Two runs that no field tells apart would fail in every order of the fields.
    states = {(run.on & {one.name for one in fields}, run.statements) for run in runs}
    if len(states) > len({state for state, _ in states}):
        return None
    splitting = [one for one in fields if len({one.name in run.on for run in runs}) == 2]
    field = min(splitting, key=lambda one: _variety(runs, one))
    yes = merged([run for run in runs if field.name in run.on], fields)
    no = merged([run for run in runs if field.name not in run.on], fields)
    if yes is None or no is None or yes == no:
        return yes and no
    if block(yes).rewrite(lambda one: NONE if _maps(one, field.name) else None) == block(no):
        return yes
    return _joined(_Switch(field, yes + no), yes, no)


def _maps(expr: Expr, name: str) -> bool:
    """Whether `expr` passes an option on, as `self.bias.as_ref().map(...)` does."""
    return expr.text == "map" and expr.parts[:1] == (SELF.dot(name).method("as_ref"),)


def _variety(runs: Sequence[Run], field: Part) -> tuple[int, bool, bool]:
    """Least for the field that explains most. Among equals, options win, unwrapped ones first."""
    unwrapped = Expr("unwrap", "", (SELF.dot(field.name),))
    is_used = any(unwrapped in block(run.statements).walk() for run in runs)
    count = len({(field.name in run.on, run.statements) for run in runs})
    return count, not is_used, not field.optional


class _Switch:
    def __init__(self, field: Part, code: Sequence[Expr]) -> None:
        self.field, self.is_option = SELF.dot(field.name), field.optional
        self.name = names.unused(names.snake(field.name), local_names(*code))

    def choose(self, yes: Sequence[Expr], no: Sequence[Expr]) -> Expr:
        arm = block(yes).swap(Expr("unwrap", "", (self.field,)), atom(self.name).typed(ITEM))
        if arm != block(yes):
            choice = Expr("match", self.name, (self.field, arm, block(no)))
        else:
            test = self.field.method("is_some") if self.is_option else self.field
            choice = Expr("if", "", (test, arm, block(no)))
        return choice.typed(yes[-1].type, self.name)


def _joined(
    switch: _Switch, yes: tuple[Expr, ...], no: tuple[Expr, ...]
) -> tuple[Expr, ...] | None:
    before: list[Expr] = []
    after: list[Expr] = []
    while yes[0] == no[0]:
        before, yes, no = [*before, yes[0]], yes[1:], no[1:]
    while yes and no and yes[-1] == no[-1]:
        after, yes, no = [yes[-1], *after], yes[:-1], no[:-1]
    if len(yes) == len(no) == 1 and (single := _narrowed(switch, yes[0], no[0])):
        return (*before, single, *after)
    if not after:
        return (*before, switch.choose(yes, no))
    made = {name for statement in yes + no for name in bound(statement)}
    needed = [one for one in dict.fromkeys(variables(*after)) if one in free(after)]
    results = [one for one in needed if one.text in made]
    if not results or not all(one.is_tensor or one.type == "usize" for one in results):
        return (*before, switch.choose([*yes, *after], [*no, *after]))
    result = results[0] if len(results) == 1 else items("(", results)
    return (*before, let(result, switch.choose([*yes, result], [*no, result])), *after)


def _narrowed(switch: _Switch, yes: Expr, no: Expr) -> Expr | None:
    """`yes`, with a branch around the smallest value in which it differs from `no`."""
    if yes.head == no.head and yes.kind not in ("match", "if", "block"):
        differing = [at for at, part in enumerate(yes.parts) if part != no.parts[at]]
        is_pattern = yes.kind in ("let", "assign") and 0 in differing
        if len(differing) == 1 and not is_pattern:
            (at,) = differing
            if inner := _narrowed(switch, yes.parts[at], no.parts[at]):
                return yes.having([*yes.parts[:at], inner, *yes.parts[at + 1 :]])
    return switch.choose([yes], [no]) if yes.is_tensor and yes.type == no.type else None
