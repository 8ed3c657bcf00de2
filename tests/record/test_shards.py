"""Hugging Face's folders and shards, in and out."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import burngen as bg
from burngen import nn, optim, record
from burngen.cli import main
from tests.record.models import assert_same, assert_same_arrays, bag, ids, mlp
from tests.record.torch_files import tensor, zip_file

INDEX = Path("out/model.safetensors.index.json")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def names(count):
    shards = [f"model-{at:05}-of-{count:05}.safetensors" for at in range(1, count + 1)]
    return {INDEX.name, *shards}


def test_shards_are_what_their_index_says(backend):
    model = mlp()
    assert model.save_file(INDEX, layout="pytorch", shard_bytes=30) == INDEX
    index = json.loads(INDEX.read_text())
    shards = {name: load_file(f"out/{name}") for name in sorted({*index["weight_map"].values()})}
    # The first weight is larger than a shard may be.
    assert [[x.nbytes for x in one.values()] for one in shards.values()] == [
        [36],
        [12, 12],
        [12],
        [24],
        [8],
    ]
    assert files().keys() == names(5) and index["metadata"] == {"total_size": 104}
    arrays = {key: shards[name][key] for key, name in index["weight_map"].items()}
    assert_same_arrays(arrays, model.state_dict(layout="pytorch"))
    for path in (INDEX, "out", "out/", "out/.", Path("out")):
        assert_same(loaded := mlp().load_file(path), model)
        assert ids(loaded) == ids(model)


def test_shards_keep_settings_a_config_and_a_precision():
    @bg.config
    class Sizes(bg.Config):
        width: int

    half = record.Recorder("half")
    nn.Conv1d(2, 2, 3, stride=2).save_file(INDEX, half, config=Sizes(2), shard_bytes=1)
    assert Sizes.load("out") == Sizes(2)
    assert {x.dtype.name for x in record.load_tensors("out").values()} == {"float16"}
    with pytest.raises(bg.LoadingError, match="stride"):
        _ = nn.Conv1d(2, 2, 3).load_file("out")


def test_a_save_leaves_no_shard_of_the_old_one():
    mlp().save_file(INDEX, shard_bytes=1)
    index = json.loads(INDEX.read_text())
    os.rename(f"out/{index['weight_map']['head.bias']}", "out/last.safetensors")
    index["weight_map"]["head.bias"] = "last.safetensors"
    INDEX.write_text(json.dumps(index))
    mlp().save_file("out/model-00009-of-00009.safetensors")
    others = {"other-00001-of-00001.safetensors", "adapter_model.safetensors"}
    for name in others:
        mlp().save_file(f"out/{name}")
    (model := mlp()).save_file(INDEX)
    assert files().keys() == names(1) | others
    assert_same(mlp().load_file("out"), model)


def at_each_change(monkeypatch, action):
    """Call `action` before every change that a save makes to a folder's names."""
    for real in (os.replace, os.link, os.unlink):

        def change(*arguments, real=real, **options):
            action()
            return real(*arguments, **options)

        monkeypatch.setattr(os, real.__name__, change)


@pytest.mark.parametrize("shard_bytes", [60, 30])
def test_a_kill_at_any_moment_leaves_one_whole_model(shard_bytes, monkeypatch):
    old, new, moments = mlp(), mlp(), []
    old.save_file(INDEX, shard_bytes=60)
    with monkeypatch.context() as patch:
        at_each_change(patch, lambda: moments.append(shutil.copytree("out", f"{len(moments)}")))
        new.save_file(INDEX, shard_bytes=shard_bytes)
    found = [ids(mlp().load_file(folder)) for folder in [*moments, "out"]]
    assert [one for one, _ in itertools.groupby(found)] == [ids(old), ids(new)]
    for folder in moments:
        new.save_file(Path(folder, INDEX.name))
        assert {name for name in files(folder) if not name.endswith(".tmp")} == names(1)


@pytest.mark.parametrize("shard_bytes", [60, 30])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
def test_a_save_that_fails_changes_nothing(shard_bytes, fault, monkeypatch):
    mlp().save_file(INDEX, shard_bytes=60)
    before, replace = files(), os.replace
    for count in itertools.count():
        calls = itertools.count()

        def failing(*paths, count=count, calls=calls):
            if next(calls) == count:
                raise fault
            replace(*paths)

        monkeypatch.setattr(os, "replace", failing)
        try:
            mlp().save_file(INDEX, shard_bytes=shard_bytes)
            break
        except (KeyboardInterrupt, bg.RecorderError):
            assert files() == before
    assert count > 2 and files() != before


def test_a_value_that_cannot_be_written_leaves_no_folder():
    model = bag(small=np.ones(2, "float32"), large=np.full(2, 1e30, "float32"))
    with pytest.raises(bg.RecorderError, match=r"index\.json.*params\.large"):
        model.save_file(INDEX, record.Recorder("half"), shard_bytes=1)
    assert not os.listdir()


