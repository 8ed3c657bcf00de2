"""A Llama's shards and adapters on their way in and out, beside transformers and PEFT."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers

import burngen as bg
from benchmarks.harness import Result, in_new_process, peak_mb, race
from burngen import nn
from examples import llama

SHARD_BYTES = 100_000_000


def run() -> list[Result]:
    transformers.logging.disable_progress_bar()
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=500, num_hidden_layers=2, **sizes)
    tiny = transformers.LlamaForCausalLM(config).bfloat16()
    large = transformers.AutoModelForCausalLM.from_pretrained(llama.NAME, dtype=torch.bfloat16)
    with bg.use_backend("numpy"), tempfile.TemporaryDirectory() as folder:
        results = [
            *exchanges("a Llama of 2 small blocks", tiny, Path(folder, "tiny")),
            *exchanges("SmolLM2", large, Path(folder, "large")),
        ]
        base = Path(folder, "large", "base")
        size = sum(path.stat().st_size for path in base.glob("*.safetensors")) / 2**20
        for backend in ("numpy", "jax"):
            work = f"peak memory added by loading SmolLM2 with keep_dtype on {backend}"
            added = in_new_process(memory, base, backend)
            results.append(Result(work, added, size, "the weights", 1.1, "MB"))
    return results


def exchanges(name: str, theirs: Any, folder: Path) -> list[Result]:
    base, ours, peers = folder / "base", folder / "ours", folder / "peers"
    theirs.save_pretrained(base, max_shard_size=SHARD_BYTES)
    model = llama.load(base, keep_dtype=True)

    def compared(work: str, own: Callable[[], Any], other: Callable[[], Any], peer: str) -> Result:
        times = race({"burngen": own, peer: other}, rounds=7, calls=1)
        return Result(f"{name}: {work}", times["burngen"], times[peer], peer, 0.5)

    def load_as_peer() -> None:
        # transformers maps the files, so a weight is read only when it is first used.
        for param in transformers.AutoModelForCausalLM.from_pretrained(base).parameters():
            param.detach().flatten()[::2048].sum()

    def save_shards() -> None:
        index, only = ours / "model.safetensors.index.json", ["embed_tokens", "layers", "norm"]
        only += [] if model.config.tie_word_embeddings else ["lm_head"]
        model.save_file(
            index, layout="pytorch", rename=llama.TO_THEIRS, only=only, shard_bytes=SHARD_BYTES
        )

    def save_as_peer(one: Any, path: Path, **options: Any) -> None:
        one.save_pretrained(path, **options)
        for file in (*path.iterdir(), path):
            descriptor = os.open(file, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    def load_adapters_as_peer() -> None:
        peft.PeftModel.from_pretrained(theirs, peers / "lora").unload()

    results = [
        compared(
            "load shards of bfloat16",
            lambda: llama.load(base, keep_dtype=True),
            load_as_peer,
            "transformers",
        ),
        compared(
            "save shards of bfloat16",
            save_shards,
            lambda: save_as_peer(theirs, peers, max_shard_size=SHARD_BYTES),
            "transformers",
        ),
    ]
    np.testing.assert_equal(dict(bg.record.load_tensors(ours)), dict(bg.record.load_tensors(peers)))

    theirs.name_or_path = ""  # Otherwise PEFT asks the hub about the base model in each save.
    settings = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    save_as_peer(adapted := peft.get_peft_model(theirs, settings), peers / "lora")
    tuned = nn.load_lora(model, peers / "lora", llama.TO_OURS)
    results.append(
        compared(
            "save adapters on every Linear",
            lambda: nn.save_lora(tuned, ours / "lora", llama.TO_THEIRS),
            lambda: save_as_peer(adapted, peers / "lora"),
            "PEFT",
        )
    )
    np.testing.assert_equal(*(dict(bg.record.load_tensors(x / "lora")) for x in (ours, peers)))
    adapted.unload()
    results.append(
        compared(
            "load adapters on every Linear",
            lambda: nn.load_lora(model, peers / "lora", llama.TO_OURS),
            load_adapters_as_peer,
            "PEFT",
        )
    )
    return results


def memory(folder: Path, backend: str) -> float:
    with bg.use_backend(backend):
        model = llama.Llama(llama.load_config(folder))
        bg.Tensor.ones(1, "bfloat16").numpy()
        with contextlib.suppress(OSError):  # Linux can forget the peak of the model's construction.
            Path("/proc/self/clear_refs").write_text("5")
        before = peak_mb()
        model = model.load_file(folder, rename=llama.TO_OURS, keep_dtype=True)
        return peak_mb() - before
