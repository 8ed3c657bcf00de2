"""`einsum`, as transposes, sums and matrix products, which give it a gradient and an export."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Collection, Sequence

from burngen.backend.context import context
from burngen.backend.lengths import broadcast, is_dynamic, meet
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor.checks import is_known
from burngen.tensor.dtypes import is_float
from burngen.tensor.operands import Operand, promoted
from burngen.tensor.operation import convert_dtype
from burngen.tensor.ops.shapes import stretched
from burngen.tensor.public import public
from burngen.tensor.tensor import Tensor

_Term = tuple[Tensor, list[str]]
"""A tensor, and a label for each of its axes."""

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@public
def einsum(subscripts: str, /, *operands: Operand) -> Tensor:
    """Sum products by Einstein's convention, as in `einsum("bqd,bkd->bqk", query, key)`.

    As in NumPy, `...` stands for further axes, a size of 1 broadcasts, a repeated letter takes a
    diagonal, and without `->` the result has the letters that occur once, in alphabetical order.
    """
    if not isinstance(subscripts, str):
        raise ArgumentError('einsum: expected subscripts such as "ij,jk->ik" before the operands.')
    tensors = promoted(*operands)
    inputs, output = _parse(subscripts, tuple([x.ndim for x in tensors]))
    terms = [_diagonals(x, own) for x, own in zip(tensors, inputs, strict=True)]
    sizes = _sizes(subscripts, terms)
    terms = [_without_stretched(term, sizes) for term in terms]
    if context.recording is not None:  # A dynamic size may turn out to be 1.
        terms = [(stretched(x, tuple(sizes[each] for each in own)), own) for x, own in terms]

    def needed_without(pair: Collection[int]) -> set[str]:
        return set(output).union(*(term[1] for at, term in enumerate(terms) if at not in pair))

    def result_size(pair: tuple[int, int]) -> int:
        labels = {*terms[pair[0]][1], *terms[pair[1]][1]} & needed_without(pair)
        # In an export a dynamic size is no number, and the order must not depend on it.
        return math.prod(sizes[label] if is_known(sizes[label]) else 64 for label in labels)

    while len(terms) > 1:
        pairs = list(itertools.combinations(range(len(terms)), 2))
        pair = min(pairs, key=result_size) if len(pairs) > 1 else pairs[0]
        product = _contracted(terms[pair[0]], terms[pair[1]], needed_without(pair), sizes)
        terms = [term for at, term in enumerate(terms) if at not in pair] + [product]
    out, dtype = _arranged(_summed(terms[0], output), output), tensors[0].dtype
    # A sum widens bools and small integers, and a product does not.
    return out if is_float(dtype) or out.dtype == dtype else convert_dtype(out, dtype=dtype)


@functools.lru_cache(256)
def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. Those of `...` are digits, from the right."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    matches = [_SUBSCRIPTS.fullmatch(part) for part in (*left.split(","), right)]
    *parts, last = [match.groups() for match in matches if match] or [()]
    if not all(matches):
        raise ArgumentError(
            f"einsum: expected letters and at most one `...` in each part of {subscripts!r}."
        )
    if len(parts) != len(ranks):
        raise ArgumentError(
            f"einsum: {subscripts!r} takes {len(parts)} operands, got {len(ranks)}."
        )
    inputs = []
    for at, ((head, dots, tail), rank) in enumerate(zip(parts, ranks, strict=True)):
        extra = rank - len(head + tail)
        if extra < 0 or (extra and not dots):
            raise ShapeError(
                f"einsum: {subscripts!r} names {len(head + tail)} axes of operand {at}, "
                f"which has {rank}."
            )
        inputs.append([*head, *map(str, range(extra, 0, -1)), *tail])
    every = [label for labels in inputs for label in labels]
    batch = sorted(set(filter(str.isdigit, every)), key=int, reverse=True)
    if not arrow:
        return inputs, batch + sorted(x for x in every if x.isalpha() and every.count(x) == 1)
    output = [*last[0], *(batch if last[1] else ()), *last[2]]
    if len(set(output)) < len(output) or not set(output) <= set(every):
        raise ArgumentError(
            f"einsum: each letter after `->` in {subscripts!r} must occur there once, and before."
        )
    return inputs, output


def _diagonals(x: Tensor, labels: list[str]) -> _Term:
    for label in dict.fromkeys([label for label in labels if labels.count(label) > 1]):
        axes = [at for at, each in enumerate(labels) if each == label]
        if any(x.shape[at] != x.shape[axes[0]] for at in axes):
            raise ShapeError(f"einsum: a diagonal needs axes {axes} of {x.shape} to be equal.")
        others = [at for at in range(x.ndim) if at not in axes]
        steps = Tensor.arange(x.shape[axes[0]], device=x.device)
        x = x.transpose([*axes, *others])[(steps,) * len(axes)]
        labels = [label, *(labels[at] for at in others)]
    return x, labels


def _is_one(size: int) -> bool:
    return (type(size) is int or is_known(size)) and size == 1


def _sizes(subscripts: str, terms: Sequence[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            if _is_one(sizes.get(label, 1)):
                sizes[label] = size
            elif size is sizes[label] or _is_one(size):
                continue
            elif is_dynamic(size, sizes[label]) and meet(size, sizes[label]):
                (sizes[label],) = broadcast((size,), (sizes[label],))
            elif is_dynamic(size, sizes[label]) or size != sizes[label]:
                raise ShapeError(
                    f"einsum: in {subscripts!r}, `{label if label.isalpha() else '...'}` has size "
                    f"{sizes[label]} in one operand and {size} in another."
                )
    return sizes


def _without_stretched(term: _Term, sizes: dict[str, int]) -> _Term:
    """An axis that broadcasts is the same as none."""
    x, labels = term
    axes = [at for at, n in enumerate(x.shape) if _is_one(n) and not _is_one(sizes[labels[at]])]
    return (x.squeeze(axes), [y for at, y in enumerate(labels) if at not in axes]) if axes else term


def _summed(term: _Term, kept: Collection[str]) -> _Term:
    x, labels = term
    axes = [at for at, label in enumerate(labels) if label not in kept]
    return (x.sum(axes), [label for label in labels if label in kept]) if axes else term


def _arranged(term: _Term, order: list[str]) -> Tensor:
    x, labels = term
    return x if labels == order else x.transpose([labels.index(label) for label in order])


def _contracted(a: _Term, b: _Term, needed: set[str], sizes: dict[str, int]) -> _Term:
    a, b = _summed(a, needed.union(b[1])), _summed(b, needed.union(a[1]))
    batch = [label for label in a[1] if label in b[1] and label in needed]
    inner = [label for label in a[1] if label in b[1] and label not in needed]
    rows, columns = [x for x in a[1] if x not in b[1]], [x for x in b[1] if x not in a[1]]
    left, right = _arranged(a, batch + rows + inner), _arranged(b, batch + inner + columns)
    labels = batch + rows + columns
    if len(rows) == len(inner) == len(columns) == 1:
        return left @ right, labels

    def matrices(x: Tensor, *groups: list[str]) -> Tensor:
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return x.reshape([sizes[label] for label in batch] + shape)

    left, right = matrices(left, rows, inner), matrices(right, inner, columns)
    return (left @ right if inner else left * right).reshape([sizes[x] for x in labels]), labels
