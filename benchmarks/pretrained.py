"""The pretrained examples on NumPy, against the same weights on eager PyTorch."""

from __future__ import annotations

import gc
import tracemalloc
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional as F

import burngen as bg
from benchmarks.harness import Result, race
from burngen import Tensor
from examples import chat, gpt2, minilm, resnet

PROMPT, NEW_TOKENS = "The best way to learn a language is", 32
PASSAGE = (
    "The river rises in the hills north of the town and flows south to the sea. In the spring, "
    "when the snow melts, the water often covers the fields on both sides, so the people who live "
    "there have built their houses on higher ground, and most of them keep a small boat."
)


def run() -> list[Result]:
    with bg.use_backend("numpy"), torch.inference_mode():
        return [decoding(), chatting(), *embeddings(), *classification(), int8_memory()]


def _compared(work: str, ours: Any, peer: Any, name: str, target: float, calls: int) -> Result:
    times = race({"burngen": ours, name: peer}, rounds=9, calls=calls)
    return Result(work, times["burngen"], times[name], name, target)


def decoding() -> Result:
    model, prompt = gpt2.load(), gpt2.load_tokenizer().encode(PROMPT).ids
    theirs = transformers.AutoModelForCausalLM.from_pretrained(gpt2.NAME).eval()
    inputs = {"input_ids": torch.tensor([prompt]), "attention_mask": torch.ones(1, len(prompt))}

    def ours() -> list[int]:
        return list(gpt2.generate(model, prompt, NEW_TOKENS))

    def peer() -> Any:
        tokens = theirs.generate(
            **inputs, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=gpt2.END_OF_TEXT
        )
        return tokens[0, len(prompt) :].tolist()

    np.testing.assert_equal(ours(), peer())
    return _compared(f"GPT-2: decode {NEW_TOKENS} tokens", ours, peer, "transformers", 0.9, calls=1)


def chatting() -> Result:
    model = chat.load()
    prompt = chat.load_tokenizer().encode(chat.as_prompt(["Tell me a long story."])).ids
    theirs = transformers.AutoModelForCausalLM.from_pretrained(chat.NAME, dtype=torch.float32)
    inputs = {"input_ids": torch.tensor([prompt]), "attention_mask": torch.ones(1, len(prompt))}

    def ours() -> list[int]:
        return list(chat.generate(model, prompt, NEW_TOKENS))

    def peer() -> Any:
        tokens = theirs.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
        return tokens[0, len(prompt) :].tolist()

    np.testing.assert_equal(ours(), peer())
    return _compared(f"SmolLM2: decode {NEW_TOKENS} tokens", ours, peer, "transformers", 0.9, 1)


def embeddings() -> list[Result]:
    model = minilm.load()
    theirs = transformers.AutoModel.from_pretrained(minilm.NAME, add_pooling_layer=False).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(minilm.NAME)

    def compared(work: str, sentences: list[str], target: float, calls: int) -> Result:
        batch = tokenizer(sentences, padding=True, return_tensors="pt")
        tokens, real = batch["input_ids"], batch["attention_mask"]
        inputs = Tensor(tokens.numpy()), Tensor(real.numpy() == 0)

        def ours() -> Tensor:
            return model(*inputs)

        def peer() -> Any:
            states = theirs(input_ids=tokens, attention_mask=real).last_hidden_state
            return F.normalize((states * real[..., None]).sum(1))

        np.testing.assert_allclose(ours().numpy(), peer().numpy(), rtol=0, atol=1e-4)
        return _compared(work, ours, peer, "transformers", target, calls)

    words = PASSAGE.split()
    sentences = [" ".join(words[: 20 + extra]) for extra in range(32)]
    return [
        compared("MiniLM: embed one sentence", sentences[:1], 1.0, calls=20),
        compared("MiniLM: embed 32 sentences", sentences, 1.1, calls=2),
    ]


def classification() -> list[Result]:
    model = resnet.load().valid()
    weights = load_file(hf_hub_download(resnet.NAME, "model.safetensors"))

    def compared(batch: int, target: float) -> Result:
        images = np.random.default_rng(0).normal(size=(batch, 3, 224, 224)).astype(np.float32)
        for_us, for_them = Tensor(images), torch.from_numpy(images)

        def ours() -> Tensor:
            return model(for_us)

        def peer() -> Any:
            return torch_resnet(weights, for_them)

        np.testing.assert_allclose(ours().numpy(), peer().numpy(), rtol=0, atol=2e-3)
        work = f"ResNet-18: a batch of {batch}"
        return _compared(work, ours, peer, "PyTorch", target, 8 // batch)

    return [compared(1, 0.85), compared(8, 1.1)]


def torch_resnet(weights: dict[str, Any], x: Any) -> Any:
    def unit(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        kernel = weights[f"{conv}.weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names))

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for block in (f"layer{stage}.{at}" for stage in range(1, 5) for at in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = unit(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1).relu_()
        y = unit(y, f"{block}.conv2", f"{block}.bn2")
        x = y.add_(unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x)
        x = x.relu_()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def int8_memory() -> Result:
    """The peak of what `tracemalloc` sees while decoding: weights, cache and temporaries."""
    prompt = gpt2.load_tokenizer().encode(PROMPT).ids

    def peak(int8: bool) -> float:
        tracemalloc.start()
        try:
            model = gpt2.load(int8)
            gc.collect()
            tracemalloc.reset_peak()
            list(gpt2.generate(model, prompt, NEW_TOKENS))
            _, most = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        if most < model.num_params() * (1 if int8 else 4):
            raise RuntimeError("The weights lie in memory that tracemalloc does not see.")
        return most / 1e6

    work = "GPT-2 in int8: peak traced memory while decoding"
    return Result(work, peak(True), peak(False), "float32", 0.4, unit="MB")
