"""From variables that are set once to code as people write it: names, nesting and clones."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from burngen.export.burn import names
from burngen.export.burn.body import Body
from burngen.export.burn.printer import LINE, Printer
from burngen.export.burn.source import Alias
from burngen.export.burn.syntax import (
    DISCARD,
    ITEM,
    SELF,
    Expr,
    atom,
    block,
    bound,
    free,
    let,
    var,
    variables,
)

_BORROWING = ("dims", "device")
_REARRANGING = re.compile("reshape|swap_dims|transpose|permute|flatten|squeeze|unsqueeze")
_MOST_NODES = 60  # Bounds the depth of an expression, as for the sum of a long list.
_LONGEST_HINT = 12  # A layer with a longer name does not lend it to its result.
_WORTH_A_LINE = 20  # No shorter expression is moved into a `let` to make room.


def pruned(steps: Sequence[Expr]) -> list[Expr]:
    """`steps` without what the last one, the method's result, does not need."""
    kept, needed = [steps[-1]], set(variables(steps[-1]))
    for step in reversed(steps[:-1]):
        pattern, value = step.parts
        if needed.intersection(variables(pattern)):
            pattern = pattern.rewrite(
                lambda p: DISCARD if p.kind == "var" and p not in needed else None
            )
            kept.append(step.having([pattern, value]))
            needed.update(variables(value))
    return kept[::-1]


def _read(statement: Expr) -> Expr:
    """What a statement computes."""
    return statement.parts[1] if statement.kind in ("let", "assign") else statement


def nested(steps: Sequence[Expr], named: Collection[str]) -> list[Expr]:
    """`steps`, with each value that has one use and no name of the user's written at that use."""
    reads = [(one, step) for step in steps for one in variables(_read(step))]
    counts, reader = Counter(one for one, _ in reads), dict(reads)
    pending: dict[Expr, Expr] = {}
    kept = []
    for step in steps:
        statement = step.rewrite(lambda p: pending.get(p) if p.kind == "var" else None)
        statement = statement.rewrite(_without_round_trip)
        target = statement.parts[0] if statement.kind == "let" else DISCARD
        is_temporary = target.is_tensor and target.text not in named and counts[target] == 1
        is_small = sum(1 for _ in statement.walk()) < _MOST_NODES
        if is_temporary and is_small and reader[target].loops == step.loops:
            pending[target] = statement.parts[1]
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


def with_names(
    params: Sequence[Expr], steps: Sequence[Expr], hints: Mapping[str, str], named: Collection[str]
) -> tuple[list[Expr], list[Expr]]:
    """Each variable under its hint. A name is used again once its value is no longer needed."""
    last = {one.text: at for at, step in enumerate(steps) for one in variables(_read(step))}
    chosen: dict[str, str] = {}
    busy_until: dict[str, int] = {}
    patterns = [block(params), *(step.parts[0] for step in steps[:-1])]
    for at, pattern in enumerate(patterns, -1):
        for one in (one for one in variables(pattern) if one.text not in chosen):
            busy = {name for name, end in busy_until.items() if end > at}
            name = chosen[one.text] = names.variable(hints[one.text], one.type, busy)
            busy_until[name] = last.get(one.text, at + 1)
        if at == -1:  # Each parameter keeps its name, so a later `let` may hide an unused one.
            busy_until = {chosen[one.text]: last.get(one.text, -1) for one in params}

    def rename(part: Expr) -> Expr | None:
        if part.kind != "var":
            return None
        made_up = "" if part.text in named else hints[part.text]
        return var(chosen[part.text], part.type).typed(part.type, made_up)

    return [one.rewrite(rename) for one in params], [one.rewrite(rename) for one in steps]


def finished(statements: Sequence[Expr], printer: Printer) -> list[Expr]:
    """A method's statements in their last form."""
    statements = _unwrapped_once(statements)
    references = {one.text for one in block(statements).walk() if one.type == ITEM}
    short = _Splitter(printer, set(), references).block(statements, set(), 8)
    return list(_cloned(block(short), set()).parts)


def _unwrapped_once(statements: Sequence[Expr]) -> list[Expr]:
    """A child that is unwrapped several times, whichever way the code goes, gets a variable."""

    def certain(expr: Expr) -> Iterator[Expr]:
        if expr.kind == "unwrap" and expr.parts[0].parts == (SELF,):
            yield expr
        elif expr.kind not in ("match", "if", "for"):
            for part in expr.parts:
                yield from certain(part)

    done = list(statements)
    for child, count in Counter(certain(block(statements))).items():
        if count > 1:
            taken = {one.text for one in block(done).walk() if one.kind in ("var", "atom")}
            name = atom(names.unused(names.snake(child.parts[0].text), taken)).typed(ITEM)
            at = next(at for at, one in enumerate(done) if child in certain(one))
            done[at:] = [let(name, child), *(one.swap(child, name) for one in done[at:])]
    return done


def _returned(statements: Sequence[Expr]) -> list[Expr]:
    """`let y = value; y` as `value`."""
    match statements:
        case [*before, Expr(kind="let", parts=(pattern, value)), result] if pattern == result:
            return _returned([*before, value])
    return list(statements)


