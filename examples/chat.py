"""Chat with a Llama from Hugging Face or from a folder: by default SmolLM2, a small one.

pip install huggingface_hub 'tokenizers<1'
python examples/chat.py "What is the capital of France?"    # or no question, for a conversation
python examples/chat.py "Name a fruit." "Write a haiku." --temperature 0.8 --top-p 0.9 --seed 1

With --onnx, the model is exported and runs in onnxruntime: pip install 'burngen[onnx]'.
"""

import argparse
import math
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import jinja2.sandbox
import numpy as np
from llama import NAME, Llama, folder_of, load, optional_json
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import burngen as bg
from burngen import Tensor, export, nn

QUANTIZERS = {8: bg.Quantizer(), 4: bg.Quantizer(bits=4, block=32)}
# JAX compiles for each shape. So there a prompt is read in chunks of one width, and the cache grows
# fourfold from a first size: a conversation compiles two programs for each size that it reaches.
CHUNK, SLOTS = 64, 1024
Reader = Callable[[NDArray[np.int32]], Tensor]
"""Takes the next tokens of each row, remembers them, and gives the logits of what follows."""


def load_tokenizer(name: str | Path = NAME) -> Tokenizer:
    tokenizer = Tokenizer.from_str((folder_of(name) / "tokenizer.json").read_text("utf-8"))
    tokenizer.post_processor = None  # The chat template writes the special tokens itself.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def as_prompt(turns: Sequence[str], name: str | Path = NAME) -> str:
    """The text that the model continues. The user and the assistant take turns, the user first."""
    folder = folder_of(name)
    settings = optional_json(folder / "special_tokens_map.json")
    settings |= optional_json(folder / "tokenizer_config.json")
    path = folder / "chat_template.jinja"
    template = path.read_text("utf-8") if path.exists() else settings.get("chat_template")
    if isinstance(template, list):
        template = {one["name"]: one["template"] for one in template}.get("default")
    if not template:
        raise ValueError(f"{name} has no chat template. Choose a model that is tuned for chat.")

    def refuse(message: str) -> NoReturn:
        raise ValueError(f"The chat template refuses this conversation: {message}")

    # The template is a stranger's, so it runs in a sandbox.
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    special = {
        key: token["content"] if isinstance(token, dict) else token
        for key, token in settings.items()
        if key.endswith("_token") and token
    }
    said = [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(turns)]
    return sandbox.from_string(template, special).render(
        messages=said,
        add_generation_prompt=True,
        tools=None,
        documents=None,
        raise_exception=refuse,
        strftime_now=time.strftime,
    )


@dataclass(frozen=True)
class Sampling:
    """At temperature 0, the likeliest token. Above it, a draw from among the likeliest ones.

    Those are at most `top_k`, and of these the fewest whose probabilities add up to `top_p`.
    """

    temperature: float = 0
    top_k: int | None = None
    top_p: float = 1

    def __post_init__(self) -> None:
        top_k = 1 if self.top_k is None else self.top_k
        if not (0 <= self.temperature < math.inf and top_k >= 1 and 0 < self.top_p <= 1):
            raise ValueError(f"Expected temperature >= 0, top_k >= 1 and 0 < top_p <= 1: {self}.")
        if not self.temperature and (self.top_k or self.top_p < 1):
            raise ValueError("top_k and top_p need a temperature above 0.")


GREEDY = Sampling()


@bg.jit
def choose(logits: Tensor, sampling: Sampling) -> Tensor:
    if not sampling.temperature:
        return logits.argmax(-1)
    logits, vocabulary = logits.astype("float32") / sampling.temperature, logits.shape[-1]
    if sampling.top_k or sampling.top_p < 1:
        best, _ = logits.topk(min(sampling.top_k or vocabulary, vocabulary))
        shares = best.softmax(-1)
        is_surplus = shares.cumsum(-1) - shares >= sampling.top_p
        least = best.mask_fill(is_surplus, math.inf).min(-1, keepdims=True)
        logits = logits.mask_fill(logits < least, -math.inf)
    return logits.categorical()


@bg.jit
def next_logits(
    model: Llama, tokens: Tensor, cache: list[nn.AttentionCache], padding: Tensor | None
) -> Tensor:
    return model.next_logits(tokens, cache, padding)


def reader(model: Llama, padding: NDArray[np.bool_]) -> Reader:
    cache, device = model.new_cache(*padding.shape), model.norm.gamma.device
    # On JAX, leaving out a mask that hides nothing would cost two more programs.
    mask = Tensor(padding, device=device) if padding.any() or is_compiled(model) else None
    return lambda tokens: next_logits(model, Tensor(tokens, device=device), cache, mask)


class Exported:
    """The model in onnxruntime, as one graph that reads the prompt and each later token.

    Prompts of different lengths need one that is `padded`, which is a little slower.
    """

    def __init__(self, model: Llama, padded: bool = False) -> None:
        import onnxruntime

        self.config, self.padded, self.dtype = model.config, padded, model.norm.gamma.dtype
        inputs = {"tokens": Tensor([[1, 2, 3]]), "cache": model.new_cache(1, 4)}
        dynamic = {"tokens": {0: "batch", 1: "length"}}
        if padded:
            inputs["padding"] = Tensor([[True, False, False, False]])
            dynamic["padding"] = {0: "batch", 1: "slots"}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "chat.onnx")
            export.to_onnx(model, path, inputs, dynamic=dynamic, method="next_logits")
            self.session = onnxruntime.InferenceSession(path)
        self.cached = [one.name for one in self.session.get_inputs() if one.name not in inputs]

    def reader(self, padding: NDArray[np.bool_]) -> Reader:
        """Each step takes the keys and values that the last one gave."""
        if padding.any() and not self.padded:
            raise ValueError("Prompts of different lengths need Exported(model, padded=True).")
        empty = np.zeros((len(padding), self.config.kv_heads, 0, self.config.d_head), self.dtype)
        inputs = dict.fromkeys(self.cached, empty) | ({"padding": padding} if self.padded else {})
        outputs = ["output", *(f"present.{name}" for name in self.cached)]

        def read(tokens: NDArray[np.int32]) -> Tensor:
            logits, *present = self.session.run(outputs, {**inputs, "tokens": tokens})
            inputs.update(zip(self.cached, present, strict=True))
            return Tensor(logits)

        return read


