"""Resizing the trailing axes of `[batch, channels, *spatial]`, one axis after another."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from burngen.backend import Array
from burngen.backend.context import context
from burngen.backend.kernels.numpy_resizing import BLOCK, Band
from burngen.backend.lengths import is_dynamic, least
from burngen.backend.recording import refuse
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor import Tensor, where
from burngen.tensor.checks import is_known
from burngen.tensor.dtypes import FLOAT32, INT32, DType, is_half
from burngen.tensor.operation import convert_dtype, op
from burngen.tensor.ops import inputs, settings
from burngen.tensor.ops.settings import Sizes
from burngen.tensor.public import public
from burngen.tensor.retention import reads

Factors: TypeAlias = float | Sequence[float]
"""One number for each spatial axis, or one for all."""

# Each mode's method, and the number of axes that its name implies.
MODES = {
    "nearest": ("nearest", None),
    "nearest-exact": ("nearest-exact", None),
    "linear": ("linear", None),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "cubic": ("cubic", None),
    "bicubic": ("cubic", 2),
}
_SHARPNESS = -0.75  # Of the cubic kernel, as in PyTorch and Burn.
_FEW_REPEATS = 4  # Adding this many slices is quicker than a product.
_SHORT = 1 << 15  # The matrix of a longer axis takes too much memory to keep.


@public
def interpolate(
    x: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> Tensor:
    """Resize the trailing axes of `[batch, channels, *spatial]`, as PyTorch does.

    Shrinking applies no antialiasing.

    Args:
        size: The new size of each spatial axis, or one for all.
        scale_factor: In place of `size`: an axis of size n becomes `floor(n * scale_factor)`.
        mode: "nearest", "nearest-exact" (by the centres of the elements), "linear" or "cubic".
            PyTorch's "bilinear", "trilinear" and "bicubic" also require that number of axes.
        align_corners: For linear and cubic: line up the centres of the first and last elements,
            and not their outer edges.
    """
    place = "interpolate"
    x = inputs.floats(place, x)
    if x.ndim < 3 or 0 in x.shape[2:]:
        raise inputs.misshapen(place, "an input", ["batch", "channels", "length", "..."], x)
    sizes, factors = target(place, x.ndim - 2, size, scale_factor)
    method = method_of(place, mode, x.ndim - 2)
    if settings.flag(place, "align_corners", align_corners) and method.startswith("nearest"):
        raise ArgumentError(f"{place}: align_corners has no meaning for {mode!r}. Leave it out.")
    out = x.astype(FLOAT32) if is_half(x.dtype) and not method.startswith("nearest") else x
    # The first axis goes last: there, whole rows are copied at once.
    for at in reversed(range(x.ndim - 2)):
        factor = None if factors is None else factors[at]
        count = sizes[at] if sizes else scaled_size(place, x.shape[at + 2], factor)
        out = _resized(out, at + 2, count, factor, method, align_corners)
    return out if out.dtype == x.dtype else out.astype(x.dtype)


def target(
    place: str, axes: int, size: Sizes | None, scale_factor: Factors | None, name: str = "size"
) -> tuple[Any, Any]:
    """The sizes and the factors, checked and for each axis. Exactly one of them is None."""
    if (size is None) == (scale_factor is None):
        raise ArgumentError(f"{place}: give either {name} or scale_factor, and not both.")
    if size is not None:
        return settings.counts(place, name, size, axes), None
    given = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * axes
    if len(given) != axes:
        raise ArgumentError(
            f"{place}: scale_factor must be a number or a sequence of {axes}, got {scale_factor!r}."
        )
    return None, tuple(settings.number(place, "scale_factor", each, above=0) for each in given)


def method_of(place: str, mode: str, axes: int) -> str:
    """The method that `mode` names, which must suit this number of spatial axes."""
    method, implied = MODES[settings.choice(place, "mode", mode, MODES)]
    if implied not in (None, axes):
        raise ArgumentError(
            f'{place}: mode "{mode}" resizes {implied} axes, but there are {axes} after the batch '
            f'and the channels. "{method}" takes any number.'
        )
    return method


def scaled_size(place: str, size: int, factor: Any) -> int:
    """`floor(size * factor)`, which must not be 0."""
    if is_dynamic(factor):
        return cast(int, size * factor)
    if is_dynamic(size):
        numerator, denominator = factor.as_integer_ratio()
        if denominator > 1024:
            refuse(
                "A dynamic axis can be scaled only by a multiple of 1/1024, such as 1.5, and not "
                f"by {factor}. Give F.interpolate a size, such as x.shape[2] * 2 // 3."
            )
        count: int = size * numerator // denominator
    else:
        count = math.floor(size * factor)
    if count < 1:
        raise ShapeError(f"{place}: a scale_factor of {factor} leaves nothing of a size of {size}.")
    return count


class _Resizing(NamedTuple):
    """How an axis is resized. Positions and weights are computed in `dtype`."""

    size: int
    new_size: int
    factor: float | None
    method: str
    align_corners: bool
    dtype: DType

    @property
    def repeats(self) -> int | None:
        """How often each element is repeated, if that is all that happens."""
        factor = self.factor
        if factor and (factor == 1 or (self.method.startswith("nearest") and factor % 1 == 0)):
            return int(factor)
        return None


def _resized(
    x: Tensor, axis: int, count: int, factor: float | None, method: str, align_corners: bool
) -> Tensor:
    size = x.shape[axis]
    if is_dynamic(factor):  # It is whole, so the two sizes say the same.
        factor = None
    elif factor is None and is_known(size) and is_known(count) and count % size == 0:
        factor = count / size
    dtype = FLOAT32 if is_half(x.dtype) else x.dtype
    how = _Resizing(size, count, factor, method, align_corners, dtype)
    # With only a few lines along the axis, the matrix would be larger than the data.
    if context.recording is None and type(x._array) is np.ndarray and x.size >= BLOCK * size:
        return _by_matrix(x, axis=axis, how=how)
    return _by_gathering(x, axis=axis, how=how)


@op(promote="float", raw_rule=True, name="interpolate")
def _by_matrix(x: Array, *, axis: int, how: _Resizing) -> Array:
    return _matrix(how).apply(x, axis)


@_by_matrix.vjp
@reads()
def _by_matrix_vjp(grad: Array, out: Array, x: Array, *, axis: int, how: _Resizing) -> Array:
    if (repeats := how.repeats) and repeats <= _FEW_REPEATS:
        lead = (slice(None),) * axis
        return functools.reduce(np.add, (grad[*lead, at::repeats] for at in range(repeats)))
    return _matrix(how).T.apply(grad, axis)


@_by_matrix.composed
def _by_gathering(x: Tensor, *, axis: int, how: _Resizing) -> Tensor:
    if how.repeats:
        return x.repeat(how.repeats, axis)

    def term(index: Tensor, weight: Tensor | None) -> Tensor:
        taken = x[(slice(None),) * axis + (_beside(x, index),)]
        return taken if weight is None else taken * _beside(x, weight)

    first, *others = (term(*tap) for tap in _taps(how, x.ndim - axis - 1))
    return sum(others, first)


def _matrix(how: _Resizing) -> Band:
    return (_kept_matrix if how.size + how.new_size <= _SHORT else _new_matrix)(how)


def _new_matrix(how: _Resizing) -> Band:
    shape, rows = (how.new_size, how.size), np.arange(how.new_size)
    if how.repeats or how.method.startswith("nearest"):
        columns = rows // how.repeats if how.repeats else next(_taps(how))[0]._array
        return Band(shape, rows, columns, np.ones(len(rows), how.dtype), selects=True)
    indices, weights = zip(*_taps(how), strict=True)
    columns, values = (np.concatenate([x._array for x in each]) for each in (indices, weights))
    return Band(shape, np.tile(rows, len(indices)), columns, values)


_kept_matrix = functools.lru_cache(32)(_new_matrix)


def _taps(how: _Resizing, later_axes: int = 0) -> Iterator[tuple[Tensor, Tensor | None]]:
    """For each neighbour that the outputs read: its indices, and its weights if it has any."""

    def inside(index: Tensor) -> Tensor:
        return index.maximum(0).minimum(how.size - 1)

    sources = _sources(*how)
    below = sources.floor()
    index = convert_dtype(below, dtype=INT32)
    if how.method.startswith("nearest"):
        yield inside(index), None
        return
    fraction = (sources - below).reshape((how.new_size,) + (1,) * later_axes)
    for offset, weight in _weights(how.method, fraction).items():
        yield inside(index + offset), weight


def _sources(
    size: int, count: int, factor: float | None, method: str, align_corners: bool, dtype: DType
) -> Tensor:
    """Where in the input each output lies. On the host, so that every backend rounds alike."""

    def number(value: float) -> Tensor:
        return Tensor.full((), value, dtype, "numpy")

    outputs = Tensor.arange(count, dtype=dtype, device="numpy")
    if align_corners:
        return outputs * (number(size - 1) / number(count - 1).maximum(1))
    ratio = number(size) / number(count) if factor is None else number(1 / factor)
    if method == "nearest" and factor is None and is_dynamic(size, count):
        # Python repeats each element if `count` is a multiple. The centres round to the same.
        return (outputs + number(1 - least(count % size, 1)) / 2) * ratio
    if method == "nearest":
        return outputs * ratio
    centres = (outputs + 0.5) * ratio
    if method == "linear" and factor is not None:
        # PyTorch leaves an axis alone if the factor is too near 1 to change its size.
        return where(number(count) == number(size), outputs, centres - 0.5)
    return centres if method == "nearest-exact" else centres - 0.5


def _weights(method: str, t: Tensor) -> dict[int, Tensor]:
    """The weight of each neighbour, by its offset, for a point `t` past neighbour 0."""
    if method == "linear":
        return {0: 1 - t, 1: t}

    def near(distance: Tensor) -> Tensor:
        return ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance * distance + 1

    def far(distance: Tensor) -> Tensor:
        return _SHARPNESS * (((distance - 5) * distance + 8) * distance - 4)

    return {-1: far(1 + t), 0: near(t), 1: near(1 - t), 2: far(2 - t)}


def _beside(x: Tensor, hosted: Tensor) -> Any:
    """`hosted` in a form that can meet `x`."""
    return hosted if x.device.backend == "numpy" else hosted.numpy()
