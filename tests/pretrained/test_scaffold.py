"""`burngen scaffold` on models from Hugging Face."""

import numpy as np
import pytest

from burngen.record.opening import open_record
from tests.porting.scaffolds import assert_passes, class_counts, scaffolded

pytestmark = pytest.mark.pretrained

# Each model, with how many modules of some classes it has, from its published configuration.
MODELS = {
    "distilbert/distilgpt2": {"Block": 6, "Linear": 24, "LayerNorm": 13, "Embedding": 2},
    "google-t5/t5-small": {"EncoderBlock": 6, "DecoderBlock": 6, "Attention": 18, "RmsNorm": 32},
    "google-bert/bert-base-uncased": {"Layer": 12, "LayerNorm": 26, "Embedding": 3},
    "google/vit-base-patch16-224": {"Layer": 12, "LayerNorm": 25, "Conv2d": 1, "Linear": 73},
    "timm/resnet18.a1_in1k": {"Block": 8, "Conv2d": 20, "BatchNorm": 20, "Linear": 1},
}


@pytest.mark.parametrize("name", MODELS)
def test_the_scaffold_loads_strictly_and_passes_the_checkers(name, tmp_path):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(name, "model.safetensors")
    made = scaffolded(path)
    model = made.load(path)
    counts = class_counts(model)
    assert {cls: counts[cls] for cls in MODELS[name]} == MODELS[name]

    state = model.state_dict()
    with open_record(path) as contents:
        for key, stored in contents.tensors.items():
            if not key.endswith("num_batches_tracked"):
                burn = key.replace(".weight", ".gamma").replace(".bias", ".beta")
                ours, theirs = state.pop(key if key in state else burn), stored.read()
                # Of these files, only GPT-2's has its Linear weights as Burn does.
                is_table = any(word in key for word in ("embeddings", "shared", "attention_bias"))
                turned = theirs.ndim == 2 and "gpt2" not in name and not is_table
                assert np.array_equal(ours, theirs.T if turned else theirs), key
    assert not state

    (tmp_path / "model.py").write_text(made.text, encoding="utf-8")
    assert_passes(tmp_path, "ruff check", "ruff format --diff", "mypy --strict")
