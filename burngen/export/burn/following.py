"""Finds the fields of a model's config that its Rust follows, by building it from other configs.

The constructors must build each of those models, and the methods must come out the same. `init`
asserts the exported value of every other field, and the answer to each comparison that Python made.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from burngen.backend import formulas, use_backend
from burngen.backend.context import override
from burngen.base import Module
from burngen.core import tree
from burngen.core.lazy import pending
from burngen.export.burn import inits, terms
from burngen.export.burn.arithmetic import settable
from burngen.export.burn.constructors import Constructor, constructors
from burngen.export.burn.layers import Unfit, require
from burngen.export.burn.parts import Struct, is_frozen
from burngen.export.burn.structure import Structure
from burngen.export.burn.terms import CONFIG, Keys, Term
from burngen.export.recording import is_users
from burngen.tensor import random

_METHOD_TRIALS = 2  # For each field. Each may cost as much as the export itself.
_FAR = (16, 256)
"""Factors for a size. What Python rounds, out of sight, may stay the same for a long way."""


@dataclass(frozen=True)
class Comparison:
    """One that held while Python built the model."""

    left: Term
    relation: str
    right: Term
    reads: frozenset[Keys]

    def holds(self, config: Any) -> bool:
        sides = (side.compute({CONFIG.text: config}) for side in (self.left, self.right))
        return formulas.RELATIONS[self.relation](*sides)


@dataclass(frozen=True)
class Following:
    constructors: dict[Struct, Constructor]
    free: frozenset[Keys] = frozenset()
    """The numbers and flags of the config that may have other values."""
    comparisons: Sequence[Comparison] = ()


def following(
    structure: Structure, has_same_methods: Callable[[Structure], bool | None]
) -> Following:
    """How to build the model. `has_same_methods` gives None for a model that does not run."""
    try:
        trials = _Trials(structure)
    except Unfit:
        return Following(constructors(structure))
    others: list[Structure] = []
    changes: dict[Keys, Any] = {}
    free = set()
    for keys, values in trials.candidates():
        built = [(value, other) for value in values if (other := trials.built({keys: value}))]
        near = [other for _, other in built]
        found = near + trials.far(keys, near)
        if len(near) < min(2, len(values)) or not trials.fit(found):
            continue
        # Two fields may act together in a way that neither shows alone.
        together = trials.built(changes | {keys: built[0][0]}) if changes else found[0]
        if together is not None and not trials.fit([together, *found]):
            continue
        changes |= {keys: built[0][0]} if together else {}
        others += [*found, together] if together else found
        verdicts = (same for same in map(has_same_methods, near) if same is not None)
        if set(itertools.islice(verdicts, _METHOD_TRIALS)) == {True}:
            free.add(keys)
    if (made := trials.fit(list(dict.fromkeys(others)))) is None:
        return Following(constructors(structure))
    needed = [one for one in trials.comparisons if one.reads & free]
    return Following(made, frozenset(free), needed)


def config_of(model: Module) -> Any:
    """The config that `model` holds, or else one of its modules' from which it can be built."""
    structure = Structure(model)
    held = [part for part in structure.parts.values() if part.kind == "config"]
    own = [part.value for part in held if part.parent is structure.root]
    if len(own) == 1:
        return own[0]
    for config in dict.fromkeys(part.value for part in held):
        with contextlib.suppress(Exception):  # The user's code may fail in any way.
            other = structure.of(_build(type(model), config), config)
            if _Trials(structure.of(model, config)).fit([other]):
                return config
    return None


def _build(cls: type, config: Any) -> Any:
    """A model of `cls` for `config`. Its weights are not made, and it takes no random draws."""
    with use_backend("numpy"), random.private_stream(0, 0), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with contextlib.suppress(AttributeError, TypeError):  # `init` may be absent, or take more.
            if type(made := config.init()) is cls:
                return made
        require(inits.config_annotation(cls) is not None)
        return cls(config)


