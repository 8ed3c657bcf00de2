"""The ONNX file: the examples' models in it, its names, operators and dtypes, and its writing."""

import collections
import os

import numpy as np
import onnx
import pytest

import burngen as bg
from burngen import Param, Tensor, export, nn
from burngen.export.capture import capture
from burngen.export.onnx import check, core, files
from examples import demo
from tests.codegen.project import python
from tests.export.onnx_support import assert_matches, operators

SEQUENCE = {0: "batch", 1: "length"}


def normal(*shape):
    return Tensor.random(shape, "normal")


def tokens(*shape):
    return Tensor.random(shape, high=11, dtype="int32")


@bg.module
class Net(bg.Module):
    """The README's."""

    body: nn.Linear
    head: nn.Linear
    scale: Param | None = None

    def forward(self, x: Tensor) -> Tensor:
        y = self.head(self.body(x).tanh())
        return y if self.scale is None else y * self.scale


@bg.module
class Tagger(bg.Module):
    words: nn.Embedding
    lstm: nn.BiLstm
    head: Param

    def __init__(self):
        self.words, self.lstm = nn.Embedding(11, 8), nn.BiLstm(8, 4)
        self.head = self.words.weight

    def forward(self, tokens: Tensor) -> Tensor:
        return self.lstm(self.words(tokens))[0] @ self.head.T

    def best(self, words: Tensor, /, *, reverse: bool = False):
        scores = self(words.flip(1) if reverse else words)
        return {"tags": scores.argmax(-1), "score": scores.max((1, 2))}


@pytest.fixture
def path(tmp_path):
    bg.seed(0)
    return tmp_path / "net.onnx"


@pytest.fixture
def net(path):
    return Net(nn.Linear(2, 300), nn.Linear(300, 2), Param([2.0, 3.0]))


def test_the_readme_model_exports_from_either_backend(backend, net, path):
    assert export.to_onnx(net, str(path), normal(4, 2)) == path
    assert_matches(path, net, *({"x": normal(batch, 2)} for batch in (1, 4, 9)))


def test_the_demo_net_exports_as_valid_runs_it_and_stays_as_it_was(path):
    model = demo.ConvNet()
    model(normal(8, 1, 8, 8) * 3 + 1)
    before = model.state_dict()
    export.to_onnx(model, path, normal(2, 1, 8, 8))
    assert model.training
    np.testing.assert_equal(model.state_dict(), before)
    assert_matches(path, model.valid(), *({"x": normal(batch, 1, 8, 8)} for batch in (1, 5)))


def test_a_tagger_runs_at_any_length_and_stores_its_tie_once(path):
    model = Tagger()
    export.to_onnx(model, path, tokens(2, 5), dynamic={"tokens": SEQUENCE})
    assert_matches(path, model, *({"tokens": tokens(*shape)} for shape in [(1, 1), (3, 40)]))
    assert operators(path).count("LSTM") == 2
    stored = [
        each.name for each in onnx.load(path).graph.initializer if "constant" not in each.name
    ]
    assert sorted(stored) == sorted(name for name, _ in model.named_params())


def signature(infos):
    return {each.name: onnx.helper.printable_type(each.type) for each in infos}


def test_inputs_outputs_and_nodes_are_named_for_a_reader(path):
    model, words = Tagger(), np.zeros((2, 5), np.int64)
    inputs = {"words": words, "reverse": True}
    export.to_onnx(model, path, inputs, dynamic={"words": {-1: "length"}}, method="best")
    graph = onnx.load(path).graph
    assert signature(graph.input) == {"words": "INT64, 2xlength"}
    assert signature(graph.output) == {"tags": "INT32, 2xlength", "score": "FLOAT, 2"}
    assert {"words.Gather", "lstm.forward.LSTM", "lstm.reverse.LSTM"} < {n.name for n in graph.node}
    example = {"words": tokens(2, 7).astype("int64")}
    assert_matches(path, lambda words: model.best(words, reverse=True), example)


def test_a_state_can_go_in_and_come_out(path):
    model = nn.Lstm(3, 4)
    export.to_onnx(model, path, {"x": normal(2, 1, 3), "state": model(normal(2, 5, 3))[1]})

    def step(x, **state):
        return model(x, nn.LstmState(state["state.cell"], state["state.hidden"]))

    example = {"x": normal(3, 1, 3), "state.cell": normal(3, 4), "state.hidden": normal(3, 4)}
    assert_matches(path, step, example)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-2), ("bfloat16", 5e-2)])
