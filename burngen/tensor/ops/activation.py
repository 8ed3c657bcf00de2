"""Activation functions. Each but `glu` works on every element alone."""

import math

import numpy as np

from burngen.backend import Array, backend_of
from burngen.backend.context import context
from burngen.backend.kernels import numpy_choices, pointwise
from burngen.backend.lengths import equal, stretches
from burngen.errors import ShapeError
from burngen.tensor.checks import is_known, one_axis
from burngen.tensor.nodes import broadcast_shape
from burngen.tensor.operands import namespace
from burngen.tensor.operation import op
from burngen.tensor.ops import inputs, settings
from burngen.tensor.ops.arithmetic import chosen, where
from burngen.tensor.public import public, unary
from burngen.tensor.retention import reads
from burngen.tensor.tensor import Tensor

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@unary(promote="number")
def relu(x: Array) -> Array:
    """`max(x, 0)`. The gradient at 0 is 0."""
    return pointwise(x).relu(x)


@relu.vjp
@reads("out")
def _relu_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * (out > 0)


@public
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return _leaky_relu(x, settings.number("leaky_relu", "negative_slope", negative_slope))


@public
def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    """`leaky_relu` with one slope `[1]`, or one for each channel of `[batch, channels, ...]`."""
    x = inputs.floats("prelu", x, alpha)
    if alpha.ndim != 1:
        raise inputs.misshapen("prelu", "alpha", ["channels"], alpha)
    if is_known(count := alpha.shape[0]):
        if count == 1:
            return _leaky_relu(x, alpha.reshape(()))
        inputs.channels("prelu", x, count)
    elif not stretches(count, inputs.channels("prelu", x)):
        raise inputs.misshapen("prelu", "alpha", x.shape[1:2], alpha)
    return _leaky_relu(x, alpha.reshape(alpha.shape + (1,) * (x.ndim - 2)))


def _slopes(x: Array, slope: Array) -> Array:
    # Arithmetic, because NumPy's `where` is slow on a mask without a pattern.
    positive = x > 0
    return ~positive * slope + positive


@op(promote="float")
def _leaky_relu(x: Array, slope: Array) -> Array:
    return x * _slopes(x, slope)


@_leaky_relu.vjp
@reads("x", "slope")
def _leaky_relu_vjp(
    grad: Array, out: Array, x: Array, slope: Array, *, needs: list[bool]
) -> tuple[Array, Array]:
    return (
        grad * _slopes(x, slope) if needs[0] else None,
        grad * namespace(x).minimum(x, 0) if needs[1] else None,
    )


@_leaky_relu.composed
def _leaky_relu_composed(x: Tensor, slope: Tensor) -> Tensor:
    return where(x > 0, x, x * slope)


@public
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    alpha = settings.number("elu", "alpha", alpha)
    inputs.check_settings_fit(x, alpha)
    return _elu(x, alpha=alpha)


@op(promote="wide")
def _elu(x: Array, *, alpha: float) -> Array:
    positive = x > 0
    return chosen(positive, x, alpha * _expm1_of_negative(chosen(positive, 0, x)))


def _expm1_of_negative(x: Array) -> Array:
    if not numpy_choices.suits(x):
        return backend_of(x).xp.expm1(x)
    half = np.tanh(x / 2)  # On most processors, NumPy's `expm1` takes one element at a time.
    return 2 * half / (1 - half)


@_elu.vjp
def _elu_vjp(grad: Array, out: Array, x: Array, *, alpha: float) -> Array:
    return grad * chosen(x > 0, 1, out + alpha)


@_elu.composed
def _elu_composed(x: Tensor, *, alpha: float) -> Tensor:
    return where(x > 0, x, x.minimum(0).expm1() * alpha)


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function of `x`; with `approximate`, GPT-2's tanh form."""
    return _gelu(x, approximate=settings.flag("gelu", "approximate", approximate))


@op(promote="float", shape=broadcast_shape, raw_rule=True)
def _gelu(x: Array, *, approximate: bool) -> Array:
    return pointwise(x).gelu(x, approximate)


@_gelu.vjp
@reads("x")
def _gelu_vjp(grad: Array, out: Array, x: Array, *, approximate: bool) -> Array:
    return pointwise(x).gelu_grad(grad, x, approximate)


@_gelu.composed
def _gelu_composed(x: Tensor, *, approximate: bool) -> Tensor:
    if approximate:
        return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return x / 2 * (1 + (x / math.sqrt(2)).erf())


