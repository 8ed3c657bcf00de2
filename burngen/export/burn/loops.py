"""Turns the rounds of a loop, which a capture lists one by one, back into a loop.

The source only suggests where. A loop is written if its rounds are the same code, and otherwise
they stay as they are.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from burngen.export.burn import names
from burngen.export.burn.source import Loop
from burngen.export.burn.syntax import (
    DISCARD,
    ITEM,
    SELF,
    Expr,
    atom,
    block,
    bound,
    free,
    items,
    let,
    literal,
    prefix,
    variables,
)

_BORROWED = ("unwrap", "atom", "method")
"""The kinds of sequence that a `for` takes with no `&`."""


def rolled(
    steps: Sequence[Expr], lengths: Mapping[Expr, int], live: set[Expr], taken: set[str]
) -> list[Expr]:
    """`lengths` has those of the lists in reach, and `live` the variables that are read later."""
    groups = [list(group) for _, group in itertools.groupby(steps, lambda step: step.loops[:1])]
    done: list[Expr] = []
    for group in reversed(groups):
        later = free(done, live)
        if not group[0].loops:
            done[:0] = group
            continue
        inner = [replace(step, loops=step.loops[1:]) for step in group]
        found = None
        for size, stop in _cuts(inner):
            rest = rolled(inner[stop:], lengths, later, taken)
            loop = _loop(inner[:stop], size, group[0].loops[0], lengths, free(rest, later), taken)
            if found := loop and loop + rest:
                break
        done[:0] = found or rolled(inner, lengths, later, taken)
    return done


def _cuts(steps: Sequence[Expr]) -> Iterator[tuple[int, int]]:
    """How many steps a round may have, and where the rounds end.

    A last round that is cut short, as by `if i < last`, may follow the loop.
    """
    outlines = [[(one.kind, len(one.parts)) for one in step.walk()] for step in steps]
    total = len(steps)
    whole = [size for size in range(1, total + 1) if total % size == 0]
    for size in whole + [size for size in range(2, total // 2 + 1) if total % size]:
        if all(outlines[at] == outlines[at - size] for at in range(size, total)):
            yield size, total - total % size


def _walked(rounds: Sequence[Expr], lengths: Mapping[Expr, int]) -> dict[Expr, range]:
    """The lists that the rounds go through, each with the indices that they take."""
    count, first, last = len(rounds), set(rounds[0].walk()), set(rounds[-1].walk())
    found = {}
    for one in rounds[0].walk():
        if one.kind == "index" and (sequence := one.parts[0]) in lengths:
            start = int(one.parts[1].text)
            moves = count == 1 or one not in last
            if sequence.at(start + count - 1) in last and (
                moves or sequence.at(start + 1) in first
            ):
                found[sequence] = range(start, start + count)
            elif moves and sequence.at(start - count + 1) in last:
                found.setdefault(sequence, range(start, start - count, -1))
    return found


def _counted(forms: Sequence[Expr], counter: Expr) -> list[Expr]:
    """`forms`, one for each round, with `counter` for a number that rises by one in each."""
    first = forms[0]
    if len({(one.kind, one.type, len(one.parts)) for one in forms}) > 1:
        return list(forms)
    if first.parts:
        columns = [_counted(one, counter) for one in zip(*(f.parts for f in forms), strict=True)]
        return [one.having(column[at] for column in columns) for at, one in enumerate(forms)]
    texts = [one.text.removesuffix(".0") for one in forms]
    if first.type not in ("usize", "i64", "f64") or not texts[0].isdecimal() or len(forms) < 2:
        return list(forms)
    start = int(texts[0])
    if texts != [str(start + at) for at in range(len(forms))]:
        return list(forms)
    number = counter.op("+", start) if start else counter
    return [number if first.type == "usize" else number.op("as", atom(first.type))] * len(forms)


def _loop(
    steps: Sequence[Expr],
    size: int,
    loop: Loop,
    lengths: Mapping[Expr, int],
    live: set[Expr],
    taken: set[str],
) -> list[Expr] | None:
    """A loop whose rounds are `size` steps each, if that is what `steps` do."""
    rounds = [block(steps[at : at + size]) for at in range(0, len(steps), size)]
    count, wanted, walked = len(rounds), loop.members, _walked(rounds, lengths)
    fields = (SELF.dot(name).typed("usize") for name in wanted)
    limit = next((one for one in fields if lengths.get(one) == count), literal(count))
    if count == 1 and (any(lengths[one] != 1 for one in walked) or not (walked or limit.parts)):
        return None
    order = {name: at for at, name in enumerate(wanted)}
    walked = dict(sorted(walked.items(), key=lambda pair: order.get(pair[0].text, 0)))
    usual = next(iter(wanted.values()), "") if len(walked) == 1 else ""
    members, taken = [], set(taken)
    for sequence, indices in walked.items():
        label = wanted.get(sequence.text) or usual or names.singular(sequence.text)
        taken.add(name := names.unused(names.snake(label), taken))
        members.append(member := atom(name).typed(ITEM))
        rounds = [
            one.swap(sequence.at(at), member) for at, one in zip(indices, rounds, strict=True)
        ]
        lengths = {
            **lengths,
            **{k.swap(sequence.at(indices[0]), member): n for k, n in lengths.items()},
        }
    counter = DISCARD
    if loop.counter:
        index = atom(names.unused(names.snake(loop.counter), taken)).typed(ITEM)
        if (counted := _counted(rounds, index)) != rounds:
            counter, rounds, taken = index, counted, {*taken, index.text}
    body = rounds[-1]
    opening = _opening(rounds[0], body)
    if opening is None or any(one != body for one in rounds[1:]):
        return None
    reads = free([body])
    made = {name for statement in body.parts for name in bound(statement)}
    carried = {one.text: one for one in reads if one.text in made}
    if any(one.text in made and one not in reads for one in live):
        return None
    if any(statement.parts[0] in live - reads for statement in opening):
        return None
    inner = rolled(body.parts, lengths, reads | live, taken)
    statements = [_assigning(one, carried) for one in inner]
    if None in statements:
        return None
    kept = (one for one in statements if one is not None and one.parts[0] != one.parts[1])
    sequences = [_span(sequence, at, lengths[sequence]) for sequence, at in walked.items()]
    return [*opening, Expr("for", "", (*_head(members, sequences, counter, limit), block(kept)))]


def _opening(first: Expr, body: Expr) -> list[Expr] | None:
    """The `let`s after which the first round is `body` too, as for `h = x` before a loop on `h`."""
    pairs = zip(variables(body), variables(first), strict=False)
    starts = {own: given for own, given in pairs if own != given and own.type == given.type}
    remaining, statements = dict(starts), []
    for statement in body.parts:
        pattern, value = statement.parts
        statements.append(statement.having([pattern, value.rewrite(remaining.get)]))
        remaining = {
            own: given for own, given in remaining.items() if own.text not in bound(statement)
        }
    names_read = {one.text for one in free([first])}
    if remaining or block(statements) != first or any(own.text in names_read for own in starts):
        return None
    return [let(*pair) for pair in starts.items()]


def _assigning(statement: Expr, carried: Mapping[str, Expr]) -> Expr | None:
    """`statement`, changing the variables that go from round to round. None if it cannot."""
    targets = bound(statement)
    if statement.kind != "let" or not targets.keys() & carried.keys():
        return statement
    if any(carried.get(name) != one for name, one in targets.items()):
        return None
    return replace(statement, kind="assign")


def _span(sequence: Expr, indices: range, length: int) -> Expr:
    """The members of `sequence` at `indices`, for a `for` to go through."""
    start, stop = min(indices), max(indices) + 1
    if len(indices) < length:
        first, last = (atom("" if at in (0, length) else str(at)) for at in (start, stop))
        sequence = sequence.at(first.op("..", last))
    return sequence if indices.step > 0 else sequence.method("iter").method("rev")


def _head(
    members: Sequence[Expr], sequences: Sequence[Expr], counter: Expr, limit: Expr
) -> tuple[Expr, Expr]:
    """The pattern and the iterator of a `for`."""
    if not members:
        return counter, literal(0).op("..", limit)
    borrowed = [one if one.kind in _BORROWED else prefix("&", one) for one in sequences]
    if len(members) == 1 and counter == DISCARD:
        return members[0], borrowed[0]
    pattern, first = members[0], sequences[0]
    iterator = first if first.kind == "method" else first.method("iter")
    for member, sequence in zip(members[1:], borrowed[1:], strict=True):
        pattern, iterator = items("(", [pattern, member]), iterator.method("zip", sequence)
    if counter == DISCARD:
        return pattern, iterator
    return items("(", [counter, pattern]), iterator.method("enumerate")
