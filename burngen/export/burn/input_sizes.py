"""Finds the fixed sizes of the inputs that follow the config, such as a cache's number of heads.

A model from another config needs other inputs. Each size starts with all the arithmetic on the
config that gives it, and keeps what gave the inputs on which such a model ran.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from burngen.export.burn import terms
from burngen.export.burn.structure import Structure
from burngen.export.burn.syntax import SELF, Expr, atom, block, literal
from burngen.export.burn.terms import CONFIG, Term
from burngen.export.examples import LENGTH, FixedSize
from burngen.export.graph import Graph

_MOST_GUESSES = 12  # For each other config.


def fixed(size: FixedSize) -> Expr:
    """The literal by which a method demands this size, marked so that it can be replaced."""
    return literal(size[2]).typed("usize", repr(size))


class InputSizes:
    def __init__(self, structure: Structure, graphs: Sequence[Graph]) -> None:
        held = (one for one in structure.root.children.values() if one.kind == "config")
        self._holder = next((one for one in held if one.value is structure.config), None)
        scope, known = {CONFIG.text: structure.config}, []
        if self._holder is not None:
            places = terms.places(structure.configs, structure.config)
            known = [term for _, term in places if term.type == "usize"]
            pairs = list(itertools.permutations(known, 2))
            known += [terms.combined(op, a, b) for op in ("//", "*") for a, b in pairs]
        self._left: dict[FixedSize, list[Term]] = {
            size: [terms.constant(size[2]), *(x for x in known if x.gives([scope], [size[2]]))]
            for graph in graphs
            for size in _fixed_sizes(graph)
        }

    def guesses(self, config: Any) -> Iterator[dict[FixedSize, int]]:
        """The sizes that the inputs may have for `config`, those with the fewest changes first."""
        columns = [
            [(size, n) for n in dict.fromkeys(_value(term, config) for term in left) if n]
            for size, left in self._left.items()
        ]
        if math.prod(map(len, columns)) > _MOST_GUESSES**2:
            columns = [column[:1] for column in columns]
        rows = sorted(itertools.product(*columns), key=lambda row: sum(k[2] != n for k, n in row))
        return map(dict, rows[:_MOST_GUESSES])

    def accept(self, config: Any, sizes: Mapping[FixedSize, int]) -> None:
        for size, left in self._left.items():
            left[:] = [term for term in left if _value(term, config) == sizes[size]]

    def masked(self, code: Sequence[Expr], sizes: Mapping[FixedSize, int]) -> Expr:
        """`code` for inputs of these `sizes`, without the numbers that demand them."""
        marks = {repr((*size[:2], sizes.get(size, size[2]))) for size in self._left}
        return block(code).rewrite(lambda one: atom("") if one.hint in marks else None)

    def written(self, code: Sequence[Expr]) -> tuple[Expr, ...]:
        """`code`, demanding each size that follows the config as the config gives it."""
        config = SELF.dot(self._holder.name if self._holder else "")
        found = {repr(size): left[0].expr.swap(CONFIG, config) for size, left in self._left.items()}
        return block(code).rewrite(lambda one: found.get(one.hint)).parts


def _value(term: Term, config: Any) -> int:
    try:
        return int(term.compute({CONFIG.text: config}))
    except (ArithmeticError, LookupError):
        return 0


def _fixed_sizes(graph: Graph) -> Iterator[FixedSize]:
    for name, value in graph.inputs.items():
        sizes = ((axis, size) for axis, size in enumerate(value.shape) if isinstance(size, int))
        yield from ((name.partition(".")[0], *one) for one in sizes)
    lists = ((name, tree) for name, tree in graph.root.args.items() if type(tree) is list)
    yield from ((name, LENGTH, len(tree)) for name, tree in lists)
