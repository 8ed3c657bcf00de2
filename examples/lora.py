"""Fine-tune GPT-2 on a text file with LoRA: small adapters train, and the model stays frozen.

    pip install huggingface_hub 'tokenizers<1'
    python examples/lora.py notes.txt --backend jax

Interrupt it, and the same command goes on from the last checkpoint. PEFT loads the result.
"""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

import gpt2
from gpt2 import Gpt2
from huggingface_hub import hf_hub_download

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.nn import functional as F

RANK, ALPHA, BATCH, LENGTH, SAVE_EVERY = 8, 16, 2, 48, 5
TO_THEIRS = {"linear_inner": "c_fc", "linear_outer": "c_proj", "^": "transformer."}
TEXT = """The keeper of the lighthouse writes in her log every night. The wind is from the west, \
she writes, and the lamp is lit. The keeper of the lighthouse counts the ships that pass: two \
trawlers, a ferry, and a small red boat with no name. When the fog comes in she sounds the horn, \
and when the fog goes out she mends the nets, feeds the goat, and writes in her log again."""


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
    model = nn.apply_lora(base.train(), "*.c_attn", RANK, ALPHA)  # Queries, keys and values.
    optimizer, text, done = optim.AdamW(lr=3e-3), Tensor(tokens), 0
    if checkpoint.exists():
        saved = bg.load_checkpoint(checkpoint, optimizer=optimizer)
        if saved["text"].tolist() != list(tokens):
            raise SystemExit(f"{checkpoint} is from another text. Delete it, or change --output.")
        for path, param in saved["adapters"].items():
            model = bg.replace(model, path, param)
        done = saved["done"]
        print(f"Resuming after step {done}.")
    while done < steps:
        model, loss = step(model, optimizer, text)
        done += 1
        if done % SAVE_EVERY == 0 or done == steps:
            adapters = {path: x for path, x in model.named_params() if x.is_require_grad}
            bg.save_checkpoint(
                checkpoint, adapters=adapters, optimizer=optimizer, done=done, text=text
            )
            print(f"step {done}: loss {loss.item():.3f}")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune GPT-2 on a text file with LoRA.")
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file (default: a short story)")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--output", type=Path, default=Path("adapters"), help="PEFT's folder")
    parser.add_argument("--merged", type=Path, help="also write a folder for transformers")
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
    path = nn.save_lora(model, args.output, TO_THEIRS, layout=gpt2.LAYOUT)
    print(f"Saved {model.num_params(trainable=True):,} of {model.num_params():,} weights in {path}")
    prompt = tokenizer.decode(tokens[:5])
    print("Before:", gpt2.complete(base, prompt, 30))
    tuned = nn.merge_lora(nn.load_lora(base, path, gpt2.RENAME))
    print("After: ", gpt2.complete(tuned, prompt, 30))
    if args.merged:
        index = args.merged / "model.safetensors.index.json"
        tuned.save_file(index, layout=gpt2.LAYOUT, rename=TO_THEIRS, only=["w?e", "h", "ln_f"])
        shutil.copyfile(hf_hub_download(gpt2.NAME, "config.json"), args.merged / "config.json")


if __name__ == "__main__":
    main()
