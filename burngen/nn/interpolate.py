"""Layers that resize. `F.interpolate` does the same with PyTorch's defaults."""

from collections.abc import Sequence

from burngen.base import Module
from burngen.derive import module
from burngen.nn.layer_errors import names_layer
from burngen.tensor import Tensor
from burngen.tensor.ops import interpolation, settings
from burngen.tensor.ops.conv import images
from burngen.tensor.ops.interpolation import Factors
from burngen.tensor.ops.settings import Sizes


@module
class Interpolate1d(Module):
    """Interpolate2d for the one axis of `[batch, channels, length]`."""

    output_size: int | None
    scale_factor: float | None
    mode: str
    align_corners: bool

    def __init__(
        self,
        output_size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool = True,
    ) -> None:
        place = "Interpolate1d"
        sizes, factors = interpolation.target(place, 1, output_size, scale_factor, "output_size")
        self.output_size, self.scale_factor = sizes and sizes[0], factors and factors[0]
        self.mode = interpolation.method_of(place, mode, 1)
        self.align_corners = settings.flag(place, "align_corners", align_corners)

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        factors = None if self.scale_factor is None else [self.scale_factor]
        return _resize(self, images("interpolate", x, 1), factors)


@module
class Interpolate2d(Module):
    """Resize `[batch, channels, height, width]` to `output_size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear" or "cubic", as in `F.interpolate`. Two things
    are as in Burn, and unlike PyTorch's Upsample. `align_corners` is true by default, and the
    nearest modes ignore it. And a scale factor only chooses the size, `floor(n * scale_factor)`.
    """

    output_size: tuple[int, int] | None
    scale_factor: tuple[float, float] | None
    mode: str
    align_corners: bool

    def __init__(
        self,
        output_size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool = True,
    ) -> None:
        place = "Interpolate2d"
        self.output_size, self.scale_factor = interpolation.target(
            place, 2, output_size, scale_factor, "output_size"
        )
        self.mode = interpolation.method_of(place, mode, 2)
        self.align_corners = settings.flag(place, "align_corners", align_corners)

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return _resize(self, images("interpolate", x, 2), self.scale_factor)


def _resize(
    layer: Interpolate1d | Interpolate2d, x: Tensor, factors: Sequence[float] | None
) -> Tensor:
    size: Sizes | None = layer.output_size
    if factors is not None and not all(float(each).is_integer() for each in factors):
        axes = zip(x.shape[2:], factors, strict=True)
        size, factors = [interpolation.scaled_size("interpolate", *axis) for axis in axes], None
    aligned = layer.align_corners and not layer.mode.startswith("nearest")
    return interpolation.interpolate(x, size, factors, layer.mode, aligned)
