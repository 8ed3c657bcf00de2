"""Training steps of a convolutional net, an LSTM and an embedding on NumPy, against PyTorch."""

from __future__ import annotations

import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

import burngen as bg
from benchmarks.harness import Result, in_new_process, peak_mb, race
from benchmarks.numpy_training import torch_step
from benchmarks.steps import Step, burngen_step, check_steps, data
from burngen import nn
from burngen.nn import functional as F

PEER = "eager PyTorch"
CHANNELS, SIDE, IMAGES = (3, 32, 64, 128), 32, 256
D_INPUT, D_HIDDEN, SEQUENCES, LENGTH = 32, 128, 16, 1000
CLASSES, ROWS = 10, 50_000


@bg.module
class ConvNet(bg.Module):
    convs: list[nn.Conv2d]
    norms: list[nn.BatchNorm]
    head: nn.Linear

    def __init__(self) -> None:
        pairs = itertools.pairwise(CHANNELS)
        self.convs = [nn.Conv2d(*pair, 3, padding=1, bias=False) for pair in pairs]
        self.norms = [nn.BatchNorm(width) for width in CHANNELS[1:]]
        self.head = nn.Linear(CHANNELS[-1], CLASSES)

    def forward(self, x: bg.Tensor) -> bg.Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = F.max_pool2d(F.relu(norm(conv(x))), 2)
        return self.head(x.mean((2, 3)))


class TorchConvNet(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        pairs = itertools.pairwise(CHANNELS)
        self.convs = torch.nn.ModuleList(
            torch.nn.Conv2d(*pair, 3, padding=1, bias=False) for pair in pairs
        )
        self.norms = torch.nn.ModuleList(map(torch.nn.BatchNorm2d, CHANNELS[1:]))
        self.head = torch.nn.Linear(CHANNELS[-1], CLASSES)

    def forward(self, x: Any) -> Any:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = torch.nn.functional.max_pool2d(norm(conv(x)).relu(), 2)
        return self.head(x.mean((2, 3)))


@bg.module
class Reader(bg.Module):
    lstm: nn.Lstm
    head: nn.Linear

    def __init__(self) -> None:
        self.lstm, self.head = nn.Lstm(D_INPUT, D_HIDDEN), nn.Linear(D_HIDDEN, CLASSES)

    def forward(self, x: bg.Tensor) -> bg.Tensor:
        return self.head(self.lstm(x)[0].mean(1))


class TorchReader(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = torch.nn.LSTM(D_INPUT, D_HIDDEN, batch_first=True)
        self.head = torch.nn.Linear(D_HIDDEN, CLASSES)

    def forward(self, x: Any) -> Any:
        return self.head(self.lstm(x)[0].mean(1))


@bg.module
class Bag(bg.Module):
    table: nn.Embedding
    head: nn.Linear

    def __init__(self) -> None:
        self.table, self.head = nn.Embedding(ROWS, D_HIDDEN), nn.Linear(D_HIDDEN, CLASSES)

    def forward(self, x: bg.Tensor) -> bg.Tensor:
        return self.head(self.table(x).mean(1))


class TorchBag(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = torch.nn.Embedding(ROWS, D_HIDDEN)
        self.head = torch.nn.Linear(D_HIDDEN, CLASSES)

    def forward(self, x: Any) -> Any:
        return self.head(self.table(x).mean(1))


def _steps(ours: Any, theirs: Any, x: np.ndarray, y: np.ndarray) -> dict[str, Step]:
    """A step of each class of model on this batch, from the same weights."""
    bg.seed(0)
    with bg.use_backend("numpy"), tempfile.TemporaryDirectory() as folder:
        model, peer = ours(), theirs()
        path = model.save_file(Path(folder, "weights.safetensors"), layout="pytorch")
        peer.load_state_dict(load_file(path))
    return {"burngen": burngen_step(model, x, y, "numpy"), PEER: torch_step(peer, x, y)}


def convolutional(images: int = IMAGES) -> dict[str, Step]:
    return _steps(
        ConvNet, TorchConvNet, *data((images, CHANNELS[0], SIDE, SIDE), CLASSES, (images,))
    )


def recurrent() -> dict[str, Step]:
    return _steps(Reader, TorchReader, *data((SEQUENCES, LENGTH, D_INPUT), CLASSES, (SEQUENCES,)))


def embedding() -> dict[str, Step]:
    rng = np.random.default_rng(0)
    tokens, labels = rng.integers(ROWS, size=(32, 64)), rng.integers(CLASSES, size=32)
    return _steps(Bag, TorchBag, tokens, labels)


def added_memory(name: str) -> float:
    convolutional(2)[name]()  # So that code and threads which load on first use do not count.
    step, before = convolutional()[name], peak_mb()
    for _ in range(3):
        step()
    return peak_mb() - before


def run() -> list[Result]:
    net = f"Adam step on NumPy, convolutions and BatchNorm at batch {IMAGES}"
    ours, theirs = (in_new_process(added_memory, name) for name in ("burngen", PEER))
    results = [Result(f"{net}: peak memory added", ours, theirs, PEER, 1.15, "MB")]
    for work, steps, target in (
        (net, convolutional(), 1.2),
        (f"Adam step on NumPy, an LSTM over {LENGTH:,} steps", recurrent(), 1.5),
        (f"Adam step on NumPy, an embedding of {ROWS:,} rows", embedding(), 1.0),
    ):
        check_steps(steps)
        times = race(steps, rounds=7, calls=1)
        results.append(Result(work, times["burngen"], times[PEER], PEER, target))
    return results
