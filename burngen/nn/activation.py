"""Activation functions as modules. Each keeps its input's shape, except GLU and SwiGlu."""

from burngen.backend import DeviceLike
from burngen.base import Module
from burngen.core import Param, TorchName
from burngen.derive import module, typed
from burngen.nn import init
from burngen.nn.linear import Linear
from burngen.tensor import Tensor, log_softmax, softmax
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import activation, settings


@module
class Relu(Module):
    """`max(x, 0)`. The gradient at 0 is 0."""

    def forward(self, x: Tensor) -> Tensor:
        return activation.relu(x)


@module
class Relu6(Module):
    """`min(max(x, 0), 6)`. The gradient at 0 and at 6 is 0."""

    def forward(self, x: Tensor) -> Tensor:
        return activation.relu6(x)


@module
class LeakyRelu(Module):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    negative_slope: float = 0.01

    def __post_init__(self) -> None:
        settings.number("LeakyRelu", "negative_slope", self.negative_slope)

    def forward(self, x: Tensor) -> Tensor:
        return activation.leaky_relu(x, self.negative_slope)


@module
class PRelu(typed.PRelu):
    """LeakyRelu with a learned slope that starts at `alpha`.

    There is one slope for all elements, or one for each channel of `[batch, channels, ...]`.
    """

    alpha: Param
    alpha_value: float

    _unstated = ("alpha_value",)  # It gives only the initial values.

    def __init__(
        self,
        num_parameters: int = 1,
        alpha: float = 0.25,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        shape = (settings.count("PRelu", "num_parameters", num_parameters),)
        self.alpha_value = settings.number("PRelu", "alpha", alpha)
        self.alpha = init.maker("PRelu", init.Constant(alpha), dtype, device)(shape)

    def forward(self, x: Tensor) -> Tensor:
        return activation.prelu(x, self.alpha)

    def __pytorch__(self) -> list[TorchName]:
        return [TorchName("weight", "alpha")]


@module
class Elu(Module):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        settings.number("Elu", "alpha", self.alpha)

    def forward(self, x: Tensor) -> Tensor:
        return activation.elu(x, self.alpha)


@module
class Selu(Module):
    """Elu, with the alpha and the scale that keep a mean of 0 and a variance of 1."""

    def forward(self, x: Tensor) -> Tensor:
        return activation.selu(x)


@module
class Gelu(Module):
    """`x` times the normal distribution function of `x`; with `approximate`, GPT-2's tanh form.

    The default is exact, as in Burn and PyTorch; JAX's is approximate. The gradient is that of the
    form in use, where Burn always takes the approximation's.
    """

    approximate: bool = False

    def __post_init__(self) -> None:
        settings.flag("Gelu", "approximate", self.approximate)

    def forward(self, x: Tensor) -> Tensor:
        return activation.gelu(x, self.approximate)


@module
class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def forward(self, x: Tensor) -> Tensor:
        return activation.sigmoid(x)


@module
class HardSigmoid(Module):
    """`alpha * x + beta`, clipped to [0, 1]. The defaults are Burn's; PyTorch's alpha is 1 / 6."""

    alpha: float = 0.2
    beta: float = 0.5

    def __post_init__(self) -> None:
        settings.number("HardSigmoid", "alpha", self.alpha)
        settings.number("HardSigmoid", "beta", self.beta)

    def forward(self, x: Tensor) -> Tensor:
        return activation.hard_sigmoid(x, self.alpha, self.beta)


@module
class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, x: Tensor) -> Tensor:
        return x.tanh()


@module
class Hardtanh(Module):
    """`x`, clipped to [`min_val`, `max_val`]. The gradient at both bounds is 0."""

    min_val: float = -1.0
    max_val: float = 1.0

    def __post_init__(self) -> None:
        low = settings.number("Hardtanh", "min_val", self.min_val)
        settings.number("Hardtanh", "max_val", self.max_val, least=low)

    def forward(self, x: Tensor) -> Tensor:
        return activation.hardtanh(x, self.min_val, self.max_val)


@module
class Mish(Module):
    """`x * tanh(softplus(x))`."""

    def forward(self, x: Tensor) -> Tensor:
        return activation.mish(x)


@module
class Silu(Module):
    """`x * sigmoid(x)`, also called Swish."""

    def forward(self, x: Tensor) -> Tensor:
        return activation.silu(x)


@module
class HardSwish(Module):
    """`x * clip(x / 6 + 1 / 2, 0, 1)`."""

    def forward(self, x: Tensor) -> Tensor:
        return activation.hard_swish(x)


@module
class Softplus(Module):
    """`log(1 + exp(beta * x)) / beta`."""

    beta: float = 1.0

    def __post_init__(self) -> None:
        settings.number("Softplus", "beta", self.beta, above=0)

    def forward(self, x: Tensor) -> Tensor:
        return activation.softplus(x, self.beta)


@module
class Softmax(Module):
    """`exp(x)`, scaled to sum to 1 along `axis`."""

    axis: int = -1

    def __post_init__(self) -> None:
        settings.integer("Softmax", "axis", self.axis)

    def forward(self, x: Tensor) -> Tensor:
        return softmax(x, self.axis)


@module
class LogSoftmax(Module):
    """The logarithm of Softmax, computed stably."""

    axis: int = -1

    def __post_init__(self) -> None:
        settings.integer("LogSoftmax", "axis", self.axis)

    def forward(self, x: Tensor) -> Tensor:
        return log_softmax(x, self.axis)


@module
class GLU(Module):
    """`a * sigmoid(b)`, where `a` and `b` are the two halves of axis `dim`."""

    dim: int = -1

    def __post_init__(self) -> None:
        settings.integer("GLU", "dim", self.dim)

    def forward(self, x: Tensor) -> Tensor:
        return activation.glu(x, self.dim)


@module
class SwiGlu(typed.SwiGlu):
    """`silu(linear_inner(x)) * linear_outer(x)`, from `[..., d_input]` to `[..., d_output]`.

    Both projections start as Linear's do, and have no bias unless asked.
    """

    linear_inner: Linear
    linear_outer: Linear

    def __init__(
        self,
        d_input: int,
        d_output: int,
        bias: bool = False,
        *,
        initializer: init.Initializer = init.DEFAULT,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        d_input = settings.count("SwiGlu", "d_input", d_input)
        d_output = settings.count("SwiGlu", "d_output", d_output)
        self.linear_inner, self.linear_outer = (
            Linear(d_input, d_output, bias, initializer=initializer, dtype=dtype, device=device)
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        return activation.silu(self.linear_inner(x)) * self.linear_outer(x)
