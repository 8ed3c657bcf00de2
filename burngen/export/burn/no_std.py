"""What `src/lib.rs` imports so that it also builds without Rust's standard library."""

from __future__ import annotations

import re

from burngen.export.burn.syntax import Expr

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
_MATH = ("sqrt", "powf", "powi")
"""The methods of a float that a crate may call, and that `core` lacks."""


def alloc_imports(source: str) -> list[str]:
    code = _PROSE.sub("", source)
    return [f"use alloc::{path};" for path, use in _ALLOC.items() if re.search(use, code)]


def needs_libm(code: Expr) -> bool:
    """Whether `code` calls a method such as `sqrt` on a number."""
    calls = (one for one in code.walk() if one.type == "f64" or one.text.startswith("f64::"))
    return any(one.text.removeprefix("f64::") in _MATH for one in calls)
