"""`save_file(rename=)` takes a model back to the names that it came with."""

import io

import msgpack
import pytest

import burngen as bg
from burngen import Module, module, nn, record
from burngen.errors import ArgumentError
from tests.record.models import NAMED, assert_same, assert_same_arrays, ids, mixed, mlp
from tests.record.test_bad_files import encoded


@module
class Outer(Module):
    inner: Module


@pytest.mark.parametrize("format", NAMED)
@pytest.mark.parametrize("layout", ["burn", "pytorch", {"*": "pytorch", "body": "burn"}])
def test_the_opposite_rules_load_it_again(backend, format, layout, tmp_path):
    model = mlp(outputs=3)
    plain = model.save_file(tmp_path / f"plain.{format}", layout=layout)
    rules = {r"^head\.": "classifier.", r"^": "model."}
    path = model.save_file(tmp_path / f"m.{format}", layout=layout, rename=rules)
    expected = {
        f"model.{name}".replace("head", "classifier"): array
        for name, array in record.load_tensors(plain).items()
    }
    assert_same_arrays(record.load_tensors(path), expected)
    loaded = mlp(outputs=3).load_file(path, rename={r"^model\.": "", "^classifier": "head"})
    assert_same(loaded, model)
    assert ids(loaded) == ids(model)


def test_the_parts_of_a_fused_tensor_keep_their_ids(tmp_path):
    model = nn.MultiHeadAttention(2, 1)
    path = model.save_file(tmp_path / "m.safetensors", layout="pytorch", rename={"^": "attn."})
    assert "attn.in_proj_weight" in record.load_tensors(path)
    assert ids(nn.MultiHeadAttention(2, 1).load_file(path, rename={r"^attn\.": ""})) == ids(model)


def test_a_record_keeps_the_constants_that_burn_needs():
    model, file = mixed(), io.BytesIO()
    Outer(model).save_file(file, rename={r"^inner\.": ""})
    assert msgpack.unpackb(file.getvalue()) == msgpack.unpackb(encoded(model, "mpk"))


def test_only_goes_by_the_modules_names(tmp_path):
    path = mlp().save_file(tmp_path / "m.bpk", only=["head", "norm.beta"], rename={"head": "fc"})
    assert list(record.load_tensors(path)) == ["norm.beta", "fc.weight", "fc.bias"]


def test_several_globs_can_share_a_layout(tmp_path):
    path = mlp().save_file(tmp_path / "m.bpk", layout={("norm", "head"): "pytorch"})
    tensors = record.load_tensors(path)
    assert (tensors["head.weight"].shape, tensors["norm.weight"].shape) == ((2, 3), (3,))


@pytest.mark.parametrize(
    ("name", "rename", "error", "words"),
    [
        ("m.bpk", {"head": "body"}, ArgumentError, "body.weight and head.weight both become"),
        ("m.mpk", {"head": "body"}, ArgumentError, "body.weight and head.weight both become"),
        ("m.bpk", {"head.bias": ""}, ArgumentError, "head.bias becomes ''"),
        ("m.bpk", {"(": ""}, ArgumentError, "rename takes a dict"),
        ("m.bpk", ["head"], ArgumentError, "rename takes a dict"),
        ("m.bin", {"head": "fc"}, bg.RecorderError, "bincode stores no names"),
    ],
)
def test_what_cannot_be_renamed_writes_nothing(name, rename, error, words, tmp_path):
    with pytest.raises(error, match=words):
        mlp().save_file(tmp_path / name, rename=rename)
    assert list(tmp_path.iterdir()) == []


def test_rules_that_run_the_wrong_way_are_refused(tmp_path):
    with pytest.raises(bg.BurngenError, match=r"changes no name.*opposite way"):
        mlp().save_file(tmp_path / "m.bpk", rename={r"^model\.": ""})
    assert list(tmp_path.iterdir()) == []
