"""Rust's `must_use`: a warning when a returned module is thrown away."""

from __future__ import annotations

import opcode
import sys
import warnings

from burngen.errors import BurngenWarning

_CACHE, _POP_TOP = opcode.opmap["CACHE"], opcode.opmap["POP_TOP"]


def warn_if_unused(
    method: str, depth: int = 1, keep: str = "model = model.", noun: str = "module"
) -> None:
    """Warn if the call of `method`, which is `depth` frames up, is a bare statement."""
    caller = sys._getframe(depth + 1)
    code = caller.f_code.co_code
    position = caller.f_lasti + 2
    while position < len(code) and code[position] == _CACHE:
        position += 2
    # A caller that reached the method through C code is running some other call.
    if position < len(code) and code[position] == _POP_TOP and method in caller.f_code.co_names:
        warnings.warn(
            f"{method}() returns a new {noun} and leaves the old one as it was, so this statement "
            f"loses it. Keep the result: {keep}{method}(...).",
            BurngenWarning,
            stacklevel=depth + 2,
        )
