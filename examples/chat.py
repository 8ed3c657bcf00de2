"""Chat with SmolLM2, a small Llama, from the weights on Hugging Face.

pip install huggingface_hub 'tokenizers<1'
python examples/chat.py "What is the capital of France?"    # or no question, for a conversation

With --onnx, the model is exported and runs in onnxruntime: pip install 'burngen[onnx]'.
"""

import argparse
import functools
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import burngen as bg
from burngen import Module, Param, Tensor, export, module, nn
from burngen.nn import functional as F

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY, CONTEXT, WIDTH, INNER, LAYERS = 49152, 8192, 576, 1536, 30
HEADS, KV_HEADS, HEAD = 9, 3, 64
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
END_OF_TURN = 2
QUANTIZERS = {8: bg.Quantizer(), 4: bg.Quantizer(bits=4, block=32)}
Cache = nn.AttentionCache | None


@module
class Attention(Module):
    q_proj: nn.Linear
    k_proj: nn.Linear
    v_proj: nn.Linear
    o_proj: nn.Linear

    def __init__(self) -> None:
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            nn.Linear(WIDTH, heads * HEAD, bias=False)
            for heads in (HEADS, KV_HEADS, KV_HEADS, HEADS)
        )

    def forward(self, x: Tensor, rotary: nn.RotaryEncoding, cache: Cache = None) -> Tensor:
        batch, length, _ = x.shape
        query = self.q_proj(x).reshape(batch, length, HEADS, HEAD).swapaxes(1, 2)
        key = self.k_proj(x).reshape(batch, length, KV_HEADS, HEAD).swapaxes(1, 2)
        value = self.v_proj(x).reshape(batch, length, KV_HEADS, HEAD).swapaxes(1, 2)
        start = cache.position if cache else 0
        query, key = rotary(query, start), rotary(key, start)
        heads = F.attention(query, key, value, causal=True, cache=cache)
        return self.o_proj(heads.swapaxes(1, 2).reshape(x.shape))


@module
class Block(Module):
    input_layernorm: nn.RmsNorm
    self_attn: Attention
    post_attention_layernorm: nn.RmsNorm
    gated: nn.SwiGlu
    down_proj: nn.Linear

    def __init__(self) -> None:
        self.input_layernorm, self.post_attention_layernorm = nn.RmsNorm(WIDTH), nn.RmsNorm(WIDTH)
        self.self_attn = Attention()
        self.gated, self.down_proj = nn.SwiGlu(WIDTH, INNER), nn.Linear(INNER, WIDTH, bias=False)

    def forward(self, x: Tensor, rotary: nn.RotaryEncoding, cache: Cache = None) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), rotary, cache)
        return x + self.down_proj(self.gated(self.post_attention_layernorm(x)))


@module
class Llama(Module):
    embed_tokens: nn.Embedding
    rotary: nn.RotaryEncoding
    layers: list[Block]
    norm: nn.RmsNorm
    head: Param

    def __init__(self) -> None:
        self.embed_tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.rotary = nn.RotaryEncoding(CONTEXT, HEAD, theta=100_000, halves=True)
        self.layers = [Block() for _ in range(LAYERS)]
        self.norm = nn.RmsNorm(WIDTH)
        self.head = self.embed_tokens.weight  # One Param in two places is a tie.

    def features(self, tokens: Tensor, cache: list[nn.AttentionCache] | None = None) -> Tensor:
        x = self.embed_tokens(tokens)
        for at, block in enumerate(self.layers):
            x = block(x, self.rotary, cache[at] if cache else None)
        return self.norm(x)

    def forward(self, tokens: Tensor) -> Tensor:
        """From tokens `[batch, length]` to the logits of each next token."""
        return self.features(tokens) @ self.head.T

    def next_logits(self, tokens: Tensor, cache: list[nn.AttentionCache]) -> Tensor:
        """Add `tokens` to the cache, and give the last position's logits, `[batch, vocabulary]`."""
        return self.features(tokens, cache)[:, -1] @ self.head.T


