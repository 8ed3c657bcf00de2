"""Train a deep stack of like blocks with bg.scan, so that XLA compiles one block and not all."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

import burngen as bg
from burngen import Module, Tensor, module, nn, optim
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
        return bg.scan(lambda x, block: (block(x), None), x, self.blocks)[0]


@bg.jit
def step(model: Scanned, sgd: optim.Sgd, x: Tensor, y: Tensor) -> tuple[Scanned, Tensor]:
    loss = F.mse_loss(model(x), y)
    return sgd.step(model, optim.GradientsParams.from_grads(loss.backward(), model)), loss


def main() -> None:
    bg.set_backend("jax")
    bg.seed(0)
    model, x = Scanned([Block(8) for _ in range(48)]), Tensor.random((32, 8))
    print(model)
    sgd, y = optim.Sgd(0.5), x.flip(1)
    for number in range(1, 61):
        model, loss = step(model, sgd, x, y)
        if number % 20 == 0:
            print(f"step {number}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