class _Trials:
    """Builds a model from its config with some values changed.

    It starts with a build from traced numbers, of which it hears as `backend.formulas` describes.

    Raises:
        Unfit: The model has no config, or cannot be built from it.
    """

    def __init__(self, structure: Structure) -> None:
        self._structure, self._config = structure, structure.config
        require(self._config is not None)
        self._places = dict(terms.places(structure.configs, self._config))
        self._numbers = self._numbers_in(self._config)
        self._arithmetic: dict[tuple[type, Term], None] = {}
        self.comparisons: dict[Comparison, None] = {}
        cls = type(structure.root.value)
        traced = {keys: formulas.traced(x, "field", "", keys) for keys, x in self._numbers.items()}
        try:
            with override(watcher=self):
                _build(cls, terms.replaced(self._config, traced, _unchecked))
            self._tables = _tables(structure.of(_build(cls, self._config), self._config))
        except Exception as error:  # The user's code may fail in any way.
            raise Unfit from error

    def _numbers_in(self, config: Any) -> dict[Keys, Any]:
        numbers = (item for item in self._places.items() if item[1].type in terms.NUMBERS)
        return {keys: term.compute({CONFIG.text: config}) for keys, term in numbers}

    def candidates(self) -> Iterator[tuple[Keys, list[Any]]]:
        """Each number or flag, with other values to try, of which the cheapest come first."""
        for keys, x in self._numbers.items():
            if type(x) is bool:
                values: list[Any] = [not x]
            elif type(x) is float:
                # Irregular ones, so that truncating a product differs from rounding it.
                values = [(x or 0.25) * share for share in (0.53, 0.77, 1.13, 0.31)]
            else:
                values = [x // 2 or 3, x + 1, 2 * x or 2, *[x + 32] * (x <= 32), x // 4 or 3]
            yield keys, [value for value in dict.fromkeys(values) if value != x]

    def built(self, changes: Mapping[Keys, Any]) -> Structure | None:
        """The model for a changed config, unless Python refuses it or `init` would."""
        try:
            config = terms.replaced(self._config, changes, _checked)
            require(self._numbers_in(config) == {**self._numbers, **changes})
            require(all(comparison.holds(config) for comparison in self.comparisons))
            return self._structure.of(_build(type(self._structure.root.value), config), config)
        except Exception:  # The user's code may fail in any way.
            return None

    def far(self, keys: Keys, near: Sequence[Structure]) -> list[Structure]:
        """Models for much larger values of an integer, if `near` ones show that they are cheap."""
        if type(x := self._numbers[keys]) is not int or len(set(map(_cost, near))) != 1:
            return []
        return [other for factor in _FAR if (other := self.built({keys: factor * x}))]

    def fit(self, others: Sequence[Structure]) -> dict[Struct, Constructor] | None:
        """Constructors that build the model and `others` too, if there are any."""
        try:
            require(all(_tables(other) == self._tables for other in others))
            return constructors(self._structure, others, list(self._arithmetic))
        except Unfit:
            return None

    def note_number(self, number: Any, maker: FrameType) -> None:
        self._suggest(number, lambda term: [term])

    def note_int(self, number: Any) -> None:
        self._suggest(number, lambda term: [terms.truncated(term)])

    def note_float(self, number: Any, caller: FrameType) -> None:
        def roots(term: Term) -> list[Term]:
            root = terms.square_root(term)
            return [root, terms.combined("/", terms.constant(1), root)]

        self._suggest(number, roots)

    def note_test(self, a: Any, relation: str, b: Any, answer: bool, asker: FrameType) -> None:
        if not is_users(asker) or asker.f_code.co_name == "__eq__":
            return
        reads = _reads(a) | _reads(b)
        relation = relation if answer else formulas.OPPOSITES[relation]
        try:
            sides = [_term(side, self._places) for side in (a, b)]
            if sides[0].type != sides[1].type:
                sides = [terms.as_float(side) for side in sides]
            found = [Comparison(sides[0], relation, sides[1], reads)]
        except Unfit:  # Rust cannot make this comparison, so its numbers stay as they are.
            exported = ((keys, terms.constant(self._numbers[keys])) for keys in reads)
            found = [Comparison(self._places[keys], "==", x, reads) for keys, x in exported]
        self.comparisons |= dict.fromkeys(found)

    def _suggest(self, number: Any, derive: Callable[[Term], list[Term]]) -> None:
        """Offer a number's arithmetic to the modules of each config that has all it reads."""
        reads = _reads(number)
        for keys, place in self._places.items():
            config = place.compute({CONFIG.text: self._config})
            if config in self._structure.configs and all(x[: len(keys)] == keys for x in reads):
                inner = terms.places(self._structure.configs, config)
                with contextlib.suppress(Unfit):
                    term = _term(number, {(*keys, *rest): one for rest, one in inner})
                    self._arithmetic |= {(type(config), one): None for one in derive(term)}


def _term(number: Any, places: Mapping[Keys, Term]) -> Term:
    formula = formulas.formula_of(number)
    if formula is None:
        return terms.constant(number)
    if formula.op == "field":
        require(formula.operands[1] in places)
        return places[formula.operands[1]]
    require(formula.op in formulas.OPERATORS)
    return terms.combined(formula.op, *(_term(one, places) for one in formula.operands))


def _reads(number: Any) -> frozenset[Keys]:
    """The places of the config that went into a number."""
    return frozenset(one.formula.operands[1] for one in settable(number))


def _checked(config: Any, fields: Mapping[str, Any]) -> Any:
    return dataclasses.replace(config, **fields)


def _unchecked(config: Any, fields: Mapping[str, Any]) -> Any:
    """The constructor would turn traced numbers into plain ones."""
    other = copy.copy(config)
    for name, value in fields.items():
        object.__setattr__(other, name, value)
    if hasattr(other, "__post_init__"):
        other.__post_init__()
    return other


def _cost(structure: Structure) -> tuple[int, int]:
    """How many parts a model has, and how many elements were computed to build it."""
    tensors = (tree.tensor_of(leaf) for _, leaf in tree.leaves(structure.root.value))
    return len(structure.parts), sum(math.prod(x.shape) for x in tensors if not pending(x))


def _tables(structure: Structure) -> Any:
    """What a changed config must leave alone, if Python computes tensors that Rust only loads.

    Rust gets those from `model.bpk`, so that file must still fit.
    """
    tensors = {path: tree.tensor_of(part.value) for path, part in structure.stored()}
    tables = [
        tensors[path].numpy().tobytes()
        for path, part in structure.stored()
        if part.layer is None and is_frozen(part.value) and not pending(tensors[path])
    ]
    return tables and (tables, {path: tensor.shape for path, tensor in tensors.items()})
