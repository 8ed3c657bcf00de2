"""A compiled Adam step and its compile time, against bare JAX, Equinox and Flax NNX."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping

import jax
import numpy as np

import burngen as bg
from benchmarks import jax_peers as peers
from benchmarks.harness import Result, against_best
from benchmarks.steps import Step, burngen_step, check_steps, data, mlp, race_steps
from burngen import nn
from burngen.nn import functional as F

LAYERS, HEADS, WIDTH, VOCABULARY = 2, 4, 128, 256


@bg.module
class Transformer(bg.Module):
    embed: nn.Embedding
    encoder: nn.TransformerEncoder
    head: nn.Linear

    def forward(self, tokens: bg.Tensor) -> bg.Tensor:
        return self.head(self.encoder(self.embed(tokens)))


@bg.module
class ConvNet(bg.Module):
    convs: list[nn.Conv2d]
    pool: nn.MaxPool2d
    head: nn.Linear

    def forward(self, x: bg.Tensor) -> bg.Tensor:
        for conv in self.convs:
            x = self.pool(F.relu(conv(x)))
        return self.head(x.reshape(len(x), -1))


def deep() -> dict[str, Callable[[], Step]]:
    (model, weights), (x, y) = mlp([64] * 33), data((32, 64), 64, (32,))
    return {
        "burngen": lambda: burngen_step(model, x, y, "jax"),
        "bare JAX and optax": lambda: peers.bare_step(weights, x, y),
    }


def transformer_and_batch() -> tuple[bg.Module, np.ndarray, np.ndarray]:
    bg.seed(0)
    encoder = nn.TransformerEncoder(WIDTH, 4 * WIDTH, HEADS, LAYERS, dropout=0.0)
    model = Transformer(nn.Embedding(VOCABULARY, WIDTH), encoder, nn.Linear(WIDTH, VOCABULARY))
    tokens = data((), VOCABULARY, (8, 65))[1]
    return model, tokens[:, :-1], tokens[:, 1:]


def transformer() -> dict[str, Callable[[], Step]]:
    model, x, y = transformer_and_batch()
    weights = model.state_dict()
    return {
        "burngen": lambda: burngen_step(model, x, y, "jax"),
        "Equinox": lambda: peers.equinox_step(peers.EqxTransformer(weights, LAYERS, HEADS), x, y),
        "NNX": lambda: peers.nnx_step(peers.NnxTransformer(weights, LAYERS, HEADS), x, y),
    }


def convolutional() -> dict[str, Callable[[], Step]]:
    bg.seed(0)
    convs = [nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)]
    model = ConvNet(convs, nn.MaxPool2d(2), nn.Linear(32 * 7 * 7, 10))
    weights, (x, y) = model.state_dict(), data((32, 1, 28, 28), 10, (32,))
    return {
        "burngen": lambda: burngen_step(model, x, y, "jax"),
        "Equinox": lambda: peers.equinox_step(peers.EqxConvNet(weights), x, y),
        "NNX": lambda: peers.nnx_step(peers.NnxConvNet(weights), x.transpose(0, 2, 3, 1), y),
    }


def first_calls(makers: Mapping[str, Callable[[], Step]], rounds: int = 3) -> dict[str, float]:
    """The median time of a new step's first call, with JAX's caches emptied before it is made."""
    times: dict[str, list[float]] = {name: [] for name in makers}
    for _ in range(rounds):
        for name, make in makers.items():
            jax.clear_caches()
            step = make()
            start = time.perf_counter()
            float(step())
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in times.items()}


def run() -> list[Result]:
    results = []
    for name, makers, calls, target, compile_target in (
        ("32 layers of 64", deep(), 100, 1.1, None),
        ("transformer", transformer(), 10, 1.05, 1.3),
        ("convolutional net", convolutional(), 10, 1.05, 1.3),
    ):
        steps = {peer: make() for peer, make in makers.items()}
        check_steps(steps)
        for queued, loop in ((calls, ""), (1, ", reading each loss")):
            times = race_steps(steps, calls, queued)
            results.append(against_best(f"Adam step on JAX, {name}{loop}", times, target))
        results.append(against_best(f"Compile time, {name}", first_calls(makers), compile_target))
    return results
