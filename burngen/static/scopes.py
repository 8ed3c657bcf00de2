"""Which statement binds which name in a file, and which bindings can reach a given place."""

from __future__ import annotations

import bisect
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import libcst as cst
from libcst import matchers
from libcst.helpers import get_full_name_for_node

from burngen.static.source import Source, SourceError
from burngen.static.values import MOST_ALTERNATIVES


class Arm(NamedTuple):
    """One block of a compound statement, which may or may not run."""

    statement: cst.CSTNode
    number: int


@dataclass(frozen=True)
class Point:
    """A point in the execution of a file."""

    scope: Scope
    order: int = 0
    arms: tuple[Arm, ...] = ()
    top: int = 0
    """The index of the top-level statement around it."""

    def error(self, node: cst.CSTNode, message: str) -> SourceError:
        source = self.scope.file.source
        return source.error(message, source.start(self.top, node)[0])


@dataclass(frozen=True)
class Imported:
    """`import module`, or `from module import name` with `level` leading dots."""

    module: str
    name: str | None = None
    level: int = 0


@dataclass(eq=False)
class Class:
    """A class statement. Its decorators are evaluated at `place`, and its bases at `header`."""

    node: cst.ClassDef
    place: Point
    header: Point
    body: Scope
    end: Point = field(init=False)

    @property
    def name(self) -> str:
        return name_of(self.node.name)

    @property
    def qualname(self) -> str:
        return self.body.prefix.removesuffix(".")

    @property
    def source(self) -> Source:
        return self.place.scope.file.source

    def error(self, message: str) -> SourceError:
        return self.place.error(self.node.name, message)


Meaning: TypeAlias = (
    Imported | Class | cst.BaseExpression | cst.FunctionDef | cst.TypeAlias | cst.Del | None
)
"""What a name is bound to. None is a value that only running the code would tell."""


@dataclass(frozen=True, eq=False)
class Binding:
    meaning: Meaning
    place: Point
    certain: bool = True
    """False if the statement may leave the name alone, even when it runs."""


@dataclass(eq=False)
class Scope:
    """The names of a module, a function, a class body or a list of type parameters."""

    kind: Literal["module", "function", "class", "parameters"]
    file: File
    parent: Scope | None = None
    prefix: str = ""
    bindings: dict[str, list[Binding]] = field(default_factory=dict)
    annotated: list[tuple[cst.Name, cst.BaseExpression, Point]] = field(default_factory=list)
    stars: list[tuple[Imported, Point]] = field(default_factory=list)
    rebound: set[str] = field(default_factory=set)
    """The names that an inner function may assign at any time."""

    @cached_property
    def annotated_names(self) -> frozenset[str]:
        return frozenset(target.value for target, _, _ in self.annotated)

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def reaching(self, name: str, at: Point, *, later: bool = False) -> tuple[list[Binding], bool]:
        """The bindings that `name` may have at a place, last first, and whether one surely holds.

        With `later`, the place is in a function, which can be called after any further statement.
        Among very many, the furthest are left out, and a binding to an unknown value ends the list.
        """
        bindings = self.bindings.get(name, [])
        loops = {arm for arm in at.arms if isinstance(arm.statement, cst.For | cst.While)}
        start = bisect.bisect_left(bindings, at.order, key=lambda one: one.place.order)
        found = [
            binding
            for binding in reversed(bindings[start : start + MOST_ALTERNATIVES + 1])
            if later or loops.intersection(binding.place.arms)
        ]
        for index in reversed(range(start)):
            binding, arms = bindings[index], bindings[index].place.arms
            if max(len(found), start - index) > MOST_ALTERNATIVES:
                return [*found, Binding(None, binding.place)], True
            if not any(map(_exclude_each_other, arms, at.arms)):
                found.append(binding)
                if binding.certain and arms == at.arms[: len(arms)]:
                    return found, True
        return [*found, Binding(None, at)] if len(found) > MOST_ALTERNATIVES else found, False


