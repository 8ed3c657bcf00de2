"""Layers that move the elements of images between the channels and the spatial axes."""

from burngen.base import Module
from burngen.derive import module
from burngen.tensor import Tensor
from burngen.tensor.ops import patches, settings
from burngen.tensor.ops.settings import Sizes


@module
class PixelShuffle(Module):
    """From `[batch, channels * r * r, h, w]` to `[batch, channels, h * r, w * r]`.

    With r the `upscale_factor`, each run of `r * r` channels fills a square, row by row.
    """

    upscale_factor: int

    def __post_init__(self) -> None:
        settings.count("PixelShuffle", "upscale_factor", self.upscale_factor)

    def forward(self, x: Tensor) -> Tensor:
        return patches.pixel_shuffle(x, self.upscale_factor)


@module
class PixelUnshuffle(Module):
    """The inverse of PixelShuffle, which turns each square of an image into channels."""

    downscale_factor: int

    def __post_init__(self) -> None:
        settings.count("PixelUnshuffle", "downscale_factor", self.downscale_factor)

    def forward(self, x: Tensor) -> Tensor:
        return patches.pixel_unshuffle(x, self.downscale_factor)


@module
class Unfold4d(Module):
    """The windows of `[batch, channels, h, w]`, as `[batch, channels * kh * kw, windows]`.

    They are those that a Conv2d with these settings reads, row by row. PyTorch calls it Unfold.
    """

    kernel_size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int]

    def __init__(
        self, kernel_size: Sizes, *, stride: Sizes = 1, padding: Sizes = 0, dilation: Sizes = 1
    ) -> None:
        self.kernel_size, self.stride, self.padding, self.dilation = patches.patch_settings(
            "Unfold4d", kernel_size, stride, padding, dilation
        )

    def forward(self, x: Tensor) -> Tensor:
        return patches.unfold4d(
            x, self.kernel_size, stride=self.stride, padding=self.padding, dilation=self.dilation
        )


@module
class Fold4d(Module):
    """From Unfold4d's windows to `[batch, channels, *output_size]`. PyTorch calls it Fold.

    Where windows overlap, they add up.
    """

    output_size: tuple[int, int]
    kernel_size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int]

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
    ) -> None:
        self.output_size = settings.pair("Fold4d", "output_size", output_size)
        self.kernel_size, self.stride, self.padding, self.dilation = patches.patch_settings(
            "Fold4d", kernel_size, stride, padding, dilation
        )

    def forward(self, x: Tensor) -> Tensor:
        return patches.fold4d(
            x,
            self.output_size,
            self.kernel_size,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
        )
