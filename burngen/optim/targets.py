"""Which parameters a step updates, and at which rate. `name` is the optimizer's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from burngen.core import ParamId, tree
from burngen.core.tensors import placement
from burngen.errors import ArgumentError, GradientError, ShapeError
from burngen.optim.gradients import GradientsParams, paths_by_id, trainable
from burngen.tensor import Tensor
from burngen.tensor.dtypes import FLOAT32, DType, is_half


def targets(name: str, model: Any, grads: GradientsParams) -> dict[ParamId, Tensor]:
    """The parameters that have a gradient, after checking that every gradient fits one."""
    place = f"{name}.step"
    if not isinstance(grads, GradientsParams):
        raise ArgumentError(
            f"{place}: expected (model, GradientsParams), got {type(grads).__name__} second. "
            "Convert with optim.GradientsParams.from_grads(loss.backward(), model)."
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
        if placement(param) != placement(given[id]) and param.device != given[id].device:
            raise GradientError(
                f"{place}: {paths_by_id(model)[id][0]} is on {param.device}, but its gradient "
                f"is on {given[id].device}. Move it with grads.to_device(device)."
            )
    return params


def _fits(param: DType, grad: DType) -> bool:
    """A half-precision copy gives gradients for its original, and their sums are float32."""
    return grad == FLOAT32 if is_half(param) else is_half(grad)


def rate_groups(
    name: str, lr: object, model: Any, params: dict[ParamId, Tensor]
) -> dict[ParamId, int]:
    """For each parameter, the position of its learning rate."""
    if not isinstance(lr, Mapping):
        return dict.fromkeys(params, 0)
    paths, place = paths_by_id(model), f"{name}: lr"
    named = [(path, id) for id, known in paths.items() for path in known]
    groups: dict[ParamId, int] = {}
    for position, glob in enumerate(lr):
        chosen = [id for id in tree.select(named, glob, place) if id not in groups]
        if not chosen and glob != "*":
            raise ArgumentError(
                f"{place}: earlier globs take every path that {glob!r} matches. The first "
                "match wins, so put the narrower glob first."
            )
        groups.update(dict.fromkeys(chosen, position))
    for id in params.keys() - groups.keys():
        raise ArgumentError(f'{place}: no glob matches {paths[id][0]}. End the dict with "*".')
    return {id: groups[id] for id in params}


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
