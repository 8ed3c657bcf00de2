"""What the training benchmarks share: burngen's step, and racing steps that must agree."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

import burngen as bg
from benchmarks.harness import race
from burngen import optim
from burngen.nn import functional as F

LR, EPSILON = 1e-3, 1e-8
Step: TypeAlias = Callable[[], Any]
"""Takes one training step, keeps the new state, and returns the loss."""


def burngen_step(
    model: bg.Module,
    x: np.ndarray,
    y: np.ndarray,
    device: str,
    labels: Callable[[bg.Tensor], bg.Tensor] = lambda y: y,
    **options: bool,
) -> Step:
    @bg.jit(**options)
    def train(model: Any, adam: optim.Adam, x: bg.Tensor, y: bg.Tensor) -> Any:
        loss = F.cross_entropy(model(x), labels(y))
        return adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model)), loss

    model, adam = model.fork(device), optim.Adam(LR, epsilon=EPSILON)
    batch = bg.Tensor(x, device=device), bg.Tensor(y, device=device)

    def step() -> Any:
        nonlocal model
        model, loss = train(model, adam, *batch)
        return loss.array

    return step


def mlp(widths: list[int]) -> tuple[bg.Module, list[np.ndarray]]:
    """A ReLU network that keeps its signal through 32 layers, and its weights and biases."""
    bg.seed(0)
    init = bg.nn.init.KaimingUniform(gain=2**0.5)
    pairs = itertools.pairwise(widths)
    model = Mlp([bg.nn.Linear(*pair, initializer=init, device="numpy") for pair in pairs])
    return model, list(model.state_dict().values())


@bg.module
class Mlp(bg.Module):
    layers: list[bg.nn.Linear]

    def forward(self, x: bg.Tensor) -> bg.Tensor:
        for layer in self.layers[:-1]:
            x = F.relu(layer(x))
        return self.layers[-1](x)


def data(
    shape: tuple[int, ...], classes: int, labels: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.normal(size=shape).astype("float32"), rng.integers(
        classes, size=labels, dtype="int32"
    )


def check_steps(steps: Mapping[str, Step]) -> None:
    """Raise unless the first three losses fall, and agree with burngen's."""
    losses = {name: [float(step()) for _ in range(3)] for name, step in steps.items()}
    for name, own in losses.items():
        np.testing.assert_allclose(own, losses["burngen"], rtol=2e-3, err_msg=name)
        assert own[-1] < own[0], f"{name} does not learn"


def race_steps(steps: Mapping[str, Step], calls: int, queued: int = 1) -> dict[str, float]:
    """Seconds per step in a loop that reads the loss after every `queued` steps."""

    def advance(step: Step) -> float:
        for _ in range(queued - 1):
            step()
        return float(step())

    loops = {name: functools.partial(advance, step) for name, step in steps.items()}
    return {name: time / queued for name, time in race(loops, 15, calls // queued).items()}
