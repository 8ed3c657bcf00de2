import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, record
from burngen.nn import functional as F

pytestmark = pytest.mark.pretrained


@pytest.fixture
def lora(example, monkeypatch):
    lora = example("lora")
    monkeypatch.setattr(lora, "LENGTH", 12)
    monkeypatch.setattr(lora, "SAVE_EVERY", 2)
    return lora


def test_fine_tuning(backend, lora, tmp_path, monkeypatch):
    base, tokens = lora.gpt2.load(), lora.gpt2.load_tokenizer().encode(lora.TEXT).ids[:17]
    before = {path: array.copy() for path, array in base.state_dict().items()}

    def loss(model):
        logits = model.valid()(Tensor([tokens[:-1]]))
        return F.cross_entropy(logits[0], Tensor(tokens[1:])).item()

    bg.seed(0)
    model = lora.fine_tune(base, tokens, 6, tmp_path / "straight")
    assert loss(nn.apply_lora(base, "*.c_attn", 8)) == pytest.approx(loss(base), abs=1e-5)
    assert loss(model) < loss(base) - 1

    after = model.state_dict()
    assert all(after[path].tobytes() == array.tobytes() for path, array in before.items())
    assert model.head is model.wte.weight
    assert model.num_params(trainable=True) == 6 * 8 * (768 + 3 * 768)

    path = nn.save_lora(model, tmp_path / "adapters", lora.TO_THEIRS)
    assert len(record.load_tensors(path)) == len(after) - len(before)
    assert (tmp_path / "straight").stat().st_size < 2_000_000
    merged = nn.merge_lora(nn.load_lora(base, path, lora.gpt2.RENAME))
    assert loss(merged) == pytest.approx(loss(model), abs=1e-4)

    steps, step = iter(range(3)), lora.step

    def interrupted(*arguments):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        return step(*arguments)

    bg.seed(0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(lora, "step", interrupted)
        lora.fine_tune(base, tokens, 6, tmp_path / "broken")
    bg.seed(99)
    resumed = lora.fine_tune(base, tokens, 6, tmp_path / "broken").state_dict()
    np.testing.assert_equal(resumed, after)

    with pytest.raises(SystemExit, match="from another text"):
        lora.fine_tune(base, tokens[1:], 8, tmp_path / "broken")


def test_the_command_resumes_in_a_new_process(lora, run_example, tmp_path):
    (tmp_path / "notes.txt").write_text("Feed the goat at six, then mend the nets.")
    assert "step 1: loss" in run_example("lora", "notes.txt", "--steps", "1")
    output = run_example("lora", "notes.txt", "--steps", "2", "--backend", "jax", "--merged", "m")
    assert output.startswith("Resuming after step 1.\nstep 2: loss")
    assert len(record.load_tensors(tmp_path / "adapters")) == 12

    published = record.load_tensors(lora.gpt2.hf_hub_download(lora.gpt2.NAME, "model.safetensors"))
    ours = record.load_tensors(tmp_path / "m")
    assert ours.keys() == {name for name in published if not name.endswith(".attn.bias")}
    changed = [name for name in ours if not np.array_equal(ours[name], published[name])]
    assert changed == [f"transformer.h.{layer}.attn.c_attn.weight" for layer in range(6)]
