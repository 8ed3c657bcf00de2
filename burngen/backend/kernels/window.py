"""The geometry that convolution and pooling share."""

from typing import NamedTuple


class Window(NamedTuple):
    """A window that slides over the trailing axes of `[batch, channels, *spatial]`.

    Each field has one entry per spatial axis. Padding is (before, after); a negative one crops.
    """

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]

    @property
    def span(self) -> tuple[int, ...]:
        """The distance from the first tap to the last, both included."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True))

    def padded(self, spatial: tuple[int, ...]) -> tuple[int, ...]:
        """The spatial shape after padding."""
        return tuple(n + sum(pad) for n, pad in zip(spatial, self.padding, strict=True))

    def positions(self, spatial: tuple[int, ...]) -> tuple[int, ...]:
        """The spatial shape of the output: how often the window fits along each axis."""
        axes = zip(self.padded(spatial), self.span, self.stride, strict=True)
        return tuple((n - span) // stride + 1 for n, span, stride in axes)
