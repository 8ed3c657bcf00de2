"""Where the channels of a NumPy array `[batch, channels, *spatial]` lie in memory.

Large convolutions return arrays whose channels are last in memory. The shape does not show it, and
elementwise operations keep it, so a whole network runs without transposing. Any kernel is correct
on either layout; those that ask here are also fast on both.
"""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def channels_last(x: Array) -> Array:
    """A view of `[batch, channels, ...]` as `[batch, ..., channels]`."""
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_first(x: Array) -> Array:
    """The inverse of `channels_last`."""
    return x.transpose(0, -1, *range(1, x.ndim - 1))


def is_channels_last(x: object) -> bool:
    """Whether `x` is a NumPy array with several channels, which are neighbours in memory."""
    if type(x) is not np.ndarray or x.ndim < 3 or x.flags.c_contiguous:
        return False
    return bool(x.shape[1] > 1 and x.strides[1] == x.itemsize)


def per_channel(vector: Any, x: Any) -> Any:
    """One value for each channel, shaped to broadcast against `x`, on either backend."""
    if not is_channels_last(x):
        return vector.reshape((-1,) + (1,) * (x.ndim - 2))
    # NumPy's inner loop then runs along a whole row of the image, not along one pixel's channels.
    row = np.empty((1,) * (x.ndim - 2) + (x.shape[-1], x.shape[1]), vector.dtype)
    row[...] = vector.reshape(-1)
    return channels_first(row)
