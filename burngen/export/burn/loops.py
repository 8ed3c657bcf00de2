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
    local_names,
    prefix,
    var,
    variables,
)

_MUTABLE = "mutable"
"""The hint of a loop's variable through which caches change."""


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


def from_end(statements: Sequence[Expr], lengths: Mapping[Expr, int]) -> list[Expr]:
    """If a loop leaves out the last of some layers, count from the end, to suit any depth."""
    code = block(statements)
    for layers, length in lengths.items():
        last = layers.method("len").op("-", 1)
        span = layers.at(atom("").op("..", atom(str(length - 1))))
        if SELF in layers.walk() and span in code.walk():
            code = code.swap(span, layers.at(atom("").op("..", last)))
            code = code.swap(layers.at(length - 1), layers.at(last))
    return list(code.parts)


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
            if not one.parts[1].text.isdecimal():
                continue
            start = int(one.parts[1].text)
            moves = count == 1 or one not in last
            may_rise = moves or sequence.at(start + 1) in first
            if may_rise and sequence.at(start + count - 1) in last:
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
        own = (sequence.parts[0] if sequence.kind == "unwrap" else sequence).text
        label = wanted.get(own) or usual or names.singular(own)
        name = names.unused(names.snake(label), local_names(*rounds))
        uses = [x for one in rounds for x in one.walk() if x.kind == "var" and x.text == own]
        pairs = [(one, sequence.at(at)) for one, at in zip(rounds, indices, strict=True)]
        mine = sum(x == place for one, place in pairs for x in one.walk())
        if label == "item" and len(uses) == mine:  # As in `for cache in cache`.
            name = own
        taken.add(name)
        members.append(member := atom(name).typed(ITEM, _MUTABLE * _is_mutable(sequence)))
        rounds = [_with_member(one, place, member) for one, place in pairs]
        below = {k.swap(sequence.at(indices[0]), member): n for k, n in lengths.items()}
        lengths = {**lengths, **below}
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
    statements = [_assigning(one, carried, taken | local_names(body)) for one in inner]
    if not all(statements):
        return None
    kept = (one for one in itertools.chain(*statements) if one.parts[0] != one.parts[1])
    acts = body.does_act
    sequences = [_span(one, at, lengths[one], acts=acts) for one, at in walked.items()]
    parts = (*_head(members, sequences, counter, limit, acts=acts), block(kept))
    above = tuple(note for note in steps[0].notes if (note.line,) < loop.start)
    return [*opening, Expr("for", "", parts, notes=above)]


def _with_member(code: Expr, place: Expr, member: Expr) -> Expr:
    """`code` with the variable of a loop, which is a reference already, in place of `place`."""
    forms = place, prefix("&", place), prefix("&mut ", place)
    return code.rewrite(lambda one: member if one in forms else None)


def _is_mutable(sequence: Expr) -> bool:
    return any("&mut" in one.type or one.hint == _MUTABLE for one in sequence.walk())


def _iterator(sequence: Expr, acts: bool) -> Expr:
    if sequence.kind == "method":
        return sequence
    return sequence.method("iter_mut" if acts and _is_mutable(sequence) else "iter")


def _iterable(sequence: Expr, acts: bool) -> Expr:
    """What a `for` or a `zip` takes, to go through `sequence` without consuming it."""
    if _is_mutable(sequence):
        return _iterator(sequence, acts)
    is_reference = sequence.kind in ("unwrap", "atom", "method") or sequence.type.startswith("&")
    return sequence if is_reference else prefix("&", sequence)


def _opening(first: Expr, body: Expr) -> list[Expr] | None:
    """The `let`s after which the first round is `body` too, as for `h = x` before a loop on `h`."""
    pairs = zip(variables(body), variables(first), strict=False)
    starts = {own: given for own, given in pairs if own != given and own.type == given.type}
    remaining, statements = dict(starts), []
    for statement in body.parts:
        pattern, value = statement.parts
        statements.append(statement.having([pattern, value.rewrite(remaining.get)]))
        remaining = {own: x for own, x in remaining.items() if own.text not in bound(statement)}
    names_read = {one.text for one in free([first])}
    if remaining or block(statements) != first or any(own.text in names_read for own in starts):
        return None
    return [let(*pair) for pair in starts.items()]


def _assigning(statement: Expr, carried: Mapping[str, Expr], taken: set[str]) -> list[Expr]:
    """`statement`, changing the variables that go from round to round. Empty if it cannot."""
    targets = bound(statement)
    changed = [one for name, one in targets.items() if name in carried]
    if statement.kind != "let" or not changed:
        return [statement]
    if any(carried[one.text] != one for one in changed):
        return []
    if len(changed) == len(targets):
        return [replace(statement, kind="assign")]
    # Rust has no pattern that assigns to one variable and declares another.
    fresh = {one: var(names.unused(f"next_{one.text}", taken), one.type) for one in changed}
    first = statement.having([statement.parts[0].rewrite(fresh.get), statement.parts[1]])
    return [first, *(Expr("assign", "", pair) for pair in fresh.items())]


def _span(sequence: Expr, indices: range, length: int, *, acts: bool) -> Expr:
    """The members of `sequence` at `indices`, for a `for` to go through."""
    start, stop = min(indices), max(indices) + 1
    if len(indices) < length:
        first, last = (atom("" if at in (0, length) else str(at)) for at in (start, stop))
        sequence = sequence.at(first.op("..", last))
    return sequence if indices.step > 0 else _iterator(sequence, acts).method("rev")


def _head(
    members: Sequence[Expr], sequences: Sequence[Expr], counter: Expr, limit: Expr, *, acts: bool
) -> tuple[Expr, Expr]:
    """The pattern and the iterator of a `for`."""
    if not members:
        return counter, literal(0).op("..", limit)
    borrowed = [_iterable(one, acts) for one in sequences]
    if len(members) == 1 and counter == DISCARD:
        return members[0], borrowed[0]
    pattern, iterator = members[0], _iterator(sequences[0], acts)
    for member, sequence in zip(members[1:], borrowed[1:], strict=True):
        pattern, iterator = items("(", [pattern, member]), iterator.method("zip", sequence)
    if counter == DISCARD:
        return pattern, iterator
    return items("(", [counter, pattern]), iterator.method("enumerate")
