"""Data parallelism with threads, as in Burn: each replica is a `fork` with a graph of its own.

Forks share their running states, so BatchNorm's statistics move by the mean of what the threads
saw. Each thread still normalises by its own part of the batch.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.nn import functional as F

Batch = tuple[np.ndarray, np.ndarray]


def step(
    model: nn.Sequential, sgd: optim.Optimizer, parts: Sequence[Batch], devices: Sequence[str]
) -> tuple[nn.Sequential, float]:
    """One step on equal parts of a batch, each on its own thread and device."""
    home = model.devices()[0]
    # The barrier keeps a quick thread from taking a second part, which would make its update of
    # the statistics count as a later one.
    started = Barrier(len(parts))

    def work(part: Batch, device: str) -> tuple[optim.GradientsParams, float]:
        started.wait()
        replica = model.fork(device)
        x, y = (Tensor(array, device=device) for array in part)
        loss = F.cross_entropy(replica(x), y)
        grads = optim.GradientsParams.from_grads(loss.backward(), replica)
        return grads.to_device(home), loss.item()

    with ThreadPoolExecutor(len(parts)) as pool:
        grads, losses = zip(*pool.map(work, parts, devices), strict=True)
    # Replicas keep the parameters' ids, so their gradients add up and fit the model.
    mean = sum(grads, optim.GradientsParams()) / len(parts)
    return sgd.step(model, mean), sum(losses) / len(parts)


def main() -> None:
    bg.seed(0)
    rng, sgd = np.random.default_rng(0), optim.Sgd(lr=0.5)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm(16), nn.Relu(), nn.Linear(16, 4))
    devices = ["numpy"] * 8  # Or "jax:gpu:0" to "jax:gpu:7".
    for number in range(1, 41):
        parts = [(x, x[:, :4].argmax(axis=1)) for x in rng.normal(size=(len(devices), 32, 8))]
        model, loss = step(model, sgd, parts, devices)
        if number % 10 == 0:
            print(f"step {number}: loss {loss:.3f}")


if __name__ == "__main__":
    main()
