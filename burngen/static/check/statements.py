"""A file's statements with their places, which the reader of classes has no use for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import libcst as cst

from burngen.static.scopes import Binding, File, Meaning, Point, Scope, name_of
from burngen.static.source import Source

_EXPECTING = {"raises", "warns", "assertRaises", "assertRaisesRegex", "assertWarns"}
_WITHOUT_SELF = {"staticmethod", "classmethod", "__new__", "__init_subclass__", "__class_getitem__"}


@dataclass(frozen=True)
class Finding:
    place: Point
    node: cst.CSTNode
    message: str


Origin: TypeAlias = cst.Annotation | cst.For | Scope
"""The annotation of a name, the loop of a loop variable, or the class body of a `self`."""


class Statements(File):
    """Scopes and classes, and also what the statements in them assign and throw away.

    Attributes:
        origins: What is known of the names that get no plain value: parameters, loop variables
            and annotated names.
        stores: Each attribute that is assigned, with its value if it has one to itself.
        stored: Those attributes alone.
        class_of: The class of each class body.
        discarded: Each call that is a statement of its own.
        calls_on: The calls of one argument that are assigned or discarded, by that argument's name.
        expected: The statements and classes that a test expects to fail.
    """

    def __init__(self, source: Source) -> None:
        self.origins: dict[Binding, Origin] = {}
        self.stores: list[tuple[cst.Attribute, Meaning, Point]] = []
        self.discarded: list[tuple[cst.Call, Point]] = []
        self.calls_on: dict[str, list[cst.Call]] = {}
        self.expected: set[cst.CSTNode] = set()
        self._named: dict[cst.CSTNode, Origin] = {}
        super().__init__(source)
        self.class_of = {cls.body: cls for cls in self.classes}
        self.stored = {target for target, _, _ in self.stores}

    def _statement(self, node: cst.CSTNode, at: Point) -> None:
        match node:
            case cst.With(items=items) if any(_last(one.item) in _EXPECTING for one in items):
                self.expected.update(walk(node.body))
            case cst.FunctionDef(params=given):
                positional = (*given.posonly_params, *given.params)
                for one in (*positional, *given.kwonly_params):
                    if one.annotation:
                        self._named[one.name] = one.annotation
                if at.scope.kind == "class" and (name := self_in(node)):
                    self._named[name] = at.scope
            case cst.For(target=cst.Name() as name):
                self._named[name] = node
            case cst.AnnAssign(target=cst.Name() as name):
                self._named[name] = node.annotation
            case cst.AnnAssign(target=cst.Attribute() as target) if node.value:
                self._assign(target, node.value, at)
            case cst.Expr(value=cst.Call() as call):
                self.discarded.append((call, self._now(at)))
        match getattr(node, "value", None):
            case cst.Call(args=[cst.Arg(cst.Name() as name)]) as call:
                self.calls_on.setdefault(name_of(name), []).append(call)
        super()._statement(node, at)

    def _assign(self, target: cst.CSTNode | None, meaning: Meaning, at: Point) -> None:
        super()._assign(target, meaning, at)
        if isinstance(target, cst.Attribute) and not isinstance(meaning, cst.Del):
            self.stores.append((target, meaning, self._now(at)))
        elif target in self._named:
            self.origins[at.scope.bindings[name_of(target)][-1]] = self._named[target]


def self_in(method: cst.FunctionDef) -> cst.Name | None:
    """The parameter through which a method gets its instance."""
    positional = (*method.params.posonly_params, *method.params.params)
    is_plain = _WITHOUT_SELF.isdisjoint({method.name.value, *decorators_of(method)})
    return positional[0].name if positional and is_plain else None


def decorators_of(function: cst.FunctionDef) -> set[str]:
    return {_last(one.decorator) for one in function.decorators}


def walk(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack += node.children


def _last(node: cst.CSTNode) -> str:
    return name_of(node).rpartition(".")[2]
