"""Reads the argument `dynamic`: which axes of the inputs vary, and under which labels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from burngen.errors import ArgumentError
from burngen.tensor import Tensor

Dynamic: TypeAlias = Mapping[str, Mapping[int, str]]
Labels: TypeAlias = dict[str, dict[int, tuple[str, ...]]]
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


def covers(key: str, name: str) -> bool:
    """Whether a key of `dynamic` names this input, or a container around it."""
    return f"{name}.".startswith(f"{key}.")


def labels_of(dynamic: Dynamic | None, shapes: Shapes, caches: Sequence[str]) -> Labels:
    """For each input and dynamic axis, the labels whose sum is its size."""
    if dynamic is None:
        own = (name for name in shapes if not any(covers(cache, name) for cache in caches))
        dynamic = {name: {0: "batch"} for name in own if shapes[name]}
    if not isinstance(dynamic, Mapping) or not all(
        isinstance(axes, Mapping) for axes in dynamic.values()
    ):
        raise ArgumentError(f"dynamic must look like {{'x': {{0: 'batch'}}}}, got {dynamic!r}.")
    labels: Labels = {name: {} for name in shapes}
    for key in sorted(dynamic, key=lambda key: len(str(key))):  # The more exact key wins.
        names = [name for name in shapes if covers(key, name)]
        if not names:
            raise ArgumentError(f"dynamic: {key!r} is none of the input tensors {list(shapes)}.")
        for name in names:
            for axis, label in dynamic[key].items():
                if type(axis) is not int or not -len(shapes[name]) <= axis < len(shapes[name]):
                    raise ArgumentError(
                        f"dynamic: {name} of shape {shapes[name]} has no axis {axis!r}."
                    )
                if axis < 0 and axis + len(shapes[name]) in dynamic[key]:
                    raise ArgumentError(f"dynamic: {key!r} labels axis {axis} of {name} twice.")
                labels[name][axis % len(shapes[name])] = _terms(label)
    _label_caches(labels, shapes, caches)
    return labels


def _terms(label: object) -> tuple[str, ...]:
    terms = tuple(term.strip() for term in str(label).split("+"))
    if not (isinstance(label, str) and label.isascii() and all(map(str.isidentifier, terms))):
        raise ArgumentError(
            "dynamic: a label must be a name such as 'batch', or a sum such as 'past + new', "
            f"got {label!r}."
        )
    return terms


def _label_caches(labels: Labels, shapes: Shapes, caches: Sequence[str]) -> None:
    """Give each cache a batch and a `past`, which caches that are as full share.

    The batch is the label `batch`, or else that of the first input's first axis, if the size fits.
    """
    known = {
        terms[0]: shapes[name][axis]
        for name, axes in labels.items()
        for axis, terms in axes.items()
        if len(terms) == 1
    }
    batches = {shapes[name][0]: axes[0] for name, axes in reversed(labels.items()) if 0 in axes}
    batches |= {known["batch"]: ("batch",)} if "batch" in known else {}
    for cache in caches:
        keys, values = labels[f"{cache}.keys"], labels[f"{cache}.values"]
        batch, _, past, _ = shapes[f"{cache}.keys"]
        given = values | keys
        if 2 not in given:
            names = ("past", *(f"past_{at}" for at in range(2, len(known) + 2)))
            given[2] = (next(name for name in names if known.setdefault(name, past) == past),)
        for axes in (keys, values):
            axes |= ({0: batches[batch]} if batch in batches else {}) | given | axes


def sizes_of(labels: Labels, tensors: Mapping[str, Tensor]) -> dict[str, int]:
    """What each label stands for in the example."""
    axes = [(name, *one) for name, labelled in labels.items() for one in sorted(labelled.items())]
    sizes: dict[str, int] = {}
    for name, axis, terms in sorted(axes, key=lambda one: len(one[2]) > 1):
        size, label = tensors[name].shape[axis], " + ".join(terms)
        if len(terms) == 1:
            sizes.setdefault(label, size)
        for term in (term for term in terms if term not in sizes):
            raise ArgumentError(
                f"dynamic: {label!r} needs an axis that is labelled {term!r} alone. "
                f"The labels are {list(sizes)}."
            )
        if size != (expected := sum(sizes[term] for term in terms)):
            raise ArgumentError(
                f"dynamic: axes labelled {label!r} need one size, but axis {axis} of {name} has "
                f"{size}, not {expected}. Name the axes that vary, as in "
                "dynamic={'x': {0: 'batch'}}, with a label for each size."
            )
    return sizes
