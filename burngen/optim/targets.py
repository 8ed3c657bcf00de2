"""Which parameters a step updates, and in which groups. `name` is the optimizer's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from burngen.core import ParamId, tree
from burngen.core.tensors import placement
from burngen.errors import ArgumentError, GradientError, ShapeError
from burngen.optim.gradients import GradientsParams, paths_by_id, trainable
from burngen.tensor import Tensor
from burngen.tensor.dtypes import FLOAT32, DType, is_half


class Group(NamedTuple):
    """Where a parameter's settings lie in the dicts `lr` and `weight_decay`."""

    rate: int = 0
    decay: int | None = None
    """None if `weight_decay` is no dict."""


def targets(name: str, model: Any, grads: GradientsParams) -> dict[ParamId, Tensor]:
    """The parameters that have a gradient, after checking that every gradient fits one."""
    place = f"{name}.step"
    if not isinstance(grads, GradientsParams):
        raise ArgumentError(
            f"{place}: expected (model, GradientsParams), got {type(grads).__name__} second. "
            "Convert with optim.GradientsParams.from_grads(loss.backward(), model), or pass "
            "the dict by path that jax.grad gives for bg.split(model)."
        )
    given = grads._live
    params = {id: x for id, x in trainable(model, place, to_step=True).items() if id in given}
    if len(params) < len(given) or not given:
        raise GradientError(f"{place}: {_unmatched(model, given.keys() - params.keys())}")
    for id, param in params.items():
        mine, theirs = param._array, given[id]._array
        fits = mine.dtype == theirs.dtype or _fits(mine.dtype, theirs.dtype)
        if mine.shape != theirs.shape or not fits:
            raise ShapeError(
                f"{place}: {paths_by_id(model)[id][0]} is {mine.dtype}{list(mine.shape)}, "
                f"but its gradient is {theirs.dtype}{list(theirs.shape)}."
            )
        on_host = type(mine) is type(theirs) is np.ndarray
        is_alike = on_host or placement(param) == placement(given[id])
        if not is_alike and param.device != given[id].device:
            raise GradientError(
                f"{place}: {paths_by_id(model)[id][0]} is on {param.device}, but its gradient "
                f"is on {given[id].device}. Move it with grads.to_device(device)."
            )
    return params


def _fits(param: DType, grad: DType) -> bool:
    """A half-precision copy gives gradients for its original, and their sums are float32."""
    return grad == FLOAT32 if is_half(param) else is_half(grad)


def groups_of(
    name: str, lr: object, decays: object, model: Any, params: dict[ParamId, Tensor]
) -> dict[ParamId, Group]:
    """The group of each parameter. `lr` and `decays` count only if they are dicts."""
    if not isinstance(lr, dict) and not isinstance(decays, dict):
        return dict.fromkeys(params, Group())
    paths = paths_by_id(model)
    rate, decay = (
        _positions(f"{name}: {setting}", given, paths, params) if isinstance(given, dict) else {}
        for setting, given in (("lr", lr), ("weight_decay", decays))
    )
    return {id: Group(rate.get(id, 0), decay.get(id)) for id in params}


def _positions(
    place: str, globs: Iterable[Any], paths: dict[ParamId, list[str]], needed: Iterable[ParamId]
) -> dict[ParamId, int]:
    """For each parameter, the position of the first glob that matches any of its paths."""
    named = [(path, id) for id, known in paths.items() for path in known]
    found: dict[ParamId, int] = {}
    for position, glob in enumerate(globs):
        chosen = [id for id in tree.select(named, glob, place) if id not in found]
        if not chosen and glob != "*":
            raise ArgumentError(
                f"{place}: earlier globs take every path that {glob!r} matches. The first "
                "match wins, so put the narrower glob first."
            )
        found.update(dict.fromkeys(chosen, position))
    for id in needed:
        if id not in found:
            raise ArgumentError(f'{place}: no glob matches {paths[id][0]}. End the dict with "*".')
    return found


def _unmatched(model: Any, ids: set[ParamId]) -> str:
    if not ids:
        return "there are no gradients. Get them with GradientsParams.from_grads."
    paths = paths_by_id(model)
    if frozen := [known[0] for id, known in paths.items() if id in ids]:
        return (
            f"there is a gradient for {frozen[0]}, which does not train in this model. Step the "
            "model that computed the loss, or take the gradient out with grads.remove(id)."
        )
    return (
        f"{len(ids)} gradients match no parameter of {type(model).__name__}. They come from "
        "another model: get them with GradientsParams.from_grads(grads, model) for this one."
    )