def is_compiled(model: Llama | Exported) -> bool:
    return not isinstance(model, Exported) and model.norm.gamma.device.backend == "jax"


def generate_batch(
    model: Llama | Exported,
    prompts: Sequence[Sequence[int]],
    count: int,
    sampling: Sampling = GREEDY,
) -> Iterator[dict[int, int]]:
    """At each of up to `count` steps, the next token of each row whose turn has not ended.

    For a seed, run the loop over this inside `with bg.use_key(seed):`. A block in here would stay
    open at each `yield`, and the caller's own draws would come from it too.
    """
    lengths, context = np.array([len(one) for one in prompts]), model.config.max_position_embeddings
    if not (lengths.size and lengths.all()):
        raise ValueError("Expected one or more prompts, each of one or more tokens.")
    if not 0 <= count <= context - (longest := int(lengths.max())):
        raise ValueError(f"{longest} + {count} tokens do not fit in {context}.")
    chunk, width, slots = longest, longest, longest + count
    if is_compiled(model):
        chunk, width, slots = CHUNK, math.ceil(longest / CHUNK) * CHUNK, SLOTS
        while slots < width + count:
            slots *= 4
        slots = min(slots, context + CHUNK)
    tokens = np.array([[0] * (width - len(one)) + list(one) for one in prompts], np.int32)
    padding = np.arange(slots) < width - lengths[:, None]
    read = model.reader(padding) if isinstance(model, Exported) else reader(model, padding)
    rows = list(range(len(prompts)))
    for _ in range(count):
        for at in range(0, tokens.shape[1], chunk):
            logits = read(tokens[:, at : at + chunk])
        tokens = choose(logits, sampling).numpy()[:, None]
        if not (rows := [row for row in rows if not model.config.ends_turn(tokens.item(row))]):
            return
        yield {row: tokens.item(row) for row in rows}


def generate(
    model: Llama | Exported, prompt: Sequence[int], count: int, sampling: Sampling = GREEDY
) -> Iterator[int]:
    """The tokens that follow one prompt, up to `count` of them or the end of the turn."""
    return (step[0] for step in generate_batch(model, [prompt], count, sampling))


def printable(text: str) -> str:
    """A model could write codes that the terminal would obey, so these are spelled out."""
    codes = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    return re.sub(codes, lambda found: ascii(found[0])[1:-1], text)


def converse(args: argparse.Namespace) -> None:
    sampling = Sampling(args.temperature, args.top_k, args.top_p)
    llama, tokenizer = load(args.model, args.keep_dtype), load_tokenizer(args.model)
    if args.bits:
        llama = llama.quantize_weights(QUANTIZERS[args.bits])
    model = Exported(llama, padded=len(args.questions) > 1) if args.onnx else llama

    def answer(chats: Sequence[Sequence[str]]) -> list[str]:
        """Print the first answer as it comes, and the others after it."""
        prompts = [tokenizer.encode(as_prompt(turns, args.model)).ids for turns in chats]
        streams, texts = [DecodeStream(skip_special_tokens=True) for _ in chats], [""] * len(chats)
        for step in generate_batch(model, prompts, args.tokens, sampling):
            for row, token in step.items():
                texts[row] += (piece := streams[row].step(tokenizer, token) or "")
                print(printable(piece) if row == 0 else "", end="", flush=True)
        print("", *map(printable, texts[1:]), sep="\n\n", flush=True)
        return texts

    if args.questions:
        answer([[question] for question in args.questions])
        return
    turns: list[str] = []
    for line in sys.stdin:
        turns.append(line.strip())
        turns += answer([turns])


def main() -> None:
    parser = argparse.ArgumentParser(description="Chat with a Llama.")
    parser.add_argument("questions", nargs="*", help="one batch; left out, each line of the input")
    parser.add_argument("--model", default=NAME, help="a name on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=200, help="the most for one answer")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--top-k", type=int, help="draw from this many tokens")
    parser.add_argument("--top-p", type=float, default=1, help="draw from this much probability")
    parser.add_argument("--seed", type=int, default=secrets.randbits(31), help="repeats the draws")
    parser.add_argument("--backend", choices=["numpy", "jax"], default="numpy")
    parser.add_argument("--bits", type=int, choices=[8, 4], help="quantize the weights")
    engine = parser.add_mutually_exclusive_group()
    engine.add_argument("--onnx", action="store_true", help="export, and run in onnxruntime")
    engine.add_argument("--keep-dtype", action="store_true", help="the file's, in place of float32")
    args = parser.parse_args()
    bg.set_backend(args.backend)
    try:
        with bg.use_key(args.seed):
            converse(args)
    except (bg.BurngenError, jinja2.TemplateError, OSError, ValueError) as error:
        raise SystemExit(printable(str(error))) from None


if __name__ == "__main__":
    main()
