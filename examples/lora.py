"""Fine-tune GPT-2 on a text file with LoRA: small adapters train, and the model stays frozen.

    pip install huggingface_hub 'tokenizers<1'
    python examples/lora.py notes.txt --backend jax

Interrupt it, and the same command goes on from the last checkpoint.
"""

import argparse
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import gpt2
from gpt2 import Gpt2

import burngen as bg
from burngen import Module, Param, Tensor, module, nn, optim
from burngen.nn import functional as F

RANK, ALPHA, BATCH, LENGTH, SAVE_EVERY = 8, 16, 2, 48, 5
TEXT = """The keeper of the lighthouse writes in her log every night. The wind is from the west, \
she writes, and the lamp is lit. The keeper of the lighthouse counts the ships that pass: two \
trawlers, a ferry, and a small red boat with no name. When the fog comes in she sounds the horn, \
and when the fog goes out she mends the nets, feeds the goat, and writes in her log again."""


@module
class Adapter(Module):
    """A change of low rank to a weight. It starts as no change."""

    down: Param
    up: Param

    def __init__(self, d_input: int, d_output: int) -> None:
        self.down = nn.init.Normal(0, d_input**-0.5).param((d_input, RANK))
        self.up = nn.init.Zeros().param((RANK, d_output))

    def forward(self, x: Tensor) -> Tensor:
        return (x @ self.down) * (ALPHA / RANK) @ self.up


@module
class Adapted(Module):
    base: Callable[[Tensor], Tensor]
    adapter: Adapter

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.adapter(x)


@module
class Adapters(Module):
    """All that trains, and so all that a checkpoint needs."""

    layers: list[Adapter]


def new_adapters() -> Adapters:
    return Adapters([Adapter(gpt2.WIDTH, 3 * gpt2.WIDTH) for _ in range(gpt2.LAYERS)])


def attach(base: Gpt2, adapters: Adapters) -> Gpt2:
    """The model with an adapter beside each query, key and value projection."""
    model = base.train().freeze()
    for layer, adapter in enumerate(adapters.layers):
        adapted = Adapted(model.h[layer].attn.c_attn, adapter)
        model = bg.replace(model, f"h.{layer}.attn.c_attn", adapted)
    return model


def adapters_of(model: Gpt2) -> Adapters:
    projections = [block.attn.c_attn for block in model.h]
    return Adapters([each.adapter for each in projections if isinstance(each, Adapted)])


@bg.jit
def step(model: Gpt2, optimizer: optim.Optimizer, text: Tensor) -> tuple[Gpt2, Tensor]:
    """Learn from a few random passages."""
    length = min(LENGTH, len(text) - 1)
    starts = Tensor.random((BATCH, 1), high=len(text) - length, dtype=int)
    tokens = text[starts + Tensor.arange(length + 1)]
    loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    grads = optim.GradientsParams.from_grads(loss.backward(), model)
    return optimizer.step(model, grads.clip_norm(1.0)), loss


def fine_tune(base: Gpt2, tokens: Sequence[int], steps: int, checkpoint: Path) -> Gpt2:
    """Train until `steps` are done in all, starting from the checkpoint if there is one."""
    adapters, optimizer, done = new_adapters(), optim.AdamW(lr=3e-3), 0
    text = Tensor(tokens)
    digest = hashlib.sha256(text.numpy().tobytes()).hexdigest()
    if checkpoint.exists():
        saved = bg.load_checkpoint(checkpoint, adapters=adapters, optimizer=optimizer)
        if saved["text"] != digest:
            raise SystemExit(f"{checkpoint} is from another text. Delete it, or change --output.")
        adapters, done = saved["adapters"], saved["done"]
        print(f"Resuming after step {done}.")
    model = attach(base, adapters)
    while done < steps:
        model, loss = step(model, optimizer, text)
        done += 1
        if done % SAVE_EVERY == 0 or done == steps:
            adapters = adapters_of(model)
            bg.save_checkpoint(
                checkpoint, adapters=adapters, optimizer=optimizer, done=done, text=digest
            )
            print(f"step {done}: loss {loss.item():.3f}")
    return model


def load(base: Gpt2, path: Path) -> Gpt2:
    """The fine-tuned model, from the file of adapters that `main` writes."""
    return attach(base, new_adapters()).load_file(path, only="*.adapter").valid()


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune GPT-2 on a text file with LoRA.")
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file (default: a short story)")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--output", type=Path, default=Path("adapters.safetensors"))
    parser.add_argument("--backend", choices=["numpy", "jax"], default="numpy")
    args = parser.parse_args()
    bg.set_backend(args.backend)
    bg.seed(0)
    tokenizer = gpt2.load_tokenizer()
    try:
        tokens = tokenizer.encode(args.text.read_text("utf-8-sig") if args.text else TEXT).ids
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.text}: {error}")
    if len(tokens) < 2:
        parser.error(f"{args.text} needs at least two tokens")

    base = gpt2.load()
    model = fine_tune(base, tokens, args.steps, Path(f"{args.output}.checkpoint"))
    path = model.save_file(args.output, only="*.adapter")
    print(f"Saved {model.num_params(trainable=True):,} of {model.num_params():,} weights in {path}")
    prompt = tokenizer.decode(tokens[:5])
    print("Before:", gpt2.complete(base, prompt, 30))
    print("After: ", gpt2.complete(load(base, path), prompt, 30))


if __name__ == "__main__":
    main()
