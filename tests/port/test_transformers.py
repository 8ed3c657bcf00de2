"""transformers' models, with eager attention and no cache."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import burngen as bg
from burngen import export, port
from tests.port.support import as_burngen, assert_agree, assert_clean, ported

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2}
MODELS = {
    "BertForMaskedLM": TEXT | {"intermediate_size": 24},
    "GPT2LMHeadModel": TEXT,
    "LlamaForCausalLM": TEXT | {"intermediate_size": 24, "num_key_value_heads": 1},
    "ViTForImageClassification": SIZES | {"intermediate_size": 24, "image_size": 32},
}


def made(name, **settings):
    cls = getattr(transformers, name)
    settings = {"attn_implementation": "eager", "use_cache": False} | settings
    return cls(cls.config_class(**MODELS[name], **settings)).eval()


def inputs_of(name, batch, length):
    if name.startswith("ViT"):
        return {"pixel_values": torch.randn(batch, 3, 32, 32)}
    mask = torch.arange(length) < length - torch.arange(batch)[:, None]
    return {"input_ids": torch.randint(50, (batch, length)), "attention_mask": mask.int()}


@pytest.mark.parametrize("name", MODELS)
def test_it_ports_with_no_edit(backend, tmp_path, name):
    module, inputs = made(name), inputs_of(name, 2, 5)
    axes = {0: "batch"} if name.startswith("ViT") else {0: "batch", 1: "length"}
    dynamic = dict.fromkeys(inputs, axes)
    model, text = ported(module, tmp_path, inputs, dynamic=dynamic)
    others = inputs_of(name, 3, 9)
    assert_agree(model, module, **others)
    assert model.num_params() == sum(one.numel() for one in module.parameters())
    assert "NotImplementedError" not in text and "kwargs" not in text
    assert_clean(tmp_path / "model.py")

    path = export.to_onnx(model, tmp_path / "model.onnx", as_burngen(inputs), dynamic=dynamic)
    arrays = {key: value.numpy() for key, value in as_burngen(others).items()}
    (logits,) = onnxruntime.InferenceSession(path).run(["logits"], arrays)
    np.testing.assert_allclose(logits, module(**others).logits.detach().numpy(), atol=1e-4)


def test_a_cache_in_the_result_is_not_dropped_in_silence(tmp_path):
    module = made("GPT2LMHeadModel", use_cache=True)
    with pytest.raises(bg.BurngenError, match="Cache"):
        port.from_torch(module, tmp_path / "model.py", inputs_of("GPT2", 2, 5))
