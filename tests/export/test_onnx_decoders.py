"""The chat and translation examples, shrunk, decode Python's tokens through their ONNX files."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export, nn
from tests.export.decoders import tiny_llama, translator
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
    return shrunk("chat")


def test_the_chat_example_decodes_python_s_tokens(chat):
    model = tiny_llama(max_position_embeddings=16)
    exported = chat.Exported(model)
    for prompt in ([7], [5, 9, 11, 3, 8]):
        expected = list(chat.generate(model, prompt, 10))
        assert list(chat.generate(exported, prompt, 10)) == expected
        assert len(set(expected)) > 3
    with pytest.raises(Exception, match=r"Bad input.*RotaryEncoding"):
        exported.reader(np.zeros((1, 17), bool))(np.ones((1, 17), np.int32))
    with pytest.raises(ValueError, match=r"different lengths need Exported\(model, padded=True"):
        next(chat.generate_batch(exported, [[7], [5, 9]], 1))


def test_a_float16_llama_is_exported_with_its_cache(chat):
    model, tokens = tiny_llama().map(lambda x: x.astype("float16")), np.int32([[5, 9, 11]])
    read = chat.Exported(model).reader(np.zeros((1, 3), bool))
    read(tokens[:, :2])
    np.testing.assert_allclose(read(tokens[:, 2:]), model(Tensor(tokens))[:, -1], atol=0.2)


@pytest.mark.parametrize("bits", [None, 8])
def test_a_padded_graph_decodes_each_prompt_as_python_does_alone(chat, bits):
    rope = {"rope_type": "linear", "factor": 3.0}
    model = tiny_llama(max_position_embeddings=16, rope_scaling=rope, tie_word_embeddings=False)
    model = model.quantize_weights(chat.QUANTIZERS[bits]) if bits else model
    prompts = [[7], [5, 9, 11, 3, 8], [4, 4, 6]]
    steps = list(chat.generate_batch(chat.Exported(model, padded=True), prompts, 10))
    for row, prompt in enumerate(prompts):
        assert [step[row] for step in steps] == list(chat.generate(model, prompt, 10))


@pytest.mark.parametrize("opset", [18, 23])
def test_one_graph_takes_any_batch_in_any_pieces(chat, opset, tmp_path):
    model, tokens = tiny_llama(), Tensor.random((3, 9), high=50, dtype="int32")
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


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_translation_example_decodes_in_half_precision(shrunk, dtype):
    t5 = shrunk("translate", VOCABULARY=50, WIDTH=16, INNER=24, HEADS=2, LAYERS=2, END=-1)
    model = t5.T5().valid().map(lambda x: x.astype(dtype) if x.dtype == "float32" else x)
    tokens = list(t5.generate(model, [5, 9, 11], 3))
    logits = model(Tensor([[5, 9, 11]]), Tensor([[t5.START, *tokens[:-1]]]))
    assert logits.dtype == dtype and logits.argmax(-1).tolist() == [tokens]


def test_the_translation_example_decodes_python_s_tokens(shrunk, tmp_path):
    t5 = shrunk("translate", VOCABULARY=50, WIDTH=16, INNER=24, HEADS=2, LAYERS=2, END=-1)
    model = t5.T5().valid()
    model.head = bg.Param(Tensor.random((50, 16), "normal"))  # Tied, it would repeat one token.
    translate = translator(t5, model, tmp_path, capacity=10)
    for source in ([7], [5, 9, 11, 3, 8]):
        expected = list(t5.generate(model, source, 10))
        assert translate(source) == translate(source, [t5.START, *expected[:4]]) == expected
        assert len(set(expected)) > 3
