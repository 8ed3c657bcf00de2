"""Run a deep stack of like blocks with lax.scan, so that XLA compiles one block and not all.

The tape cannot see into a scan, so this model is differentiated by jax.grad.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

import burngen as bg
from burngen import Module, Tensor, module, nn
from burngen.nn import functional as F


@module
class Block(Module):
    norm: nn.LayerNorm
    linear: nn.Linear

    def __init__(self, width: int) -> None:
        self.norm, self.linear = nn.LayerNorm(width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + 0.1 * F.tanh(self.linear(self.norm(x)))


@module
class Scanned(Module):
    blocks: Block  # One module, whose arrays have a leading axis of depth.

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = jax.tree.map(lambda *arrays: jnp.stack(arrays), *blocks)

    def forward(self, x: Tensor) -> Tensor:
        return jax.lax.scan(lambda x, block: (block(x), None), x, self.blocks)[0]


@jax.jit
def step(model: Scanned, x: Tensor, y: Tensor) -> tuple[Scanned, jax.Array]:
    params, rest = bg.split(model)

    def loss_of(params: dict[str, jax.Array]) -> jax.Array:
        return jnp.asarray(F.mse_loss(bg.merge(params, rest)(x), y).array)

    loss, grads = jax.value_and_grad(loss_of)(params)
    return bg.merge({path: params[path] - 0.5 * grads[path] for path in params}, rest), loss


def main() -> None:
    bg.set_backend("jax")
    bg.seed(0)
    model, x = Scanned([Block(8) for _ in range(48)]), Tensor.random((32, 8))
    print(model)
    y = x.flip(1)
    for number in range(1, 61):
        model, loss = step(model, x, y)
        if number % 20 == 0:
            print(f"step {number}: loss {loss:.4f}")


if __name__ == "__main__":
    main()
