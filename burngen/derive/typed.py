"""The bases through which type checkers see the records of the built-in layers.

At run time, each is `Module`. To a checker, `typed.Linear` is the class in `typed.pyi`, which
`make generate` writes: a `Module` with the `Record` of `nn.Linear`.
"""

from burngen.base import Module


def __getattr__(name: str) -> type[Module]:
    if name.startswith("_"):
        raise AttributeError(name)
    return Module
