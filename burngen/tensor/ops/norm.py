"""Normalisations. Those with an epsilon divide by `sqrt(biased variance + epsilon)`.

The kernels use `*=` and its like on their own temporaries: in place on NumPy, and plain on JAX.
"""

import math

from burngen.backend import Array
from burngen.backend.kernels import pointwise, sums
from burngen.backend.kernels.layout import per_channel, unbuffered
from burngen.backend.lengths import is_dynamic
from burngen.backend.recording import refuse_export
from burngen.errors import ShapeError
from burngen.tensor import Tensor, wrap
from burngen.tensor.checks import fixed
from burngen.tensor.dtypes import FLOAT32, is_half
from burngen.tensor.grad_mode import statistic_dtype
from burngen.tensor.operands import as_tensor, namespace, widened
from burngen.tensor.operation import op
from burngen.tensor.ops import inputs, settings
from burngen.tensor.public import public
from burngen.tensor.retention import reads

Axes = tuple[int, ...]


@public
def layer_norm(
    x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, epsilon: float = 1e-5
) -> Tensor:
    """Standardise the last axis of `x`, then multiply by `gamma` and add `beta`.

    With a `gamma` of several axes, as many last axes are standardised together.
    """
    if isinstance(gamma, Tensor) and (rank := gamma._array.ndim) > 1:
        x = inputs.floats("layer_norm", x, gamma)
        if x.shape[-rank:] != gamma.shape:
            raise inputs.misshapen("layer_norm", "an input", ["...", *gamma.shape], x)
        if beta is not None:
            if (beta := as_tensor(beta, gamma)).shape != gamma.shape:
                raise inputs.misshapen("layer_norm", "beta", gamma.shape, beta)
            beta = beta.flatten()
        return layer_norm(x.flatten(-rank), gamma.flatten(), beta, epsilon).reshape(x.shape)
    return _over_last_axis("layer_norm", x, gamma, beta, epsilon, centre=True)


@public
def rms_norm(x: Tensor, gamma: Tensor | None = None, epsilon: float = 1e-5) -> Tensor:
    """`gamma * x / sqrt(mean(x^2) + epsilon)` over the last axis."""
    return _over_last_axis("rms_norm", x, gamma, None, epsilon, centre=False)


def _over_last_axis(
    place: str, x: Tensor, gamma: Tensor | None, beta: Tensor | None, epsilon: float, centre: bool
) -> Tensor:
    x = inputs.floats(place, x, gamma)
    width = x.shape[-1:]
    if not (width and _fits(gamma, width) and _fits(beta, width)):
        wanted = gamma.shape if isinstance(gamma, Tensor) and gamma.ndim == 1 else width
        if not width or width != wanted:
            raise inputs.misshapen(place, "an input", ["...", *(wanted or ["features"])], x)
        inputs.vectors(place, width[0], gamma=gamma, beta=beta)
    epsilon = settings.number(place, "epsilon", epsilon, least=0)
    return _normalize(x, gamma, beta, epsilon=epsilon, centre=centre)


def _fits(vector: Tensor | None, shape: Axes) -> bool:
    return vector is None or (isinstance(vector, Tensor) and vector.shape == shape)


