"""Data-parallel training on several processes or hosts, with jax.distributed and bg.shard.

Start it once for each process, here twice on one machine:

    python examples/distributed.py --processes 2 --rank 0 &
    python examples/distributed.py --processes 2 --rank 1

Every process runs the same code on the same seed. XLA splits the batch and adds up the gradients
and BatchNorm's statistics, so the result is that of one device.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.nn import functional as F

STEPS, BATCH = 20, 64


def network() -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(8, 16, bias=False), nn.BatchNorm(16), nn.Relu(), nn.Linear(16, 4)
    )


def batch(number: int) -> tuple[Tensor, Tensor]:
    """Random points, and which of their first four coordinates is largest."""
    points = np.random.default_rng(number).normal(size=(BATCH, 8))
    return Tensor(points), Tensor(points[:, :4].argmax(axis=1))


@bg.jit
def step(
    model: nn.Sequential, adam: optim.Optimizer, x: Tensor, y: Tensor
) -> tuple[nn.Sequential, Tensor]:
    loss = F.cross_entropy(model(x), y)
    grads = optim.GradientsParams.from_grads(loss.backward(), model)
    return adam.step(model, grads), loss


def train(mesh: Mesh, checkpoint: Path) -> None:
    bg.seed(0)
    model, adam = bg.shard(network(), mesh), optim.Adam(lr=0.02)  # No rules: replicated.
    for number in range(1, STEPS + 1):
        x, y = bg.shard(batch(number), mesh, ("data",))  # Split along the first axis.
        model, loss = step(model, adam, x, y)
        if number % 5 == 0 and jax.process_index() == 0:
            print(f"step {number}: loss {loss.item():.4f}")
    # Every process makes this call, and the first one writes.
    bg.save_checkpoint(checkpoint, model=model, optimizer=adam, step=STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train on several processes.")
    parser.add_argument("--coordinator", default="127.0.0.1:29500", help="where rank 0 listens")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--checkpoint", type=Path, default=Path("distributed.checkpoint"))
    args = parser.parse_args()
    if args.processes > 1:
        jax.distributed.initialize(
            args.coordinator, args.processes, args.rank, coordinator_bind_address=args.coordinator
        )
    bg.set_backend("jax")
    train(Mesh(np.array(jax.devices()), ("data",)), args.checkpoint)


if __name__ == "__main__":
    main()
