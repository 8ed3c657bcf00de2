"""Python's arithmetic and comparisons on numbers, in Rust's types and as Clippy wants them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from burngen.backend.formulas import Formula, bare, formula_of, is_plain
from burngen.backend.sizes import at_least
from burngen.export.burn.sizes import divided_up, extreme
from burngen.export.burn.syntax import Expr, atom, call, prefix, string

NUMBERS = ("usize", "i64", "f64")
SOURCES = ("axis", "field", "argument", "position")
Spell = Callable[[Any, str], Expr]
"""Writes an operand in a given type."""


def cast(expr: Expr, kind: str) -> Expr:
    if (expr.kind, expr.text) == ("binary", "as"):
        inner, was = expr.parts[0], expr.parts[1].text
        if was == kind:
            return expr.typed(kind)
        expr = inner if (inner.type, was) == ("usize", "i64") else expr
    return expr if expr.type == kind else expr.op("as", atom(kind)).typed(kind)


def widest(kinds: Iterable[str]) -> str:
    return max(kinds, key=NUMBERS.index)


def type_for(number: Any, *, is_size: bool = False) -> str:
    """`usize` if no step of computing `number` goes below zero, and else `i64`, or `f64`.

    A field or an argument may take other values, so a difference with one is signed, unless the
    result `is_size`.
    """
    if isinstance(number, float):
        return "f64"
    formula = formula_of(number)
    keeps_sign = formula is not None and formula.op in ("axis", "+", "*", "//")
    if keeps_sign and formula and formula.op == "+":
        keeps_sign = not any(map(_is_minus, formula.operands))
    if not keeps_sign and not at_least(bare(number), 0):
        return "i64"
    if formula is None or formula.op in SOURCES or _rounding(formula):
        return "usize"
    if formula.op == "neg" or (formula.op == "-" and not is_size and settable(number)):
        return "i64"
    operands = [one for one in formula.operands if not (formula.op == "+" and _is_minus(one))]
    return max((type_for(one, is_size=is_size) for one in operands), key="usize".__ne__)


def settable(number: Any) -> list[Any]:
    """The fields and arguments from which `number` is computed."""
    found, pending, seen = [], [number], set()
    while pending:
        formula = formula_of(one := pending.pop())
        if formula is None or formula in seen or formula.op in ("axis", "position"):
            continue
        seen.add(formula)
        found += [one] * (formula.op in SOURCES)
        pending += () if formula.op in SOURCES else formula.operands
    return found


def _is_minus(number: Any) -> bool:
    return type(number) is int and number < 0


def _operand_of(number: Any, op: str) -> tuple[Any, ...]:
    formula = formula_of(number)
    return formula.operands if formula and formula.op == op else ()


def _rounding(formula: Formula) -> tuple[str, Any, Any] | None:
    """Python's ways to round up: `-a % b`, `-(-a // b)` and `(a + b - 1) // b`."""
    first, *rest = formula.operands
    found = None
    if formula.op == "%" and (negated := _operand_of(first, "neg")):
        found = "gap", negated[0], rest[0]
    elif formula.op == "neg" and (quotient := _operand_of(first, "//")):
        found = next((("up", a, quotient[1]) for a in _operand_of(quotient[0], "neg")), None)
    elif formula.op == "//":
        lowered = _operand_of(first, "-")
        raised = _operand_of(lowered[0] if lowered and is_plain(lowered[1], 1) else first, "+")
        for a, b in (raised, raised[::-1]) if raised else ():
            if bare(b) == bare(rest[0]) - (not lowered) and (lowered or type(b) is int):
                found = "up", a, rest[0]
    return found if found and all(type_for(one) == "usize" for one in found[1:]) else None


