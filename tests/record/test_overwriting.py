"""No writer replaces a file that holds another kind of content."""

import gzip
import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import export, nn, optim
from burngen.cli import main
from burngen.record.convert import convert
from tests.record.models import FORMATS, assert_same, mlp
from tests.record.torch_files import tensor, zip_file

INDEX = '{"metadata": {"total_size": 4}, "weight_map": {"weight": "a.safetensors"}}'


@bg.config
class Sizes(bg.Config):
    width: int = 2


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stepped():
    layer, adam = nn.Linear(2, 2), optim.Adam(0.1)
    grads = layer(bg.Tensor.ones((1, 2))).sum().backward()
    _ = adam.step(layer, optim.GradientsParams.from_grads(grads, layer))
    return adam


WRITERS = {
    "a model's weights": lambda path: mlp().save_file(path),
    "an optimizer's state": lambda path: stepped().save_file(path),
    "a checkpoint": lambda path: bg.save_checkpoint(path, model=mlp()),
}


def assert_spared(path, write, held):
    before = Path(path).read_bytes()
    with pytest.raises(bg.RecorderError, match=f"it holds {held}.*Choose another name"):
        write(path)
    assert Path(path).read_bytes() == before
    assert not list(Path().glob(".*.tmp"))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("held", "new"), [*itertools.permutations(WRITERS, 2)])
def test_weights_optimizers_and_checkpoints_spare_each_other(held, new, format):
    WRITERS[held](path := f"run.{format}")
    assert_spared(path, WRITERS[new], held)
    before = Path(path).read_bytes()
    assert WRITERS[held](path).read_bytes() != before


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("held", WRITERS)
def test_a_config_spares_them_under_any_name(held, format):
    assert_spared(WRITERS[held](f"run.{format}").rename("latest"), Sizes().save, held)


@pytest.mark.parametrize("format", FORMATS)
def test_an_optimizer_before_its_first_step_is_still_an_optimizer(backend, format):
    path, fresh = f"run.{format}", optim.Adam(0.1)
    for optimizer in (fresh, stepped(), fresh):
        optimizer.save_file(path)
    assert_spared(mlp().save_file(f"net.{format}"), fresh.save_file, "a model's weights")


@pytest.mark.parametrize(
    "model",
    [
        lambda: nn.Sequential(nn.Linear(2, 2)),
        lambda: nn.Sequential(nn.Sequential(), nn.Linear(2, 2)),
        lambda: nn.GroupNorm(1, 2),
    ],
)
def test_a_models_bincode_does_not_pass_for_an_optimizers(model):
    path = model().save_file("net.bin")
    assert_spared(path, stepped().save_file, "a model's weights")


@pytest.mark.parametrize("write", [*WRITERS.values(), Sizes().save])
def test_an_index_is_spared_under_any_name(write):
    Path("shards.json").write_text(INDEX)
    assert_spared("shards.json", write, "an index of shards")


@pytest.mark.parametrize("exists", [True, False])
def test_nothing_but_an_index_gets_the_name_of_one(exists, capsys):
    path = Path("model.safetensors.index.json")
    if exists:
        path.write_text(INDEX)
    with pytest.raises(bg.RecorderError, match=r"only safetensors has shards.*model\.safetensors"):
        mlp().save_file(path, bg.record.PrettyJsonFileRecorder())
    with pytest.raises(bg.RecorderError, match="only safetensors has shards"):
        mlp().save_file(path, bg.record.BurnpackFileRecorder())
    with pytest.raises(bg.RecorderError, match="only safetensors has shards"):
        bg.save_checkpoint(path, step=1)
    assert main(["convert", str(mlp().save_file("m.bpk")), "model.bin.index.json"]) != 0
    assert "only safetensors has shards" in capsys.readouterr().err
    assert [one.read_text() for one in Path().glob("model*")] == [INDEX] * exists


def test_convert_and_a_recorder_spare_a_checkpoint():
    model, path = mlp(), bg.save_checkpoint("run.bpk", step=1)
    assert_spared(path, lambda to: convert(model.save_file("m.mpk"), to), "a checkpoint")
    recorder = bg.record.BurnpackFileRecorder()
    assert_spared(path, lambda to: recorder.record(model.into_record(), to), "a checkpoint")


