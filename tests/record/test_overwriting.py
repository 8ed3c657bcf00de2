"""No writer replaces a file that holds another kind of content."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import nn, optim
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
    with pytest.raises(bg.RecorderError, match=r"writes no shards.*model\.safetensors"):
        mlp().save_file(path, layout="pytorch")
    with pytest.raises(bg.RecorderError, match="writes no shards"):
        mlp().save_file(path, bg.record.SafetensorsFileRecorder())
    assert main(["convert", str(mlp().save_file("m.bpk")), str(path)]) != 0
    assert "writes no shards" in capsys.readouterr().err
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


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: bytes(64) + data[64:]])
def test_a_run_saves_over_its_own_damaged_file(damage):
    model = mlp()
    path = bg.save_checkpoint("run.ckpt", model=mlp())
    path.write_bytes(damage(path.read_bytes()))
    bg.save_checkpoint(path, model=model)
    assert_same(bg.load_checkpoint(path, model=mlp())["model"], model)
