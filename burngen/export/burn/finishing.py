"""A method's last form: options opened, long lines split, and a clone wherever Rust needs one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from burngen.export.burn import names
from burngen.export.burn.printer import LINE, Printer
from burngen.export.burn.statements import computed
from burngen.export.burn.syntax import (
    ITEM,
    NONE,
    Expr,
    Note,
    atom,
    block,
    bound,
    call,
    free,
    held_by,
    let,
    prefix,
    some,
    uncloned,
    var,
    variables,
)

_BORROWING = re.compile("dims|device|len|push|pop|iter|clone|to_vec|is_some|is_none|position")
_REARRANGING = re.compile("reshape|swap_dims|transpose|permute|flatten|squeeze|unsqueeze")
_LONGEST_HINT = 12  # A layer with a longer name does not lend it to its result.
_WORTH_A_LINE = 20  # No shorter expression is moved into a `let` to make room.


def finished(statements: Sequence[Expr], printer: Printer) -> list[Expr]:
    """A method's statements in their last form."""
    statements = _opened(block(statements)).parts
    references = {one.text for one in block(statements).walk() if one.type == ITEM}
    short = _Splitter(printer, set(), references).block(statements, set(), 8)
    return list(_said_once(_cloned(block(short), set()).rewrite(_idiom), set()).parts)


def _opened(expr: Expr) -> Expr:
    """`expr`, in which each `match` on a parameter binds what that holds."""
    subject = expr.parts[0] if expr.parts else expr
    if expr.kind == "unwrap" and subject.kind == "var":
        return subject.method("unwrap").typed(expr.type, expr.hint)
    if expr.kind == "match" and subject.kind == "var":
        held = var(subject.text, held_by(subject.type))

        def inside(one: Expr) -> Expr | None:
            if one.kind == "unwrap" and one.parts[0] == subject:
                return held
            return some(held) if one == subject else None

        on, off = expr.parts[1].rewrite(inside), expr.parts[2].swap(subject, NONE)
        if held not in variables(on):
            expr, subject = replace(expr, kind="if"), subject.method("is_some")
        expr = expr.having([subject, on, off])
    return expr.having(map(_opened, expr.parts))


def _idiom(expr: Expr) -> Expr | None:
    """`map` or `unwrap_or` for a `match` that only does that."""
    if expr.kind != "match" or any(len(arm.parts) != 1 for arm in expr.parts[1:]):
        return None
    option, (on,), (off,) = expr.parts[0], *(arm.parts for arm in expr.parts[1:])
    is_field = option.kind == "field"
    is_same = (on.kind, on.text) == ("var", expr.text)
    is_copy = on == prefix("*", atom(expr.text).typed(ITEM)).typed(on.type)
    if option.text == "&":
        return None
    if (on.kind, on.text, off) == ("call", "Some", NONE):
        closure = prefix(f"|{expr.text}| ", on.parts[0].rewrite(_idiom))
        found = (option.method("as_ref") if is_field else option).method("map", closure)
    elif (is_same and off.kind in ("atom", "var")) or (is_field and is_copy and not off.parts):
        found = option.method("unwrap_or", off)
    else:
        return None
    return replace(found, notes=expr.notes, type=expr.type)


def _said_once(expr: Expr, said: set[Note]) -> Expr:
    """`expr` with each comment only where it comes first."""
    notes = tuple(one for one in dict.fromkeys(expr.notes) if one not in said)
    said.update(notes)
    return replace(expr, notes=notes, parts=tuple(_said_once(one, said) for one in expr.parts))


def _returned(statements: Sequence[Expr]) -> list[Expr]:
    """`let y = value; y` as `value`."""
    match statements:
        case [*before, Expr(kind="let", parts=(pattern, value)) as last, result]:
            if pattern.typed("") == result.typed(""):
                return _returned([*before, replace(value, notes=last.notes + result.notes)])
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
        return statement.in_blocks(lambda parts: inner.block(parts, later, indent + 4))

    def fits(self, expr: Expr, indent: int) -> bool:
        line = self.printer.line(expr)
        return line is not None and indent + len(line) <= LINE

    def split(self, statement: Expr, live: set[Expr], indent: int) -> list[Expr]:
        """Two statements for one, or none if it is fine as it is."""
        value = computed(statement)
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
        return [replace(let(made, part), notes=statement.notes), rest.swap(hole, made)]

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
        is_place = part.kind in ("field", "index", "unwrap") or part.type.startswith("&")
        is_plain = part.type in ("", "usize", "i64", "f64", "bool") or not part.parts or is_place
        if not is_plain or part.kind in ("match", "if"):
            yield part
        if part.kind not in ("match", "if"):
            yield from _values_in(part)


def _only_borrows(match: Expr) -> bool:
    """Whether a `match` on a parameter only looks at what that holds."""
    code = list(match.parts[1].walk())
    uses = sum(one.kind == "var" and one.text == match.text for one in code)
    looks = sum(
        _borrows(one) and one.parts[0].kind == "var" and one.parts[0].text == match.text
        for one in code
    )
    return uses == looks and not any(one.acts or one.text in ("&mut ", "clone") for one in code)


def _borrows(expr: Expr) -> bool:
    """Whether `expr` leaves its first part where it is."""
    is_place = expr.kind in ("field", "index") or (expr.kind, expr.text) == ("prefix", "&")
    return is_place or (expr.kind == "method" and bool(_BORROWING.fullmatch(expr.text)))


def _lent(argument: Expr) -> Expr | None:
    """What an argument borrows. An array owns its members, but Clippy wants a lone one borrowed."""
    if (argument.kind, argument.text) == ("call", "Some"):
        return _lent(argument.parts[0])
    if (argument.kind, argument.text) != ("prefix", "&"):
        return None
    if (lent := argument.parts[0]).kind != "list":
        return lent
    place = uncloned(lent.parts[0]) if len(lent.parts) == 1 else lent
    return place if place.kind in ("var", "field", "index") else None


def _cloned(expr: Expr, live: set[Expr]) -> Expr:
    """`expr`, with a clone for each tensor that it takes while `live` or a later part needs it."""
    if expr.kind == "var":
        if expr.type.startswith("Option<&mut") and expr in live:
            return expr.method("as_deref_mut")
        is_owned = "Tensor<" in expr.type and not re.match("(Option<)?&", expr.type)
        return expr.method("clone") if is_owned and expr in live else expr
    parts = list(expr.parts)
    if expr.text == "&" and parts[0].kind == "list" and (place := _lent(expr)):
        return call("core::slice::from_ref", prefix("&", place))
    if _borrows(expr) and parts[0].kind == "var":
        return expr.having([parts[0], *(_cloned(one, live) for one in parts[1:])])
    match expr.kind:
        case "let" | "assign":
            later = {one for one in live if one.text not in bound(expr)}
            parts[1] = _cloned(parts[1], later)
        case "for":  # The next round reads what this one does.
            parts[2] = _cloned(parts[2], live | free([parts[2]]))
            parts[1] = _cloned(parts[1], live | free([parts[2]]))
        case "match" | "if":
            is_lent = parts[0] in live and expr.kind == "match" and _only_borrows(expr)
            parts[0] = prefix("&", parts[0]) if is_lent else _cloned(parts[0], live)
            parts[1:] = [_cloned(arm, live) for arm in parts[1:]]
        case _:
            # What an argument borrows must outlive the call, so no other may take it.
            live = live | {*variables(*filter(None, map(_lent, parts)))}
            for at in reversed(range(len(parts))):
                parts[at], live = _cloned(parts[at], live), free([parts[at]], live)
    return expr.having(parts)
