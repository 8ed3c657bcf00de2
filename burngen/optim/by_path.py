"""Matching a dict of gradients by path, as `jax.grad` gives for `bg.split`, with a module."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from burngen.backend import backend_of
from burngen.backend.registry import is_jax_array
from burngen.core import Param, ParamId, tree
from burngen.errors import GradientError
from burngen.tensor import Tensor, wrap
from burngen.tensor.dtypes import FLOAT32, is_float, is_half
from burngen.tensor.tape import FROM_GRADIENT

_SHOWN = 10


def by_id(place: str, grads: Mapping[Any, Any], module: Any) -> dict[ParamId, Tensor]:
    """The gradients by id, each where its parameter is. Those that are None are left out.

    Raises:
        GradientError: With the paths that do not fit.
    """
    leaves, problems = tree.stored(module), []
    # By path and object, since a frozen copy may have the id of a parameter that trains.
    trains = {path: x for path, x in leaves.items() if isinstance(x, Param) and x.is_require_grad}
    given: dict[int, str] = {}
    for path, grad in grads.items():
        if path not in leaves:
            problems.append(f"{path!r}: no such path. {tree.suggest(str(path), trains)}")
        elif grad is None:
            continue
        elif path not in trains:
            problems.append(f"{path}: does not train. Leave it out, or use unfreeze() or train().")
        elif (first := given.setdefault(id(trains[path]), path)) != path:
            problems.append(f"{path}: is tied to {first}. Give their sum once.")
        elif misfit := _misfit(grad, trains[path]):
            problems.append(f"{path}: {misfit}")
        if len(problems) > _SHOWN:  # Each suggestion reads every path.
            break
    named = {id(trains[path]) for path in grads if path in trains}
    for path, param in tree.unique(trains.items()):
        if id(param) not in named:
            problems.append(f"{path}: missing. To leave it alone, give None, or freeze it.")
    if problems or not given:
        lines = [*problems[:_SHOWN], "and more"] if len(problems) > _SHOWN else problems
        head = f"{place}: these gradients do not fit {type(module).__name__}."
        raise GradientError(
            "\n  ".join([head, *(lines or ["There are none."])])
            + "\nPass what jax.grad gives for the dict of bg.split(model), for this very model."
        )
    return {trains[path].id: _placed(grads[path], trains[path]) for path in given.values()}


def _misfit(grad: Any, param: Param) -> str | None:
    if not (isinstance(grad, Tensor | np.ndarray | np.generic) or is_jax_array(grad)):
        return f"expected an array, got {type(grad).__name__}."
    if grad.shape == param.shape and isinstance(grad.dtype, np.dtype) and is_float(grad.dtype):
        return None
    return f"expected floats of shape {list(param.shape)}, got {grad.dtype}{list(grad.shape)}."


def _placed(grad: Any, param: Param) -> Tensor:
    """`grad` as a tensor beside `param`, and at least as precise unless it is in half precision."""
    dtype = grad.dtype if is_half(grad.dtype) else FLOAT32 if is_half(param.dtype) else param.dtype
    backend = backend_of(param._array)
    array = Tensor(grad, dtype, "numpy" if backend.name == "numpy" else None)._array
    return wrap(backend.put_like(array, param._array), FROM_GRADIENT)
