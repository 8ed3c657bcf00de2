"""Puts back the lists that a loop fills, which a capture sees only as separate values.

While each round's value has a variable of its own, the rounds differ and cannot be a loop.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from burngen.export.burn import names
from burngen.export.burn.body import Body
from burngen.export.burn.source import Loop
from burngen.export.burn.syntax import Expr, block, call, items, let, variables


def gathered(body: Body, steps: Sequence[Expr]) -> list[Expr]:
    """`steps`, with a `Vec` for what a loop leaves to a `cat`, a `stack` or a later loop."""
    done = list(steps)
    while changed := _joined(body, done) or _popped(body, done):
        done = changed
    return done


def is_rolled(statements: Sequence[Expr]) -> bool:
    """Whether every list is filled and emptied in loops, and so has been of some use."""
    for scope in (one.parts for one in block(statements).walk() if one.kind == "block"):
        made = {one.parts[0] for one in scope if one.kind == "let"}
        uses = (part for one in scope if one.kind != "for" for part in one.walk())
        if any(part.text in ("push", "pop") and part.parts[0] in made for part in uses):
            return False
    return True


def without_idle_loops(steps: Sequence[Expr]) -> list[Expr]:
    """A comprehension that fills no `Vec` counts as no loop, so that its steps may be nested."""
    filling = {loop for step in steps if step.text == "push" for loop in step.loops}
    kept = ([x for x in step.loops if x in filling or not x.is_comprehension] for step in steps)
    return [replace(step, loops=tuple(loops)) for step, loops in zip(steps, kept, strict=True)]


def _makers(steps: Sequence[Expr]) -> dict[Expr, int]:
    """The position of the step that sets each variable."""
    lets = ((at, step) for at, step in enumerate(steps) if step.kind == "let")
    return {one: at for at, step in lets for one in variables(step.parts[0])}


def _made_at(member: Expr, makers: dict[Expr, int]) -> int:
    """The step after which a variable, or a tuple of them, is there. -1 for anything else."""
    made = [makers.get(one, -1) for one in (member.parts if member.text == "(" else [member])]
    return max(made) if min(made) >= 0 else -1


def _depth(maker: Expr, reader: Expr) -> int:
    """How many loops two steps share."""
    pairs = zip(maker.loops, reader.loops, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _is_series(made: Sequence[int], steps: Sequence[Expr], reader: Expr) -> bool:
    """Whether one line made these steps, in this order, in a loop that ends before `reader`."""
    first = steps[made[0]]
    return (
        (len(made) > 1 or any(loop.lists for loop in first.loops))
        and list(made) == sorted(set(made))
        and len({(steps[at].loops, steps[at].origin) for at in made}) == 1
        and _depth(first, reader) < len(first.loops)
    )


def _joined(body: Body, steps: list[Expr]) -> list[Expr] | None:
    """The first `vec![a, b, c]` that ends with a loop's values, as a list that the loop fills."""
    makers = _makers(steps)
    for at, step in enumerate(steps):
        for whole in (one for one in step.walk() if one.text == "vec!["):
            for count in (0, 1):  # As in `states = [x]`, one value may come before the loop's.
                before, members = whole.parts[:count], whole.parts[count:]
                made = [_made_at(one, makers) for one in members]
                if min(made, default=-1) < 0 or not _is_series(made, steps, step):
                    continue
                start = _start(steps, made[0], _depth(steps[made[0]], step))
                if all(makers.get(one, -1) < start for one in variables(*before)):
                    vector = _vector(body, steps[made[0]], members[0])
                    changed = [*steps[:at], step.swap(whole, vector), *steps[at + 1 :]]
                    return _filling(changed, vector, before, members, step)
    return None


def _popped(body: Body, steps: list[Expr]) -> list[Expr] | None:
    """The values that one loop makes and a later one reads backwards, as a U-Net does."""
    makers = _makers(steps)
    series: dict[object, dict[Expr, int]] = {}
    for at, step in enumerate(steps):
        for one in variables(step):
            maker = steps[makers.get(one, at)]
            if one.is_tensor and _depth(maker, step) < min(len(maker.loops), len(step.loops)):
                series.setdefault((maker.loops, maker.origin), {}).setdefault(one, at)
    for readers in series.values():
        members, first = list(readers)[::-1], steps[min(readers.values())]
        is_apart = len(set(readers.values())) == len(readers) > 1
        if not (is_apart and _is_series([makers[one] for one in members], steps, first)):
            continue
        vector, changed = _vector(body, steps[makers[members[0]]], members[0]), list(steps)
        for member in members:  # From the last reader back, so that the positions stay.
            at = readers[member]
            taken = body.variable(member.type, names.singular(body.hints[vector.text]))
            body.named.add(taken.text)  # Or it might be moved past another `pop`.
            pop = let(taken, vector.method("pop").method("unwrap"), steps[at].loops)
            changed[at:] = [pop, *(step.swap(member, taken) for step in changed[at:])]
        return _filling(changed, vector, (), members, first)
    return None


def _vector(body: Body, maker: Expr, member: Expr) -> Expr:
    """A variable for the list, under the name that the source gives it."""
    lists = _appending(maker)[-1].lists
    name = lists.get(body.hints.get(member.text, "")) or next(iter(lists.values()), "parts")
    return body.variable(f"Vec<{member.type}>", name)


def _appending(maker: Expr) -> tuple[Loop, ...]:
    """The loops of a step, without inner ones that append nothing themselves."""
    depths = (at + 1 for at, loop in enumerate(maker.loops) if loop.lists or loop.is_comprehension)
    return maker.loops[: max(depths, default=len(maker.loops))]


def _start(steps: Sequence[Expr], at: int, depth: int) -> int:
    """Where the loop begins that is around the step `at`, at this depth."""
    loops = steps[at].loops[: depth + 1]
    while at and steps[at - 1].loops[: depth + 1] == loops:
        at -= 1
    return at


def _filling(
    steps: list[Expr], vector: Expr, before: Sequence[Expr], members: Sequence[Expr], reader: Expr
) -> list[Expr]:
    """`steps`, with `vector` made ahead of the loop, and each member pushed once it is made."""
    makers, done = _makers(steps), list(steps)
    for member in reversed(members):
        at = _made_at(member, makers)
        push = vector.method("push", member)
        done.insert(at + 1, Expr("assign", "push", (vector, push), loops=_appending(steps[at])))
    first = _made_at(members[0], makers)
    depth = _depth(steps[first], reader)
    made = items("vec![", before) if before else call("Vec::new")
    done.insert(_start(steps, first, depth), let(vector, made, steps[first].loops[:depth]))
    return done
