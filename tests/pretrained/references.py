"""What transformers computes for the chat and translation examples.

`python -m tests.pretrained.references`, with transformers installed, rewrites references.json.
That file keeps every so many logits, so that the tests also run without PyTorch.
"""

import json
from pathlib import Path

PATH = Path(__file__).with_name("references.json")
STRIDE = 997
TURNS = ["Name a colour.", "Blue.", "Explain in detail why the sky is blue."]
# Longer than T5's farthest bucket, which starts at 91 positions.
TEXT = (
    "The river rises in the hills north of the town and flows south to the sea. In the spring, "
    "when the snow melts, the water often covers the fields on both sides. The people who live "
    "there have built their houses on higher ground, and most of them keep a small boat in the "
    "garden. In the summer, the children swim near the old bridge, where the water is slow and "
    "warm, and their parents sit under the trees and talk until it is dark."
)


def chat():
    """The prompt, the greedy tokens, and the logits at each position of both."""
    import torch
    import transformers

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    said = [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(TURNS)]
    inputs = tokenizer.apply_chat_template(
        said, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    prompt = inputs["input_ids"][0].tolist()
    with torch.no_grad():
        tokens = model.generate(**inputs, max_new_tokens=24, do_sample=False)
        return prompt, tokens[0, len(prompt) :].tolist(), model(tokens).logits[0].numpy()


def translate():
    """The source, the greedy tokens, and the logits at each position of the target."""
    import torch
    import transformers

    name = "google-t5/t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    source = tokenizer(f"translate English to French: {TEXT}", return_tensors="pt")["input_ids"]
    with torch.no_grad():
        target = model.generate(source, max_new_tokens=300, do_sample=False, num_beams=1)
        logits = model(source, decoder_input_ids=target).logits[0].numpy()
    return source[0].tolist(), target[0, 1:].tolist(), logits


def sample(logits):
    return logits[::-8, ::STRIDE]


def stored(name):
    return json.loads(PATH.read_bytes())[name]


if __name__ == "__main__":
    lines = []
    for compute in (chat, translate):
        prompt, greedy, logits = compute()
        kept = sample(logits).astype(float).round(4).tolist()
        entry = json.dumps({"prompt": prompt, "greedy": greedy, "logits": kept})
        lines.append(f'"{compute.__name__}": {entry}')
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
