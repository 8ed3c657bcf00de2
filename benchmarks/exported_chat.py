"""A token of the chat model in onnxruntime, against transformers and llama.cpp."""

from __future__ import annotations

import functools
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

import burngen as bg
from benchmarks import llama_cpp
from benchmarks.harness import Result, take_turns
from benchmarks.low_bits import TOPICS
from burngen import Tensor, export
from examples import chat

NEW_TOKENS, WINDOW, WINDOWS = 32, 256, 4
TEXT = " ".join(" ".join(topics[name] for name in TOPICS).split())
FORMS = {"float32": (None, 0.7), "8 bits": (8, 0.4), "4 bits": (4, 0.25)}
"""For each form of the weights, its bits and its target."""


def run() -> list[Result]:
    with bg.use_backend("numpy"), torch.inference_mode(), tempfile.TemporaryDirectory() as folder:
        return compared(Path(folder))


def compared(folder: Path) -> list[Result]:
    model = chat.load()
    theirs = transformers.AutoModelForCausalLM.from_pretrained(chat.NAME, dtype=torch.float32)
    prompt = chat.load_tokenizer().encode(chat.as_prompt(["Tell me a long story."])).ids
    decoders = {"transformers": functools.partial(greedy, theirs, prompt)}
    perplexities = {"transformers": perplexity(lambda x: theirs(torch.tensor(x).long()).logits)}
    for form, (bits, _) in FORMS.items():
        weights = model.quantize_weights(chat.QUANTIZERS[bits]) if bits else model
        decoders[form] = functools.partial(
            chat.generate, chat.Exported(weights), prompt, NEW_TOKENS + 1
        )
        perplexities[form] = perplexity(in_onnxruntime(weights, folder / "chat.onnx"))
    np.testing.assert_equal(list(decoders["float32"]()), list(decoders["transformers"]()))
    turns = {name: functools.partial(seconds_per_token, each) for name, each in decoders.items()}
    rows = [(form, "transformers", target) for form, (_, target) in FORMS.items()]
    if reason := llama_cpp.lack():
        print(f"llama.cpp is left out: {reason}.", file=sys.stderr)
    else:
        llama_cpp.write(model, path := folder / "chat.gguf")
        found, instructions = llama_cpp.perplexity(path, TEXT, WINDOW, WINDOWS)
        np.testing.assert_allclose(found, perplexities["transformers"], rtol=0.02)
        name = f"llama.cpp built for {instructions}"
        turns[name] = functools.partial(llama_cpp.seconds_per_token, path, len(prompt), NEW_TOKENS)
        perplexities[name] = found
        rows.append(("8 bits", name, 1.0))
    times, results = take_turns(turns, rounds=9), []
    for form, peer, target in rows:
        work = f"SmolLM2 in onnxruntime, {form}"
        results += [
            Result(f"{work}: a token", times[form], times[peer], peer, target),
            Result(f"{work}: perplexity", perplexities[form], perplexities[peer], peer, None, ""),
        ]
    return results


def greedy(model: Any, prompt: list[int]) -> Iterator[int]:
    """transformers' model in a bare loop, which spares it the overhead of `generate`."""
    tokens, cache = torch.tensor([prompt]), None
    for _ in range(NEW_TOKENS + 1):
        out = model(tokens, cache=cache, use_cache=True, logits_to_keep=1)
        tokens, cache = out.logits.argmax(-1), out.cache
        yield int(tokens)


def seconds_per_token(decode: Callable[[], Iterator[int]]) -> float:
    """The clock starts at the first token, which comes of reading the prompt."""
    tokens = decode()
    next(tokens)
    start = time.perf_counter()
    count = len(list(itertools.islice(tokens, NEW_TOKENS)))
    seconds = time.perf_counter() - start
    np.testing.assert_equal(count, NEW_TOKENS, "The answer ended early.")
    return seconds / count


def in_onnxruntime(model: chat.Llama, path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """The logits at every position, with onnxruntime's default settings, as in decoding."""
    export.to_onnx(model, path, Tensor([[1, 2, 3]]), dynamic={"tokens": {1: "length"}})
    session = onnxruntime.InferenceSession(path)
    return lambda tokens: session.run(None, {"tokens": tokens})[0]


def perplexity(logits_of: Callable[[np.ndarray], Any]) -> float:
    """As llama.cpp defines it: the first half of each window is only context."""
    tokens = np.array(chat.load_tokenizer().encode(TEXT).ids[: WINDOW * WINDOWS], np.int32)
    losses = []
    for window in tokens.reshape(WINDOWS, WINDOW):
        logits = torch.as_tensor(logits_of(window[None]))[0, WINDOW // 2 : -1]
        following = torch.tensor(window[WINDOW // 2 + 1 :]).long()
        losses.append(torch.nn.functional.cross_entropy(logits, following).item())
    return float(np.exp(np.mean(losses)))
