"""The names that a port's own lines use, and other names for the user's that would hide them."""

from __future__ import annotations

import re
from collections.abc import Collection

from burngen.scaffold.renames import is_field_name

MODULES = ("copy", "functools", "inspect", "itertools", "math", "operator")
"""Those of Python's own that a port may import."""

EINOPS = ("pack", "rearrange", "reduce", "repeat", "unpack")

# In isort's order, and by its sections.
_IMPORTS = [
    [
        *((f"import {name}", name) for name in MODULES),
        ("from collections import", "defaultdict"),
        ("from collections.abc import", "Callable"),
        ("from dataclasses import", "dataclass"),
        ("from pathlib import", "Path"),
        *(("from typing import", name) for name in ("Any", "NamedTuple")),
    ],
    [
        ("import burngen as bg", "bg"),
        ("import numpy as np", "np"),
        *(("from burngen import", name) for name in ("Param", "Tensor", "nn", "xp")),
        ("from burngen.nn import functional as F", "F"),
        *(("from einops.array_api import", name) for name in EINOPS),
    ],
]
_IMPORTED = {name for section in _IMPORTS for _, name in section}
RESERVED = {*_IMPORTED, "load", "annotations"}
# The spellings use these builtins, and linters refuse the three letters.
_NO_LOCALS = {*_IMPORTED, "bool", "float", "int", "len", "slice", "tuple", "l", "I", "O"}


def imports(used: Collection[str]) -> str:
    sections = []
    for section in _IMPORTS:
        lines: dict[str, list[str]] = {}
        for start, name in section:
            if name in used:
                lines.setdefault(start, []).extend([name] * start.endswith("import"))
        sections.append("\n".join(f"{x} {', '.join(names)}".strip() for x, names in lines.items()))
    return "\n\n".join(sections)


def local_name(name: str) -> str:
    return f"{name}_" if name.rstrip("_") in _NO_LOCALS else name


def field_name(name: str) -> str:
    """The user's own name for a field or a method, unless no module can have it."""
    if is_field_name(name) and name not in RESERVED - {*EINOPS, *MODULES, "load"}:
        return name
    name = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    return f"{name}_" if name[:1].isalpha() else f"item_{name}"
