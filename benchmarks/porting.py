"""A whole port with its proof, against `torch.onnx.export`, which compares nothing."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.harness import Result
from burngen import port

MOST_SECONDS = 10


def run() -> list[Result]:
    images = {"pixel_values": torch.randn(1, 3, 224, 224)}
    small = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    results = []
    for name, options in (("ResNet-18", small), ("ResNet-50", {})):
        config = transformers.ResNetConfig(num_labels=1000, **options)
        results += compared(name, transformers.ResNetForImageClassification(config).eval(), images)
    return results


def compared(name: str, model: Any, inputs: dict[str, Any]) -> list[Result]:
    """One call each, since a user ports once."""
    with tempfile.TemporaryDirectory() as folder:
        ours = seconds(lambda: port.from_torch(model, Path(folder, "model.py"), inputs))
        file = Path(folder, "model.onnx")
        peer = seconds(lambda: torch.onnx.export(model, (), file, kwargs=inputs, verbose=False))
    work = f"{name}: port from PyTorch, with its proof"
    return [
        Result(work, ours, peer, "torch.onnx.export", None),
        Result(work, ours, MOST_SECONDS, "a limit", 1),
    ]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
