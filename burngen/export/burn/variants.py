"""Translates a model, and runs variants of it to learn which of its fields may be public.

With children set to None and flags flipped, a `match` or an `if` gets the arm that the example did
not take. A number is public only if the Rust comes out the same for other values of it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from burngen.backend.formulas import formula_of
from burngen.base import Module
from burngen.core import surgery, tree
from burngen.core.schema import is_module
from burngen.errors import BurngenError, ExportError
from burngen.export.burn import guards, source
from burngen.export.burn.input_sizes import InputSizes
from burngen.export.burn.parameters import arguments
from burngen.export.burn.parts import Part, Struct, is_builtin
from burngen.export.burn.request import Request
from burngen.export.burn.scope import NeedsStruct
from burngen.export.burn.structure import Structure
from burngen.export.burn.syntax import SELF, UNIT, block, let
from burngen.export.burn.translation import Contradiction, Plan, Translation
from burngen.export.examples import FixedSize
from burngen.export.graph import Call, Graph

Field: TypeAlias = tuple[type | None, str]
Flip: TypeAlias = tuple[Field, ...]
_MOST_SWITCHES = 4  # For each class, since every combination of them is captured.
_MOST_SKETCHES = 200  # Past these, what is still open stays private.
_TRIALS = 5


class Variants:
    def __init__(self, model: Module, config: Any, request: Request) -> None:
        self._model, self._config, self._request = model, config, request
        self.graphs = request.graphs(model)
        self.private: set[Field] = set()
        """The fields that would not act as they do in Python if a program changed them."""
        self._local: set[str] = set()
        self._plan, self._sketches = Plan(), 0
        self._baseline: object = None
        self._resizable: set[Field] = set()
        """The lists that another config gave another length, with the same methods."""
        self._flips = dict(self._flipped_graphs())
        self.translation = self._translated()
        self._sizes = InputSizes(self.translation.structure, self.graphs)
        self._bare = Structure(model, self._local, config)
        """Without the fields that the methods add."""
        if self._settle_numbers():
            self.translation = self._translated()

    def _translated(self) -> Translation:
        """Start with Burn's layers and shared methods everywhere, and give up each that fails."""
        plan = self._plan
        while True:
            structure = Structure(self._model, self._local, self._config)
            try:
                found = Translation(structure, [self.graphs, *self._flips.values()], plan)
            except NeedsStruct as error:
                assert error.path not in self._local
                self._local |= _alike(structure, error.path)
                continue
            except Contradiction as error:
                if not error.varying <= plan.lifted:
                    plan.lifted |= error.varying
                elif error.cls not in plan.apart:
                    plan.apart.add(error.cls)
                else:
                    flip = list(self._flips)[error.variant - 1]
                    self.private.update(flip)
                    del self._flips[flip]
                continue
            varying, unused = found.members.varying(), found.unused()
            if varying <= plan.lifted and not unused:
                return found
            plan.lifted, plan.dropped = plan.lifted | varying, plan.dropped | unused

    # Options and flags

    def _flipped_graphs(self) -> Iterator[tuple[Flip, list[Graph]]]:
        calls = (node for graph in self.graphs for node in graph.nodes() if isinstance(node, Call))
        mentioned = {name for node in calls for name in source.mentions(node)}
        switches: dict[type | None, dict[Field, None]] = {}
        for struct in Structure(self._model, (), self._config).structs:
            for key, part in struct.switches.items():
                if not is_builtin(struct.cls) and any(x.is_held for x in struct.column(part.name)):
                    switches.setdefault(struct.cls, {})[struct.cls, key] = None
        for fields in switches.values():
            # One that no method mentions may still be read, as by a property.
            named = [one for one in fields if one[1] in mentioned]
            self.private.update(named[_MOST_SWITCHES:])
            counts = range(2, _MOST_SWITCHES + 1)
            several = (itertools.combinations(named[:_MOST_SWITCHES], count) for count in counts)
            for flip in itertools.chain(((one,) for one in fields), *several):
                try:
                    yield flip, self._request.graphs(_flipped(self._model, flip))
                except Exception as error:  # The user's code may fail in any way on such a model.
                    # Where Python fails without a child, the Rust fails to unwrap it.
                    is_flag = any(type(x) is bool for x in _values(self._model, flip[0]).values())
                    if isinstance(error, ExportError) or (is_flag and len(flip) == 1):
                        self.private.update(flip)

    # Numbers

    def _settle_numbers(self) -> bool:
        """Make private each field that the Rust does not follow. True if it drops such an input."""
        fields: dict[type, dict[Field, None]] = {float: {}, int: {}}
        for struct in self.translation.structure.structs:
            for key, part in struct.instances[0].children.items():
                if any(one.kind == "setting" for one in struct.column(part.name)):
                    kinds = set(map(type, _values(self._model, (struct.cls, key)).values()))
                    kinds -= {type(None), bool}
                    if len(kinds) == 1 and kinds <= {int, float}:
                        fields[kinds.pop()][struct.cls, key] = None
                    elif kinds:
                        self.private.add((struct.cls, key))
        compared = self._compared()
        for group in fields.values():
            self.private |= compared & group.keys()
            open_ = [one for one in group if one not in self.private]
            if len(open_) == 1 or (open_ and not _agree(self._changing(open_))):
                self.private.update(x for x in open_ if not _agree(self._changing([x])))
        inputs = set()
        for graph in self.graphs:
            signature = self.translation.exported[graph].signature
            given = arguments(graph.root.args)
            for name in (
                name for name in signature.params if type(given.get(name)) in (int, float)
            ):
                is_input = name in graph.given and (None, name) not in compared
                if not (is_input and _agree(self._giving(name, given[name]))):
                    inputs.add(signature.key(name))
        self._plan.dropped |= inputs
        return bool(inputs)

    def _compared(self) -> set[Field]:
        """The numbers that the user's code compares, other than in an assertion."""
        parts, found = self.translation.structure.parts, set[Field]()
        for graph in (one for some in (self.graphs, *self._flips.values()) for one in some):
            inputs = {formula_of(x): name for name, x in arguments(graph.root.received).items()}
            tests = (node for node in graph.nodes() if node.op == "test" and not node.result)
            pending, seen = [node.args[side] for node in tests for side in "ab"], set()
            while pending:
                if (formula := formula_of(pending.pop())) is None or formula in seen:
                    continue
                seen.add(formula)
                found |= {(None, inputs[formula])} if formula in inputs else set()
                if formula.op == "field" and (part := parts.get(formula.operands[0])):
                    found.add((type(part.value), formula.operands[1][0]))
                elif formula.op == "axis":
                    value, axis = formula.operands
                    pending += value.written[axis : axis + 1]
                else:
                    pending += formula.operands
        return found

    def _changing(self, fields: Sequence[Field]) -> Iterator[bool | None]:
        for trial in range(_TRIALS):
            model = self._model
            for at, field in enumerate(fields):  # Unlike changes, so that no ratio stays the same.
                model = _with(model, [field], functools.partial(_another, trial=trial + at))
            yield self._are_same(model, self._config, self._request, {})

    def _giving(self, name: str, number: Any) -> Iterator[bool | None]:
        for trial in range(_TRIALS):
            request = self._request.giving(name, _another(number, trial))
            yield self._are_same(self._model, self._config, request, {})

    def suit(self, other: Structure) -> bool | None:
        """Whether the methods suit the model of another config. None if that does not run."""
        verdicts = set()
        for sizes in self._sizes.guesses(other.config):
            verdicts.add(self._are_same(other.root.value, other.config, self._request, sizes))
            if True in verdicts:
                self._sizes.accept(other.config, sizes)
                own = _lists(self._bare)
                self._resizable |= {key for key, x in _lists(other).items() if x != own.get(key)}
                return True
        return False if False in verdicts else None

    def finish(self) -> None:
        """Once `suit` has seen the other configs, complete what the methods demand."""
        structure, methods = self.translation.structure, self.translation.methods
        for method in methods[structure.root.struct]:
            method.body = self._sizes.written(method.body)
        for field, lengths in _lists(structure).items():
            if len(lengths) == 1 and field not in self._resizable:
                for struct in (one for one in methods if one.cls is field[0]):
                    self._demand_length(struct, field, *lengths)

    def _demand_length(self, struct: Struct, field: Field, length: int) -> None:
        """A list stays public, so a method that has its length built in asserts that length."""
        name = struct.instances[0].children[field[1]].name
        place = SELF.dot(name)
        readers = [
            one
            for one in self.translation.methods[struct]
            if place in (code := [*block(one.body).walk()])
            if "len" in one.signature.mentioned
            or any(x.kind == "index" and x.parts[0] == place for x in code)
        ]
        shorter = _with(self._model, [field], lambda members: members[:-1]) if readers else None
        if shorter is not None and not self._are_same(shorter, self._config, self._request, {}):
            demand = guards.equality(place.method("len"), length, f"length of {name}")
            for method in readers:
                method.body = (let(UNIT, demand), *method.body)

    def _are_same(
        self, model: Module, config: Any, request: Request, sizes: Mapping[FixedSize, int]
    ) -> bool | None:
        """Whether another model, or other inputs, give the same methods. None if Python fails."""
        if self._sketches > _MOST_SKETCHES or not all(graph.is_traced for graph in self.graphs):
            return False
        if self._baseline is None:
            self._baseline = self._sketched(self._model, self._config, self._request, {})
        if self._baseline is None:
            return False
        found = self._sketched(model, config, request, sizes)
        return None if found is None else bool(found == self._baseline)

    def _sketched(
        self, model: Module, config: Any, request: Request, sizes: Mapping[FixedSize, int]
    ) -> object:
        try:
            models = (_flipped(model, flip) for flip in ((), *self._flips))
            variants = [request.sketches(one, sizes) for one in models]
        except Exception as error:  # The user's code may fail in any way on such a model.
            return object() if isinstance(error, ExportError) else None
        self._sketches += len(variants)
        try:
            found = Translation(self._bare.of(model, config), variants, self._plan)
        except (BurngenError, Contradiction, NeedsStruct):
            return object()
        members = {}
        for struct, fields in found.members.values.items():
            for name, values in fields.items():
                is_same = len(values) == len(struct.instances) and len({*values.values()}) == 1
                by_path = {"" if is_same else owner.path: x for owner, x in values.items()}
                members[struct.name, name] = by_path
        methods = {
            (x.signature.struct.name, x.name, tuple(x.params), self._sizes.masked(x.body, sizes))
            for x in found.every_method
        }
        return methods, members, found.members.files


