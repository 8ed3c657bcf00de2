"""Connectionist temporal classification (Graves et al., 2006).

A target of n labels becomes 2n + 1 states, with a blank before, between and after the labels. At
each step a path stays, moves on by one, or skips a blank between two labels that differ.
"""

from __future__ import annotations

import math

from burngen.backend import Array, backend_of
from burngen.backend.kernels import sequences
from burngen.backend.recording import refuse_export
from burngen.backend.tracing import require, require_range
from burngen.errors import ArgumentError
from burngen.tensor import Tensor, stack, where
from burngen.tensor.dtypes import INT32
from burngen.tensor.operands import Operand, widened
from burngen.tensor.operation import op
from burngen.tensor.ops import inputs, settings
from burngen.tensor.ops.loss import Reduction, reduce_losses

Arrays = tuple[Array, ...]

# The logarithm of an impossible path. It is finite, so that differences of two are not nan.
_NEVER = -1e30


def ctc_loss(
    log_probs: Tensor,
    targets: Operand,
    input_lengths: Operand,
    target_lengths: Operand,
    *,
    blank: int = 0,
    zero_infinity: bool = False,
    reduction: Reduction = "mean",
) -> Tensor:
    """`-log` of the total probability of all alignments that spell each target.

    A target that its input is too short to spell has an infinite loss, and no gradient. As in
    PyTorch, "mean" first divides each loss by its target's length.

    The gradient of `log_probs` is the true one. PyTorch adds `exp(log_probs)` to it, which
    `log_softmax` cancels.

    Args:
        log_probs: `[length, batch, classes]`, from `log_softmax`. The length comes first, as in
            Burn and PyTorch.
        targets: Labels `[batch, longest]`, padded with anything. No label may be `blank`.
        input_lengths: The number of real steps in each row, `[batch]`.
        target_lengths: The number of real labels in each row, `[batch]`.
        blank: The class that stands for no label.
        zero_infinity: Count an infinite loss as 0.
    """
    place = "ctc_loss"
    refuse_export("ctc_loss cannot be exported. Export a method that gives the log-probabilities.")
    log_probs = widened(inputs.floats(place, log_probs, what="log_probs"))
    if log_probs.ndim != 3 or 0 in log_probs.shape[::2]:
        raise inputs.misshapen(place, "log_probs", ["length", "batch", "classes"], log_probs)
    length, batch, classes = log_probs.shape
    targets = inputs.integers(place, targets, log_probs, "targets").astype(INT32)
    if targets.ndim != 2 or targets.shape[0] != batch:
        repair = f" log_probs of shape {log_probs.shape} is read as [length, batch, classes]."
        raise inputs.misshapen(place, "targets", [batch, "longest"], targets, repair)
    longest = targets.shape[1]
    steps = _lengths("input_lengths", input_lengths, log_probs, length)
    counts = _lengths("target_lengths", target_lengths, log_probs, longest)
    if (blank := settings.count(place, "blank", blank, least=0)) >= classes:
        raise ArgumentError(f"{place}: blank must be one of the {classes} classes, got {blank}.")

    is_label = Tensor.arange(longest, device=log_probs.device) < counts.unsqueeze(1)
    labels = where(is_label, targets, blank)
    message = f"{place}: expected targets from 0 to {classes - 1}, got {{}}."
    require_range(labels._array, 0, classes, message)
    message = f"{place}: a target holds the blank, {blank}. Give the labels other numbers."
    require((~is_label | (labels != blank))._array, message)

    states = stack([labels.zeros_like() + blank, labels], 2).reshape(batch, 2 * longest)
    states = states.pad([(0, 0), (0, 1)], blank)
    can_skip = states != states.pad([(0, 0), (2, 0)], blank)[:, :-2]
    is_step = (Tensor.arange(length, device=log_probs.device).unsqueeze(1) < steps).unsqueeze(2)
    emitted = where(is_step, log_probs.gather(2, states.unsqueeze(0)), 0)
    reached = _paths(where(emitted < _NEVER, _NEVER, emitted), can_skip, is_step)

    # A path ends in the last label, or in the blank after it.
    past = Tensor.arange(2 * longest + 1, device=log_probs.device) - 2 * counts.unsqueeze(1)
    losses = -where((past == 0) | (past == -1), reached, _NEVER).logsumexp(1)
    impossible = 0 if settings.flag(place, "zero_infinity", zero_infinity) else math.inf
    losses = where(losses > -_NEVER / 2, impossible, losses)
    return reduce_losses(
        place, losses / counts.maximum(1) if reduction == "mean" else losses, reduction
    )


def _lengths(name: str, lengths: Operand, log_probs: Tensor, most: int) -> Tensor:
    checked = inputs.integers("ctc_loss", lengths, log_probs, name)
    inputs.vectors("ctc_loss", log_probs.shape[1], **{name: checked})
    message = f"ctc_loss: expected {name} from 0 to {most}, got {{}}."
    require_range(checked._array, 0, most + 1, message)
    return checked.astype(INT32)


@op(promote="float", keep=[1, 2], saves=True, name="ctc_loss")
def _paths(emitted: Array, can_skip: Array, is_step: Array) -> tuple[Array, Arrays]:
    """The log-probability of being in each state after a row's last step: `[batch, states]`."""
    xp = backend_of(emitted).xp
    first = _shifted(xp.zeros_like(emitted[0]), 1, 1) - 1  # 0 at state 0, and -1 elsewhere.
    scan = sequences(emitted).scan
    (last,), saved = scan(_step, (can_skip,), (first * -_NEVER,), (emitted, is_step), False)
    return last, saved


def _shifted(x: Array, by: int, fill: float) -> Array:
    """`x` moved `by` states on, or back if that is negative."""
    xp = backend_of(x).xp
    filler = xp.full_like(x[:, : abs(by)], fill)
    return xp.concatenate([filler, x[:, :-by]] if by > 0 else [x[:, -by:], filler], 1)


def _step(can_skip: Array, reached: Array, emitted: Array, is_step: Array) -> tuple[Arrays, Arrays]:
    """It also gives the shares of each state's paths that stay, move on and skip."""
    xp = backend_of(reached).xp
    skipping = xp.where(can_skip, _shifted(reached, 2, _NEVER), _NEVER)
    ways = xp.stack([reached, _shifted(reached, 1, _NEVER), skipping])
    peak = ways.max(0)
    exps = xp.exp(ways - peak)
    total = exps.sum(0)
    return (xp.where(is_step, peak + xp.log(total) + emitted, reached),), (exps / total,)


@_paths.vjp
def _paths_vjp(
    grad: Array, out: Array, emitted: Array, can_skip: Array, is_step: Array, *, saved: Arrays
) -> tuple[Array, None, None]:
    return sequences(grad).scan(_step_back, (), (grad,), (*saved, is_step), True)[1][0], None, None


def _step_back(grad: Array, shares: Array, is_step: Array) -> tuple[Arrays, Arrays]:
    xp = backend_of(grad).xp
    stay, move, skip = grad * shares
    earlier = stay + _shifted(move, -1, 0) + _shifted(skip, -2, 0)
    return (xp.where(is_step, earlier, grad),), (xp.where(is_step, grad, 0),)
