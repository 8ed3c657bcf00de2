"""From the calls in some graphs to the methods of the structs."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from burngen import nn
from burngen.backend.formulas import bare
from burngen.backend.sizes import Dim
from burngen.core import tree
from burngen.export.burn import branches, guards, names, passing, source, statements
from burngen.export.burn.arithmetic import NUMBERS
from burngen.export.burn.body import Body
from burngen.export.burn.members import Members
from burngen.export.burn.methods import Writer, assign
from burngen.export.burn.parameters import Key, Method, Signature, arguments, signatures
from burngen.export.burn.parts import Member, Part, Struct
from burngen.export.burn.results import Results
from burngen.export.burn.structure import Structure
from burngen.export.burn.syntax import SELF, Expr, block, free, held_by, unwrapped
from burngen.export.graph import Cache, Call, CodePlace, Graph, Value, is_label, refusal, values_in
from burngen.export.leaks import exposed, unbounded


class Contradiction(Exception):
    """The variant with this number needs more than another branch in a method of `cls`."""

    def __init__(self, variant: int, cls: type | None, varying: set[object]) -> None:
        """`varying` has the sites of numbers that could be fields, which may be the cause."""
        self.variant, self.cls, self.varying = variant, cls, varying


@dataclass
class Plan:
    """What earlier translations of the model have found."""

    dropped: set[Key] = field(default_factory=set)
    """The numbers and bools that are no parameters."""
    lifted: set[object] = field(default_factory=set)
    """The sites of the numbers that are fields."""
    apart: set[type | None] = field(default_factory=set)
    """The classes whose modules share a method only if they ran the same code."""


class Translation:
    """The methods of every struct that the graphs run.

    A variant has a graph for each exported method. The first is the model's own. The others are
    those of the model with other options and flags, and add the branches that it did not take.
    """

    def __init__(
        self, structure: Structure, variants: Sequence[Sequence[Graph]], plan: Plan
    ) -> None:
        self.structure, self.plan = structure, plan
        taken = {*names.PRELUDE, *structure.names}
        self.results = Results(structure.root.struct.name, taken)
        self.members = Members(plan.lifted)
        self.methods: dict[Struct, list[Method]] = {one: [] for one in structure.structs}
        self.modal: dict[str, tuple[CodePlace, ...]] = {}
        """What reads `self.training` for something that the Rust lacks, and where."""
        self.exported: dict[Graph, Method] = {}
        self._paths: dict[int, list[str]] = {}
        self._owners: dict[Call, Part] = {}
        graphs = [graph for variant in variants for graph in variant]
        for graph in graphs:
            for path, value, _ in tree.walk(graph.root.module):
                self._paths.setdefault(id(value), []).append(path)
        self.may_leak = any(map(exposed, graphs))
        """Whether attention is guarded. It is so everywhere or nowhere, so a class has one form."""
        calls = (one for graph in graphs for one in self._calls(graph))
        self._signatures = signatures(calls, plan.dropped)
        self._learned: list[Method] = []
        for number, variant in enumerate(variants):
            # A method that another calls goes first, so that the other can use it.
            for graph in sorted(variant, key=lambda one: len(list(one.nodes()))):
                self._variant, self._graph, self._unbounded = number, graph, unbounded(graph)
                self.exported[graph] = self._export(graph)
        for method in self.every_method:
            _complete(method)

    @property
    def every_method(self) -> list[Method]:
        return [method for known in self.methods.values() for method in known]

    def add_members(self) -> None:
        """Give the structs the private fields that the methods read."""
        for struct, methods in self.methods.items():
            read = {x.text for one in methods for x in block(one.body).walk() if x.parts == (SELF,)}
            for name, values in self.members.values[struct].items():
                if name not in read:
                    continue
                first, field = next(iter(values.values())), SELF.dot(name)
                is_optional = first.is_tensor and len(values) < len(struct.instances)
                by_path = {owner.path: value for owner, value in values.items()}
                member = Member(first.type, by_path, None if is_optional else first)
                self.structure.add_member(struct.name, name, member)
                for one in methods if is_optional else ():
                    one.body = block(one.body).swap(field, unwrapped(field)).parts

    def unused(self) -> set[Key]:
        """The numbers and bools among the parameters that no method reads."""
        given, read = set(), set()
        for method in self.every_method:
            needed = free(method.body)
            for name, param in zip(method.signature.params, method.params, strict=False):
                if held_by(param.type) in (*NUMBERS, "bool"):
                    given.add(key := method.signature.key(name))
                    read |= {key} if param in needed else set()
        return given - read

    def _calls(self, graph: Graph) -> Iterator[tuple[Call, Struct, str]]:
        """Each call of a struct's method, with that struct and the type of its result."""

        def inside(node: Any, owner: Part) -> Iterator[tuple[Call, Struct, str]]:
            for inner in node.body or ():
                part = self._part(inner, owner) if isinstance(inner, Call) else None
                result = passing.without_caches(inner.result)
                if part is not None and part.kind == "layer":
                    self._owners[inner] = part
                elif part is not None and passing.holds(result):
                    self._owners[inner] = part
                    yield inner, part.struct, passing.rust_type(result)
                    yield from inside(inner, part)
                else:
                    yield from inside(inner, owner)

        root, result = self.structure.root, passing.without_caches(graph.root.result)
        yield graph.root, root.struct, self.results.type(result)
        yield from inside(graph.root, root)

    def _part(self, node: Call, owner: Part) -> Part | None:
        """Where the model holds the module of a call, if it does."""
        places = map(self.structure.parts.get, self._paths.get(id(node.module), ()))
        held = [part for part in places if part is not None and part.kind in ("layer", "struct")]
        return next((one for one in held if owner in one.lineage()), held[0] if held else None)

    def _export(self, graph: Graph) -> Method:
        method, extras = self._method(graph.root, self.structure.root, ())
        if set(extras) - {None}:
            raise refusal(
                "A tensor leaves a module other than as its result, such as through a list that "
                "it appends to. Return the tensor.",
                next((node.places for node in graph.root.body if node.places), ()),
            )
        method.is_exported = True
        return method

    def _method(
        self, node: Call, owner: Part, outer: tuple[CodePlace, ...]
    ) -> tuple[Method, list[Any]]:
        """The method for a call, and the extras to pass after its arguments."""
        parts = self.structure.parts
        body = Body(parts, owner, self.members, self._unbounded, outer, may_leak=self.may_leak)
        writer = Writer(body, node, self._signatures[node], self._enter)
        given = writer.take()
        result = passing.without_caches(node.result)
        # Another method may call an exported one in a way of its own, which is then public too.
        sizes = (size for value in values_in(given) for size in value.shape)
        is_plain = all(isinstance(size, int) or is_label(size) for size in sizes)
        is_public = writer.signature in {one.signature for one in self.exported.values()}
        if (is_root := node is self._graph.root) or (is_public and is_plain and not owner.path):
            guards.check_inputs(body, given)
        if is_root:
            guards.check_sizes(body, self._graph.checks)
        writer.write()
        packed = self.results.pack(body, result) if is_root else passing.owned(body, result)
        params, extras, run = writer.finish(packed)
        if isinstance(node.module, nn.BatchNorm) and not node.module.running_mean.is_frozen:
            self.modal.setdefault(f"The BatchNorm at {owner.path or 'the root'}", outer)
        for code in filter(source.reads_mode, writer.codes):
            self.modal.setdefault(type(node.module).__name__, (CodePlace(code, 0, 0),))
        return self._method_for(writer.signature, owner, params, run), extras

    def _enter(self, writer: Writer, node: Call) -> bool:
        """Write a call of a module, if Rust has one."""
        body, part = writer.body, self._owners.get(node)
        if part is None:
            return False
        if part.kind == "layer":
            writer.layer(node, part)
            return True
        served = self._served(node, part)
        signature = served.signature if served else self._signatures[node]
        given, params = arguments(node.args), signature.params
        try:
            passed = [writer.argument(given.get(name), name, kind) for name, kind in params.items()]
        except passing.Unpassable:
            return False
        outer = body.outer + node.places
        method, extras = (served, []) if served else self._method(node, part, outer)
        expr = body.part(part).method(method.name, *passed, *map(body.supply, extras))
        hint = node.method if part is body.owner else part.name_or("")
        assign(body, node.result, replace(expr, acts=passing.CACHE in str(params)), hint)
        return True

    def _served(self, node: Call, part: Part) -> Method | None:
        """An exported method that holds for this call, as it does for every input like its own."""
        for graph, method in self.exported.items():
            if graph.root.module is node.module and method.signature is self._signatures[node]:
                params, labels = method.signature.params, dict[Dim, Dim]()
                own, given = arguments(graph.root.args), arguments(node.args)
                others = (name for name in own if params.get(name) not in NUMBERS)
                is_alike = all(_is_alike(own[name], given.get(name), labels) for name in others)
                if is_alike and len(params) == len(method.params):
                    return method
        return None

    def _method_for(
        self, signature: Signature, owner: Part, params: list[Expr], run: branches.Run
    ) -> Method:
        """The method that does `run`: one that the struct has, if need be with another branch."""
        known, is_own = self.methods[owner.struct], self._variant == 0
        for method in known:
            if method.signature is not signature or method.params != params:
                continue
            runs, is_new = [*method.runs, run], owner.path not in method.paths
            if run not in method.runs:
                is_other = run.statements not in {one.statements for one in method.runs}
                if is_own and is_new and is_other and owner.struct.cls in self.plan.apart:
                    continue
                if not (is_own or not is_new or method in self._learned):
                    continue
                if (body := branches.merged(runs, params)) is None:
                    continue
                method.runs, method.body = runs, body
            method.paths += [owner.path] * is_new
            return method
        if not is_own and any(one.signature.original == signature.original for one in known):
            raise Contradiction(self._variant, owner.struct.cls, self.members.varying())
        has_forward = inspect.isfunction(getattr(owner.struct.cls, "forward", None))
        is_forward = signature.original == "__call__" and not has_forward
        name = "forward" if is_forward else names.snake(signature.original)
        name = names.unused(name, {*names.METHODS, *(one.name for one in known)})
        known.append(method := Method(name, signature, params, [run], run.statements, [owner.path]))
        self._learned += [method] * (not is_own)
        return method


def _complete(method: Method) -> None:
    guard = guards.combinations(method.runs) if len(set(method.runs)) > 1 else None
    is_tied = guard is not None or method.signature.is_tied_to_calls()
    method.is_partial = is_tied and not method.is_exported
    method.body = statements.tidy(method.body)
    if guard is not None and method.is_exported:
        method.body = (guard, *method.body)


def _is_alike(own: Any, given: Any, labels: dict[Dim, Dim]) -> bool:
    """Whether `given` is an input that `own` stands for, with one size for each of its labels."""
    if isinstance(own, Value) and isinstance(given, Value):
        pairs = zip(own.shape, given.shape, strict=True)
        sizes = ((labels.setdefault(a, b) if is_label(a) else a, b) for a, b in pairs)
        return own.dtype == given.dtype and all(a == b for a, b in sizes)
    if isinstance(own, Cache) or not (passing.holds(own) and passing.holds(given)):
        return type(bare(own)) is type(bare(given)) and (isinstance(own, Cache) or own == given)
    ours, theirs = passing.members(own), passing.members(given)
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(_is_alike(a, b, labels) for a, b in pairs)
