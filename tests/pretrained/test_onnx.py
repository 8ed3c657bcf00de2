"""The pretrained examples in onnxruntime, at sizes other than the example's."""

import pytest

import burngen as bg
from burngen import Tensor, export
from tests.export.decoders import translator
from tests.export.onnx_support import assert_matches, operators
from tests.pretrained import references

pytestmark = pytest.mark.pretrained
SEQUENCE = {0: "batch", 1: "length"}
SHAPES = [(2, 8), (1, 1), (1, 40), (5, 3)]


@pytest.fixture
def path(tmp_path):
    bg.seed(0)
    with bg.use_backend("numpy"):
        yield tmp_path / "net.onnx"
    for file in tmp_path.iterdir():
        file.unlink()


def tokens(shape):
    return Tensor.random(shape, low=1000, high=20_000, dtype="int32")


@pytest.mark.parametrize("int8", [False, True])
def test_gpt2(int8, example, path):
    gpt2 = example("gpt2")
    model, examples = gpt2.load(int8), [{"tokens": tokens(shape)} for shape in SHAPES]
    export.to_onnx(model, path, examples[0], dynamic={"tokens": SEQUENCE})
    assert path.stat().st_size < model.num_params() * (1.4 if int8 else 4.01)
    assert_matches(path, model, *examples[1:], tol=5e-4)


def test_chat(example, path):
    model, examples = example("chat").load(), [{"tokens": tokens(shape)} for shape in SHAPES]
    export.to_onnx(model, path, examples[0], dynamic={"tokens": SEQUENCE})
    assert operators(path).count("Softmax") == 30
    assert_matches(path, model, *examples[1:], tol=5e-4)


def test_translate(example, path):
    model = example("translate").load()
    examples = [{"source": tokens((n, 150 // m)), "target": tokens((n, m))} for n, m in SHAPES]
    dynamic = {"source": {0: "batch", 1: "source"}, "target": SEQUENCE}
    export.to_onnx(model, path, examples[0], dynamic=dynamic, opset=23)
    assert operators(path).count("Attention") == 18
    assert_matches(path, model, *examples[1:], tol=5e-4)


def test_minilm(example, path):
    def padded(batch, length):
        real = Tensor.random((batch, 1), low=1, high=length + 1, dtype="int32")
        return {"tokens": tokens((batch, length)), "padding": Tensor.arange(length) >= real}

    model, examples = example("minilm").load(), [padded(*shape) for shape in SHAPES]
    export.to_onnx(model, path, examples[0], dynamic={"tokens": SEQUENCE, "padding": SEQUENCE})
    assert operators(path).count("Softmax") == 6
    assert_matches(path, model, *examples[1:], tol=1e-5)


def test_resnet(example, path):
    shapes = [(2, 3, 224, 224), (1, 3, 224, 224), (3, 3, 97, 160)]
    model, examples = (
        example("resnet").load(),
        [{"x": Tensor.random(shape, "normal")} for shape in shapes],
    )
    export.to_onnx(model, path, examples[0], dynamic={"x": {0: "batch", 2: "height", 3: "width"}})
    assert_matches(path, model.valid(), *examples[1:])


def test_chat_decodes_transformers_tokens_with_its_cache(example, path):
    chat, expected = example("chat"), references.stored("chat")
    tokens = chat.generate(chat.Exported(chat.load()), expected["prompt"], len(expected["greedy"]))
    assert list(tokens) == expected["greedy"]


def test_translate_decodes_transformers_tokens_with_its_cache(example, path):
    t5, expected = example("translate"), references.stored("translate")
    translate = translator(t5, t5.load(), path.parent, capacity=300)
    assert [*translate(expected["prompt"]), t5.END] == expected["greedy"]


def test_the_chat_command_answers_through_its_file(run_example):
    command = "chat", "--onnx", "What is the capital of France?"
    assert run_example(*command) == "The capital of France is Paris.\n"
    assert run_example(*command, "--bits", "8").startswith("The capital of France is Paris.")
