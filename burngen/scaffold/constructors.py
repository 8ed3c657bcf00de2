"""One constructor for all the blocks of a class: what differs between them becomes an argument."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from burngen.scaffold.classes import GAP, Class, annotation
from burngen.scaffold.expressions import (
    ABSENT,
    LIST,
    TUPLE,
    Argument,
    Expression,
    InitCall,
    Variable,
    list_of,
    literal_type,
    union,
)
from burngen.scaffold.parts import Block, Numbered
from burngen.scaffold.renames import unused

_Each: TypeAlias = Mapping[Block, Expression]
"""One expression for each block that has the field."""


@dataclass(frozen=True)
class Parameter:
    """An argument of a constructor, and what each block passes. With a default, it is a keyword."""

    name: str
    annotation: str
    values: _Each
    default: object = ABSENT

    def gives(self, each: _Each) -> bool:
        # By their text, since True equals 1.
        return all(repr(self.values.get(block)) == repr(value) for block, value in each.items())


class Constructor:
    """The `__init__` of `cls`, given the constructors of the blocks inside it.

    Attributes:
        assignments: The expression for each field.
        optional: The fields that some blocks lack.
        flags: For such a field that the class makes itself, the argument that asks for it.
    """

    def __init__(self, cls: Class, others: Mapping[Block, Constructor]) -> None:
        self._cls, self._others = cls, others
        self.parameters: list[Parameter] = []
        self.flags: dict[str, Variable] = {}
        values = {
            name: {b: self._made(b.fields[name]) for b in cls.blocks if name in b.fields}
            for name in cls.fields
        }
        self.optional = {name for name, each in values.items() if len(each) < len(cls.blocks)}
        # The layer with the most sizes names the arguments best. Optional fields come last, to
        # use the arguments of the others where those fit.
        order = sorted(values, key=lambda name: (name in self.optional, -_sizes(values[name])))
        found = {name: self._field(name, values[name]) for name in order}
        self.assignments = {name: found[name] for name in values}
        self.parameters.sort(key=lambda parameter: parameter.default is not ABSENT)

    def call(self, block: Block) -> InitCall:
        arguments = []
        for one in self.parameters:
            value = self._made(one.values[block])
            arguments.append(Argument(one.name, value, one.default is not ABSENT, one.default))
        return InitCall(self._cls.name, tuple(arguments))

    def _made(self, part: Expression) -> Expression:
        """With a call for each block. One whose class is still to come stays, for the caller."""
        if isinstance(part, Block):
            return self._others[part].call(part) if part in self._others else part
        if isinstance(part, InitCall):
            arguments = [replace(one, value=self._made(one.value)) for one in part.arguments]
            return replace(part, arguments=tuple(arguments))
        if not isinstance(part, Numbered):
            return part
        items = [self._made(item or GAP) for item in part.items]
        if part.is_tuple:
            return InitCall(TUPLE, tuple(Argument("", item) for item in items))
        return list_of(items)

    def _field(self, name: str, each: _Each) -> Expression:
        before = list(self.parameters)
        common = self._common(each, name, name)
        if common is not ABSENT and name not in self.optional:
            return common
        if common is not ABSENT and self.parameters == before:
            flags = {block: block in each for block in self._cls.blocks}
            self.flags[name] = self._variable(flags, name, name)
            return common
        # The blocks differ in more than sizes, so the caller makes the field.
        self.parameters = before
        kind = str(annotation(self._cls.fields[name]))
        if name in self.optional:
            values = {block: each.get(block) for block in self._cls.blocks}
            return self._add(Parameter(name, f"{kind} | None", values, None), name)
        return self._add(Parameter(name, kind, each), name)

    def _common(self, each: _Each, field: str, hint: str) -> Expression:
        """What the expressions share, with variables where they differ. ABSENT if too little."""
        values: Sequence[Expression] = list(each.values())
        first = values[0]
        if len(set(map(_form, values))) > 1 or any(isinstance(one, Block) for one in values):
            return ABSENT
        if isinstance(first, InitCall):
            arguments = []
            for at, argument in enumerate(first.arguments):
                given = {block: one.arguments[at].value for block, one in each.items()}
                if (value := self._common(given, field, argument.name or hint)) is ABSENT:
                    return ABSENT
                arguments.append(replace(argument, value=value))
            notes = dict.fromkeys(note for one in values for note in one.notes)
            return InitCall(first.callee, tuple(arguments), tuple(notes))
        # An optional field may be met once, and still follow an argument of its own name.
        follows = any(one.name == hint and one.gives(each) for one in self.parameters)
        differs = len(set(map(repr, values))) > 1
        return self._variable(each, field, hint) if follows or differs else first

    def _variable(self, each: _Each, field: str, hint: str) -> Variable:
        if fitting := [one.name for one in self.parameters if one.gives(each)]:
            return Variable(hint if hint in fitting else fitting[0])
        kinds = sorted(set(map(literal_type, each.values())))
        default: object = ABSENT
        if kinds == ["bool"]:
            default = hint == "bias"
        elif "None" in kinds:
            default = None
        return self._add(Parameter(hint, union(kinds), each, default), field)

    def _add(self, parameter: Parameter, field: str) -> Variable:
        taken = {"self", "range", "_", "bg", "nn", *(one.name for one in self.parameters)}
        name = parameter.name
        if name in taken and name != field:
            name = f"{field}_{name}"
        self.parameters.append(replace(parameter, name=unused(name, taken)))
        return Variable(self.parameters[-1].name)


def _sizes(each: _Each) -> int:
    first = next(iter(each.values()))
    if not isinstance(first, InitCall) or first.callee in (TUPLE, LIST):
        return 0
    return sum(not one.keyword for one in first.arguments)


def _form(expression: Expression) -> object:
    """What a call is apart from its values. Anything else has no form."""
    if not isinstance(expression, InitCall):
        return None
    return expression.callee, *(argument.name for argument in expression.arguments)
