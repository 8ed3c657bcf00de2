"""From variables that are set once to code as people write it: names and nesting."""

from __future__ import annotations

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from burngen.export.burn import names
from burngen.export.burn.body import Body
from burngen.export.burn.source import Alias
from burngen.export.burn.syntax import DISCARD, TEST, UNIT, Expr, block, free, let, var, variables

_MOST_NODES = 60  # Bounds the depth of an expression, as for the sum of a long list.


def pruned(steps: Sequence[Expr], whole: Collection[Expr]) -> list[Expr]:
    """`steps` without what the last one, the method's result, does not need.

    The variables in `whole` stay, so that the runs of a method all start alike.
    """
    kept, needed = [steps[-1]], {*variables(steps[-1]), *whole}
    for step in reversed(steps[:-1]):
        pattern, value = step.parts
        if pattern in (UNIT, TEST) or value.does_act or needed.intersection(variables(pattern)):
            kept.append(step.having([_discarding(pattern, needed), value]))
            needed.update(variables(value))
        elif step.loops == kept[-1].loops:
            kept[-1] = _noted(kept[-1], step)
    return kept[::-1]


def _discarding(pattern: Expr, needed: Collection[Expr]) -> Expr:
    return pattern.rewrite(lambda one: DISCARD if one.kind == "var" and one not in needed else None)


def _noted(statement: Expr, *earlier: Expr) -> Expr:
    """`statement`, with the comments of others that it replaces."""
    notes = (note for one in (*earlier, statement) for note in one.notes)
    return replace(statement, notes=tuple(dict.fromkeys(notes)))


def tidy(statements: Sequence[Expr], live: Collection[Expr] = ()) -> tuple[Expr, ...]:
    """A merged method without the sizes, and what else, that none of its branches reads."""
    kept: list[Expr] = []
    for statement in reversed(statements):
        later = free([statement], live) | {*live} if statement.kind == "for" else live
        statement = statement.in_blocks(functools.partial(tidy, live=later))
        if statement.kind == "let":
            pattern, value = statement.parts
            has_arms = any(arm.parts for arm in value.parts[1:])
            is_check = pattern == UNIT and (value.kind == "call" or has_arms)
            if not (is_check or value.does_act or set(variables(pattern)) & {*live}):
                continue
            statement = statement.having([_discarding(pattern, live), value])
        kept.append(statement)
        live = free([statement], live)
    return tuple(kept[::-1])


def computed(statement: Expr) -> Expr:
    """What a statement computes."""
    return statement.parts[1] if statement.kind in ("let", "assign") else statement


def nested(steps: Sequence[Expr], named: Collection[str]) -> list[Expr]:
    """`steps`, with each value that has one use and no name of the user's written at that use."""
    reads = [(one, step) for step in steps for one in variables(computed(step))]
    counts, reader = Counter(one for one, _ in reads), dict(reads)
    pending: dict[Expr, Expr] = {}
    kept = []
    for step, following in itertools.zip_longest(steps, steps[1:]):
        inlined = [pending[one] for one in variables(step) if one in pending]
        statement = step.rewrite(lambda one: pending[one].parts[1] if one in pending else None)
        statement = _noted(statement, *inlined).rewrite(_without_round_trip)
        target = statement.parts[0] if statement.kind == "let" else DISCARD
        is_temporary = target.is_tensor and target.text not in named and counts[target] == 1
        is_small = sum(1 for _ in statement.walk()) < _MOST_NODES
        if is_temporary and statement.does_act:  # It must not pass another use of its cache.
            is_temporary = reader[target] is following and not following.does_act
        if is_temporary and is_small and reader[target].loops == step.loops:
            pending[target] = statement
        else:
            kept.append(statement)
    return kept


def _without_round_trip(expr: Expr) -> Expr | None:
    """`x` for `x.squeeze_dim(0).unsqueeze()`, as after an embedding of positions."""
    if expr.kind == "method" and expr.text.partition(":")[0] == "unsqueeze" and expr.is_tensor:
        inner, rank = expr.parts[0], int(re.findall(r"\d+", expr.type)[0])
        if inner.text == f"squeeze_dim::<{rank - 1}>" and inner.parts[1].text == "0":
            return inner.parts[0].typed(expr.type, expr.hint).rewrite(_without_round_trip)
    return None


def with_aliases(body: Body, steps: Sequence[Expr], aliases: list[Alias]) -> list[Expr]:
    """Put back `residual = x` before an `x = ...` that leaves the old value still needed."""
    holders = {body.hints[one.text]: one for one in body.params}
    done: list[Expr] = []
    pending = list(steps)
    while len(pending) > 1:
        step = pending.pop(0)
        for target in variables(step.parts[0]) * (step.kind == "let"):
            name = body.hints[target.text]
            old, holders[name] = holders.get(name), target
            alias = next((one for one in aliases if one.original == name), None)
            if old and alias and old in variables(*pending):
                new, at = body.variable(old.type, alias.name), len(done)
                while at and _is_inside(done[at - 1], step, alias.depth, old):
                    at -= 1
                done.insert(at, let(new, old, step.loops[: alias.depth]))
                pending = [one.swap(old, new) for one in pending]
                aliases = [one for one in aliases if one is not alias or one.depth]
        done.append(step)
    return done + pending


def _is_inside(earlier: Expr, step: Expr, depth: int, value: Expr) -> bool:
    """Whether `earlier` shares the loop of `step` at `depth`, and comes after `value` is made."""
    is_shared = len(step.loops) > depth and earlier.loops[depth:][:1] == step.loops[depth:][:1]
    return is_shared and value not in variables(earlier.parts[0])


def naming(
    params: Sequence[Expr], steps: Sequence[Expr], hints: Mapping[str, str], named: Collection[str]
) -> Callable[[Expr], Expr]:
    """Puts each variable under its hint. A name is used again once its value is not needed."""
    last = {one.text: at for at, step in enumerate(steps) for one in variables(computed(step))}
    # The parameters and their sizes get the same names whatever this run reads.
    reads = (at for at, step in enumerate(steps) if computed(step).text == "dims")
    start = max((at + 1 for at in reads if computed(steps[at]).parts[0] in params), default=0)
    chosen: dict[str, str] = {}
    busy_until: dict[str, int] = {}
    patterns = [block(params), *(step.parts[0] for step in steps[:-1])]
    for at, pattern in enumerate(patterns, -1):
        for one in (one for one in variables(pattern) if one.text not in chosen):
            busy = {name for name, end in busy_until.items() if end > at}
            name = chosen[one.text] = names.variable(hints[one.text], one.type, busy)
            is_early = at < start and (at < 0 or one.type == "usize")
            busy_until[name] = max(last.get(one.text, at + 1), start if is_early else 0)

    def rename(part: Expr) -> Expr | None:
        if part.kind != "var" or part.text not in chosen:
            return None
        made_up = "" if part.text in named else hints[part.text]
        return var(chosen[part.text], part.type).typed(part.type, made_up)

    return lambda expr: expr.rewrite(rename)