def load() -> Llama:
    rename = {
        r"^model\.": "",
        "mlp.gate_proj": "gated.linear_inner",
        "mlp.up_proj": "gated.linear_outer",
        "mlp.down_proj": "down_proj",
    }
    return Llama().load_file(hf_hub_download(NAME, "model.safetensors"), rename=rename).valid()


def load_tokenizer() -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))


def as_prompt(turns: Sequence[str]) -> str:
    """The text that the model continues. The user and the assistant take turns, the user first."""
    said = [("system", SYSTEM), *((("user", "assistant")[at % 2], t) for at, t in enumerate(turns))]
    past = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in said)
    return f"{past}<|im_start|>assistant\n"


@bg.jit
def next_token(model: Llama, tokens: Tensor, cache: list[nn.AttentionCache]) -> Tensor:
    """This compiles once for the prompt, and once for all later positions."""
    return model.next_logits(tokens, cache).argmax(-1, keepdims=True)


def generate(model: Llama, prompt: Sequence[int], count: int) -> Iterator[int]:
    """The likeliest next tokens, up to `count` of them or the end of the assistant's turn."""
    cache = [nn.AttentionCache(1, KV_HEADS, len(prompt) + count, HEAD) for _ in model.layers]
    tokens = Tensor([prompt])
    for _ in range(count):
        tokens = next_token(model, tokens, cache)
        if int(tokens) == END_OF_TURN:
            return
        yield int(tokens)


def export_step(model: Llama, path: Path) -> Path:
    """Write `next_logits` as one ONNX graph, which reads the prompt and each later token."""
    cache = [nn.AttentionCache(1, KV_HEADS, CONTEXT, HEAD) for _ in model.layers]
    inputs = {"tokens": Tensor([[1, 2, 3]]), "cache": cache}
    dynamic = {"tokens": {0: "batch", 1: "length"}}
    return export.to_onnx(model, path, inputs, dynamic=dynamic, method="next_logits")


class Exported:
    """The model in onnxruntime. Each step takes the keys and values that the last one gave."""

    def __init__(self, model: Llama) -> None:
        import onnxruntime

        with tempfile.TemporaryDirectory() as folder:
            path = export_step(model, Path(folder, "chat.onnx"))
            self.session = onnxruntime.InferenceSession(path)
        self.cached = [each.name for each in self.session.get_inputs() if each.name != "tokens"]

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        outputs = ["output", *(f"present.{name}" for name in self.cached)]
        past = [np.zeros((1, KV_HEADS, 0, HEAD), np.float32)] * len(self.cached)
        for _ in range(count):
            inputs = dict(zip(self.cached, past, strict=True), tokens=np.array([prompt], np.int32))
            logits, *past = self.session.run(outputs, inputs)
            if (token := int(logits.argmax())) == END_OF_TURN:
                return
            yield token
            prompt = [token]


def main() -> None:
    parser = argparse.ArgumentParser(description="Chat with SmolLM2.")
    parser.add_argument("question", nargs="?", help="left out, each line of the input is one")
    parser.add_argument("--tokens", type=int, default=200, help="the most for one answer")
    parser.add_argument("--backend", choices=["numpy", "jax"], default="numpy")
    parser.add_argument("--onnx", action="store_true", help="export, and run in onnxruntime")
    parser.add_argument("--bits", type=int, choices=[8, 4], help="quantize the weights")
    args = parser.parse_args()
    bg.set_backend(args.backend)
    model, tokenizer, turns = load(), load_tokenizer(), []
    if args.bits:
        model = model.quantize_weights(QUANTIZERS[args.bits])
    reply = Exported(model).generate if args.onnx else functools.partial(generate, model)
    for question in [args.question] if args.question else sys.stdin:
        turns.append(question.strip())
        prompt, answer = tokenizer.encode(as_prompt(turns)).ids, ""
        if len(prompt) + args.tokens > CONTEXT:
            raise SystemExit(f"{len(prompt)} + {args.tokens} tokens do not fit in {CONTEXT}.")
        stream = DecodeStream(skip_special_tokens=True)
        for token in reply(prompt, args.tokens):
            answer += (piece := stream.step(tokenizer, token) or "")
            print(piece, end="", flush=True)
        print()
        turns.append(answer)


if __name__ == "__main__":
    main()