def test_weights_spare_a_config_and_pytorchs_file():
    assert_spared(Sizes().save("net.json"), mlp().save_file, "a config")
    Path("pytorch_model.bin").write_bytes(zip_file({"weight": tensor(np.ones(1, "float32"))}))
    assert_spared("pytorch_model.bin", mlp().save_file, "PyTorch's weights")


def test_a_config_spares_weights_that_are_damaged_or_in_an_unknown_format():
    for format in ("bpk", "json"):
        Path("cut").write_bytes(mlp().save_file(f"m.{format}").read_bytes()[:300])
        assert_spared("cut", Sizes().save, "a record that cannot be read")
    np.save("weights.npy", np.ones(3))
    assert_spared("weights.npy", Sizes().save, "binary data")


def test_a_link_does_not_hide_what_it_leads_to():
    Path("link").symlink_to(mlp().save_file("m.bpk"))
    assert_spared("link", Sizes().save, "a model's weights")


@pytest.mark.parametrize("text", ["", "{}", '{"width": 1}', '{"width": 1,}', "# settings"])
def test_a_config_replaces_a_config_even_with_a_typing_error(text):
    Path("config.json").write_text(text)
    assert Sizes.load(Sizes(3).save("config.json")) == Sizes(3)


DAMAGE = {
    "cut": lambda data: data[:100],
    "cut to a few bytes": lambda data: data[:7],
    "zeroed": lambda data: bytes(64) + data[64:],
    "first byte": lambda data: b"\x01" + data[1:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_run_saves_over_its_own_damaged_file(backend, damage):
    model = mlp()
    path = bg.save_checkpoint("run.ckpt", model=mlp())
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    bg.save_checkpoint(path, model=model)
    assert_same(bg.load_checkpoint(path, model=mlp())["model"], model)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_model_is_saved_over_its_own_damaged_file(damage, format):
    path = mlp().save_file(f"m.{format}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert_same(mlp().load_file((model := mlp()).save_file(path)), model)


@pytest.mark.parametrize("write", WRITERS.values())
def test_a_model_in_another_format_is_spared(backend, write):
    np.save("m.npy", np.ones(3))
    export.to_onnx(nn.Linear(2, 2).valid(), "m.onnx", {"x": bg.Tensor.ones((1, 2))})
    pickled = pickle.dumps(mlp())
    for data in (
        *(Path(x).read_bytes() for x in ("m.npy", "m.onnx")),
        pickled,
        gzip.compress(pickled),
    ):
        Path("m.bpk").write_bytes(data)
        assert_spared("m.bpk", write, "binary data")


@pytest.mark.parametrize(
    "fields",
    [{"weight_map": {"a": "head.weight"}}, {"weight_map": 2}, {"metadata": {"float": "f32"}}],
    ids=str,
)
def test_a_config_that_resembles_another_file_is_saved_again(fields):
    Path("config.json").write_text(json.dumps(fields))
    assert Sizes.load(Sizes(3).save("config.json")) == Sizes(3)


@bg.module
class Buffers(bg.Module):
    items: list[bg.Param]


def buffers(*shapes):
    return Buffers([bg.Param(bg.Tensor.zeros(shape)) for shape in shapes])


@pytest.mark.parametrize("format", ["bin", "bin.gz"])
@pytest.mark.parametrize(
    "model",
    [
        lambda: nn.Sequential(nn.Relu()),
        lambda: buffers(),
        lambda: buffers((0,)),
        lambda: buffers((0,), (2,)),
        lambda: buffers((3, 0), (0,), (2,)),
    ],
)
def test_bincode_with_no_or_empty_tensors_is_saved_again(backend, model, format):
    path = model().save_file(f"m.{format}")
    assert model().save_file(path) == buffers((1,)).save_file(path) == path


@pytest.mark.parametrize("shape", [(1,), (1, 1), (64, 64)])
@pytest.mark.parametrize("build", [optim.Sgd, optim.RmsProp, optim.AdaGrad])
def test_a_state_of_zeros_does_not_pass_for_an_empty_tensor(build, shape):
    model, optimizer = buffers(shape, shape), build(0.1)
    grads = sum((param * 0).sum() for param in model.items).backward()
    _ = optimizer.step(model, optim.GradientsParams.from_grads(grads, model))
    assert_spared(optimizer.save_file("o.bin"), model.save_file, "an optimizer's state")
