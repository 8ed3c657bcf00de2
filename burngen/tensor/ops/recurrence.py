"""The LSTM and GRU recurrences, each one operation over all steps, with time as the first axis.

As single operations they keep the tape short, and compile on JAX to a loop of any length.
"""

from functools import partial

from burngen.backend import Array, backend_of
from burngen.backend.kernels import pointwise, sequences
from burngen.tensor.primitive import primitive

Arrays = tuple[Array, ...]


def _columns(x: Array, parts: int) -> list[Array]:
    width = x.shape[-1] // parts
    return [x[..., part * width : (part + 1) * width] for part in range(parts)]


def _before(first: Array, after: Array) -> Array:
    """The state before each step, from the first one and the state after each."""
    return backend_of(first).xp.concatenate([first[None], after[:-1]])


def _weight_gradient(inputs: Array, grad: Array) -> Array:
    return backend_of(grad).xp.tensordot(inputs, grad, ([0, 1], [0, 1]))


@primitive(promote="float", saves=True)
def lstm(projected: Array, weight: Array, cell: Array, hidden: Array) -> tuple[Array, Arrays]:
    """The hidden state after each step, then the last cell state: `[steps + 1, batch, d_hidden]`.

    `projected` is each step's input to the input, forget, output and cell gates, side by side and
    with all biases. `weight` takes the hidden state to the same columns.
    """
    scan = sequences(projected).scan
    (last, _), (hiddens, *saved) = scan(_lstm_step, (weight,), (cell, hidden), (projected,), False)
    return backend_of(last).xp.concatenate([hiddens, last[None]]), tuple(saved)


def _lstm_step(weight: Array, cell: Array, hidden: Array, x: Array) -> tuple[Arrays, Arrays]:
    xp, width = backend_of(x).xp, hidden.shape[-1]
    sums = hidden @ weight
    sums += x
    gates = pointwise(x).sigmoid(sums[:, : 3 * width])
    candidate = xp.tanh(sums[:, 3 * width :])
    admit, forget, emit = _columns(gates, 3)
    new_cell = forget * cell + admit * candidate
    squashed = xp.tanh(new_cell)
    hidden = emit * squashed
    return (new_cell, hidden), (hidden, gates, candidate, cell, squashed)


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
    last = (grad[-1], backend_of(grad).xp.zeros_like(hidden))
    first, (sums,) = sequences(grad).scan(_lstm_back, (weight,), last, (grad[:-1], *saved), True)
    return sums, _weight_gradient(_before(hidden, out[:-1]), sums), *first


def _lstm_back(
    weight: Array,
    for_cell: Array,
    for_hidden: Array,
    grad: Array,
    gates: Array,
    candidate: Array,
    cell: Array,
    squashed: Array,
) -> tuple[Arrays, Arrays]:
    xp = backend_of(grad).xp
    admit, forget, emit = _columns(gates, 3)
    for_hidden = for_hidden + grad
    for_cell = for_cell + for_hidden * emit * (1 - squashed * squashed)
    for_gates = xp.concatenate([for_cell * candidate, for_cell * cell, for_hidden * squashed], 1)
    for_gates *= gates * (1 - gates)
    sums = xp.concatenate([for_gates, for_cell * admit * (1 - candidate * candidate)], 1)
    return (for_cell * forget, sums @ weight.T), (sums,)


@primitive(promote="float", saves=True)
def gru(
    projected: Array, gate_weight: Array, weight: Array, bias: Array, hidden: Array, *, after: bool
) -> tuple[Array, Arrays]:
    """The hidden state after each step: `[steps, batch, d_hidden]`.

    `projected` is each step's input to the reset, update and new gates, side by side, with all
    biases but one. `gate_weight` takes the hidden state to the first two, and `weight` and `bias`
    to the third: before the reset gate acts if `after`.
    """
    step = _gru_after_step if after else _gru_before_step
    fixed = (gate_weight, weight, bias)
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
    step = _gru_after_back if after else _gru_before_back
    (for_hidden,), (for_gates, for_new) = sequences(grad).scan(
        step, (gate_weight, weight), (xp.zeros_like(hidden),), (grad, before, *saved), True
    )
    reset, _ = _columns(saved[0], 2)
    source, for_recalled = (before, for_new * reset) if after else (before * reset, for_new)
    return (
        xp.concatenate([for_gates, for_new], 2),
        _weight_gradient(before, for_gates),
        _weight_gradient(source, for_recalled),
        None if bias is None else for_recalled.sum((0, 1)),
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


# Made once, because JAX compiles a loop again for each new step function.
_gru_after_step, _gru_before_step = partial(_gru_step, True), partial(_gru_step, False)
_gru_after_back, _gru_before_back = partial(_gru_back, True), partial(_gru_back, False)
