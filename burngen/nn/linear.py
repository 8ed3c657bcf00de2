"""The fully connected layers."""

from burngen.backend import DeviceLike
from burngen.core import Param, TorchName
from burngen.derive import module, typed
from burngen.nn import init
from burngen.nn.expect import expect
from burngen.tensor import Tensor, linear
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import settings
from burngen.tensor.ops.inputs import floats


@module
class Linear(typed.Linear):
    """`x @ weight + bias`, from `[..., d_input]` to `[..., d_output]`.

    Weight and bias start uniform within ±1 / sqrt(d_input). As in Burn, the weight is
    `[d_input, d_output]`: the transpose of PyTorch's.
    """

    weight: Param
    bias: Param | None

    _input_axes = (-2,)  # Where a Quantizer finds the weights that feed one output.

    def __init__(
        self,
        d_input: int,
        d_output: int,
        bias: bool = True,
        *,
        initializer: init.Initializer = init.DEFAULT,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        d_input = settings.count("Linear", "d_input", d_input)
        d_output = settings.count("Linear", "d_output", d_output)
        param = init.maker("Linear", initializer, dtype, device, d_input, d_output)
        self.weight = param((d_input, d_output))
        self.bias = param((d_output,)) if settings.flag("Linear", "bias", bias) else None

    def forward(self, x: Tensor) -> Tensor:
        return linear(floats("Linear", x, self.weight), self.weight, self.bias)

    def __pytorch__(self) -> list[TorchName]:
        return [TorchName("weight", "weight", transpose=True)]


@module
class TiedLinear(typed.TiedLinear):
    """`x @ weight.T + bias`: a Linear whose weight is `[d_output, d_input]`, as in PyTorch.

    An Embedding's lies the same way, so `model.head.weight = model.embed.weight` ties the two.
    Weight and bias start as Linear's do.
    """

    weight: Param
    bias: Param | None

    _input_axes = (-1,)

    def __init__(
        self,
        d_input: int,
        d_output: int,
        bias: bool = True,
        *,
        initializer: init.Initializer = init.DEFAULT,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        d_input = settings.count("TiedLinear", "d_input", d_input)
        d_output = settings.count("TiedLinear", "d_output", d_output)
        param = init.maker("TiedLinear", initializer, dtype, device, d_input, d_output)
        self.weight = param((d_output, d_input))
        self.bias = param((d_output,)) if settings.flag("TiedLinear", "bias", bias) else None

    def forward(self, x: Tensor) -> Tensor:
        x = floats("TiedLinear", x, self.weight)
        expect("TiedLinear", "an input", x, "...", self.weight.shape[-1])
        return linear(x, self.weight.T, self.bias)
