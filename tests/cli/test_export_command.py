"""`burngen export`."""

import sys

import onnx
import pytest

from burngen import Tensor
from burngen.cli import main
from tests.export.onnx_support import assert_matches

SOURCE = """\
import burngen as bg
from burngen import nn


@bg.module
class Net(bg.Module):
    words: nn.Embedding

    def forward(self, tokens, padding):
        return self.words(tokens).mask_fill(padding[..., None], 0).sum(1)

    def first(self, tokens):
        return self.words(tokens) if tokens.any() else tokens


def build():
    return Net(nn.Embedding(5, 3))


number = 3


@bg.config
class NetConfig(bg.Config):
    width: int = 3

    def init(self):
        return Net(nn.Embedding(5, self.width))


@bg.module
class Joined(bg.Module):
    def forward(self, old, new, mask):
        return bg.concat([old, new], 0) * mask
"""
INPUTS = ["--input", "tokens=int64[batch, length=7]", "--input", "padding=bool[batch,length]"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_models", None)


@pytest.mark.parametrize("factory", ["my_models:build", "my_models.py:build"])
def test_a_model_is_exported_with_its_weights(factory, capsys):
    assert main(["export", factory, "-o", "net.onnx", *INPUTS]) == 0
    assert "such as words.weight, have their initial values" in capsys.readouterr().err
    model = sys.modules["my_models"].build()
    model.save_file("net.bpk")
    assert main(["export", factory, "-o", "net.onnx", "--weights", "net.bpk", *INPUTS]) == 0
    assert capsys.readouterr() == ("wrote net.onnx\n", "")
    types = [onnx.helper.printable_type(each.type) for each in onnx.load("net.onnx").graph.input]
    assert types == ["INT64, batchxlength", "BOOL, batchxlength"]
    tokens = Tensor([[4, 2, 0]], "int64")
    assert_matches("net.onnx", model, {"tokens": tokens, "padding": tokens == 0})


@pytest.mark.parametrize(("option", "opset"), [([], 18), (["--opset", "23"], 23)])
def test_the_operator_set_can_be_chosen(option, opset):
    assert main(["export", "my_models:build", "-o", "net.onnx", *INPUTS, *option]) == 0
    assert onnx.load("net.onnx").opset_import[0].version == opset


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["my_models", *INPUTS], "expected MODULE:FACTORY"),
        (["absent.models:build", *INPUTS], "absent.models: no such module or file"),
        (["absent.py:build", *INPUTS], "absent.py: no such module or file"),
        (["elsewhere/json.py:build", *INPUTS], "no such module or file"),
        (["my_models:make", *INPUTS], "my_models has no make"),
        (["my_models:Net", *INPUTS], "Write a function that takes none"),
        (["my_models:number", *INPUTS], "gives int, not a module"),
        (["my_models:build"], "ONNX needs the model's inputs"),
        (["my_models:build", *INPUTS[:2]], "missing a required argument: 'padding'"),
        (["my_models:build", *INPUTS, *INPUTS], "tokens is given twice"),
        (["my_models:build", "--input", "tokens=int32[2,-1]"], "expected NAME=DTYPE[SHAPE]"),
        (["my_models:build", "--input", "tokens=text[2]"], "cannot have dtype 'text'"),
        (["my_models:build", "--input", "tokens=int32[99999,99999]"], "has over"),
        (["my_models:build", *INPUTS, "--weights", "absent.bpk"], "absent.bpk"),
        (["my_models:build", *INPUTS, "--opset", "9"], "opset must be an integer from 18"),
        (["my_models:build", *INPUTS, "-o", "crate", "--opset", "18"], "--opset is for ONNX"),
        (["my_models:build", *INPUTS, "-o", "net.pb"], "an .onnx file, or a folder"),
        (["my_models:build", *INPUTS, "-o", "my_models.py"], "an .onnx file, or a folder"),
        (["my_models:build", *INPUTS, "--method", "a", "--method", "b"], "holds one method"),
        (["my_models:build", "--input", "tokens=int32[a+b=3]"], "expected NAME=DTYPE[SHAPE]"),
        (["my_models:build", *INPUTS[:2], "--method", "first"], "my_models.py:13: This needs"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(arguments, words, capsys, tmp_path):
    assert main(["export", "-o", "net.onnx", *arguments]) == 2
    assert words in capsys.readouterr().err
    assert {each.name for each in tmp_path.iterdir()} <= {"my_models.py", "__pycache__"}


@pytest.mark.parametrize("inputs", [INPUTS, []])
def test_a_folder_gets_a_burn_crate(inputs, tmp_path):
    assert main(["export", "my_models:build", "-o", "crates/net", *inputs]) == 0
    source = (tmp_path / "crates/net/src/lib.rs").read_text()
    forward = "pub fn forward(&self, tokens: Tensor<2, Int>, padding: Tensor<2, Bool>) -> Tensor<2>"
    assert "pub words: Embedding," in source
    assert (forward in source) == bool(inputs)


def test_a_config_builds_the_model_and_goes_into_the_crate(tmp_path):
    assert main(["export", "my_models:NetConfig", "-o", "net", *INPUTS]) == 0
    assert "pub fn init(&self, device: &Device) -> Net" in (tmp_path / "net/src/lib.rs").read_text()
    config = sys.modules["my_models"].NetConfig
    assert config.load("net/model.bpk") == config()


@pytest.mark.parametrize("past", [0, 3])
def test_an_axis_may_be_a_sum_of_labels_or_empty(past):
    inputs = [f"old=float32[past={past}]", "new=float32[new]", "mask=float32[past + new]"]
    options = [word for text in inputs for word in ("--input", text)]
    assert main(["export", "my_models:Joined", "-o", "net.onnx", *options]) == 0
    given = {"old": Tensor([1.0, 2]), "new": Tensor([3.0]), "mask": Tensor([2.0, 0, 5])}
    assert_matches("net.onnx", sys.modules["my_models"].Joined(), given)
