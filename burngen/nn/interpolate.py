"""Layers that resize. `F.interpolate` does the same with PyTorch's defaults."""

from burngen.derive import module
from burngen.nn.ranks import PerAxis, Ranked, as_field
from burngen.tensor import Tensor
from burngen.tensor.ops import interpolation, settings
from burngen.tensor.ops.conv import images
from burngen.tensor.ops.interpolation import Factors
from burngen.tensor.ops.settings import Sizes


@module
class _Interpolate(Ranked):
    output_size: PerAxis | None
    scale_factor: float | tuple[float, ...] | None
    mode: str
    align_corners: bool

    def __init__(
        self,
        output_size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool = True,
    ) -> None:
        place, rank = type(self).__name__, self._spatial_axes
        sizes, factors = interpolation.target(place, rank, output_size, scale_factor, "output_size")
        self.output_size = sizes and as_field(sizes)
        self.scale_factor = factors and as_field(factors)
        self.mode = interpolation.method_of(place, mode, rank)
        self.align_corners = settings.flag(place, "align_corners", align_corners)

    def forward(self, x: Tensor) -> Tensor:
        x = images("interpolate", x, self._spatial_axes)
        size: Sizes | None = self.output_size
        scale = self.scale_factor
        factors = scale if scale is None or isinstance(scale, tuple | list) else [scale]
        if factors is not None and any(each % 1 for each in factors):
            axes = zip(x.shape[2:], factors, strict=True)
            size, factors = [interpolation.scaled_size("interpolate", *axis) for axis in axes], None
        aligned = self.align_corners and not self.mode.startswith("nearest")
        return interpolation.interpolate(x, size, factors, self.mode, aligned)


@module(init=False)
class Interpolate1d(_Interpolate):
    """Interpolate2d for the one axis of `[batch, channels, length]`."""

    output_size: int | None
    scale_factor: float | None

    _spatial_axes = 1


@module(init=False)
class Interpolate2d(_Interpolate):
    """Resize `[batch, channels, height, width]` to `output_size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear" or "cubic", as in `F.interpolate`. Two things
    are as in Burn, and unlike PyTorch's Upsample. `align_corners` is true by default, and the
    nearest modes ignore it. And a scale factor only chooses the size, `floor(n * scale_factor)`.
    """

    output_size: tuple[int, int] | None
    scale_factor: tuple[float, float] | None

    _spatial_axes = 2
