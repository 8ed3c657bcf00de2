"""Weight normalisation: a weight's length trains apart from its direction."""

from typing import Any

from burngen.base import Module
from burngen.core import Param, TorchName
from burngen.derive import module, typed
from burngen.errors import ArgumentError
from burngen.nn.conv import _Conv, _ConvTranspose
from burngen.nn.linear import Linear
from burngen.nn.lora import LoraLinear
from burngen.tensor import Tensor, linear
from burngen.tensor.checks import one_axis
from burngen.tensor.ops.inputs import floats
from burngen.tensor.ops.vectors import normalize

_FORWARDS = {kind.forward for kind in (Linear, LoraLinear, _Conv, _ConvTranspose)}


@module
class WeightNorm(typed.WeightNorm):
    """A Linear or a convolution, run with the weight `magnitude * weight / norm(weight)`.

    The norm is over all axes but `axis`, which counts in PyTorch's layout: 0 gives a Linear one
    magnitude for each output. With None there is one in all, and so, as in PyTorch, with -1.
    `magnitude` starts as the norm, so the results are at first those of `layer`. PyTorch calls it
    `weight_g`, and the layer's weight `weight_v`.
    """

    layer: Any
    magnitude: Param
    axis: int | None

    def __init__(self, layer: Module, axis: int | None = 0) -> None:
        self.layer = _checked(layer)
        weight = self.layer.weight
        weight = weight.val() if isinstance(weight, Param) else weight
        self.axis = None if axis in (None, -1) else one_axis("WeightNorm", axis, weight.shape)
        axes, whole = self._axes(), self.axis is None
        shape = [1 if at in axes else size for at, size in enumerate(weight.shape) if not whole]
        self.magnitude = Param.lazy(
            shape, lambda: weight.norm(axes, keepdims=not whole), weight.dtype, weight.device
        )

    def forward(self, x: Tensor) -> Tensor:
        layer = _checked(self.layer)
        weight = self.magnitude * normalize(layer.weight, self._axes())
        if isinstance(layer, Linear):
            return linear(floats("Linear", x, weight), weight, layer.bias)
        return layer._with_weight(x, weight)

    def _axes(self) -> tuple[int, ...]:
        """Those of the weight, as it lies here, that the norm is taken over."""
        order = (1, 0) if isinstance(self.layer, Linear) else range(self.layer.weight.ndim)
        return tuple(ours for ours, theirs in enumerate(order) if theirs != self.axis)

    def __pytorch__(self) -> list[TorchName]:
        flips, newer = isinstance(self.layer, Linear), "parametrizations.weight.original"
        scales = flips and self.axis is not None
        return [
            *(TorchName(name, "magnitude", transpose=scales) for name in ("weight_g", f"{newer}0")),
            *(TorchName(n, "layer.weight", transpose=flips) for n in ("weight_v", f"{newer}1")),
            TorchName("bias", "layer.bias"),
        ]


def _checked(layer: Any) -> Linear | _Conv | _ConvTranspose:
    """The layer is never called, so a `forward` of its own would be left out in silence."""
    if getattr(type(layer), "forward", None) not in _FORWARDS:
        raise ArgumentError(
            "WeightNorm: layer must be a plain Linear, Conv1d, Conv2d, Conv3d or transposed "
            f"convolution, got {type(layer).__name__}."
        )
    return layer  # type: ignore[no-any-return]