def test_half_precision_keeps_its_dtype(dtype, tolerance, path):
    model = nn.TransformerEncoderLayer(8, 16, 2, dtype=dtype).valid()

    def example(*shape):
        return {"x": normal(*shape, 8).astype(dtype), "mask_pad": tokens(*shape) > 7}

    export.to_onnx(model, path, example(2, 5), dynamic={"x": SEQUENCE, "mask_pad": SEQUENCE})
    inputs = example(3, 9)
    found = check.Runner(path)({name: x.numpy() for name, x in inputs.items()})["output"]
    assert found.dtype == dtype
    np.testing.assert_allclose(found.astype(float), model(**inputs).astype(float), 0, 4 * tolerance)


def test_large_weights_go_beside_the_model_and_leave_with_it(net, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "INLINE_BYTES", 1000)
        for _ in range(2):
            export.to_onnx(net, path, normal(4, 2))
    assert sorted(os.listdir(path.parent)) == ["net.onnx", "net.onnx.data"]
    assert path.stat().st_size < 2000
    assert_matches(path, net, {"x": normal(3, 2)})
    export.to_onnx(net, path, normal(4, 2))
    assert os.listdir(path.parent) == ["net.onnx"]


def test_exports_are_reproducible(net, path):
    first = export.to_onnx(net, path, normal(4, 2)).read_bytes()
    assert export.to_onnx(net, path, normal(7, 2)).read_bytes() == first


@pytest.mark.parametrize("kind", ["text", "empty", "edited", "folder", "data"])
def test_what_an_export_did_not_write_is_left_alone(kind, net, path, monkeypatch):
    theirs = files.data_file(path) if kind == "data" else path
    if kind == "edited":
        edited = onnx.load(export.to_onnx(net, path, normal(4, 2)))
        edited.doc_string = "Ours now."
        onnx.save(edited, path)
    elif kind == "folder":
        path.mkdir()
    else:
        theirs.write_text("" if kind == "empty" else "Notes")
    monkeypatch.setattr(files, "INLINE_BYTES", 1000)
    before = theirs.stat()
    with pytest.raises(bg.ExportError, match=f"{theirs.name} exists.*choose another path"):
        export.to_onnx(net, path, normal(4, 2))
    assert os.listdir(path.parent) == [theirs.name]
    assert (theirs.stat().st_ino, theirs.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_wrong_result_is_caught_and_the_earlier_export_stays(net, path, monkeypatch):
    pytest.importorskip("onnxruntime")
    earlier = export.to_onnx(net, path, normal(4, 2)).read_bytes()
    monkeypatch.setitem(core.LOWERINGS, "tanh", core.LOWERINGS["sin"])
    with pytest.raises(bg.ExportError, match="onnxruntime and Python disagree on 'output'"):
        export.to_onnx(net, path, normal(4, 2))
    assert os.listdir(path.parent) == ["net.onnx"]
    assert path.read_bytes() == earlier


def test_a_place_that_cannot_be_written_is_named(net, path):
    path.write_text("")
    with pytest.raises(bg.ExportError, match=r"Cannot write to .*net\.onnx: Not a directory"):
        export.to_onnx(net, path / "inner.onnx", normal(4, 2))


def test_other_sizes_are_found_within_a_model_s_limits():
    graph = capture(nn.PositionalEncoding(4, 6), normal(2, 6, 4), dynamic={"x": SEQUENCE})
    assert [each.inputs["x"].shape[:2] for each in graph.samples] == [(2, 6), (3, 3), (1, 1)]


def test_only_numpy_and_onnx_are_needed_and_a_missing_extra_is_named(tmp_path):
    code = """
import sys
sys.modules.update(jax=None, torch=None, onnxruntime=None, onnx=None)
import burngen as bg
from burngen import export
arguments = bg.nn.Linear(2, 3), "net.onnx", bg.Tensor.ones((1, 2))
try:
    export.to_onnx(*arguments)
except bg.ExportError as error:
    print(error)
del sys.modules["onnx"]
print(export.to_onnx(*arguments))
"""
    result = python("-c", code, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "pip install 'burngen[onnx]'" in result.stdout
    assert operators(tmp_path / "net.onnx")[0] == "Gemm"


def test_arrays_in_a_named_tuple_are_inputs_as_those_in_a_tuple_are(tmp_path):
    @bg.module
    class Sum(bg.Module):
        def forward(self, x, pair):
            return x + pair.first + pair.second

    ones = np.ones((2, 3), np.float32)
    pair = collections.namedtuple("Pair", "first second")(ones, ones)
    path = export.to_onnx(Sum(), tmp_path / "sum.onnx", {"x": ones, "pair": pair})
    assert [one.name for one in onnx.load(path).graph.input] == ["x", "pair.first", "pair.second"]
