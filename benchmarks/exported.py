"""The pretrained examples in onnxruntime, against PyTorch's own export and eager PyTorch."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import burngen as bg
from benchmarks.harness import Result, race
from benchmarks.pretrained import PASSAGE, torch_resnet
from burngen import export
from examples import minilm, resnet

Arrays = dict[str, np.ndarray]
MOST_SECONDS = 10


class TorchMiniLm(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(minilm.NAME, add_pooling_layer=False)

    def forward(self, tokens: Any, padding: Any) -> Any:
        states = self.bert(input_ids=tokens, attention_mask=~padding).last_hidden_state
        return torch.nn.functional.normalize(states.masked_fill(padding[..., None], 0).sum(1))


class TorchResNet(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weights = load_file(hf_hub_download(resnet.NAME, "model.safetensors"))

    def forward(self, x: Any) -> Any:
        return torch_resnet(self.weights, x)


def run() -> list[Result]:
    tokenizer, words = transformers.AutoTokenizer.from_pretrained(minilm.NAME), PASSAGE.split()

    def sentences(count: int) -> Arrays:
        texts = [" ".join(words[: 20 + extra]) for extra in range(count)]
        batch = tokenizer(texts, padding=True, return_tensors="np")
        return {"tokens": batch["input_ids"], "padding": batch["attention_mask"] == 0}

    def images(count: int) -> Arrays:
        return {"x": np.random.default_rng(0).standard_normal((count, 3, 224, 224), np.float32)}

    texts = {"one sentence": (sentences(1), 20), "32 sentences": (sentences(32), 2)}
    pictures = {"a batch of 1": (images(1), 8), "a batch of 8": (images(8), 1)}
    sequence = {0: "batch", 1: "length"}
    with bg.use_backend("numpy"):
        return [
            *compared("MiniLM", minilm.load(), TorchMiniLm(), sentences(2), sequence, texts),
            *compared("ResNet-18", resnet.load(), TorchResNet(), images(2), {0: "batch"}, pictures),
        ]


def compared(
    name: str,
    model: bg.Module,
    peer: torch.nn.Module,
    example: Arrays,
    axes: dict[int, str],
    batches: dict[str, tuple[Arrays, int]],
) -> list[Result]:
    dynamic = dict.fromkeys(example, axes)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.onnx"), Path(folder, "theirs.onnx")
        start = time.perf_counter()
        export.to_onnx(model, ours, example, dynamic=dynamic)
        middle = time.perf_counter()
        arguments = tuple(map(torch.from_numpy, example.values()))
        torch.onnx.export(peer.eval(), arguments, theirs, dynamic_shapes=dynamic, verbose=False)
        seconds = middle - start, time.perf_counter() - middle
        sessions = [onnxruntime.InferenceSession(path) for path in (ours, theirs)]
    work = f"{name}: export to ONNX, with its check"
    results = [
        Result(work, *seconds, "torch.onnx.export", None),
        Result(work, seconds[0], MOST_SECONDS, "a limit", 1.0),
    ]
    for label, (inputs, calls) in batches.items():
        times = timed(sessions, peer, inputs, calls)
        for against, target in (("PyTorch's export", 1.05), ("eager PyTorch", None)):
            work = f"{name} in onnxruntime: {label}"
            results.append(Result(work, times["burngen"], times[against], against, target))
    return results


@torch.inference_mode()
def timed(sessions: list[Any], peer: Any, inputs: Arrays, calls: int) -> dict[str, float]:
    tensors = list(map(torch.from_numpy, inputs.values()))
    contenders = {
        "burngen": lambda: sessions[0].run(None, inputs)[0],
        "PyTorch's export": lambda: sessions[1].run(None, inputs)[0],
        "eager PyTorch": lambda: peer(*tensors).numpy(),
    }
    ours, *others = (work() for work in contenders.values())
    for other in others:
        np.testing.assert_allclose(ours, other, rtol=0, atol=1e-4)
    return race(contenders, calls=calls)
