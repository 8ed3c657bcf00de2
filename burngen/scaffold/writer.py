"""The lines of each class, for a scaffold and a port alike. `templates/scaffold/` lays them out."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from burngen.scaffold.classes import Class, annotation
from burngen.scaffold.constructors import Constructor
from burngen.scaffold.expressions import ABSENT, WIDTH, Brackets, around, lines, notes_in, spelled
from burngen.scaffold.layers import UNKNOWN
from burngen.scaffold.parts import Block
from burngen.scaffold.renames import Keys

_TENSOR = re.compile(r"\bTensor\b")


@dataclass(frozen=True)
class ClassView:
    """A class as the template sees it: indented lines."""

    name: str
    doc: list[str]
    fields: list[str]
    signature: list[str]
    body: list[str]
    methods: list[list[str]] = field(default_factory=list)


def views_of(classes: list[Class], doc: Callable[[Class], list[str]]) -> list[ClassView]:
    """`classes` has each class after those that it uses."""
    constructors: dict[Block, Constructor] = {}
    views = []
    for cls in classes:
        constructor = Constructor(cls, constructors)
        constructors |= dict.fromkeys(cls.blocks, constructor)
        views.append(_view(cls, constructor, doc(cls)))
    return views


def attribute(path: Keys) -> str:
    return "self" + "".join(f"[{key}]" if key.isdigit() else f".{key}" for key in path)


def _view(cls: Class, constructor: Constructor, doc: list[str]) -> ClassView:
    fields = []
    for name, kind in cls.fields.items():
        after = " | None" * (name in constructor.optional)
        after += " = bg.field(persistent=True)" * bool(_TENSOR.search(str(annotation(kind))))
        fields += lines(around(f"{name}: ", annotation(kind), after), 4)

    parameters = ["self"]
    for one in constructor.parameters:
        if one.default is not ABSENT and "*" not in parameters:
            parameters.append("*")
        default = "" if one.default is ABSENT else f" = {one.default}"
        parameters.append(f"{one.name}: {one.annotation}{default}")

    body, previous = [], ""
    for name, value in constructor.assignments.items():
        note = _joined(notes_in(value))
        margin = 8
        if flag := constructor.flags.get(name):
            body += [f"        self.{name} = None", f"        if {flag.name}:"]
            margin = 12
        statement = lines(around(f"self.{name} = ", spelled(value)), margin)
        body += _commented(statement, note, "Likewise." if note == previous else note)
        previous = note
    return ClassView(
        name=cls.name,
        doc=doc,
        fields=fields,
        signature=lines(Brackets("def __init__(", parameters, ") -> None:"), 4),
        body=body,
    )


def _joined(notes: Iterable[str]) -> str:
    """The guesses, then one sentence for all the settings that are unknown."""
    guesses, settings = [], []
    for note in dict.fromkeys(notes):
        if note.startswith(UNKNOWN):
            settings += note.removeprefix(UNKNOWN).removesuffix(".").split(", ")
        else:
            guesses.append(note)
    unknown = [f"{UNKNOWN}{', '.join(dict.fromkeys(settings))}."] if settings else []
    return " ".join(guesses + unknown)


def _commented(statement: list[str], note: str, brief: str) -> list[str]:
    """`statement` with `brief` beside it if that fits, and else with `note` above it."""
    if note and len(statement) == 1 and len(line := f"{statement[0]}  # {brief}") <= WIDTH:
        return [line]
    return comment(note, statement[0].index("self")) + statement


def comment(note: str, indent: int) -> list[str]:
    margin = " " * indent + "# "
    return textwrap.wrap(note, WIDTH, initial_indent=margin, subsequent_indent=margin)
