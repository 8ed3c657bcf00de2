"""The settings of built-in layers, which a file keeps and a load compares with the module's.

A file lists a layer's settings under the name of the first tensor that it has of the layer, so they
follow that tensor through layouts, `rename=` and renumbered lists. A layer without tensors is
listed under its path and a dot. Nested layers may start with the same tensor, so each name has its
layers by class, the outermost first. Under "Sequential" are the runs beside the tensor's layer.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

from burngen.core import tree
from burngen.record.faults import plain
from burngen.record.layouts import Settings
from burngen.saving.layers import Layer, Run, layers_of

Difference: TypeAlias = tuple[str, str, str]
"""A path, what the module has there, and what the file has."""

# Files of any release have these names, whatever the layers come to be called.
_RUNS, _DROPOUT, _IDENTITY = "Sequential", "Dropout", "Identity"


def stated_settings(
    module: object, paths: Collection[str], names: Mapping[str, str], only: tree.Globs | None = None
) -> Settings:
    """What a file says of `module`. `names` has the file's name for each path that it holds."""
    found: dict[str, dict[str, Any]] = {}
    layers, runs = layers_of(module, paths, names, only)
    for run in runs:
        steps = [{layer.name: layer.values} for layer in run.steps]
        found.setdefault(names[run.tensor], {}).setdefault(_RUNS, {})[run.key] = steps
    for layer in layers:
        # A model whose only constant is a dropout keeps the very bytes that Burn writes for it.
        if layer.is_taken and layer.name != _DROPOUT:
            name = next((names[path] for path in layer.tensors if path in names), layer.prefix)
            found.setdefault(name, {})[layer.name] = layer.values
    return found


def differences(
    layers: list[Layer], runs: list[Run], by_path: Settings, by_place: Settings
) -> list[Difference]:
    """Where the module differs from what a file states, in the order of its layers.

    Args:
        by_path: The statements under the file's tensors, by the module's paths for those.
        by_place: Those of the layers without tensors, by prefix.
    """
    found: dict[str, list[Difference]] = {layer.prefix: [] for layer in layers}
    done = set()
    for run in runs:
        if _is_steps(steps := by_path.get(run.tensor, {}).get(_RUNS, {}).get(run.key)):
            found.setdefault(f"{run.path}.", []).extend(_in_run(run, steps))
            done |= {layer.prefix for layer in run.members}
    for layer in layers:
        if layer.is_taken and layer.prefix not in done:
            stated = [by_path.get(x, {}) for x in layer.tensors] or [by_place.get(layer.prefix, {})]
            own = next((one for one in stated if layer.name in one), stated[0])
            found[layer.prefix] += _in_layer(layer, own)
    return [one for some in found.values() for one in some]


def _is_steps(steps: Any) -> bool:
    return isinstance(steps, list) and all(
        isinstance(step, dict) and [*map(type, step.values())] == [dict] for step in steps
    )


def _in_run(run: Run, steps: Any) -> Iterator[Difference]:
    if len(steps) == len(run.steps):
        for layer, stated in zip(run.steps, steps, strict=True):
            yield from _in_layer(layer, stated)
        return
    ours = " then ".join(layer.name for layer in run.steps)
    theirs = " then ".join(name for step in steps for name in step)
    nothing = "no layer that acts in inference"
    yield run.path, ours or nothing, plain(theirs or nothing)


def _in_layer(layer: Layer, stated: Mapping[str, Any]) -> Iterator[Difference]:
    """Each setting that both have and differ in. Another class is the one difference."""
    classes = [name for name in stated if name != _RUNS]
    is_other = classes and layer.name not in classes and layer.is_innermost
    if is_other and not (layer.is_idle and classes[-1] in (_DROPOUT, _IDENTITY)):
        yield layer.prefix[:-1], layer.name, plain(classes[-1])
    for key, theirs in stated.get(layer.name, {}).items():
        if key not in layer.values or _same(own := layer.values[key], theirs):
            continue
        synonyms = layer.synonyms(key)
        if not all(any(_same(one, x) for one in synonyms) for x in (own, theirs)):
            yield _narrowed(layer.prefix + key, own, theirs)


def _narrowed(path: str, ours: Any, theirs: Any) -> Difference:
    """Of two long lists, the first items that differ, which a shortened text might not reach."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs) > 8:
        at = next(at for at, item in enumerate(ours) if item != theirs[at])
        return path, f"{_shown(ours[at])} at {at}", _shown(theirs[at])
    return path, _shown(ours), _shown(theirs)


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-7)  # One may have been a float32.
    return bool(ours == theirs)


def _shown(value: Any) -> str:
    return plain(value).replace("[", "(").replace("]", ")")
