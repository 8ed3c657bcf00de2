import re

import numpy as np
import pytest

import burngen as bg

pytest.importorskip("jax", reason="JAX is not installed")
pytest.importorskip("onnxruntime", reason="onnxruntime is not installed")
pytest.importorskip("sklearn", reason="scikit-learn is not installed")


def test_the_tour(example, capsys, monkeypatch):
    demo = example("demo")
    monkeypatch.setattr(demo, "console", demo.Console(markup=False, force_terminal=False))
    demo.main()
    out = capsys.readouterr().out
    assert "class Mlp(Module):" in out and bg.source(demo.Mlp).strip() in out and "\x1b" not in out

    bg.seed(0)
    expected = np.array([1.0, -1.0])
    for layer in (bg.nn.Linear(2, 8), bg.nn.Linear(8, 3)):
        expected = np.tanh(expected @ layer.weight.numpy() + layer.bias.numpy())
    for backend in ("numpy", "jax"):
        printed = re.search(rf"^{backend}\S* +\[(.*)\]", out, re.MULTILINE)[1].split()
        assert list(map(float, printed)) == pytest.approx(2 * expected, abs=2e-5)

    assert int(re.search(r"(\d+) of 450 held-out digits are right", out)[1]) >= 0.97 * 450
    assert "450 of 450 predictions on numpy are the same" in out
    assert "450 of 450 predictions in onnxruntime are the same" in out
    assert "pub struct ConvNet {" in out and "for block in &self.blocks {" in out


def test_no_held_out_digit_is_trained_on(example):
    images, held_out, _, _ = example("demo").digits()
    assert len(images) + len(held_out) == 1797
    assert not {image.tobytes() for image in images} & {image.tobytes() for image in held_out}
