"""Which weights of a tensor share a scale."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from burngen.backend.protocol import Shape
from burngen.core.param import Param
from burngen.core.tree import holders
from burngen.tensor import Tensor
from burngen.tensor.schemes import peaks

Block: TypeAlias = int | Literal["auto", "channel"] | None
Reach: TypeAlias = dict[int, int]
"""How many neighbouring weights feed one output, along each axis on which there can be several."""

_BURN_EXTENT = 255
"""Burn 0.22 stores each extent of a block in a byte."""


def reaches(layers: list[Any]) -> dict[Tensor, Reach]:
    """The reach of each weight whose layer declares its `_input_axes`."""
    found: dict[Tensor, Reach] = {}
    for layer in layers:
        axes = getattr(type(layer), "_input_axes", None)
        weight = holders(layer).get("weight") if axes else None
        if not axes or type(weight) is not Param or weight.ndim < -min(axes):
            continue
        own = {axis: weight.shape[axis] for axis in axes}
        if groups := getattr(type(layer), "_input_groups", None):
            own[axes[0]] //= getattr(layer, groups)
        # A tie must suit every layer that holds it. Where no block can, the first layer decides.
        first = found.get(tensor := weight.val(), own)
        common = {axis: math.gcd(first[axis], own[axis]) for axis in first if axis in own}
        found[tensor] = common if math.prod(common.values()) > 1 else first
    return found


def extents(weight: Tensor, reach: Reach | None, block: Block) -> Shape:
    """The shape of a block, or `()` for one scale."""
    if block is None or 0 in (shape := weight.shape):
        return ()
    if reach is None and block == "auto" and weight.ndim == 2:
        return _for_bare_matrix(weight)
    reach = _presumed(shape, block) if reach is None else reach
    if block == "auto":
        reach = _in_burn(reach)
    elif block != "channel":
        reach = _at_most(block, reach, shape)
    return tuple(reach.get(axis, 1) for axis in range(-len(shape), 0))


def _for_bare_matrix(weight: Tensor) -> Shape:
    """Blocks along the columns, or along the rows if that halves the scales on average."""
    by_column, by_row = (extents(weight, {axis: weight.shape[axis]}, "auto") for axis in (-2, -1))
    floats = weight.numpy().astype(np.float32, copy=False)
    is_finer = 2 * peaks(floats, by_row).mean() < peaks(floats, by_column).mean()
    return by_row if is_finer else by_column


def _presumed(shape: Shape, block: Block) -> Reach:
    """For a bare parameter. A matrix is taken for a Linear's, and anything larger for a kernel."""
    first = (len(shape) > 2) - len(shape)
    # Three axes may also be a stack of matrices. The middle one is an input either way.
    is_one = len(shape) == 2 or (len(shape) == 3 and block == "auto")
    return {axis: shape[axis] for axis in range(first, first + 1 if is_one else 0)}


def _in_burn(reach: Reach) -> Reach:
    """The largest block that Burn reads, unless that has a scale for every weight."""
    fitted = {axis: _divisor(size, _BURN_EXTENT) for axis, size in reach.items()}
    return fitted if math.prod(fitted.values()) > 1 else reach


def _at_most(room: int, reach: Reach, shape: Shape) -> Reach:
    """A block of up to `room` weights. It may leave a short one at the end of its first axis."""
    fitted: Reach = {}
    for axis, size in reach.items():
        may_be_short = not fitted and size == shape[axis]
        fitted[axis] = min(size, room) if may_be_short else _divisor(size, room)
        room //= fitted[axis]
    return fitted


def _divisor(size: int, most: int) -> int:
    """The largest divisor of `size` up to `most`."""
    return next(n for n in range(min(size, most), 0, -1) if size % n == 0)