def _agree(verdicts: Iterable[bool | None]) -> bool:
    """Whether the methods are the same in every trial that runs, and one does."""
    ran = (one for one in verdicts if one is not None)
    return next(ran, False) and all(ran)


def _alike(structure: Structure, path: str) -> set[str]:
    """The layers that stand where the one at `path` does, so that their holders keep one struct."""

    def place(part: Part) -> tuple[Any, ...]:
        pairs = reversed(list(itertools.pairwise(part.lineage())))
        holder, field = next(pair for pair in pairs if is_module(pair[0].value))
        return type(holder.value), field.name, type(part.value)

    layers = (part for part in structure.parts.values() if part.kind == "layer")
    return {path, *(one.path for one in layers if place(one) == place(structure.parts[path]))}


def _lists(structure: Structure) -> dict[Field, set[int]]:
    """The lengths that each field with a `Vec` has."""
    found: dict[Field, set[int]] = {}
    for part in structure.parts.values():
        for key, child in part.children.items() if is_module(part.value) else ():
            if child.kind == "vec" and part.kind == "struct":
                found.setdefault((type(part.value), key), set()).add(len(child.members))
    return found


def _values(model: Module, field: Field) -> dict[str, Any]:
    """By path, the value of a field in each module of its class."""
    modules = (one for one in tree.named_modules(model) if type(one[1]) is field[0])
    return {f"{path}.{field[1]}".lstrip("."): getattr(one, field[1]) for path, one in modules}


def _with(model: Module, fields: Sequence[Field], change: Callable[[Any], Any]) -> Module:
    other = tree.rebuild(model, surgery.copied) if fields else model
    for field in fields:
        for path, value in _values(other, field).items():
            surgery.assign(other, path, change(value))
    return other


def _flipped(model: Module, flip: Flip) -> Module:
    return _with(model, flip, lambda value: not value if type(value) is bool else None)


def _another(number: Any, trial: int) -> Any:
    """Another number of the same type and sign. The last is 1, which divides any size.

    One is far away, since what Python rounds out of sight may stay the same for a long way.
    """
    if number is None:
        return None
    if type(number) is not int:
        return (number or 0.25) * (0.53, 1.37, 1e-3, 1e3, 0.91)[trial % _TRIALS]
    size = abs(number)
    others = 2 * size or 2, size + 1, size // 2 or 3, 16 * size or 16, 2 if size == 1 else 1
    return others[trial % _TRIALS] * (-1 if number < 0 else 1)
