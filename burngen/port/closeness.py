"""How far a port's results and gradients are from PyTorch's."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from burngen import containers
from burngen.port.values import is_data
from burngen.tensor import Tensor

_HUGE = 1e9


def arrays_in(result: Any) -> list[Any]:
    """Its tensors and numbers as arrays, and anything else but None as it is."""

    def array(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor | Tensor):
            return np.array(leaf.detach().numpy())
        return np.asarray(leaf) if is_data(leaf) or isinstance(leaf, np.ndarray) else leaf

    return [array(leaf) for leaf in containers.leaves(result) if leaf is not None]


def fault(actual: list[Any], expected: list[Any], tolerance: float) -> str:
    """What is wrong with the first result that differs, or nothing."""
    if others := [type(one).__name__ for one in expected if not isinstance(one, np.ndarray)]:
        return f"PyTorch returns a {others[0]}. Turn that off, or return its tensors"
    if len(actual) != len(expected):
        return f"it gives {len(actual)} values, not {len(expected)}"
    for at, (a, b) in enumerate(zip(actual, expected, strict=True)):
        name = f"output {at}" if len(actual) > 1 else "its output"
        if getattr(a, "shape", None) != b.shape:
            return f"{name} has shape {getattr(a, 'shape', None)}, not {b.shape}"
        if a.dtype.kind != b.dtype.kind:
            return f"{name} is {a.dtype}, not {b.dtype}"
        if (gap := error(a, b)) > tolerance:
            how = f"is off by {gap:.2g} of its largest value" if gap < _HUGE else "has other values"
            return f"{name} {how}"
    return ""


def error(actual: Any, expected: Any) -> float:
    """A share of the largest expected value. Where PyTorch has a nan, any value will do."""
    if not isinstance(expected, np.ndarray) or actual.shape != expected.shape:
        return 0.0
    if expected.dtype.kind != "f":
        return _HUGE * (not np.array_equal(actual, expected))
    is_plain = np.abs(expected) < _HUGE  # A mask's huge entries must not hide the rest.
    others = np.isclose(actual, expected, rtol=1e-3) | np.isnan(expected) | is_plain
    gap = np.abs(actual - expected)[is_plain].max(initial=0)
    scale = max(np.abs(expected[is_plain]).max(initial=0), 1e-6)
    return float(gap / scale) if others.all() and np.isfinite(gap) else _HUGE


def gradient_errors(actual: list[Any], expected: list[Any]) -> Any:
    """Each as a share of its own norm, or of the largest's: some are 0 but for rounding."""
    gaps, norms = np.zeros((2, len(expected) + 1))
    for at, (a, b) in enumerate(zip(actual, expected, strict=True)):
        finite = np.isfinite(b)
        gaps[at], norms[at] = np.linalg.norm((a - b)[finite]), np.linalg.norm(b[finite])
    return np.nan_to_num(gaps / np.maximum(norms, 1e-3 * norms.max() + 1e-12), nan=_HUGE)
