"""Choosing and ordering on NumPy, through the bits of floats.

NumPy's `where` and its stable sort branch on each element, and the processor cannot predict data
without a pattern. Arithmetic on the same bits has no branches, and gives exactly the same results.
"""

import numpy as np

from burngen.backend.protocol import Array

MANY = 2048
"""With fewer elements, the further passes cost more than the branches."""


def where(condition: Array, a: Array, b: Array) -> Array:
    """`np.where`, for float32 arrays and Python numbers."""
    first, second = (np.asarray(x, np.float32).view(np.uint32) for x in (a, b))
    out = (first ^ second) * condition
    out ^= second
    return out.view(np.float32)


def first_in_order(x: Array, k: int, descending: bool) -> Array:
    """The first `k` positions of a stable sort of float32 rows, in which nan is the largest."""
    bits = (x + 0).view(np.int32)  # Adding 0 makes 0.0 of -0.0.
    ranks = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    ranks[np.isnan(x)] = 0x7FFFFFFF
    # With its position in the low half, no key equals another, so any sort is stable.
    keys = (~ranks if descending else ranks).astype(np.int64, order="C")
    keys <<= 32
    keys |= np.arange(x.shape[-1])
    if k < x.shape[-1]:
        keys.partition(k)
    return np.sort(keys[..., :k]).astype(np.int32)


def suits(x: Array) -> bool:
    """Whether `x` is an array for which these functions are faster."""
    return type(x) is np.ndarray and x.size > MANY and x.dtype == np.float32
