"""Where the channels of a NumPy array `[batch, channels, *spatial]` lie in memory.

Large convolutions return arrays whose channels are last in memory. The shape does not show it, and
elementwise operations keep it, so a whole network runs without transposing. Any kernel is correct
on either layout; those that ask here are also fast on both.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from burngen.backend.protocol import Array

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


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


def per_channel(values: Array, x: Array) -> Array:
    """`[channels]` or `[batch, channels]`, shaped to broadcast against `x`, on either backend."""
    if not is_channels_last(x):
        return values.reshape(values.shape + (1,) * (x.ndim - 2))
    # NumPy's inner loop then runs along a whole row of the image, not along one pixel's channels.
    pixel = values.reshape(-1, *(1,) * (x.ndim - 2), x.shape[1])
    return channels_first(pixel.repeat(x.shape[-1], -2))


def unbuffered(kernel: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """For a kernel that mostly broadcasts what `per_channel` gives, which is then a third faster.

    NumPy copies a broadcast operand into its buffer, unless the inner loop is as long as that.
    """

    @functools.wraps(kernel)
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with np.errstate():  # It restores the buffer's size too.
            np.setbufsize(1024)
            return kernel(*args, **kwargs)

    return run
