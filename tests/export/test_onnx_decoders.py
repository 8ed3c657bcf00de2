"""The chat and translation examples, shrunk, decode Python's tokens through their ONNX files."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export, nn
from tests.export.decoders import translator
from tests.export.onnx_support import session_of
from tests.export.reviewed_rust import example


@pytest.fixture
def shrunk(monkeypatch):
    """Import an example with these sizes in place of its own."""

    def load(name, **sizes):
        module = example(name)
        for constant, size in sizes.items():
            monkeypatch.setattr(module, constant, size)
        return module

    bg.seed(1)
    with bg.use_backend("numpy"):
        yield load


@pytest.fixture
def chat(shrunk):
    pytest.importorskip("onnxruntime")
    sizes = {"VOCABULARY": 50, "CONTEXT": 16, "WIDTH": 24, "INNER": 16, "LAYERS": 2}
    return shrunk("chat", HEADS=6, KV_HEADS=2, HEAD=4, END_OF_TURN=-1, **sizes)


def lively(model):
    """With its initial weights, a model with a tied head only repeats its last token."""
    return model.map(lambda x: x * 8 if x.ndim == 2 and 50 not in x.shape else x).valid()


def test_the_chat_example_decodes_python_s_tokens(chat):
    model = lively(chat.Llama())
    exported = chat.Exported(model)
    for prompt in ([7], [5, 9, 11, 3, 8]):
        expected = list(chat.generate(model, prompt, 10))
        assert list(exported.generate(prompt, 10)) == expected
        assert len(set(expected)) > 3
    with pytest.raises(Exception, match=r"Bad input.*RotaryEncoding"):
        list(exported.generate([1] * 15, 3))


@pytest.mark.parametrize("opset", [18, 23])
def test_one_graph_takes_any_batch_in_any_pieces(chat, opset, tmp_path):
    model, tokens = lively(chat.Llama()), Tensor.random((3, 9), high=50, dtype="int32")
    inputs = {"tokens": tokens[:1], "cache": [nn.AttentionCache(1, 2, 9, 4) for _ in range(2)]}
    options = {"dynamic": {"tokens": {0: "batch", 1: "new"}}, "method": "features", "opset": opset}
    session = session_of(export.to_onnx(model, tmp_path / "net.onnx", inputs, **options))
    names = [f"cache.{at}.{part}" for at in (0, 1) for part in ("keys", "values")]
    assert [each.name for each in session.get_outputs()[1:]] == [f"present.{n}" for n in names]
    past, pieces = [np.zeros((3, 2, 0, 4), np.float32)] * 4, []
    for piece in np.split(tokens.numpy(), [4, 5, 8], 1):
        out, *past = session.run(None, dict(zip(names, past, strict=True), tokens=piece))
        pieces.append(out)
    np.testing.assert_allclose(np.concatenate(pieces, 1), model.features(tokens), atol=1e-3)


def test_the_translation_example_decodes_python_s_tokens(shrunk, tmp_path):
    t5 = shrunk("translate", VOCABULARY=50, WIDTH=16, INNER=24, HEADS=2, LAYERS=2, END=-1)
    model = t5.T5().valid()
    model.head = bg.Param(Tensor.random((50, 16), "normal"))  # Tied, it would repeat one token.
    translate = translator(t5, model, tmp_path, capacity=10)
    for source in ([7], [5, 9, 11, 3, 8]):
        expected = list(t5.generate(model, source, 10))
        assert translate(source) == translate(source, [t5.START, *expected[:4]]) == expected
        assert len(set(expected)) > 3
