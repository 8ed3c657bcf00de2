"""The LSTM's loop on NumPy.

A step is a few dozen passes over small arrays, so their fixed costs decide. Here each gate is
contiguous, `[gate, batch, d_hidden]`, and results are written straight to where they are kept.
"""

import numpy as np

from burngen.backend.kernels.numpy_pointwise import sigmoid
from burngen.backend.protocol import Array

Arrays = tuple[Array, ...]


def forward(projected: Array, weight: Array, cell: Array, hidden: Array) -> tuple[Array, Arrays]:
    """The hidden state after each step, then the last cell state; and what `backward` needs."""
    steps, shape, dtype = len(projected), hidden.shape, projected.dtype
    out, cells = np.empty((steps + 1, *shape), dtype), np.empty((steps + 1, *shape), dtype)
    gates, weights = np.empty((steps, 4, *shape), dtype), _by_gate(weight)
    cells[0] = cell
    for t, x in enumerate(_by_gate(projected)):
        now = np.matmul(hidden, weights, out=gates[t])
        now += x
        sigmoid(now[:3], out=now[:3])
        candidate = np.tanh(now[3], out=now[3])
        cell = np.multiply(now[1], cell, out=cells[t + 1])
        cell += now[0] * candidate
        hidden = np.multiply(now[2], np.tanh(cell), out=out[t])
    out[-1] = cell
    return out, (gates, cells)


def backward(grad: Array, weight: Array, saved: Arrays) -> Arrays:
    """The gradients of `projected`, and of the first cell and hidden states."""
    gates, cells = saved
    steps, _, batch, width = gates.shape
    for_projected = np.empty((steps, batch, 4 * width), grad.dtype)
    targets, weights = _by_gate(for_projected), np.ascontiguousarray(_by_gate(weight).mT)
    for_cell, for_hidden = grad[-1].copy(), np.zeros((batch, width), grad.dtype)
    for_sums, one = np.empty((4, batch, width), grad.dtype), np.ones((), grad.dtype)
    for_admit, for_forget, for_emit, for_candidate = for_sums
    for t in reversed(range(steps)):
        now, squashed = gates[t], np.tanh(cells[t + 1])
        for_hidden += grad[t]
        np.multiply(for_hidden, squashed, out=for_emit)
        for_cell += (for_hidden - for_emit * squashed) * now[2]
        np.multiply(for_cell, now[3], out=for_admit)
        np.multiply(for_cell, cells[t], out=for_forget)
        np.multiply(for_cell - for_admit * now[3], now[0], out=for_candidate)
        slopes = one - now[:3]
        slopes *= now[:3]
        for_sums[:3] *= slopes
        targets[t] = for_sums
        for_cell *= now[1]
        for_hidden = np.add.reduce(for_sums @ weights)
    return for_projected, for_cell, for_hidden


def _by_gate(x: Array) -> Array:
    """A view of `[..., rows, 4 * d_hidden]` as `[..., 4, rows, d_hidden]`."""
    return x.reshape(*x.shape[:-1], 4, x.shape[-1] // 4).swapaxes(-3, -2)
