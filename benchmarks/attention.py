"""Causal attention over long sequences on NumPy, against PyTorch's fused kernel.

Memory is how much the peak of a fresh process grows, with the inputs already made.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.harness import Result, in_new_process, peak_mb, race

HEADS, WIDTH = 8, 64
LIMIT_MB = 100


def _work(library: str, length: int, trains: bool) -> Callable[[], Any]:
    """Gives the result, or the key's gradient if it trains."""
    arrays = np.random.default_rng(0).standard_normal((3, 1, HEADS, length, WIDTH), np.float32)
    if library == "PyTorch":
        import torch

        twins = [torch.from_numpy(array).requires_grad_(trains) for array in arrays]

        def theirs() -> Any:
            out = torch.nn.functional.scaled_dot_product_attention(*twins, is_causal=True)
            return torch.autograd.grad((out * out).sum(), twins)[1] if trains else out

        return theirs

    from burngen.nn import functional as F
    from burngen.tensor import wrap

    # A temporary copy would raise the process's peak, and so hide part of what is measured.
    inputs = [wrap(array).set_require_grad(trains) for array in arrays]

    def ours() -> Any:
        out = F.attention(*inputs, causal=True)
        return inputs[1].grad((out * out).sum().backward()) if trains else out

    return ours


def _growth(library: str, length: int, trains: bool) -> float:
    _work(library, 64, trains)()  # Loads the kernels and starts their threads.
    work = _work(library, length, trains)
    before = peak_mb()
    work()
    return peak_mb() - before


def _compared(name: str, length: int, trains: bool) -> list[Result]:
    libraries = "burngen", "PyTorch"
    ours, peer = (in_new_process(_growth, library, length, trains) for library in libraries)
    works = {library: _work(library, length, trains) for library in libraries}
    np.testing.assert_allclose(*(work().numpy() for work in works.values()), rtol=0, atol=1e-3)
    times, work = race(works, rounds=2, calls=1), f"Attention at length {length:,}, {name}"
    target = 2 if trains else round(LIMIT_MB / peer, 1)
    return [
        Result(f"{work}: memory", ours, peer, "PyTorch", target, unit="MB"),
        Result(f"{work}: time", times["burngen"], times["PyTorch"], "PyTorch", None),
    ]


def run() -> list[Result]:
    return [*_compared("inference", 8192, False), *_compared("a training step", 4096, True)]