def _exclude_each_other(a: Arm, b: Arm) -> bool:
    return a.statement is b.statement and a != b and isinstance(a.statement, cst.If | cst.Match)


def name_of(node: cst.CSTNode) -> str:
    """A plain or dotted name, normalised as Python does."""
    return unicodedata.normalize("NFKC", get_full_name_for_node(node) or "")


class File:
    """The scopes and classes of one source file.

    Attributes:
        scope: What the module binds when it runs.
        typing_only: What it binds under `if TYPE_CHECKING`.
        assigned_inline: The targets of `:=`, in whichever scope.
        end: The place after its last statement.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.scope = Scope("module", self)
        self.typing_only = Scope("module", self)
        self.classes: list[Class] = []
        self.postpones_annotations = False
        self.assigned_inline = set(re.findall(r"\b(\w+)\s*:=", "".join(source.lines)))
        self._flags = {"TYPE_CHECKING"}
        self._order = itertools.count()
        for index, statement in enumerate(source.tree.body):
            self._statement(statement, Point(self.scope, top=index))
        self.end = self._now(Point(self.scope))

    def _now(self, at: Point) -> Point:
        return Point(at.scope, next(self._order), at.arms, at.top)

    def _bind(self, name: str, meaning: Meaning, at: Point) -> None:
        at.scope.bindings.setdefault(name, []).append(Binding(meaning, self._now(at)))

    def _block(self, statements: Iterable[cst.CSTNode], at: Point, arm: Arm | None = None) -> None:
        inside = replace(at, arms=(*at.arms, arm)) if arm else at
        for statement in statements:
            self._statement(statement, inside)

    def _statement(self, node: cst.CSTNode, at: Point) -> None:
        match node:
            case cst.SimpleStatementLine(body=statements):
                self._block(statements, at)
            case cst.ClassDef():
                self._class(node, at)
            case cst.FunctionDef():
                self._function(node, at)
            case cst.If():
                self._if(node, at)
            case cst.Try() | cst.TryStar():
                otherwise = node.orelse.body.body if node.orelse else ()
                self._block([*node.body.body, *otherwise], at, Arm(node, 0))
                handlers: Sequence[cst.ExceptHandler | cst.ExceptStarHandler] = node.handlers
                for number, handler in enumerate(handlers, 1):
                    self._block(handler.body.body, at, Arm(node, number))
                self._block(node.finalbody.body.body if node.finalbody else (), at)
            case cst.For() | cst.While():
                if isinstance(node, cst.For):
                    self._assign(node.target, None, at)
                self._block(node.body.body, at, Arm(node, 0))
                self._block(node.orelse.body.body if node.orelse else (), at, Arm(node, 1))
            case cst.With():
                for item in node.items:
                    if item.asname:
                        self._assign(item.asname.name, None, at)
                self._block(node.body.body, at)
            case cst.Match():
                for number, case in enumerate(node.cases):
                    for capture in matchers.findall(case.pattern, matchers.MatchAs()):
                        self._assign(cst.ensure_type(capture, cst.MatchAs).name, None, at)
                    self._block(case.body.body, at, Arm(node, number))
            case _:
                self._simple(node, at)

    def _simple(self, node: cst.CSTNode, at: Point) -> None:
        match node:
            case cst.Assign():
                for target in node.targets:
                    self._assign(target.target, node.value, at)
            case cst.AnnAssign(target=cst.Name() as name):
                at.scope.annotated.append((name, node.annotation.annotation, self._now(at)))
                if node.value is not None:
                    self._assign(name, node.value, at)
            case cst.AugAssign(target=cst.Name() as name, operator=cst.AddAssign()):
                self._assign(name, cst.BinaryOperation(name, cst.Add(), node.value), at)
            case cst.AugAssign():
                self._assign(node.target, None, at)
            case cst.Expr(value=cst.Call(func=cst.Attribute(value=cst.Name("__all__")))):
                self._bind("__all__", None, at)
            case cst.Del():
                self._assign(node.target, node, at)
            case cst.TypeAlias():
                self._assign(node.name, node, at)
            case cst.Import():
                for alias in node.names:
                    module = name_of(alias.name)
                    if not alias.asname:
                        module = module.partition(".")[0]
                    self._bind(alias.evaluated_alias or module, Imported(module), at)
            case cst.ImportFrom():
                self._import_from(node, at)
            case cst.Global():
                self.scope.rebound.update(name_of(item.name) for item in node.names)
            case cst.Nonlocal():
                for scope in at.scope.outward():
                    if scope.kind == "function":
                        scope.rebound.update(name_of(item.name) for item in node.names)

    def _assign(self, target: cst.CSTNode | None, meaning: Meaning, at: Point) -> None:
        if isinstance(target, cst.Name):
            self._bind(name_of(target), meaning, at)
        elif isinstance(target, cst.Tuple | cst.List):
            for element in target.elements:
                self._assign(element.value, meaning if isinstance(meaning, cst.Del) else None, at)

    def _import_from(self, node: cst.ImportFrom, at: Point) -> None:
        module, level = name_of(node.module) if node.module else "", len(node.relative)
        if isinstance(node.names, cst.ImportStar):
            at.scope.stars.append((Imported(module, None, level), self._now(at)))
            return
        for alias in node.names:
            name = name_of(alias.name)
            bound = name_of(alias.asname.name) if alias.asname else name
            self._bind(bound, Imported(module, name, level), at)
            if name == "TYPE_CHECKING":
                self._flags.add(bound)
            self.postpones_annotations |= (module, name) == ("__future__", "annotations")

    def _if(self, node: cst.If, at: Point) -> None:
        otherwise: Sequence[cst.CSTNode] = ()
        if node.orelse is not None:
            otherwise = [node.orelse] if isinstance(node.orelse, cst.If) else node.orelse.body.body
        truth = self._truth(node.test)
        if truth is None:
            self._block(node.body.body, at, Arm(node, 0))
            self._block(otherwise, at, Arm(node, 1))
            return
        self._block(node.body.body if truth else otherwise, at)
        if at.scope is self.scope:
            skipped = otherwise if truth else node.body.body
            lines = (line for line in skipped if isinstance(line, cst.SimpleStatementLine))
            self._block(lines, replace(at, scope=self.typing_only))

    def _truth(self, test: cst.BaseExpression) -> bool | None:
        """The value of a condition that is the same in every run."""
        match test:
            case cst.UnaryOperation(operator=cst.Not()):
                inner = self._truth(test.expression)
                return None if inner is None else not inner
            case cst.Name("True" | "False" as word):
                return word == "True"
            case cst.Name(word) | cst.Attribute(attr=cst.Name(word)) if word in self._flags:
                return False
        return None

    def _with_parameters(self, node: cst.ClassDef | cst.FunctionDef, at: Point) -> Point:
        if node.type_parameters is None:
            return at
        inside = replace(at, scope=Scope("parameters", self, at.scope))
        for parameter in node.type_parameters.params:
            self._assign(parameter.param.name, None, inside)
        return inside

    def _class(self, node: cst.ClassDef, at: Point) -> None:
        header = self._with_parameters(node, at)
        body = Scope("class", self, header.scope, f"{at.scope.prefix}{name_of(node.name)}.")
        cls = Class(node, self._now(at), self._now(header), body)
        self.classes.append(cls)
        self._block(node.body.body, replace(at, scope=body))
        cls.end = self._now(replace(at, scope=body))
        self._bind(cls.name, cls, at)

    def _function(self, node: cst.FunctionDef, at: Point) -> None:
        self._assign(node.name, node, at)
        outer = self._with_parameters(node, at).scope
        prefix = f"{at.scope.prefix}{name_of(node.name)}."
        inside = replace(at, scope=Scope("function", self, outer, prefix))
        given = node.params
        stars = (one for one in (given.star_arg, given.star_kwarg) if isinstance(one, cst.Param))
        for parameter in (*given.posonly_params, *given.params, *given.kwonly_params, *stars):
            self._assign(parameter.name, None, inside)
        self._block(node.body.body, inside)
