"""The layers' recurrences, each one operation over all steps, with time as the first axis.

As single operations they keep the tape short, and compile on JAX to a loop of any length.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from burngen.backend import Array, backend_of
from burngen.backend.kernels import lstm_of, pointwise, sequences
from burngen.backend.kernels.sums import product, total
from burngen.backend.protocol import Shape
from burngen.tensor.operation import op
from burngen.tensor.tensor import Tensor

Arrays = tuple[Array, ...]

# JAX compiles a loop again for each new step function, so the same settings give the same one.
_step_with = lru_cache(64)(partial)


def _columns(x: Array, parts: int) -> list[Array]:
    width = x.shape[-1] // parts
    return [x[..., part * width : (part + 1) * width] for part in range(parts)]


def _before(first: Array, after: Array) -> Array:
    """The state before each step, from the first one and the state after each."""
    return backend_of(first).xp.concatenate([first[None], after[:-1]])


def _weight_gradient(inputs: Array, grad: Array) -> Array:
    return product(inputs.reshape(-1, inputs.shape[2]).T, grad.reshape(-1, grad.shape[2]))


def _states(more: int) -> Callable[..., Shape]:
    """The shape rule of a result with a state for each step, and `more` besides."""

    def rule(projected: Tensor, weight: Tensor, *others: Any, **options: Any) -> Shape:
        return projected.shape[0] + more, projected.shape[1], weight.shape[0]

    return rule


@op(promote="float", saves=True, shape=_states(1))
def lstm(projected: Array, weight: Array, cell: Array, hidden: Array) -> tuple[Array, Arrays]:
    """The hidden state after each step, then the last cell state: `[steps + 1, batch, d_hidden]`.

    `projected` is each step's input to the input, forget, output and cell gates, side by side and
    with all biases. `weight` takes the hidden state to the same columns.
    """
    out, saved = lstm_of(projected).forward(projected, weight, cell, hidden)
    return out, saved


@lstm.vjp
def _lstm_vjp(
    grad: Array,
    out: Array,
    projected: Array,
    weight: Array,
    cell: Array,
    hidden: Array,
    *,
    saved: Arrays,
) -> Arrays:
    sums, *first = lstm_of(grad).backward(grad, weight, saved)
    return sums, _weight_gradient(_before(hidden, out[:-1]), sums), *first


@op(promote="float", saves=True, shape=_states(0))
def gru(
    projected: Array, gate_weight: Array, weight: Array, bias: Array, hidden: Array, *, after: bool
) -> tuple[Array, Arrays]:
    """The hidden state after each step: `[steps, batch, d_hidden]`.

    `projected` is each step's input to the reset, update and new gates, side by side, with all
    biases but one. `gate_weight` takes the hidden state to the first two, and `weight` and `bias`
    to the third: before the reset gate acts if `after`.
    """
    step, fixed = _step_with(_gru_step, after), (gate_weight, weight, bias)
    _, (hiddens, *saved) = sequences(hidden).scan(step, fixed, (hidden,), (projected,), False)
    return hiddens, tuple(saved)


def _gru_step(
    after: bool, gate_weight: Array, weight: Array, bias: Array, hidden: Array, x: Array
) -> tuple[Arrays, Arrays]:
    width = hidden.shape[-1]
    gates = pointwise(x).sigmoid(x[:, : 2 * width] + hidden @ gate_weight)
    reset, update = _columns(gates, 2)
    recalled = (hidden if after else reset * hidden) @ weight
    if bias is not None:
        recalled += bias
    new = backend_of(x).xp.tanh(x[:, 2 * width :] + (reset * recalled if after else recalled))
    hidden = new + update * (hidden - new)
    return (hidden,), (hidden, gates, new, recalled)


@gru.vjp
def _gru_vjp(
    grad: Array,
    out: Array,
    projected: Array,
    gate_weight: Array,
    weight: Array,
    bias: Array,
    hidden: Array,
    *,
    after: bool,
    saved: Arrays,
) -> Arrays:
    xp, before = backend_of(grad).xp, _before(hidden, out)
    step = _step_with(_gru_back, after)
    (for_hidden,), (for_gates, for_new) = sequences(grad).scan(
        step, (gate_weight, weight), (xp.zeros_like(hidden),), (grad, before, *saved), True
    )
    reset, _ = _columns(saved[0], 2)
    source, for_recalled = (before, for_new * reset) if after else (before * reset, for_new)
    return (
        xp.concatenate([for_gates, for_new], 2),
        _weight_gradient(before, for_gates),
        _weight_gradient(source, for_recalled),
        None if bias is None else total(for_recalled, (0, 1)),
        for_hidden,
    )


def _gru_back(
    after: bool,
    gate_weight: Array,
    weight: Array,
    for_hidden: Array,
    grad: Array,
    hidden: Array,
    gates: Array,
    new: Array,
    recalled: Array,
) -> tuple[Arrays, Arrays]:
    reset, update = _columns(gates, 2)
    grad = grad + for_hidden
    for_new = grad * (1 - update) * (1 - new * new)
    if after:
        for_reset, for_hidden = for_new * recalled, (for_new * reset) @ weight.T
    else:
        for_source = for_new @ weight.T
        for_reset, for_hidden = for_source * hidden, for_source * reset
    for_gates = backend_of(grad).xp.concatenate([for_reset, grad * (hidden - new)], 1)
    for_gates *= gates * (1 - gates)
    return (for_hidden + grad * update + for_gates @ gate_weight.T,), (for_gates, for_new)


@op(promote="float", raw_rule=True, shape=_states(0))
def rnn(projected: Array, weight: Array, hidden: Array, *, relu: bool, clip: float | None) -> Array:
    """The hidden state after each step: `[steps, batch, d_hidden]`.

    `projected` is each step's input with both biases. The activation is tanh unless `relu`.
    """
    step = _step_with(_rnn_step, relu, clip)
    return sequences(hidden).scan(step, (weight,), (hidden,), (projected,), False)[1][0]


def _rnn_step(
    relu: bool, clip: float | None, weight: Array, hidden: Array, x: Array
) -> tuple[Arrays, Arrays]:
    xp = backend_of(x).xp
    hidden = (pointwise(x).relu if relu else xp.tanh)(x + hidden @ weight)
    if clip is not None:
        hidden = xp.clip(hidden, -clip, clip)
    return (hidden,), (hidden,)


@rnn.vjp
def _rnn_vjp(
    grad: Array,
    out: Array,
    projected: Array,
    weight: Array,
    hidden: Array,
    *,
    relu: bool,
    clip: float | None,
) -> Arrays:
    slopes = out > 0 if relu else 1 - out * out
    if clip is not None:
        slopes = slopes * (abs(out) < clip)
    last = (backend_of(grad).xp.zeros_like(hidden),)
    first, (sums,) = sequences(grad).scan(_rnn_back, (weight,), last, (grad, slopes), True)
    return sums, _weight_gradient(_before(hidden, out), sums), *first


def _rnn_back(weight: Array, for_hidden: Array, grad: Array, slope: Array) -> tuple[Arrays, Arrays]:
    sums = (for_hidden + grad) * slope
    return (sums @ weight.T,), (sums,)
