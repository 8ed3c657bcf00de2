"""Saving and loading a large model, beside the safetensors package.

Every measurement is a fresh process: `python -m benchmarks.files MEGABYTES` runs them all.
The files lie in the temporary folder, which `TMPDIR` moves, and are read from the page cache.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Result, peak_mb

FORMATS = ("mpk", "bpk", "safetensors")
PEER = "safetensors"
WIDTH = 2048
LAYER_MB = WIDTH * WIDTH * 4 / 2**20


def _model(layers: int) -> Any:
    from burngen import nn

    return nn.Sequential([nn.Linear(WIDTH, WIDTH) for _ in range(layers)])


def _arrays(layers: int) -> dict[str, Any]:
    weight = np.random.default_rng(0).random((WIDTH, WIDTH), np.float32)
    parts = {"weight": weight, "bias": weight[0]}
    return {f"layers.{i}.{name}": a + i for i in range(layers) for name, a in parts.items()}


def _save_as_peer(arrays: dict[str, Any], path: str) -> None:
    from safetensors.numpy import save_file

    save_file(arrays, path)
    for name in (path, os.path.dirname(path)):
        descriptor = os.open(name, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def _prepare(task: str, path: str, layers: int) -> Callable[[], Any]:
    """The work to measure, with its imports and inputs ready."""
    if task == "inspect":
        from burngen.cli import main

        return lambda: main(["inspect", path])
    if task.startswith("peer"):
        from safetensors.numpy import load_file

        if task == "peer load":
            return lambda: load_file(path)
        arrays = _arrays(layers)
        return lambda: _save_as_peer(arrays, path)

    import burngen as bg

    if task == "load on JAX":
        os.environ["JAX_PLATFORMS"] = "cpu"  # So that the weights count as the process's memory.
        bg.set_backend("jax")
    small = bg.nn.Linear(2, 2)
    _ = small.load_file(small.save_file(path + ".warm-up" + Path(path).suffix))
    model = _model(layers)
    if task.startswith("load"):
        return lambda: model.load_file(path)
    model.load_state_dict(_arrays(layers))
    return lambda: model.save_file(path, layout="pytorch" if task == "save transposed" else None)


def _child(task: str, path: str, layers: int) -> None:
    work = _prepare(task, path, layers)
    before, start = peak_mb(), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        result = work()
    seconds, peak = time.perf_counter() - start, peak_mb()
    if "load" in task:
        last = result[f"layers.{layers - 1}.weight"] if "peer" in task else result[-1].weight
        np.testing.assert_array_equal(last, _arrays(1)["layers.0.weight"] + (layers - 1))
    print(json.dumps({"seconds": seconds, "peak": peak, "growth": peak - before}))


def _measure(task: str, path: Path, layers: int) -> dict[str, float]:
    if "save" in task:
        path.unlink(missing_ok=True)
    command = [sys.executable, "-m", "benchmarks.files", task, str(path), str(layers)]
    root = Path(__file__).parents[1]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=root).stdout
    found: dict[str, float] = json.loads(output)
    return found


def run(megabytes: int = 1024, rounds: int = 5) -> list[Result]:
    layers = round(megabytes / LAYER_MB)
    size, weights = f"{megabytes} MB", layers * LAYER_MB
    results = []
    with tempfile.TemporaryDirectory() as folder:
        paths = {format: Path(folder, f"ours.{format}") for format in FORMATS}
        peer = Path(folder, "peer.safetensors")
        for task in ("save", "load"):
            contenders = [(task, path) for path in paths.values()] + [(f"peer {task}", peer)]
            turns = [[_measure(*one, layers) for one in contenders] for _ in range(rounds)]
            *ours, theirs = (
                statistics.median(sample["seconds"] for sample in samples)
                for samples in zip(*turns, strict=True)
            )
            results += [
                Result(f"{task} {size} as .{format}", seconds, theirs, PEER, 1.1)
                for format, seconds in zip(FORMATS, ours, strict=True)
            ]

        _measure("save transposed", peer, layers)
        loads = {f".{format}": ("load", path) for format, path in paths.items()}
        loads["PyTorch's layout"] = "load", peer
        loads[".mpk on JAX"] = "load on JAX", paths["mpk"]
        for name, load in loads.items():
            growth = _measure(*load, layers)["growth"]
            work = f"peak memory added by loading {size} from {name}"
            results.append(Result(work, growth, weights, "the weights", 1.2, "MB"))
        for format in ("bpk", "safetensors"):
            peak = _measure("inspect", paths[format], layers)["peak"]
            work = f"peak memory of inspect on {size} of .{format}"
            results.append(Result(work, peak, 100, "the allowance", 1, "MB"))
    return results


if __name__ == "__main__":
    if len(sys.argv) == 4:
        _child(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        for one in run(*map(int, sys.argv[1:])):
            print(f"{one.work}: {one.ours:.3f} / {one.peer:.3f} {one.unit} = {one.ratio:.2f}")
