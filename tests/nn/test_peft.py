"""PEFT's folder, without PEFT: files made here by its rules, against formulas in NumPy."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import burngen as bg
from burngen import Module, Tensor, module, nn, optim
from burngen.errors import ArgumentError
from tests.record.models import assert_same, ids
from tests.support import assert_close

pytestmark = pytest.mark.usefixtures("backend")
PREFIX = "base_model.model."


@module
class Net(Module):
    embed: nn.Embedding
    blocks: list[nn.Linear]
    norm: nn.BatchNorm
    head: nn.Linear

    def __init__(self):
        self.embed, self.blocks = nn.Embedding(5, 3), [nn.Linear(3, 3), nn.Linear(3, 3)]
        self.norm, self.head = nn.BatchNorm(3), nn.Linear(3, 2)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks[1](self.blocks[0](self.embed(tokens)))))


def drawn(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def matrices(layer, d_input=3, d_output=3, rank=2):
    a, b = drawn(rank, d_input), drawn(d_output, rank) + 1
    return {f"{layer}.lora_A.weight": a, f"{layer}.lora_B.weight": b}


def training(model):
    return {path for path, param in model.named_params() if param.is_require_grad}


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(tmp_path):
    def write(tensors, **settings):
        save_file(
            {PREFIX + k: x for k, x in tensors.items()}, tmp_path / "adapter_model.safetensors"
        )
        settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 6} | settings
        (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("settings", "rank", "scale"),
    [
        ({}, 2, 3),
        ({"r": 3}, 3, 2),  # Every matrix is square.
        ({"r": 4, "use_rslora": True}, 4, 3),
        ({"rank_pattern": {"ks.1": 9, r"\d": 1, "1": 9}, "alpha_pattern": {"^1": 9}}, 1, 6),
        ({"alpha_pattern": {r"^blocks\.1": -1}, "lora_dropout": 0.5, "unknown": None}, 2, -0.5),
    ],
)
def test_the_scale_follows_pefts_rules(settings, rank, scale, folder):
    base, (a, b) = Net(), (tensors := matrices("blocks.1", rank=rank)).values()
    model = nn.load_lora(base, folder(tensors, **settings))
    assert_close(model.blocks[1].weight, base.blocks[1].weight.numpy() + scale * (b @ a).T)
    assert training(model) == {"blocks.1.weight.lora.a", "blocks.1.weight.lora.b"}
    assert len(training(base)) == 9


def test_an_embedding_and_whole_layers_under_other_names(folder):
    base, a, b, weight = Net().valid(), drawn(2, 5), drawn(3, 2), drawn(2, 3)
    tensors = {
        "model.wte.lora_embedding_A": a,
        "model.wte.lora_embedding_B": b,
        "model.wte.base_layer.weight": base.embed.weight.numpy(),
        "score.weight": weight,
        "score.bias": base.head.bias.numpy(),
        "model.blocks.0.bias": drawn(3),
    }
    rename = {r"^model\.": "", r"wte\.weight$": "embed.weight", "^score": "head"}
    model = nn.load_lora(base, folder(tensors, modules_to_save=["score"]), rename)
    assert_close(model.embed(Tensor.arange(5)), base.embed.weight.numpy() + 3 * (b @ a).T)
    assert_close(model.head.weight, weight.T)
    assert not model.training and not training(model)
    adapters = {"embed.weight.lora.a", "embed.weight.lora.b"}
    assert training(model.train()) == adapters | {"head.weight", "head.bias", "blocks.0.bias"}


def tuned(base):
    model = nn.apply_lora(nn.apply_lora(base, "embed", 1, alpha=0.3), "blocks", 3, alpha=1)
    model, adam = model.unfreeze(["head", "norm", "blocks.0.bias"]), optim.Adam(0.1)
    for _ in range(2):
        loss = model(Tensor.arange(5)).sin().sum()
        model = adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model))
    return model


def test_what_is_saved_and_that_it_comes_back(tmp_path):
    model = tuned(base := Net())
    assert nn.save_lora(model.valid(), tmp_path / "new", {"^head": "score"}) == tmp_path / "new"
    assert json.loads((tmp_path / "new/adapter_config.json").read_text()) == {
        "peft_type": "LORA",
        "r": 3,
        "lora_alpha": 1,
        "target_modules": ["embed", "blocks.0", "blocks.1"],
        "rank_pattern": {"^embed": 1},
        "alpha_pattern": {"^embed": 0.3},
        "modules_to_save": ["score"],
        "bias": "all",
        "fan_in_fan_out": False,
    }
    stored = load_file(tmp_path / "new/adapter_model.safetensors")
    assert {name.removeprefix(PREFIX) for name in stored} == {
        *("embed.lora_embedding_A", "embed.lora_embedding_B", "blocks.0.base_layer.bias"),
        *matrices("blocks.0"),
        *matrices("blocks.1"),
        *("norm.weight", "norm.bias", "norm.running_mean", "norm.running_var"),
        *("score.weight", "score.bias"),
    }
    assert_close(stored[f"{PREFIX}blocks.1.lora_A.weight"], model.blocks[1].lora.a.T)

    again = nn.load_lora(base, tmp_path / "new", {"^score": "head"})
    assert_same(again, model)
    assert ids(again) == ids(model) and training(again) == training(model)
    assert again.embed.lora.scale == 0.3 and again.blocks[0].lora.scale == 1 / 3


def test_a_base_of_low_precision_keeps_it(tmp_path):
    def build():
        bg.seed(0)
        layers = nn.Linear(4, 4, dtype="bfloat16"), nn.Linear(4, 2).quantize_weights()
        return nn.Sequential(*layers)

    model = nn.apply_lora(build(), "*", 2).map(lambda x: x + 0.01 if x.is_require_grad else x)
    again = nn.load_lora(build(), nn.save_lora(model, tmp_path))
    assert_same(again, model)
    assert str(again) == str(model)


@pytest.mark.parametrize("glob", ["*.query", "*.output", "*"])
@pytest.mark.parametrize("rename", [None, {"^": "model."}])
def test_an_adapter_that_pytorchs_attention_would_never_call(glob, rename, tmp_path):
    base = nn.TransformerEncoder(4, 8, 2, 1)
    with pytest.raises(ArgumentError, match=r"layers\.0\.mha\.\w+ would go into a torch"):
        nn.save_lora(nn.apply_lora(base, glob, 2), tmp_path, rename)
    assert not files(tmp_path)
    assert len(files(nn.save_lora(nn.apply_lora(base, "*.pwff", 2), tmp_path, rename))) == 2


def test_an_adapter_inside_attention_keeps_its_own_name(tmp_path):
    base = nn.Sequential(nn.MultiHeadAttention(4, 2))
    model = (
        nn.apply_lora(base, "*.query", 2).unfreeze("*.bias").map(lambda x: x + x.is_require_grad)
    )
    nn.save_lora(model, tmp_path, {"query": "q_proj"})
    assert f"{PREFIX}0.q_proj.lora_A.weight" in load_file(tmp_path / "adapter_model.safetensors")
    assert_same(nn.load_lora(base, tmp_path, {"q_proj": "query"}), model)


@pytest.mark.parametrize(
    ("tensors", "settings", "cause"),
    [
        (matrices("blocks.2"), {}, r"blocks\.2\.lora_A\.weight: the module has no blocks\.2\.w"),
        (matrices("head", 4, 2), {}, r"head\.weight\.lora\.a: .*\(3, 2\), the file has \(4, 2\)"),
        (matrices("blocks.0"), {"r": 10**12}, r"blocks\.0\.weight\.lora\.a: the module has shape"),
        (matrices("norm"), {}, r"norm\.weight is not the weight of one Linear"),
        (matrices("embed", 5), {}, r"embed\.weight is not the weight of one Linear"),
        ({"head.lora_embedding_A": drawn(2, 3)}, {}, "is not the weight of an Embedding"),
        ({"head.lora_A.weight": drawn(2, 3)}, {}, r"head\.weight\.lora\.b: missing"),
        ({"head.bias": drawn(2)}, {}, "it holds no adapter"),
        (matrices("blocks.0") | {"head.weight": drawn(2, 3)}, {}, r"head\.bias: missing"),
        (matrices("blocks.0"), {"modules_to_save": ["head", "score"]}, r"head\.weight: missing"),
        (matrices("blocks.0") | {"head.bias": drawn(7)}, {}, r"head\.bias: the module has shape"),
        (matrices("blocks.0") | {"blocks.0.lora_magnitude_vector": drawn(3)}, {}, "magnitude"),
        (matrices("blocks.0") | {"\x1b[2J.x": drawn(3)}, {}, r"\\x1b\[2J"),
    ],
)
def test_an_adapter_for_another_model(tensors, settings, cause, folder):
    with pytest.raises(bg.LoadingError, match=rf"(?s)adapter_model\.safetensors does not.*{cause}"):
        _ = nn.load_lora(Net(), folder(tensors, **settings))


@pytest.mark.parametrize("targets", [["head"], r"\d+\.head"])
def test_an_adapter_for_a_shallower_model(targets, folder):
    def build(depth):
        return nn.Sequential(*(Net() for _ in range(depth)))

    path = folder(matrices("0.head", 3, 2) | matrices("1.head", 3, 2), target_modules=targets)
    assert len(training(nn.load_lora(build(2), path))) == 4
    with pytest.raises(bg.LoadingError, match=r"layers\.2\.head\.weight: has no adapter"):
        _ = nn.load_lora(build(3), path)


@pytest.mark.parametrize(
    ("layer", "targets"),
    [("blocks.0", ["blocks.0"]), ("blocks.0", r".*\.[02468]"), ("pre", ["pre"])],
)
def test_an_adapter_for_some_blocks_only(layer, targets, folder):
    model = nn.load_lora(
        Net(), folder(matrices(layer), target_modules=targets), {"pre": "blocks.0"}
    )
    assert training(model) == {"blocks.0.weight.lora.a", "blocks.0.weight.lora.b"}


def test_layers_that_the_model_lacks_can_be_ignored(folder):
    path = folder(matrices("blocks.0") | matrices("pooler.dense") | {"pooler.dense.bias": drawn(3)})
    assert len(training(nn.load_lora(Net(), path, ignore="pooler"))) == 2
    # As in load_file, a glob drops nothing that has a place.
    assert len(training(nn.load_lora(Net(), path, ignore="*"))) == 2


def test_a_whole_layer_trains_over_a_quantized_base(folder):
    tensors = matrices("blocks.0") | {"head.weight": drawn(2, 3), "head.bias": drawn(2)}
    model = nn.load_lora(Net().quantize_weights(), folder(tensors, modules_to_save=["head"]))
    assert "head.weight" in training(model) and model.head.weight.T.tolist() == drawn(2, 3).tolist()


def test_more_adapters_leave_a_trained_head_in_the_next_save(tmp_path):
    model = nn.apply_lora(base := Net(), "embed", 1).unfreeze("head")
    model = nn.apply_lora(model.map(lambda x: x + x.is_require_grad), "blocks", 1)
    assert_same(nn.load_lora(base, nn.save_lora(model, tmp_path)), model)
    both = nn.apply_lora(nn.Sequential(model, Net()), "layers.1.head", 1)
    assert all(".lora." in path for path in training(both))


def test_two_adapters_for_one_layer(folder):
    path = folder(matrices("blocks.0") | matrices("blocks.1"))
    with pytest.raises(bg.LoadingError, match=r"blocks\.1\.lora_A\.weight: has the same place"):
        _ = nn.load_lora(Net(), path, {r"\.1\.": ".0."})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "sets use_dora=True, and burngen has only plain LoRA"),
        ({"peft_type": "IA3", "feedforward_modules": ["x"]}, "sets peft_type=IA3,"),
        ({"init_lora_weights": "pissa_niter_4"}, "sets init_lora_weights=pissa_niter_4"),
        ({"layer_replication": [[0, 2]], "use_later": 1}, "layer_replication=.*, use_later=1"),
        ({"target_modules": "(q"}, r"the pattern \(q, which"),
        ({"r": "2"}, "r: expected an int"),
        ({"rank_pattern": {"x": 0}}, "a rank below 1"),
        ({"lora_alpha": float("nan")}, "no finite number"),
        ({"alpha_pattern": {"*.q": 1}}, r"the pattern \*\.q, which is no regular expression"),
    ],
)
def test_settings_that_cannot_be_followed(settings, cause, folder):
    with pytest.raises(bg.LoadingError, match=rf"(?s)adapter_config\.json .*{cause}"):
        _ = nn.load_lora(Net(), folder(matrices("blocks.0"), **settings))


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors"])
@pytest.mark.parametrize("content", [None, b"", b"[]", b'{"r": 2,'])
def test_a_file_that_is_missing_or_broken(name, content, folder):
    path = folder(matrices("blocks.0")) / name
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(bg.RecorderError, match=f"cannot read .*{name}: "):
        _ = nn.load_lora(Net(), path.parent)


def test_load_file_leads_to_load_lora(folder):
    with pytest.raises(bg.LoadingError, match=r"pass their folder to nn\.load_lora"):
        _ = Net().load_file(folder(matrices("blocks.0")))


def test_a_save_that_is_refused_or_fails_changes_nothing(tmp_path, monkeypatch):
    model = nn.apply_lora(Net(), "head", 2)
    before = files(nn.save_lora(tuned(Net()), tmp_path))
    for arguments, cause in [
        ((Net(), tmp_path), "Net has no adapter"),
        ((model.no_grad(), tmp_path), "the adapters are frozen"),
        ((nn.apply_lora(nn.Linear(2, 2), "*", 1), tmp_path), "the root is named weight"),
        ((model, tmp_path, {"^score": "head"}), "changes no name"),
        ((model, tmp_path, {r"blocks\.\d": "block"}), "both become"),
        ((model, None), "the path of a folder"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            nn.save_lora(*arguments)
    with pytest.raises(bg.RecorderError, match=r"cannot write .*adapter_config\.json"):
        nn.save_lora(model, tmp_path / "adapter_config.json")

    def failing(old, new, replace=os.replace):
        if Path(new).name == "adapter_config.json":
            raise OSError("No space left")
        replace(old, new)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(bg.RecorderError, match="No space left"):
        nn.save_lora(model, tmp_path)
    assert files(tmp_path) == before


def test_a_layer_that_is_used_twice_has_one_adapter(tmp_path):
    base = nn.Sequential(layer := nn.Linear(3, 3), nn.Relu(), layer)
    model = nn.apply_lora(base, "layers.2", 2).map(lambda x: x + x.is_require_grad)
    again = nn.load_lora(base, nn.save_lora(model, tmp_path))
    assert again[0] is again[2]
    assert_same(again, model)