@unary()
def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`."""
    return pointwise(x).sigmoid(x)


@sigmoid.vjp
@reads("out")
def _sigmoid_vjp(grad: Array, out: Array, x: Array) -> Array:
    return grad * out * (1 - out)


def _before_silu(out: Array, gate: Array) -> Array:
    return np.where(gate == 0, -1e4, out / gate)  # Any input that shuts the gate will do.


@unary(saves=True, core=False, recover=_before_silu)
def silu(x: Array) -> tuple[Array, Array]:
    """`x * sigmoid(x)`, also called Swish."""
    gate = pointwise(x).sigmoid(x)
    return x * gate, gate


@silu.vjp
@reads("out")
def _silu_vjp(grad: Array, out: Array, x: Array, *, saved: Array) -> Array:
    return grad * (saved + out * (1 - saved))


@silu.composed
def _silu_composed(x: Tensor) -> Tensor:
    return x * sigmoid(x)


@public
def softplus(x: Tensor, beta: float = 1.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, without overflow."""
    beta = settings.number("softplus", "beta", beta, above=0)
    inputs.check_settings_fit(x, beta)
    return _softplus(x, beta=beta)


@op(promote="wide", autocast="float32")
def _softplus(x: Array, *, beta: float) -> Array:
    return log1p_exp(x) if beta == 1 else log1p_exp(beta * x) / beta


def log1p_exp(x: Array) -> Array:
    """`log(1 + exp(x))` of a raw array."""
    if not numpy_choices.suits(x):
        return backend_of(x).xp.logaddexp(x, 0)
    # NumPy's `logaddexp` and `log1p` take one element at a time, so this restores by hand what
    # the sum with 1 has rounded away.
    small = np.exp(-abs(x))
    total = 1 + small
    return np.log(total) + (small - (total - 1)) / total + x.clip(0, math.inf)


@_softplus.vjp
@reads("x")
def _softplus_vjp(grad: Array, out: Array, x: Array, *, beta: float) -> Array:
    return grad * sigmoid.of(beta * x)


@_softplus.composed
def _softplus_composed(x: Tensor, *, beta: float) -> Tensor:
    scaled = x if equal(beta, 1) else x * beta
    out = scaled.maximum(0) + (-abs(scaled)).exp().log1p()
    return out if equal(beta, 1) else out / beta


@public
def log_sigmoid(x: Tensor) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-1.0 * x)


@public
def hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """`alpha * x + beta`, clipped to [0, 1]. The defaults are Burn's; PyTorch's alpha is 1 / 6."""
    alpha = settings.number("hard_sigmoid", "alpha", alpha)
    beta = settings.number("hard_sigmoid", "beta", beta)
    inputs.check_settings_fit(x, alpha, beta)
    return _hard_sigmoid(x, alpha=alpha, beta=beta)


@op(promote="wide")
def _hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    return backend_of(x).xp.clip(alpha * x + beta, 0, 1)


@_hard_sigmoid.vjp
@reads("out")
def _hard_sigmoid_vjp(grad: Array, out: Array, x: Array, *, alpha: float, beta: float) -> Array:
    return alpha * grad * ((out > 0) & (out < 1))


@_hard_sigmoid.composed
def _hard_sigmoid_composed(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (x * alpha + beta).clip(0, 1)


@public
def hard_swish(x: Tensor) -> Tensor:
    """`x * clip(x / 6 + 1 / 2, 0, 1)`."""
    return x * _hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@public
def selu(x: Tensor) -> Tensor:
    """`elu`, with the alpha and the scale that keep a mean of 0 and a variance of 1."""
    return _SELU_SCALE * _elu(x, alpha=_SELU_ALPHA)


@public
def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return x * softplus(x).tanh()


@public
def hardtanh(x: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`x`, clipped to [`min_val`, `max_val`]. The gradient at both bounds is 0."""
    low = settings.number("hardtanh", "min_val", min_val)
    high = settings.number("hardtanh", "max_val", max_val, least=low)
    if context.recording is None:  # `max` would ask an export about a dynamic bound.
        inputs.check_settings_fit(x, max(low, 0), min(high, 0))  # One that nothing reaches is fine.
    return _hardtanh(x, low=low, high=high)


@public
def relu6(x: Tensor) -> Tensor:
    """`min(max(x, 0), 6)`. The gradient at 0 and at 6 is 0."""
    return _hardtanh(x, low=0.0, high=6.0)


@op(promote="wide")
def _hardtanh(x: Array, *, low: float, high: float) -> Array:
    return backend_of(x).xp.clip(x, low, high)


@_hardtanh.vjp
@reads("x")
def _hardtanh_vjp(grad: Array, out: Array, x: Array, *, low: float, high: float) -> Array:
    return grad * ((x > low) & (x < high))


@_hardtanh.composed
def _hardtanh_composed(x: Tensor, *, low: float, high: float) -> Tensor:
    return x.clip(low, high)


@public
def glu(x: Tensor, dim: int = -1) -> Tensor:
    """`a * sigmoid(b)`, where `a` and `b` are the two halves of axis `dim`."""
    x = inputs.floats("glu", x)
    axis = one_axis("glu", dim, x.shape)
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ShapeError(f"glu: expected an even size along axis {dim}, got shape {x.shape}.")
    return x.narrow(axis, 0, half) * sigmoid(x.narrow(axis, half, half))
