"""The warnings that the user's own names, numbers and types would cause, which a crate allows."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from burngen.export.burn.configs import Definition
from burngen.export.burn.parameters import Method
from burngen.export.burn.parts import Struct
from burngen.export.burn.structure import Structure
from burngen.export.burn.syntax import UNIT, Expr, local_names

# Clippy's limits.
_MOST_PARAMS, _MOST_COMPLEX = 7, 250
_FAMOUS = (
    *(math.pi * share for share in (1, 2, 1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 8)),
    *(1 / math.pi, 2 / math.pi, 2 / math.sqrt(math.pi), math.sqrt(2), math.sqrt(0.5), math.e),
    *(math.log(2), math.log(10), math.log2(10), math.log10(2), 1 / math.log(2), 1 / math.log(10)),
)


def unavoidable(structure: Structure, methods: Sequence[Method], code: Expr) -> list[str]:
    named: list[Struct | Definition] = [*structure.structs, *structure.configs.definitions.values()]
    fields = [name for one in named for name in one.fields]
    types = [str(kind) for one in structure.structs for kind in one.fields.values()]
    types += [one.signature.result for one in methods]
    types += [param.type for one in methods for param in one.params]
    nodes = list(code.walk())
    arms = [arm for one in nodes if one.kind == "match" for arm in one.parts[1:]]
    lints = {
        "non_camel_case_types": any(re.search("^[a-z]|[^_]_[^_]", one.name) for one in named),
        "non_snake_case": any(name != name.lower() or "__" in name.strip("_") for name in fields),
        "clippy::approx_constant": any(_is_famous(one.text.lstrip("-")) for one in nodes),
        "clippy::type_complexity": any(_complexity(one) > _MOST_COMPLEX for one in types),
        "clippy::collapsible_match": any(map(_is_lone_if, arms)),
        "clippy::disallowed_names": local_names(code) & {"foo", "baz", "quux"},
        "clippy::too_many_arguments": any(len(one.params) >= _MOST_PARAMS for one in methods),
    }
    return [name for name, is_needed in lints.items() if is_needed]


def _is_famous(text: str) -> bool:
    """Whether Clippy takes a literal for an inexact pi, e or their kin."""
    if not re.fullmatch(r"\d\.\d{2,}", text):
        return False
    digits = min(len(text) - 2, 15)
    return any(
        abs(float(text) - number) < 10**-digits for number in _FAMOUS if digits > (number < 1) + 1
    )


def _complexity(kind: str) -> int:
    """Clippy's score: each type counts for more, the deeper it is nested."""
    score, depth = 0, 1
    for word in re.findall(r"[\w:]+|[&<>()\[\]]", kind):
        if word in ("(", "[") or (word[0].isalpha() and word != "mut"):
            score += 10 * depth
        score, depth = score + (word == "&"), depth + (word in "<([") - (word in ">)]")
    return score


def _is_lone_if(arm: Expr) -> bool:
    """Whether an arm is an `if` with no `else`, which Clippy would merge into the `match`."""
    match arm.parts:
        case [Expr(kind="let", parts=(pattern, Expr(kind="if")))]:
            return bool(pattern == UNIT)
    return False
