"""What `src/lib.rs` imports so that it also builds without Rust's standard library."""

from __future__ import annotations

import re

from burngen.export.burn.syntax import SELF, Expr

_ALLOC = {
    "boxed::Box": r"\bBox[<:]",
    "collections::BTreeMap": r"\bBTreeMap[<:]",
    "format": r"\bformat!",
    "string::String": r"\bString\b",
    "string::ToString": r"\.to_string\(",
    "vec": r"\bvec!",
    "vec::Vec": r"\bVec[<:]",
}
"""The parts of std's prelude that are in `alloc`, and how code uses each."""
_PROSE = re.compile(r'"(?:[^"\\]|\\.)*"|//.*')
_FLOATS = ("f32", "f64")
_MATH = re.compile(
    r"a?(sin|cos|tan)h?|atan2|sqrt|cbrt|hypot|pow[fi]|exp2?|ln|log(2|10)?|floor|ceil|round|trunc"
)
"""The methods of a float that `core` lacks."""


def alloc_imports(source: str) -> list[str]:
    code = _PROSE.sub("", source)
    return [f"use alloc::{path};" for path, use in _ALLOC.items() if re.search(use, code)]


def needs_libm(code: Expr) -> bool:
    """Whether `code` calls a method such as `sqrt` on a number."""
    for one in code.walk():
        kind, _, name = one.text.rpartition("::")
        is_on_float = _is_float(one.parts[0]) if one.kind == "method" else kind in _FLOATS
        if is_on_float and _MATH.fullmatch(name):
            return True
    return False


def _is_float(expr: Expr) -> bool:
    if expr.type:
        return expr.type in _FLOATS
    match expr.kind:
        case "binary" if expr.text == "as":
            return expr.parts[1].text in _FLOATS
        case "binary" | "prefix":
            return all(map(_is_float, expr.parts))
        case "index":
            return _is_float(expr.parts[0])
        case "method":
            is_math = expr.text in ("abs", "max", "min", "recip") or _MATH.fullmatch(expr.text)
            return bool(is_math) and _is_float(expr.parts[0])
        case "field":  # A method of a tensor takes it by value, which no field of `self` allows.
            return expr.parts[0] == SELF or _is_float(expr.parts[0])
    return re.match(r"-?\d|f(32|64)::", expr.text) is not None