def operation(
    formula: Formula, kind: str, spell: Spell, type_of: Callable[[Any], str]
) -> Expr | None:
    """What `formula` computes, in the type `kind`. None if Rust has no plain way."""
    op, operands = formula.op, formula.operands
    rounding = _rounding(formula)
    if rounding and all(type_of(one) == "usize" for one in rounding[1:]):
        a, b = (spell(one, "usize") for one in rounding[1:])
        up = divided_up(a, b)
        return cast((up if rounding[0] == "up" else up.op("*", b).op("-", a)).typed("usize"), kind)
    if op == "+" and any(map(_is_minus, operands)):
        amount, first = sorted(operands, key=_is_minus, reverse=True)
        op, operands = "-", (first, -amount)
    if op == "sqrt" and type_of(operands[0]) == "i64":
        # `guards.check_arithmetic` cannot assert this, since `float(n)` is noted as a root too.
        natural = call("u64::try_from", spell(operands[0], "i64"))
        checked = natural.method("expect", string("root of a negative number")).typed("u64")
        return cast(checked, kind).method("sqrt").typed(kind)
    a, *rest = (spell(one, kind) for one in operands)
    if op == "neg" and (a.kind, a.text) == ("prefix", "-"):
        return a.parts[0]
    if op in ("neg", "sqrt"):
        return (prefix("-", a) if op == "neg" else a.method("sqrt")).typed(kind)
    (b,) = rest
    if b.text == {"+": "0", "-": "0", "*": "1", "//": "1"}.get(op):
        return a
    if a.text == {"+": "0", "-": "0", "*": "1"}.get(op):
        return b if op != "-" else None if kind == "usize" else prefix("-", b).typed(kind)
    if (op == "%" and b.text == "1") or (op in ("*", "//") and "0" in (a.text, b.text)):
        return None
    if a == b and op not in ("+", "*", "**"):
        return None
    if op in ("min", "max"):
        is_moot = kind == "usize" and "0" in (a.text, b.text)
        return None if is_moot else extreme(op, a, b).typed(kind)
    if op == "**":
        if kind == "f64":
            return _power(a, operands[1], b)
        if type_of(operands[1]) != "usize":
            return None  # Python's result may be a fraction.
        is_literal = type(operands[1]) is int
        return _on(a, kind, "pow", b if is_literal else cast(spell(operands[1], "usize"), "u32"))
    if op in ("//", "%") and kind != "usize":
        if kind == "f64" or type_of(operands[1]) != "usize":
            return None  # By a negative number, Python divides in neither of Rust's ways.
        return _on(a, kind, "div_euclid" if op == "//" else "rem_euclid", b)
    return a.op(op.replace("//", "/"), b).typed(kind)


def _on(a: Expr, kind: str, name: str, *args: Any) -> Expr:
    """A method of a number. A literal has no type of its own to find it by."""
    is_literal = a.kind == "atom" and not a.text.isidentifier()
    return (call(f"{kind}::{name}", a, *args) if is_literal else a.method(name, *args)).typed(kind)


def _power(a: Expr, exponent: Any, b: Expr) -> Expr:
    if formula_of(exponent) is None and exponent == 0.5:
        return _on(a, "f64", "sqrt")
    return _on(a, "f64", "powi", exponent) if type(exponent) is int else _on(a, "f64", "powf", b)


def comparison(a: Expr, relation: str, b: Expr) -> Expr | None:
    """`a relation b`. None if that holds whatever the values are."""
    if a.kind == "atom" and b.kind != "atom":
        a, b, relation = b, a, relation.translate(str.maketrans("<>", "><"))
    if a == b or a.kind == "atom":
        return None
    if a.type == "usize" and b.text == "0":
        if relation == ">=":
            return None
        if a.kind == "binary" and a.text == "%":
            is_multiple = _on(a.parts[0], "usize", "is_multiple_of", a.parts[1]).typed("bool")
            is_not = prefix("!", is_multiple).typed("bool")
            return is_multiple if relation in ("==", "<=") else is_not
        relation = "==" if relation == "<=" else relation
    # For integers, `a + 1 <= b` is `a < b`, and `a <= b - 1` too.
    steps = {"<=": ("+", "-"), ">=": ("-", "+")}.get(relation, ("", ""))
    if a.kind == "binary" and (a.text, a.parts[1].text) == (steps[0], "1"):
        a, relation = a.parts[0], relation[0]
    elif b.kind == "binary" and (b.text, b.parts[1].text) == (steps[1], "1"):
        b, relation = b.parts[0], relation[0]
    return a.op(relation, b).typed("bool")
