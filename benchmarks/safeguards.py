"""What the safe defaults cost: `bg.jit`'s checks and comparisons, and a checkpoint's checksum."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import burngen as bg
from benchmarks.harness import Result, against_best, race
from benchmarks.jax_training import transformer_and_batch
from benchmarks.steps import burngen_step, check_steps, data, mlp, race_steps

UNCHECKED, PLAIN = "check=False", "a plain .bpk"


def checks() -> list[Result]:
    results = []
    deep = mlp([64] * 33)[0], *data((32, 64), 64, (32,)), "jax"
    for name, work, calls in (
        ("32 layers of 64", deep, 100),
        ("32 layers of 64, computed labels", (*deep, abs), 100),
        ("transformer", (*transformer_and_batch(), "jax"), 10),
    ):
        for donate, queued, loop, target in (
            (False, 1, "reading each loss", 1.1),
            (True, 1, "donating, reading each loss", 1.1),
            (False, calls, "queued", None),
        ):
            steps = {
                "burngen": burngen_step(*work, donate=donate),
                UNCHECKED: burngen_step(*work, donate=donate, check=False),
            }
            check_steps(steps)
            times = race_steps(steps, calls, queued)
            results.append(against_best(f"Checks in an Adam step, {name}, {loop}", times, target))
    return results


def closed_over() -> list[Result]:
    model, x = mlp([64] * 5)[0].to_device("jax").valid(), bg.Tensor.ones((32, 64), device="jax")
    settings, table = {"scale": 2.0}, np.full(2**18, 2, np.float32)

    def call(scale: Callable[[], Any]) -> Callable[[], float]:
        compiled = bg.jit(lambda model, x: model(x).sum() * scale())
        return lambda: compiled(model, x).item()

    calls = {
        "a constant": call(lambda: 2.0),
        "a setting": call(lambda: settings["scale"]),
        "an array of 1 MB": call(lambda: table.max().item()),
        "the environment": call(lambda: float(os.getenv("BURNGEN_BENCH_SCALE", "2"))),
    }
    with warnings.catch_warnings(action="ignore", category=bg.BurngenWarning):
        assert len({work() for work in calls.values()}) == 1
    times = race(calls, calls=50)
    fixed = times.pop("a constant")
    return [
        Result(f"A compiled call of 4 layers that reads {what}", time, fixed, "a constant", None)
        for what, time in times.items()
    ]


def checksum() -> list[Result]:
    """A checkpoint is a .bpk with a checksum. Small files in one process keep the noise down."""
    model = bg.nn.Sequential(*(bg.nn.Linear(1024, 1024, device="numpy") for _ in range(16)))
    with tempfile.TemporaryDirectory() as folder:
        summed, plain = Path(folder, "run.ckpt"), Path(folder, "model.bpk")
        saves = race(
            {
                "burngen": lambda: bg.save_checkpoint(summed, model=model),
                PLAIN: lambda: model.save_file(plain),
            },
            calls=3,
        )
        loads = {
            "burngen": lambda: bg.load_checkpoint(summed, model=model)["model"],
            PLAIN: lambda: model.load_file(plain),
        }
        np.testing.assert_equal(*(load().state_dict() for load in loads.values()))
        return [
            against_best("The checksum: saving a checkpoint of 64 MB", saves, None),
            against_best("The checksum: loading a checkpoint of 64 MB", race(loads, calls=3), None),
        ]


def run() -> list[Result]:
    return checks() + closed_over() + checksum()
