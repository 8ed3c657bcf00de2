"""Adapters, exchanged with PEFT itself on small random models."""

import json
import warnings
from collections import OrderedDict

import numpy as np
import pytest

import burngen as bg
from burngen import Module, Tensor, module, nn
from tests.support import assert_close

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
import peft  # noqa: E402
import transformers  # noqa: E402

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("ignore::UserWarning")]
TOKENS = [[1, 4, 0, 2], [5, 5, 3, 1]]


@module
class Block(Module):
    norm: nn.LayerNorm
    up: nn.Linear
    head: nn.Linear  # The model has a layer of this name too.

    def forward(self, x):
        return x + self.head(self.up(self.norm(x)).tanh())


@module
class Net(Module):
    embed_tokens: nn.Embedding
    blocks: list[Block]
    head: nn.Linear
    lm_head: nn.TiedLinear

    def __init__(self):
        self.embed_tokens, self.head = nn.Embedding(6, 4, padding_idx=0), nn.Linear(4, 4)
        self.blocks = [Block(nn.LayerNorm(4), nn.Linear(4, 5), nn.Linear(5, 4)) for _ in range(2)]
        self.lm_head = nn.TiedLinear(4, 6, bias=False)
        self.lm_head.weight = self.embed_tokens.weight

    def forward(self, tokens):
        x = self.embed_tokens(tokens)
        for block in self.blocks:
            x = block(x)
        return self.lm_head(self.head(x))


class TorchNet(transformers.PreTrainedModel):
    _tied_weights_keys = {"lm_head.weight": "embed_tokens.weight"}  # noqa: RUF012

    def __init__(self):
        super().__init__(transformers.PretrainedConfig(tie_word_embeddings=True, vocab_size=6))
        torch.manual_seed(0)
        layers = torch.nn

        def block():
            parts = {"norm": layers.LayerNorm(4), "up": layers.Linear(4, 5), "tanh": layers.Tanh()}
            return layers.Sequential(OrderedDict(parts, head=layers.Linear(5, 4)))

        self.embed_tokens, self.head = layers.Embedding(6, 4, padding_idx=0), layers.Linear(4, 4)
        self.blocks = layers.ModuleList([block(), block()])
        self.lm_head = layers.Linear(4, 6, bias=False)
        self.lm_head.weight = self.embed_tokens.weight

    def get_input_embeddings(self):
        return self.embed_tokens

    def get_output_embeddings(self):
        return self.lm_head

    def forward(self, tokens):
        x = self.embed_tokens(tokens)
        for block in self.blocks:
            x = x + block(x)
        return self.lm_head(self.head(x))


def base():
    model = Net()
    model.load_state_dict(TorchNet().state_dict())
    return model


def logits(model):
    if isinstance(model, Module):
        return model.valid()(Tensor(TOKENS)).numpy()
    return model.eval()(torch.tensor(TOKENS)).detach().numpy()


def trained_by_peft(folder, model=None, safe_serialization=True, **settings):
    model = peft.get_peft_model(model or TorchNet(), peft.LoraConfig(**{"r": 2} | settings))
    with torch.no_grad():
        for param in model.parameters():
            param += 0.3 * torch.randn_like(param) * param.requires_grad
    model.save_pretrained(folder, safe_serialization=safe_serialization)
    return model


def loaded_by_peft(folder, model=None):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        return peft.PeftModel.from_pretrained(model or TorchNet(), folder)


def trained(model):
    return model.map(lambda x: x + Tensor.random(x.shape) - 0.5 if x.is_require_grad else x)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["up"], "lora_alpha": 5, "lora_dropout": 0.1},
        {"target_modules": ["head"], "r": 4, "use_rslora": True, "safe_serialization": False},
        {"target_modules": "all-linear", "init_lora_weights": "gaussian"},
        {
            "target_modules": ["up", "head"],
            "rank_pattern": {"^head": 3, r"1\.up": 1, "up": 4},
            "alpha_pattern": {r"blocks\.\d\.head": 32},
        },
        {"target_modules": ["up"], "layers_to_transform": 0, "layers_pattern": "blocks"},
        {"target_modules": r".*1\.up", "bias": "all"},
        {"target_modules": ["up"], "exclude_modules": ["0.up"], "bias": "lora_only"},
        {"target_modules": ["up"], "modules_to_save": ["head", "norm"]},
        {"target_modules": ["up"], "modules_to_save": ["head"], "bias": "all"},
        {"target_modules": ["up"], "modules_to_save": ["blocks.1"]},
        {"target_modules": ["up"], "modules_to_save": ["lm_head"]},
        {"target_modules": ["up"], "modules_to_save": ["embed_tokens"]},
        {"target_modules": ["up"], "modules_to_save": ["embed_tokens", "lm_head"]},
        {
            "target_modules": ["up"],
            "modules_to_save": ["embed_tokens"],
            "ensure_weight_tying": True,
        },
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    ],
    ids=lambda settings: json.dumps(settings)[19:90],
)
def test_pefts_adapters_come_here_and_go_back(settings, tmp_path):
    expected = logits(trained_by_peft(tmp_path / "theirs", **settings))
    assert np.abs(expected - logits(base())).max() > 0.05
    model = nn.load_lora(base(), tmp_path / "theirs")
    assert_close(logits(model), expected, tol=2e-4)
    assert_close(logits(nn.merge_lora(model)), expected, tol=2e-4)
    assert_close(logits(loaded_by_peft(nn.save_lora(model, tmp_path / "ours"))), expected, tol=2e-4)


