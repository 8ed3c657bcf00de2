"""Losses. Each takes `reduction`: "mean", "sum", or "none" for one loss per element."""

from __future__ import annotations

from typing import Literal, TypeAlias

from burngen.backend import Array, backend_of
from burngen.backend.tracing import require, require_range
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor import Tensor, log_softmax, primitive, where
from burngen.tensor.checks import broadcasts_to
from burngen.tensor.dtypes import FLOAT32, INT32, is_half
from burngen.tensor.operands import Operand, as_tensor
from burngen.tensor.ops import inputs, settings
from burngen.tensor.ops.activation import softplus

Reduction: TypeAlias = Literal["mean", "sum", "none"]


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
    float32 loss. A label out of range raises; under `bg.jit` without `check=True` it gives nan.

    Args:
        ignore_index: A label that adds nothing to the loss, nor to the count that the mean divides
            by. If all are ignored, the loss is 0. By default none is, not even PyTorch's -100.
        label_smoothing: The share of each target that is spread evenly over all classes.
        weight: A factor for each class. The mean then divides by the labels' summed weights.
    """
    place = "cross_entropy"
    logits = _wide(inputs.floats(place, logits, what="logits"))
    labels = inputs.integers(place, labels, logits, "labels")
    if logits.ndim == 0 or logits.shape[-1] == 0:
        raise inputs.misshapen(place, "logits", ["...", "classes"], logits)
    if labels.shape != logits.shape[:-1]:
        raise ShapeError(
            f"{place}: expected labels of shape {logits.shape[:-1]} for logits of shape "
            f"{logits.shape}, got {labels.shape}. The classes are the logits' last axis."
        )
    smoothing = settings.number(place, "label_smoothing", label_smoothing, least=0, most=1)
    classes, counted = logits.shape[-1], None
    if ignore_index is not None:
        labels = labels if labels.dtype.itemsize == 8 else labels.astype(INT32)
        counted = labels != settings.integer(place, "ignore_index", ignore_index)
        labels = where(counted, labels, 0)
    message = f"expected labels from 0 to {classes - 1}, got {{}}. To skip one, set ignore_index."
    require_range(labels._array, 0, classes, f"{place}: {message}")

    losses, shares = _cross_entropy(logits, labels), None
    if weight is not None:
        weight = as_tensor(weight, logits).astype(logits.dtype)
        inputs.vectors(place, classes, weight=weight)
        shares = weight[labels]
        losses = losses * shares
    if smoothing:
        spread = log_softmax(logits) if weight is None else log_softmax(logits) * weight
        losses = (1 - smoothing) * losses - smoothing * spread.mean(-1)
    if counted is not None:
        losses = where(counted, losses, 0)
        shares = counted if shares is None else shares * counted
    if shares is None or reduction != "mean":
        return _reduce(place, losses, reduction)
    total = shares.sum()
    return losses.sum() / where(total == 0, 1, total)


@primitive(promote="float", keep=[1], saves=True)
def _cross_entropy(logits: Array, labels: Array) -> tuple[Array, tuple[Array, Array]]:
    backend = backend_of(logits)
    xp = backend.xp
    shifted = logits - backend.stop_gradient(logits.max(-1, keepdims=True))
    exps = xp.exp(shifted)
    total = exps.sum(-1)
    # Where a label could not be checked, send a negative one past the end: JAX reads nan there.
    index = labels.astype(INT32, copy=False)
    index = xp.where(index < 0, logits.shape[-1], index)
    return xp.log(total) - xp.take_along_axis(shifted, index[..., None], -1)[..., 0], (exps, total)


@_cross_entropy.vjp
def _cross_entropy_vjp(
    grad: Array, out: Array, logits: Array, labels: Array, *, saved: tuple[Array, Array]
) -> tuple[Array, None]:
    exps, total = saved
    result = exps / total[..., None]
    result -= labels[..., None] == backend_of(logits).xp.arange(logits.shape[-1], dtype=INT32)
    result *= grad[..., None]
    return result, None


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
    losses = positive * softplus(-logits) + (1 - targets) * softplus(logits)
    return _reduce(place, losses, reduction)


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
    return _reduce(place, _binary_cross_entropy(probabilities, targets), reduction)


@primitive(promote="float", saves=True)
def _binary_cross_entropy(p: Array, targets: Array) -> tuple[Array, Array]:
    xp = backend_of(p).xp
    # The inner `where` keeps an infinity out of JAX's own differentiation.
    yes = xp.where(p == 0, -100, xp.maximum(xp.log(xp.where(p == 0, 1, p)), -100))
    no = xp.where(p == 1, -100, xp.log1p(-xp.where(p == 1, 0, p)))
    return -targets * yes - (1 - targets) * no, no - yes


@_binary_cross_entropy.vjp
def _binary_cross_entropy_vjp(
    grad: Array, out: Array, p: Array, targets: Array, *, saved: Array
) -> tuple[Array, Array]:
    return grad * (p - targets) / backend_of(p).xp.maximum(p * (1 - p), 1e-12), grad * saved


def mse_loss(prediction: Tensor, target: Operand, *, reduction: Reduction = "mean") -> Tensor:
    """`(prediction - target)^2`. The two must have the same shape."""
    prediction, target = _paired("mse_loss", prediction, target)
    error = prediction - target
    return _reduce("mse_loss", error * error, reduction)


def huber_loss(
    prediction: Tensor, target: Operand, *, delta: float = 1.0, reduction: Reduction = "mean"
) -> Tensor:
    """`e^2 / 2` while the error `e` is within ±`delta`, and `delta * (|e| - delta / 2)` beyond."""
    delta = settings.number("huber_loss", "delta", delta, above=0)
    prediction, target = _paired("huber_loss", prediction, target)
    return _reduce("huber_loss", _huber(prediction - target, delta=delta), reduction)


@primitive(promote="float", saves=True)
def _huber(error: Array, *, delta: float) -> tuple[Array, Array]:
    clipped = backend_of(error).xp.clip(error, -delta, delta)
    return clipped * (error - clipped / 2), clipped


@_huber.vjp
def _huber_vjp(grad: Array, out: Array, error: Array, *, delta: float, saved: Array) -> Array:
    return grad * saved


def _wide(x: Tensor) -> Tensor:
    return x.astype(FLOAT32) if is_half(x.dtype) else x


def _paired(place: str, prediction: Tensor, target: Operand) -> tuple[Tensor, Tensor]:
    """Both as floats of at least 32 bits. Broadcasting [n, 1] with [n] would train in silence."""
    prediction = _wide(inputs.floats(place, prediction))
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
    require(~((x._array < 0) | (x._array > 1)), message, error=ArgumentError)


def _reduce(place: str, losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "mean":
        return losses.mean()
    if reduction == "sum":
        return losses.sum()
    if reduction == "none":
        return losses
    raise ArgumentError(f'{place}: reduction must be "mean", "sum" or "none", got {reduction!r}.')
