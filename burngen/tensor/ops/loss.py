"""Losses. Each takes `reduction`: "mean", "sum", or "none" for one loss per element.

An element that is ignored, weighted by 0 or masked out of the result gets a gradient of 0 on the
tape, even if it holds nan or an infinity.
"""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from burngen.backend import Array, backend_of, is_tracer
from burngen.backend.context import context
from burngen.backend.kernels import sums
from burngen.backend.lengths import is_dynamic
from burngen.backend.tracing import require
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor import Tensor, log_softmax, where
from burngen.tensor.checks import broadcasts_to
from burngen.tensor.dtypes import INT32, is_float
from burngen.tensor.guards import require_all, within
from burngen.tensor.nodes import is_open
from burngen.tensor.operands import Operand, as_tensor, namespace, widened
from burngen.tensor.operation import op
from burngen.tensor.ops import inputs, settings
from burngen.tensor.ops.activation import log1p_exp, softplus
from burngen.tensor.ops.arithmetic import gated
from burngen.tensor.public import public
from burngen.tensor.retention import reads

Reduction: TypeAlias = Literal["mean", "sum", "none"]


@public
def cross_entropy(
    logits: Tensor,
    labels: Operand,
    *,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    weight: Operand | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """`-log(softmax(logits)[label])`, for `logits` `[..., classes]` and integer `labels` `[...]`.

    The classes are on the last axis, where PyTorch has them on the second. 16-bit logits give a
    float32 loss. A label out of range raises; under `bg.jit(check=False)` it gives nan.

    Float `labels` of the logits' shape are soft targets: the probability of each class, as mixup
    and distillation give. With them, the mean divides by the number of rows, whatever `weight` is.

    Args:
        ignore_index: A label that adds nothing to the loss, nor to the count that the mean divides
            by. If all are ignored, the loss is 0. By default none is, not even PyTorch's -100.
        label_smoothing: The share of each target that is spread evenly over all classes.
        weight: A factor for each class. The mean then divides by the labels' summed weights.
    """
    place = "cross_entropy"
    logits = widened(inputs.floats(place, logits, what="logits"))
    if logits.ndim == 0 or logits.shape[-1] == 0:
        raise inputs.misshapen(place, "logits", ["...", "classes"], logits)
    smoothing = settings.number(place, "label_smoothing", label_smoothing, least=0, most=1)
    if weight is not None:
        weight = as_tensor(weight, logits).astype(logits.dtype)
        inputs.vectors(place, logits.shape[-1], weight=weight)
    if is_float((given := as_tensor(labels, logits)).dtype) and given.shape == logits.shape:
        if ignore_index is not None:
            raise ArgumentError(
                f"{place}: ignore_index needs integer labels. To skip a row of soft targets, "
                "fill it with zeros."
            )
        return reduce_losses(place, _soft_losses(logits, labels, smoothing, weight), reduction)
    labels = inputs.integers(place, given, logits, "labels")
    if labels.shape != logits.shape[:-1]:
        raise ShapeError(
            f"{place}: expected labels of shape {logits.shape[:-1]} for logits of shape "
            f"{logits.shape}, got {labels.shape}. The classes are the logits' last axis."
        )
    classes, counted = logits.shape[-1], None
    if ignore_index is not None:
        labels = labels if labels.dtype.itemsize == 8 else labels.astype(INT32)
        counted = labels != settings.integer(place, "ignore_index", ignore_index)
        labels = where(counted, labels, 0)
    message = f"expected labels from 0 to {classes - 1}, got {{}}. To skip one, set ignore_index."
    labels = within(labels, 0, classes, f"{place}: {message}", "a label")

    if counted is not None and (smoothing or is_tracer(logits._array)):
        # An ignored row may hold anything. `_cross_entropy`'s rule knows that, but neither
        # `log_softmax` nor `jax.grad` does. Compiled, this costs no pass of its own.
        logits = where(counted.unsqueeze(-1), logits, 0)
    losses, shares = _cross_entropy(logits, labels), None
    if weight is not None:
        shares = weight[labels]
        losses = gated(shares, losses)
    if smoothing:
        spread = log_softmax(logits) if weight is None else gated(weight, log_softmax(logits))
        losses = (1 - smoothing) * losses - smoothing * spread.mean(-1)
    if counted is not None:
        losses = where(counted, losses, 0)
        shares = counted if shares is None else shares * counted
    if shares is None or reduction != "mean":
        return reduce_losses(place, losses, reduction)
    total = shares.sum()
    return losses.sum() / where(total == 0, 1, total)


def _soft_losses(
    logits: Tensor, targets: Operand, smoothing: float, weight: Tensor | None
) -> Tensor:
    logits, shares = _paired("cross_entropy", logits, targets)
    _require_probabilities("cross_entropy", "soft targets", shares)
    if smoothing:
        shares = (1 - smoothing) * shares + smoothing / logits.shape[-1]
    return -gated(shares if weight is None else shares * weight, log_softmax(logits)).sum(-1)


@op(promote="float", keep=[1], saves=True, recover=lambda out, saved: np.log(saved[0]))
def _cross_entropy(logits: Array, labels: Array) -> tuple[Array, tuple[Array, Array]]:
    backend = backend_of(logits)
    xp = backend.xp
    # As in `log_softmax`, a row that is all -inf has probabilities of 0, not nan.
    peak = backend.stop_gradient(logits).max(-1, keepdims=True, initial=np.finfo(logits.dtype).min)
    shifted = logits - peak
    exps = xp.exp(shifted)
    total = sums.total(exps, (exps.ndim - 1,))
    total += total == 0
    # Where a label could not be checked, send a negative one past the end: JAX reads nan there.
    index = labels.astype(INT32, copy=False)
    index = xp.where(index < 0, logits.shape[-1], index)
    return xp.log(total) - xp.take_along_axis(shifted, index[..., None], -1)[..., 0], (exps, total)


@_cross_entropy.vjp
@reads("labels")
def _cross_entropy_vjp(
    grad: Array, out: Array, logits: Array, labels: Array, *, saved: tuple[Array, Array]
) -> tuple[Array, None]:
    exps, total = saved
    result = exps / total[..., None]
    result -= labels[..., None] == backend_of(logits).xp.arange(logits.shape[-1], dtype=INT32)
    if type(result) is np.ndarray and np.isfinite(total).all():
        result *= grad[..., None]  # In place, since the logits can be large.
        return result, None
    return gated.of(grad[..., None], result), None


@_cross_entropy.composed
def _cross_entropy_composed(logits: Tensor, labels: Tensor) -> Tensor:
    return -logits.log_softmax().gather(-1, labels.unsqueeze(-1)).squeeze(-1)


@public
def binary_cross_entropy_with_logits(
    logits: Tensor,
    targets: Operand,
    *,
    pos_weight: Operand | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logits)`, accurate however large the logits are.

    `pos_weight` multiplies the loss of positive targets: a number, or one for each class on the
    last axis.
    """
    place = "binary_cross_entropy_with_logits"
    logits, targets = _paired(place, logits, targets)
    _require_probabilities(place, "targets", targets)
    positive = targets
    if pos_weight is not None:
        pos_weight = as_tensor(pos_weight, logits)
        if not broadcasts_to(pos_weight.shape, logits.shape):
            raise inputs.misshapen(place, "pos_weight", logits.shape[-1:], pos_weight)
        positive = targets * pos_weight
    return reduce_losses(place, _logistic_loss(logits, positive, 1 - targets), reduction)


@op(promote="float", saves=True, name="binary_cross_entropy_with_logits")
def _logistic_loss(x: Array, positive: Array, negative: Array) -> tuple[Array, tuple[Array, Array]]:
    """`-positive * log(sigmoid(x)) - negative * log(1 - sigmoid(x))`."""
    if_yes, if_no = log1p_exp(-x), log1p_exp(x)
    return gated.of(positive, if_yes) + gated.of(negative, if_no), (if_yes, if_no)


@_logistic_loss.vjp
def _logistic_loss_vjp(
    grad: Array,
    out: Array,
    x: Array,
    positive: Array,
    negative: Array,
    *,
    saved: tuple[Array, Array],
    needs: list[bool],
) -> tuple[Array, Array, Array]:
    exp, (if_yes, if_no) = backend_of(x).xp.exp, saved
    return (
        gated.of(grad, negative * exp(-if_yes) - positive * exp(-if_no)) if needs[0] else None,
        gated.of(grad, if_yes) if needs[1] else None,
        gated.of(grad, if_no) if needs[2] else None,
    )


@_logistic_loss.composed
def _logistic_loss_composed(x: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    if_yes, if_no = softplus(-x), softplus(x)
    return gated(positive, if_yes) + gated(negative, if_no)


@public
def binary_cross_entropy(
    probabilities: Tensor, targets: Operand, *, reduction: Reduction = "mean"
) -> Tensor:
    """`-t * log(p) - (1 - t) * log(1 - p)`, for probabilities and targets of one shape in [0, 1].

    As in Burn and PyTorch, each logarithm is at least -100. If the probabilities come from a
    sigmoid, `binary_cross_entropy_with_logits` is more accurate.
    """
    place = "binary_cross_entropy"
    probabilities, targets = _paired(place, probabilities, targets)
    repair = " For logits, use binary_cross_entropy_with_logits."
    _require_probabilities(place, "probabilities", probabilities, repair)
    _require_probabilities(place, "targets", targets)
    return reduce_losses(place, _binary_cross_entropy(probabilities, targets), reduction)


def _logarithms(p: Array) -> tuple[Array, Array]:
    """`log(p)` and `log(1 - p)`. The inner `where` keeps an infinity out of their derivatives."""
    xp = namespace(p)
    yes = xp.where(p == 0, -100, xp.maximum(xp.log(xp.where(p == 0, 1, p)), -100))
    return yes, xp.where(p == 1, -100, xp.log1p(-xp.where(p == 1, 0, p)))


@op(promote="float")
def _binary_cross_entropy(p: Array, targets: Array) -> Array:
    yes, no = _logarithms(p)
    return -targets * yes - (1 - targets) * no


@_binary_cross_entropy.vjp
def _binary_cross_entropy_vjp(
    grad: Array, out: Array, p: Array, targets: Array, *, needs: list[bool]
) -> tuple[Array, Array]:
    for_p = gated.of(grad, (p - targets) / namespace(p).maximum(p * (1 - p), 1e-12))
    if not needs[1]:
        return for_p, None
    yes, no = _logarithms(p)
    return for_p, gated.of(grad, no - yes)


@_binary_cross_entropy.composed
def _binary_cross_entropy_composed(p: Tensor, targets: Tensor) -> Tensor:
    return -targets * p.log().maximum(-100) - (1 - targets) * (-p).log1p().maximum(-100)


@public
def mse_loss(prediction: Tensor, target: Operand, *, reduction: Reduction = "mean") -> Tensor:
    """`(prediction - target)^2`. The two must have the same shape."""
    prediction, target = _paired("mse_loss", prediction, target)
    return reduce_losses("mse_loss", _squared(prediction - target), reduction)


@op(promote="float", name="mse_loss")
def _squared(error: Array) -> Array:
    return error * error


@_squared.vjp
def _squared_vjp(grad: Array, out: Array, error: Array) -> Array:
    return gated.of(grad, 2 * error)


_squared.composed(lambda error: error * error)


@public
def huber_loss(
    prediction: Tensor, target: Operand, *, delta: float = 1.0, reduction: Reduction = "mean"
) -> Tensor:
    """`e^2 / 2` while the error `e` is within ±`delta`, and `delta * (|e| - delta / 2)` beyond."""
    delta = settings.number("huber_loss", "delta", delta, above=0)
    prediction, target = _paired("huber_loss", prediction, target)
    return reduce_losses("huber_loss", _huber(prediction - target, delta=delta), reduction)


@op(promote="float", saves=True)
def _huber(error: Array, *, delta: float) -> tuple[Array, Array]:
    clipped = backend_of(error).xp.clip(error, -delta, delta)
    return clipped * (error - clipped / 2), clipped


@_huber.vjp
def _huber_vjp(grad: Array, out: Array, error: Array, *, delta: float, saved: Array) -> Array:
    return gated.of(grad, saved)


@_huber.composed
def _huber_composed(error: Tensor, *, delta: float) -> Tensor:
    clipped = error.clip(-delta, delta)
    return clipped * (error - clipped / 2)


@public
def l1_loss(prediction: Tensor, target: Operand, *, reduction: Reduction = "mean") -> Tensor:
    """`|prediction - target|`. The gradient is 0 where the two are equal."""
    prediction, target = _paired("l1_loss", prediction, target)
    return reduce_losses("l1_loss", _absolute(prediction - target), reduction)


@op(promote="float", name="l1_loss")
def _absolute(error: Array) -> Array:
    return error * backend_of(error).xp.sign(error)  # JAX's own `abs` has a slope of 1 at 0.


@_absolute.vjp
def _absolute_vjp(grad: Array, out: Array, error: Array) -> Array:
    return gated.of(grad, namespace(error).sign(error))


_absolute.composed(abs)


@public
def smooth_l1_loss(
    prediction: Tensor, target: Operand, *, beta: float = 1.0, reduction: Reduction = "mean"
) -> Tensor:
    """`e^2 / (2 * beta)` while the error `e` is within ±`beta`, and `|e| - beta / 2` beyond."""
    beta = settings.number("smooth_l1_loss", "beta", beta, least=0)
    prediction, target = _paired("smooth_l1_loss", prediction, target)
    error = prediction - target
    if is_dynamic(beta):
        losses = where(Tensor(beta) == 0, _absolute(error), _huber(error, delta=beta) / beta)
    else:
        losses = _huber(error, delta=beta) / beta if beta else _absolute(error)
    return reduce_losses("smooth_l1_loss", losses, reduction)


@public
def kl_div(
    log_probs: Tensor,
    target: Operand,
    *,
    log_target: bool = False,
    reduction: Reduction | Literal["batchmean"] = "mean",
) -> Tensor:
    """`target * (log(target) - log_probs)`, which is 0 where the target is.

    The first argument holds logarithms, as `log_softmax` gives. The target holds probabilities,
    or with `log_target` their logarithms. As in PyTorch, "mean" is over all elements. For the
    divergence of each row of `[batch, classes]`, averaged, pass `reduction="batchmean"`.
    """
    place = "kl_div"
    settings.choice(place, "reduction", reduction, ("mean", "batchmean", "sum", "none"))
    log_probs, target = _paired(place, log_probs, target)
    if settings.flag(place, "log_target", log_target):
        shares, logs = target.exp(), target
    else:
        _require_probabilities(place, "targets", target, " For logarithms, pass log_target=True.")
        shares, logs = target, where(target == 0, 1, target).log()
    losses = gated(shares, where(shares == 0, 0, logs - log_probs))
    if reduction == "batchmean":
        return losses.sum() / (losses.shape[0] if losses.ndim else 1)
    return reduce_losses(place, losses, reduction)


def _paired(place: str, prediction: Tensor, target: Operand) -> tuple[Tensor, Tensor]:
    """Both as floats of at least 32 bits. Broadcasting [n, 1] with [n] would train in silence."""
    prediction = widened(inputs.floats(place, prediction))
    if not isinstance(target, Tensor):
        target = Tensor(target, prediction.dtype, prediction.device)
    if target.shape != prediction.shape:
        raise ShapeError(
            f"{place}: expected targets of the predictions' shape {prediction.shape}, "
            f"got {target.shape}. Reshape one of them."
        )
    inputs.same_backend(place, prediction, target)
    return prediction, target if target.dtype == "float64" else target.astype(prediction.dtype)


def _require_probabilities(place: str, what: str, x: Tensor, repair: str = "") -> None:
    message = f"{place}: expected {what} from 0 to 1, got values outside.{repair}"
    inside = ~((x < 0) | (x > 1))
    if context.recording is not None and is_open(x):
        require_all(inside, ArgumentError(f"{place}: expected {what} from 0 to 1."))
    else:
        require(inside._array, message, error=ArgumentError)


def reduce_losses(place: str, losses: Tensor, reduction: Reduction) -> Tensor:
    """The mean of `losses`, their sum, or they themselves."""
    if reduction == "mean":
        return losses.mean()
    if reduction == "sum":
        return losses.sum()
    if reduction == "none":
        return losses
    raise ArgumentError(f'{place}: reduction must be "mean", "sum" or "none", got {reduction!r}.')
