"""Generate text with GPT-2, from the weights on Hugging Face.

pip install huggingface_hub 'tokenizers<1'
python examples/gpt2.py "Once upon a time" --backend jax --int8
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import burngen as bg
from burngen import Module, Param, Tensor, module, nn
from burngen.nn import functional as F

NAME = "distilbert/distilgpt2"
VOCABULARY, CONTEXT, WIDTH, HEADS, LAYERS = 50257, 1024, 768, 12, 6
END_OF_TEXT = VOCABULARY - 1
RENAME = {r"^transformer\.": "", "mlp.c_fc": "mlp.linear_inner", "mlp.c_proj": "mlp.linear_outer"}
# The file is PyTorch's, but GPT-2's projections are [in, out], as Burn's are.
LAYOUT: dict[str, Literal["burn", "pytorch"]] = {
    "*": "pytorch",
    "h.*.attn": "burn",
    "h.*.mlp": "burn",
}
# The table of positions stays in floats: a few large values in each row would drown the rest.
INT8 = bg.Quantizer(block="channel", only=["wte", "h"])


@module
class Attention(Module):
    c_attn: nn.Linear
    c_proj: nn.Linear

    def forward(self, x: Tensor, cache: nn.AttentionCache | None) -> Tensor:
        batch, length, _ = x.shape
        fused = self.c_attn(x).reshape(batch, length, 3, HEADS, -1)
        query, key, value = fused.transpose(2, 0, 3, 1, 4)
        heads = F.attention(query, key, value, causal=True, cache=cache)
        return self.c_proj(heads.swapaxes(1, 2).reshape(x.shape))


@module
class Block(Module):
    ln_1: nn.LayerNorm
    attn: Attention
    ln_2: nn.LayerNorm
    mlp: nn.PositionWiseFeedForward

    def __init__(self) -> None:
        self.ln_1, self.ln_2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attn = Attention(nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH))
        gelu = nn.Gelu(approximate=True)
        self.mlp = nn.PositionWiseFeedForward(WIDTH, 4 * WIDTH, dropout=0, activation=gelu)

    def forward(self, x: Tensor, cache: nn.AttentionCache | None) -> Tensor:
        x = x + self.attn(self.ln_1(x), cache)
        return x + self.mlp(self.ln_2(x))


@module
class Gpt2(Module):
    wte: nn.Embedding
    wpe: nn.Embedding
    h: list[Block]
    ln_f: nn.LayerNorm
    head: Param

    def __init__(self) -> None:
        self.wte, self.wpe = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.h = [Block() for _ in range(LAYERS)]
        self.ln_f = nn.LayerNorm(WIDTH)
        self.head = self.wte.weight  # One Param in two places is a tie.

    def features(self, tokens: Tensor, cache: list[nn.AttentionCache] | None = None) -> Tensor:
        positions = Tensor.arange(tokens.shape[1]) + (cache[0].position if cache else 0)
        x = self.wte(tokens) + self.wpe(positions)
        for layer, block in enumerate(self.h):
            x = block(x, cache[layer] if cache else None)
        return self.ln_f(x)

    def forward(self, tokens: Tensor) -> Tensor:
        """From tokens `[batch, length]` to the logits of each next token."""
        return self.features(tokens) @ self.head.T


def load(int8: bool = False) -> Gpt2:
    model = Gpt2().load_file(
        hf_hub_download(NAME, "model.safetensors"),
        rename=RENAME,
        layout=LAYOUT,
        ignore=["h.*.attn.bias"],  # A stored causal mask.
    )
    return (model.quantize_weights(INT8) if int8 else model).valid()


def load_tokenizer() -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))


@bg.jit
def next_token(
    model: Gpt2, tokens: Tensor, cache: list[nn.AttentionCache], temperature: float
) -> Tensor:
    """This compiles once for the prompt, and once for all later positions."""
    logits = model.features(tokens, cache)[:, -1:] @ model.head.T
    if temperature:  # The largest, after Gumbel noise, is a sample from the softmax.
        logits = logits / temperature - (-Tensor.random(logits.shape).log()).log()
    return logits.argmax(-1)


def generate(
    model: Gpt2, prompt: Sequence[int], count: int, temperature: float = 0
) -> Iterator[int]:
    """Continue `prompt` by `count` tokens: at temperature 0, the likeliest ones."""
    cache = [nn.AttentionCache(1, HEADS, len(prompt) + count, WIDTH // HEADS) for _ in model.h]
    tokens = Tensor([prompt])
    for _ in range(count):
        tokens = next_token(model, tokens, cache, temperature)
        yield int(tokens)


def complete(model: Gpt2, text: str, count: int, temperature: float = 0) -> str:
    tokenizer = load_tokenizer()
    prompt = tokenizer.encode(text).ids or [END_OF_TEXT]
    if len(prompt) + count > CONTEXT:
        raise SystemExit(f"{len(prompt)} + {count} tokens do not fit GPT-2's {CONTEXT}.")
    tokens = generate(model, prompt, count, temperature)
    return str(tokenizer.decode([*prompt, *takewhile(lambda token: token != END_OF_TEXT, tokens)]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Generate text with GPT-2.")
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 for the likeliest text")
    parser.add_argument("--int8", action="store_true", help="int8 weights, scaled by channel")
    parser.add_argument("--backend", choices=["numpy", "jax"], default="numpy")
    args = parser.parse_args()
    bg.set_backend(args.backend)
    print(complete(load(args.int8), args.prompt, args.tokens, args.temperature))


if __name__ == "__main__":
    main()