def test_shards_replace_nothing_else():
    mlp().save_file("out/model.safetensors")
    before = files()
    with pytest.raises(bg.RecorderError, match=r"model\.safetensors lies beside it.*Delete it"):
        mlp().save_file(INDEX)
    assert files() == before

    os.remove("out/model.safetensors")
    (model := mlp()).save_file(INDEX)
    before, adam = files(), optim.Adam(0.1)
    loss = model.head(bg.Tensor.ones((1, 3))).sum()
    model.update_params(optim.GradientsParams.from_grads(loss.backward(), model), adam)
    with pytest.raises(bg.RecorderError, match="holds a model's weights"):
        adam.save_file(INDEX)
    assert files() == before


def test_shard_bytes_needs_an_index_and_a_size():
    with pytest.raises(bg.BurngenError, match="needs the path of an index"):
        mlp().save_file("out/model.safetensors", shard_bytes=10)
    for size in (0, -1, "5GB", True):
        with pytest.raises(bg.BurngenError, match="shard_bytes"):
            mlp().save_file(INDEX, shard_bytes=size)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("present", "chosen"),
    [
        (["model.safetensors", "pytorch_model.bin", "consolidated.safetensors"], 0),
        (["adapter_model.safetensors", "pytorch_model.bin", "training_args.bin"], 1),
        (["diffusion_pytorch_model.safetensors", "._x.safetensors", "optimizer.pt"], 0),
        (["model-00001-of-00002.safetensors", "model.safetensors"], 1),
    ],
)
def test_a_folder_stands_for_the_file_that_transformers_takes(present, chosen):
    os.mkdir("out")
    for value, name in enumerate(present):
        array = np.full(1, value, "float32")
        if name.endswith(".safetensors"):
            save_file({"weight": array}, f"out/{name}")
        else:
            Path("out", name).write_bytes(zip_file({"weight": tensor(array)}))
    assert record.load_tensors("out")["weight"].item() == chosen


@pytest.mark.parametrize(
    ("present", "cause"),
    [
        (["config.json"], "a folder with no weights"),
        (["model.safetensors", INDEX.name], r"2 sets of weights: model\.safetensors, model\."),
        (
            ["model.safetensors", "adapter_model.safetensors", "adapter_config.json"],
            r"2 sets of weights: model\.safetensors, adapter_model\.safetensors",
        ),
        (["a.safetensors", "b.safetensors"], r"2 sets of weights: a\.safetensors, b\."),
        (["model-00001-of-00002.safetensors"], r"00002\.safetensors, but not their \.index\.json"),
    ],
)
def test_a_folder_without_one_set_of_weights(present, cause):
    os.mkdir("out")
    for name in present:
        Path("out", name).touch()
    with pytest.raises(bg.RecorderError, match=f"cannot read out: .*{cause}"):
        _ = mlp().load_file("out")


def test_a_missing_shard_is_named():
    mlp().save_file(INDEX, shard_bytes=60)
    os.remove("out/model-00002-of-00002.safetensors")
    with pytest.raises(bg.RecorderError, match=r"00002\.safetensors, a shard of out.*No such file"):
        _ = mlp().load_file("out")


def test_a_folder_and_a_file_of_one_name():
    os.mkdir("out")
    (model := mlp()).save_file("out")
    assert_same(mlp().load_file("out"), model)
    (other := mlp()).save_file(INDEX)
    with pytest.raises(bg.RecorderError, match=r"may mean out\.mpk.*or the folder's model"):
        _ = mlp().load_file("out")
    assert_same(mlp().load_file("out/"), other)
    with pytest.raises(bg.RecorderError, match=r"model's folder.*such as out.model\.safetensors"):
        mlp().save_file("out")


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_a_save_spares_the_files_that_a_folder_links_to():
    mlp().save_file(f"shared/{INDEX.name}", shard_bytes=60)
    mlp().save_file("m.safetensors").rename(blob := Path("shared", "0a" * 32))
    before = files("shared")
    os.mkdir("out")
    for name in names(2):
        Path("out", name).symlink_to(Path("shared", name).resolve())
    with pytest.raises(bg.RecorderError, match="is a link, so the save would change"):
        mlp().load_file("out").save_file(INDEX)
    Path("model.safetensors").symlink_to(blob)
    with pytest.raises(bg.RecorderError, match="a link into a cache"):
        mlp().save_file("model.safetensors")
    assert files("shared") == before


def test_the_commands_take_a_folder(capsys):
    (model := mlp()).save_file(INDEX, layout="pytorch", shard_bytes=60)
    before = files()
    assert main(["convert", "out/", "whole/model.safetensors"]) == 0
    assert main(["convert", "whole", f"again/{INDEX.name}"]) == 0
    assert_same(mlp().load_file("again"), model)
    assert main(["diff", "out", "whole"]) == 0
    assert main(["inspect", "out"]) == 0 and "head.weight" in capsys.readouterr().out
    assert main(["scaffold", "out/"]) == 0 and "weights in out." in capsys.readouterr().out
    for name in before:
        assert main(["convert", "out", f"out/{name}", "--precision", "half"]) != 0
        assert "onto itself" in capsys.readouterr().err
    assert files() == before
