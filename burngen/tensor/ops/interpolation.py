"""Resizing the trailing axes of `[batch, channels, *spatial]`, one axis after another."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

from burngen.backend.lengths import is_dynamic, least
from burngen.backend.recording import refuse
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor import Tensor, where
from burngen.tensor.checks import is_known
from burngen.tensor.dtypes import FLOAT32, INT32, DType, is_half
from burngen.tensor.operation import convert_dtype
from burngen.tensor.ops import inputs, settings
from burngen.tensor.ops.settings import Sizes
from burngen.tensor.public import public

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


def _resized(
    x: Tensor, axis: int, count: int, factor: float | None, method: str, align_corners: bool
) -> Tensor:
    size = x.shape[axis]
    if is_dynamic(factor):  # It is whole, so the two sizes say the same.
        factor = None
    elif factor is None and is_known(size) and is_known(count) and count % size == 0:
        factor = count / size
    if factor == 1 or (method.startswith("nearest") and factor and factor % 1 == 0):
        return x.repeat(int(factor), axis)

    def spot(index: Tensor) -> Tensor:
        inside = index.maximum(0).minimum(size - 1)
        return x[(slice(None),) * axis + (_beside(x, inside),)]

    dtype = FLOAT32 if is_half(x.dtype) else x.dtype
    sources = _sources(size, count, factor, method, align_corners, dtype)
    below = sources.floor()
    index = convert_dtype(below, dtype=INT32)
    if method.startswith("nearest"):
        return spot(index)
    fraction = (sources - below).reshape((count,) + (1,) * (x.ndim - axis - 1))
    first, *others = (
        spot(index + offset) * _beside(x, weight)
        for offset, weight in _weights(method, fraction).items()
    )
    return cast(Tensor, sum(others, first))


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
