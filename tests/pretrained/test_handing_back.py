"""Real models on their way between burngen, PEFT and transformers. `make pretrained` has those."""

import shutil

import numpy as np
import pytest

import burngen as bg
from burngen import Module, Tensor, module, nn

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
import peft  # noqa: E402
import transformers  # noqa: E402

pytestmark = [pytest.mark.pretrained, pytest.mark.filterwarnings("ignore::UserWarning")]
TOKENS = [[504, 3575, 282, 4649, 314, 7042, 30]]


def logits(model):
    if isinstance(model, Module):
        return model.valid()(Tensor(TOKENS)).numpy()
    with torch.no_grad():
        return model.eval()(torch.tensor(TOKENS)).logits.numpy()


def distance(ours, theirs):
    found = float(np.abs(logits(ours) - logits(theirs)).max())
    print(f"logits differ by {found:.1e}")
    return found


def pretrained(name, kind=transformers.AutoModelForCausalLM, **options):
    return kind.from_pretrained(name, dtype=torch.float32, **options)


def trained_by_peft(model, folder, **settings):
    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(**settings))
    with torch.no_grad():
        for param in model.parameters():
            param += 0.02 * torch.randn_like(param) * param.requires_grad
    model.save_pretrained(folder)
    return model


def trained(model):
    return model.map(lambda x: x + 0.04 * Tensor.random(x.shape) - 0.02 if x.is_require_grad else x)


def test_pefts_adapters_for_a_llama(backend, example, tmp_path):
    llama = example("llama")
    theirs = trained_by_peft(
        pretrained(llama.NAME),
        tmp_path,
        task_type="CAUSAL_LM",
        target_modules=["embed_tokens", "q_proj", "gate_proj", "down_proj"],
        modules_to_save=["lm_head"],
        rank_pattern={"down_proj": 4},
        alpha_pattern={"q_proj": 3},
        use_rslora=True,
    )
    base = llama.load()
    assert distance(base, theirs) > 1
    assert distance(nn.load_lora(base, tmp_path, llama.TO_OURS), theirs) < 2e-3


def test_our_adapters_for_a_llama(backend, example, tmp_path):
    llama = example("llama")
    base = llama.load()
    model = nn.apply_lora(base.train(), ["embed_tokens", "*.v_proj", "*.gated"], 4, alpha=6)
    model = trained(model.unfreeze("norm"))
    folder = nn.save_lora(model, tmp_path, llama.TO_THEIRS)
    theirs = peft.PeftModel.from_pretrained(pretrained(llama.NAME), folder)
    assert distance(base, theirs) > 1
    assert distance(model, theirs) < 2e-3


def test_a_new_head_goes_both_ways(backend, example, tmp_path):
    gpt2 = example("gpt2")

    @module
    class Classifier(Module):
        transformer: gpt2.Gpt2
        score: nn.Linear

        def forward(self, tokens):
            return self.score(self.transformer.features(tokens)[:, -1])

    def build():
        return pretrained(gpt2.NAME, transformers.AutoModelForSequenceClassification, num_labels=3)

    theirs = trained_by_peft(build(), tmp_path / "theirs", task_type="SEQ_CLS")
    base = Classifier(gpt2.load(), nn.Linear(gpt2.WIDTH, 3, bias=False))
    model = nn.load_lora(base, tmp_path / "theirs")
    assert distance(model, theirs) < 2e-3

    model = trained(model)
    assert distance(model, theirs) > 0.1
    folder = nn.save_lora(model, tmp_path / "ours")
    assert distance(model, peft.PeftModel.from_pretrained(build(), folder)) < 2e-3


def test_shards_of_bfloat16_go_both_ways(backend, example, tmp_path):
    llama = example("llama")
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    original = transformers.AutoModelForCausalLM.from_pretrained(llama.NAME, dtype=torch.bfloat16)
    original.save_pretrained(theirs, max_shard_size="80MB")
    model = llama.load(theirs, keep_dtype=True)

    index = ours / "model.safetensors.index.json"
    model.save_file(index, layout="pytorch", rename=llama.TO_THEIRS, shard_bytes=100_000_000)
    shutil.copy(theirs / "config.json", ours)
    assert len([*theirs.glob("*.safetensors")]) == len([*ours.glob("*.safetensors")]) == 4
    back, report = transformers.AutoModelForCausalLM.from_pretrained(ours, output_loading_info=True)
    assert not any(report.values())
    assert {x.dtype.name for x in bg.record.load_tensors(ours).values()} == {"bfloat16"}
    torch.testing.assert_close(back.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_what_the_example_writes(example, run_example, tmp_path):
    gpt2 = example("gpt2")
    run_example("lora", "--steps", "3", "--merged", "merged")
    base = gpt2.load()
    model = nn.load_lora(base, tmp_path / "adapters", gpt2.RENAME)
    adapted = peft.PeftModel.from_pretrained(pretrained(gpt2.NAME), tmp_path / "adapters")
    assert distance(base, adapted) > 0.1
    assert distance(model, adapted) < 2e-3
    assert distance(model, pretrained(tmp_path / "merged")) < 2e-3
