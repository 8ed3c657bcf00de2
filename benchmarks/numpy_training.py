"""An Adam step on NumPy, against eager PyTorch and HIPS autograd."""

from __future__ import annotations

from typing import Any

import autograd
import autograd.numpy as anp
import numpy as np
import torch

from benchmarks.harness import Result
from benchmarks.steps import EPSILON, LR, Step, burngen_step, check_steps, data, mlp, race_steps


def torch_step(model: torch.nn.Module, x: np.ndarray, y: np.ndarray) -> Step:
    adam = torch.optim.Adam(model.parameters(), LR, eps=EPSILON)
    inputs, labels = torch.tensor(x), torch.tensor(y).long()

    def step() -> Any:
        adam.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        adam.step()
        return loss.detach()

    return step


def torch_mlp_step(weights: list[np.ndarray], x: np.ndarray, y: np.ndarray) -> Step:
    layers: list[torch.nn.Module] = []
    for weight, bias in zip(weights[::2], weights[1::2], strict=True):
        layer = torch.nn.Linear(*weight.shape)
        layer.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
        layers += [layer, torch.nn.ReLU()]
    return torch_step(torch.nn.Sequential(*layers[:-1]), x, y)


def autograd_step(weights: list[np.ndarray], x: np.ndarray, y: np.ndarray) -> Step:
    @autograd.value_and_grad
    def objective(params: list[Any]) -> Any:
        h = x
        for weight, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
            h = anp.maximum(anp.dot(h, weight) + bias, 0)
        logits = anp.dot(h, params[-2]) + params[-1]
        logits = logits - anp.max(logits, axis=1, keepdims=True)
        return anp.mean(anp.log(anp.sum(anp.exp(logits), axis=1)) - logits[np.arange(len(y)), y])

    params = [weight.copy() for weight in weights]
    first, second = ([np.zeros_like(param) for param in params] for _ in "mv")
    time = 0

    def step() -> Any:
        nonlocal time
        time += 1
        loss, grads = objective(params)
        for param, g, m, v in zip(params, grads, first, second, strict=True):
            m += 0.1 * (g - m)
            v += 0.001 * (g * g - v)
            param -= LR / (1 - 0.9**time) * m / (np.sqrt(v / (1 - 0.999**time)) + EPSILON)
        return loss

    return step


def run() -> list[Result]:
    results = []
    for name, widths, size, target in (
        ("32 layers of 64", [64] * 33, 32, 0.5),
        ("784-256-256-10", [784, 256, 256, 10], 128, 0.9),
    ):
        model, weights = mlp(widths)
        x, y = data((size, widths[0]), widths[-1], (size,))
        steps = {
            "burngen": burngen_step(model, x, y, "numpy"),
            "eager PyTorch": torch_mlp_step(weights, x, y),
            "HIPS autograd": autograd_step(weights, x, y),
        }
        check_steps(steps)
        times, work = race_steps(steps, calls=20), f"Adam step on NumPy, {name}"
        results += [
            Result(work, times["burngen"], times["eager PyTorch"], "eager PyTorch", target),
            Result(work, times["burngen"], times["HIPS autograd"], "HIPS autograd", None),
        ]
    return results