@public
def group_norm(
    x: Tensor,
    num_groups: int,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    """Standardise each of `num_groups` runs of channels of `[batch, channels, ...]`.

    Then multiply each channel by its `gamma` and add its `beta`.
    """
    x = inputs.floats("group_norm", x, gamma)
    channels = inputs.channels("group_norm", x)
    groups = settings.count("group_norm", "num_groups", num_groups)
    if channels % groups:
        raise ShapeError(
            f"group_norm: expected channels that divide into {groups} groups, got shape {x.shape}."
        )
    inputs.vectors("group_norm", channels, gamma=gamma, beta=beta)
    epsilon = settings.number("group_norm", "epsilon", epsilon, least=0)
    return _normalize_channels(x, gamma, beta, groups=groups, epsilon=epsilon, statistics=[])


@public
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Divide by a power of the mean square of nearby channels. See `nn.LocalResponseNorm`."""
    size, alpha, beta, k = response_settings("local_response_norm", size, alpha, beta, k)
    x = inputs.floats("local_response_norm", x)
    channels = inputs.channels("local_response_norm", x)
    fixed("local_response_norm", "size", "each neighbour is a step of its own", size)
    wide = widened(x)
    squares = (wide * wide).pad([(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    first, *others = (squares.narrow(1, start, channels) for start in range(size))
    total = sum(others, first)
    scaled = total * alpha / size if is_dynamic(alpha) else total * (alpha / size)
    out = wide * (scaled + k) ** -beta
    return out.astype(statistic_dtype(x.dtype))


def response_settings(
    place: str, size: int, alpha: float, beta: float, k: float
) -> tuple[int, float, float, float]:
    """The settings of `local_response_norm`, checked."""
    return (
        settings.count(place, "size", size),
        settings.number(place, "alpha", alpha, least=0),
        settings.number(place, "beta", beta),
        settings.number(place, "k", k, least=0),
    )


def _centred(out: Array, saved: tuple[Array, Array]) -> Array:
    """The input less its mean, which is normalised to the same."""
    unit, scale = saved
    return unit / scale


@op(promote="float", saves=True, autocast="float32", recover=_centred)
def _normalize(
    x: Array, gamma: Array, beta: Array, *, epsilon: float, centre: bool
) -> tuple[Array, tuple[Array, Array]]:
    mean, wide = pointwise(x).row_means, _wide(x)
    unit = wide - mean(wide) if centre else wide
    scale = _inverse_deviation(mean(unit, unit), epsilon)
    if centre:
        unit *= scale
    else:
        unit = unit * scale
    if gamma is None:
        out = unit if beta is None else unit + beta
    else:
        out = unit * gamma
        if beta is not None:
            out += beta
    return out.astype(x.dtype, copy=False), (unit, scale)


@_normalize.vjp
@reads("gamma")
def _normalize_vjp(
    grad: Array,
    out: Array,
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    epsilon: float,
    centre: bool,
    saved: tuple[Array, Array],
    needs: list[bool],
) -> tuple[Array, Array, Array]:
    mean, (unit, scale), grad = pointwise(x).row_means, saved, _wide(grad)
    for_x = None
    if needs[0]:
        for_unit = grad if gamma is None else grad * gamma
        for_x = unit * -mean(for_unit, unit)
        for_x += for_unit
        if centre:
            for_x -= mean(for_unit)
        for_x *= scale
    return for_x, grad * unit if needs[1] else None, grad


@_normalize.composed
def _normalize_composed(
    x: Tensor, gamma: Tensor | None, beta: Tensor | None, *, epsilon: float, centre: bool
) -> Tensor:
    return _standardized(x, gamma, beta, (x.ndim - 1,), epsilon, centre)


def _standardized(
    x: Tensor, gamma: Tensor | None, beta: Tensor | None, axes: Axes, epsilon: float, centre: bool
) -> Tensor:
    out = widened(x)
    out = out - out.mean(axes, keepdims=True) if centre else out
    out = out / ((out * out).mean(axes, keepdims=True) + epsilon).sqrt()
    out = out if gamma is None else out * gamma
    return (out if beta is None else out + beta).astype(x.dtype)


@public
def batch_norm(
    x: Tensor, mean: Tensor, variance: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> Tensor:
    """Standardise each channel of `[batch, channels, ...]` with stored statistics."""
    x = inputs.floats("batch_norm", x, gamma)
    channels = inputs.channels("batch_norm", x, gamma.shape[0])
    inputs.vectors("batch_norm", channels, beta=beta, running_mean=mean, running_var=variance)
    return _stored_batch_norm(x, mean, variance, gamma, beta, epsilon=epsilon)


# As in training, float32 statistics do not widen a half-precision layer's output.
@op(promote="float", keep=(1, 2), name="batch_norm", autocast="float32")
def _stored_batch_norm(
    x: Array, mean: Array, variance: Array, gamma: Array, beta: Array, *, epsilon: float
) -> Array:
    scale = gamma * _inverse_deviation(_wide(variance), epsilon)
    out = x * per_channel(scale, x)
    out += per_channel(beta - mean * scale, x)
    return out.astype(x.dtype, copy=False)


@_stored_batch_norm.vjp
@reads("variance", "gamma", x="gamma", mean="gamma")
def _stored_batch_norm_vjp(
    grad: Array,
    out: Array,
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array,
    beta: Array,
    *,
    epsilon: float,
    needs: list[bool],
) -> tuple[Array, None, None, Array, Array]:
    scale, grad, axes = _inverse_deviation(_wide(variance), epsilon), _wide(grad), _batch_axes(x)
    return (
        grad * per_channel(gamma * scale, x) if needs[0] else None,
        None,
        None,
        sums.total(grad * (x - per_channel(mean, x)), axes) * scale if needs[3] else None,
        sums.total(grad, axes) if needs[4] else None,
    )


@_stored_batch_norm.composed
def _stored_batch_norm_composed(
    x: Tensor, mean: Tensor, variance: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float
) -> Tensor:
    scale = gamma / (widened(variance) + epsilon).sqrt()
    out: Tensor = x * per_channel(scale, x) + per_channel(beta - mean * scale, x)
    return out.astype(x.dtype)


def batch_norm_training(
    x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Standardise each channel with the batch's own mean and variance, and give those too."""
    refuse_export(
        "This BatchNorm is in training mode, so it is not held by the model. Keep it in a field."
    )
    x = inputs.floats("batch_norm", x, gamma)
    inputs.vectors("batch_norm", inputs.channels("batch_norm", x, gamma.shape[0]), beta=beta)
    inputs.same_backend("batch_norm", x, gamma)
    if 0 in x.shape:
        raise ShapeError(f"batch_norm: expected a training batch with elements, got {x.shape}.")
    statistics: list[Array] = []
    out = _normalize_channels(x, gamma, beta, groups=None, epsilon=epsilon, statistics=statistics)
    mean, variance = statistics
    return out, wrap(mean), wrap(variance)


@op(
    promote="float",
    saves=True,
    autocast="float32",
    recover=lambda out, saved: saved[0],
    name="normalize",
)
@unbuffered
def _normalize_channels(
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    groups: int | None,
    epsilon: float,
    statistics: list[Array],
) -> tuple[Array, tuple[Array, Array]]:
    """Standardise each of a sample's `groups`, or without them each channel of the whole batch.

    An operation has one output, so the mean and the variance are appended to `statistics`.
    """
    totals, wide, by_sample = pointwise(x).channel_totals, _wide(x), groups is not None
    mean = _means(totals(wide, None, by_sample), x, groups)
    centred = wide - per_channel(mean, x)
    variance = _means(totals(centred, centred, by_sample), x, groups)
    statistics += mean.ravel(), variance.ravel()
    scale = _inverse_deviation(variance, epsilon)
    out = centred * per_channel(scale if gamma is None else scale * gamma, x)
    if beta is not None:
        out += per_channel(beta, x)
    return out.astype(x.dtype, copy=False), (centred, scale)


@_normalize_channels.vjp
@reads("gamma")
@unbuffered
def _normalize_channels_vjp(
    grad: Array,
    out: Array,
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    groups: int | None,
    saved: tuple[Array, Array],
    needs: list[bool],
    **options: object,
) -> tuple[Array, Array, Array]:
    totals, (centred, scale), grad = pointwise(x).channel_totals, saved, _wide(grad)
    for_beta = totals(grad, None, groups is not None)
    for_gamma = totals(grad, centred, groups is not None) * scale
    for_x = None
    if needs[0]:
        gain = scale if gamma is None else scale * gamma
        for_x = centred * per_channel(-scale * _means(gain * for_gamma, x, groups), centred)
        for_x -= per_channel(_means(gain * for_beta, x, groups), centred)
        for_x += grad * per_channel(gain, grad)
    return for_x, for_gamma, for_beta


@_normalize_channels.composed
def _normalize_channels_composed(
    x: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    *,
    groups: int | None,
    epsilon: float,
    statistics: list[Array],
) -> Tensor:
    if groups is None:
        return _standardized(
            x, per_channel(gamma, x), per_channel(beta, x), _batch_axes(x), epsilon, True
        )
    split = (groups, x.shape[1] // groups)
    grouped = x.reshape((x.shape[0], *split, math.prod(x.shape[2:])))
    gamma, beta = (None if each is None else each.reshape((*split, 1)) for each in (gamma, beta))
    return _standardized(grouped, gamma, beta, (2, 3), epsilon, True).reshape(x.shape)


def _means(totals: Array, x: Array, groups: int | None) -> Array:
    """From each channel's total to the mean of all that it is standardised with."""
    (batch, channels), run = x.shape[:2], math.prod(x.shape[2:])
    if groups is None:
        return totals / (batch * run)
    width = channels // groups
    means = sums.total(totals.reshape(batch, groups, width), (2,)) / max(width * run, 1)
    return means.repeat(width, 1)


def moving_average(running: Tensor, batch: Tensor, momentum: float) -> Tensor:
    """`(1 - momentum) * running + momentum * batch`, in the dtype of `running`."""
    return _moving_average(running, batch, momentum=momentum).astype(running.dtype)


@op(promote="float", name="batch_norm")
def _moving_average(running: Array, batch: Array, *, momentum: float) -> Array:
    return (1 - momentum) * running + momentum * batch


def _wide(x: Array) -> Array:
    """Sums of 16-bit floats would lose too much."""
    return x.astype(FLOAT32) if is_half(x.dtype) else x


def _inverse_deviation(variance: Array, epsilon: float) -> Array:
    xp = namespace(variance)
    return xp.reciprocal(xp.sqrt(variance + epsilon))


def _batch_axes(x: Array) -> Axes:
    return (0, *range(2, x.ndim))
