"""Work that is mostly Python's: defining and constructing models, and small calls on JAX."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
import torch

import burngen as bg
from benchmarks.harness import Result, against_best, race
from benchmarks.steps import mlp
from burngen import nn


def defining() -> Result:
    """Each class has new field names, so that no library can reuse what it made for the last."""
    numbers = itertools.count()

    def define(base: type, layers: Any) -> type:
        number = next(numbers)
        fields = {"first": layers.Linear, "rest": list[layers.Linear], "scale": float}
        fields |= {"norm": layers.LayerNorm | None}
        annotations = {f"{name}_{number}": hint for name, hint in fields.items()}
        return type(base)("Block", (base,), {"__annotations__": annotations})

    contenders = {
        "burngen": lambda: bg.module(define(bg.Module, nn)),
        "Equinox": lambda: define(eqx.Module, eqx.nn),
    }
    return against_best("Define a class of four fields", race(contenders, calls=20), 1.5)


def constructing() -> list[Result]:
    """burngen draws a layer's weights when they are first used, so the last row uses them."""

    def layers(library: Any) -> list[Any]:
        return [library.Linear(16, 16), library.Conv2d(4, 4, 3), library.LayerNorm(16)]

    peer = {"PyTorch": lambda: layers(torch.nn)}
    lazy = {"burngen": lambda: layers(nn)} | peer
    drawn = {"burngen": lambda: [layer.state_dict() for layer in layers(nn)]} | peer
    work = "Construct a small Linear, Conv2d and LayerNorm"
    return [
        against_best(work, race(lazy, calls=100), 1.2),
        against_best(f"{work}, and read their weights", race(drawn, calls=100), None),
    ]


def _waiting(call: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    return lambda: call(*arguments).array.block_until_ready()


def small_calls() -> list[Result]:
    model, weights = mlp([64] * 5)
    model, weights = model.fork("jax").valid(), jax.device_put(weights)
    x = bg.Tensor.random((1, 64), device="jax")

    def forward(weights: list[jax.Array], h: jax.Array) -> jax.Array:
        for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            h = jax.nn.relu(h @ weight + bias)
        return h @ weights[-2] + weights[-1]

    bare, array = jax.jit(forward), x.array
    peer = {"jax.jit": lambda: bare(weights, array).block_until_ready()}
    calls = {
        "as an argument": _waiting(bg.jit(lambda model, x: model(x)), model, x),
        "closed over": _waiting(bg.jit(lambda x: model(x)), x),
    }
    results = []
    for how, call in calls.items():
        np.testing.assert_allclose(call(), peer["jax.jit"](), rtol=1e-4, atol=1e-5)
        times = race({"burngen": call} | peer, calls=300)
        results.append(against_best(f"One row through 4 layers under bg.jit, {how}", times, 2.5))
    return results


def one_row_in_bfloat16() -> Result:
    model = mlp([2048] * 5)[0].fork("jax").valid()
    half = model.map(lambda weight: weight.astype("bfloat16"))
    x = bg.Tensor.random((1, 2048), device="jax")
    call = functools.partial(_waiting, bg.jit(lambda model, x: model(x)))
    contenders = {"burngen": call(half, x.astype("bfloat16")), "float32": call(model, x)}
    got, expected = (np.asarray(each(), "float32") for each in contenders.values())
    np.testing.assert_allclose(got, expected, atol=0.03 * abs(expected).max())
    work = "One row through 4 layers of 2,048 on JAX, all in bfloat16"
    return against_best(work, race(contenders), 2.5)


def run() -> list[Result]:
    return [defining(), *constructing(), *small_calls(), one_row_in_bfloat16()]
