"""Translate from English with T5, from the weights on Hugging Face.

pip install huggingface_hub 'tokenizers<1'
python examples/translate.py "The house is wonderful." --to French
"""

import argparse
import math
from collections.abc import Iterator, Sequence

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import burngen as bg
from burngen import Module, Param, Tensor, module, nn
from burngen.nn import functional as F

NAME = "google-t5/t5-small"
VOCABULARY, WIDTH, INNER, HEADS, LAYERS = 32128, 512, 2048, 8, 6
BUCKETS, FAR, EPSILON = 32, 128, 1e-6
START, END = 0, 1
# While decoding, a block keeps its own past, and the keys and values of the encoder's output.
Cache = tuple[nn.AttentionCache, tuple[Tensor, Tensor]]


@module
class RelativeBias(Module):
    """A score for each head and distance. Far distances share buckets, on a logarithmic scale."""

    scores: nn.Embedding
    buckets: Tensor

    def __init__(self, both_ways: bool) -> None:
        ahead, near = np.arange(-FAR, FAR + 1), BUCKETS // (4 if both_ways else 2)
        distance = abs(ahead) if both_ways else (-ahead).clip(0)
        steps = np.log2(distance.clip(near) / near) / np.log2(FAR / near) * near
        buckets = distance.clip(0, near) + steps.astype(int).clip(0, near - 1)
        self.buckets = Tensor(buckets + 2 * near * (both_ways & (ahead > 0)))
        self.scores = nn.Embedding(BUCKETS, HEADS)

    def forward(self, queries: Tensor, keys: Tensor) -> Tensor:
        ahead = (keys - queries[:, None]).clip(-FAR, FAR)
        return self.scores(self.buckets[ahead + FAR]).transpose(2, 0, 1)


@module
class Attend(Module):
    layer_norm: nn.RmsNorm
    mha: nn.MultiHeadAttention

    def __init__(self) -> None:
        self.layer_norm = nn.RmsNorm(WIDTH, EPSILON)
        self.mha = nn.MultiHeadAttention(WIDTH, HEADS, dropout=0, bias=False, scale=1.0)


@module
class FeedForward(Module):
    layer_norm: nn.RmsNorm
    wi: nn.Linear
    wo: nn.Linear

    def __init__(self) -> None:
        self.layer_norm = nn.RmsNorm(WIDTH, EPSILON)
        self.wi, self.wo = nn.Linear(WIDTH, INNER, bias=False), nn.Linear(INNER, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.wo(F.relu(self.wi(self.layer_norm(x))))


@module
class Block(Module):
    own: Attend
    cross: Attend | None
    feed_forward: FeedForward

    def forward(
        self, x: Tensor, bias: Tensor, memory: Tensor | None, cache: Cache | None
    ) -> Tensor:
        (past, projected), decodes = cache or (None, None), self.cross is not None
        x = x + self.own.mha(self.own.layer_norm(x), bias=bias, causal=decodes, cache=past)
        if self.cross is not None:
            x = x + self.cross.mha(self.cross.layer_norm(x), memory, projected=projected)
        return self.feed_forward(x)


@module
class Stack(Module):
    bias: RelativeBias
    block: list[Block]
    final_layer_norm: nn.RmsNorm

    def __init__(self, decodes: bool) -> None:
        self.bias, self.final_layer_norm = RelativeBias(not decodes), nn.RmsNorm(WIDTH, EPSILON)
        self.block = [
            Block(Attend(), Attend() if decodes else None, FeedForward()) for _ in range(LAYERS)
        ]

    def forward(
        self, x: Tensor, memory: Tensor | None = None, cache: list[Cache] | None = None
    ) -> Tensor:
        queries = keys = Tensor.arange(x.shape[1])
        if cache:
            past, _ = cache[0]
            queries, keys = queries + past.position, Tensor.arange(past.capacity)
        bias = self.bias(queries, keys)
        for at, block in enumerate(self.block):
            x = block(x, bias, memory, cache[at] if cache else None)
        return self.final_layer_norm(x)


@module
class T5(Module):
    shared: nn.Embedding
    encoder: Stack
    decoder: Stack
    head: Param

    def __init__(self) -> None:
        self.shared = nn.Embedding(VOCABULARY, WIDTH)
        self.encoder, self.decoder = Stack(decodes=False), Stack(decodes=True)
        self.head = self.shared.weight

    def encode(self, source: Tensor) -> Tensor:
        return self.encoder(self.shared(source))

    def project(self, encoded: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The keys and values that each block of the decoder makes of the encoder's output."""
        return [block.cross.mha.project(encoded) for block in self.decoder.block if block.cross]

    def decode(
        self, target: Tensor, memory: Tensor | None = None, cache: list[Cache] | None = None
    ) -> Tensor:
        return self.decoder(self.shared(target), memory, cache) / math.sqrt(WIDTH) @ self.head.T

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """From unpadded tokens `[batch, length]` to the logits of each next token of `target`."""
        return self.decode(target, self.encode(source))


def load() -> T5:
    rename = {
        r"block\.0\.layer\.0\.SelfAttention\.relative_attention_bias": "bias.scores",
        r"layer\.0": "own",
        r"(decoder.*)layer\.1": r"\1cross",
        r"layer\.\d(\.DenseReluDense)?": "feed_forward",
        "SelfAttention|EncDecAttention": "mha",
        **{rf"\.{name[0]}\.": f".{name}." for name in ("query", "key", "value", "output")},
    }
    path, unused = hf_hub_download(NAME, "model.safetensors"), "*.relative_attention_bias.*"
    return T5().load_file(path, rename=rename, ignore=unused).valid()


def load_tokenizer() -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))


@bg.jit
def next_token(model: T5, token: Tensor, cache: list[Cache]) -> Tensor:
    return model.decode(token, cache=cache).argmax(-1)


def generate(model: T5, source: Sequence[int], count: int) -> Iterator[int]:
    """The likeliest tokens of the translation, up to `count` of them."""
    memory, token = model.encode(Tensor([source])), Tensor([[START]])
    cache = [
        (block.own.mha.new_cache(1, count), projected)
        for block, projected in zip(model.decoder.block, model.project(memory), strict=True)
    ]
    for _ in range(count):
        token = next_token(model, token, cache)
        if int(token) == END:
            return
        yield int(token)


def main() -> None:
    parser = argparse.ArgumentParser(description="Translate from English with T5.")
    parser.add_argument("text", nargs="?", default="The house is wonderful.")
    parser.add_argument("--to", choices=["German", "French", "Romanian"], default="German")
    parser.add_argument("--tokens", type=int, default=300, help="the most to generate")
    parser.add_argument("--backend", choices=["numpy", "jax"], default="numpy")
    args = parser.parse_args()
    bg.set_backend(args.backend)
    tokenizer = load_tokenizer()
    source = tokenizer.encode(f"translate English to {args.to}: {args.text}").ids
    print(tokenizer.decode(list(generate(load(), source, args.tokens))))


if __name__ == "__main__":
    main()
