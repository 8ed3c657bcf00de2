"""The LSTM's loop on JAX, with the gates side by side. See the NumPy file for each function."""

import jax
import jax.numpy as jnp

from burngen.backend.kernels.jax_sequences import scan
from burngen.backend.protocol import Array

Arrays = tuple[Array, ...]


def forward(projected: Array, weight: Array, cell: Array, hidden: Array) -> tuple[Array, Arrays]:
    (last, _), (hiddens, *saved) = scan(_step, (weight,), (cell, hidden), (projected,), False)
    return jnp.concatenate([hiddens, last[None]]), tuple(saved)


def backward(grad: Array, weight: Array, saved: Arrays) -> Arrays:
    last = (grad[-1], jnp.zeros_like(grad[-1]))
    first, (sums,) = scan(_step_back, (weight,), last, (grad[:-1], *saved), True)
    return sums, *first


def _step(weight: Array, cell: Array, hidden: Array, x: Array) -> tuple[Arrays, Arrays]:
    width = hidden.shape[-1]
    sums = hidden @ weight
    sums += x
    gates = jax.nn.sigmoid(sums[:, : 3 * width])
    candidate = jnp.tanh(sums[:, 3 * width :])
    admit, forget, emit = jnp.split(gates, 3, 1)
    new_cell = forget * cell + admit * candidate
    squashed = jnp.tanh(new_cell)
    hidden = emit * squashed
    return (new_cell, hidden), (hidden, gates, candidate, cell, squashed)


def _step_back(
    weight: Array,
    for_cell: Array,
    for_hidden: Array,
    grad: Array,
    gates: Array,
    candidate: Array,
    cell: Array,
    squashed: Array,
) -> tuple[Arrays, Arrays]:
    admit, forget, emit = jnp.split(gates, 3, 1)
    for_hidden = for_hidden + grad
    for_cell = for_cell + for_hidden * emit * (1 - squashed * squashed)
    for_gates = jnp.concatenate([for_cell * candidate, for_cell * cell, for_hidden * squashed], 1)
    for_gates *= gates * (1 - gates)
    sums = jnp.concatenate([for_gates, for_cell * admit * (1 - candidate * candidate)], 1)
    return (for_cell * forget, sums @ weight.T), (sums,)
