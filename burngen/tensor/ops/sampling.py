"""Random choices and orders. They are made of uniform draws, so they work under `bg.jit`."""

from __future__ import annotations

import math

import numpy as np

from burngen.backend import DeviceLike
from burngen.backend.tracing import require
from burngen.errors import ArgumentError
from burngen.tensor import random as draws
from burngen.tensor.advice import advise_on_arguments
from burngen.tensor.checks import one_axis
from burngen.tensor.convert import device_or_default
from burngen.tensor.dtypes import FLOAT32, promote
from burngen.tensor.ops import settings
from burngen.tensor.tensor import Tensor, wrap


@advise_on_arguments
def categorical(logits: Tensor, axis: int = -1) -> Tensor:
    """Draw an int32 position along `axis`, with the probabilities `softmax(logits, axis)`.

    A logit of -inf is never drawn. For probabilities, write `p.log().categorical()`.
    """
    axis = one_axis("categorical", axis, logits.shape)
    dtype = promote("float", logits.dtype, FLOAT32)
    uniform = wrap(draws.uniform(logits.shape, dtype, logits.device))
    logits = logits.detach().astype(dtype)
    peak = logits.max(axis, keepdims=True)
    message = "categorical: expected a finite logit in each row, and no nan or +inf."
    require(peak.isfinite()._array, message, error=ArgumentError)
    gumbel = -(-uniform.maximum(float(np.finfo(dtype).tiny)).log()).log()
    return (logits - peak + gumbel).argmax(axis)


def permutation(n: int, device: DeviceLike | None = None) -> Tensor:
    """The int32 numbers from 0 to `n - 1`, in a random order. `x[order]` shuffles rows."""
    n, target = settings.count("permutation", "n", n, least=0), device_or_default(device)
    order = wrap(draws.uniform((n,), FLOAT32, target)).argsort()
    # Equal draws keep their order, so sort again until a pair is unlikely to tie every time.
    for _ in range(math.ceil((2 * n.bit_length() + 10) / 23) - 1):
        order = order[wrap(draws.uniform((n,), FLOAT32, target)).argsort()]
    return order