@pytest.mark.parametrize(
    ("adapted", "unfrozen", "whole"),
    [
        ("*", [], None),
        ("head", ["blocks.0.head", "*.norm"], ["blocks.0.norm", "blocks.0.head", "blocks.1.norm"]),
        ("*.up", ["head"], None),
        ("*.up", ["*.bias", "*.beta"], None),
        ("*.up", ["embed_tokens"], None),
        (["embed_tokens", "*.up"], ["*"], ...),
    ],
)
def test_peft_loads_our_adapters_and_what_trained_with_them(adapted, unfrozen, whole, tmp_path):
    model = nn.apply_lora(base(), adapted, 2, alpha=3)
    model = trained(model.unfreeze(unfrozen) if unfrozen else model)
    theirs = loaded_by_peft(nn.save_lora(model.valid(), tmp_path))
    assert_close(logits(theirs), logits(model), tol=2e-4)
    assert whole in (..., theirs.peft_config["default"].modules_to_save)


def test_adapters_of_several_ranks_and_scales(tmp_path):
    model = nn.apply_lora(nn.apply_lora(base(), "*.head", 3, alpha=0.7), "head", 4, alpha=9)
    model = trained(model)
    assert_close(logits(loaded_by_peft(nn.save_lora(model, tmp_path))), logits(model), tol=2e-4)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("use_dora", True),
        ("lora_bias", True),
        ("init_lora_weights", "pissa"),
        ("init_lora_weights", "olora"),
        ("trainable_token_indices", [1]),
    ],
)
def test_a_setting_that_burngen_lacks_is_refused_by_name(key, value, tmp_path):
    trained_by_peft(tmp_path, target_modules=["up"], **{key: value})
    with pytest.raises(bg.LoadingError, match=rf"adapter_config\.json sets {key}="):
        _ = nn.load_lora(base(), tmp_path)


def test_layers_that_lie_as_gpt2s_do(tmp_path):
    def build():
        torch.manual_seed(0)
        layers = {"embed": torch.nn.Embedding(6, 4)}
        for name, (d_input, d_output) in {"a": (4, 4), "b": (4, 4), "c": (4, 3)}.items():
            layers[name] = transformers.pytorch_utils.Conv1D(d_output, d_input)
            torch.nn.init.normal_(layers[name].weight)
        return torch.nn.Sequential(OrderedDict(layers))

    @module
    class Ours(Module):
        embed: nn.Embedding
        a: nn.Linear
        b: nn.Linear
        c: nn.Linear

        def forward(self, tokens):
            return self.c(self.b(self.a(self.embed(tokens))))

    ours = Ours(nn.Embedding(6, 4), nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3))
    ours.load_state_dict(build().state_dict(), layout="burn")
    theirs = trained_by_peft(tmp_path, build(), target_modules=["a"], modules_to_save=["c"])
    assert_close(logits(nn.load_lora(ours, tmp_path)), logits(theirs), tol=2e-4)

    theirs = trained_by_peft(tmp_path, build(), target_modules=["a"], modules_to_save=["b"])
    with pytest.raises(bg.LoadingError, match=r"fan_in_fan_out.*either way: b\.weight"):
        _ = nn.load_lora(ours, tmp_path)
    model = nn.load_lora(ours, tmp_path, layout="burn")
    assert_close(logits(model), logits(theirs), tol=2e-4)
    nn.save_lora(model, tmp_path, layout="burn")
    assert_close(logits(loaded_by_peft(tmp_path, build())), logits(theirs), tol=2e-4)
    assert_close(logits(nn.load_lora(ours, tmp_path)), logits(theirs), tol=2e-4)
