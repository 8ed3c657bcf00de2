"""The copies of the built-in layers that the first release's `burngen gen` wrote."""

import importlib
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn

ARCHIVE = Path(__file__).parents[1] / "stored" / "release1" / "generated_nn.zip"
IMAGES, SEQUENCES = (2, 4, 6, 6), (2, 5, 4)


@pytest.fixture
def released(monkeypatch):
    monkeypatch.syspath_prepend(ARCHIVE)
    return importlib.import_module("released_nn")


def test_every_file_imports(released):
    names = [one.name for one in pkgutil.iter_modules(released.__path__, "released_nn.")]
    assert len(names) == 18
    assert all(importlib.import_module(name) for name in names)


@pytest.mark.parametrize(
    ("file", "name", "arguments", "shape"),
    [
        ("activation", "SwiGlu", (4, 3), SEQUENCES),
        ("attention", "MultiHeadAttention", (4, 2), SEQUENCES),
        ("conv", "Conv2d", (4, 3, 3), IMAGES),
        ("linear", "Linear", (4, 3), SEQUENCES),
        ("norm", "BatchNorm", (4,), IMAGES),
        ("pool", "AvgPool2d", (2,), IMAGES),
        ("pool", "MaxPool2d", (2,), IMAGES),
        ("positional", "RotaryEncoding", (8, 4), SEQUENCES),
        ("recurrent", "BiLstm", (4, 3), SEQUENCES),
        ("transformer", "TransformerEncoder", (4, 8, 2, 1), SEQUENCES),
    ],
)
def test_a_copy_computes_and_saves_as_the_layer_does(
    backend, released, tmp_path, file, name, arguments, shape
):
    def result(package):
        bg.seed(0)
        layer = getattr(getattr(package, file), name)(*arguments)
        out = layer.load_file(layer.save_file(tmp_path / "layer.bpk"))(Tensor.random(shape))
        return (out[0] if isinstance(out, tuple) else out).numpy()

    copy = importlib.import_module(f"released_nn.{file}")
    assert getattr(copy, name) is not getattr(nn, name)
    np.testing.assert_allclose(result(released), result(nn), atol=1e-5)


def test_a_copy_of_attention_masks_caches_and_takes_gradients(backend, released):
    def results(cls):
        bg.seed(0)
        layer, x = cls(4, 2, dropout=0.0), Tensor.random(SEQUENCES).require_grad()
        out = layer(x, mask_pad=Tensor([[False] * 5, [False] * 3 + [True] * 2]))
        cache = layer.new_cache(2, 5)
        steps = [layer(x[:, at : at + 1], causal=True, cache=cache) for at in range(3)]
        return bg.concat([out, x.grad((out * out).sum().backward()), *steps], axis=1).numpy()

    copy = importlib.import_module("released_nn.attention").MultiHeadAttention
    np.testing.assert_allclose(results(copy), results(nn.MultiHeadAttention), atol=1e-5)
