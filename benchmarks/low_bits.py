"""Weights of few bits: what the chat model loses and saves, and decoding on JAX's CPU."""

from __future__ import annotations

import math
import pickle
from pydoc_data.topics import topics
from typing import Any

import burngen as bg
from benchmarks.harness import Result, race
from burngen import Tensor, nn
from burngen.nn import functional as F
from examples import chat, gpt2

# English prose that every Python has: the openings of these parts of its language reference.
TOPICS, LENGTH = ("objects", "naming", "exceptions", "truth"), 256
NEW_TOKENS = 16


def run() -> list[Result]:
    with bg.use_backend("numpy"):
        results = quality()
    with bg.use_backend("jax"):
        return results + decoding()


def quality() -> list[Result]:
    model, tokenizer = chat.load(), chat.load_tokenizer()
    texts = [tokenizer.encode(" ".join(topics[name].split())).ids[:LENGTH] for name in TOPICS]

    def perplexity(model: chat.Llama) -> float:
        total = sum(
            F.cross_entropy(model(Tensor([text[:-1]]))[0], Tensor(text[1:])).item() * len(text[1:])
            for text in texts
        )
        return math.exp(total / sum(len(text[1:]) for text in texts))

    exact = perplexity(model)
    int8 = perplexity(model.quantize_weights(bg.Quantizer(block="channel")))
    small = model.quantize_weights(bg.Quantizer(bits=4, block=16))
    sizes = megabytes(small), megabytes(model)
    four = "SmolLM2 in 4 bits, blocks of 16"
    return [
        Result("SmolLM2 in 8 bits by channel: perplexity", int8, exact, "float32", 1.01, unit=""),
        Result(f"{four}: perplexity", perplexity(small), exact, "float32", None, unit=""),
        Result(f"{four}: weights and scales", *sizes, "float32", 0.2, unit="MB"),
    ]


def megabytes(model: Any) -> float:
    """The size of the arrays that the parameters hold, which pickle hands over uncopied."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(model.named_params(), protocol=5, buffer_callback=buffers.append)
    return (len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)) / 1e6


def decoding() -> list[Result]:
    model = gpt2.load()
    models = {
        "float32": model,
        "int8": model.quantize_weights(gpt2.INT8),
        "4-bit": model.quantize_weights(bg.Quantizer(bits=4, block=32, only=["wte", "h"])),
        "bfloat16": model.map(lambda x: x.astype("bfloat16")),
    }

    def decoder(model: gpt2.Gpt2) -> Any:
        def decode() -> None:
            shape = 1, gpt2.HEADS, NEW_TOKENS, gpt2.WIDTH // gpt2.HEADS
            cache = [nn.AttentionCache(*shape, dtype=model.head.dtype) for _ in model.h]
            tokens = Tensor([[gpt2.END_OF_TEXT]])
            for _ in range(NEW_TOKENS):
                tokens = gpt2.next_token(model, tokens, cache, 0)
                int(tokens)

        return decode

    times = race({name: decoder(one) for name, one in models.items()}, rounds=3, calls=1)
    work = f"GPT-2 on JAX, {{}} weights: decode {NEW_TOKENS} tokens"
    return [
        Result(work.format(name), times[name], times["float32"], "float32", target)
        for name, target in (("int8", 2.5), ("bfloat16", 2.5), ("4-bit", None))
    ]
