"""Master weights: the float32 values of half-precision parameters, kept in the optimizer's state.

A step of 1e-3 is less than half the gap between 1 and the next bfloat16, so rounding each result
would lose every step. The steps add up in the master, and the parameter is the master rounded.
"""

from __future__ import annotations

from burngen.optim.gradients import widened
from burngen.tensor import Tensor, where, wrap


def exact(param: Tensor, master: Tensor | None) -> Tensor:
    """`param` in at least float32, with the digits that its master has beyond it.

    An element that is not its master rounded has been changed since the last step, as by a clamp
    or a load, and its new value counts.
    """
    wide = widened(param)
    if master is None or wide is param:
        return wide
    # The bits are compared, since XLA may skip a rounding whose result is only used as a float.
    bits = f"uint{8 * param.dtype.itemsize}"
    rounded = master.astype(param.dtype)
    return where(wrap(rounded._array.view(bits) == param._array.view(bits)), master, wide)
