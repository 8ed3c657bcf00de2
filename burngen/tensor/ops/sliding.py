"""Windows whose size or step is a dynamic size, which no target's own pooling can take."""

from __future__ import annotations

from burngen.backend.kernels import Window
from burngen.backend.lengths import equal, replaced
from burngen.tensor.nodes import taken
from burngen.tensor.ops.arithmetic import where
from burngen.tensor.tensor import Tensor


def unfolded(x: Tensor, window: Window, at: int) -> Tensor:
    """The padded `x`, with spatial axis `at` replaced by two: the taps and positions."""
    axis, size = at + 2, window.size[at]
    count = (x.shape[axis] - window.span[at]) // window.stride[at] + 1
    if equal(size, x.shape[axis]):  # The one window covers the axis, as in global pooling.
        return x.reshape(replaced(x.shape, axis, size, 1))
    taps = Tensor.arange(size).unsqueeze(1) * window.dilation[at]
    return taken(x, axis, taps + Tensor.arange(count) * window.stride[at])


def adaptive_means(x: Tensor, axis: int, count: int) -> Tensor:
    """The means of `count` windows that cover `axis`, and whose lengths may differ by one."""
    size = x.shape[axis]
    edges = Tensor.arange(count, dtype="int64") * size  # A long sequence would overflow int32.
    starts, stops = edges // count, (edges + (size + count - 1)) // count
    places = Tensor.arange((size - 1) // count + 2).unsqueeze(1) + starts
    after = (1,) * (x.ndim - axis - 1)
    inside = (places < stops).reshape(*places.shape, *after)
    totals = where(inside, taken(x, axis, places.minimum(size - 1)), 0).sum(axis)
    return totals / (stops - starts).reshape(count, *after)
