"""Moves PyTorch's tensors into a port: its weights, and in the same way its gradients and flags."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from burngen.core import tree
from burngen.core.param import Param
from burngen.port.structure import Structure, dtype_of
from burngen.scaffold.classes import pattern


def array_of(tensor: torch.Tensor) -> Any:
    return tensor.detach().to_dense().to(getattr(torch, dtype_of(tensor))).numpy()


def transferred(structure: Structure, port: Any, value: Callable[[Any], Any] = array_of) -> Any:
    """A copy of `port` with `value(tensor)` for each of PyTorch's, in burngen's layout."""
    arrays = {name: value(tensor) for name, tensor in structure.tensors().items()}
    new = port.clone()
    new.load_state_dict(arrays, layout="pytorch")
    return new


def frozen_globs(structure: Structure, port: Any) -> list[str]:
    """Few globs for the parameters that do not train. Running statistics still move."""

    def flag(tensor: torch.Tensor) -> Any:
        is_frozen = isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad
        return np.full(tensor.shape, is_frozen, dtype_of(tensor))

    if all(one.requires_grad for one in structure.model.parameters()):
        return []
    leaves = tree.leaves(transferred(structure, port, flag))
    flags = {path: isinstance(x, Param) and bool(x.numpy().all()) for path, x in leaves}
    flags = {path: flags[path] for path, x in leaves if isinstance(x, Param) or "running_" in path}
    found: list[str] = []
    for path in (path for path, is_frozen in flags.items() if is_frozen):
        keys = tuple(path.split("."))
        starts = [keys[:end] for end in range(1, len(keys) + 1)]
        globs = [glob for start in starts for glob in (pattern(start), ".".join(start))]
        if not tree.matches(path, found):
            fits = (x for x in globs if all(flags[one] for one in flags if tree.matches(one, x)))
            found.append(next(fits))
    return found