class _Splitter:
    """Gives the inner parts of a long statement lines of their own."""

    def __init__(self, printer: Printer, assigned: set[str], references: set[str]) -> None:
        self.printer, self.assigned, self.references = printer, assigned, references

    def block(self, statements: Sequence[Expr], live: set[Expr], indent: int) -> list[Expr]:
        done: list[Expr] = []
        pending = _returned(statements)
        while pending:
            statement = pending.pop()
            if split := self.split(statement, live, indent):
                pending += split
                continue
            done.append(self.inside(statement, live, indent))
            live = free([statement], live)
        return done[::-1]

    def inside(self, statement: Expr, live: set[Expr], indent: int) -> Expr:
        later = live | free([statement]) if statement.kind == "for" else live
        # A `let` in a loop must not hide a variable that the loop changes.
        changed = bound(statement) if statement.kind in ("for", "assign") else ()
        inner = _Splitter(self.printer, {*self.assigned, *changed}, self.references)

        def split(part: Expr) -> Expr | None:
            return (
                block(inner.block(part.parts, later, indent + 4)) if part.kind == "block" else None
            )

        return statement.rewrite(split)

    def fits(self, expr: Expr, indent: int) -> bool:
        line = self.printer.line(expr)
        return line is not None and indent + len(line) <= LINE

    def split(self, statement: Expr, live: set[Expr], indent: int) -> list[Expr]:
        """Two statements for one, or none if it is fine as it is."""
        value = _read(statement)
        inner = list(_values_in(value))
        if value.kind in ("for", "match", "if") or (
            self.fits(_cloned(statement, live), indent) and all(one.kind != "if" for one in inner)
        ):
            return []
        counts = Counter(variables(value))
        needed = {one for one, count in counts.items() if count > 1 or one in live}
        needed -= {one for one in bound(statement).values() if counts[one] == 1}
        choices = [one for one in inner if one.kind in ("match", "if")] or [
            one
            for one in inner
            if self.is_long(one)
            and one.text != "unsqueeze"
            and (
                self.fits(_cloned(one, needed), indent + 12)
                or not any(map(self.is_long, _values_in(one)))
            )
        ]
        if not choices:
            return []
        part, hole = choices[0], var("%", choices[0].type)
        rest = statement.rewrite(lambda one: hole if one is part else None)
        busy = {one.text for one in free([rest], live)} | self.assigned
        # Prefer `key = f(key)`, then the statement's own variable, then a plain one that it uses.
        # A name that was itself made up here describes only the value that it was made for.
        own = bound(statement).values() if statement.kind == "let" else ()
        targets = [one for one in own if not one.hint or len(one.text) == 1]
        plain = (one for one in variables(part) if len(one.text) == 1)
        kin = [x.text for x in (*_reworked(part), *targets, *plain) if _kind(x) == _kind(part)]
        usable = (name for name in kin if name not in busy and part.kind not in ("match", "if"))
        if part.kind != "match":  # Only a match may hide the name that it binds itself.
            busy = busy | self.references
        hint = _hint(part)
        name = next(usable, None) or names.variable(hint, part.type, busy)
        made = var(name, part.type).typed(part.type, hint if name == hint else "")
        return [let(made, part), rest.swap(hole, made)]

    def is_long(self, expr: Expr) -> bool:
        return len(self.printer.flat(expr)) >= _WORTH_A_LINE


def _reworked(expr: Expr) -> list[Expr]:
    """The variable that `expr` only rearranges or passes to a function, if there is one."""
    while expr.parts and (
        _REARRANGING.match(expr.text)
        or (expr.kind == "call" and not any(one.is_tensor for one in expr.parts[1:]))
    ):
        expr = expr.parts[0]
    return [expr] if expr.kind == "var" else []


def _hint(expr: Expr) -> str:
    while not expr.hint and expr.kind == "method" and _REARRANGING.match(expr.text):
        expr = expr.parts[0]
    return expr.hint if len(expr.hint) <= _LONGEST_HINT or not expr.is_tensor else ""


def _kind(expr: Expr) -> str | None:
    """Float, Int or Bool, for a tensor."""
    return expr.type.partition(",")[2] if expr.is_tensor else None


def _values_in(expr: Expr) -> Iterator[Expr]:
    """The parts that could have a `let` of their own, outer ones first."""
    for part in expr.parts:
        if part.type and part.parts and part.type not in ("usize", "f64"):
            yield part
        if part.kind not in ("match", "if"):
            yield from _values_in(part)


def _cloned(expr: Expr, live: set[Expr]) -> Expr:
    """`expr`, with a clone for each tensor that it takes while `live` or a later part needs it."""
    if expr.kind == "var":
        return expr.method("clone") if expr.is_tensor and expr in live else expr
    if expr.kind == "method" and expr.text in _BORROWING and expr.parts[0].kind == "var":
        return expr
    parts = list(expr.parts)
    match expr.kind:
        case "let" | "assign":
            later = {one for one in live if one.text not in bound(expr)}
            parts[1] = _cloned(parts[1], later)
        case "for":  # The next round reads what this one does.
            parts[2] = _cloned(parts[2], live | free([parts[2]]))
        case "match" | "if":
            parts[1:] = [_cloned(arm, live) for arm in parts[1:]]
        case _:
            for at in reversed(range(len(parts))):
                parts[at], live = _cloned(parts[at], live), free([parts[at]], live)
    return expr.having(parts)
